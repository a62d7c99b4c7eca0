"""Slopes and biases on top of a map, for all rows and for each segment, fitted by pooling."""

import time
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from smartcal import maps
from smartcal.errors import InputError
from smartcal.inputs import Array, Sample, Segmentation, assign_folds, subsample
from smartcal.maps import FittedMap, Tilt, log_ratio
from smartcal.tuning._pooling import (
    Kind,
    Pooled,
    Rows,
    Term,
    held_out_loss,
    marginal_loss,
    overdispersion,
    pool,
    without_common_slope,
)
from smartcal.tuning._preserve import Preserve, orders_classes
from smartcal.tuning._selection import own_shares, weighted_for

#: Levels times classes, over all segment columns. The file holds a number for each.
MOST_CORRECTIONS = 5_000_000

# The chance beforehand that a segment column shifts the logits, and that it changes their slope.
_SEGMENT_CHANCES: dict[Kind, float] = {"bias": 0.3, "slope": 0.2}
# The same for the time since an earlier fit.
_DRIFT_CHANCES: dict[Kind, float] = {"bias": 0.2, "slope": 0.1}
# The raw logits themselves may have been multiplied, as when the model is retrained: by these factors, with
# this chance, and with this standard deviation of the factor's log.
_FACTORS = np.delete(np.geomspace(1 / 8, 8, 17), 8)
_RESCALING_CHANCE, _RESCALING_SPREAD = 0.2, 0.6
_RESCALING_CELLS = 20_000
# For each second that a time limit leaves, at one segment column. One core takes about half of it.
_CELLS_A_SECOND = 600_000
_LEAST_ROWS = 5_000
_N_FOLDS = 5
_DECIMALS = 5


@dataclass(frozen=True, eq=False)
class Aim:
    """What a fit is for, and what it must respect."""

    segmentation: Segmentation | None
    #: The class shares where the map will be used, if they were stated.
    stated: Array | None
    preserve: Preserve
    seed: int
    deadline: float


@dataclass(frozen=True, eq=False)
class Correction:
    """softmax(slope * log base(p) + bias), where each of a row's segments adds to the slope and the bias.

    Correcting it again gives another of the same size.
    """

    overall: Tilt
    #: For each segment column, (levels,) and (levels, K).
    slopes: list[Array]
    biases: list[Array]

    @classmethod
    def of(cls, fitted: FittedMap, n_classes: int, segmentation: Segmentation | None) -> "Correction":
        """Any map in this form. Levels that it does not know yet start at zero."""
        sizes = [column.n_levels for column in segmentation.columns] if segmentation else []
        slopes, biases = [np.zeros(size) for size in sizes], [np.zeros((size, n_classes)) for size in sizes]
        outer = Tilt.of(fitted, n_classes)
        if not isinstance(outer.base, maps.Segmented):
            return cls(outer, slopes, biases)
        inner = Tilt.of(outer.base.base, n_classes)
        for column, (slope, bias) in enumerate(zip(outer.base.slopes, outer.base.biases, strict=True)):
            slopes[column][: len(slope)] = outer.slope * inner.slope * slope
            full = _for_every_class(bias, n_classes) + np.outer(slope, inner.bias)
            biases[column][: len(slope)] = outer.slope * full
        return cls(inner.followed_by(outer.slope, outer.bias), slopes, biases)

    def with_bias(self, bias: Array) -> "Correction":
        return replace(self, overall=self.overall.followed_by(1.0, bias))

    def rescaled(self, factor: float) -> "Correction":
        """With the raw logits multiplied before ``base`` takes them."""
        base = self.overall.base
        if (
            isinstance(base, maps.Chain)
            and len(base.steps) == 2
            and isinstance(base.steps[0], maps.Temperature)
        ):
            factor, base = factor * base.steps[0].inverse, base.steps[1]
        return replace(self, overall=self.overall._replace(base=maps.Chain([maps.Temperature(factor), base])))

    def to_map(self) -> FittedMap:
        if not any(table.any() for table in self.slopes + self.biases):
            return self.overall.to_map()
        slopes = [slope / self.overall.slope for slope in self.slopes]
        biases = [b - np.outer(s, self.overall.bias) for s, b in zip(slopes, self.biases, strict=True)]
        if len(self.overall.bias) == 2:
            biases = [np.diff(bias) for bias in biases]
        rounded = ([table.round(_DECIMALS) + 0.0 for table in tables] for tables in (slopes, biases))
        return maps.Segmented(self.overall.to_map(), *rounded)

    def plus(self, pooled: Pooled, centre: Array) -> "Correction":
        """With one more term, whose slopes are relative to the overall one and turn about ``centre``."""
        term, (base, slope, bias) = pooled.term, self.overall
        if term.kind == "bias":
            more_slope, more_bias = (
                np.zeros(term.n_levels),
                _for_every_class(pooled.coefficients.T, len(bias)),
            )
        else:
            change = np.maximum(pooled.coefficients[0], maps.Segmented.SMALLEST_SLOPE - 1)
            more_slope, more_bias = change * slope, -np.outer(change, centre)
        if term.column is None:
            return replace(self, overall=Tilt(base, slope + more_slope[0], bias + more_bias[0]))
        slopes, biases = list(self.slopes), list(self.biases)
        slopes[term.column] = slopes[term.column] + more_slope[term.set_of_level]
        biases[term.column] = biases[term.column] + more_bias[term.set_of_level]
        return Correction(self.overall, slopes, biases)


def _for_every_class(biases: Array, n_classes: int) -> Array:
    """With two classes, a lone column is the second's."""
    return np.pad(biases, ((0, 0), (n_classes - biases.shape[1], 0)))


def check_size(segmentation: Segmentation | None, n_classes: int) -> None:
    n_levels = sum(column.n_levels for column in segmentation.columns) if segmentation else 0
    if n_levels * n_classes > MOST_CORRECTIONS:
        raise InputError(
            f"The segments have {n_levels:,} levels, and with {n_classes:,} classes that is over the limit "
            f"of {MOST_CORRECTIONS:,} corrections. Merge rare levels, or leave out a column."
        )


def _terms(sample: Sample, segmentation: Segmentation | None, drift: bool) -> list[Term]:
    terms = []
    if drift:
        everyone = np.zeros(len(sample), dtype=np.intp)
        terms += [Term(kind, everyone, 1, chance) for kind, chance in _DRIFT_CHANCES.items()]
    if segmentation is None or sample.scores.segments is None:
        return terms
    for index, (column, codes) in enumerate(zip(segmentation.columns, sample.scores.segments.T, strict=True)):
        counts = np.bincount(codes + 1, minlength=column.n_levels + 1)[1:]
        if np.count_nonzero(np.bincount(codes + 1)) < 2:
            continue
        # Neighbouring ages or amounts share a correction besides having their own.
        for sets in (np.arange(column.n_levels), column.neighbourhoods(counts)):
            if sets is not None:
                levels, n_sets = np.append(sets, -1)[codes], int(sets.max()) + 1
                terms += [
                    Term(kind, levels, n_sets, chance, index, sets)
                    for kind, chance in _SEGMENT_CHANCES.items()
                ]
    return terms


def _rows(start: Correction, sample: Sample) -> tuple[Rows, Array]:
    """The rows under the map so far, and the (K,) logits about which a change of slope turns."""
    logits = start.to_map().apply_in_blocks(sample.scores).log_proba.T
    feature = start.overall.slope * start.overall.base.apply_in_blocks(sample.scores).log_proba.T
    # Weights count as repeated rows when fitting, but a row is one piece of evidence however heavy.
    weight = sample.weight * min(1.0, sample.total_weight / (sample.weight @ sample.weight))
    if sample.n_classes > 2:
        centre = -start.overall.bias
        return Rows(logits, feature - centre[:, None], sample.y, weight, sample.groups), centre
    information = np.exp(logits.sum(axis=0)) * weight
    logits, feature = np.diff(logits, axis=0), np.diff(feature, axis=0)
    middle = feature[0] @ information / information.sum()
    return Rows(logits, feature - middle, sample.y, weight, sample.groups), np.array([0.0, middle])


def _likely_factor(start: Correction, sample: Sample, seed: int) -> float | None:
    """The factor that undoes a rescaling of the raw logits, if there more likely was one than not."""
    part = subsample(sample, max(_RESCALING_CELLS // sample.n_classes, 500), seed)
    shift = Term("bias", np.zeros(len(part), dtype=np.intp), 1, _DRIFT_CHANCES["bias"])
    rows = _rows(start, part)[0]
    candidates = [rows, *(_rows(start.rescaled(factor), part)[0] for factor in _FACTORS)]
    losses = np.array([marginal_loss(shift, candidate) for candidate in candidates])
    losses /= overdispersion(shift, rows, rows.outcome(rows.logits)[2])
    prior = _RESCALING_CHANCE * softmax(-((np.log(_FACTORS) / _RESCALING_SPREAD) ** 2) / 2)
    unchanged, *posterior = softmax(np.log([1 - _RESCALING_CHANCE, *prior]) - losses)
    return None if unchanged > 0.5 else round(float(np.exp(posterior @ np.log(_FACTORS))), _DECIMALS)


def affordable_rows(sample: Sample, aim: Aim) -> tuple[Sample, list[str]]:
    """As many of the rows as there is time to correct a map on, and a note if those are not all."""
    n_columns = len(aim.segmentation.columns) if aim.segmentation else 1
    most = (aim.deadline - time.perf_counter()) * _CELLS_A_SECOND / sample.n_classes / ((1 + n_columns) / 2)
    if len(sample) <= max(most, _LEAST_ROWS):
        return sample, []
    part = subsample(sample, int(max(most, _LEAST_ROWS)), aim.seed)
    return part, [f"To meet the time limit, the corrections used {len(part):,} of the {len(sample):,} rows."]


def corrected(fitted: FittedMap, sample: Sample, aim: Aim, *, drift: bool) -> tuple[FittedMap, float]:
    """The map with what these rows call for, and by how much it flatters their mean log loss.

    With ``drift`` the overall slope and bias may change too. Nothing changes unless held-out rows gain.
    """
    slopes_only, shift = orders_classes(aim.preserve, sample.n_classes), np.zeros(sample.n_classes)
    if aim.stated is not None and slopes_only:
        sample = weighted_for(sample, aim.stated)
    elif aim.stated is not None:
        # Other class shares add the same to every row's logits, so the rows can be fitted as they are.
        shift = log_ratio(own_shares(sample), aim.stated)
    terms = [t for t in _terms(sample, aim.segmentation, drift) if t.kind == "slope" or not slopes_only]
    if not terms:
        return fitted, 0.0
    keeps_top = isinstance(fitted, maps.KeepTop)
    inner = fitted.inner if isinstance(fitted, maps.KeepTop) else fitted
    correction = Correction.of(inner, sample.n_classes, aim.segmentation).with_bias(shift)
    # Far out, rescaled scores round to the same probability, which would tie them.
    factor = _likely_factor(correction, sample, aim.seed) if drift and aim.preserve != "ranking" else None
    if factor is not None:
        correction = correction.rescaled(factor)
    rows, centre = _rows(correction, sample)
    if not drift:
        rows = without_common_slope(rows)
    chosen, flattery = pool(terms, rows), 0.0
    if chosen:
        gain, flattery = held_out_loss(chosen, rows, assign_folds(sample, _N_FOLDS, aim.seed), aim.deadline)
        chosen, flattery = (chosen, flattery) if gain > 0 else ([], 0.0)
    if factor is not None:
        # One fitted number flatters the summed loss by about 1.
        flattery += 1 / rows.weight.sum()
    elif not chosen:
        return fitted, 0.0
    # The overall slope comes last, since the segments' slopes are relative to it as it was.
    for pooled in sorted(chosen, key=lambda pooled: (pooled.term.column is None, pooled.term.kind)):
        correction = correction.plus(pooled, centre)
    found = correction.with_bias(-shift).to_map()
    return maps.KeepTop(found) if keeps_top or aim.preserve == "prediction" else found, flattery

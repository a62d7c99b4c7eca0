"""Estimates a class's share as the mean calibrated probability plus the labelled rows' mean residual."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit, logit, ndtri

from smartcal.errors import InputError
from smartcal.inputs import OUTCOMES, TINY, Array, Label, Segments, check_choice, in_folds, ranks, read_seed
from smartcal.rates._interval import difference, score_interval
from smartcal.rates._rate import Rate
from smartcal.rates._rows import PartlyLabelled
from smartcal.rates._weights import read_weights
from smartcal.stats import LEVEL, Figure, read_confidence

_N_FOLDS = 10
_MOST_SEGMENTS = 500
# The variance of the prior on a segment's own shift in log-odds.
_SHIFT_VARIANCE = 2.0
# A segment with fewer labels joins the others like it. One with none, where this many were due, is unknown.
_FEW_LABELS = 5
_CLEAR_ERRORS = 4.5


def estimate_rate(
    scores: ArrayLike | Mapping[str, ArrayLike],
    y: ArrayLike,
    *,
    segments: Segments | None = None,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    input_kind: str | Mapping[str, str] = "probabilities",
    normalise: bool = False,
    classes: ArrayLike | None = None,
    positive: Label | None = None,
    confidence: float = LEVEL,
    random_state: int | None = 0,
) -> Rate:
    """Estimate the true share of a class, from scores on all rows and labels on a few.

    The interval is valid however bad the scores are. Good scores only make it narrower. The labelled rows
    must have been drawn at random, at random within each segment, or by `choose_rows`.

    Parameters
    ----------
    scores : array-like of shape (n,) or (n, K), or a dict or a frame of several
        A row whose score is NaN still counts, and is given the median score. A frame holds several scores if
        its columns rise and fall together, and otherwise one score for each class. A dict leaves no doubt.
    y : array-like of shape (n,)
        The labels, with NaN, None or a word such as "NA" in the rows that have none.
    segments : array-like of shape (n,) or a frame, default=None
        Such as systems or months. Each value, or each combination of several columns' values, gets its own
        rate. There can be 500. Segments with under 10 rows are joined as "(other)", and an amount with over
        20 values is cut into bands.
    groups : array-like of shape (n,), default=None
        Rows with the same id, such as the answers to one question, are not treated as independent.
    sample_weight : array-like of shape (n,), or a frame from `choose_rows`, default=None
        How much of the population each row stands for. An array may hold NaN in all the rows without a label.
        A labelled row that the frame leaves out is taken to have been drawn at random.
    counts : array-like of shape (n,), or int, default=None
        How many independent rows each row stands for.
    input_kind, normalise, classes
        As in `SmartCal`, or for several scores as in `StackedSmartCal`.
    positive : label, default=None
        The class whose share is wanted. None is the second of two classes. If the score is the confidence in
        an answer, the share is that of right answers, and "wrong" asks for the others.
    confidence : float, default=0.95
        The confidence level of all the intervals, from 0.5 to 0.999.
    random_state : int or None, default=0
        Seeds the folds in which the scores are calibrated.

    Returns
    -------
    Rate

    Raises
    ------
    InputError
        If the labelled rows' scores clearly differ from the others', which shows that they were not drawn at
        random, or if they are recognised as rows of `choose_rows` that lack their weights.

    Notes
    -----
    The estimate is the mean calibrated probability of all rows, plus the mean error of that probability on
    the labelled rows. The calibrator is ``learned``, or `StackedSmartCal` for several scores, with a shrunk
    shift for each segment. It is fitted in ten folds, so no error comes from a fit that saw its label.

    The interval is Wilson's, generalised from labels to those errors. It allows for a row that the scores get
    wholly wrong and that the labels have not met, so it also holds near 0 and 1. Very unequal weights and few
    groups widen it. It describes the population that the rows came from, so it keeps some width even when
    every row is labelled. A difference combines two intervals by Newcombe's method.

    Each segment's rate rests on its own labels. A segment without labels could have any rate, so the overall
    interval widens by that segment's share, unless the segment is so small that chance explains the gap.

    References
    ----------
    Angelopoulos, Duchi and Zrnic, "PPI++: efficient prediction-powered inference", 2023.
    Zrnic and Candès, "Cross-prediction-powered inference", 2024.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> passed = rng.random(5000) < 0.5
    >>> harsh_judge = 1 / (1 + np.exp(5 - 3 * passed + rng.normal(size=5000)))
    >>> found = estimate_rate(harsh_judge, np.where(np.arange(5000) < 100, passed, np.nan))
    >>> round(float(harsh_judge.mean()), 1), found.low < 0.5 < found.high
    (0.1, True)
    """
    level = read_confidence(confidence)
    reading = {"input_kind": input_kind, "normalise": normalise, "classes": classes, "positive": positive}
    rows = PartlyLabelled.read(scores, y, groups=groups, segments=segments, counts=counts, **reading)
    schema, n_segments = rows.schema, len(rows.names)
    if not rows.labelled.any():
        raise InputError("Every label in y is missing. Label some rows first; choose_rows says which.")
    if n_segments > _MOST_SEGMENTS:
        raise InputError(f"segments= makes {n_segments:,} segments, over the limit of {_MOST_SEGMENTS}.")
    is_second = schema.positive is None and len(schema.classes) == 2
    which = 1 if is_second else schema.positive_for("the rate")
    if schema.confidence and positive is not None:
        check_choice("positive", positive, OUTCOMES)
        which = OUTCOMES.index(str(positive))
    weights = read_weights(sample_weight, rows, y, which)
    entries = _Entries.of(rows, which, *weights, read_seed(random_state))
    parts = [entries.take(entries.segment == code) for code in range(n_segments)]
    table, differences = _by_segment(parts, rows.names, level)
    whole, label = entries.overall(level), schema.classes.tolist()[which]
    label = int(label) if isinstance(label, float) and label.is_integer() else label  # NaN made it a float
    sizes = entries.n_rows, entries.n_labels
    return Rate(*whole, level, label, *sizes, table, differences, entries.n_units(entries.mass))


@dataclass(frozen=True, eq=False)
class _Entries:
    """Rows with their calibrated probabilities, none of which has seen its own row's label."""

    proba: Array
    #: Whether the label is the class, less ``proba``; 0 without a label.
    residual: Array
    #: What an entry weighs among all the rows, and among the labelled ones.
    mass: Array
    label_mass: Array
    counts: Array
    segment: Array
    #: The group's number, or -1 if there are no groups.
    group: Array

    @classmethod
    def of(cls, rows: PartlyLabelled, which: int, weight: Array, own: Array, seed: int) -> "_Entries":
        sample, labelled = rows.against_rest(which), rows.labelled & (weight > 0)
        column = which if rows.schema.task == "several_scores" else 1
        sample = sample.with_weight(weight * sample.row_counts).numbered()
        known, folds = (
            in_folds(sample.take(labelled), _N_FOLDS, seed) if labelled.any() else (sample, labelled)
        )
        if not folds.any():
            what = "rows" if sample.groups is None else "groups"
            raise InputError(f"A rate needs labels on at least two {what} that weigh something.")
        at, rest = np.asarray(known.positions), np.flatnonzero(~labelled)
        hit, segment = known.y == column, rows.segment[at]
        # Rows that were chosen by their scores need no weights for a map of those scores.
        fitting = known.with_weight(np.maximum(own[at], TINY) * known.row_counts).as_evidence()
        held, mean, others = np.zeros(len(known)), np.zeros(len(rest)), sample.scores.take(rest)
        for fold in np.unique(folds):
            train = folds != fold
            fitted = rows.calibrated(fitting.take(train))
            odds = _log_odds(fitted.transform(known.scores)[:, column])
            shift = _shifts(odds, hit, fitting.weight * train, segment, rows.n_segments)
            held[~train] = expit(odds + shift[segment])[~train]
            if len(rest):
                odds = _log_odds(fitted.transform(others)[:, column])
                mean += (
                    expit(odds + shift[rows.segment[rest]]) * known.weight[~train].sum() / known.total_weight
                )
        order, zeros = np.append(at, rest), np.zeros(len(rest))
        counts = np.append(known.row_counts, sample.row_counts[rest])
        groups = np.full(len(order), -1) if sample.groups is None else sample.groups[order]
        proba, residual, label_mass = (
            np.append(held, mean),
            np.append(hit - held, zeros),
            np.append(known.weight, zeros),
        )
        entries = cls(proba, residual, own[order] * counts, label_mass, counts, rows.segment[order], groups)
        entries.check_drawn_at_random(ranks(sample.scores.log_proba[order, column], entries.mass))
        return entries

    def take(self, rows: Array) -> "_Entries":
        return _Entries(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def n_rows(self) -> int:
        return int(self.counts.sum())

    @property
    def n_labels(self) -> int:
        return int(self.counts @ (self.label_mass > 0))

    def by_unit(self, totals: Array) -> tuple[Array, Array]:
        """The entries' totals for each independent group or row, and how often each such unit stands."""
        if self.group[0] < 0:
            return totals / self.counts, self.counts
        sums = np.bincount(self.group, totals)
        return sums, np.ones(len(sums))

    def n_units(self, mass: Array) -> float:
        """How many groups or rows of equal weight would tell as much."""
        shares, counts = self.by_unit(mass / mass.sum())
        return float(1 / (counts @ shares**2))

    def strata(self) -> Array:
        """Each segment with enough labels stands for itself, and the others together; -1 is unknown."""
        labels, mass = (
            np.bincount(self.segment, each) for each in (self.counts * (self.label_mass > 0), self.mass)
        )
        is_few = labels < _FEW_LABELS
        due = labels.sum() * mass / mass.sum() if labels[is_few].any() else np.inf
        unknown = (labels == 0) & (due >= _FEW_LABELS)
        return np.where(unknown, -1, np.where(is_few, 0, np.cumsum(~is_few)))[self.segment]

    def label_shares(self, strata: Array) -> Array:
        """The labelled rows' weights, scaled to their stratum's share of all the rows."""
        wanted, held = (np.bincount(strata, each) for each in (self.mass / self.mass.sum(), self.label_mass))
        return self.label_mass * (wanted / np.maximum(held, TINY))[strata]

    def errors(self, strata: Array) -> tuple[float, Array]:
        """The estimate, and each entry's part in its error."""
        share, label_share = self.mass / self.mass.sum(), self.label_shares(strata)
        mass = np.maximum(np.bincount(strata, share), TINY)
        offset = (np.bincount(strata, label_share * self.residual) / mass)[strata]
        value = float(share @ (self.proba + offset))
        # Each stratum's own mean uses up one label.
        spent = self.n_labels / max(self.n_labels - int(np.count_nonzero(mass > TINY)) + 1, 1)
        return value, share * (self.proba + offset - value) + np.sqrt(spent) * label_share * (
            self.residual - offset
        )

    def freedom(self, mass: Array) -> float:
        """The degrees of freedom that unequal weights leave to a variance (Satterthwaite)."""
        squares = (mass / self.counts / mass.max()) ** 2
        excess = (self.counts @ squares**2) / (self.counts @ squares) ** 2 - 1 / (self.counts @ (mass > 0))
        return 1 / max(float(excess), 1e-12)

    def figure(self, strata: Array, confidence: float) -> Figure:
        label_share, (value, errors) = self.label_shares(strata), self.errors(strata)
        reach = [self.by_unit(label_share * room)[0] for room in (self.proba, 1 - self.proba)]
        # Few groups, or a few heavy rows, leave the variance itself unsure.
        of_groups = self.n_units(label_share) - 1 if self.group[0] >= 0 else np.inf
        freedom = min(self.freedom(label_share), self.freedom(self.mass), of_groups)
        return score_interval(value, *self.by_unit(errors), reach, freedom, confidence)

    def overall(self, confidence: float) -> Figure:
        """Segments that nobody labelled could have any rate."""
        strata = self.strata()
        share = self.mass * (strata < 0) / self.mass.sum()
        known = self.take(strata >= 0).figure(strata[strata >= 0], confidence)
        value, low, high = np.array(known) * (1 - share.sum())
        return Figure(float(value + share @ self.proba), float(low), min(float(high + share.sum()), 1.0))

    def check_drawn_at_random(self, rank: Array) -> None:
        """Stop if the labelled rows lie clearly higher, lower, or more in the middle than their strata."""
        strata = self.strata()
        rows, strata, rank = self.take(strata >= 0), strata[strata >= 0], rank[strata >= 0]
        share, mass = rows.label_shares(strata), np.maximum(np.bincount(strata, rows.mass), TINY)
        for place in (rank, np.abs(rank - 0.5)):
            gap = place - (np.bincount(strata, rows.mass * place) / mass)[strata]
            units, counts = rows.by_unit(share * gap)
            variance = max(counts @ units**2, np.average(gap**2, weights=rows.mass) / rows.n_units(share))
            if abs(share @ gap) > _CLEAR_ERRORS * np.sqrt(variance) + 1e-9:
                raise InputError(
                    "The labelled rows score unlike the others, so they were not drawn at random and cannot "
                    "show the rate. If choose_rows chose them, pass its result as sample_weight=. If they "
                    "were drawn within segments, pass segments=. Otherwise label a random sample."
                )


def _log_odds(proba: Array) -> Array:
    return logit(proba.clip(1e-12, 1 - 1e-12))


def _shifts(odds: Array, hit: Array, weight: Array, segment: Array, n_segments: int) -> Array:
    """Each segment's own shift in log-odds, shrunk towards none. One map would blur their differences."""
    shift = np.zeros(n_segments)
    for _ in range(12 * (n_segments > 1)):
        proba = expit(odds + shift[segment])
        slope = np.bincount(segment, weight * (hit - proba), n_segments) - shift / _SHIFT_VARIANCE
        curvature = np.bincount(segment, weight * proba * (1 - proba), n_segments) + 1 / _SHIFT_VARIANCE
        shift += np.clip(slope / curvature, -1, 1)
    return shift


def _by_segment(
    parts: list[_Entries], names: pd.Index, confidence: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    figures, errors = [], {}
    for code, part in enumerate(parts):
        strata = np.zeros(len(part.mass), dtype=np.intp)
        figures.append(part.figure(strata, confidence) if part.n_labels else Figure(np.nan, 0.0, 1.0))
        if part.n_labels:
            errors[code] = np.zeros(0) if part.group[0] < 0 else part.by_unit(part.errors(strata)[1])[0]

    def between(a: int, b: int) -> Figure:
        # Segments that share groups, as systems share questions, err together.
        shared = min(len(errors[a]), len(errors[b]))
        sizes = [(figures[k].high - figures[k].low) / (2 * ndtri((1 + confidence) / 2)) for k in (a, b)]
        scale = np.prod(np.maximum(sizes, [np.linalg.norm(errors[k]) for k in (a, b)]))
        together = float(errors[a][:shared] @ errors[b][:shared] / (scale + TINY))
        return difference(figures[a], figures[b], together)

    table = pd.DataFrame(figures, names, Figure._fields)
    table = table.assign(rows=[part.n_rows for part in parts], labels=[part.n_labels for part in parts])
    pairs = [(names[a], names[b], *between(a, b)) for a, b in combinations(errors, 2)]
    return table, pd.DataFrame(pairs, columns=["first", "second", *Figure._fields])

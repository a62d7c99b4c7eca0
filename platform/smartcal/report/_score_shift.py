"""Whether scores are distributed as those that a calibrator was fitted on. It needs no labels."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from smartcal.assessment import Outcomes, joined_bins
from smartcal.calibration import BaseRateEstimate, Calibration, FitSummary, independent_rows
from smartcal.display import percent
from smartcal.inputs import Array, Sample, Schema
from smartcal.report._gain import records
from smartcal.report._held_out import HeldOut

# Enough rows show any move. One counts from this PSI, about a shift by a fifth of a standard deviation.
MATERIAL_PSI = 0.05
_MATERIAL_OUTSIDE = 0.01
# The test of that share sums a term for each row, and gains nothing from more than these.
_MOST_COUNTED = 20_000
_SIZES = ((0.25, "large"), (0.1, "moderate"), (0.0, "small"))
# The chi-square test pools the cells that expect fewer rows than this in the smaller sample.
_LEAST_EXPECTED = 4.0


@dataclass(frozen=True)
class ScoreShift:
    """What the scores alone say of newer rows.

    Attributes
    ----------
    expected_log_loss, expected_accuracy : float
        What the calibrated probabilities promise of these rows, if they still come true.
    psi : float or None
        The population stability index against the fitted scores, over up to 20 bins of equal count. This
        and all that follow are None for a calibrator that keeps no summary of its fitted rows.
    psi_by_chance : float or None
        The mean PSI of unchanged scores, with as many rows.
    p_value : float or None
        Of a two-sample test on those bins: the larger of Pearson's and the G-test's.
    outside_range : float or None
        The share of rows whose score is more extreme than any that was fitted on.
    bins : DataFrame or None
        Each bin's ``low`` and ``high`` raw probability, of the second class of two or else of the top class,
        and its share of the rows when ``fitted`` and ``now``.
    base_rate : BaseRateEstimate or None
        The classes' shares, if nothing else has moved. None where the scores show that more has.
    mean_probability : ndarray or None
        The classes' shares if, instead, the calibration still holds.

    Examples
    --------
    >>> ScoreShift(expected_log_loss=0.4, expected_accuracy=0.8).psi is None
    True
    """

    expected_log_loss: float
    expected_accuracy: float
    psi: float | None = None
    psi_by_chance: float | None = None
    p_value: float | None = None
    outside_range: float | None = None
    bins: pd.DataFrame | None = field(default=None, repr=False, compare=False)
    base_rate: BaseRateEstimate | None = None
    mean_probability: Array | None = field(default=None, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """The attributes as JSON values."""
        rate, bins, mean = self.base_rate, self.bins, self.mean_probability
        return vars(self) | {
            "bins": None if bins is None else records(bins),
            "base_rate": rate and {name: np.asarray(value).tolist() for name, value in vars(rate).items()},
            "mean_probability": None if mean is None else mean.tolist(),
        }


@dataclass(frozen=True)
class Shares:
    """How some rows fall into cells, and how many independent rows that rests on."""

    values: Array
    rows: float

    @classmethod
    def of(cls, cells: Array, sample: Sample, n_cells: int) -> "Shares":
        shares = np.bincount(cells, sample.weight, n_cells) / sample.total_weight
        return cls(shares, independent_rows(cells, sample.weight, sample.groups))

    def psi(self, other: "Shares") -> float:
        # Half a row in each cell keeps an empty one from making it infinite.
        half = 0.5 / min(self.rows, other.rows)
        ours, theirs = ((side.values + half) / (1 + half * len(side.values)) for side in (self, other))
        return float((ours - theirs) @ np.log(ours / theirs))

    def p_value(self, other: "Shares") -> float:
        pooled = (self.values * self.rows + other.values * other.rows) / (self.rows + other.rows)
        cells = joined_bins(pooled * min(self.rows, other.rows), _LEAST_EXPECTED)
        if not cells[-1]:
            return 1.0
        seen = np.array([np.bincount(cells, side.values) * side.rows for side in (self, other)])
        even = np.outer([self.rows, other.rows], np.bincount(cells, pooled))
        # Pearson's statistic is too large where few fitted rows set the bins, and G where few rows are new.
        statistic = min(np.sum((seen - even) ** 2 / even), 2 * special.xlogy(seen, seen / even).sum())
        return float(stats.chi2.sf(statistic, cells[-1]))

    def differs(self, other: "Shares", level: float) -> bool:
        return self.psi(other) >= MATERIAL_PSI and self.p_value(other) < level


@dataclass(frozen=True)
class Baseline:
    """The fitted scores, as they would be in the population that the calibrator is for."""

    summary: FitSummary
    bins: Shares
    #: None with two classes, where the bins tell it, and under a stated base rate, where it is not known.
    top_classes: Shares | None
    #: How many rows of that population would have told the fit as much.
    rows: float

    @classmethod
    def of(cls, calibration: Calibration) -> "Baseline | None":
        if (summary := calibration.summary) is None:
            return None
        fitted, parts = summary.class_shares, calibration.parts
        if all(part.stated_shares is None for part in parts):
            top = Shares(summary.top_class_shares, summary.rows) if len(fitted) > 2 else None
            return cls(summary, Shares(summary.joint_shares.sum(axis=0), summary.rows), top, summary.rows)
        # The summary of many labels is that of all of them together.
        base_rate = np.mean([part.population.in_use for part in parts if part.population], axis=0)
        seen = fitted > 0
        stated = base_rate[seen] / base_rate[seen].sum()
        factor = stated / fitted[seen]
        bins = Shares(factor @ summary.joint_shares[seen], summary.rows / (factor @ stated))
        # Rows tell of a map as their classes vary.
        return cls(summary, bins, None, summary.rows * (1 - fitted @ fitted) / (1 - base_rate @ base_rate))

    def bins_of(self, sample: Sample) -> Shares:
        return Shares.of(self.summary.bin_of(sample.scores), sample, len(self.bins.values))


def expected_figures(rows: Outcomes) -> tuple[float, float]:
    """The log loss and the accuracy, if the probabilities come true."""
    share, proba = rows.design.share, rows.proba
    right = proba[:, 1] if rows.schema.confidence else proba.max(axis=1)
    return float(-share @ np.einsum("nk,nk->n", proba, rows.sample.scores.log_proba)), float(share @ right)


def score_shift(rows: HeldOut, baseline: Baseline | None, level: float) -> tuple[ScoreShift, list[str]]:
    """The figures, and each way in which the scores have moved, at ``level`` for all together."""
    sample, names, expected = rows.sample, rows.raw.schema.classes.tolist(), expected_figures(rows.calibrated)
    if baseline is None:
        return ScoreShift(*expected), []
    fitted, bins, findings = baseline.bins, baseline.bins_of(sample), []
    level /= 2 if baseline.top_classes is None else 3
    psi = bins.psi(fitted)
    if bins.differs(fitted, level):
        size = next(word for least, word in _SIZES if psi >= least)
        findings.append(f"{_direction(bins, fitted, rows.raw.schema)} (PSI {psi:.2f}, a {size} move).")
    if (before := baseline.top_classes) is not None:
        now = Shares.of(sample.scores.proba.argmax(axis=1), sample, len(names))
        if now.differs(before, level):
            k = int(np.argmax((now.values - before.values) ** 2 / (now.values + before.values + 1e-12)))
            findings.append(
                f"The top score is that of {names[k]!r} in {percent(now.values[k], 3)} of rows, against "
                f"{percent(before.values[k], 3)} when fitted."
            )
    outside = float(np.average(baseline.summary.outside_range(sample.scores), weights=sample.weight))
    # Of unchanged rows, the number beyond the two ends of the fitted ones is beta-binomial.
    n_rows = min(round(bins.rows), _MOST_COUNTED)
    count, shape = int(outside * n_rows + 1e-6), (n_rows, 2, max(fitted.rows - 1, 1))
    if outside > _MATERIAL_OUTSIDE and stats.betabinom.sf(count - 1, *shape) < level:
        findings.append(f"{percent(outside)} of the scores lie outside the range that was fitted on.")
    by_chance = (len(bins.values) - 1) * (1 / bins.rows + 1 / fitted.rows)
    edges = special.expit([-np.inf, *baseline.summary.edges, np.inf])
    table = pd.DataFrame({"low": edges[:-1], "high": edges[1:], "fitted": fitted.values, "now": bins.values})
    return ScoreShift(*expected, psi, by_chance, bins.p_value(fitted), outside, table), findings


def _direction(now: Shares, before: Shares, schema: Schema) -> str:
    """By where the rows now stand among the fitted ones, which is uniform if nothing has moved."""
    rank = np.cumsum(before.values) - before.values / 2 - 0.5
    names = schema.classes.tolist()
    subject = f"The scores of {names[1]!r}" if len(names) == 2 else "The top scores"
    if schema.task != "one_label":
        subject = "The scores"
    change = now.values - before.values
    # Each is in standard deviations of the rank, or of its distance from the middle.
    shift, spread = change @ rank, 2 * change @ np.abs(rank)
    if abs(shift) >= abs(spread):
        return f"{subject} are {'higher' if shift > 0 else 'lower'} than those fitted on"
    return f"{subject} are {'more' if spread > 0 else 'less'} spread out than those fitted on"

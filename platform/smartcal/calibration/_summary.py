"""What a calibrator remembers of the rows that it was fitted on: totals only, never a row."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc, expit

from smartcal.doubts import RowSketch
from smartcal.errors import InputError
from smartcal.inputs import SMALLEST_PROBABILITY, TINY, Array, Sample, Scores, row_blocks
from smartcal.stats import Design, effective_rows

_MOST_BINS = 20
_LEAST_BIN_ROWS = 10
_EDGE_ROWS = 50_000
# Edges and ends are multiples of these on the logit scale, so that none is one row's score.
_EDGE_STEP, _END_STEP = 0.01, 0.5
# The p-value below which an update's rows are not of the earlier fit's population.
_UNLIKE = 0.005


def lead_logit(scores: Scores) -> Array:
    """The one number that stands for a row: the logit of the second class of two, or of the top class."""
    if scores.n_classes > 2:
        top = scores.log_proba.max(axis=1) if scores.from_logits else np.log(scores.confidence)
        return top - np.log(np.maximum(-np.expm1(top), np.exp(max(scores.floor, -700.0))))
    return scores.values if scores.from_logits else _logit(scores.values, scores.proba[:, 0])


def _logit(second: Array, first: Array | None = None) -> Array:
    """From the two classes' probabilities. By default the first is 1 less the second."""
    logit = np.empty(len(second))
    for rows in row_blocks(len(second), 4):
        odds = np.maximum(second[rows], SMALLEST_PROBABILITY)
        odds /= np.maximum(1.0 - second[rows] if first is None else first[rows], SMALLEST_PROBABILITY)
        np.log(odds, out=logit[rows])
    return logit


def _top_class(scores: Scores) -> Array:
    """``argmax`` along rows, which would first copy all the scores into that order."""
    countdown = np.arange(scores.n_classes, 0, -1, dtype=np.min_scalar_type(scores.n_classes))
    return scores.n_classes - ((scores.proba == scores.confidence[:, None]) * countdown).max(axis=1)


def _quantiles(values: Array, weight: Array, n_bins: int) -> Array:
    order = np.argsort(values)
    below = np.cumsum(weight[order])
    return values[order[np.searchsorted(below / below[-1], np.arange(1, n_bins) / n_bins)]]


class _Placed(NamedTuple):
    """Rows in bins. A cell of scores that spans an edge stands on each side, with its ``part`` there."""

    rows: Array
    bins: Array
    part: Array

    @classmethod
    def of(cls, edges: Array, low: Array, high: Array) -> "_Placed":
        first = np.searchsorted(edges, low)
        if high is low:
            return cls(np.arange(len(low)), first, np.ones(len(low)))
        spanned = np.maximum(np.searchsorted(edges, high) - first, 0) + 1
        rows = np.repeat(np.arange(len(low)), spanned)
        bins = np.arange(len(rows)) - (np.cumsum(spanned) - spanned - first)[rows]
        ends, low, high = np.concatenate([[-np.inf], edges, [np.inf]]), low[rows], high[rows]
        inside = np.minimum(high, ends[bins + 1]) - np.maximum(low, ends[bins])
        return cls(rows, bins, np.where(spanned[rows] > 1, inside / np.maximum(high - low, TINY), 1.0))

    def units(self, sample: Sample, n_bins: int) -> Array:
        """How many independent rows or groups each bin holds."""
        if sample.groups is None:
            return np.bincount(self.bins, self.part * sample.row_counts[self.rows], n_bins)
        return np.bincount(np.unique(sample.groups[self.rows] * n_bins + self.bins) % n_bins, None, n_bins)

    def joint_shares(self, sample: Sample, n_bins: int) -> Array:
        share = self.part * sample.weight[self.rows] / sample.total_weight
        cells = sample.y[self.rows] * n_bins + self.bins
        return np.bincount(cells, share, sample.n_classes * n_bins).reshape(-1, n_bins)


def _ends(logit: Array, bounds: tuple[Scores, Scores] | None) -> tuple[Array, Array]:
    """The lowest and the highest lead logit of what each row stands for."""
    if bounds is None:
        return logit, logit
    one, other = map(lead_logit, bounds)
    return np.minimum(one, other), np.maximum(one, other)


@dataclass(frozen=True, eq=False)
class FitSummary:
    """What a calibrator file keeps about the rows that it was fitted on. It holds only totals, never a row.

    Scores are the raw ones. Each row is placed by one logit: that of the second of two classes, or else that
    of its top class.

    Attributes
    ----------
    rows : float
        How many independent rows the fit was worth, given any weights and groups.
    class_shares, top_class_shares : ndarray of shape (K,)
        Each class's share of the labels, and of the top scores.
    low, high : float
        The range of the logits, widened to the next half.
    edges : ndarray
        The bins' rounded edges, as logits. Each bin holds at least 10 independent rows.
    joint_shares : ndarray of shape (K, bins)
        The share of the rows in each true class and bin.
    sketch : object or None
        A digest of all the scores together. After a fit on over 4,096 rows it also has one bit for every 128
        rows, which is the majority sign of their hashes.

    Notes
    -----
    The sketch lets SmartCal refuse fitted rows as test data. The digest recognises exactly the fitted rows,
    in any order, and also at either end of a longer file. It says nothing about any one row. The bits show
    when newer rows include many fitted ones: about half of 20,000 rows, or a fifth of 200,000. A fitted row
    agrees with its bit at most 54.5% of the time, and any other row half of the time, so the bits cannot
    tell whether one person was in the fit. Neither works on scores with few distinct values.

    An update with ``start_from`` adds its rows to the earlier summary, so that a few new rows do not make a
    large fit look small. It starts a new summary if their scores or class shares are clearly different.

    Examples
    --------
    >>> import smartcal
    >>> fitted = smartcal.make_calibrator("platt").fit(np.linspace(0.1, 0.9, 40), [0, 1] * 20)
    >>> fitted.calibration_.summary.class_shares.round(2)
    array([0.5, 0.5])
    """

    #: How many independent rows of equal weight would tell as much.
    rows: float
    #: (K,) each class's share of the weight.
    class_shares: Array
    #: (K,) the share of the weight in which each class has the top score.
    top_class_shares: Array
    #: The range of the lead logits, widened to round numbers.
    low: float
    high: float
    #: A row's bin is the number of edges below its lead logit.
    edges: Array
    #: (K, bins) the share of the weight with each true class and bin; it sums to 1.
    joint_shares: Array
    #: Tells roughly how many of some later rows were among these.
    sketch: RowSketch | None = None

    @classmethod
    def of(cls, sample: Sample, earlier: "FitSummary | None" = None, *, sketch: bool = True) -> "FitSummary":
        """An update also counts the ``earlier`` fit's rows, unless its own are clearly unlike them."""
        sample = sample.present()
        logit, some = lead_logit(sample.scores), slice(None, None, len(sample) // _EDGE_ROWS + 1)
        ends, n_rows = _ends(logit, sample.bounds), effective_rows(sample.weight, sample.counts)
        n_bins = int(np.clip((n_rows + 1e-6) // _LEAST_BIN_ROWS, 1, _MOST_BINS))
        edges = _quantiles(logit[some], sample.weight[some], n_bins)
        # Half a step off the round numbers, where tied scores such as one half lie.
        edges = np.unique(((np.floor(edges / _EDGE_STEP + 1e-6) + 0.5) * _EDGE_STEP).round(6))
        while True:
            placed = _Placed.of(edges, *ends)
            held = placed.units(sample, len(edges) + 1)
            if not len(edges) or held.min() >= _LEAST_BIN_ROWS:
                break
            # Ties and groups can leave a bin to a few people, whose labels its shares would give away.
            edges = np.delete(edges, min(int(held.argmin()), len(edges) - 1))
        share, design = sample.weight / sample.total_weight, Design.of(sample)
        own = cls(
            rows=round(design.independent_rows(np.searchsorted(edges, logit)), 3),
            class_shares=sample.class_weight / sample.total_weight,
            top_class_shares=np.bincount(_top_class(sample.scores), share, sample.n_classes),
            low=round(float(np.floor(ends[0].min() / _END_STEP - 1e-6)) * _END_STEP, 6),
            high=round(float(np.ceil(ends[1].max() / _END_STEP + 1e-6)) * _END_STEP, 6),
            edges=edges,
            joint_shares=placed.joint_shares(sample, len(edges) + 1),
            sketch=RowSketch.of(logit, sample.counts) if sketch else None,
        )
        if earlier is None or len(earlier.edges) < len(edges):
            return own
        placed, n_bins = _Placed.of(earlier.edges, *ends), len(earlier.edges) + 1
        alike = replace(own, edges=earlier.edges, joint_shares=placed.joint_shares(sample, n_bins))
        if (joined := alike._joined(earlier)) is None:
            return own
        if placed.units(sample, n_bins).min() >= _LEAST_BIN_ROWS:
            return joined
        # The difference of the two files would show these few rows.
        return replace(earlier, low=joined.low, high=joined.high, sketch=own.sketch)

    def _joined(self, earlier: "FitSummary") -> "FitSummary | None":
        """With the totals of an earlier fit in the same bins. None if their scores or classes differ."""
        rows = self.rows + earlier.rows
        shares = {
            name: (self.rows * getattr(self, name) + earlier.rows * getattr(earlier, name)) / rows
            for name in ("class_shares", "top_class_shares", "joint_shares")
        }
        for axis in (0, 1):
            gap, pooled = (
                (self.joint_shares - earlier.joint_shares).sum(axis),
                shares["joint_shares"].sum(axis),
            )
            statistic = self.rows * earlier.rows / rows * np.sum(gap**2 / np.maximum(pooled, TINY))
            if chdtrc(max(len(gap) - 1, 1), statistic) < _UNLIKE:
                return None
        ends: dict[str, Any] = {"low": min(self.low, earlier.low), "high": max(self.high, earlier.high)}
        return replace(self, rows=rows, **ends, **shares)

    @property
    def score_range(self) -> tuple[float, float]:
        """`low` and `high` as probabilities."""
        return float(expit(self.low)), float(expit(self.high))

    def bin_of(self, scores: Scores) -> Array:
        return np.searchsorted(self.edges, lead_logit(scores))

    def weight_in_bins(self, scores: Scores, weight: Array, bounds: tuple[Scores, Scores] | None) -> Array:
        """Each bin's weight. A cell with ``bounds`` is shared among the bins that it spans."""
        placed = _Placed.of(self.edges, *_ends(lead_logit(scores), bounds))
        return np.bincount(placed.bins, placed.part * weight[placed.rows], len(self.edges) + 1)

    def outside_range(self, scores: Scores) -> Array:
        """Which rows have a score more extreme than any that was fitted on."""
        logit = lead_logit(scores)
        return (logit < self.low) | (logit > self.high)

    def fitted_share(self, scores: Scores, counts: Array | None = None) -> float:
        """1 for the very rows that were fitted on; otherwise about what share was, if that is clear."""
        return 0.0 if self.sketch is None else self.sketch.share_of(lead_logit(scores), counts)

    def recognising(self, scores: Scores, counts: Array | None = None) -> "FitSummary":
        """With the sketch of these rows, of which only some fitted the map."""
        if counts is None and scores.ascending is not None:
            # Binning has sorted them. The sketch is the same in any order, and cheapest in this one.
            logit = scores.ascending if scores.from_logits else _logit(scores.ascending)
        else:
            logit = lead_logit(scores)
        return replace(self, sketch=RowSketch.of(logit, counts))

    def to_dict(self) -> dict[str, Any]:
        data = {name: np.asarray(value).tolist() for name, value in vars(self).items() if name != "sketch"}
        if self.sketch is not None:
            data["sketch"] = self.sketch.to_dict()
        data["joint_shares"] = [[float(f"{share:.6g}") for share in row] for row in data["joint_shares"]]
        return data

    @classmethod
    def from_dict(cls, data: dict[str, Any], n_classes: int) -> "FitSummary":
        arrays = ("class_shares", "top_class_shares", "edges", "joint_shares")
        values: dict[str, Any] = {name: np.array(data[name], dtype=np.float64) for name in arrays}
        values["sketch"] = RowSketch(**data["sketch"]) if "sketch" in data else None
        values |= {name: float(data[name]) for name in ("rows", "low", "high")}
        summary = cls(**values)
        if summary.joint_shares.shape != (n_classes, len(summary.edges) + 1):
            raise InputError("its summary does not fit its classes.")
        return summary

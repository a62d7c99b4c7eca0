"""What a calibrator remembers of the rows that it was fitted on: totals only, never a row."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import chdtrc, expit

from smartcal.doubts import RowSketch
from smartcal.errors import InputError
from smartcal.inputs import TINY, Array, Sample, Scores, row_blocks, subsample
from smartcal.stats import effective_rows

_MOST_BINS = 20
_LEAST_BIN_ROWS = 10
_EDGE_CELLS = 200_000
# Edges and ends are multiples of these on the logit scale, so that none is one row's score.
_EDGE_STEP, _END_STEP = 0.01, 0.5
# The p-value below which an update's rows are not of the earlier fit's population.
_UNLIKE = 0.005


def lead_logit(scores: Scores) -> Array:
    """The one number that stands for a row: the logit of the second class of two, or of the top class."""
    logs = scores.log_proba
    if scores.n_classes == 2:
        return logs[:, 1] - logs[:, 0]
    top = logs.max(axis=1)
    return top - np.log(np.maximum(-np.expm1(top), np.exp(max(scores.floor, -700.0))))


def _leads(scores: Scores) -> tuple[Array, Array]:
    """Each row's `lead_logit` and top class. Taken from all rows at once, each would copy the scores."""
    if scores.n_classes == 2:
        return lead_logit(scores), scores.proba.argmax(axis=1)
    parts = map(scores.take, row_blocks(len(scores), scores.n_classes, 256))
    logits, tops = zip(*((lead_logit(part), part.proba.argmax(axis=1)) for part in parts), strict=True)
    return np.concatenate(logits), np.concatenate(tops)


def _quantiles(values: Array, weight: Array, n_bins: int) -> Array:
    order = np.argsort(values)
    below = np.cumsum(weight[order])
    return values[order[np.searchsorted(below / below[-1], np.arange(1, n_bins) / n_bins)]]


def _units_in_bins(edges: Array, logit: Array, groups: Array | None) -> Array:
    bins, n_bins = np.searchsorted(edges, logit), len(edges) + 1
    return np.bincount(bins if groups is None else np.unique(groups * n_bins + bins) % n_bins, None, n_bins)


def independent_rows(bins: Array, weight: Array, groups: Array | None) -> float:
    """How many independent rows of equal weight would tell as much about the shares of these bins.

    With groups it goes by the contrast of bins that they inflate most: the largest design effect of Rao and
    Scott.
    """
    n_rows = effective_rows(weight)
    if groups is None:
        return n_rows
    share, unit = weight / weight.sum(), np.unique(groups, return_inverse=True)[1]
    bins = np.unique(bins, return_inverse=True)[1]
    root = np.sqrt(np.bincount(bins, share))
    table = sparse.csr_array((share / root[bins], (unit, bins)))
    centre = np.eye(len(root)) - np.outer(root, root)
    effects = np.linalg.eigvalsh(centre @ (table.T @ table).toarray() @ centre)
    # Noise alone lifts the largest of many eigenvalues this far above their mean (Marchenko and Pastur).
    noise = (1 + np.sqrt((len(root) - 1) / table.shape[0])) ** 2
    variance = max(effects[-1] / noise, effects.sum() / max(len(root) - 1, 1), 1 / n_rows)
    return float(1 / variance)


@dataclass(frozen=True, eq=False)
class FitSummary:
    """The fitted rows in totals. Scores are the raw ones, placed by their `lead_logit`."""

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
    def of(cls, sample: Sample, earlier: "FitSummary | None" = None) -> "FitSummary":
        """An update also counts the ``earlier`` fit's rows, unless its own are clearly unlike them."""
        sample = sample.present()
        share, (logit, top) = sample.weight / sample.total_weight, _leads(sample.scores)
        n_rows, n_classes = effective_rows(share), sample.n_classes
        part = subsample(sample, max(_EDGE_CELLS // n_classes, 2000), 0)
        n_bins = int(np.clip(min(len(part), n_rows) // _LEAST_BIN_ROWS, 1, _MOST_BINS))
        edges = _quantiles(logit if part is sample else lead_logit(part.scores), part.weight, n_bins)
        # Half a step off the round numbers, where tied scores such as one half lie.
        edges = np.unique(((np.floor(edges / _EDGE_STEP + 1e-6) + 0.5) * _EDGE_STEP).round(6))
        # Ties and groups can leave a bin to a few people, whose labels its shares would give away.
        while len(edges) and (held := _units_in_bins(edges, logit, sample.groups)).min() < _LEAST_BIN_ROWS:
            edges = np.delete(edges, min(int(held.argmin()), len(edges) - 1))
        own = cls._in_bins(sample, logit, top, edges)
        if earlier is None or len(earlier.edges) < len(edges):
            return own
        alike = cls._in_bins(sample, logit, top, earlier.edges)
        if (joined := alike._joined(earlier)) is None:
            return own
        if _units_in_bins(earlier.edges, logit, sample.groups).min() >= _LEAST_BIN_ROWS:
            return joined
        # The difference of the two files would show these few rows.
        return replace(earlier, low=joined.low, high=joined.high, sketch=own.sketch)

    @classmethod
    def _in_bins(cls, sample: Sample, logit: Array, top: Array, edges: Array) -> "FitSummary":
        share, n_classes = sample.weight / sample.total_weight, sample.n_classes
        bins = np.searchsorted(edges, logit)
        cells = sample.y * (len(edges) + 1) + bins
        return cls(
            rows=round(independent_rows(bins, share, sample.groups), 3),
            class_shares=sample.class_weight / sample.total_weight,
            top_class_shares=np.bincount(top, share, n_classes),
            low=round(float(np.floor(logit.min() / _END_STEP - 1e-6)) * _END_STEP, 6),
            high=round(float(np.ceil(logit.max() / _END_STEP + 1e-6)) * _END_STEP, 6),
            edges=edges,
            joint_shares=np.bincount(cells, share, n_classes * (len(edges) + 1)).reshape(n_classes, -1),
            sketch=RowSketch.of(logit),
        )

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

    def outside_range(self, scores: Scores) -> Array:
        """Which rows have a score more extreme than any that was fitted on."""
        logit = lead_logit(scores)
        return (logit < self.low) | (logit > self.high)

    def fitted_share(self, scores: Scores) -> float:
        """1 for the very rows that were fitted on; otherwise about what share was, if that is clear."""
        return 0.0 if self.sketch is None else self.sketch.share_of(lead_logit(scores))

    def recognising(self, scores: Scores) -> "FitSummary":
        """With the sketch of these rows, of which only some fitted the map."""
        return replace(self, sketch=RowSketch.of(_leads(scores)[0]))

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

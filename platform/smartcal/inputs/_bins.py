"""Pools many rows of two classes into counts in fine bins of the score."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from smartcal.inputs._arrays import Array
from smartcal.inputs._sample import Sample
from smartcal.inputs._scores import Scores
from smartcal.inputs._several import SeveralScores

#: Up to this many rows are taken one by one.
FEW_ROWS = 10_000

# A bin is at most this wide in asinh(logit), and holds at most one of these quantiles of the rows.
_GRID = np.sinh(np.arange(-400, 401) * 0.02)
_QUANTILES = 400
# Towards each end the bins shrink by this factor, down to one row.
_TAIL_GROWTH = 1.06
_MOST_KEPT_SCORES = 1_000
_TIME_SPANS = 64
# Unequal weights share a cell only within a factor of the square root of 2, which keeps variances within 1%.
_MOST_KEPT_WEIGHTS, _WEIGHT_STEPS = 16, 2


def bin_edges(values: Array, counts: Array | None = None, *, logits: bool = False) -> Array:
    """Ascending edges for probabilities or ``logits``. A value's bin is ``searchsorted(..., side="right")``.

    A score that many rows share has a bin to itself, as have 0 and 1, and every score if there are few.
    """
    return _edges(*_in_order(values, counts), logits)


def _in_order(values: Array, counts: Array | None) -> tuple[Array, Array | None]:
    if counts is None:
        return np.sort(values), None
    order = np.argsort(values)
    return values[order], counts[order]


def _edges(ordered: Array, counts: Array | None, logits: bool) -> Array:
    rises = ordered[1:] > ordered[:-1]
    if np.count_nonzero(rises) < _MOST_KEPT_SCORES:
        cuts = alone = ordered[np.append(rises, True)]
    else:
        total = len(ordered) if counts is None else counts.sum()
        widest = total / _QUANTILES / (_TAIL_GROWTH - 1)
        tail = _TAIL_GROWTH ** np.arange(np.log(widest) / np.log(_TAIL_GROWTH))
        ranks = np.concatenate([np.arange(_QUANTILES) * (total / _QUANTILES), tail, total - tail]) // 1
        at = ranks.astype(np.intp) if counts is None else np.searchsorted(np.cumsum(counts), ranks, "right")
        cuts = ordered[at]
        tied = np.searchsorted(ordered, cuts, "right") - np.searchsorted(ordered, cuts) > 1
        alone = cuts[tied if counts is None else tied | (counts[at] > 1)]
    fixed = _GRID if logits else np.append(expit(_GRID[_GRID > -40]), [np.nextafter(0, 1), 1.0])
    return np.unique(np.concatenate([fixed, cuts, np.nextafter(alone, np.inf)]))


def binned(sample: Sample, by: Array | None = None) -> Sample:
    """Many independent rows of two classes as counts; any other sample as it is.

    Rows share a cell if they agree in bin, label, segments, span of time, weight and the codes ``by``. All
    the cells of a bin have its mean score, so that the score says no more of the label than it did.
    """
    if len(sample) <= FEW_ROWS or sample.n_classes != 2 or sample.y.ndim > 1 or sample.groups is not None:
        return sample
    if isinstance(sample.scores, SeveralScores):
        return sample
    logits = sample.scores.from_logits
    values, counts, second = sample.scores.values, sample.counts, sample.y == 1
    if counts is None:
        ordered, labels = sample.scores.sorted_with(second)
    else:
        ordered, counts = _in_order(values, counts)
    starts = np.unique(np.append(0, np.searchsorted(ordered, _edges(ordered, counts, logits))))
    starts = starts[starts < len(ordered)]
    low, high = ordered[starts], ordered[np.append(starts[1:], len(ordered)) - 1]
    keys, time = _keys(sample, by)
    if keys or counts is not None or sample.bounds:
        bins = np.searchsorted(low, values, "right") - 1
        cells = _cells(replace(sample, time=time), [bins, sample.y, *keys])
        if len(cells[0]) > len(sample) / 2:
            return sample
        weight = sample.weight + 1e-100
        total = np.bincount(bins, weight)
        mean = _means(values, lambda each: np.bincount(bins, weight * each) / total, logits).clip(low, high)
        for end in (bound.values for bound in sample.bounds or ()):
            np.minimum.at(low, bins, end)
            np.maximum.at(high, bins, end)
        pooled, own = cells[0], bins[cells[1]]
    else:
        # With only the label to keep apart, the sort is enough, and spares a search for each row's bin.
        rows = np.diff(starts, append=len(ordered))
        mean = _means(ordered, lambda each: np.add.reduceat(each, starts) / rows, logits).clip(low, high)
        hits = np.add.reduceat(labels, starts, dtype=np.intp)
        both = np.column_stack([rows - hits, hits]).astype(float)
        own, y = np.nonzero(both)
        pooled = sample.take(np.array([second.argmin(), second.argmax()])[y])
        pooled = replace(pooled, weight=pooled.weight * both[own, y], counts=both[own, y])
    scores = _scores(mean[own], sample.scores).with_segments(pooled.scores.segments)
    bounds = _scores(low[own], sample.scores), _scores(high[own], sample.scores)
    return replace(pooled, scores=scores, bounds=bounds)


def _means(values: Array, average: Callable[[Array], Array], logits: bool) -> Array:
    """Each bin's mean probability, on the scale of ``values``: it keeps the expected number of events."""
    plain = average(values)
    if not logits:
        return plain
    # A bin lies on one side of 0. The smaller of the two probabilities does not round to 1.
    smaller = average(expit(-np.abs(values)))
    return np.where(smaller > 1e-100, np.copysign(logit(smaller), plain), plain)


def _scores(values: Array, like: Scores) -> Scores:
    if like.from_logits:
        return Scores.softmax(np.stack([np.zeros(len(values)), values]), floor=like.floor, from_logits=True)
    return Scores(np.stack([1 - values, values]).T, floor=like.floor)


def _keys(sample: Sample, by: Array | None) -> tuple[list[Array], Array | None]:
    """What a cell's rows must agree in besides bin and label, as integers; and each row's span's time."""
    keys = [] if by is None else list(by.reshape(len(by), -1).T)
    if sample.scores.segments is not None:
        keys += list(sample.scores.segments.T)
    if not sample.is_unweighted and (weight := sample.row_weight).min() < weight.max() * (1 - 1e-9):
        codes, distinct = pd.factorize(weight.astype(np.float32))
        if len(distinct) > _MOST_KEPT_WEIGHTS:
            codes = np.floor(np.log2(np.maximum(weight, 1e-100)) * _WEIGHT_STEPS).astype(np.intp)
        keys.append(codes)
    if sample.time is None:
        return keys, None
    spans, moments = pd.factorize(sample.time, sort=True)
    if len(moments) <= _TIME_SPANS:
        return [*keys, spans], sample.time
    rows = np.bincount(spans, sample.counts)
    span_of = np.unique_inverse((np.cumsum(rows) - rows / 2) * _TIME_SPANS // rows.sum())[1]
    middles = np.bincount(span_of, rows * moments) / np.bincount(span_of, rows)
    return [*keys, span_of[spans]], middles[span_of[spans]]


def _cells(sample: Sample, keys: list[Array]) -> tuple[Sample, Array]:
    """One row for each combination of ``keys``, in their order, with its totals; and which row that is."""
    cell = np.zeros(len(sample), dtype=np.int64)
    for key in keys:
        codes = key.astype(np.int64) - int(key.min())
        if cell.max() > 2**62 // (size := int(codes.max()) + 1):
            cell = pd.factorize(cell, sort=True)[0]
        cell = cell * size + codes
    cell, distinct = pd.factorize(cell, sort=True)
    members = np.empty(len(distinct), dtype=np.intp)
    members[cell] = np.arange(len(sample))
    counts = np.bincount(cell, sample.counts).astype(float)
    return replace(sample.take(members), weight=np.bincount(cell, sample.weight), counts=counts), members

"""Rules for scores: probabilities and logits.

Exports follow the same code as the library does, so all but the ``_check`` functions keep to the rules
for formulas in ``maps/_base.py``.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from smartcal.errors import InputError
from smartcal.inputs._arrays import Array, RowError, as_floats, first_row, row_blocks

#: No logarithm is taken of less, and no calibrator gives less.
SMALLEST_PROBABILITY = 1e-15
LOG_FLOOR = math.log(SMALLEST_PROBABILITY)

RANGE_SLACK = 1e-6
_SUM_SLACK = 0.011
# Probabilities that were rounded to one of these units may miss a sum of 1 by more.
_ROUNDING_UNITS = (1e-2, 1e-3, 1e-4)
# A log this far below the floor adds nothing to a sum of exponentials.
_NEGLIGIBLE_LOG = -40.0
# The difference of two logits within this bound is finite.
_LARGEST_LOGIT = 8e307
# Logits further than this below their row's largest are masks, and count as minus infinity.
_DEEPEST_LOG = -1e6
# A power of 2 above any log-odds, and the bits of a float64 without its sign.
_LOGIT_UNIT, _MAGNITUDE = 2.0**512, 2**63 - 1


class Scores:
    """Class probabilities and their logarithms, both (n, K) float64 and never written to.

    Both are in Fortran order, so ``.T`` is a contiguous (K, n) array: NumPy sums over a few long
    rows several times faster than over many short ones. ``segments`` holds each row's (n, C) level codes,
    where -1 is a missing or unseen value.
    """

    _source: "Scores | None" = None
    #: `values` in ascending order, once `sorted_with` has been called.
    ascending: Array | None = None

    def __init__(
        self,
        proba: Array,
        log_proba: Array | None = None,
        *,
        floor: float = LOG_FLOOR,
        from_logits: bool = False,
        segments: Array | None = None,
    ) -> None:
        self.proba = proba.astype(np.float64, order="F", copy=False)
        self.n_rows, self.n_classes = proba.shape
        self.floor = floor
        self.from_logits = from_logits
        self.segments = segments
        self._log_proba = log_proba

    @classmethod
    def softmax(cls, logits: Array, *, floor: float = LOG_FLOOR, from_logits: bool = False) -> "Scores":
        """Scores from (K, n) logits, which are overwritten."""
        logits -= logits.max(axis=0)
        proba = np.exp(logits)
        total = proba.sum(axis=0)
        proba /= total
        logits -= np.log(total)
        np.maximum(logits, floor, out=logits)
        return cls(proba.T, logits.T, floor=floor, from_logits=from_logits)

    @property
    def source(self) -> "Scores":
        """All of the rows that the gate read, of which these may be a fold."""
        return self if self._source is None else self._source

    @property
    def log_proba(self) -> Array:
        if self._log_proba is None:
            logs = np.maximum(self.proba, math.exp(LOG_FLOOR))
            self._log_proba = np.log(logs, out=logs)
        return self._log_proba

    @cached_property
    def log_complement(self) -> Array:
        """log(1 - p), (n, K), exact also where p rounds to 1."""
        logs = self.log_proba.T
        if self.n_classes == 2:
            return logs[::-1].T
        top = self.proba.T > 0.5
        result = np.log1p(-np.where(top, 0.0, self.proba.T))
        others = np.where(top, self.floor + _NEGLIGIBLE_LOG, logs)
        largest = others.max(axis=0)
        np.copyto(result, largest + np.log(np.exp(others - largest).sum(axis=0)), where=top)
        return result.T

    @cached_property
    def confidence(self) -> Array:
        """Each row's largest probability."""
        return self.proba.max(axis=1)

    @cached_property
    def entropy(self) -> Array:
        return -np.einsum("kn,kn->n", self.proba.T, self.log_proba.T)

    @property
    def values(self) -> Array:
        """Of two classes, the second's probability; or its log-odds if the scores came as such.

        The probabilities of large log-odds would all round to 1.
        """
        return self.log_proba[:, 1] - self.log_proba[:, 0] if self.from_logits else self.proba[:, 1]

    def sorted_with(self, labels: Array) -> tuple[Array, Array]:
        """`values` in ascending order, which also stay in ``ascending``, and labels of 0 or 1 in that order.

        An ``argsort`` takes several times as long as a sort. So each label travels in the lowest bit of its
        value, whose other bits move up by one. That needs values within ±1, and loses nothing.
        """
        unit = _LOGIT_UNIT if self.from_logits else 1.0
        keys, blocks = self.values * (1 / unit), row_blocks(len(self), 2)
        bits, in_order = keys.view(np.int64), np.empty(len(self), dtype=np.int8)
        for rows in blocks:
            bits[rows] += (bits[rows] & _MAGNITUDE) + labels[rows]
        keys.sort()
        for rows in blocks:
            in_order[rows] = bits[rows] & 1
            bits[rows] -= ((bits[rows] & _MAGNITUDE) + 1) >> 1
            keys[rows] *= unit
        self.ascending = keys
        return keys, in_order

    def take(self, rows: Array | slice) -> "Scores":
        def pick(matrix: Array) -> Array:
            if isinstance(rows, slice):
                return np.asfortranarray(matrix[rows])
            return matrix.T.take(np.flatnonzero(rows) if rows.dtype == bool else rows, axis=1).T

        logs = None if self._log_proba is None else pick(self._log_proba)
        segments = None if self.segments is None else self.segments[rows]
        return self._derived(pick(self.proba), logs, segments)

    def with_segments(self, segments: Array | None) -> "Scores":
        return self._derived(self.proba, self._log_proba, segments)

    def _derived(self, proba: Array, logs: Array | None, segments: Array | None) -> "Scores":
        derived = Scores(proba, logs, floor=self.floor, from_logits=self.from_logits, segments=segments)
        derived._source = self.source
        return derived

    def __len__(self) -> int:
        return self.n_rows


def read_matrix(values: ArrayLike) -> Array:
    """Scores as an (n, columns) float64 array with no NaN, which may be the caller's own."""
    matrix = as_floats(values, "scores")
    if matrix.ndim > 2:
        raise InputError(f"scores must have shape (n,) or (n, K); got {matrix.shape}.")
    if matrix.size == 0:
        raise InputError(f"scores has no rows or no columns: its shape is {matrix.shape}.")
    matrix = matrix.reshape(len(matrix), -1)
    if np.isnan(matrix.min()):
        raise RowError(
            "scores holds NaN, first in ", first_row(np.isnan(matrix)), ". Drop or fill such rows."
        )
    return matrix


def _by_class(matrix: Array) -> Array:
    """A (K, n) copy, made in blocks: transposing a large matrix at once thrashes the cache."""
    copy = np.empty_like(matrix, shape=matrix.shape[::-1], order="C")
    for rows in row_blocks(len(matrix), matrix.shape[1], min_rows=64):
        copy[:, rows] = matrix[rows].T
    return copy


def _in_range(matrix: Array) -> Array:
    return (matrix >= -RANGE_SLACK) & (matrix <= 1 + RANGE_SLACK)


def _clipped(matrix: Array) -> tuple[Array, Array]:
    """A Fortran-ordered copy within [0, 1], and each row's sum."""
    proba = _by_class(matrix).T
    np.clip(proba, 0.0, 1.0, out=proba)
    return proba, proba.sum(axis=1)


def _sums_to_one(proba: Array, total: Array) -> Array:
    """Which rows do, allowing for rounding: to d decimals it moves each of the K values by half a unit."""
    gap = np.abs(total - 1)
    close = gap <= _SUM_SLACK
    for unit in _ROUNDING_UNITS:
        slack = min(proba.shape[1] * unit / 2 + 1e-3, 0.5)
        if slack > _SUM_SLACK:
            units = proba / unit
            rounded = np.abs(units - np.floor(units + 0.5)) <= 1e-3 * np.maximum(units, 1)
            close = close | (rounded.all(axis=1) & (gap <= slack))
    return close


def _normalised(proba: Array, total: Array) -> Array:
    """(n, K) rows that sum to 1, from the results of `_clipped`, which are overwritten."""
    if proba.shape[1] == 1:
        return np.stack([1.0 - proba[:, 0], proba[:, 0]]).T
    if proba.shape[1] == 2:
        # Two columns that agree to float32 precision leave the second exactly as it came.
        total = np.where(np.abs(total - 1) < RANGE_SLACK, 1.0, total)
    proba /= total[:, None]
    return proba


def _from_probabilities(proba: Array) -> Scores:
    if proba.shape[1] == 2:
        # The second column decides alone, so that one column and two give the same answer.
        proba[:, 0] = 1.0 - proba[:, 1]
    return Scores(proba)


def _logits_by_class(matrix: Array) -> Array:
    """A (K, n) copy, where a lone logit x stands for (0, x)."""
    return np.stack([np.zeros(len(matrix)), matrix[:, 0]]) if matrix.shape[1] == 1 else _by_class(matrix)


def check_range(matrix: Array, *, alone: bool = False) -> None:
    if matrix.min() < -RANGE_SLACK or matrix.max() > 1 + RANGE_SLACK:
        outside = ~_in_range(matrix)
        row = first_row(outside)
        found = f" holds {matrix[row][outside[row]][0]:g}. {_range_remedy(matrix, alone)}"
        raise RowError("Probabilities must lie in [0, 1], but ", row, found)


def _range_remedy(matrix: Array, alone: bool) -> str:
    """What values outside [0, 1] may be. Any numbers pass as logits, so that is advised only where likely."""
    logits = 'If they are logits or decision values, use input_kind="logits".'
    percentages = 'If they are percentages, use input_kind="percentages".'
    ratings = 'If they are ratings, points or similarities, use input_kind="ratings".'
    alone, low, high = alone or matrix.shape[1] == 1, matrix.min(), matrix.max()
    if high <= RANGE_SLACK:
        # Log-odds that are all negative seldom come close to 0, as the logs of likely events do.
        logs = 'If they are logarithms of probabilities, use input_kind="log_probabilities".'
        return logs if high > -1 or not alone else f"{logs} {logits}"
    if np.mean(_in_range(matrix)) > 0.9 or -0.25 < low < high < 1.25:
        return f"Most of the values look like probabilities. Correct, clip or drop the others. {ratings}"
    if low < 0:
        return f"{logits} {ratings}"
    if alone:
        return f"{percentages} {ratings}" if 10 < high <= 100 else ratings
    if np.allclose(matrix.sum(axis=1), 100, atol=2):
        return percentages
    return f"If they are votes or odds, fit with normalise=True. {ratings}"


def check_sums(proba: Array, what: str = "probabilities", whole: float = 1) -> None:
    """Refuse rows that do not sum to 1. The message counts 1 as ``whole``."""
    total = proba.sum(axis=1)
    suspects = np.flatnonzero(np.abs(total - 1) > _SUM_SLACK)
    if len(suspects) and len(wrong := suspects[~_sums_to_one(proba[suspects], total[suspects])]):
        # Scores of rival classes fall as the others rise, so their sum varies less than they do.
        together = total.max() > 1 + _SUM_SLACK and total.var() > 1.2 * proba.var(axis=0).sum()
        remedy = (
            "The columns rise and fall together, like several models' scores for one class. Combine them "
            "with StackedSmartCal, compare them, or give one model's."
            if together
            else "If each column scores one of the classes, divide each row by its sum with normalise=True."
        )
        found = f" sums to {whole * total[wrong[0]]:.4g}. {remedy}"
        raise RowError(f"Each row of {what} must sum to {whole}, but ", wrong[0], found)


def share_like_probabilities(matrix: Array, *, summing: bool) -> float:
    """The share of rows that lie in [0, 1] and, with ``summing`` and several columns, sum to 1."""
    rows = np.flatnonzero((matrix[:, -1] >= 0) & (matrix[:, -1] <= 1))
    like: Any = _in_range(part := matrix[rows]).all(axis=1)
    if summing and matrix.shape[1] > 1:
        like[like] = _sums_to_one(*_clipped(part[like]))
    return float(like.sum() / len(matrix))


def _check_largest_logits(largest: Array) -> None:
    if largest.max() == np.inf:
        remedy = " holds. Replace it by a large finite value."
        raise RowError("Logits may be -inf but not +inf, which ", first_row(largest == np.inf), remedy)
    if largest.min() == -np.inf:
        row = first_row(largest == -np.inf)
        raise RowError("At least one class needs a finite logit, but ", row, " holds only -inf.")


def read_probabilities(matrix: Array) -> Array:
    """An (n, K) Fortran-ordered copy whose rows sum to 1."""
    proba = _by_class(matrix).T
    if proba.min() <= 0 or proba.max() > 1:
        check_range(matrix)
        np.clip(proba, 0.0, 1.0, out=proba)
    if proba.shape[1] == 1:
        return _normalised(proba, proba[:, 0])
    total = proba.sum(axis=1)
    gap = max(total.max() - 1, 1 - total.min())
    if gap > _SUM_SLACK:
        check_sums(proba)
    return proba if proba.shape[1] == 2 and gap < RANGE_SLACK else _normalised(proba, total)


def probability_scores(matrix: Array) -> Scores:
    return _from_probabilities(read_probabilities(matrix))


def logit_scores(matrix: Array, floor: float | None) -> Scores:
    """Scores from logits. With no ``floor``, it is set low enough to keep every one of these logits."""
    logits = _logits_by_class(matrix)
    largest = logits.max(axis=0)
    _check_largest_logits(largest)
    with np.errstate(over="ignore"):
        logits -= largest
    if floor is None:
        deepest = float(logits.min(initial=0.0, where=logits > _DEEPEST_LOG))
        floor = min(LOG_FLOOR, deepest - float(np.log(len(logits))))
    return Scores.softmax(logits, floor=floor, from_logits=True)


def acceptable_rows(matrix: Array, *, from_logits: bool, alone: bool) -> Array:
    """(n,) booleans: the rows that the gate lets through. ``alone``: the columns are not rival classes."""
    if from_logits:
        legal: Any = (matrix <= _LARGEST_LOGIT).all(axis=1)
        return legal if alone else legal & (matrix >= -_LARGEST_LOGIT).any(axis=1)
    inside: Any = _in_range(matrix).all(axis=1)
    return inside if alone else inside & _sums_to_one(*_clipped(matrix))


def unchecked_scores(matrix: Array, floor: float, *, from_logits: bool) -> Scores:
    """The gate's scores for rows that are all among the `acceptable_rows`."""
    if from_logits:
        logits = np.maximum(_logits_by_class(matrix), -_LARGEST_LOGIT)
        return Scores.softmax(logits, floor=floor, from_logits=True)
    return _from_probabilities(_normalised(*_clipped(matrix)))


class LabelScores(Scores):
    """A probability or a logit for each of L labels. A row's probabilities need not sum to 1."""

    #: A logit beyond this is as good as infinite.
    LARGEST_LOGIT = 1000.0

    def __init__(self, matrix: Array, *, from_logits: bool, segments: Array | None = None) -> None:
        self.matrix, self.from_logits, self.segments = matrix, from_logits, segments
        self.n_rows, self.n_classes = matrix.shape
        self.floor = -self.LARGEST_LOGIT if from_logits else LOG_FLOOR

    @cached_property
    def proba(self) -> Array:  # type: ignore[override]
        return expit(self.matrix) if self.from_logits else self.matrix

    def two_classes(self, values: Array) -> Scores:
        """Some of ``matrix``'s values, (n,), as the scores of a label's absence and presence."""
        values = np.clip(values, self.floor, -self.floor) if self.from_logits else values
        return unchecked_scores(values[:, None], self.floor, from_logits=self.from_logits)

    def of_label(self, label: int) -> Scores:
        return self.two_classes(self.matrix[:, label]).with_segments(self.segments)

    def take(self, rows: Array | slice) -> "LabelScores":
        segments = None if self.segments is None else self.segments[rows]
        return LabelScores(self.matrix[rows], from_logits=self.from_logits, segments=segments)

    def with_segments(self, segments: Array | None) -> "LabelScores":
        return LabelScores(self.matrix, from_logits=self.from_logits, segments=segments)

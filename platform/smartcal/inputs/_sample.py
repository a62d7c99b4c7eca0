"""Checked scores and labels, with whatever is derived from them computed once."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
T = TypeVar("T")

LOG_FLOOR = math.log(1e-15)

# A block of this many cells, with its temporaries, stays in the processor's cache.
_BLOCK_CELLS = 1 << 16


def row_blocks(n_rows: int, n_columns: int, min_rows: int = 256) -> list[slice]:
    """Slices that cut a matrix into runs of rows small enough to work on at once."""
    step = max(min_rows, _BLOCK_CELLS // n_columns)
    return [slice(start, start + step) for start in range(0, n_rows, step)]


class _Memo:
    _memo: dict[Hashable, Any]

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """The value of ``compute()``, kept under ``key`` for as long as this object lives."""
        if key not in self._memo:
            self._memo[key] = compute()
        return self._memo[key]


class Scores(_Memo):
    """Class probabilities and their logarithms, both (n, K) float64 and never written to.

    Both are in Fortran order, so ``.T`` is a contiguous (K, n) array: NumPy sums over a few long
    rows several times faster than over many short ones.
    """

    def __init__(
        self,
        proba: Array,
        log_proba: Array | None = None,
        *,
        floor: float = LOG_FLOOR,
        from_logits: bool = False,
    ) -> None:
        self.proba = np.asfortranarray(proba)
        self.n_rows, self.n_classes = proba.shape
        self.floor = floor
        self.from_logits = from_logits
        self._log_proba = log_proba
        self._memo = {}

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
        others = np.where(top, self.floor - 40, logs)
        largest = others.max(axis=0)
        np.copyto(result, largest + np.log(np.exp(others - largest).sum(axis=0)), where=top)
        return result.T

    @cached_property
    def entropy(self) -> Array:
        return -np.einsum("kn,kn->n", self.proba.T, self.log_proba.T)

    def take(self, rows: Array | slice) -> "Scores":
        def pick(matrix: Array) -> Array:
            if isinstance(rows, slice):
                return np.asfortranarray(matrix[rows])
            return matrix.T.take(np.flatnonzero(rows) if rows.dtype == bool else rows, axis=1).T

        logs = None if self._log_proba is None else pick(self._log_proba)
        return Scores(pick(self.proba), logs, floor=self.floor, from_logits=self.from_logits)

    def __len__(self) -> int:
        return self.n_rows


@dataclass(eq=False)
class Sample(_Memo):
    """Labelled rows. ``y`` and ``groups`` are integer codes; a row of weight 0 is as good as absent."""

    scores: Scores
    y: Array
    weight: Array
    groups: Array | None = None
    #: Features that all weightings of these rows have in common.
    shared: dict[Hashable, Any] = field(default_factory=dict)
    #: Each problem's last solution on any weighting of these rows, by (stage, problem).
    starts: dict[Hashable, Array] = field(default_factory=dict)
    #: The first stages that the scores have been through.
    stage: tuple[Hashable, ...] = ()
    #: For a fold's training rows, the weights from before any row was held out.
    before_holding_out: Array | None = None
    #: The torch device for matrix fits; None is NumPy.
    device: str | None = None
    _memo: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def n_classes(self) -> int:
        return self.scores.n_classes

    @property
    def provisional(self) -> bool:
        """Fits on these rows are only scored, never kept, so they may stop a little earlier."""
        return self.before_holding_out is not None

    @property
    def all_weight(self) -> Array:
        return self.weight if self.before_holding_out is None else self.before_holding_out

    @cached_property
    def total_weight(self) -> float:
        """The n of every formula."""
        return float(self.weight.sum())

    @cached_property
    def class_weight(self) -> Array:
        return np.bincount(self.y, self.weight, self.n_classes)

    def take(self, rows: Array | slice) -> "Sample":
        groups = None if self.groups is None else self.groups[rows]
        return Sample(self.scores.take(rows), self.y[rows], self.weight[rows], groups, device=self.device)

    def without(self, rows: Array) -> "Sample":
        """The sample with ``rows`` held out by weighing nothing, which shares all that is cached."""
        weight = self.weight.copy()
        weight[rows] = 0.0
        return replace(self, weight=weight, before_holding_out=self.all_weight)

    def rescored(self, scores: Scores, stage: Hashable) -> "Sample":
        """The same rows as they leave a first ``stage``."""
        return replace(self, scores=scores, shared={}, stage=(*self.stage, stage))

    def __len__(self) -> int:
        return len(self.y)

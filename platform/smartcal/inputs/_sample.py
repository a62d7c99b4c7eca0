"""Checked, labelled rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from smartcal.inputs._arrays import Array
from smartcal.inputs._scores import LabelScores, Scores
from smartcal.inputs._weights import as_evidence


@dataclass(frozen=True, eq=False)
class Sample:
    """Labelled rows. ``y`` and ``groups`` are integer codes; a row of weight 0 is as good as absent.

    With many labels, ``scores`` is `LabelScores` and ``y`` is (n, L), holding 0, 1 or NaN for unknown.
    """

    scores: Scores
    y: Array
    #: The total weight of all that a row stands for. The gate scales these so that they sum to the number
    #: of unweighted rows that would tell as much.
    weight: Array
    groups: Array | None = None
    #: Each row's position among the caller's. One of theirs may stand here several times.
    positions: Array | None = None
    #: How many independent rows each one stands for, as whole floats; None is one each.
    counts: Array | None = None
    #: Whether the caller's weights were unequal whole numbers, as counts would be.
    whole_weights: bool = False
    #: Whether the rows were read by the schema of an earlier fit.
    later: bool = False
    #: A number for each row that rises with time.
    time: Array | None = None
    #: Where a row stands for a bin of scores, the scores at the bin's two ends. They have no segments.
    bounds: tuple[Scores, Scores] | None = None

    @property
    def n_classes(self) -> int:
        return self.scores.n_classes

    @cached_property
    def total_weight(self) -> float:
        """The n of every formula."""
        return float(self.weight.sum())

    @property
    def row_counts(self) -> Array:
        """``counts``, or ones."""
        return np.ones(len(self)) if self.counts is None else self.counts

    @cached_property
    def n_rows(self) -> int:
        """How many rows these stand for. ``len`` is the length of the arrays."""
        return len(self) if self.counts is None else int(self.counts.sum())

    @property
    def row_weight(self) -> Array:
        """The weight of each single row that one stands for."""
        return self.weight if self.counts is None else self.weight / np.maximum(self.counts, 1)

    @property
    def squared_weight(self) -> Array:
        """The sum of the single rows' squared weights, which variances are made of."""
        return self.weight * self.row_weight

    @cached_property
    def class_weight(self) -> Array:
        if self.n_classes == 2 and self.y.ndim == 1 and self.is_unweighted:  # ten times as fast
            return np.array([len(self) - (events := np.count_nonzero(self.y)), events], dtype=float)
        return np.bincount(self.y, self.weight, self.n_classes)

    @cached_property
    def is_unweighted(self) -> bool:
        """Whether each entry is one row of weight 1."""
        return self.counts is None and bool((self.weight == 1).all())

    @property
    def units(self) -> Array:
        """Each row's independent unit, numbered from 0: its group, or else the row itself."""
        return np.arange(len(self)) if self.groups is None else np.unique_inverse(self.groups)[1]

    @property
    def strata(self) -> Array:
        """What folds and draws keep in proportion: each row's class, or its rarest label."""
        if self.y.ndim == 1:
            return self.y
        marked = self.y == 1
        marked = marked[:, np.argsort(marked.sum(axis=0), kind="stable")]
        return np.where(marked.any(axis=1), marked.argmax(axis=1) + 1, 0)

    def by_label(self) -> Iterator["Sample"]:
        """The rows of each task of one label: these, or for each of many labels those where it is known."""
        if self.y.ndim == 1:
            yield self
            return
        for label in range(self.n_classes):
            outcome = np.ascontiguousarray(self.y[:, label])
            y = (outcome == 1).astype(np.intp)
            weight = as_evidence(self.weight * ~np.isnan(outcome), y, self.counts)
            yield replace(
                self, scores=cast(LabelScores, self.scores).of_label(label), y=y, weight=weight
            ).present()

    def take(self, rows: Array | slice) -> "Sample":
        optional = self.groups, self.positions, self.counts, self.time
        groups, positions, counts, time = (None if each is None else each[rows] for each in optional)
        bounds = self.bounds and (self.bounds[0].take(rows), self.bounds[1].take(rows))
        taken = self.scores.take(rows), self.y[rows], self.weight[rows], groups, positions, counts
        return Sample(*taken, self.whole_weights, self.later, time, bounds)

    def part(self, counts: Array) -> "Sample":
        """The same arrays, standing for only these ``counts`` of rows."""
        return replace(self, weight=self.row_weight * counts, counts=np.asarray(counts, dtype=float))

    def repeated(self, copies: Array) -> "Sample":
        """Without counts: each row so many times, and its weight shared among the copies."""
        shared = replace(self, weight=self.weight / np.maximum(copies, 1), counts=None)
        return shared.take(np.repeat(np.arange(len(self)), copies.astype(np.intp)))

    def numbered(self) -> "Sample":
        """With ``positions`` that count these rows, so that a part of them can be traced back."""
        return replace(self, positions=np.arange(len(self)))

    def as_evidence(self) -> "Sample":
        """With the weights scaled as the gate scales them."""
        return self.with_weight(as_evidence(self.weight, self.y if self.y.ndim == 1 else None, self.counts))

    def scores_at_bounds(self) -> list[Scores]:
        """The scores at both ends of each row's bin, or the rows' own where there are no bins."""
        return [end.with_segments(self.scores.segments) for end in self.bounds or [self.scores]]

    def scores_within_bounds(self, rng: np.random.Generator) -> Scores:
        """A score from anywhere in each row's bin, or the rows' own where there are no bins."""
        if self.bounds is None:
            return self.scores
        (low, high), place = self.bounds, rng.random((len(self), 1))
        if low.from_logits:
            logs = low.log_proba + place * (high.log_proba - low.log_proba)
            scores = Scores.softmax(np.ascontiguousarray(logs.T), floor=low.floor, from_logits=True)
        else:
            scores = Scores(low.proba + place * (high.proba - low.proba), floor=low.floor)
        return scores.with_segments(self.scores.segments)

    def present(self) -> "Sample":
        """The rows that weigh something."""
        return self if self._all_weigh else self.take(self.weight > 0)

    @cached_property
    def _all_weigh(self) -> bool:
        return self.is_unweighted or bool(self.weight.all())

    def with_weight(self, weight: Array) -> "Sample":
        return replace(self, weight=weight)

    def with_scores(self, scores: Scores) -> "Sample":
        return replace(self, scores=scores)

    def __len__(self) -> int:
        return len(self.y)

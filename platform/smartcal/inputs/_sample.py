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
    #: The gate scales these so that they sum to the number of unweighted rows that would tell as much.
    weight: Array
    groups: Array | None = None
    #: Each row's position among the caller's, of which one with a count is repeated here.
    positions: Array | None = None
    #: What the caller's counts add up to; 0 if there were none.
    counted: float = 0
    #: Whether the caller's weights were unequal whole numbers, as counts would be.
    whole_weights: bool = False
    #: Whether the rows were read by the schema of an earlier fit.
    later: bool = False
    #: A number for each row that rises with time.
    time: Array | None = None

    @property
    def n_classes(self) -> int:
        return self.scores.n_classes

    @cached_property
    def total_weight(self) -> float:
        """The n of every formula."""
        return float(self.weight.sum())

    @cached_property
    def class_weight(self) -> Array:
        return np.bincount(self.y, self.weight, self.n_classes)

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
            weight = as_evidence(self.weight * ~np.isnan(outcome), y)
            yield replace(
                self, scores=cast(LabelScores, self.scores).of_label(label), y=y, weight=weight
            ).present()

    def take(self, rows: Array | slice) -> "Sample":
        optional = self.groups, self.positions, self.time
        groups, positions, time = (None if each is None else each[rows] for each in optional)
        taken = self.scores.take(rows), self.y[rows], self.weight[rows], groups, positions
        return Sample(*taken, self.counted, self.whole_weights, self.later, time)

    def present(self) -> "Sample":
        """The rows that weigh something."""
        return self if self.weight.all() else self.take(self.weight > 0)

    def with_weight(self, weight: Array) -> "Sample":
        return replace(self, weight=weight)

    def with_scores(self, scores: Scores) -> "Sample":
        return replace(self, scores=scores)

    def __len__(self) -> int:
        return len(self.y)

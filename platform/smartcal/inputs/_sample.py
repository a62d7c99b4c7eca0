"""Checked, labelled rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from smartcal.inputs._arrays import Array
from smartcal.inputs._scores import Scores


@dataclass(frozen=True, eq=False)
class Sample:
    """Labelled rows. ``y`` and ``groups`` are integer codes; a row of weight 0 is as good as absent."""

    scores: Scores
    y: Array
    weight: Array
    groups: Array | None = None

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

    def take(self, rows: Array | slice) -> "Sample":
        groups = None if self.groups is None else self.groups[rows]
        return Sample(self.scores.take(rows), self.y[rows], self.weight[rows], groups)

    def present(self) -> "Sample":
        """The rows that weigh something."""
        return self if self.weight.all() else self.take(self.weight > 0)

    def with_weight(self, weight: Array) -> "Sample":
        return replace(self, weight=weight)

    def with_scores(self, scores: Scores) -> "Sample":
        return replace(self, scores=scores)

    def __len__(self) -> int:
        return len(self.y)

"""Thresholds that keep the coverage under a stated base rate, and within each segment."""

from typing import Any, NamedTuple

import numpy as np

from smartcal.errors import InputError
from smartcal.guarantees._conformity import ROUNDING, SetRule, rows_needed
from smartcal.inputs import Array, Segmentation

# Each rank that a file keeps is this much above the last, which costs at most 3% of alpha.
_RANK_GROWTH = 1.03


class ClassScores(NamedTuple):
    """How the true label's conformity score is distributed in each class: all that a base rate needs."""

    #: Ascending scores, the class of each, and how many rows of that class lie at it or before its next.
    scores: Array
    classes: Array
    rows: Array

    @classmethod
    def of(cls, true_scores: Array, y: Array) -> "ClassScores":
        order = np.argsort(true_scores)
        return cls(true_scores[order], y[order], np.ones(len(y), dtype=np.intp))

    def thinned(self) -> "ClassScores":
        """Some of the order statistics, each standing for the rows above it too, which only adds coverage."""
        ranks = np.unique(_RANK_GROWTH ** np.arange(np.log(len(self.rows)) / np.log(_RANK_GROWTH) + 1) // 1)
        rows, counts = np.zeros_like(self.rows), np.bincount(self.classes)
        for members in np.split(np.argsort(self.classes, kind="stable"), np.cumsum(counts)[:-1]):
            kept = ranks[ranks <= len(members)].astype(np.intp) - 1
            rows[members[kept]] = np.diff(kept, append=len(members))
        return ClassScores(self.scores[rows > 0], self.classes[rows > 0], rows[rows > 0])

    def thresholds(self, shares: Array, alpha: float) -> Array:
        """One threshold for each class, so that 1 - alpha is covered where the classes have these shares.

        A row weighs its class's share over its class's rows, and the new row as much as one of its candidate
        class (Podkopaev and Ramdas). A class with a share but no rows is in every set.
        """
        counts = np.bincount(self.classes, self.rows, len(shares))
        weight = np.divide(shares, counts, out=np.where(shares > 0, np.inf, 0), where=counts > 0)
        missed = np.cumsum(weight[self.classes] * self.rows)
        position = np.searchsorted(missed, alpha * (1 + ROUNDING) - weight, side="right")
        return np.where(weight > alpha, 0.0, self.scores[np.minimum(position, len(missed) - 1)])

    def to_dict(self) -> dict[str, list]:
        return {name: values.tolist() for name, values in self._asdict().items()}

    @classmethod
    def from_dict(cls, data: dict[str, Any], n_classes: int) -> "ClassScores":
        scores = np.array(data["scores"], dtype=float)
        classes, rows = (
            np.array(data[key], dtype=np.intp).reshape(len(scores)) for key in ("classes", "rows")
        )
        if not 0 <= classes.min() <= classes.max() < n_classes:
            raise InputError("its class_scores do not fit its classes.")
        return cls(scores, classes, rows)


def class_thresholds(
    rule: SetRule, true_scores: Array, y: Array, n_classes: int, shares: Array | None
) -> Array:
    """(K,) thresholds. Those of a per-class rule hold at any base rate."""
    if shares is None or rule.per_class:
        return rule.thresholds(true_scores, y, n_classes)
    return ClassScores.of(true_scores, y).thresholds(shares, rule.alpha)


def segment_thresholds(
    rule: SetRule,
    true_scores: Array,
    y: Array,
    codes: Array,
    segmentation: Segmentation,
    overall: Array,
    shares: Array | None,
) -> list[Array]:
    """For each column a table with a row for each level, and a last one for missing and unseen values.

    A table has one column where all classes share a threshold, and otherwise one for each.
    """
    n_classes, tables = len(overall), []
    width = n_classes if rule.per_class or shares is not None else 1
    weight = np.ones(len(y)) if shares is None else shares[y] / np.bincount(y)[y]
    for column, levels in zip(segmentation.columns, codes.T, strict=True):
        levels = levels % (column.n_levels + 1)
        ends = np.cumsum(np.bincount(levels, minlength=column.n_levels + 1))
        members = np.split(np.argsort(levels, kind="stable"), ends[:-1])
        table = np.zeros((len(members), width))
        for level, rows in enumerate(members):
            if total := weight[rows].sum():
                own = None if shares is None else np.bincount(y[rows], weight[rows], n_classes) / total
                table[level] = class_thresholds(rule, true_scores[rows], y[rows], n_classes, own)[:width]
        # Missing values are a segment of their own only as far as they have the rows for it.
        if len(members[-1]) < rows_needed(rule.alpha):
            table[-1] = 0
        table[-1] = np.where(table[-1] > 0, table[-1], overall[:width])
        tables.append(table)
    return tables


def row_thresholds(overall: Array, tables: list[Array], codes: Array | None) -> Array:
    """What each row's labels must score. The lowest over its segments keeps the coverage of each."""
    if not tables or codes is None:
        return overall
    return np.minimum.reduce([table[levels] for table, levels in zip(tables, codes.T, strict=True)])

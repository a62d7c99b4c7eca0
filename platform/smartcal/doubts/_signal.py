"""How well each score column ranks its own class, and whether another column does so better."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from smartcal.inputs import Array, Sample
from smartcal.metrics.arrays import effective_rows

_CELLS = 400_000
# A share this close to 0 or 1 leaves one side of an AUC to rounding errors.
_SURE = 1e-12
_MOST_CLASS_ROWS, _LEAST_CLASS_ROWS = 10_000, 3
# Matching columns to classes takes a table of classes by classes.
MOST_MATCHED = 2_000
# Standard errors by which another order must win: at least, and for weak scores beyond what trying many
# orders gives by chance. Useful scores seldom leave a pair of classes to chance, so they need no margin.
_LEAST_ORDER_Z, _ORDER_MARGIN = 2.2, 0.75


@dataclass(frozen=True)
class Auc:
    """An AUC, its standard error if the scores told nothing, and the AUC that the scores claim to have."""

    value: float
    error: float
    claimed: float

    @property
    def z(self) -> float:
        return (self.value - 0.5) / self.error


@dataclass(frozen=True)
class Rows:
    """A few rows of every class, weighted to stand for all the rows."""

    proba: Array
    log_proba: Array
    y: Array
    weight: Array

    @classmethod
    def drawn_from(cls, sample: Sample) -> "Rows":
        counts = np.bincount(sample.y, sample.weight > 0, sample.n_classes)
        wanted = min(max(_CELLS // sample.n_classes**2, _LEAST_CLASS_ROWS), _MOST_CLASS_ROWS)
        if counts.max() <= wanted:
            whole = sample.present()
            return cls(whole.scores.proba, whole.scores.log_proba, whole.y, whole.weight)
        chance = np.minimum(wanted / np.maximum(counts, 1), 1.0)
        drawn = np.random.default_rng(0).random(len(sample)) < chance[sample.y]
        rows = np.flatnonzero(drawn & (sample.weight > 0))
        scores, y = sample.scores.take(rows), sample.y[rows]
        return cls(scores.proba, scores.log_proba, y, sample.weight[rows] / chance[y])


def _auc(values: Array, positive: Array, weight: Array, stated: Array) -> Auc | None:
    """None if either side has no rows. ``stated`` is each row's probability of being positive."""
    if positive.all() or not positive.any():
        return None
    level, hits = np.unique(values, return_inverse=True)[1], weight * positive
    mass, events, expected = (np.bincount(level, each) for each in (weight, hits, weight * stated))
    total = mass.sum()
    # The share of the weight at lower levels, less one half. Ties count half.
    rank = (np.cumsum(mass) - mass / 2) / total - 0.5

    def area(events: Array) -> float:
        share = events.sum() / total
        return (
            float(0.5 + events @ rank / (total * share * (1 - share))) if _SURE < share < 1 - _SURE else 0.5
        )

    # Ties narrow the spread of the ranks, and with it the error.
    spread = mass @ rank**2 / total
    inverse_rows = 1 / effective_rows(hits) + 1 / effective_rows(weight - hits)
    return Auc(area(events), math.sqrt(max(spread, 1e-4) * inverse_rows), area(expected))


def mean_auc(rows: Rows) -> Auc | None:
    """The AUC of two classes, or the mean one-vs-rest AUC of more. None if only one class has rows."""
    n_classes = rows.proba.shape[1]
    if n_classes == 2:
        log_odds = rows.log_proba[:, 1] - rows.log_proba[:, 0]
        return _auc(log_odds, rows.y == 1, rows.weight, rows.proba[:, 1])
    each = [_auc(rows.proba[:, k], rows.y == k, rows.weight, rows.proba[:, k]) for k in np.unique(rows.y)]
    found = [auc for auc in each if auc is not None]
    if not found:
        return None
    # The classes' AUCs share rows: K of them tell as much as K - 1 independent ones.
    error = math.sqrt(sum(auc.error**2 for auc in found) / (len(found) * (len(found) - 1)))
    return Auc(float(np.mean([a.value for a in found])), error, float(np.mean([a.claimed for a in found])))


def better_order(rows: Rows, *, weak: bool) -> Array | None:
    """The class that each column seems to score, if that is clearly not the order taken.

    The best matching of columns to classes proposes cycles of misplaced columns. A cycle stands if, between
    each two neighbours in it, the two columns clearly favour the wrong class.
    """
    from scipy.optimize import linear_sum_assignment

    n_classes = rows.proba.shape[1]
    if n_classes > MOST_MATCHED:
        return None
    share = rows.weight / np.bincount(rows.y, rows.weight)[rows.y]
    by_class = sparse.csr_array((share, (rows.y, np.arange(len(share)))), shape=(n_classes, len(share)))
    centred = rows.proba - np.average(rows.proba, axis=0, weights=share)
    spread = np.sqrt(np.average(centred**2, axis=0, weights=share))
    evidence = np.sqrt(np.bincount(rows.y, minlength=n_classes))[:, None]
    proposed = linear_sum_assignment((evidence * (by_class @ centred) / (spread + 1e-12)).T, maximize=True)[1]
    order = np.arange(n_classes)
    for cycle in cycles(proposed):
        pairs = {frozenset((k, int(proposed[k]))) for k in cycle}
        tests = [auc.z for pair in pairs if (auc := _pair_auc(rows, *pair)) is not None]
        log_cycles = math.lgamma(n_classes + 1) - math.lgamma(n_classes - len(cycle) + 1)
        by_chance = math.sqrt(2 * (log_cycles - math.log(len(cycle))))
        if tests and -sum(tests) / math.sqrt(len(tests)) > max(
            by_chance + _ORDER_MARGIN * weak, _LEAST_ORDER_Z
        ):
            order[cycle] = proposed[cycle]
    return order if (order != np.arange(n_classes)).any() else None


def _pair_auc(rows: Rows, first: int, second: int) -> Auc | None:
    inside = np.flatnonzero((rows.y == first) | (rows.y == second))
    log_odds = rows.log_proba[inside, second] - rows.log_proba[inside, first]
    return _auc(log_odds, rows.y[inside] == second, rows.weight[inside], rows.proba[inside, second])


def cycles(order: Array) -> list[list[int]]:
    """The cycles of a permutation, without its fixed points."""
    found, left = [], set(np.flatnonzero(order != np.arange(len(order))).tolist())
    while left:
        cycle = [min(left)]
        while order[cycle[-1]] != cycle[0]:
            cycle.append(int(order[cycle[-1]]))
        found.append(cycle)
        left -= set(cycle)
    return found

"""Conformity scores, the threshold on them, and the sets that follow.

A score here grows with a label's plausibility: it is one minus the textbook nonconformity score.
Near 0 floating point tells 1e-20 from 1e-30, where near 1 both would round to the same tie.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from smartcal.guarantees._draws import tie_breakers, uniforms
from smartcal.guarantees._matching import SizeMatch
from smartcal.inputs import Array, check_choice, check_integer, check_number

METHODS = ("aps", "raps", "lac")

# Gives impossible labels a mass, so that they are drawn like any other.
_LEAST_MASS = 1e-290
# RAPS adds masses to penalties, beside which the one above would vanish.
_LEAST_PENALTY = 1e-9
# Keeps 0.1 * 30, say, from falling on the wrong side of a whole number.
ROUNDING = 1e-9


def rows_needed(alpha: float) -> int:
    """The fewest rows whose threshold can exclude a label."""
    return math.ceil((1 - ROUNDING) / alpha) - 1


def threshold_of(true_scores: Array, alpha: float) -> float:
    """The ⌊α(n+1)⌋-th smallest score of the true labels; 0, which admits every label, for too few."""
    rank = min(math.floor(alpha * (len(true_scores) + 1) + ROUNDING), len(true_scores))
    return float(np.partition(true_scores, rank - 1)[rank - 1]) if rank else 0.0


def break_ties(proba: Array, factors: Array) -> Array:
    """Probabilities that are positive and distinct, in a random order where they were equal."""
    masses = np.add(proba, _LEAST_MASS, order="C")
    masses *= factors
    return masses


def adaptive_scores(ascending: Array, draws: Array) -> Array:
    """APS on sorted masses: the mass ranked below a label plus a random part of its own."""
    scores = np.cumsum(ascending, axis=1)
    scores -= draws[:, None] * ascending
    return scores


@dataclass(frozen=True)
class SetRule:
    """How probabilities become sets, apart from the thresholds."""

    method: str = "aps"
    alpha: float = 0.1
    per_class: bool = False
    allow_empty: bool = False
    raps_penalty: float = 0.01
    raps_free: int = 5
    match: SizeMatch | None = None

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        check_number("alpha", self.alpha, ROUNDING, 1 - ROUNDING)
        check_choice("per_class", self.per_class, (False, True))
        check_choice("allow_empty", self.allow_empty, (False, True))
        check_number("raps_penalty", self.raps_penalty, 0, 1000)
        check_integer("raps_free", self.raps_free, 0)

    def scored(self, proba: Array, keys: Array) -> "ScoredRows":
        """The conformity scores of every label."""
        masses = break_ties(proba, tie_breakers(keys, proba.shape[1]))
        ascending = np.sort(masses, axis=1)
        if self.method == "lac":
            return ScoredRows(masses, ascending, ascending)
        return ScoredRows(masses, ascending, adaptive_scores(self.shaped(ascending, proba), uniforms(keys)))

    def shaped(self, ascending: Array, proba: Array) -> Array:
        """The masses that APS adds up."""
        n_classes = proba.shape[1]
        shaped = ascending if self.match is None else self.match.masses(proba.max(axis=1), n_classes)
        if self.method == "raps":
            ranks = np.arange(n_classes, 0, -1)
            shaped = shaped + (self.raps_penalty * (ranks > self.raps_free) + _LEAST_PENALTY)
        return shaped

    def true_scores(self, proba: Array, y: Array, keys: Array) -> Array:
        """``scored(proba, keys).of(y)``, for which plain APS needs no sort."""
        if self.method != "aps" or self.match is not None:
            return self.scored(proba, keys).of(y)
        masses = break_ties(proba, tie_breakers(keys, proba.shape[1]))
        own = masses[np.arange(len(y)), y]
        masses *= masses < own[:, None]
        return masses.sum(axis=1) + (1 - uniforms(keys)) * own

    def sets(self, scored: "ScoredRows", thresholds: Array) -> Array:
        """The labels whose score reaches their threshold. ``thresholds`` is (K,), (n, 1) or (n, K)."""
        first = thresholds[..., :1]
        sets = scored.reaching(first) if (thresholds == first).all() else scored.by_label() >= thresholds
        if not self.allow_empty:
            empty = np.flatnonzero(~sets.any(axis=1))
            sets[empty, scored.masses[empty].argmax(axis=1)] = True
        return sets

    def own_sets(self, proba: Array, y: Array, keys: Array, weight: Array | None = None) -> Array:
        """The sets of the rows that also set the thresholds. They compare maps, and guarantee nothing."""
        scored = self.scored(proba, keys)
        true = scored.of(y)
        if self.per_class:
            return self.sets(
                scored, np.array([threshold_of(true[y == k], self.alpha) for k in range(proba.shape[1])])
            )
        if weight is None or not np.ptp(weight):
            return self.sets(scored, np.array([threshold_of(true, self.alpha)]))
        return self.sets(scored, np.quantile(true, [self.alpha], weights=weight, method="inverted_cdf"))


class ScoredRows(NamedTuple):
    """Scores rise with mass, so they are kept sorted: sorting values is far cheaper than sorting labels."""

    #: Each label's probability, with ties broken.
    masses: Array
    #: The same, sorted within each row.
    ascending: Array
    #: The score of each of ``ascending``.
    scores: Array

    def of(self, y: Array) -> Array:
        """The score of one label in each row."""
        rows = np.arange(len(y))
        return self.scores[rows, _count(self.masses < self.masses[rows, y][:, None])]

    def reaching(self, threshold: Array) -> Array:
        """Which labels score at least ``threshold``, which is one for all rows or a column."""
        below, last = _count(self.scores < threshold), self.scores.shape[1] - 1
        least = self.ascending[np.arange(len(below)), np.minimum(below, last)]
        return self.masses >= np.where(below > last, np.inf, least)[:, None]

    def by_label(self) -> Array:
        """The scores in the order of the labels."""
        scores = np.empty_like(self.scores)
        np.put_along_axis(scores, np.argsort(self.masses, axis=1), self.scores, axis=1)
        return scores


def _count(flags: Array) -> Array:
    return flags.sum(axis=1, dtype=np.int32)

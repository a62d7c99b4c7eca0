"""Rows seen as forecasts of one yes-or-no event, and the sampling error of sums over them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from smartcal.inputs import Array, Sample, Scores, row_blocks
from smartcal.metrics.arrays import effective_rows

#: The coverage of every interval.
LEVEL = 0.95
NORMAL_REACH = float(special.ndtri((1 + LEVEL) / 2))
# Rounding moves a logarithm at the floor by less than this.
_FLOOR_SLACK = 1e-9
# Nearer than this to 0 or 1, a logit is taken from the logarithms of all classes.
_EXTREME = 1e-6


class Figure(NamedTuple):
    value: float
    low: float
    high: float


UNDEFINED = Figure(np.nan, np.nan, np.nan)


@dataclass(frozen=True, eq=False)
class Event:
    """Forecasts of an event and whether it happened, in rising order of the forecasts."""

    p: Array
    #: Infinite where the forecast is 0 or 1.
    logit: Array
    y: Array
    #: The weights, which sum to 1.
    share: Array
    groups: Array | None
    #: Each row's position in the sample.
    rows: Array

    @classmethod
    def of_class(cls, sample: Sample, column: int | None = None) -> "Event":
        """The event that the row has this class. None is the second of two, or the row's top class."""
        proba, n = sample.scores.proba, len(sample)
        if column is None and sample.n_classes > 2:
            columns = proba.argmax(axis=1)
        else:
            columns = np.full(n, 1 if column is None else column)
        p = proba[np.arange(n), columns]
        logit = _logits(sample.scores, columns, p)
        rows = np.argsort(logit)
        groups = None if sample.groups is None else sample.groups[rows]
        y = (sample.y == columns)[rows].astype(np.float64)
        return cls(p[rows], logit[rows], y, sample.weight[rows] / sample.total_weight, groups, rows)

    def take(self, kept: Array) -> "Event":
        """The rows at these rising positions."""
        share, groups = self.share[kept], None if self.groups is None else self.groups[kept]
        return Event(
            self.p[kept], self.logit[kept], self.y[kept], share / share.sum(), groups, self.rows[kept]
        )

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def level(self) -> Array:
        """The rank of each row's forecast among the distinct ones."""
        return np.concatenate([[0], np.cumsum(self.logit[1:] != self.logit[:-1])])

    @cached_property
    def rate(self) -> float:
        return float(self.y[0] if np.ptp(self.y) == 0 else self.share @ self.y)

    @cached_property
    def weighted(self) -> bool:
        return bool(np.ptp(self.share))

    @cached_property
    def n_units(self) -> int:
        """How many independent rows or groups there are."""
        return len(self) if self.groups is None else int(np.count_nonzero(np.bincount(self.groups)))

    @cached_property
    def effective_units(self) -> float:
        """How many independent rows or groups of equal weight would tell as much."""
        return effective_rows(self.unit_sums(self.share))

    @cached_property
    def freedom(self) -> float:
        return max(self.effective_units - 1, 1)

    @cached_property
    def reach(self) -> float:
        """How many standard errors an interval reaches to each side."""
        return float(special.stdtrit(self.freedom, (1 + LEVEL) / 2))

    def unit_sums(self, values: Array) -> Array:
        return values if self.groups is None else np.bincount(self.groups, values)

    def margin(self, influence: Array) -> float:
        """Half the interval of a figure whose error is the weighted mean of the rows' ``influence``."""
        sums = self.unit_sums(self.share * influence)
        return self.reach * float(np.sqrt(sums @ sums * (1 + 1 / self.freedom)))

    def covariance(self, values: Array, bins: Array, n_bins: int) -> Array:
        """The sum over independent units of the outer product of their weighted ``values`` by bin."""
        terms = self.share * values
        if self.groups is None:
            return np.diag(np.bincount(bins, terms**2, n_bins))
        by_group = sparse.csr_array((terms, (self.groups, bins)), (self.groups.max() + 1, n_bins))
        return (by_group.T @ by_group).toarray() * (1 + 1 / self.freedom)

    def outcome_covariance(self, truth: Array, bins: Array, n_bins: int) -> Array:
        """The covariance of the bins' weighted sums of outcomes, whose probabilities are ``truth``."""
        if self.groups is None and not self.weighted:
            # Unlike the residuals, this also gives a variance to bins in which the event never came up.
            return self.covariance(np.sqrt(truth * (1 - truth)), bins, n_bins)
        return self.covariance(self.y - truth, bins, n_bins)


def _logits(scores: Scores, columns: Array, p: Array) -> Array:
    """Each row's logit of its column, exact also where the probability ``p`` rounds to 0 or 1."""
    logit, floor = special.logit(p), scores.floor + _FLOOR_SLACK
    extreme = np.flatnonzero(np.minimum(p, 1 - p) < _EXTREME)
    for block in row_blocks(len(extreme), scores.n_classes):
        rows = extreme[block]
        logs, at = np.array(scores.take(rows).log_proba.T), (columns[rows], np.arange(len(rows)))
        log_p, logs[at] = logs[at], -np.inf
        rival = logs.max(axis=0)
        finite = log_p - rival - np.log(np.exp(logs - rival).sum(axis=0))
        logit[rows] = np.where(log_p <= floor, -np.inf, np.where(rival <= floor, np.inf, finite))
    return logit

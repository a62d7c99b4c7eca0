"""Rows seen as forecasts of one yes-or-no event."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy import special

from smartcal.assessment._outcomes import Outcomes
from smartcal.assessment._variance import may_hide_variance, unseen_error, variance_if_calibrated
from smartcal.inputs import Array, Scores, row_blocks
from smartcal.stats import Design

# Rounding moves a logarithm at the floor by less than this.
_FLOOR_SLACK = 1e-9
# Nearer than this to 0 or 1, a logit is taken from the logarithms of all classes.
_EXTREME = 1e-6


@dataclass(frozen=True, eq=False)
class Event(Design):
    """Forecasts of an event and whether it happened, in rising order of the forecasts."""

    p: Array
    #: Infinite where the forecast is 0 or 1.
    logit: Array
    y: Array
    #: Where the entries are bins, (n, 2): each one's lowest and highest forecast.
    ends: Array | None = None

    @classmethod
    def of(cls, outcomes: Outcomes) -> "Event":  # type: ignore[override]
        """The event that a row has its class of interest."""
        (p, happened), design = outcomes.forecasts(), outcomes.design
        logit = _logits(outcomes.sample.scores, outcomes.columns, p)
        bounds, at = outcomes.sample.bounds, (np.arange(len(p)), outcomes.columns)
        ends = None if bounds is None else np.sort(np.column_stack([end.proba[at] for end in bounds]))
        drawn = {field.name: getattr(design, field.name) for field in fields(design)}
        return cls(p, logit, happened * 1.0, ends, **drawn).take(np.argsort(logit, kind="stable"))

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def level(self) -> Array:
        """The rank of each row's forecast among the distinct ones."""
        return np.concatenate([[0], np.cumsum(self.logit[1:] != self.logit[:-1])])

    def rows_with(self, marked: Array) -> int:
        return int(self.row_counts @ marked)

    @cached_property
    def rate(self) -> float:
        return float(self.y[0] if np.ptp(self.y) == 0 else self.share @ self.y)

    def outcome_covariance(self, truth: Array, bins: Array, n_bins: int) -> Array:
        """The covariance of the bins' weighted sums of outcomes, whose probabilities are ``truth``."""
        if self.groups is None and not self.weighted:
            # Unlike the residuals, this also gives a variance to bins in which the event never came up.
            return self.covariance(np.sqrt(truth * (1 - truth)), bins, n_bins)
        seen = self.covariance(self.y - truth, bins, n_bins)
        if not may_hide_variance(self, self.y):
            return seen
        # Where heavy rows hold no event the curve falls to 0, and would take its own variance with it.
        truth = np.where(np.abs(self.p - 0.5) < np.abs(truth - 0.5), self.p, truth)
        modelled = np.bincount(bins, variance_if_calibrated(self, truth, self.y), n_bins)
        if self.groups is None:
            return np.diag(modelled)
        return seen + np.diag(modelled * unseen_error(self, 1.0, truth, self.y) ** 2 / modelled.sum())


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

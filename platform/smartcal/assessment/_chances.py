"""What outcomes that were possible, but did not come up in heavy rows, add to the error of a mean."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logit

from smartcal.assessment._variance import may_hide_variance, unseen_variance
from smartcal.inputs import LOG_FLOOR, Array
from smartcal.stats import Design, fit_logistic, share_below

# In rows: only enough to keep a fit finite where the outcomes are separated.
_RIDGE = 1e-3


@dataclass(frozen=True, eq=False)
class Chances:
    """Each entry's probabilities, and its outcome."""

    design: Design
    #: (n, K) for all classes, or (n,) for class 1 of two.
    p: Array
    y: Array
    #: Of K classes, the one that the Brier score and the AUC are about. None is all.
    about: int | None = None

    def unseen_error(self, name: str, before: "Chances | None" = None) -> float:
        """What the rows fail to show of the standard error of a figure, or of its change from ``before``."""
        if not self._unseen_variances:
            return 0.0
        swing = self._swing(name) - (0 if before is None else before._swing_in_order_of(self, name))
        if self.p.ndim == 1:
            return float(np.sqrt(np.maximum(swing**2 @ self._unseen_variances[1], 0)))
        # A class that did not come up would have taken the place of the likeliest.
        usual = swing[np.arange(len(swing)), self.p.argmax(axis=1)]
        parts = [(swing[:, k] - usual) ** 2 @ unseen for k, unseen in self._unseen_variances.items()]
        return float(np.sqrt(np.maximum(np.sum(parts), 0)))

    @cached_property
    def _events(self) -> dict[int, Array]:
        """The probabilities of each class that some rows have and others lack."""
        columns = {1: self.p} if self.p.ndim == 1 else dict(enumerate(self.p.T))
        shares = np.bincount(self.y, self.design.share, len(columns) + 1)
        return {k: p for k, p in columns.items() if 0 < shares[k] < 1 - 1e-12}

    @cached_property
    def _unseen_variances(self) -> dict[int, Array]:
        """Of each class against the rest, at its probabilities as calibrated by a slope and an intercept."""
        if not may_hide_variance(design := self.design, self.y):
            return {}
        found = {}
        for k, p in self._events.items():
            columns, happened = np.stack([np.ones(len(p)), _logit(p)]), 1.0 * (self.y == k)
            truth = fit_logistic(columns, happened, design.share, ridge=_RIDGE / design.n_rows)[1]
            found[k] = unseen_variance(design, truth, happened)
        return found

    def _swing(self, name: str) -> Array:
        """Each entry's value of a figure if a class came up, up to a constant. It has the shape of ``p``."""
        p = self.p
        if p.ndim == 1:
            if name == "auc":
                return self._auc_swing(1)
            return {"log_loss": -_logit(p), "brier": 1 - 2 * p, "accuracy": np.sign(p - 0.5)}[name]
        if name == "log_loss":
            return -np.log(p.clip(np.exp(LOG_FLOOR)))
        if name == "accuracy":
            return 1.0 * (np.arange(p.shape[1]) == p.argmax(axis=1)[:, None])
        swing, classes = np.zeros(p.shape), [k for k in self._events if self.about in (None, k)]
        for k in classes:
            swing[:, k] = self._auc_swing(k) / len(classes) if name == "auc" else 1 - 2 * p[:, k]
        return swing

    def _swing_in_order_of(self, other: "Chances", name: str) -> Array:
        """Two models may list the same classes in different orders."""
        if self.p.ndim == 1:
            return self._swing(name)
        order = np.arange(self.p.shape[1])
        order[other.y] = self.y
        return self._swing(name)[:, order]

    def _auc_swing(self, k: int) -> Array:
        share, happened, level = self.design.share, self.y == k, np.unique_inverse(self._events[k])[1]
        rate = share @ happened
        beats, beaten = share_below(level, share * ~happened), 1 - share_below(level, share * happened)
        auc = (share * happened) @ beats / rate
        return (beats - auc) / rate - (beaten - auc) / (1 - rate)


def _logit(p: Array) -> Array:
    return logit(p).clip(LOG_FLOOR, -LOG_FLOOR)

"""Size matching: give each row the set size at which the power target equals its chance of being right."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from smartcal.inputs import Array
from smartcal.stats import fit_logistic

# The mass left beyond a row's wanted size. It is small so that masses fall steeply from rank to rank,
# and APS's draw seldom moves a row to a neighbouring size.
_TAIL = 1e-3
_ANCHORS = np.array([-2.0, 0.0])
_TAUS = np.linspace(1, 0.05, 96)


@dataclass(frozen=True)
class SizeMatch:
    """Replaces a row's sorted probabilities by a geometric series that APS cuts at the wanted size.

    A row's confidence is c = max(least, sigmoid(intercept + slope * logit(top probability))), and its
    wanted size is c ** (-1 / tau). The labels keep their order.
    """

    intercept: float
    slope: float
    least: float
    tau: float

    def masses(self, top: Array, n_classes: int) -> Array:
        """(n, K) masses in ascending order, from each row's top probability."""
        confidence = np.maximum(expit(self.intercept + self.slope * _log_odds(top)), self.least)
        # APS rounds a size up; half a label less makes that the nearest size.
        wanted = confidence ** (-1 / self.tau) - 0.5
        logs = np.multiply.outer(np.log(_TAIL) / wanted, np.arange(n_classes - 1.0, -1, -1))
        masses = np.exp(np.maximum(logs, -600, out=logs), out=logs)
        masses /= masses.sum(axis=1, keepdims=True)
        return masses


def fit_size_match(proba: Array, y: Array, weight: Array, alpha: float, capped_share: float) -> SizeMatch:
    """The match whose sizes cover 1 - alpha of these rows.

    The least confident ``capped_share`` of the rows all get the largest size, in place of a long tail of
    sizes too rare to mean anything.
    """
    weight = weight / weight.mean()
    true = proba[np.arange(len(y)), y][:, None]
    ranks = (proba > true).sum(axis=1) + ((proba == true).sum(axis=1) + 1) / 2
    log_odds = _log_odds(proba.max(axis=1))
    intercept, slope = fit_sigmoid(log_odds, proba.argmax(axis=1) == y, weight)
    confidence = expit(intercept + slope * log_odds)
    least = np.quantile(confidence, capped_share, weights=weight, method="inverted_cdf")
    # Rounded, since the quantile is one row's own.
    least = max(float(f"{least:.3g}"), 1e-6)
    confidence = np.maximum(confidence, least)
    covering = (
        tau for tau in _TAUS if np.mean(weight * (ranks <= confidence ** (-1 / tau) + 0.5)) >= 1 - alpha
    )
    return SizeMatch(intercept, slope, least, float(next(covering, _TAUS[-1])))


def fit_sigmoid(x: Array, right: Array, rows: Array) -> tuple[float, float]:
    """Intercept and slope of a logistic regression of the shares ``right`` of ``rows`` on ``x``."""
    # Two made-up rows on the line of slope 1 keep the fit finite, and set it where x has one value.
    x, right, rows = np.append(x, _ANCHORS), np.append(right, expit(_ANCHORS)), np.append(rows, [1.0, 1.0])
    intercept, slope = fit_logistic(np.stack([np.ones(len(x)), x]), right, rows / rows.sum())[0]
    return float(intercept), float(slope)


def _log_odds(top: Array) -> Array:
    return logit(np.minimum(top, 1 - 1e-6))

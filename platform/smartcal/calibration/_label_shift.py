"""Class shares estimated from unlabelled rows, and a test of whether only the shares have moved."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, ndtri

from smartcal.calibration._population import Population
from smartcal.calibration._summary import FitSummary
from smartcal.inputs import TINY, Array, Scores
from smartcal.maps import log_ratio
from smartcal.stats import fit_mixture_weights

# Imagined rows in all, spread over the classes. They keep every estimate above zero.
_PRIOR_ROWS = 1.0
# Scores have moved if chance explains the misfit this rarely, and this share of the rows is misplaced.
_MISFIT_CHANCE = 0.005
_MISFIT_SHARE = 0.02
# An interval wider than this says next to nothing.
_USELESS_WIDTH = 0.5


@dataclass(frozen=True, eq=False)
class BaseRateEstimate:
    """The shares of the classes among unlabelled rows, with an interval for each.

    Attributes
    ----------
    shares : ndarray of shape (K,)
        In the order of ``classes_``. They sum to 1.
    low, high : ndarray of shape (K,)
        Each share's interval. It allows for chance in the new rows and in the fitted ones, and assumes
        that the scores of each class are distributed as they were.
    notes : tuple of str
        Why the estimate may not be trusted; empty if nothing speaks against it.

    Examples
    --------
    >>> from smartcal import make_calibrator
    >>> scores, y = [0.1, 0.9] * 50, [0, 1] * 50
    >>> calibrator = make_calibrator("platt").fit(scores, y)
    >>> found = calibrator.estimate_base_rate([0.1] * 150 + [0.9] * 50, return_interval=True)
    >>> bool(found.low[1] < 0.25 < found.high[1]), found.notes
    (True, ())
    """

    shares: Array
    low: Array
    high: Array
    notes: tuple[str, ...]


def estimate_shares(
    scores: Scores,
    proba: Array,
    weight: Array,
    population: Population,
    summary: FitSummary | None,
    confidence: float,
) -> BaseRateEstimate:
    """The shares of greatest likelihood, given the raw scores and their calibrated ``proba``."""
    n_classes = scores.n_classes
    bias = log_ratio(np.ones(n_classes), population.in_use)
    likelihood = proba * np.exp(bias if population.residual is None else bias + population.residual)
    # A row is one observation however heavy, so the weights are scaled to their effective number.
    weight = weight / weight.max()
    weight = weight * (weight.sum() / (weight @ weight))
    prior = _PRIOR_ROWS * (population.fitted + 1 / n_classes) / 2
    shares = fit_mixture_weights(likelihood.T, weight, prior)

    n_rows = float(weight.sum())
    # How much each class's fitted rows add to the variance of a mean over the new ones.
    leverage = np.zeros(n_classes) if population.rows is None else shares**2 / np.maximum(population.rows, 1)
    likelihood /= (likelihood @ shares)[:, None]
    covariance = _covariance(likelihood, weight / n_rows, shares, n_rows, leverage)
    # Wilson's interval, with this variance in place of the binomial one.
    z = ndtri((1 + confidence) / 2)
    pull = z * z / n_rows
    centre = (shares + pull / 2) / (1 + pull)
    reach = np.sqrt(z * z * np.maximum(np.diag(covariance), 0) + pull * pull / 4) / (1 + pull)
    low, high = np.clip(centre - reach, 0, shares), np.clip(centre + reach, shares, 1)

    notes = []
    if summary is None:
        notes.append(
            "This calibrator holds no summary of its fitted rows, so the interval leaves out their share of "
            "the error, and nothing tests whether more than the class shares has moved."
        )
    elif misplaced := _misfit(summary.bin_of(scores), weight, summary, shares, covariance, leverage):
        notes.append(
            f"More than the class shares has moved: under the estimated shares {misplaced:.0%} of the rows "
            "would have other scores. Do not trust the estimate; label some new rows and fit with start_from."
        )
    if (high - low).max() > _USELESS_WIDTH:
        k = int(np.argmax(high - low))
        notes.append(
            f"The scores say little about the class shares: one could be anywhere from {low[k]:.0%} to "
            f"{high[k]:.0%}. It needs more rows, or a classifier that tells the classes apart better."
        )
    return BaseRateEstimate(shares, low, high, tuple(notes))


def _covariance(ratio: Array, share: Array, shares: Array, n_rows: float, leverage: Array) -> Array:
    """The sandwich covariance of the estimate, at which the mean of each column of ``ratio`` is 1.

    The spread of ``ratio`` within a class is taken from the new rows, weighted by their posterior.
    """
    information = (ratio.T * share) @ ratio
    within = (ratio.T * (share * (ratio @ (leverage)))) @ ratio - (information * leverage) @ information
    mean = share @ ratio
    spread = (information - np.outer(mean, mean)) / n_rows + within
    # Where the scores tell two classes apart not at all, the variance must be huge and not 0 / 0.
    ridge = 1e-9 * np.eye(len(shares))
    inverse = np.linalg.inv(information + ridge)
    total = inverse.sum(axis=0)
    # Restricted to changes that keep the sum at 1.
    inverse -= np.outer(total, total) / total.sum()
    return inverse @ (spread + ridge / n_rows) @ inverse


def _misfit(
    bins: Array, weight: Array, summary: FitSummary, shares: Array, covariance: Array, leverage: Array
) -> float:
    """The share of rows in other bins than the classes' fitted scores predict, or 0 if chance explains it."""
    n_bins, n_rows = summary.joint_shares.shape[1], weight.sum()
    if n_bins < 3:
        return 0.0
    overall = summary.joint_shares.sum(axis=0)
    # One imagined row for each class, spread like all of the rows, stands for the bins where it has none.
    by_class = summary.joint_shares + overall / summary.rows
    by_class /= by_class.sum(axis=1, keepdims=True)
    expected, observed = shares @ by_class, np.bincount(bins, weight, n_bins) / n_rows
    fitted_rows = 1 / leverage.sum() if leverage.any() else summary.rows
    pooled = (expected * fitted_rows + observed * n_rows + 0.5) / (fitted_rows + n_rows)
    from_fit = np.maximum((leverage @ by_class) / np.maximum(expected, TINY), 1 / fitted_rows)
    variance = np.diag(pooled * (1 / n_rows + from_fit)) + by_class.T @ covariance @ by_class
    gap = observed - expected
    misplaced = float(np.abs(gap).sum() / 2)
    chance = chdtrc(n_bins - 1, gap @ np.linalg.solve(variance, gap))
    return misplaced if chance < _MISFIT_CHANCE and misplaced > _MISFIT_SHARE else 0.0

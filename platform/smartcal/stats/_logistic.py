"""Logistic regression on a few columns."""

import numpy as np
from scipy.special import expit

from smartcal.inputs import Array
from smartcal.stats._newton import Expansion, minimise

# The loss is a mean here, and not a sum over rows.
_TOLERANCE = 1e-12
_PILOT_ROWS, _PILOT_RIDGE = 30_000, 1e-6


def fit_logistic(columns: Array, y: Array, share: Array, ridge: float = 0.0) -> tuple[Array, Array, Array]:
    """The coefficients of (k, n) ``columns``, the fitted probabilities, and the inverse of the Hessian."""

    def inverse_hessian(fitted: Array) -> Array:
        hessian = (columns * (share * fitted * (1 - fitted))) @ columns.T + ridge * np.eye(len(columns))
        return np.linalg.pinv(hessian, hermitian=True)

    def problem(point: Array) -> Expansion:
        eta = point @ columns

        def direction() -> tuple[Array, Array]:
            fitted = expit(eta)
            gradient = columns @ (share * (fitted - y)) + ridge * point
            return gradient, inverse_hessian(fitted) @ gradient

        softplus = np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta)))
        return float(share @ (softplus - y * eta) + ridge / 2 * point @ point), direction

    start = np.zeros(len(columns))
    if (stride := len(y) // _PILOT_ROWS) > 1:
        # A fit to a few of the rows saves most of the steps on all of them.
        few = share[::stride]
        start = fit_logistic(columns[:, ::stride], y[::stride], few / few.sum(), _PILOT_RIDGE)[0]
    coefficients = minimise(problem, start, _TOLERANCE).point
    fitted = expit(coefficients @ columns)
    return coefficients, fitted, inverse_hessian(fitted)

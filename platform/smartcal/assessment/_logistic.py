"""Logistic regression on a few columns, by Newton's method."""

import numpy as np
from scipy.special import expit

from smartcal.inputs import Array

_MOST_STEPS = 100
_LEAST_GAIN = 1e-16
_LEAST_STEP = 1e-10
# Below this predicted gain, rounding in the loss could reject a step that is right.
_SAFE_GAIN = 1e-12
_PILOT_ROWS, _PILOT_RIDGE = 30_000, 1e-6


def fit_logistic(columns: Array, y: Array, share: Array, ridge: float = 0.0) -> tuple[Array, Array, Array]:
    """The coefficients of (k, n) ``columns``, the fitted probabilities, and the inverse of the Hessian."""

    def loss(coefficients: Array) -> float:
        eta = coefficients @ columns
        softplus = np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta)))
        return float(share @ (softplus - y * eta) + ridge / 2 * coefficients @ coefficients)

    coefficients = np.zeros(len(columns))
    if (stride := len(y) // _PILOT_ROWS) > 1:
        # A fit to a few of the rows saves most of the steps on all of them.
        few = share[::stride]
        coefficients = fit_logistic(columns[:, ::stride], y[::stride], few / few.sum(), _PILOT_RIDGE)[0]
    current = loss(coefficients)
    for _ in range(_MOST_STEPS):
        fitted = expit(coefficients @ columns)
        gradient = columns @ (share * (y - fitted)) - ridge * coefficients
        hessian = (columns * (share * fitted * (1 - fitted))) @ columns.T + ridge * np.eye(len(columns))
        inverse = np.linalg.pinv(hessian, hermitian=True)
        step, length = inverse @ gradient, 1.0
        if (gain := step @ gradient) < _LEAST_GAIN:
            break
        while (tried := loss(coefficients + length * step)) > current and gain > _SAFE_GAIN:
            if (length := length / 2) < _LEAST_STEP:
                return coefficients, fitted, inverse
        coefficients, current = coefficients + length * step, tried
    return coefficients, fitted, inverse

"""Random-effects meta-analysis of a few independent estimates."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq, minimize_scalar
from scipy.special import chdtrc, chdtri, ndtr, stdtrit

from smartcal.inputs import Array
from smartcal.stats._design import Figure

_GRID = np.append(0, np.geomspace(1e-6, 1, 200))
_QUANTILES = (np.arange(200) + 0.5) / 200


def _weights_and_scatter(values: Array, variances: Array, tau2: Array | float) -> tuple[Array, Array]:
    """The weights, and the weighted sum of squares about the mean, at each value of ``tau2``."""
    weight = 1 / np.add.outer(tau2, variances)
    mean = weight @ values / weight.sum(axis=-1)
    return weight, (weight * np.subtract.outer(mean, values) ** 2).sum(axis=-1)


class RandomEffects(NamedTuple):
    """Estimates whose true values are drawn from a normal distribution, fitted by REML."""

    values: Array
    variances: Array
    #: The variance of the true values.
    tau2: float

    @classmethod
    def of(cls, values: Array, variances: Array) -> "RandomEffects":
        def loss(tau2: Array | float) -> Array:
            weight, scatter = _weights_and_scatter(values, variances, tau2)
            return np.log(weight.sum(axis=-1)) - np.log(weight).sum(axis=-1) + scatter

        # The likelihood can have two peaks, so a grid finds the higher one first.
        grid = _GRID * 2 * np.ptp(values) ** 2
        if not (best := int(np.argmin(loss(grid)))):
            return cls(values, variances, 0.0)
        bounds = grid[best - 1], grid[min(best + 1, len(grid) - 1)]
        found = minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-7 * grid[best]})
        return cls(values, variances, float(found.x))

    @property
    def weight(self) -> Array:
        return 1 / (self.variances + self.tau2)

    @property
    def mean(self) -> float:
        return float(np.average(self.values, weights=self.weight))

    @property
    def scatter(self) -> float:
        return float(_weights_and_scatter(*self)[1])

    @property
    def shrunk(self) -> Array:
        """The best guess of each true value."""
        return self.mean + self.tau2 * self.weight * (self.values - self.mean)

    @property
    def error(self) -> float:
        """Hartung and Knapp's standard error of the mean, but never under the usual one."""
        return float(np.sqrt(max(self.scatter / (len(self.values) - 1), 1) / self.weight.sum()))

    def pooled(self, confidence: float) -> Figure:
        return Figure.around(self.mean, stdtrit(len(self.values) - 1, (1 + confidence) / 2) * self.error)

    def prediction(self, confidence: float) -> Figure:
        """Where one more true value would lie. It needs three estimates.

        The interval of Higgins, Thompson and Spiegelhalter is too narrow when ``tau2`` happens to come out
        low. So it is widened to that of a mixture over the values of ``tau2`` that the scatter allows.
        """
        n, tail = len(self.values), (1 - confidence) / 2
        usual = -stdtrit(n - 2, tail) * np.sqrt(self.tau2 + self.error**2)
        grid = _GRID * 100 * np.ptp(self.values) ** 2
        scatter = _weights_and_scatter(self.values, self.variances, grid)[1]
        allowed = np.interp(-chdtri(n - 1, _QUANTILES), -scatter, grid)
        spreads = np.sqrt(allowed + 1 / (1 / (self.variances + allowed[:, None])).sum(axis=1))
        mixed = brentq(lambda margin: ndtr(-margin / spreads).mean() - tail, 0, 10 * spreads.max())
        return Figure.around(self.mean, max(usual, mixed))

    @property
    def i_squared(self) -> float:
        """The share of the estimates' variance that is between their true values."""
        precision = 1 / self.variances
        pairs = 2 * precision[1:] @ np.cumsum(precision)[:-1]
        typical = (len(precision) - 1) * precision.sum() / pairs
        return float(self.tau2 / (self.tau2 + typical))

    @property
    def p_value(self) -> float:
        """Of Cochran's test that the true values are equal."""
        return float(chdtrc(len(self.values) - 1, self._replace(tau2=0.0).scatter))

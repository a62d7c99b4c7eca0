"""Reads the coefficients of a map of the classic form, logit(q) = a + b * logit(p)."""

from smartcal import maps
from smartcal.maps import FittedMap


def intercept_and_slope(fitted: FittedMap) -> tuple[float, float] | None:
    """The a and b of the second class, if the map of a row with no segment has the classic form."""
    if isinstance(fitted, maps.Sigmoids) and fitted.basis == "logit" and len(fitted.coefficients) == 1:
        return float(fitted.coefficients[0, 1]), float(fitted.coefficients[0, 0])
    if isinstance(fitted, maps.Temperature):
        return 0.0, float(fitted.inverse)
    if isinstance(fitted, maps.Affine) and len(fitted.bias) == 2 and not fitted.weights.any():
        return float(fitted.bias[1] - fitted.bias[0]), float(fitted.inverse)
    if isinstance(fitted, maps.Segmented):
        return intercept_and_slope(fitted.base)
    if not isinstance(fitted, maps.Chain):
        return None
    a, b = 0.0, 1.0
    for step in map(intercept_and_slope, fitted.steps):
        if step is None:
            return None
        a, b = step[0] + step[1] * a, step[1] * b
    return a, b

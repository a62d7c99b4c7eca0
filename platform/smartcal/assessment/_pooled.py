"""Pools the figures of a segment column's levels, as the sites of a validation are pooled."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from smartcal.assessment._measure import MainFigures
from smartcal.inputs import Array
from smartcal.stats import RandomEffects

#: The figures that are pooled, and for which rows can be planned.
MAIN_FIGURES = ("slope", "observed_over_expected", "auc")
#: A prediction interval needs this many sites.
FEWEST_SITES = 3
# With fewer rows of the rarer outcome, a slope is biased upwards and often infinite.
_EVENTS_FOR_SLOPE = 10
# At this many events, a site's own variance counts as much as that of the other sites.
_TRUSTED_EVENTS = 50
# Keeps the weights finite where a figure has no variance.
_FLOOR = 1e-15
_MOST_STEPS, _TOLERANCE = 50, 1e-4


class Pooled(NamedTuple):
    """A row of `Assessment.pooled`."""

    value: float
    low: float
    high: float
    prediction_low: float
    prediction_high: float
    tau: float
    i_squared: float
    p_value: float
    levels: int


class _Scale(NamedTuple):
    """The scale on which the sites' true values are taken to be normal."""

    link: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    #: The slope of ``inverse`` at a value. The variance of an estimate is in proportion to it.
    slope: Callable[[Array], Array]
    limits: tuple[float, float]


_SCALES = {
    "slope": _Scale(np.asarray, np.asarray, np.ones_like, (-np.inf, np.inf)),
    "observed_over_expected": _Scale(np.log, np.exp, np.asarray, (0, np.inf)),
    "auc": _Scale(logit, expit, lambda auc: auc * (1 - auc), (0, 1)),
}


def pool(sites: Sequence[MainFigures]) -> dict[str, Pooled]:
    """The main figures that enough of these sites define. The first site names the figures."""
    found = {}
    for name, scale in _SCALES.items():
        own = [site for site in sites if _counts_towards(site, name)]
        if len(own) < FEWEST_SITES or (key := sites[0].key_of(name)) not in sites[0].figures:
            continue
        values = np.array([site.figures[site.key_of(name)].value for site in own])
        if scale.limits[0] < values.mean() < scale.limits[1]:
            fit = _fit(values, _dispersions(own, name, values), scale)
            ends = *fit.pooled(own[0].confidence), *fit.prediction(own[0].confidence)[1:]
            value, low, high, least, most = scale.inverse(np.clip(ends, -700, 700)).tolist()
            spread = fit.tau2**0.5, fit.i_squared, fit.p_value
            found[key] = Pooled(value, low, high, least, most, *spread, len(own))
    return found


def _counts_towards(site: MainFigures, name: str) -> bool:
    figure = site.figures.get(site.key_of(name))
    enough = name != "slope" or site.evidence > _EVENTS_FOR_SLOPE - 0.5
    return figure is not None and bool(np.isfinite(figure.value)) and enough


def _dispersions(sites: Sequence[MainFigures], name: str, values: Array) -> Array:
    """Each site's variance, over the scale's slope at its value.

    With few events, an estimate and its standard error rise and fall together, and weighting by the one
    biases the mean of the other. So a small site takes its variance mostly from its size.
    """
    variances, slopes = np.array([site.errors[name] for site in sites]) ** 2, _SCALES[name].slope(values)
    own = variances / np.maximum(slopes, _FLOOR)
    events, units = np.array([(site.evidence, site.effective_units) for site in sites]).T
    if name == "observed_over_expected":
        # Where the outcome never varied, the variance is that of calibrated probabilities.
        expected = np.array([site.expected for site in sites], dtype=float)
        return np.maximum(np.where(events > 0, own, (1 - expected) / (expected * units)), _FLOOR)
    size = np.maximum(events, _FLOOR)
    typical, trust = (own * size) @ size / size.sum(), size / (size + _TRUSTED_EVENTS)
    return np.maximum(trust * own + (1 - trust) * typical / size, _FLOOR)


def _fit(values: Array, dispersions: Array, scale: _Scale) -> RandomEffects:
    """Penalised quasi-likelihood (Breslow and Clayton).

    The link is made linear at each site's shrunken value. For a large site that gives the link of its
    estimate, and a site with no events or an AUC of 1 still has a finite value.
    """
    fitted = scale.link(np.full(len(values), np.average(values, weights=1 / dispersions)))
    for _ in range(_MOST_STEPS):
        means = scale.inverse(fitted)
        slopes = np.maximum(scale.slope(means), _FLOOR)
        fit = RandomEffects.of(fitted + (values - means) / slopes, dispersions / slopes)
        step = fit.shrunk - fitted
        if np.abs(step).max() < _TOLERANCE or np.isinf(scale.limits[0]):
            break
        fitted = fitted + step.clip(-1, 1)
    return fit

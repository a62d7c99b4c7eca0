"""The figures of an event that need no smoothing. Their intervals come from each row's influence on them."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, stdtrit

from smartcal.assessment._event import Event
from smartcal.assessment._variance import unseen_error
from smartcal.inputs import LOG_FLOOR
from smartcal.stats import UNDEFINED, Figure, fit_logistic

# The root of the intercept lies within this many logits of the rows' own range.
_BRACKET = 300.0


def row_figures(event: Event) -> dict[str, Figure]:
    uncertain = np.flatnonzero(np.isfinite(event.logit))
    slope = intercept = UNDEFINED
    if len(uncertain) and np.ptp(event.y[uncertain]):
        part = event if len(uncertain) == len(event) else event.take(uncertain)
        slope, intercept = _slope(part), _intercept(part)
    return {
        "slope": slope,
        "intercept": intercept,
        "observed_over_expected": _observed_over_expected(event),
        "uncertainty": _uncertainty(event),
    }


def _slope(event: Event) -> Figure:
    """Undefined where the logits are all equal, or separate the outcomes so that it would be infinite."""
    no, yes = event.logit[event.y == 0], event.logit[event.y > 0]
    if no[-1] <= yes[0] or yes[-1] <= no[0]:
        return UNDEFINED
    centred = event.logit - event.share @ event.logit
    spread = np.sqrt(event.share @ centred**2)
    columns = np.stack([np.ones(len(event)), centred / spread])
    coefficients, fitted, inverse = fit_logistic(columns, event.y, event.share)
    swing = inverse[1] @ columns
    unseen = unseen_error(event, swing, fitted, event.y)
    error = np.hypot(event.error(swing * (event.y - fitted)), unseen) / spread
    return Figure.around(coefficients[1] / spread, slope_critical_value(event) * error)


def slope_critical_value(event: Event) -> float:
    """The spread of a slope is seen mostly in the rows of the rarer outcome, which may be few."""
    uncertain = np.isfinite(event.logit)
    rarer = min(event.rows_with(uncertain & (event.y == outcome)) for outcome in (0, 1))
    return max(event.critical_value, float(stdtrit(max(rarer - 1, 1), (1 + event.confidence) / 2)))


def _intercept(event: Event) -> Figure:
    ends = -event.logit[-1] - _BRACKET, -event.logit[0] + _BRACKET
    shift = brentq(lambda a: event.share @ (expit(event.logit + a) - event.y), *ends, xtol=1e-10)
    fitted = expit(event.logit + shift)
    information = event.share @ (fitted * (1 - fitted))
    margin = event.margin(event.y - fitted, unseen_error(event, 1.0, fitted, event.y))
    return Figure.around(shift, margin / information) if information else UNDEFINED


def _observed_over_expected(event: Event) -> Figure:
    expected = float(event.share @ event.p)
    if expected < np.exp(LOG_FLOOR):
        return UNDEFINED
    if event.rate in (0, 1):
        return Figure(*(share / expected for share in event.proportion(event.y)))
    ratio = event.rate / expected
    unseen = unseen_error(event, 1 / event.rate, np.minimum(ratio * event.p, 1), event.y)
    factor = np.exp(event.margin(event.y / event.rate - event.p / expected, unseen))
    return Figure(ratio, ratio / factor, ratio * factor)


def _uncertainty(event: Event) -> Figure:
    expected = max(float(event.share @ event.p), np.exp(LOG_FLOOR))
    truth = np.minimum(event.p * (event.rate / expected), 1)
    rate, low, high = event.proportion(event.y, unseen_error(event, 1.0, truth, event.y))
    value, *ends = (share * (1 - share) for share in (rate, low, high))
    return Figure(value, min(ends), 0.25 if low < 0.5 < high else max(ends))

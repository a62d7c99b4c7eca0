"""The figures that need no smoothing. Their intervals come from each row's influence on them."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from smartcal.assessment._event import LEVEL, UNDEFINED, Event, Figure
from smartcal.assessment._logistic import fit_logistic
from smartcal.inputs import LOG_FLOOR, Array
from smartcal.metrics.arrays import share_below, wilson_interval

_TAIL = (1 - LEVEL) / 2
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
        "auc": _auc(event),
        "brier": _mean_loss(event, brier_by_row(event), 1.0),
        "uncertainty": _uncertainty(event),
        "log_loss": _mean_loss(event, log_loss_by_row(event), -LOG_FLOOR),
    }


def brier_by_row(event: Event) -> Array:
    return (event.p - event.y) ** 2


def log_loss_by_row(event: Event) -> Array:
    return np.minimum(np.logaddexp(0, np.where(event.y > 0, -event.logit, event.logit)), -LOG_FLOOR)


def auc_by_row(event: Event) -> Array:
    """Row values whose weighted mean is the AUC, and varies as the AUC does (DeLong)."""
    if not 0 < event.rate < 1:
        return np.full(len(event), np.nan)
    happened = event.y > 0
    beats = share_below(event.level, event.share * ~happened)
    beaten = 1 - share_below(event.level, event.share * happened)
    auc = (event.share * event.y) @ beats / event.rate
    return auc + np.where(happened, (beats - auc) / event.rate, (beaten - auc) / (1 - event.rate))


def around(value: float, margin: float) -> Figure:
    return Figure(float(value), float(value - margin), float(value + margin))


def _slope(event: Event) -> Figure:
    """Undefined where the logits are all equal, or separate the outcomes so that it would be infinite."""
    no, yes = event.logit[event.y == 0], event.logit[event.y > 0]
    if no[-1] <= yes[0] or yes[-1] <= no[0]:
        return UNDEFINED
    centred = event.logit - event.share @ event.logit
    spread = np.sqrt(event.share @ centred**2)
    columns = np.stack([np.ones(len(event)), centred / spread])
    coefficients, fitted, inverse = fit_logistic(columns, event.y, event.share)
    return around(coefficients[1] / spread, event.margin(inverse[1] @ columns * (event.y - fitted)) / spread)


def _intercept(event: Event) -> Figure:
    ends = -event.logit[-1] - _BRACKET, -event.logit[0] + _BRACKET
    shift = brentq(lambda a: event.share @ (expit(event.logit + a) - event.y), *ends, xtol=1e-10)
    fitted = expit(event.logit + shift)
    information = event.share @ (fitted * (1 - fitted))
    return around(shift, event.margin(event.y - fitted) / information) if information else UNDEFINED


def _observed_over_expected(event: Event) -> Figure:
    expected = float(event.share @ event.p)
    if expected < np.exp(LOG_FLOOR):
        return UNDEFINED
    if event.rate in (0, 1):
        return Figure(*(share / expected for share in _rate(event)))
    ratio, factor = event.rate / expected, np.exp(event.margin(event.y / event.rate - event.p / expected))
    return Figure(ratio, ratio / factor, ratio * factor)


def _auc(event: Event) -> Figure:
    if not 0 < event.rate < 1:
        return UNDEFINED
    values = auc_by_row(event)
    auc = float(np.clip(event.share @ values, 0, 1))
    if np.isclose(auc, round(auc), rtol=0, atol=1e-12):
        # Each of this many independent pairs came out the same way.
        bound = _TAIL ** (1 / min(event.y.sum(), len(event) - event.y.sum(), event.n_units))
        return Figure(1.0, bound, 1.0) if round(auc) else Figure(0.0, 0.0, 1 - bound)
    _, low, high = around(logit(auc), event.margin(values - auc) / (auc * (1 - auc)))
    return Figure(auc, min(float(expit(low)), auc), max(float(expit(high)), auc))


def _mean_loss(event: Event, losses: Array, largest: float) -> Figure:
    """Losses are skewed, so the interval is symmetric on the log scale."""
    mean = float(event.share @ losses)
    factor = np.exp(event.margin(losses / mean - 1)) if mean else 1.0
    return Figure(mean, mean / factor, max(min(mean * factor, largest), mean))


def _rate(event: Event) -> Figure:
    rate, margin = event.rate, event.margin(event.y - event.rate)
    n_rows = rate * (1 - rate) * (event.reach / margin) ** 2 if margin else event.effective_units
    low, high = wilson_interval(np.array(rate), np.array(n_rows))
    return Figure(rate, min(float(low), rate), min(max(float(high), rate), 1.0))


def _uncertainty(event: Event) -> Figure:
    rate, low, high = _rate(event)
    value, *ends = (share * (1 - share) for share in (rate, low, high))
    return Figure(value, min(ends), 0.25 if low < 0.5 < high else max(ends))

"""The third stage. Makes a blend keep the order of the scores, or their top class."""

import numpy as np

from smartcal import maps
from smartcal.calibration import falling_ranges
from smartcal.inputs import Array, Sample
from smartcal.maps import FittedMap
from smartcal.tuning._constraints import Preserve
from smartcal.tuning._folds import CLEAR_GAIN, Folds
from smartcal.tuning._table import Table

# A formula of more members than this is slower, and harder to read, than its table.
_MOST_FORMULAS = 2
# A formula is kept only if float64 keeps its outputs apart this far along the logit axis.
_EXACT_LOGITS = 10.0
# The slopes of each basis whose other terms are constant.
_SLOPES = {"probability": 1, "logit": 1, "beta": 2, "beta_midpoint": 2}


def preserving(
    blend: FittedMap, preserve: Preserve, sample: Sample, folds: Folds, on_folds: list[FittedMap]
) -> tuple[FittedMap, list[str]]:
    """The map to keep, and notes. ``on_folds`` is the same blend as fitted on each fold.

    A rising curve is the blend's isotonic projection on a grid of round scores, weighted by the rows, with
    0.001 * asinh(logit) added to its log-odds. It is stored within 0.01 in log-odds over the fitted range,
    and 0.1 beyond. A blend of one or two formulas that provably rise is kept as it is.
    """
    if preserve == "prediction":
        return (blend if isinstance(blend, maps.Identity) else maps.KeepTop(blend)), []
    if preserve is None or sample.n_classes > 2:
        return blend, []
    table = Table(sample)
    free = table.values(blend)
    if _is_short(blend) and _rises(blend) and _stays_apart(table, free):
        return blend, []
    rising = table.rising(free)
    # What the fall gains on the fitted rows is far cheaper to know, and at least what it gains on others.
    may_gain = preserve == "auto" and table.loss(rising) - table.loss(free) > CLEAR_GAIN
    if may_gain and folds.clearly_gains(_gain_from_falling(table, folds, on_folds)):
        curve = table.curve(table.rising_outside(free))
        if breaks := falling_ranges(curve.x[0], curve.y[0]):
            return curve, [_describe(breaks, table.from_logits)]
    return table.curve(rising), []


def _is_short(blend: FittedMap) -> bool:
    return not isinstance(blend, maps.Mixture) or len(blend.members) <= _MOST_FORMULAS


def _rises(fitted: FittedMap) -> bool:
    """Whether the formula alone shows that it never falls."""
    for part in fitted.walk():
        if isinstance(part, maps.Sigmoids):
            if part.basis not in _SLOPES or part.coefficients[0, : _SLOPES[part.basis]].min() < 0:
                return False
        elif not isinstance(
            part, maps.Identity | maps.Temperature | maps.Smoothing | maps.Chain | maps.Mixture
        ):
            return False
    return True


def _stays_apart(table: Table, values: Array) -> bool:
    """Whether no outputs tie by rounding to 0 or 1. Raw scores of exactly 0 and 1 have no neighbours."""
    examined = np.abs(table.logit) <= _EXACT_LOGITS
    held = np.flatnonzero((table.mass > 0) & (table.from_logits | ((table.raw > 0) & (table.raw < 1))))
    if len(held):
        examined[max(held[0] - 1, 0) : held[-1] + 2] = True
    raw, steps = table.logit[examined], np.diff(values[examined])
    return bool((steps > 1e-10 * np.diff(raw) * values[examined][1:]).all())


def _gain_from_falling(table: Table, folds: Folds, fitted: list[FittedMap]) -> Array:
    """Each held-out row's log loss under the rising curve, less that under the free one."""
    gains = []
    for scores, on_fold in zip(folds.held_out_scores(), fitted, strict=True):
        free, nearest = table.values(on_fold), table.nearest(scores)
        gains.append(np.stack([free, table.rising(free)])[:, nearest])
    second = np.concatenate(gains, axis=1)
    free, rising = np.log(np.where(folds.y, second, 1 - second))
    return free - rising


def _describe(breaks: list[tuple[float, float]], from_logits: bool) -> str:
    places = ", ".join(f"from {low:.4g} to {high:.4g}" for low, high in breaks[:3])
    more = f", and in {len(breaks) - 3} smaller places" if len(breaks) > 3 else ""
    return (
        f"The calibrator breaks the order of the scores, because held-out rows clearly call for it: it falls "
        f"for raw {'logits' if from_logits else 'scores'} {places}{more}. "
        'Pass preserve="ranking" to keep the order regardless.'
    )

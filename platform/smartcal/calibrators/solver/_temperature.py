"""Temperatures: one for all rows, or one for each bin of rows."""

import math

import numpy as np

from smartcal.calibrators.solver._context import FitContext
from smartcal.calibrators.solver._newton import is_costly, minimise_on
from smartcal.inputs import Array, row_blocks
from smartcal.stats import Expansion

_SMALLEST_INVERSE = 1e-12
# Bounds the answer on separable rows, and is far too weak to move it on others.
_RIDGE = 1e-6
_PILOT_STRIDE = 8
_LEAST_PILOT_ROWS = 300


class _Rows:
    """Each row's loss under an inverse temperature, and its first two derivatives."""

    def __init__(self, context: FitContext) -> None:
        self.logs = context.scores.log_proba.T
        self.true = self.logs[context.y, np.arange(len(context))]
        self.largest = self.logs.max(axis=0)
        self.smallest = self.logs.min(axis=0)
        self.squared_range = (self.largest - self.smallest) ** 2

    @staticmethod
    def of(context: FitContext) -> "_Rows":
        return context.shared("temperature rows", lambda: _Rows(context))

    def expand(self, inverse: Array) -> tuple[Array, Array, Array]:
        """``inverse`` holds one value, or one for each row."""
        n_classes, n_rows = self.logs.shape
        shift = np.maximum(inverse * self.largest, inverse * self.smallest)
        total, first, second = np.empty((3, n_rows))
        for rows in row_blocks(n_rows, n_classes):
            logs = self.logs[:, rows]
            terms = logs * (inverse if len(inverse) == 1 else inverse[rows])
            terms -= shift[rows]
            np.exp(terms, out=terms).sum(axis=0, out=total[rows])
            terms *= logs
            terms.sum(axis=0, out=first[rows])
            np.einsum("kn,kn->n", terms, logs, out=second[rows])
        mean = first / total
        loss = np.log(total) + shift - inverse * self.true
        return loss, mean - self.true, np.maximum(second / total - mean * mean, 0.0)


def fit_temperature(context: FitContext) -> float:
    """The inverse temperature with the least log loss."""
    return context.cached("inverse temperature", lambda: _fit_temperature(context))


def _fit_temperature(context: FitContext) -> float:
    rows, weight = _Rows.of(context), context.weight
    ridge = _RIDGE * (rows.squared_range @ weight / context.total_weight) + 1e-18
    # Scores that do worse than a uniform guess start flattened, where Newton's steps are sound.
    raw_loss = -(rows.true @ weight) / context.total_weight
    start = min(1.0, math.log(context.n_classes) / max(raw_loss, 1e-9))

    def problem(inverse: Array) -> Expansion:
        loss, slope, curvature = rows.expand(inverse)
        gap = inverse - start
        gradient = slope @ weight + ridge * gap
        step = gradient / (curvature @ weight + ridge)
        if step[0] > 0.1 * inverse[0] > 0:
            # The loss steepens towards 0, so a long step down is taken on a log scale.
            step = inverse * -np.expm1(-step / (inverse + 0.5 * step))
        return loss @ weight + 0.5 * ridge * gap[0] ** 2, lambda: (gradient, step)

    costly = is_costly(context)
    first = np.array([_pilot(context, start) if costly else start])
    return max(
        float(minimise_on(context, "temperature", problem, first, costly=costly)[0]), _SMALLEST_INVERSE
    )


def _pilot(context: FitContext, start: float) -> float:
    """The answer on some of the rows, which spares the first steps on all of them."""
    rows = np.flatnonzero(context.weight)[::_PILOT_STRIDE]
    if len(rows) < _LEAST_PILOT_ROWS or (context.stage, "temperature") in context.warm_starts:
        return start
    # Those rows may be separable, or worse than a guess, where all the rows are not.
    return min(max(_fit_temperature(FitContext(context.rows.take(rows))), start / 10), start * 10)


def fit_binned_temperatures(context: FitContext, bins: Array, n_bins: int, shrinkage: float) -> Array:
    """Each bin's inverse temperature, pulled towards the global one as if by ``shrinkage`` average rows."""
    rows, weight = _Rows.of(context), context.weight
    overall = fit_temperature(context)
    per_row = rows.expand(np.array([overall]))[2] + _RIDGE * rows.squared_range
    ridge = shrinkage * (per_row @ weight) / context.total_weight + 1e-18

    def problem(inverses: Array) -> Expansion:
        loss, slope, curvature = rows.expand(inverses[bins])
        gap = inverses - overall
        gradient = np.bincount(bins, slope * weight, n_bins) + ridge * gap
        step = gradient / (np.bincount(bins, curvature * weight, n_bins) + ridge)
        return loss @ weight + 0.5 * ridge * (gap @ gap), lambda: (gradient, step)

    solution = minimise_on(context, ("binned", n_bins, shrinkage), problem, np.full(n_bins, overall))
    return np.maximum(solution, _SMALLEST_INVERSE)

"""Calibrators built on pool-adjacent-violators."""

import numpy as np
from scipy.optimize import isotonic_regression

from smartcal import maps
from smartcal.calibrators._base import Calibrator
from smartcal.calibrators._tallies import Tally, natural_axis, tallies
from smartcal.calibrators.solver import FitContext
from smartcal.inputs import Array


def _pool(tally: Tally) -> tuple[Array, Array, Array]:
    """Where each isotonic block starts (and the last one ends), and each block's weight and hits."""
    fitted = isotonic_regression(tally.hits / tally.mass, weights=tally.mass).x
    starts = np.flatnonzero(np.diff(fitted, prepend=-1.0, append=2.0) > 1e-12)
    return starts, np.add.reduceat(tally.mass, starts[:-1]), np.add.reduceat(tally.hits, starts[:-1])


class Isotonic(Calibrator):
    """Pool-adjacent-violators on bins of five rows or more, kept half a row away from 0 and 1.

    Neighbouring rows are pooled before any label is read, until each pool has five rows. If there are ten
    groups or more, those rows are of five groups. The steps lie midway between pools. The other isotonic and
    binned fits pool rows in the same way.
    """

    name = "isotonic"
    version = 3

    def _fit(self, context: FitContext) -> maps.FittedMap:
        axis, margin = natural_axis(context), 0.5 / (context.total_weight + 1)
        xs, ys = [], []
        for tally in tallies(context, axis):
            starts, mass, hits = _pool(tally)
            xs.append(tally.edges[starts[1:-1] - 1])
            ys.append(np.clip(hits / mass, margin / (context.n_classes - 1), 1 - margin))
        return maps.Curves(xs, ys, "step", axis)


class CenteredIsotonic(Calibrator):
    """Straight lines between the centres of the isotonic blocks, so that there are no flat steps."""

    name = "centered_isotonic"
    version = 3

    def _fit(self, context: FitContext) -> maps.FittedMap:
        axis, n_classes = natural_axis(context), context.n_classes
        xs, ys = [], []
        for tally in tallies(context, axis):
            starts, mass, hits = _pool(tally)
            xs.append(np.add.reduceat(tally.centre * tally.mass, starts[:-1]) / mass)
            # Only the end blocks can be pure; pseudo-counts there keep them off 0 and 1.
            hits[0] += 0.4 / (n_classes - 1)
            mass[0] += 0.4 / (n_classes - 1)
            mass[-1] += 0.4
            ys.append(isotonic_regression(hits / mass, weights=mass).x)
        return maps.Curves(xs, ys, "linear", axis)


def _level_with_one_more_hit(tally: Tally) -> Array:
    """The isotonic fit at a new positive row, placed in each bin.

    In the diagram of cumulative hits against cumulative weight, the new row moves all points before it
    by (-1, -1). The fit is then the steepest tangent from a moved point to the diagram's convex minorant.
    """
    starts, mass, hits = _pool(tally)
    across, up = np.append(0.0, np.cumsum(tally.mass)), np.append(0.0, np.cumsum(tally.hits))
    slope_after = np.append(hits / mass, np.inf)

    def slope_to(corner: Array) -> Array:
        return (up[starts[corner]] - up + 1) / (across[starts[corner]] - across + 1)

    low, high = np.searchsorted(starts, np.arange(len(across))), np.full(len(across), len(starts) - 1)
    while (low < high).any():
        middle = (low + high) // 2
        touches = slope_to(middle) <= slope_after[middle]
        low, high = np.where(touches, low, middle + 1), np.where(touches, middle, high)
    return np.maximum.accumulate(slope_to(low))[:-1]


class VennAbers(Calibrator):
    """Inductive Venn-Abers: the isotonic fits with the new row as a miss and as a hit, merged into one.

    It follows Vovk and others (2015).
    """

    name = "venn_abers"
    version = 3

    def _fit(self, context: FitContext) -> maps.FittedMap:
        axis = natural_axis(context)
        xs, ys = [], []
        for tally in tallies(context, axis):
            mirrored = tally._replace(mass=tally.mass[::-1], hits=(tally.mass - tally.hits)[::-1])
            upper, lower = _level_with_one_more_hit(tally), 1.0 - _level_with_one_more_hit(mirrored)[::-1]
            levels = upper / (1.0 - lower + upper)
            changes = np.abs(np.diff(levels)) > 1e-13
            xs.append(tally.edges[changes])
            ys.append(levels[np.append(True, changes)])
        return maps.Curves(xs, ys, "step", axis)

"""Calibrators that give each bin of scores one probability."""

import numpy as np

from smartcal import maps
from smartcal.calibrators._base import Calibrator
from smartcal.calibrators._space import Choice, Integer
from smartcal.calibrators._tallies import natural_axis, tallies
from smartcal.calibrators.solver import FitContext
from smartcal.inputs import Array
from smartcal.metrics.arrays import edges_between


def _bin_sums(x: Array, edges: Array, *values: Array) -> list[Array]:
    """The sum of each of ``values`` in each bin."""
    bins = np.searchsorted(edges, x)
    return [np.bincount(bins, each, len(edges) + 1) for each in values]


def fit_scaled_bins(context: FitContext, n_bins: int, top_label: bool) -> maps.Curves:
    """Equal-count bins that each give their mean score, not their frequency, which would vary more."""
    xs, ys = [], []
    for tally in tallies(context, "probability", top_label):
        x = tally.cells.centre
        xs.append(edges_between(x, tally.mass, n_bins))
        mass, total = _bin_sums(x, xs[-1], tally.mass, tally.mass * x)
        ys.append(total / mass)
    return maps.Curves(xs, ys, "step", "probability", top_label)


class EmpiricalBinning(Calibrator):
    """Equal-width bins; each gives its frequency, smoothed by one imagined row at its centre."""

    name = "empirical_binning"
    space = {"bins": Integer(3, 30)}
    grid = ({}, {"bins": 5}, {"bins": 20})

    bins: int = 10

    def _fit(self, context: FitContext) -> maps.FittedMap:
        # Lowered a hair, so that a score on an edge falls in the upper bin however it was rounded.
        edges = np.arange(1, self.bins) / self.bins - 1e-10
        centres = (np.arange(self.bins) + 0.5) / self.bins
        columns = enumerate(
            maps.axis_values(context.scores, "probability", False), int(context.n_classes == 2)
        )
        sums = [_bin_sums(x, edges, context.weight, context.weight * (context.y == k)) for k, x in columns]
        ys = [(hits + centres) / (mass + 1.0) for mass, hits in sums]
        return maps.Curves([edges] * len(ys), ys, "step", "probability")


class Histogram(Calibrator):
    """Equal-count bins of each class's score or of the top label's; each gives its smoothed frequency."""

    name = "histogram"
    version = 2
    space = {"bins": Integer(3, 30), "mode": Choice(("per_class", "top_label"))}
    grid = ({}, {"bins": 20}, {"mode": "top_label"}, {"mode": "top_label", "bins": 5})

    bins: int = 10
    mode: str = "per_class"

    def _fit(self, context: FitContext) -> maps.FittedMap:
        axis, top_label = natural_axis(context), self.mode == "top_label"
        guess = 0.5 if top_label else 1 / context.n_classes
        xs, ys = [], []
        for tally in tallies(context, axis, top_label):
            xs.append(edges_between(tally.cells.centre, tally.mass, self.bins))
            mass, hits = _bin_sums(tally.cells.centre, xs[-1], tally.mass, tally.hits)
            ys.append((hits + 0.5 * guess) / (mass + 0.5))
        return maps.Curves(xs, ys, "step", axis, top_label)

"""Calibrators that give each bin of scores one probability."""

import numpy as np

from smartcal import maps
from smartcal.calibrators._base import Calibrator
from smartcal.calibrators._space import Choice, Integer
from smartcal.calibrators._tallies import Tally, natural_axis, tallies
from smartcal.calibrators.solver import FitContext
from smartcal.inputs import Array
from smartcal.metrics.arrays import edges_between


def _bin_sums(tally: Tally, edges: Array, values: Array) -> tuple[Array, Array]:
    """Each bin's weight, and its sum of ``values``."""
    bins = np.searchsorted(edges, tally.x)
    return np.bincount(bins, tally.mass, len(edges) + 1), np.bincount(bins, values, len(edges) + 1)


def fit_scaled_bins(context: FitContext, n_bins: int, top_label: bool) -> maps.Curves:
    """Equal-count bins that each give their mean score, not their frequency, which would vary more."""
    xs, ys = [], []
    for tally in tallies(context, "probability", top_label):
        xs.append(edges_between(tally.x, tally.mass, n_bins))
        mass, total = _bin_sums(tally, xs[-1], tally.mass * tally.x)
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
        sums = [_bin_sums(tally, edges, tally.hits) for tally in tallies(context, "probability")]
        ys = [(hits + centres) / (mass + 1.0) for mass, hits in sums]
        return maps.Curves([edges] * len(ys), ys, "step", "probability")


class Histogram(Calibrator):
    """Equal-count bins of each class's score or of the top label's; each gives its smoothed frequency."""

    name = "histogram"
    space = {"bins": Integer(3, 30), "mode": Choice(("per_class", "top_label"))}
    grid = ({}, {"bins": 20}, {"mode": "top_label"}, {"mode": "top_label", "bins": 5})

    bins: int = 10
    mode: str = "per_class"

    def _fit(self, context: FitContext) -> maps.FittedMap:
        axis, top_label = natural_axis(context), self.mode == "top_label"
        guess = 0.5 if top_label else 1 / context.n_classes
        xs, ys = [], []
        for tally in tallies(context, axis, top_label):
            xs.append(edges_between(tally.x, tally.mass, self.bins))
            mass, hits = _bin_sums(tally, xs[-1], tally.hits)
            ys.append((hits + 0.5 * guess) / (mass + 0.5))
        return maps.Curves(xs, ys, "step", axis, top_label)

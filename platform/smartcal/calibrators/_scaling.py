"""Temperature scaling and its close relatives."""

import math

import numpy as np

from smartcal import maps
from smartcal.calibrators._base import Calibrator
from smartcal.calibrators._space import Choice, Integer, Real
from smartcal.calibrators.solver import FitContext, fit_binned_temperatures, fit_temperature
from smartcal.inputs import Array, Sample, in_folds, read_seed
from smartcal.metrics.arrays import edges_between
from smartcal.stats import cells_of, fit_mixture_weights


class IdentityCalibrator(Calibrator):
    """No change, beyond keeping clear of 0."""

    name = "identity"

    def _fit(self, context: FitContext) -> maps.FittedMap:
        return maps.Identity()

    def keeps_order(self) -> bool:
        return True


def smoothed(fitted: maps.FittedMap, context: FitContext, rows: float) -> maps.FittedMap:
    """``fitted``, mixed with the uniform distribution as if ``rows`` more rows had told nothing."""
    return maps.Chain([fitted, maps.Smoothing(rows / (context.total_weight + rows))]) if rows else fitted


class TemperatureScaling(Calibrator):
    """softmax(z / T), then mixed with the uniform distribution at weight smoothing / (n + smoothing).

    It follows Guo and others (2017).
    """

    name = "temperature"
    space = {"smoothing": Real(0.0, 2.0, log=False)}
    grid = ({}, {"smoothing": 0.3}, {"smoothing": 1.0})

    smoothing: float = 0.0

    def _fit(self, context: FitContext) -> maps.FittedMap:
        return smoothed(maps.Temperature(fit_temperature(context)), context, self.smoothing)

    def keeps_order(self) -> bool:
        return True


class EnsembleTemperature(Calibrator):
    """A convex mix of the temperature-scaled, the original and the uniform distribution.

    It follows Zhang and others (2020).
    """

    name = "ensemble_temperature"

    def _fit(self, context: FitContext) -> maps.FittedMap:
        members = [maps.Temperature(fit_temperature(context)), maps.Identity(), maps.Smoothing(1.0)]
        true = np.arange(len(context)), context.y
        likelihood = np.stack([member.apply(context.scores).proba[true] for member in members])
        return maps.Mixture(fit_mixture_weights(likelihood, context.weight, np.full(3, 0.3)), members)

    def keeps_order(self) -> bool:
        return True


class AdaptiveTemperature(Calibrator):
    """One temperature for each quantile bin of confidence, entropy or both, shrunk to the global one."""

    name = "adaptive_temperature"
    version = 3
    space = {
        "mode": Choice(("confidence", "entropy", "both")),
        "bins": Integer(2, 12, legal=(1, 100)),
        "shrinkage": Real(1.0, 300.0, legal=(1e-3, 1e12)),
    }
    grid = (
        {},
        {"bins": 3, "shrinkage": 5.0},
        {"mode": "entropy"},
        {"mode": "entropy", "bins": 10, "shrinkage": 5.0},
        {"mode": "both", "bins": 3},
    )

    mode: str = "confidence"
    bins: int = 5
    shrinkage: float = 30.0

    def _fit(self, context: FitContext) -> maps.FittedMap:
        scores = context.scores
        confidence = entropy = np.empty(0)
        if self.mode != "entropy":
            confidence = self._edges(scores.proba.max(axis=1), context.weight)
        if self.mode != "confidence":
            most = math.log(context.n_classes)
            entropy = most * self._edges(scores.entropy / most, context.weight)
        bins = maps.temperature_bins(scores, confidence, entropy)
        n_bins = (len(confidence) + 1) * (len(entropy) + 1)
        inverses = fit_binned_temperatures(context, bins, n_bins, self.shrinkage)
        return maps.BinnedTemperature(confidence, entropy, inverses)

    def _edges(self, shares: Array, weight: Array) -> Array:
        cells, position = cells_of(shares)
        return edges_between(cells.centre, np.bincount(position, weight), self.bins)

    def keeps_order(self) -> bool:
        return True


class MetaCal(Calibrator):
    """Temperature scaling below an entropy threshold set on held-out rows, the uniform distribution above.

    It follows Ma and Blaschko (2021).
    """

    name = "meta_cal"
    version = 3
    space = {
        "constraint": Choice(("miscoverage", "accuracy")),
        "alpha": Real(0.01, 0.2, legal=(0.0, 1.0), when={"constraint": ("miscoverage",)}),
        "accuracy": Real(0.8, 0.95, log=False, legal=(0.0, 1.0), when={"constraint": ("accuracy",)}),
    }
    grid = ({}, {"alpha": 0.01}, {"constraint": "accuracy"})

    constraint: str = "miscoverage"
    alpha: float = 0.05
    accuracy: float = 0.85
    random_state: int | None = 0

    def _fit(self, context: FitContext) -> maps.FittedMap:
        rows, folds = in_folds(context.rows, 3, read_seed(self.random_state))
        present = rows.weight > 0
        threshold = self._threshold(rows.take((folds == 0) & present))
        accepted = rows.take((folds > 0) & (rows.scores.entropy <= threshold) & present)
        inverse = fit_temperature(context.on(accepted) if accepted.n_rows > 1 else context)
        return maps.EntropyGate(threshold, maps.Temperature(inverse))

    def _threshold(self, rows: Sample) -> float:
        most = math.log(rows.n_classes)
        cells, level = cells_of(rows.scores.entropy / most)
        right = np.cumsum(np.bincount(level, rows.weight * (rows.scores.proba.argmax(axis=1) == rows.y)))
        if self.constraint == "miscoverage":
            # Turn away at most a share alpha of the rows that the classifier gets right.
            last = int(np.searchsorted(right, (1 - self.alpha) * (right[-1] + 1) - 1e-9))
        else:
            seen = np.cumsum(np.bincount(level, rows.weight))
            last = int(np.flatnonzero(right >= self.accuracy * seen).max(initial=0))
        return most * float(cells.high[last]) if last < len(cells.high) - 1 else most + 1.0

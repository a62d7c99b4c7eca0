"""Paired bootstrap draws of each metric, before and after calibration."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, stats

from smartcal.inputs import TINY, Array, Sample
from smartcal.metrics.arrays import N_BINS, bin_of, share_below

_DRAWS = 1_000
_MAX_UNITS = 2_000
_NEWTON_STEPS = 6
# Classes whose mean weights differ by this factor were weighted by class.
_UNEVEN = 1.5


@dataclass(frozen=True)
class Estimate:
    """A value and (kinds, draws) plausible values of its truth. An interval spans those of every kind."""

    value: float
    draws: Array

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.draws - other.draws)

    def blurred(self, spread: float, rng: np.random.Generator) -> "Estimate":
        return Estimate(self.value, self.draws + rng.normal(0, spread, _DRAWS))

    def interval(self) -> tuple[float, float]:
        low, high = np.quantile(self.draws, [0.025, 0.975], axis=1)
        return min(float(low.min()), self.value), max(float(high.max()), self.value)


class Bootstrap:
    """Resamples groups whole, or rows. Every metric sees the same resamples, so their draws pair up.

    Many rows or groups are first dealt at random into a fixed number of bundles. The bundles are
    independent as their members are, and resampling them costs the same at any size. With
    ``fixed_shares`` the classes' shares were stated, so a mean does not vary with them.
    """

    def __init__(self, sample: Sample, rng: np.random.Generator, *, fixed_shares: bool = False) -> None:
        n = len(sample)
        self._strata = np.unique(sample.y, return_inverse=True)[1] if fixed_shares else None
        members = np.arange(n) if sample.groups is None else np.unique(sample.groups, return_inverse=True)[1]
        n_members = int(members.max()) + 1
        n_units = min(n_members, _MAX_UNITS)
        self._unit = (rng.permutation(n_members) % n_units)[members]
        self._weight = sample.weight / sample.weight.sum()
        picks = rng.integers(n_units, size=(_DRAWS, n_units))
        self._counts = np.array([np.bincount(row, minlength=n_units) for row in picks], dtype=float)
        self._totals = self._counts @ np.bincount(self._unit, self._weight)
        # With few units the bootstrap is too narrow by the ratio of Student's quantile to the normal one.
        freedom = max(n_units - 1, 1)
        self._widen = stats.t.ppf(0.975, freedom) / stats.norm.ppf(0.975) * np.sqrt(n_units / freedom)

    def mean(self, row_values: Array) -> Estimate:
        value = float(row_values @ self._weight)
        if self._strata is not None:
            means = np.bincount(self._strata, row_values * self._weight) / np.bincount(
                self._strata, self._weight
            )
            row_values = row_values - means[self._strata] + value
        draws = self._counts @ np.bincount(self._unit, row_values * self._weight) / self._totals
        return Estimate(value, value + self._widen * (draws[None] - value))

    def binned_error(self, predicted: Array, happened: Array) -> Estimate:
        """The ECE of (classes, n) predictions and outcomes, with draws of the value free of sampling noise.

        Noise only ever adds to a sum of absolute gaps, so plain resampled ECEs lie above the truth. Each
        draw instead scales the observed gaps until, with that resample's noise, they give the observed ECE.
        Near 0 such draws pile up and understate a difference, so centred plain ones are a second kind.
        """
        cells = bin_cells(predicted, self._weight)
        residuals = (predicted - happened) * self._weight / len(predicted)
        units = np.tile(self._unit, len(predicted))
        occupied = np.flatnonzero(np.bincount(cells.ravel()))
        by_unit = sparse.csr_array((residuals.ravel(), (cells.ravel(), units)))[occupied]
        gaps = by_unit.sum(axis=1)[:, None]
        noise = self._widen * (by_unit @ self._counts.T / self._totals - gaps)
        value = float(np.abs(gaps).sum())
        scale = np.full(_DRAWS, 2.0)
        for _ in range(_NEWTON_STEPS):
            noisy = scale * gaps + noise
            slope = np.maximum((np.sign(noisy) * gaps).sum(axis=0), 1e-3 * value + TINY)
            scale = np.clip(scale - (np.abs(noisy).sum(axis=0) - value) / slope, 0, 10)
        resampled = np.abs(gaps + noise).sum(axis=0)
        return Estimate(value, np.array([scale * value, value + resampled - resampled.mean()]))


def ece_terms(name: str, y: Array, proba: Array) -> tuple[Array, Array]:
    """The (classes, n) predictions and outcomes that ``ece`` or ``confidence_ece`` compares."""
    if name == "confidence_ece":
        return proba.max(axis=1)[None], (proba.argmax(axis=1) == y)[None]
    first = 1 if proba.shape[1] == 2 else 0
    return proba.T[first:], y == np.arange(first, proba.shape[1])[:, None]


def ece_given(name: str, proba: Array, truth: Array, weight: Array) -> float:
    """The noise-free ECE of ``proba`` if the true probabilities are ``truth``."""
    stated = ece_terms(name, np.zeros(len(proba), dtype=np.intp), proba)[0]
    real = (
        truth[np.arange(len(truth)), proba.argmax(axis=1)]
        if name == "confidence_ece"
        else truth.T[-len(stated) :]
    )
    gaps = np.bincount(bin_cells(stated, weight).ravel(), ((stated - real) * weight).ravel())
    return float(np.abs(gaps).sum() / weight.sum() / len(stated))


def ece_if_calibrated(name: str, sample: Sample, proba: Array, rng: np.random.Generator) -> float:
    """The mean ECE when the labels are drawn from ``proba`` itself: what chance alone gives at this n."""
    (n, n_classes), weight = proba.shape, sample.weight
    predicted, happened = ece_terms(name, sample.y, proba)
    cells = bin_cells(predicted, weight)
    counts = np.bincount(sample.y, minlength=n_classes)
    typical = sample.class_weight[counts > 0] / counts[counts > 0]
    if typical.max() > _UNEVEN * typical.min():
        # The weights go with the labels, so labels cannot be drawn anew. Each bin's gap is taken as normal.
        variances = np.bincount(cells.ravel(), (((happened - predicted) * weight) ** 2).ravel())
        return float(np.sqrt(2 / np.pi * variances).sum() / weight.sum() / len(predicted))
    expected = np.bincount(cells.ravel(), (predicted * weight).ravel())
    rows, cumulative = np.arange(n), np.cumsum(proba, axis=1)
    cumulative += rows[:, None]  # one increasing sequence, so that one search draws every row's label
    errors = []
    for _ in range(int(np.clip(2_000_000 // n, 20, 200))):
        if len(predicted) == 1:
            hit = cells[0], weight * (rng.random(n) < predicted[0])
        else:
            drawn = np.searchsorted(cumulative.ravel(), rows + rng.random(n)) - rows * n_classes
            hit = cells[np.clip(drawn, 0, n_classes - 1), rows], weight
        errors.append(np.abs(expected - np.bincount(*hit, minlength=len(expected))).sum())
    return float(np.mean(errors) / weight.sum() / len(predicted))


def auc_by_row(sample: Sample, proba: Array, folds: Array) -> Array | None:
    """Row values whose weighted mean is the AUC and whose resampled mean varies as the AUC does (DeLong).

    More than two classes give the mean one-vs-rest AUC. Rows are compared only within their fold: across
    folds the maps differ, which would show a change in ranking that no single calibrator makes.
    """
    influence, total, mass = np.zeros(len(sample)), 0.0, 0.0
    for fold in range(int(folds.max()) + 1):
        rows = np.flatnonzero(folds == fold)
        y, weight = sample.y[rows], sample.weight[rows]
        present, share = np.unique(y), weight.sum()
        for k in [] if len(present) < 2 else [1] if sample.n_classes == 2 else present:
            positive = y == k
            level = np.unique(proba[rows, k], return_inverse=True)[1]
            below = {side: share_below(level, weight * (positive == side)) for side in (True, False)}
            placement = np.where(positive, below[False], 1 - below[True])
            auc = float(np.average(placement[positive], weights=weight[positive]))
            side_weight = np.where(positive, weight[positive].sum(), weight[~positive].sum())
            influence[rows] += share * (placement - auc) / side_weight
            total, mass = total + share * auc, mass + share
    return (total + influence * sample.weight.sum()) / mass if mass else None


def bin_cells(predicted: Array, weight: Array) -> Array:
    """One number for each class and bin."""
    return bin_of(predicted, weight, N_BINS, "equal_width") + N_BINS * np.arange(len(predicted))[:, None]

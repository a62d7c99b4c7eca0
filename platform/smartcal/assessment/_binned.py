"""The binned calibration error (ECE) of two models on the same rows, with intervals free of its noise."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from smartcal.assessment._outcomes import Outcomes
from smartcal.inputs import TINY, Array
from smartcal.metrics.arrays import N_BINS, bin_of
from smartcal.stats import Figure

_DRAWS = 1_000
# More units are dealt at random into this many bundles, which are as independent and cost less.
_MOST_UNITS = 2_000
_NEWTON_STEPS = 6
# The change that a perfect side implies is itself estimated from these rows, so it is widened by this factor.
_IMPLIED_MARGIN = 1.25
# Classes whose mean weights differ by this factor were weighted by class.
_UNEVEN = 1.5


def binned_names(outcomes: Outcomes) -> tuple[str, ...]:
    return ("confidence_ece", "ece") if outcomes.about is None else ("ece",)


class Bins(NamedTuple):
    """What an ECE compares. Each array is (classes, n), and ``cells`` has a number for each class and bin."""

    columns: Array
    cells: Array
    share: Array

    @classmethod
    def of(cls, name: str, outcomes: Outcomes) -> "Bins":
        every = name == "ece" and outcomes.about is None
        columns = np.arange(outcomes.sample.n_classes)[:, None] if every else outcomes.columns[None]
        share = outcomes.design.share / len(columns)
        bins = bin_of(np.take_along_axis(outcomes.proba.T, columns, 0), share, N_BINS, "equal_width")
        return cls(columns, bins + N_BINS * np.arange(len(columns))[:, None], share)

    def stated(self, proba: Array) -> Array:
        return np.take_along_axis(proba.T, self.columns, 0)

    def totals(self, values: Array) -> Array:
        return np.bincount(self.cells.ravel(), (values * self.share).ravel())

    def error(self, proba: Array, truth: Array) -> float:
        """The noise-free ECE of ``proba`` if the true probabilities are ``truth``."""
        return float(np.abs(self.totals(self.stated(proba) - self.stated(truth))).sum())


def binned_change(
    name: str, sides: Sequence[Outcomes], other_error: float, rng: np.random.Generator
) -> tuple[Figure, Figure, Figure]:
    """The ECE before and after, and the change. ``other_error`` is added to that of the second side."""
    design, members = sides[0].design, sides[0].sample.units
    n_units = min(members.max() + 1, _MOST_UNITS)
    units = (rng.permutation(members.max() + 1) % n_units)[members]
    share = design.noise_share
    if design.copies is not None:
        # Units with counts are not drawn at random, so without random signs a bundle's would add up.
        share = share * rng.choice([-1, 1], members.max() + 1)[members]
    # Both sides see the same draws of each unit's weight, so their errors pair up.
    widen = design.critical_value / design.normal_critical_value * np.sqrt(1 + 1 / design.freedom)
    multipliers = widen * rng.standard_normal((n_units, _DRAWS))
    bins = [Bins.of(name, side) for side in sides]
    (before, old), (after, new) = (
        _draws(*each, units, share, multipliers) for each in zip(bins, sides, strict=True)
    )
    new = new + rng.normal(0, other_error, _DRAWS)
    first, second = _spanning(before, old, 0, design.confidence), _spanning(after, new, 0, design.confidence)
    change, low, high = _spanning(after - before, new - old, -1, design.confidence)
    # Noise hides a change near 0. If a side may be perfect, cover the change that this implies.
    raw, calibrated = (side.proba for side in sides)
    margin = design.normal_critical_value * other_error
    # A base rate or a single score may be calibrated without being the truth.
    if sides[0].as_given and not first.low:
        high = max(high, _IMPLIED_MARGIN * bins[1].error(calibrated, raw) + margin)
    low = low if second.low else min(low, -_IMPLIED_MARGIN * bins[0].error(raw, calibrated) - margin)
    return first, second, Figure(change, low, high)


def _spanning(value: float, draws: Array, least: float, confidence: float) -> Figure:
    """The interval that holds that of each kind of draws."""
    low, high = np.quantile(draws, [(1 - confidence) / 2, (1 + confidence) / 2], axis=1).clip(least, 1)
    return Figure(value, min(float(low.min()), value), max(float(high.max()), value))


def _draws(
    bins: Bins, outcomes: Outcomes, units: Array, share: Array, multipliers: Array
) -> tuple[float, Array]:
    """The ECE, and (2, draws) plausible values of it without sampling noise.

    Noise only ever adds to a sum of absolute gaps, so plain resampled ECEs lie above the truth. Each draw
    instead scales the observed gaps until, with that draw's noise, they give the observed ECE. Near 0 such
    draws pile up and understate a difference, so centred plain ones are a second kind.
    """
    residuals = bins.stated(outcomes.proba) - (outcomes.sample.y == bins.columns)
    terms, filled = (
        (residuals * share).ravel() / len(residuals),
        np.flatnonzero(np.bincount(bins.cells.ravel())),
    )
    by_unit = sparse.csr_array((terms, (bins.cells.ravel(), np.tile(units, len(residuals)))))[filled]
    gaps = bins.totals(residuals)[filled, None]
    noise = by_unit @ multipliers - gaps * (np.bincount(units, share) @ multipliers)
    value, scale = float(np.abs(gaps).sum()), np.full(_DRAWS, 2.0)
    for _ in range(_NEWTON_STEPS):
        noisy = scale * gaps + noise
        slope = np.maximum((np.sign(noisy) * gaps).sum(axis=0), 1e-3 * value + TINY)
        scale = np.clip(scale - (np.abs(noisy).sum(axis=0) - value) / slope, 0, 10)
    resampled = np.abs(gaps + noise).sum(axis=0)
    return value, np.array([scale * value, value + resampled - resampled.mean()])


def error_if_calibrated(name: str, outcomes: Outcomes, rng: np.random.Generator) -> float:
    """The mean ECE when the labels are drawn from the probabilities themselves: what chance alone gives."""
    sample, bins = outcomes.sample, Bins.of(name, outcomes)
    stated, counts = bins.stated(outcomes.proba), np.bincount(sample.y, sample.counts, sample.n_classes)
    typical = sample.class_weight[counts > 0] / counts[counts > 0]
    if typical.max() > _UNEVEN * typical.min():
        # The weights go with the labels, so labels cannot be drawn anew. Each bin's gap is taken as normal.
        variances = bins.totals((stated - (sample.y == bins.columns)) ** 2 * bins.share / sample.row_counts)
        return float(np.sqrt(2 / np.pi * variances).sum())
    # The ECE is a sum over the classes, so its mean is the same if each class's outcomes are drawn apart.
    n_draws = int(np.clip(500_000 // stated.size, 3, 200))
    rows = sample.row_counts.astype(np.int64)
    gaps = (bins.totals(stated - rng.binomial(rows, stated.clip(0, 1)) / rows) for _ in range(n_draws))
    return float(np.mean([np.abs(each).sum() for each in gaps]))

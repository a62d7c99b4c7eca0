"""Observed against predicted rates within cells of rows, allowing for weights and groups."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from smartcal.inputs import Array, Sample


def stated_and_happened(y: Array, proba: Array) -> tuple[Array, Array]:
    """Per row, the probability of the second class of two, or of the top class, and whether it came true."""
    return (proba[:, 1], y == 1) if proba.shape[1] == 2 else (proba.max(axis=1), proba.argmax(axis=1) == y)


def squared_totals(cells: Array, values: Array, groups: Array | None, n_cells: int) -> Array:
    """Per cell, the sum over its groups of their squared totals. With no groups, each row is one."""
    if groups is None:
        return np.bincount(cells, values**2, n_cells)
    pairs, pair = np.unique(groups * n_cells + cells, return_inverse=True)
    return np.bincount(pairs % n_cells, np.bincount(pair, values) ** 2, n_cells)


@dataclass(frozen=True)
class Rates:
    """Per cell: the mean predicted probability, and the observed rate with its interval."""

    predicted: Array
    observed: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, sample: Sample, proba: Array, cells: Array, level: float) -> "Rates":
        """``cells`` counts from 0 without gaps. Each interval misses with probability ``level``.

        It is Clopper and Pearson's, on as many rows as the spread of the residuals is worth (Korn and
        Graubard), so it holds also for a cell with next to no events.
        """
        n_cells = int(cells.max()) + 1
        share = sample.weight / np.bincount(cells, sample.weight)[cells]
        stated, happened = stated_and_happened(sample.y, proba)
        predicted, observed = (np.bincount(cells, share * values).clip(0, 1) for values in (stated, happened))
        residual = happened - stated - (observed - predicted)[cells]
        variance = squared_totals(cells, share * residual, sample.groups, n_cells)
        units = 1 / squared_totals(cells, share, sample.groups, n_cells)
        # Where few events show the spread, this draws the count towards that of the units.
        prior = stats.norm.isf(level / 2) ** 2 / 4 / units
        n = (observed * (1 - observed) + prior) / (variance + prior / units)
        hits, misses = n * observed, n * (1 - observed)
        low = np.where(hits > 0, stats.beta.ppf(level / 2, np.maximum(hits, 1e-12), misses + 1), 0.0)
        high = np.where(misses > 0, stats.beta.isf(level / 2, hits + 1, np.maximum(misses, 1e-12)), 1.0)
        return cls(predicted, observed, low, high)

"""The variance that yes-or-no outcomes have at given probabilities, whatever the rows happen to show."""

import numpy as np

from smartcal.inputs import SMALLEST_PROBABILITY, Array, ranks
from smartcal.stats import Design

_BANDS = 30
# A band's own ratio of weights counts as much as all bands' when it has this many rows of each outcome.
_PRIOR_ROWS = 3


def variance_if_calibrated(design: Design, p: Array, y: Array, bands: Array | None = None) -> Array:
    """Of each weighted outcome. Weights may depend on the outcome, as when the common class was thinned."""
    p = np.clip(p, SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
    variance = design.share * design.row_share * p * (1 - p)
    if not design.weighted:
        return variance
    bands = (ranks(p, design.row_counts) * _BANDS).astype(np.intp) if bands is None else bands
    ratio = _weight_ratios(design, y, bands)[bands]
    return variance * (ratio * (1 - p) + p) / np.where(y > 0, ratio, 1)


def _weight_ratios(design: Design, y: Array, bands: Array) -> Array:
    """An event's weight over a non-event's, in each band of the score.

    Over all rows, weights that follow the score would pass for weights that follow the outcome.
    """
    sides = (y > 0, y <= 0)
    mass, squares, rows = (
        np.array([np.bincount(bands, values * side) for side in sides])
        for values in (design.share, design.share * design.row_share, design.row_counts * (design.share > 0))
    )
    if not (both := (mass > 0).all(axis=0)).any():
        return np.ones(mass.shape[1])
    yes, no = squares[:, both] / mass[:, both]
    own, evidence = np.ones(mass.shape[1]), rows.min(axis=0) * both
    own[both] = yes / no
    pooled = np.average(own, weights=evidence)
    return (evidence * own + _PRIOR_ROWS * pooled) / (evidence + _PRIOR_ROWS)


def may_hide_variance(design: Design, y: Array) -> bool:
    """Whether the weights differ within an outcome. Heavy rows with no event then show too little spread."""
    if not design.weighted:
        return False
    sides = (design.row_share[y == outcome] for outcome in range(int(y.max()) + 1))
    return any(len(side) and side.min() < (1 - 1e-9) * side.max() for side in sides)


def unseen_variance(design: Design, truth: Array, y: Array) -> Array:
    """The variance that each weighted outcome has, less what it shows."""
    return variance_if_calibrated(design, truth, y) - design.share * design.row_share * (y - truth) ** 2


def unseen_error(design: Design, swing: Array | float, truth: Array, y: Array) -> float:
    """What the rows fail to show of the standard error of the mean of ``swing`` times the outcome."""
    if not may_hide_variance(design, y):
        return 0.0
    return float(np.sqrt(max(np.sum(swing**2 * unseen_variance(design, truth, y)), 0)))

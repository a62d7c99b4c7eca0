"""The rows behind a guarantee: apart from every fit, independent, and of equal weight."""

import numpy as np

from smartcal.inputs import Array, Sample


def heaviest_unit(units: Array, weight: Array) -> float:
    """The weight of the heaviest group or, without groups, row."""
    return float(np.bincount(units, weight).max(initial=0.0))


def independent_rows(sample: Sample, weight: Array, heaviest: float, rng: np.random.Generator) -> Array:
    """Positions of rows that are independent draws from the population that the weights describe.

    Each row gets an interval of [0, ``heaviest``) as long as its weight, and a group's rows lie end to end.
    One uniform draw for each group picks the row that it falls on, if any. This is rejection sampling.
    """
    units = sample.units
    if sample.groups is None:
        return np.flatnonzero(rng.random(len(sample)) * heaviest < weight)
    order, totals = np.argsort(units, kind="stable"), np.bincount(units, weight)
    draws = rng.random(len(totals)) * heaviest
    hits = (np.cumsum(totals) - totals + draws)[draws < totals]
    return order[np.minimum(np.searchsorted(np.cumsum(weight[order]), hits, side="right"), len(order) - 1)]

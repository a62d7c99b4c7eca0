"""The rows behind a guarantee: apart from every fit, independent, and of equal weight."""

import numpy as np

from smartcal.errors import InputError
from smartcal.inputs import Array, Sample


def split(sample: Sample, share: float, rng: np.random.Generator) -> tuple[Sample, Sample]:
    """The rows to fit on, and ``share`` of the rows or groups, drawn without a look at them."""
    units = _units(sample)
    count = units.max() + 1
    if count < 2:
        what = "row" if sample.groups is None else "group"
        raise InputError(f"There is only one {what}, and a guarantee needs some that fit nothing. Give more.")
    held = rng.permutation(count)[units] < np.clip(round(share * count), 1, count - 1)
    return sample.take(~held), sample.take(held)


def heaviest_unit(sample: Sample, weight: Array) -> float:
    return float(np.bincount(_units(sample), weight).max())


def independent_rows(sample: Sample, weight: Array, heaviest: float, rng: np.random.Generator) -> Array:
    """Positions of rows that are independent draws from the population that the weights describe.

    Each row gets a stretch of [0, ``heaviest``) as long as its weight, and a group's rows lie end to end.
    One uniform draw for each group picks the row that it falls on, if any. This is rejection sampling.
    """
    units = _units(sample)
    if sample.groups is None:
        return np.flatnonzero(rng.random(len(sample)) * heaviest < weight)
    order, totals = np.argsort(units, kind="stable"), np.bincount(units, weight)
    draws = rng.random(len(totals)) * heaviest
    hits = (np.cumsum(totals) - totals + draws)[draws < totals]
    return order[np.minimum(np.searchsorted(np.cumsum(weight[order]), hits, side="right"), len(order) - 1)]


def _units(sample: Sample) -> Array:
    return np.arange(len(sample)) if sample.groups is None else np.unique_inverse(sample.groups)[1]

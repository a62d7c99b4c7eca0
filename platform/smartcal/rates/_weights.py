"""What a row weighs in the population, and what a labelled one weighs for how it was chosen."""

from typing import Any

import numpy as np
from scipy.special import chdtrc

from smartcal.errors import InputError
from smartcal.inputs import TINY, Array, as_floats, as_pandas, chosen_weights, ranks, read_weight, were_chosen
from smartcal.rates._rows import PartlyLabelled

_CLEAR_P = 0.001


def read_weights(given: Any, rows: PartlyLabelled, y: Any, which: int) -> tuple[Array, Array]:
    """For each single row of the sample: its weight as given, and its weight in the population."""
    positions, even = np.asarray(rows.sample.positions), np.ones(len(rows.sample))
    if (weight := chosen_weights(given, y)) is not None:
        return np.where(rows.labelled, weight[positions], 1.0), even
    n_given, given = len(y), as_pandas(given)
    others = ~np.isin(np.arange(n_given), positions[rows.labelled])
    if given is None and were_chosen(~others):
        raise InputError(
            "choose_rows chose the labelled rows, so without its weights they misstate the rate. Pass its "
            "result as sample_weight=. The same call gives the same result again."
        )
    given = np.ones(n_given) if given is None else as_floats(given, "sample_weight")
    if given.shape == others.shape and (np.isnan(given[others]).all() or not given[others].any()):
        weight = read_weight(np.where(others, 1.0, given), n_given)[positions]
        return weight, weight if rows.labelled.all() else even
    weight = read_weight(given, n_given)[positions]
    return weight, _own_weights(weight, rows.sample.row_counts, rows.labelled, rows.strata(which))


def _own_weights(weight: Array, counts: Array, labelled: Array, strata: Array) -> Array:
    """A labelled row's weight may also tell how it was chosen, so it takes its stratum's usual one.

    Where few rows are left to show that, it keeps its own, less any part that the choice had in it.
    """
    known, left, total = (
        np.bincount(strata, counts * each) for each in (labelled, ~labelled, ~labelled * weight)
    )
    own = weight
    if _weighs_the_choice(weight, counts, labelled, strata):
        if not np.ptp(weight[~labelled]):
            return (weight > 0).astype(float)
        own = weight * (known / (known + left) / np.average(labelled, weights=counts))[strata]
    usual = (total / np.maximum(left, 1))[strata] * (weight > 0)
    return np.where(labelled, np.where((left >= known)[strata], usual, own), weight)


def _weighs_the_choice(weight: Array, counts: Array, labelled: Array, strata: Array) -> bool:
    """Whether the labelled rows' weights rank clearly unlike the others' in the same strata."""
    sizes = np.maximum(np.bincount(strata, counts), 1)
    rank, mark = (
        each - (np.bincount(strata, counts * each) / sizes)[strata]
        for each in (ranks(weight, counts), labelled)
    )
    both, of_rank, of_mark = (np.bincount(strata, counts * each) for each in (rank * mark, rank**2, mark**2))
    telling = (of_rank > 1e-18) & (of_mark > 0)
    statistic = ((sizes - 1) * both**2 / (of_rank * of_mark + TINY))[telling].sum()
    return bool(telling.any() and chdtrc(telling.sum(), statistic) < _CLEAR_P)

"""Whether each column of multi-label scores belongs to the label that it was paired with."""

from collections.abc import Sequence

import numpy as np

from smartcal.doubts._doubt import Doubt
from smartcal.doubts._signal import MOST_MATCHED, cycles
from smartcal.inputs import Array, listing

_CELLS, _LEAST_ROWS = 2_000_000, 2_000
# Standard errors by which a cycle of other pairings must win. Related labels come close without being wrong.
_CLEAR_Z = 4.0
_LEAST_RATIO = 1.5


def doubts_about_labels(
    scores: Array, outcomes: Array, labels: Sequence[str], *, named: bool
) -> tuple[Doubt, ...]:
    """The doubt that the columns of multi-label scores are in another order than the labels.

    ``scores`` and ``outcomes`` are (n, L), paired in order. ``named`` says that their names paired them.
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.stats import rankdata

    n_rows, n_labels = scores.shape
    if n_labels > MOST_MATCHED:
        return ()
    # Rows with a rare label are kept first. Both sides of each pairing see the same rows.
    rarity = 1 / np.maximum(np.count_nonzero(outcomes == 1, axis=0), 1)
    chance = np.einsum("nl,l->n", outcomes == 1, rarity) + 1 / n_rows
    chance /= np.random.default_rng(0).exponential(size=n_rows)
    rows = np.argsort(-chance)[: max(_CELLS // n_labels, _LEAST_ROWS)]
    ranks, known = rankdata(scores[rows], axis=0), ~np.isnan(outcomes[rows])
    ranks = (ranks - ranks.mean(axis=0)) / (ranks.std(axis=0) + 1e-12)
    happened = outcomes[rows] == 1
    centred = (happened - happened.sum(axis=0) / np.maximum(known.sum(axis=0), 1)) * known
    z = ranks.T @ centred / (np.sqrt(np.sum(centred**2, axis=0)) + 1e-12)
    proposed = linear_sum_assignment(z, maximize=True)[1]
    moved = []
    for cycle in cycles(proposed):
        own, other = z[cycle, cycle].sum(), z[cycle, proposed[cycle]].sum()
        by_chance = np.sqrt(2 * len(cycle) * np.log(n_labels))
        if (other - own) / np.sqrt(2 * len(cycle)) > max(_CLEAR_Z, by_chance) and other > _LEAST_RATIO * own:
            moved += cycle
    if not moved:
        return ()
    return (
        Doubt(
            "other class order",
            f"The scores taken for {listing([labels[k] for k in sorted(moved)], 5)} fit other labels far "
            "better than their own.",
            "The score columns are probably in another order than the labels.",
            "columns named after their labels, or put in one order",
            "--scores",
            settled=named,
        ),
    )

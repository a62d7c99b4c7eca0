"""Whether each column of multi-label scores belongs to the label that it was paired with."""

from collections.abc import Sequence

import numpy as np

from smartcal.doubts._doubt import Doubt
from smartcal.inputs import Array, listing, row_blocks
from smartcal.metrics.ranking import MOST_MATCHED, OWN_SEED, centred_ranks, cycles

_CELLS, _LEAST_ROWS = 2_000_000, 2_000
# Standard errors by which a cycle of other pairings must win. Related labels come close without being wrong.
_CLEAR_Z = 4.0
_LEAST_RATIO = 1.5


def misplaced_labels(scores: Array, outcomes: Array, labels: Sequence[str], *, settled: bool) -> Doubt | None:
    """The doubt that columns of (n, L) scores belong to other labels, or to their own labels' absence."""
    from scipy.optimize import linear_sum_assignment

    n_rows, n_labels = scores.shape
    if n_labels > MOST_MATCHED:
        return None
    # Rows with a rare label are kept first. Both sides of each pairing see the same rows.
    rarity = 1 / np.maximum(np.count_nonzero(outcomes == 1, axis=0), 1)
    chance = np.einsum("nl,l->n", outcomes == 1, rarity) + 1 / n_rows
    chance /= np.random.default_rng(OWN_SEED).exponential(size=n_rows)
    rows = np.argsort(-chance)[: max(_CELLS // n_labels, _LEAST_ROWS)]
    outcomes = outcomes[rows]
    known, happened = ~np.isnan(outcomes), outcomes == 1
    centred = (happened - happened.sum(axis=0) / np.maximum(known.sum(axis=0), 1)) * known
    columns, share = scores[rows].T, np.full(len(rows), 1 / len(rows))
    ranks = np.empty(columns.shape)
    for some in row_blocks(n_labels, len(rows), min_rows=1):
        ranks[some] = centred_ranks(np.ascontiguousarray(columns[some]), share)
    spread = np.sqrt(np.vecdot(ranks, ranks) / len(rows))[:, None] + 1e-6
    z = ranks @ centred / spread / (np.sqrt(np.einsum("nl,nl->l", centred, centred)) + 1e-12)
    proposed = linear_sum_assignment(z, maximize=True)[1]
    moved = []
    for cycle in cycles(proposed):
        own, other = z[cycle, cycle].sum(), z[cycle, proposed[cycle]].sum()
        by_chance = np.sqrt(2 * len(cycle) * np.log(n_labels))
        if (other - own) / np.sqrt(2 * len(cycle)) > max(_CLEAR_Z, by_chance) and other > _LEAST_RATIO * own:
            moved += cycle
    if moved:
        return Doubt(
            "other class order",
            f"The scores taken for {listing([labels[k] for k in sorted(moved)], 5)} fit other labels far "
            "better than their own.",
            "The score columns are probably in a different order from the labels.",
            "score columns that are named after their own labels, or are in the labels' order",
            "--scores",
            settled,
        )
    if falling := np.flatnonzero(z.diagonal() < -_CLEAR_Z).tolist():
        return Doubt(
            "reversed",
            f"The scores for {listing([labels[k] for k in falling], 5)} are clearly lower in the rows that "
            "have the label.",
            "They are probably the probability that the label is absent, or its 0 and 1 are swapped.",
            "scores that are high when the label is present",
            "",
            settled,
        )
    return None

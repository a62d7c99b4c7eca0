"""Seeded splits of a sample that keep the class shares and never cut a group."""

import numpy as np

from smartcal.inputs._sample import Array, Sample


def assign_folds(sample: Sample, n_folds: int, seed: int) -> Array:
    """Each row's fold, from 0. There are fewer folds than asked if there are fewer rows or groups.

    Rows of weight 0 change nothing for the others, and belong to fold 0.
    """
    rng = np.random.default_rng(seed)
    present = np.flatnonzero(sample.weight > 0)
    y = sample.y[present]
    folds = np.zeros(len(sample), dtype=np.intp)
    if sample.groups is None:
        order = np.lexsort((rng.random(len(y)), y))
        folds[present[order]] = np.arange(len(y)) % n_folds
        return folds
    names, groups = np.unique(sample.groups[present], return_inverse=True)
    sizes = np.bincount(groups)
    # A group counts for its rarest class, which is the one that most needs spreading.
    by_rarity = np.argsort(np.argsort(np.bincount(y), kind="stable"))
    rarest = np.full(len(names), len(by_rarity))
    np.minimum.at(rarest, groups, by_rarity[y])
    order = np.lexsort((rng.random(len(names)), -sizes, rarest))
    # Dealing back and forth evens out the folds' sizes.
    lap, seat = np.divmod(np.arange(len(names)), n_folds)
    fold_of_group = np.zeros(sample.groups.max() + 1, dtype=np.intp)
    fold_of_group[names[order]] = np.where(lap % 2, n_folds - 1 - seat, seat)
    return fold_of_group[sample.groups]


def subsample(sample: Sample, n_rows: int, seed: int) -> Sample:
    """At most ``n_rows`` rows drawn at random from those that weigh anything."""
    present = np.flatnonzero(sample.weight > 0)
    if len(present) > n_rows:
        present = np.sort(np.random.default_rng(seed).choice(present, n_rows, replace=False))
    return sample if len(present) == len(sample) else sample.take(present)

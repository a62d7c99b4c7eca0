"""Seeded splits of a sample that keep the class shares and never cut a group."""

import numpy as np

from smartcal.errors import InputError
from smartcal.inputs._arrays import Array
from smartcal.inputs._sample import Sample

# This share of a subsample is set aside for the classes in equal parts.
_RESERVED_SHARE = 0.2


def assign_folds(sample: Sample, n_folds: int, seed: int) -> Array:
    """Each row's fold, from 0. There are fewer folds than asked if there are fewer rows or groups.

    Rows of weight 0 change nothing for the others, and belong to fold 0.
    """
    rng = np.random.default_rng(seed)
    present = np.flatnonzero(sample.weight > 0)
    y = sample.strata[present]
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


def later_folds(sample: Sample, n_folds: int, share: float) -> Array:
    """Folds in order of time, of the latest ``share`` of the weight. The rows before them get -1.

    A fold is for judging a fit on all earlier rows. Rows of one moment stay together, so there may be fewer.
    """
    assert sample.time is not None
    moments = np.unique_inverse(sample.time)[1]
    weight = np.bincount(moments, sample.weight) / sample.total_weight
    place = ((np.cumsum(weight) - weight / 2 - (1 - share)) / share * n_folds // 1).clip(-1, n_folds - 1)
    first, last = np.flatnonzero(weight)[[0, -1]]
    place[last:], place[: first + 1] = max(place[last], 0), -1
    return np.unique_inverse(place)[1][moments] - 1


def hold_out(
    sample: Sample, share: float, stratified: bool, rng: np.random.Generator
) -> tuple[Sample, Sample]:
    """The rows to fit on, and ``share`` of the rows or groups that are kept from the fit.

    ``stratified`` fixes the class counts, which only a guarantee that goes by class allows.
    """
    units = sample.units
    count = units.max() + 1
    if count < 2:
        what = "row" if sample.groups is None else "group"
        raise InputError(
            f"There is only one {what}, and a guarantee needs some that are not fitted. Give more."
        )
    strata = sample.strata if stratified and sample.groups is None else np.zeros(count)
    order = np.lexsort((rng.random(count), strata))
    taken = np.clip(round(share * count), 1, count - 1)
    chosen = np.empty(count, dtype=bool)
    chosen[order] = np.diff(np.arange(count + 1) * taken // count)
    return sample.take(~chosen[units]), sample.take(chosen[units])


def subsample(sample: Sample, n_rows: int, seed: int) -> Sample:
    """At most ``n_rows`` rows drawn at random, weighted so that each class keeps its share of the weight.

    Rare classes are drawn more often, and whole if they are few enough; their rows keep their weights.
    """
    if np.count_nonzero(sample.weight) <= n_rows:
        return sample.present()
    rows, weight = draw_rows(sample.strata, sample.weight, n_rows, seed)
    return sample.take(rows).with_weight(weight)


def draw_rows(y: Array, weight: Array, n_rows: int, seed: int) -> tuple[Array, Array]:
    """The positions and the weights of `subsample`'s rows."""
    present = np.flatnonzero(weight > 0)
    if len(present) <= n_rows:
        return present, weight[present]
    rng, labels = np.random.default_rng(seed), y[present]
    counts = np.bincount(labels)
    quotas = _quotas(counts, n_rows)
    # NumPy sorts 16-bit keys in linear time.
    by_class = present[np.argsort(labels.astype(np.min_scalar_type(len(counts))), kind="stable")]
    starts = np.cumsum(counts) - counts
    drawn = [
        start + rng.choice(count, quota, replace=False)
        for start, count, quota in zip(starts, counts, quotas, strict=True)
    ]
    rows = np.sort(by_class[np.concatenate(drawn)])
    kept = np.bincount(y[rows], weight[rows], len(counts))
    factor = np.bincount(labels, weight[present])[y[rows]] / kept[y[rows]]
    return rows, weight[rows] * (factor / factor.min())


def _quotas(counts: Array, n_rows: int) -> Array:
    """How many rows to draw of each class: its proportion, but no fewer than its reserved part."""
    least = np.minimum(counts, max(int(_RESERVED_SHARE * n_rows / np.count_nonzero(counts)), 1))
    rare = counts * (n_rows / counts.sum()) <= least
    if rare.all():
        return least
    rate = max(n_rows - least[rare].sum(), 0) / counts[~rare].sum()
    return np.where(rare, least, np.maximum((counts * rate).astype(np.intp), 1))

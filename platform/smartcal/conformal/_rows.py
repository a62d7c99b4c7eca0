"""Which rows may set a threshold: the guarantee needs them unweighted, unfitted and numerous enough."""

import warnings

import numpy as np

from smartcal.conformal._scores import SetRule, rows_needed
from smartcal.errors import InputError, SmartCalWarning
from smartcal.inputs import Array, Sample, Segmentation, listing, row_blocks

_CLASSES_NAMED = 10


def blocks(rows: int, n_classes: int) -> list[slice]:
    return row_blocks(rows, n_classes, min_rows=32)


def without_weights(sample: Sample) -> Sample:
    """The rows that weigh anything, provided that they all weigh the same."""
    present = sample.weight > 0
    lightest, heaviest = sample.weight[present].min(), sample.weight.max()
    if lightest < heaviest:
        raise InputError(
            f"sample_weight ranges from {lightest:g} to {heaviest:g}, and unequal weights void the coverage "
            "guarantee. Leave it out, or fit a weighted calibrator on other rows and pass it as "
            "calibrator=FrozenEstimator(fitted)."
        )
    kept = sample if present.all() else sample.take(present)
    return Sample(kept.scores, kept.y, np.ones(len(kept)), kept.groups)


def split_rows(
    sample: Sample, share: float, stratified: bool, rng: np.random.Generator
) -> tuple[Sample, Sample]:
    """Rows for the calibrator, and about ``share`` of them for the threshold; groups stay whole."""
    units = np.arange(len(sample)) if sample.groups is None else np.unique_inverse(sample.groups)[1]
    count = units.max() + 1
    if count < 2:
        what = "row" if sample.groups is None else "group"
        raise InputError(
            f"There is one {what}, and the calibrator and the threshold need separate ones. "
            "Give more, or pass calibrator=None."
        )
    # Fixing the class counts would make the rows unlike a random draw, which only thresholds that go by
    # class allow.
    strata = sample.y if stratified and sample.groups is None else np.zeros(count)
    order = np.lexsort((rng.random(count), strata))
    taken = np.clip(round(share * count), 1, count - 1)
    chosen = np.empty(count, dtype=bool)
    chosen[order] = np.diff(np.arange(count + 1) * taken // count)
    return sample.take(~chosen[units]), sample.take(chosen[units])


def warn_of_too_few(y: Array, classes: Array, rule: SetRule, share: float) -> None:
    """``y`` holds the threshold's rows, which are ``share`` of those given."""
    needed, counts = rows_needed(rule.alpha), np.bincount(y, minlength=len(classes))
    short = np.flatnonzero(counts < needed)
    in_all = "" if share == 1 else f" ({int(np.ceil(needed / share))} given to fit)"
    if len(y) < needed and not rule.per_class:
        problem = f"the threshold{in_all}, but there are {len(y)}: every set will hold every label"
    elif rule.per_class and len(short):
        named = ", ".join(f"{classes.tolist()[k]!r} has {counts[k]}" for k in short[:_CLASSES_NAMED])
        more = f", and {len(short) - _CLASSES_NAMED} more fall short" if len(short) > _CLASSES_NAMED else ""
        problem = f"each class's threshold{in_all}, but {named}{more}: every set will hold these labels"
    else:
        return
    warnings.warn(
        f"alpha={rule.alpha:g} needs at least {needed} rows for {problem}. Add rows or raise alpha.",
        SmartCalWarning,
        stacklevel=3,
    )


def warn_of_classes_in_every_set(thresholds: Array, classes: Array, alpha: float, stacklevel: int) -> None:
    """Under a base rate, one row of a class must not stand for more than ``alpha`` of the population."""
    if len(short := classes[thresholds == 0]):
        warnings.warn(
            f"At this base rate alpha={alpha:g} needs more threshold rows of {listing(short.tolist())}: "
            "every set will hold these labels. Add rows or raise alpha.",
            SmartCalWarning,
            stacklevel=stacklevel + 1,
        )


def warn_of_small_segments(
    tables: list[Array], overall: Array, segmentation: Segmentation, rule: SetRule
) -> None:
    """Name the segments where a label is in every set, although it is not so overall."""
    short = [
        f"{column.name}={column.level_names[level]}"
        for column, table in zip(segmentation.columns, tables, strict=True)
        for level in np.flatnonzero(((table[:-1] == 0) & (overall[: table.shape[1]] > 0)).any(axis=1))
    ]
    if short:
        warnings.warn(
            f"alpha={rule.alpha:g} needs at least {rows_needed(rule.alpha)} rows for each threshold, and "
            f"{len(short)} segments have too few ({listing(short)}): their sets will be full, or nearly. "
            "Join small segments, or pass per_segment=False.",
            SmartCalWarning,
            stacklevel=3,
        )

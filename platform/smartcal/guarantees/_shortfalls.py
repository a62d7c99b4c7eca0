"""Says where sets have too few rows for their threshold, and so hold a label always."""

import numpy as np

from smartcal.guarantees._conformity import SetRule, rows_needed
from smartcal.inputs import Array, Segmentation, listing

_CLASSES_NAMED = 10


def too_few_rows(y: Array, classes: Array, rule: SetRule, share: float) -> list[str]:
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
        return []
    return [f"alpha={rule.alpha:g} needs at least {needed} rows for {problem}. Add rows or raise alpha."]


def classes_in_every_set(thresholds: Array, classes: Array, rule: SetRule) -> list[str]:
    """Under a base rate, one row of a class must not stand for more than alpha of the population."""
    if rule.per_class or not len(short := classes[thresholds == 0]):
        return []
    return [
        f"At this base rate alpha={rule.alpha:g} needs more threshold rows of {listing(short.tolist())}: "
        "every set will hold these labels. Add rows or raise alpha."
    ]


def small_segments(
    tables: list[Array], overall: Array, segmentation: Segmentation, rule: SetRule
) -> list[str]:
    """Names the segments where a label is in every set, although it is not so overall."""
    short = [
        f"{column.name}={column.level_names[level]}"
        for column, table in zip(segmentation.columns, tables, strict=True)
        for level in np.flatnonzero(((table[:-1] == 0) & (overall[: table.shape[1]] > 0)).any(axis=1))
    ]
    if not short:
        return []
    return [
        f"alpha={rule.alpha:g} needs at least {rows_needed(rule.alpha)} rows for each threshold, and "
        f"{len(short)} segments have too few ({listing(short)}): their sets will be full, or nearly. "
        "Join small segments, or pass per_segment=False."
    ]

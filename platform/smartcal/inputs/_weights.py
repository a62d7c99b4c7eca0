"""What each row stands for: a relative weight, and a count of independent rows."""

import numbers
from typing import Any

import numpy as np

from smartcal.errors import InputError
from smartcal.inputs._arrays import TINY, Array, RowError, as_column, as_floats, first_row

# Counts are turned into repeated rows, up to this many rows and this many scores.
_MOST_ROWS, _MOST_CELLS = 2_000_000, 20_000_000


def read_weight(sample_weight: Any, n_rows: int, counts: Any = None) -> Array:
    """Each row's weight times its count, which is all that a mean needs."""
    weight = (
        np.ones(n_rows) if sample_weight is None else _read_amounts(sample_weight, "sample_weight", n_rows)
    )
    if counts is not None:
        weight = weight * read_counts(counts, n_rows)
    if not weight.any():
        name = "sample_weight" if counts is None else "count" if sample_weight is None else "weight or count"
        raise InputError(f"Every {name} is zero; at least one row must weigh something.")
    return weight


def read_counts(counts: Any, n_rows: int) -> Array:
    """Whole numbers, as floats. One number stands for every row's."""
    given = np.full(n_rows, counts) if isinstance(counts, numbers.Real) else counts
    values = _read_amounts(given, "counts", n_rows)
    if (fraction := values % 1 > 0).any():
        row = first_row(fraction)
        remedy = "Pass relative weights as sample_weight=."
        raise RowError("counts must be whole numbers, but ", row, f" holds {values[row]:g}. {remedy}")
    return values


def _read_amounts(given: Any, name: str, n_rows: int) -> Array:
    values = as_column(as_floats(given, name), name, n_rows)
    if (bad := ~((values >= 0) & (values < 1e100))).any():
        row = first_row(bad)
        raise RowError(f"{name} must be finite and not negative, but ", row, f" holds {values[row]:g}.")
    return np.ascontiguousarray(values)


def copies_of(counts: Array, strata: Array, n_columns: int) -> Array:
    """How often to repeat each row: its count, or past the limits a part of it. Rare strata stay whole."""
    most = min(_MOST_ROWS, _MOST_CELLS // n_columns)
    if counts.sum() <= most:
        return counts.astype(np.intp)
    totals = np.bincount(strata, counts)
    rate = np.minimum(most / np.count_nonzero(totals) / np.maximum(totals, 1), 1)
    return np.ceil(counts * rate[strata]).astype(np.intp)


def as_evidence(weight: Array, y: Array | None = None) -> Array:
    """The weights, scaled so that their sum is the number of unweighted rows that would tell as much.

    The scale is the information of a weighted fit over the variance of its gradient. The rows of rare
    classes hold most of both, so heavy weights on a common class, as after downsampling, do not hide them.
    """
    if not weight.any():
        return weight
    weight = weight / weight.max()
    if ((weight == 1) | (weight == 0)).all():
        return weight
    informative = weight
    if y is not None:
        informative = weight * (1.0 + 1e-9 - np.bincount(y, weight) / weight.sum())[y] ** 2
    return weight * (informative.sum() / max(informative @ weight, TINY))

"""Every kind of frame and column becomes its pandas equivalent, so that all behave alike from here on."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from smartcal.errors import InputError


def as_pandas(values: Any) -> Any:
    """A polars or Arrow frame or column as a pandas one. Lists, arrays and tensors stay as they are.

    Records become a frame: a struct column, a list of dicts or a structured array. So does a dict of columns.
    """
    if isinstance(values, Mapping):
        # Without their indexes, so that rows are paired by position.
        return _frame({name: getattr(as_pandas(column), "array", column) for name, column in values.items()})
    if type(values).__module__.startswith(("polars", "pyarrow")) and hasattr(values, "to_pandas"):
        # As floats, long codes beside a null would be rounded.
        values = values.to_pandas(integer_object_nulls=True)
    if isinstance(values, np.ndarray) and values.dtype.names:
        return _frame(values)
    column = values.iloc[:, 0] if isinstance(values, pd.DataFrame) and values.shape[1:] == (1,) else values
    if isinstance(first_cell(column), Mapping):
        return _frame([cell if isinstance(cell, Mapping) else {} for cell in column])
    return values


def first_cell(column: Any) -> Any:
    """The first value that is not None, of a list or of one column."""
    if isinstance(column, list | tuple) or getattr(column, "ndim", None) == 1:
        return next((cell for cell in column if cell is not None), None)
    return None


def _frame(data: Any) -> Any:
    try:
        return pd.DataFrame(data)
    except ValueError as error:
        raise InputError(f"Each named column needs one value for each row: {error}.") from error


def is_numbered(index: Any) -> bool:
    """Whether a pandas index only counts its entries. One that counts down was put in another order."""
    return isinstance(index, pd.RangeIndex) and index.step > 0


def column_names(values: Any) -> tuple[str, ...] | None:
    """A frame's column names or a series' name; None for an array, or columns that are only numbered."""
    values = as_pandas(values)
    if isinstance(values, pd.Series):
        named = isinstance(values.name, str) and values.name and np.ndim(first_cell(values)) == 0
        return (values.name,) if named else None
    if not isinstance(values, pd.DataFrame) or is_numbered(values.columns):
        return None
    names = _distinct_names(values)
    # These are what polars calls the columns of an array.
    numbered = all(name == f"column_{k}" for k, name in enumerate(names))
    lists = len(names) == 1 and np.ndim(first_cell(values.iloc[:, 0])) > 0
    return None if numbered or lists else names


def named_columns(values: Any) -> dict[str, Any] | None:
    """The columns of any frame, struct column, list of dicts or dict, by name. None for anything else.

    A frame's columns are pandas Series. A dict's values stay as they are, and may be matrices.
    """
    if not isinstance(values, Mapping):
        values = as_pandas(values)
        if not isinstance(values, pd.DataFrame) or is_numbered(values.columns):
            return None
    return dict(zip(_distinct_names(values), (column for _, column in values.items()), strict=True))


def _distinct_names(keys: Any) -> tuple[str, ...]:
    names = tuple(map(str, keys))
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"Each column needs a name of its own, but {twice!r} stands twice.")
    return names


def take_rows(values: Any, rows: Any) -> Any:
    """The rows at these positions of a list, an array, a frame or a dict of columns. None stays None."""
    if values is None:
        return None
    if isinstance(values, Mapping):
        return {name: take_rows(column, rows) for name, column in values.items()}
    if isinstance(values, list | tuple):
        return [values[row] for row in rows]
    values = as_pandas(values)
    if hasattr(values, "iloc"):
        return values.iloc[rows]
    if hasattr(values, "tocsr"):
        return values.tocsr()[rows]
    return (values if hasattr(values, "shape") else np.asarray(values))[rows]

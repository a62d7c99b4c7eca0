"""The columns and the cells of a ``segments`` argument, whatever holds them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from smartcal.errors import InputError
from smartcal.inputs._arrays import Array, as_array, listing
from smartcal.inputs._frames import as_pandas
from smartcal.inputs._levels import level_key, plain_value

#: One column, a matrix or frame of several, or columns by name.
Segments = ArrayLike | Mapping[str, ArrayLike]

# A number with a leading zero is a code.
_AMOUNT = re.compile(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[+-]?\d+)?|[+-]?inf", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Cells:
    """One column as given. Row i holds ``distinct[positions[i]]``."""

    distinct: Array
    positions: Array
    #: Whether the column's type says that it holds categories.
    categorical: bool

    @classmethod
    def of(cls, name: str, column: Any, n_rows: int) -> "Cells":
        column = as_pandas(column)
        array = _as_given(column)
        if array.shape != (n_rows,):
            raise InputError(
                f"The segment column {name!r} has shape {array.shape} but the scores have {n_rows} rows; "
                f"expected shape ({n_rows},)."
            )
        categorical = getattr(getattr(column, "dtype", None), "name", None) == "category"
        if array.dtype.kind != "O":
            return cls(*np.unique(array, return_inverse=True), categorical)
        seen: dict[Any, int] = {}
        try:
            positions = np.array([seen.setdefault(cell, len(seen)) for cell in array.tolist()])
        except TypeError as error:
            raise InputError(
                f"The segment column {name!r} must hold one plain value for each row: {error}."
            ) from error
        return cls(np.fromiter(seen, dtype=object), positions, categorical)

    @cached_property
    def values(self) -> list[Any]:
        """``distinct`` as plain values, where a missing one is None."""
        distinct = self.distinct
        # NumPy's own scalars keep a date a date, and a float32 0.1 as it was written.
        return [
            plain_value(value) for value in (distinct if distinct.dtype.kind in "fmM" else distinct.tolist())
        ]

    @cached_property
    def amounts(self) -> Array | None:
        """``distinct`` as floats, if each is missing or a number. Numbers as text count too."""
        if self.distinct.dtype.kind in "iuf":
            return self.distinct.astype(np.float64)
        texts = ["nan" if value is None else str(value) for value in self.values]
        are_numbers = all(text == "nan" or _AMOUNT.fullmatch(text) for text in texts)
        return np.array(texts, dtype=np.float64) if are_numbers else None


def _as_given(values: Any) -> Array:
    """An array in which no long whole number has been rounded to a float, as a gap beside it would cause."""
    array = as_array(values, "segments")
    if array.dtype.kind == "f" and (np.abs(array) >= np.float64(2**53)).any():
        return np.asarray(values.astype(object) if hasattr(values, "iloc") else values, dtype=object)
    return array


def default_name(position: int, among: int) -> str:
    """What a column without a name is called."""
    return "segment" if among == 1 else f"segment_{position}"


def is_default_name(name: str) -> bool:
    return bool(re.fullmatch(r"segment(_\d+)?", name))


def given_columns(segments: Any) -> tuple[dict[str, Any], bool]:
    """The columns by name, and whether they are to be matched by those names."""
    if not isinstance(segments, Mapping):
        segments = as_pandas(segments)
    if isinstance(segments, Mapping) or (hasattr(segments, "iloc") and segments.ndim == 2):
        keys = list(segments)
        columns = {str(key): segments[key] for key in keys}
        if len(columns) < len(keys):
            raise InputError(f"Each segment column needs a name of its own; got {listing(keys)}.")
        return columns, type(getattr(segments, "columns", None)).__name__ != "RangeIndex"
    matrix = _as_given(segments)
    if matrix.ndim == 1:
        name = getattr(segments, "name", None)
        return {name if isinstance(name, str) and name else "segment": segments}, False
    if matrix.ndim > 2:
        raise InputError(f"segments must have shape (n,) or (n, columns); got {matrix.shape}.")
    return {default_name(c, matrix.shape[1]): column for c, column in enumerate(matrix.T)}, False


def plain_segments(segments: Segments, n_rows: int) -> dict[str, list[Any]] | list[Any]:
    """Segments as JSON values that are read as the original is: columns by name, or else rows."""
    given, named = given_columns(segments)
    columns = {}
    for name, column in given.items():
        cells = Cells.of(name, column, n_rows)
        values = [level_key(v) if v in (np.inf, -np.inf) else v for v in cells.values]
        columns[name] = [values[position] for position in cells.positions]
    if named or getattr(segments, "name", None) in columns:
        return columns
    rows = list(map(list, zip(*columns.values(), strict=True)))
    return [row[0] for row in rows] if len(columns) == 1 else rows

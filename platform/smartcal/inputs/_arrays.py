"""Turns lists, frames and tensors into arrays."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smartcal.errors import InputError
from smartcal.inputs._frames import as_pandas

Array = NDArray[Any]

#: Keeps a divisor or a logarithm's argument above 0, and changes no ordinary number.
TINY = 1e-300

# A block of this many cells, with its temporaries, stays in the processor's cache.
_BLOCK_CELLS = 1 << 16
_MOST_COUNTED = 1 << 16


class RowError(InputError):
    """A fault in one row, raised as ``RowError(text before the row, row, text after it)``."""

    @property
    def row(self) -> int:
        return int(self.args[1])

    def naming(self, place: str) -> str:
        """The message, with the row called as a file calls it, such as "line 7"."""
        return f"{self.args[0]}{place}{self.args[2]}"

    def __str__(self) -> str:
        return self.naming(f"row {self.row} (counting from 0)")


def row_blocks(n_rows: int, n_columns: int, min_rows: int = 256) -> list[slice]:
    """Slices that cut a matrix into runs of rows small enough to work on at once."""
    step = max(min_rows, _BLOCK_CELLS // n_columns)
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def as_array(values: Any, what: str) -> Array:
    if what == "classes" and isinstance(values, Mapping):
        raise InputError(
            f"classes must list the names in the order of the score columns; got the dict "
            f"{reprlib.repr(values)}."
        )
    values = as_pandas(values)
    if hasattr(values, "detach"):
        values = _from_torch(values)
    elif isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        values = [_from_torch(row) if hasattr(row, "detach") else row for row in values]
    elif hasattr(values, "toarray"):
        values = values.toarray()
    elif isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        return np.where(values.mask, None, values.data)  # type: ignore[call-overload]
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(
            f"The rows of {what} have different lengths; each needs the same number. If these are batches "
            "of rows, concatenate them first."
        ) from error
    if array.ndim == 0:
        entry = "class" if what == "classes" else "row"
        raise InputError(
            f"{what} must be a list, an array or a frame with one entry for each {entry}; "
            f"got {type(values).__name__} {reprlib.repr(values)}."
        )
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        # NumPy would turn a NaN among texts into the class "nan".
        return np.asarray(values, dtype=object)
    return array


def _from_torch(tensor: Any) -> Array:
    tensor = tensor.detach().cpu()
    return (tensor.double() if tensor.is_floating_point() else tensor).numpy()


def holds_lists(array: Array) -> bool:
    """Whether this is one column with a list in each row."""
    return array.size == len(array) > 0 and isinstance(array.flat[0], list | tuple | np.ndarray)


def as_floats(values: Any, what: str) -> Array:
    array = as_array(values, what)
    if holds_lists(array):
        array = as_array(array.ravel().tolist(), what)
    if array.dtype.kind in "cmM":
        raise InputError(f"{what} must be real numbers; got {array.dtype}.")
    try:
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        for position, value in np.ndenumerate(array):
            try:
                float(value)
            except (TypeError, ValueError, OverflowError):
                raise RowError(
                    f"{what} must be numbers, but ", position[0], f" holds {listing([value])}."
                ) from error
        raise


def as_column(values: Any, what: str, n_rows: int) -> Array:
    array = as_array(values, what)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.shape != (n_rows,):
        raise InputError(
            f"{what} has shape {array.shape} but the scores have {n_rows} rows; expected shape ({n_rows},)."
        )
    return array


def distinct_cells(column: Array, what: str) -> tuple[Array, Array]:
    """A column's different values, and each row's position among them. Objects are left unsorted."""
    if column.dtype.kind in "biuf" and len(column) and (counted := _counted_cells(column)):
        return counted
    if column.dtype.kind != "O":
        return np.unique(column, return_inverse=True)
    seen: dict[Any, int] = {}
    try:
        positions = np.array([seen.setdefault(cell, len(seen)) for cell in column.tolist()], dtype=np.intp)
    except TypeError as error:
        raise InputError(f"{what} must hold one plain value for each row: {error}.") from error
    return np.fromiter(seen, dtype=object), positions


def _counted_cells(column: Array) -> tuple[Array, Array] | None:
    """`distinct_cells` without a sort, if the column holds only small whole numbers."""
    low, high = float(column.min()), float(column.max())
    if not -_MOST_COUNTED < low <= high < _MOST_COUNTED:
        return None
    codes = column.astype(np.intp)
    if column.dtype.kind == "f" and (codes != column).any():
        return None
    if low:
        codes -= int(low)
    seen = np.bincount(codes) > 0 if high > low + 1 else np.ones(int(high - low) + 1, dtype=bool)
    return (np.flatnonzero(seen) + low).astype(column.dtype), recoded(codes, np.cumsum(seen) - 1)


def recoded(codes: Array, table: Array) -> Array:
    """``table[codes]``, which is ``codes`` itself where the table changes nothing."""
    return codes if (table == np.arange(len(table))).all() else table[codes]


def first_row(bad: Array) -> int:
    """The first row of a boolean vector or matrix that holds a True."""
    return int(np.argmax(bad if bad.ndim == 1 else bad.any(axis=1)))


def listing(values: Any, most: int = 10) -> str:
    items = [repr(value.item() if isinstance(value, np.generic) else value) for value in values[:most]]
    return ", ".join(items) + (f" and {len(values) - most} more" if len(values) > most else "")

"""Scores as a matrix: from several columns, or from one column of lists."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from smartcal.errors import InputError
from smartcal.files._cells import as_cells, as_text, parse_nested, parse_number
from smartcal.files._table import Table


def read_matrix(table: Table, cells: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """The numbers in these columns, with NaN where cells are empty."""
    width = list_width(table.head[columns[0]]) if len(columns) == 1 else 0
    if width:
        return _list_numbers(table, cells[columns[0]], width)
    return np.column_stack([table.numbers(cells[name]) for name in columns])


def list_width(column: pd.Series) -> int:
    """The length of the lists that a column holds, or 0 if it holds none."""
    filled = (cell for cell in as_cells(column) if cell is not None and cell != "")
    return len(as_list(next(filled, None)))


def as_list(cell: Any) -> list[Any]:
    if isinstance(cell := parse_nested(cell), list):
        return cell
    # A list that cannot be parsed is still one, so that its faulty item gets quoted.
    loose = isinstance(cell, str) and re.fullmatch(r"\s*\[(?=.*,)(?=.*\d)(.*)\]\s*", cell)
    return [item.strip() for item in loose[1].split(",")] if loose else []


def _list_numbers(table: Table, column: pd.Series, width: int) -> np.ndarray:
    cells = None if column.dtype == object else pa.chunked_array(pa.array(column)).combine_chunks()
    if cells is not None and hasattr(cells.type, "value_type") and hasattr(cells, "flatten"):
        even = not cells.null_count and pc.all(pc.equal(pc.list_value_length(cells), width)).as_py()
        if even and pa.types.is_floating(cells.type.value_type):
            return cells.flatten().to_numpy(zero_copy_only=False).astype(np.float64).reshape(-1, width)
    values = np.full((len(column), width), np.nan)
    for position, cell in enumerate(as_cells(column)):
        if cell is None or cell == "":
            continue
        try:
            if len(items := as_list(cell)) != width:
                raise ValueError(as_text(cell))
            values[position] = [item if type(item) is float else parse_number(item, ".") for item in items]
        except ValueError as error:
            remedy = " Convert the array with .tolist() before saving it." if "np." in str(error) else ""
            raise InputError(
                f"{table.locate([column.index[position]])}: {column.name!r} should be a list of {width} "
                f"numbers, but holds {str(error)[:60]!r}.{remedy}"
            ) from None
    return values

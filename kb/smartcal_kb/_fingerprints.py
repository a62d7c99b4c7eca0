"""Recognises the same rows under another name, in another format, or cut down to fewer.

A fingerprint is a bottom-k sketch: the smallest hashes of the rows (Broder, "On the resemblance and
containment of documents"). It is stored, so the hash must never change.
"""

import base64
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import pandas as pd

_HASHES_KEPT = 1024
_FEWEST_IN_COMMON = 2
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def fingerprint(rows: "pd.DataFrame | ArrayLike | Iterator[pd.DataFrame]") -> str:
    """Sum up a data set's rows, so that a copy of some or all of them can be recognised.

    Parameters
    ----------
    rows : DataFrame or array-like of shape (n, d), or an iterator of DataFrames that hold the rows in parts
        Features or scores, without the label, and before any sampling. Numbers count to single precision.

    Returns
    -------
    str
        For `DatasetRecord.fingerprint`. It does not depend on the order of the rows or the names of columns.

    Examples
    --------
    >>> fingerprint([[1, 2], [3, 4]]) == fingerprint([[3.0, 4.0], [1.0, 2.0]])
    True
    """
    import pandas as pd

    parts = rows if isinstance(rows, Iterator) else [pd.DataFrame(rows)]
    hashes = pd.util.hash_array(np.concatenate([_row_hashes(part) for part in parts]))
    distinct = np.unique(hashes)
    # Rows of a few coarse values recur in unrelated data, so only the whole of such a table identifies it.
    kept = distinct[:_HASHES_KEPT] if 2 * len(distinct) > len(hashes) else hashes.sum(keepdims=True)
    return base64.b64encode(kept.astype("<u8").tobytes()).decode()


def _row_hashes(table: "pd.DataFrame") -> np.ndarray:
    hashes = np.zeros(len(table), np.uint64)
    for _, column in table.items():
        hashes = hashes * _ODD_MULTIPLIER + _cell_hashes(column)
    return hashes


def _cell_hashes(column: "pd.Series") -> np.ndarray:
    import pandas as pd

    if pd.api.types.is_numeric_dtype(column):
        with np.errstate(over="ignore"):
            numbers = column.to_numpy(np.float64, na_value=np.nan).astype(np.float32)
        # NaN has many bit patterns, and adding zero turns -0 into 0.
        return pd.util.hash_array(np.where(np.isnan(numbers), np.float32(np.inf), numbers + np.float32(0)))
    codes: np.ndarray | slice = slice(None)
    if isinstance(column.dtype, pd.StringDtype):  # each different text is hashed once
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        column = pd.Series(distinct)
    cells = column.astype(object).where(column.notna(), "")
    encoded = [cell if isinstance(cell, bytes) else str(cell).encode(errors="replace") for cell in cells]
    return pd.util.hash_array(np.array(encoded, object), categorize=False)[codes]


def read_hashes(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), "<u8")


def share_rows(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether at least half of the smaller data set's rows are in the larger, going by their sketches."""
    # A full sketch says nothing about the hashes above its last.
    if ends := [sketch[-1] for sketch in (one, other) if len(sketch) == _HASHES_KEPT]:
        one, other = one[one <= min(ends)], other[other <= min(ends)]
    comparable = min(len(one), len(other))
    common = len(np.intersect1d(one, other, assume_unique=True))
    return common >= max(1, min(_FEWEST_IN_COMMON, comparable), comparable / 2)

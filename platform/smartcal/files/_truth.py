"""Which column holds the true labels, and what they are."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from smartcal.errors import InputError
from smartcal.files._cells import as_text, name_key, parse_label, parse_nested, parse_number
from smartcal.files._labels import LabelColumn
from smartcal.files._table import Table, listed

USUAL_NAMES = ("label", "labels", "target", "y", "y_true")
_RARER_NAMES = (
    "actual",
    "gold",
    "ground_truth",
    "obs",
    "observed",
    "true_class",
    "true_label",
    "truth",
    "y_test",
)
_MARKS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
MULTI_LABEL_HINT = "If a row can have several labels or none, give `smartcal fit` --multi-label."


def label_candidates(table: Table, taken: Collection[str] = ()) -> list[str]:
    """The columns with a name that true labels usually have."""
    for names in (USUAL_NAMES, _RARER_NAMES):
        found = [c for name in names for c in table.matches(name) if c not in table.spent and c not in taken]
        if found:
            return list(dict.fromkeys(found))
    return []


def label_columns(table: Table, given: str | None, taken: Collection[str] = ()) -> list[str]:
    """The one column of labels, or the several of one-hot labels."""
    if given is not None:
        if not table.matches(given) and Path(given).suffix and Path(given).is_file():
            raise InputError(f"--label names a column. Give a file of labels as --labels-from {given}.")
        return table.listed_columns([given], "--label")
    found = label_candidates(table, taken)
    if len(found) != 1:
        raise InputError(
            f"{table.path}: which column holds the true labels? Give --label one of: "
            f"{listed(found or table.data_columns)}. If they are in another file, give --labels-from."
        )
    return found


def read_truth(table: Table, cells: pd.DataFrame, columns: Sequence[str]) -> LabelColumn:
    """Labels as they are. A one-hot label is the position of its 1, or the name of that column."""
    if len(columns) == 1:
        labels = LabelColumn.read(cells[columns[0]])
        return labels.mapped(_one_hot_positions(table, labels.values))
    marks = np.column_stack([read_marks(table, cells[name]) for name in columns])
    empty = np.isnan(marks).all(axis=1)
    if (bad := ~empty & (np.nansum(marks, axis=1) != 1)).any():
        raise InputError(
            f"{table.locate(cells.index[bad][:3])}: one-hot labels need a 1 in exactly one of "
            f"{listed(columns, 4)}. {MULTI_LABEL_HINT}"
        )
    names = [parse_label(name) for name in without_shared_words(columns)]
    return LabelColumn(names, np.where(empty, -1, (marks == 1).argmax(axis=1))).take(np.arange(len(marks)))


def read_marks(table: Table, column: pd.Series) -> np.ndarray:
    """A column of 0 and 1, or of true and false, with NaN for empty cells."""
    cells = LabelColumn.of_cells(column)
    marks = np.array([*map(as_mark, cells.values), np.nan])[cells.codes]
    if (bad := marks < 0).any():
        row = int(bad.argmax())
        raise InputError(
            f"{table.locate([column.index[row]])}: {as_text(cells.values[cells.codes[row]])[:60]!r} in "
            f"column {column.name!r} should be 0 or 1."
        )
    return marks


def as_mark(cell: Any) -> float:
    """0, 1, NaN for an empty cell, or -1 for anything else."""
    try:
        value = _MARKS[name_key(cell)] if name_key(cell) in _MARKS else parse_number(cell, ".")
    except ValueError:
        return -1.0
    return value if value in (0, 1) or np.isnan(value) else -1.0


def without_shared_words(columns: Sequence[str]) -> list[str]:
    """``cat`` and ``dog`` for ``is_cat`` and ``is_dog``."""
    words = [re.split(r"(?<=[_.=])", name) for name in columns]
    while min(map(len, words)) > 1 and len({each[0] for each in words}) == 1:
        words = [each[1:] for each in words]
    return ["".join(each) or name for each, name in zip(words, columns, strict=True)]


def _one_hot_positions(table: Table, labels: list[Any]) -> list[Any]:
    rows = []
    for label in labels:
        items = parse_nested(label)
        if (
            not isinstance(items, list)
            or len(items) < 2
            or not set(marks := [*map(as_mark, items)]) <= {0, 1}
        ):
            return labels
        rows.append(marks)
    if any(sum(marks) != 1 for marks in rows):
        raise InputError(f"{table.path}: one-hot labels need exactly one 1 in each row. {MULTI_LABEL_HINT}")
    return [marks.index(1) for marks in rows]

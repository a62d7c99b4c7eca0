"""Which column holds the true labels, and the cells of such a column."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from smartcal.errors import InputError
from smartcal.files._cells import as_cells, as_text, name_key, parse_label, parse_nested, parse_number
from smartcal.files._table import Table, loose_name
from smartcal.inputs import Array, find_answers, find_classes, listing, read_labels, without_shared_words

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
_KEY_NAME = re.compile(
    r"(answer_)?key|((correct|right|true|gold|expected|reference)_)?answer|expected|reference"
)
_ANSWER_NAME = re.compile(
    r"((model|llm|given|predicted|final)_)?(answer|response|output)|pred(icted|iction)?|guess"
)
_LEAST_RIGHT = 0.05
_MARKS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "x": 1.0}
MULTI_LABEL_HINT = "If a row can have several labels or none, give --multi-label."
GRADES_HINT = "If each row counts several cases and their events, give --count and --events."


@dataclass(frozen=True)
class CodedColumn:
    """Row i holds ``values[codes[i]]``, or nothing where its code is -1. Each value is interpreted once."""

    values: list[Any]
    codes: Array

    @classmethod
    def of_cells(cls, column: pd.Series) -> "CodedColumn":
        """The cells as they are spelt."""
        cells = None if column.dtype == object else pa.chunked_array(pa.array(column)).combine_chunks()
        if cells is not None and pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        if cells is None or pa.types.is_nested(cells.type) or isinstance(cells.type, pa.BaseExtensionType):
            cells = pa.array([_unpadded(cell) for cell in as_cells(column)], pa.string())
        elif cells.type not in ("string", "large_string", "double", "int64", "int32", "bool"):
            coded = cells.dictionary_encode(null_encoding="encode")
            distinct = as_cells(pd.Series(pd.arrays.ArrowExtensionArray(coded.dictionary)))
            return cls([], coded.indices.to_numpy()).mapped([*map(_unpadded, distinct)])
        coded = cells.dictionary_encode()
        return cls(coded.dictionary.to_pylist(), coded.indices.fill_null(-1).to_numpy())

    @classmethod
    def of_labels(cls, column: pd.Series) -> "CodedColumn":
        """The cells as whole numbers, or if any is not one, as tidy text."""
        cells = cls.of_cells(column)
        return cells.mapped(one_type([parse_label(value) for value in cells.values]))

    @property
    def missing(self) -> Array:
        return self.codes < 0

    @property
    def counts(self) -> Array:
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    def mapped(self, values: Sequence[Any]) -> "CodedColumn":
        """With each value replaced. Values that become equal merge, and None is no value."""
        code = {value: k for k, value in enumerate(dict.fromkeys(v for v in values if v is not None))}
        return CodedColumn(list(code), np.array([*(code.get(value, -1) for value in values), -1])[self.codes])

    def take(self, rows: Array) -> "CodedColumn":
        taken = CodedColumn(self.values, self.codes[rows])
        return taken.mapped([v if n else None for v, n in zip(self.values, taken.counts, strict=True)])

    def without(self, labels: Sequence[Any]) -> "CodedColumn":
        """With no value in place of these labels. The others may then all be whole numbers."""
        found = zip(self.values, find_classes(self.values, labels), strict=True)
        return self.mapped(one_type([parse_label(value) if k is None else None for value, k in found]))

    def for_classes(self, n_classes: int) -> "CodedColumn":
        """With the spellings merged that the gate merges, given so many classes."""
        if len(self.values) <= n_classes or not isinstance(self.values[0], str):
            return self
        known, codes = ~self.missing, self.codes.copy()
        found = read_labels(self.to_array()[known], int(known.sum()), n_classes)
        codes[known] = found.codes
        return CodedColumn(found.values, codes)

    def spelt_like(self, classes: Sequence[Any]) -> "CodedColumn":
        """With each value that the gate takes for one of the classes spelt as that class."""
        found = zip(self.values, find_classes(self.values, classes), strict=True)
        return self.mapped([value if k is None else classes[k] for value, k in found])

    def positions(self, classes: Sequence[Any]) -> Array:
        """Each row's position among the classes; -1 for another value or none."""
        found = [-1 if k is None else k for k in find_classes(self.values, classes)]
        return np.array([*found, -1])[self.codes]

    def agrees_with(self, keys: "CodedColumn") -> Array:
        """Whether each row's answer is its key."""
        found = [-2 if k is None else k for k in find_answers(self.values, keys.values)]
        return np.asarray(np.array([*found, -2])[self.codes] == keys.codes)

    def to_array(self) -> Array:
        """The values, with None for a row that has none."""
        whole = all(type(value) is int for value in self.values) and not self.missing.any()
        return (np.array(self.values) if whole else np.array([*self.values, None], dtype=object))[self.codes]


def _unpadded(cell: Any) -> str:
    """A decimal column pads its numbers with zeros, and the text 1.10 would be a version."""
    return re.sub(r"\.0+$|(\.\d+?)0+$", r"\1", f"{cell:f}") if isinstance(cell, Decimal) else as_text(cell)


def one_type(labels: Sequence[Any]) -> list[Any]:
    """Whole numbers become text if any label is text."""
    as_words = any(isinstance(label, str) for label in labels)
    return [str(label) if as_words and label is not None else label for label in labels]


def label_candidates(table: Table, taken: Collection[str] = ()) -> list[str]:
    """The columns with a name that true labels usually have."""
    for names in (USUAL_NAMES, _RARER_NAMES):
        found = [c for name in names for c in table.matches(name) if c not in table.spent and c not in taken]
        if found:
            return list(dict.fromkeys(found))
    return []


def answer_and_key(table: Table, given: Sequence[str] = ()) -> tuple[str, str] | None:
    """The columns of a model's answer and of the right one, if their names say so and they often agree."""
    own = [name for name in table.data_columns if name not in table.derived]
    keys = given or label_candidates(table) or [name for name in own if _KEY_NAME.fullmatch(loose_name(name))]
    answers = [name for name in own if _ANSWER_NAME.fullmatch(loose_name(name))]
    pairs = []
    for answer, key in ((a, k) for a in answers for k in keys if a != k and len(given) < 2):
        said, right = (CodedColumn.of_labels(table.head[name]) for name in (answer, key))
        agree = said.agrees_with(right)[~right.missing]
        if "answer" in loose_name(answer + key) and agree.sum() > _LEAST_RIGHT * len(agree):
            pairs.append((answer, key))
    return pairs[0] if len(pairs) == 1 else None


def label_columns(table: Table, given: str | None, taken: Collection[str] = ()) -> list[str]:
    """The one column of labels, or a column for each class or label."""
    if given is not None:
        if not table.matches(given) and Path(given).suffix and Path(given).is_file():
            raise InputError(f"--label names a column. Give a file of labels as --labels-from {given}.")
        return table.listed_columns([given], "--label")
    found = label_candidates(table, taken)
    if len(found) != 1:
        raise InputError(
            f"{table.path}: which column holds the true labels? Give --label one of: "
            f"{listing(found or table.data_columns, 30)}; or several, as a,b,c or 'y_*'. If they are in "
            f"another file, give --labels-from. {GRADES_HINT}"
        )
    return found


def read_truth(table: Table, cells: pd.DataFrame) -> CodedColumn:
    """The labels in these columns. A one-hot label is the position of its 1, or the name of that column."""
    if cells.shape[1] > 1:
        marks = np.column_stack([read_marks(table, column) for _, column in cells.items()])
        names = one_type([parse_label(name) for name in without_shared_words(list(cells))])
    else:
        labels = CodedColumn.of_labels(cells.iloc[:, 0])
        if (lists := marks_in_lists(labels)) is None:
            return labels
        marks, names = lists, list(range(lists.shape[1]))
    empty = np.isnan(marks).all(axis=1)
    if (bad := ~empty & (np.nansum(marks, axis=1) != 1)).any():
        raise InputError(
            f"{table.locate(cells.index[bad][:3])}: one-hot labels need exactly one 1 in "
            f"{listing(list(cells), 4)}. {MULTI_LABEL_HINT}"
        )
    return CodedColumn(names, np.where(empty, -1, (marks == 1).argmax(axis=1)))


def read_marks(table: Table, column: pd.Series, blank: float = np.nan, unknown: Sequence[Any] = ()) -> Array:
    """A column of 0 and 1, or of true and false. Empty cells are ``blank``, and ``unknown`` ones NaN."""
    cells = CodedColumn.of_labels(column)
    ignored = find_classes(cells.values, unknown)
    values = [_as_mark(cell) if k is None else np.nan for cell, k in zip(cells.values, ignored, strict=True)]
    marks = np.array([*values, blank])[cells.codes]
    if (bad := marks < 0).any():
        row = int(bad.argmax())
        cell = str(cells.values[cells.codes[row]])[:60]
        raise InputError(
            f"{table.locate([column.index[row]])}: {cell!r} in column {column.name!r} should be 0 or 1. If "
            "it means that one of many labels is unknown, give it to --ignore-label, with --multi-label."
        )
    return marks


def marks_in_lists(column: CodedColumn, unknown: Sequence[Any] = ()) -> Array | None:
    """(n, L) marks, with NaN for an empty cell, if each cell is a list of as many 0 and 1."""
    rows: list[list[float]] = []
    for items in map(parse_nested, column.values):
        if not isinstance(items, list) or len(items) < 2 or len(items) != len((rows or [items])[0]):
            return None
        rows.append(
            [np.nan if unknown and parse_label(item) in unknown else _as_mark(item) for item in items]
        )
        if -1 in rows[-1]:
            return None
    return np.array([*rows, [np.nan] * len(rows[0])])[column.codes] if rows else None


def _as_mark(cell: Any) -> float:
    """0, 1, NaN for an empty cell, or -1 for anything else."""
    try:
        value = _MARKS[name_key(cell)] if name_key(cell) in _MARKS else parse_number(cell, ".")
    except ValueError:
        return -1.0
    return value if value in (0, 1) or np.isnan(value) else -1.0

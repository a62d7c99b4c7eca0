"""The outcomes in a file where a row can have several labels or none."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from smartcal.errors import InputError
from smartcal.files._cells import parse_label, parse_nested
from smartcal.files._labels import CodedColumn, marks_in_lists, read_marks
from smartcal.files._options import FileOptions
from smartcal.files._table import Table
from smartcal.inputs import Array, find_classes, listing, named_by, names_contradict, without_shared_words

# A label with this many ones, some empty cells and no zero was probably marked only where it applies.
_LEAST_ONES = 10


@dataclass(frozen=True)
class Outcomes:
    """(n, L) marks from a column for each label, from one of such lists, or from one of each row's tags."""

    table: Table
    marks: Array
    #: Each column's label; empty for lists of marks.
    names: list[str]
    from_tags: bool = False

    @classmethod
    def read(cls, table: Table, cells: pd.DataFrame, options: FileOptions) -> "Outcomes":
        ignored = [parse_label(label) for label in options.ignore_label]
        if cells.shape[1] > 1:
            blank = 0.0 if options.blank == "no" else np.nan
            marks = np.column_stack([read_marks(table, each, blank, ignored) for _, each in cells.items()])
            unmarked = np.isnan(marks).any(axis=0) & ~(marks == 0).any(axis=0)
            unmarked &= (marks == 1).sum(axis=0) >= _LEAST_ONES * (marks == 0).any()
            if options.blank is None and unmarked.any():
                other = " Otherwise say --blank unknown." * bool((marks == 0).any())
                raise InputError(
                    f"{table.path}: the cells of {listing(list(cells.columns[unmarked]), 4)} are 1 or empty, "
                    f"and never 0. Does an empty cell mean no? Then say --blank no.{other}"
                )
            return cls(table, marks, without_shared_words(list(cells)))
        column = CodedColumn.of_labels(cells.iloc[:, 0])
        if (lists := marks_in_lists(column, ignored)) is not None:
            return cls(table, lists, [])
        tags = [_tags(table, cell) for cell in column.values]
        names = sorted(set().union(*tags))
        names = [name for name, k in zip(names, find_classes(names, ignored), strict=True) if k is None]
        if not names:
            raise InputError(f"{table.path}: the column {cells.columns[0]!r} is empty.")
        rows = [[name in row for name in names] for row in tags]
        last = [np.nan if options.blank == "unknown" else 0.0] * len(names)
        return cls(table, np.array([*rows, last])[column.codes], names, from_tags=True)

    def labels_of(self, columns: Sequence[str], width: int) -> list[str]:
        """The label of each of the ``width`` scores in these columns."""
        names = self.names
        if len(columns) == width > 1:
            if named := (named_by(names, columns) if names else None):
                return named
            stems = without_shared_words(columns)
            if not names or names_contradict(columns, names) or set(find_classes(names, stems)) != {None}:
                return stems
        numbers = [str(k) for k in range(width)]
        return names if len(names) == width and not set(names) <= set(numbers) else numbers

    def in_order(self, labels: Sequence[str]) -> tuple[Array, list[int]]:
        """The marks in the order of ``labels``, and which column of ``marks`` each came from."""
        found = find_classes(self.names, labels)
        if not self.names or (not self.from_tags and set(found) == {None}):
            return self.marks, list(range(self.marks.shape[1]))
        if None in found or (not self.from_tags and len(found) != len(labels)):
            odd = [name for name, k in zip(self.names, found, strict=True) if k is None]
            none = " If a word means that a row has no label, give it to --ignore-label." * self.from_tags
            raise InputError(
                f"{self.table.path} has outcomes for {listing(odd or self.names)} but scores for "
                f"{listing(labels)}. Name the score columns with --scores, and their labels with "
                f"--classes.{none}"
            )
        y = np.zeros((len(self.marks), len(labels)))
        y[np.isnan(self.marks).all(axis=1)] = np.nan
        for column, position in enumerate(found):
            y[:, position] = np.maximum(y[:, position], self.marks[:, column])
        return y, [found.index(position) for position in range(len(labels)) if position in found]


def _tags(table: Table, cell: object) -> set[str]:
    nested = parse_nested(cell)
    items = nested if isinstance(nested, list) else re.split(r"[;,|]", str(cell))
    labels = [label for label in map(parse_label, items) if label is not None]
    if len(set(labels)) < len(labels) and all(isinstance(label, int) for label in labels):
        raise InputError(
            f"{table.path}: the outcomes {str(cell)[:60]} should be a list of 0 and 1, like the others. "
            "If a mark means that a label is unknown, give it to --ignore-label."
        )
    return set(map(str, labels))

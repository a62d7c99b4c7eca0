"""Opens a file of scores, and reads the columns that flags name: weights, groups, segments and times."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from smartcal.errors import InputError
from smartcal.files._cells import parse_label
from smartcal.files._labels import LabelColumn
from smartcal.files._nested import unpacked
from smartcal.files._opening import open_table
from smartcal.files._options import FileOptions
from smartcal.files._reading import check_complete, typed_column
from smartcal.files._second_file import joined
from smartcal.files._table import Table
from smartcal.inputs import Array, Schema, SegmentColumn


def open_scores(
    path: Path, options: FileOptions, expected: Sequence[str]
) -> tuple[Table, list[str], list[str]]:
    """The table with its derived columns, the label columns of any second file, and notes on the reading."""
    table = open_table(path, expected=expected, sheet=options.sheet, encoding=options.encoding)
    own_labels = "" if options.labels_from else options.label or ""
    table = unpacked(
        table, [name for part in (own_labels, *own_labels.split(",")) for name in table.matches(part)]
    )
    # Any bytes pass for Windows-1252, so the user has to hear of it.
    guessed = options.encoding is None and "1252" in table.encoding
    notes = ["The text is not UTF-8, and was taken for Windows-1252 (--encoding)."] if guessed else []
    if options.labels_from is not None:
        table, truth, how = joined(table, options)
        return table, truth, [*notes, how]
    if options.id is not None:
        raise InputError("--id pairs the rows with those of a second file. Name that with --labels-from.")
    return table, [], notes


@dataclass(frozen=True)
class Roles:
    table: Table
    weight: str | None
    group: str | None
    time: str | None
    #: Each segment column, and how a calibrator knows it, if one does.
    by: dict[str, SegmentColumn | None]
    count: str | int | None = None

    @classmethod
    def find(cls, table: Table, options: FileOptions, schema: Schema | None) -> "Roles":
        def column(name: str | None, flag: str) -> str | None:
            return table.column(name, flag) if name else None

        by: dict[str, SegmentColumn | None] = dict.fromkeys(table.listed_columns(options.by, "--by"))
        if schema is not None and schema.segmentation is not None:
            by = _fitted_segments(table, schema, list(by), options.predicted)
        weight, group = column(options.weight, "--weight"), column(options.group, "--group")
        count = options.count
        same = int(count) if count and count.isdecimal() and not table.matches(count) else None
        counts = column(count, "--count") if same is None else same
        return cls(table, weight, group, column(options.time, "--time"), by, counts)

    @property
    def columns(self) -> list[str]:
        return [
            name
            for name in (self.weight, self.group, self.time, *self.by, self.count)
            if isinstance(name, str)
        ]

    def complete_rows(self, cells: pd.DataFrame, gaps: dict[str, Array], skip: bool) -> Array:
        """The rows that lack nothing. ``gaps`` marks the empty cells of the labels and the scores."""
        for amount in (self.weight, self.count):
            if isinstance(amount, str):
                gaps = {**gaps, repr(amount): np.isnan(self.table.numbers(cells[amount]))}
        for what, name in (("group", self.group), ("time", self.time)):
            if name:
                gaps = {**gaps, f"the {what} {name!r}": LabelColumn.read(cells[name]).missing}
        keep = ~np.any(list(gaps.values()), axis=0)
        empty = " or ".join(what for what, rows in gaps.items() if rows.any())
        check_complete(self.table, cells.index[~keep], empty, skip)
        if not keep.any():
            raise InputError(f"{self.table.path} has no complete rows.")
        return keep

    def weights(self, cells: pd.DataFrame) -> Array | None:
        return self.table.numbers(cells[self.weight]) if self.weight else None

    def counts(self, cells: pd.DataFrame) -> Array | int | None:
        return self.table.numbers(cells[self.count]) if isinstance(self.count, str) else self.count

    def groups(self, cells: pd.DataFrame) -> Array | None:
        return _texts(cells[self.group]).to_array() if self.group else None

    def times(self, cells: pd.DataFrame) -> Array | None:
        return typed_column(self.table, cells[self.time]).to_numpy() if self.time else None

    def segments(self, cells: pd.DataFrame) -> pd.DataFrame | None:
        columns = {
            name if fitted is None else fitted.name: self._segment(cells[name], fitted)
            for name, fitted in self.by.items()
        }
        return pd.DataFrame(columns) if columns else None

    def _segment(self, column: pd.Series, fitted: SegmentColumn | None) -> pd.Series:
        if fitted is None:
            typed = typed_column(self.table, column)
            return typed if typed.dtype.kind in "iuf" else as_objects(_texts(column).with_case_merged())
        if fitted.levels is None:
            return pd.Series(self.table.numbers(column))
        labels = _texts(column)
        known = {str(parse_label(level)): level for level in fitted.levels}
        labels = labels.spelt_like(list(known))
        return as_objects(labels.mapped([known.get(value, value) for value in labels.values]))


def as_objects(labels: LabelColumn) -> pd.Series:
    return pd.Series(labels.to_array(), dtype=object)


def _texts(column: pd.Series) -> LabelColumn:
    labels = LabelColumn.read(column)
    return labels.mapped([str(value) for value in labels.values])


def _fitted_segments(
    table: Table, schema: Schema, given: list[str], predicted: str | None
) -> dict[str, SegmentColumn | None]:
    """A calibrator's segment columns, under their fitted names or those that the flags give."""
    assert schema.segmentation is not None
    fitted = schema.segmentation.columns
    names = [column.name for column in fitted]
    first = int(schema.confidence)
    if schema.confidence and predicted:
        names[0] = predicted
    if given and len(given) != len(names) - first:
        raise InputError(
            f"--by must name the {len(names) - first} segment columns of the calibrator, in order."
        )
    if given and set(given) != {column for name in names[first:] for column in table.matches(name)}:
        names[first:] = given
    flags = ["--predicted"] * first + ["--by, for the calibrator's segments,"] * (len(names) - first)
    return {table.column(name, flag): column for name, flag, column in zip(names, flags, fitted, strict=True)}

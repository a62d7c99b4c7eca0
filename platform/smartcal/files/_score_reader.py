"""Reads the scores out of a table's batches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smartcal.errors import InputError
from smartcal.files._cells import parse_label
from smartcal.files._classes import as_classes
from smartcal.files._labels import LabelColumn
from smartcal.files._long import case_rows, pivoted
from smartcal.files._matrix import list_width, read_matrix
from smartcal.files._options import FileOptions
from smartcal.files._score_columns import Columns, find_columns, given_columns
from smartcal.files._spare_columns import class_columns, id_columns
from smartcal.files._table import Table, is_unnamed, listed
from smartcal.files._top_class import rebuilt, rebuilt_name
from smartcal.inputs import RowError, Schema, named_by, names_contradict


@dataclass(frozen=True)
class ScoreReader:
    """``columns`` are in the order of the classes."""

    table: Table
    columns: Columns
    logits: bool
    #: Whether a lone column scores the first class.
    mirrored: bool = False
    #: Where a lone column is the confidence in one of two classes: the column that says which, and the two.
    predicted: str | None = None
    classes: Sequence[Any] = ()

    @classmethod
    def matching(
        cls, table: Table, schema: Schema, options: FileOptions, taken: Sequence[str]
    ) -> "ScoreReader":
        """The reader for a fitted calibrator: by its column names, else by its classes, else in order."""
        logits = schema.input_kind == "logits"
        classes = [parse_label(label) for label in schema.classes.tolist()]
        fitted = schema.columns or ()
        columns = given_columns(table, options.scores, taken)
        if not schema.confidence and (reader := cls._of_confidence(table, schema, columns, options, taken)):
            return reader
        if not columns and fitted and not table.matches(fitted[0]):
            table = _pivoted_like(table, fitted, classes, logits)
        if not columns and len(fitted) > 1 and all(map(is_unnamed, fitted[1:])):
            # Unnamed columns are known only by their place after the heading.
            start = table.columns.index(table.column(fitted[0], "--scores"))
            return cls(table, tuple(table.columns[start : start + len(fitted)]), logits)
        columns = (
            columns
            or tuple(table.column(name, "--scores") for name in fitted)
            or find_columns(table, classes, taken, logits)
        )
        same = tuple(column for name in fitted for column in table.matches(name))
        if schema.confidence or (len(same) == len(fitted) and set(same) == set(columns)):
            return cls(table, columns if schema.confidence else same, logits)
        if len(columns) == 1:
            name = next((name for name in fitted if columns[0] in table.matches(name)), columns[0])
            return cls(table, columns, logits, schema.scores_first_class(name))
        if named := named_by(classes, columns):
            # Columns of unknown classes stay, so that their number is refused.
            rank = {label: position for position, label in enumerate(classes)}
            order = sorted(range(len(columns)), key=lambda k: rank.get(named[k], len(classes)))
            return cls(table, tuple(columns[k] for k in order), logits)
        if not options.scores and names_contradict(columns, classes):
            raise InputError(
                f"{table.path}: the columns {listed(columns, 4)} do not match the calibrator's classes "
                f"{listed(classes, 4)}. List the columns in that order with --scores."
            )
        return cls(table, columns, logits)

    @classmethod
    def _of_confidence(
        cls, table: Table, schema: Schema, columns: Columns, options: FileOptions, taken: Sequence[str]
    ) -> "ScoreReader | None":
        """The reader that rebuilds a probability, if the flags or the fitted column's name call for it."""
        classes, fitted = schema.classes.tolist(), (schema.columns or ("",))[0]
        inside = [name for name in table.all_columns if name.casefold() in fitted.casefold()]
        pairs = (
            (confidence, predicted)
            for confidence in inside
            for predicted in inside
            if rebuilt_name(confidence, predicted, classes[1]).casefold() == fitted.casefold()
        )
        confidence, predicted = next(pairs, (None, None))
        if schema.layout.predicted and not (columns and not table.matches(schema.layout.predicted)):
            confidence = table.column(fitted, "--scores") if not columns else columns[0]
            predicted = table.column(options.predicted or schema.layout.predicted, "--predicted")
        if options.predicted is not None:
            predicted = table.column(options.predicted, "--predicted")
            usual = [confidence] if confidence else table.matches(fitted)
            columns = columns or tuple(usual) or find_columns(table, classes, [*taken, predicted], False)
            if len(classes) > 2 or len(columns) > 1 or schema.input_kind == "logits":
                raise InputError("This calibrator needs a score for each class, so it takes no --predicted.")
        elif confidence is not None and columns in ((), (confidence,)):
            columns = (confidence,)
        elif fitted.startswith(f"P({classes[1]}) from ") and not columns and not table.matches(fitted):
            raise InputError(
                f"{table.path} lacks the columns for {fitted}. Name the predicted class with --predicted "
                "and its confidence with --scores, or give --scores alone the probability of "
                f"{classes[1]!r}."
            )
        else:
            return None
        return cls(table, columns, False, predicted=predicted, classes=classes)

    @property
    def sources(self) -> list[str]:
        """The columns that `read` needs."""
        return [*self.columns, *([self.predicted] if self.predicted else [])]

    def describe(self, classes: Sequence[Any]) -> str:
        """Which columns were taken for which classes, for the user to check."""
        if self.predicted:
            return (
                f"the probabilities of {classes[1]!r}, rebuilt from the predicted class in "
                f"{self.predicted!r} and its confidence in {self.columns[0]!r}"
            )
        if len(self.columns) == 1 and list_width(self.table.head[self.columns[0]]) <= 1:
            classes = classes[:1] if self.mirrored else classes[1:]
        kind = "logits" if self.logits else "probabilities"
        return f"the {kind} of {listed(classes, 4)} from {listed(self.columns, 4)}"

    def read(self, cells: pd.DataFrame) -> np.ndarray:
        matrix = read_matrix(self.table, cells, self.columns)
        if self.predicted:
            predicted = LabelColumn.read(cells[self.predicted])
            as_classes(self.table, cells.index, predicted, list(self.classes), "predicted class")
            second = rebuilt(matrix[:, 0], predicted.positions(self.classes))
            return np.column_stack([1 - second, second])
        if self.mirrored and matrix.shape[1] == 1:
            return np.hstack([matrix, np.zeros_like(matrix) if self.logits else 1 - matrix])
        return matrix


def _pivoted_like(table: Table, fitted: Columns, classes: list[Any], logits: bool) -> Table:
    """The table with one row for each case, if the calibrator's columns came of pivoting one."""
    column = next((name for name in table.data_columns if fitted[0].startswith(f"{name}.")), None)
    if column is None or list_width(table.head[column]):
        return table
    keys, ids = class_columns(table, classes, [column]), id_columns(table, [column])
    cells = table.load([column, *keys, *ids])
    scores, cases = table.numbers(cells[column]), [LabelColumn.of_cells(cells[name]) for name in ids]
    for name in keys:
        key = LabelColumn.read(cells[name])
        if (rows := case_rows(scores, key, cases, None, logits)) is not None:
            return pivoted(table, column, name, key, rows)
    return table


@contextmanager
def rows_as_in_file(table: Table, rows: Sequence[int]) -> Iterator[None]:
    """Name the file in the input gate's errors, and its own line in place of a row counted from 0."""
    try:
        yield
    except RowError as error:
        raise InputError(f"{table.path}: {error.naming(f'{table.unit} {rows[error.row]}')}") from error
    except InputError as error:
        raise InputError(f"{table.path}: {error}") from error

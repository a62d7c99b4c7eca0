"""Reads the scores out of a table's batches."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smartcal.errors import InputError, SmartCalWarning
from smartcal.files._cells import parse_label
from smartcal.files._score_columns import (
    Columns,
    classes_named_by,
    find_columns,
    given_columns,
    list_width,
    read_matrix,
)
from smartcal.files._table import Table, listed
from smartcal.inputs import Schema, names_contradict


@dataclass(frozen=True)
class ScoreReader:
    """``columns`` are in the order of the classes. A ``mirrored`` lone column scores the first class."""

    table: Table
    columns: Columns
    logits: bool
    mirrored: bool = False

    def __post_init__(self) -> None:
        head = self.read(self.table.head) if self.logits and not self.mirrored else np.empty(0)
        if head.size >= 20 and ((head >= 0) & (head <= 1)).all():
            message = f"{self.table.path}: the scores are read as logits, but look like probabilities."
            warnings.warn(message, SmartCalWarning, stacklevel=2)

    @classmethod
    def matching(
        cls, table: Table, schema: Schema, given: Sequence[str], taken: Sequence[str]
    ) -> "ScoreReader":
        """The reader for a fitted calibrator: by its column names, else by its classes, else in order."""
        logits = schema.input_kind == "logits"
        classes = [parse_label(label) for label in schema.classes.tolist()]
        fitted = schema.columns or ()
        columns = (
            given_columns(table, given, taken)
            or tuple(table.column(name, "--scores") for name in fitted)
            or find_columns(table, classes, taken, logits)
        )
        same = tuple(column for name in fitted for column in table.matches(name))
        if len(same) == len(fitted) and set(same) == set(columns):
            return cls(table, same, logits)
        if len(columns) == 1:
            name = next((name for name in fitted if columns[0] in table.matches(name)), columns[0])
            return cls(table, columns, logits, schema.scores_first_class(name))
        if named := classes_named_by(columns, classes):
            # Columns of unknown classes stay, so that their number is refused.
            rank = {label: position for position, label in enumerate(classes)}
            order = sorted(range(len(columns)), key=lambda k: rank.get(named[k], len(classes)))
            return cls(table, tuple(columns[k] for k in order), logits)
        if not given and names_contradict(columns, classes):
            raise InputError(
                f"{table.path}: the columns {listed(columns, 4)} do not match the calibrator's classes "
                f"{listed(classes, 4)}. List the columns in that order with --scores."
            )
        return cls(table, columns, logits)

    def describe(self, classes: Sequence[Any]) -> str:
        """Which columns were taken for which classes, for the user to check."""
        if len(self.columns) == 1 and list_width(self.table.head[self.columns[0]]) <= 1:
            classes = classes[:1] if self.mirrored else classes[1:]
        kind = "logits" if self.logits else "probabilities"
        return f"the {kind} of {listed(classes, 4)} from {listed(self.columns, 4)}"

    def read(self, batch: pd.DataFrame) -> np.ndarray:
        matrix = read_matrix(self.table, batch, self.columns)
        if self.mirrored and matrix.shape[1] == 1:
            return -matrix if self.logits else 1 - matrix
        return matrix


@contextmanager
def rows_as_in_file(table: Table, rows: Sequence[int]) -> Iterator[None]:
    """Reword the input gate's errors, which count rows from 0, with the file's own numbers."""
    try:
        yield
    except InputError as error:
        pattern = r"[Rr]ow (\d+) \(counting from 0\)"
        message = re.sub(pattern, lambda found: f"{table.unit} {rows[int(found[1])]}", str(error))
        raise InputError(f"{table.path}: {message}") from error

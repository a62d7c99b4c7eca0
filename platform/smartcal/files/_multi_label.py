"""Files with a score and an outcome for each row and label."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from smartcal.doubts import Doubt, doubts_about, guesses_about
from smartcal.errors import InputError
from smartcal.files._cells import as_text, parse_label, parse_nested
from smartcal.files._classes import given_classes
from smartcal.files._labels import LabelColumn
from smartcal.files._matrix import list_width
from smartcal.files._options import FileOptions
from smartcal.files._roles import Roles, open_scores
from smartcal.files._rows import ScoredRows
from smartcal.files._score_columns import Columns, find_label_columns, given_columns, is_named_logits
from smartcal.files._score_reader import ScoreReader, rows_as_in_file
from smartcal.files._table import Table, listed
from smartcal.files._truth import (
    USUAL_NAMES,
    as_mark,
    label_candidates,
    label_columns,
    read_marks,
    without_shared_words,
)
from smartcal.inputs import Array, Schema, find_classes, named_by, names_contradict, read_sample


def read_multi_label_rows(
    path: Path, options: FileOptions, schema: Schema | None = None, *, unlabelled: bool = False
) -> ScoredRows:
    """Read a file in which a row can have any number of labels."""
    for flag in ("positive", "predicted", "ignore_label", "events"):
        if getattr(options, flag):
            raise InputError(
                f"--{flag.replace('_', '-')} does not go with many labels in a row (--multi-label)."
            )
    table, truth, notes = open_scores(
        path, options, options.label.split(",") if options.label else USUAL_NAMES
    )
    roles = Roles.find(table, options, schema)
    truth = truth or _truth_columns(table, options, schema, unlabelled)
    outcomes = table.load(truth) if truth else None
    marks, names = (None, []) if outcomes is None else _read_outcomes(table, outcomes)
    taken = [*truth, *roles.columns]
    if schema is None:
        logits = options.logits or is_named_logits(table, options.scores)
        width = None if marks is None or (names and len(truth) == 1) else marks.shape[1]
        columns = given_columns(table, options.scores, taken) or find_label_columns(
            table, names, width, taken, logits
        )
        reader = ScoreReader(table, columns, logits)
    else:
        reader = label_score_reader(table, schema, options, taken)
    cells = table.load([*reader.columns, *roles.columns])
    scores = reader.read(cells)
    keep = roles.complete_rows(
        cells, {listed(reader.columns, 3): np.isnan(scores).any(axis=1)}, options.skip_incomplete
    )
    cells, scores = cells[keep], scores[keep]
    labels = (
        schema.classes.tolist()
        if schema
        else _label_names(table, reader.columns, scores.shape[1], names, options)
    )
    kind = "logits" if reader.logits else "probabilities"
    named = schema is None and len(reader.columns) == len(labels)
    given = pd.DataFrame(scores, columns=list(reader.columns)) if named else scores
    y = None
    findings: tuple[Doubt, ...] = ()
    if marks is not None:
        y, order = _aligned(table, marks[keep], names, labels, tags=len(truth) == 1)
        y = pd.DataFrame(y, columns=[truth[k] for k in order]) if schema is None and len(truth) > 1 else y
        with rows_as_in_file(table, cells.index):
            sample, found = read_sample(
                given,
                y,
                sample_weight=roles.weights(cells),
                groups=None,
                input_kind=kind,
                classes=labels,
                multi_label=True,
            )
        findings = doubts_about(sample, found, scores, guesses_about(schema or found, None))
    source = f"the outcomes from {listed(truth, 4)}" if truth else "no outcomes (--label names them)"
    description = (
        f"Read {len(cells):,} rows: the {kind} of the {len(labels):,} labels {listed(labels, 4)} from "
        f"{listed(reader.columns, 4)}, and {source}."
    )
    return ScoredRows(
        given, y, roles.weights(cells), roles.groups(cells), labels, kind, reader.columns,
        " ".join([description, *notes]), ",".join(truth), cells.index.to_numpy(), roles.segments(cells),
        roles.times(cells), findings, counts=roles.counts(cells), multi_label=True,
    )  # fmt: skip


def label_score_reader(
    table: Table, schema: Schema, options: FileOptions, taken: Sequence[str]
) -> ScoreReader:
    """The reader of a fitted calibrator's scores, in the order of its labels."""
    logits, labels = schema.input_kind == "logits", schema.classes.tolist()
    fitted = tuple(column for name in schema.columns or () for column in table.matches(name))
    columns = (
        given_columns(table, options.scores, taken)
        or tuple(table.column(name, "--scores") for name in schema.columns or ())
        or find_label_columns(table, labels, len(labels), taken, logits)
    )
    if len(fitted) == len(labels) and set(fitted) == set(columns):
        columns = fitted
    elif len(columns) == len(labels) > 1 and (named := named_by(labels, columns)):
        columns = tuple(columns[named.index(label)] for label in labels)
    elif names_contradict(columns, labels):
        raise InputError(
            f"{table.path}: the columns {listed(columns, 4)} do not match the calibrator's labels "
            f"{listed(labels, 4)}."
        )
    return ScoreReader(table, columns, logits)


def _truth_columns(table: Table, options: FileOptions, schema: Schema | None, unlabelled: bool) -> list[str]:
    if options.label is None:
        fitted = [table.matches(name) for name in (schema and schema.layout.outcomes) or ()]
        if fitted and all(fitted):
            return [found[0] for found in fitted]
        if not label_candidates(table):
            if unlabelled:
                return []
            raise InputError(
                f"{table.path}: which columns hold the true labels? Give --label one for each label, as "
                "a,b,c or 'y_*', or one that lists each row's labels. The columns are "
                f"{listed(table.data_columns)}."
            )
    return label_columns(table, options.label)


def _read_outcomes(table: Table, cells: pd.DataFrame) -> tuple[Array, list[str]]:
    """(n, L) marks, and the labels' names if the file gives them."""
    if cells.shape[1] > 1:
        return np.column_stack([read_marks(table, cells[name]) for name in cells]), without_shared_words(
            list(cells)
        )
    column = LabelColumn.of_cells(cells.iloc[:, 0])
    rows = [_items(cell) for cell in column.values]
    width = list_width(table.head[cells.columns[0]])
    marks = [[as_mark(item) for item in row] for row in rows if row]
    if width > 1 and all(len(row) == width and -1 not in row for row in marks):
        filled = iter(marks)
        return np.array([next(filled) if row else [np.nan] * width for row in [*rows, []]])[column.codes], []
    tags = [{str(label) for item in row if (label := parse_label(item)) is not None} for row in rows]
    names = sorted(set().union(*tags))
    if not names:
        raise InputError(f"{table.path}: the column {cells.columns[0]!r} is empty.")
    return np.array([[name in row for name in names] for row in [*tags, set()]], dtype=float)[
        column.codes
    ], names


def _items(cell: object) -> list[object]:
    nested = parse_nested(cell)
    return nested if isinstance(nested, list) else [*filter(str.strip, re.split(r"[;,|]", as_text(cell)))]


def _label_names(
    table: Table, columns: Columns, width: int, names: list[str], options: FileOptions
) -> list[str]:
    """The label of each score column."""
    if options.classes or len(table.classes or ()) == width:
        return list(map(str, given_classes(options.classes) if options.classes else table.classes or ()))
    if len(columns) == width > 1:
        named = named_by(names, columns) if names else None
        if named is None and names_contradict(columns, names):
            raise InputError(
                f"{table.path}: the scores {listed(columns, 4)} are named after some of the labels "
                f"{listed(names, 4)} but not all. List each score column's label with --classes."
            )
        if named or not names:
            return named or without_shared_words(columns)
    numbers = [str(k) for k in range(width)]
    return names if len(names) == width and not set(names) <= set(numbers) else numbers


def _aligned(
    table: Table, marks: Array, names: list[str], labels: list[str], tags: bool
) -> tuple[Array, list[int]]:
    """The outcomes in the order of ``labels``, and which column of ``marks`` each came from."""
    found = find_classes(names, labels)
    if not names or (not tags and set(found) == {None}):
        return marks, list(range(marks.shape[1]))
    if None in found or (not tags and len(names) != len(labels)):
        raise InputError(
            f"{table.path} has outcomes for {listed(names)} but scores for {listed(labels)}. Name the score "
            "columns with --scores, and their labels with --classes."
        )
    y = np.zeros((len(marks), len(labels)))
    for column, position in enumerate(found):
        y[:, position] = np.maximum(y[:, position], marks[:, column])
    return y, [found.index(position) for position in range(len(labels)) if position in found]

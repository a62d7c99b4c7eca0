"""Reads a file of scores and labels, for fitting a calibrator or for checking a fitted one."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit, softmax

from smartcal.doubts import Doubt, Guess, doubts_about, doubts_about_scores, guesses_about
from smartcal.errors import InputError
from smartcal.files._cells import parse_label
from smartcal.files._classes import ClassOrder, as_classes, column_classes, given_classes, spelt_alike
from smartcal.files._grades import by_outcome
from smartcal.files._labels import LabelColumn
from smartcal.files._long import case_rows, pivoted
from smartcal.files._multi_label import read_multi_label_rows
from smartcal.files._options import FileOptions
from smartcal.files._roles import Roles, as_objects, open_scores
from smartcal.files._rows import ScoredRows
from smartcal.files._score_columns import find_columns, given_columns, has_other_scores, is_named_logits
from smartcal.files._score_reader import ScoreReader, rows_as_in_file
from smartcal.files._spare_columns import class_columns, id_columns, is_prediction_name
from smartcal.files._table import Table, listed
from smartcal.files._top_class import find_predicted
from smartcal.files._truth import USUAL_NAMES, label_candidates, label_columns, read_truth
from smartcal.inputs import (
    Array,
    Layout,
    Sample,
    Schema,
    find_class,
    find_classes,
    read_later_sample,
    read_sample,
)

# Standard errors by which another column must agree with the scores to be a rival for the labels.
_CLEARLY_AGREES = 3.0


def read_rows(
    path: Path, options: FileOptions, schema: Schema | None = None, *, unlabelled: bool = False
) -> ScoredRows:
    """Read and check a file's labelled scores.

    Parameters
    ----------
    path : Path
    options : FileOptions
    schema : Schema, default=None
        A calibrator's ``schema_``, to read the rows as its own were read.
    unlabelled : bool, default=False
        With a ``schema``: keep rows that have no label, and accept a file with no label column.

    Returns
    -------
    ScoredRows

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "a.csv").write_text("label,p_bad\\nbad,0.9\\ngood,0.2\\n")
    ...     print(read_rows(Path(folder, "a.csv"), FileOptions()).description)
    Read 2 rows: the probabilities of 'bad' from 'p_bad', and the labels from 'label'.
    """
    if options.multi_label if schema is None else schema.many_labels:
        return read_multi_label_rows(path, options, schema, unlabelled=unlabelled)
    if options.multi_label:
        raise InputError("The calibrator is for one label in each row, so leave out --multi-label.")
    expected = (
        options.label.split(",") if options.label else [*USUAL_NAMES, *((schema and schema.columns) or ())]
    )
    table, truth, notes = open_scores(path, options, expected)
    if options.events:
        classes = given_classes(options.classes) if options.classes else [0, 1]
        if schema is not None:
            classes = schema.classes.tolist()[:: -1 if schema.positive == 0 else 1]
        table, events = by_outcome(table, options, classes)
        truth = [events]
    reading = _Reading(table, options, truth, notes)
    rows = reading.first() if schema is None else reading.later(schema, unlabelled)
    # The cells as text are several times the scores' size, and Arrow would keep their memory.
    del reading, table
    pa.default_memory_pool().release_unused()
    return rows


@dataclass
class _Reading:
    """One pass from an opened table to its rows. ``cells``, ``labels`` and ``scores`` shrink together."""

    table: Table
    options: FileOptions
    #: The label columns.
    truth: list[str]
    notes: list[str]
    #: Which of the file's rows have no label that the user asked to ignore.
    wanted: Array = field(init=False)
    #: Spare columns that may name each row's case, and those that hold classes.
    ids: list[str] = field(init=False)
    spare: list[str] = field(init=False)
    cells: pd.DataFrame = field(init=False)
    labels: LabelColumn = field(init=False)
    scores: Array = field(init=False)

    def first(self) -> ScoredRows:
        """Work out the layout from the file and the flags."""
        table, options = self.table, self.options
        roles = Roles.find(table, options, None)
        predicted = table.column(options.predicted, "--predicted") if options.predicted else None
        self.truth = self.truth or label_columns(table, options.label, [predicted or ""])
        if clash := [name for name in self.truth if name in roles.by or name == predicted]:
            raise InputError(f"{clash[0]!r} holds the true labels, and each column can have only one role.")
        labels = self._read_labels(table.load(self.truth))
        taken = [*self.truth, *roles.columns, *([predicted] if predicted else [])]
        logits = options.logits or is_named_logits(table, options.scores)
        columns = given_columns(table, options.scores, taken) or find_columns(
            table, sorted(labels.values), taken, logits
        )
        reader = ScoreReader(table, columns, logits)
        self._load(reader, roles, labels, [predicted] if predicted else [])
        lone = self.scores.shape[1] == 1
        if lone and not predicted and (wide := self._pivoted(reader)):
            return wide.first()
        self._keep_complete(reader, roles, self.labels.missing, predicted)
        if lone and not logits and not predicted:
            predicted = self._find_predicted(columns[0])
        if predicted is None:
            return self._of_scores(reader, roles, self._order(columns))
        if not lone or logits:
            raise InputError(
                "--predicted goes with one score column: the confidence in that class, from 0 to 1."
            )
        guesses = LabelColumn.read(self.cells[predicted]).spelt_like(self.labels.values)
        classes = list(dict.fromkeys([*self.labels.values, *guesses.values]))
        if len(classes) != 2 and options.predicted is None:
            raise InputError(
                f"{table.path} has no score for each of its {len(classes)} classes, only the confidence "
                f"{columns[0]!r} in the predicted class {predicted!r}. Add --predicted {_quoted(predicted)} "
                "to calibrate it as the chance of being right, or save every class's probability."
            )
        if len(classes) != 2:
            return self._of_confidence(reader, roles, predicted)
        order = self._order_of_two(classes)
        reader = replace(reader, predicted=predicted, classes=order.classes)
        self.scores = reader.read(self.cells)
        return self._of_scores(reader, roles, order)

    def later(self, schema: Schema, unlabelled: bool) -> ScoredRows:
        """Read the rows as a calibrator's own were read."""
        options, classes = self.options, schema.classes.tolist()
        _check_stated_classes(options, classes)
        known = [*self.truth, *Roles.find(self.table, options, schema).columns]
        stated = self.truth or (label_columns(self.table, options.label) if options.label else [])
        reader = ScoreReader.matching(self.table, schema, options, [*known, *stated])
        table = self.table = reader.table
        roles = Roles.find(table, options, schema)
        taken = [*reader.sources, *roles.columns]
        if stated or not unlabelled or label_candidates(table, taken):
            self.truth = stated or label_columns(table, None, taken)
        labels = self._read_labels(table.load(self.truth), unlabelled) if self.truth else None
        self._load(reader, roles, labels, [])
        predicted = next(iter(roles.by)) if schema.confidence else None
        self._keep_complete(reader, roles, self.labels.missing & (not unlabelled), predicted)
        segments = roles.segments(self.cells)
        if segments is not None and schema.confidence:
            self.labels = self.labels.spelt_like(segments.iloc[:, 0].unique().tolist()).of_one_type()
        else:
            self.labels = as_classes(table, self.cells.index, self.labels, classes)
        what = _describe_confidence(reader, predicted) if predicted else reader.describe(classes)
        kind = "confidence" if schema.confidence else schema.input_kind
        rows = self._rows(self.scores, classes, kind, reader, roles, what, segments)
        with rows_as_in_file(table, self.cells.index):
            schema.read_scores(self.scores)
        if rows.y is None:
            return replace(rows, findings=doubts_about_scores(self.scores, schema.input_kind))
        known_rows = ~self.labels.missing
        with rows_as_in_file(table, self.cells.index[known_rows]):
            labelled = rows.take(known_rows)
            known_segments = labelled.segments if schema.segmentation else None
            sample = read_later_sample(schema, **{**labelled.arguments, "segments": known_segments})
        guessed = not (options.classes or options.positive) and guesses_about(schema, None)
        return replace(rows, findings=self._doubts(sample, schema, reader, bool(guessed), known_rows))

    def _read_labels(self, cells: pd.DataFrame, may_be_empty: bool = False) -> LabelColumn:
        labels, ignored = read_truth(self.table, cells, self.truth), self.options.ignore_label
        codes = find_classes([parse_label(label) for label in ignored], labels.values)
        self.wanted = ~np.isin(labels.codes, [code for code in codes if code is not None])
        if ignored:
            self.notes.append(f"Left out {np.sum(~self.wanted):,} rows labelled {listed(ignored)}.")
        labels = labels.mapped([None if k in codes else value for k, value in enumerate(labels.values)])
        if not labels.values and not may_be_empty:
            raise InputError(f"{self.table.path}: the column {self.truth[0]!r} is empty.")
        return spelt_alike(self.table, labels.of_one_type(), self.options)

    def _load(self, reader: ScoreReader, roles: Roles, labels: LabelColumn | None, more: list[str]) -> None:
        """Load the columns in use, and the spare ones that may show that they were misread."""
        used = [*reader.sources, *roles.columns, *more]
        taken = [*self.truth, *reader.sources, *more]
        self.ids = id_columns(self.table, taken)
        self.spare = class_columns(self.table, labels.values, taken) if labels else []
        self.cells = self.table.load([*used, *self.ids, *self.spare])
        self.labels = labels or LabelColumn([], np.full(len(self.cells), -1))
        if labels and not self.wanted.all():
            self.cells, self.labels = self.cells[self.wanted], labels.take(self.wanted)
        self.scores = reader.read(self.cells)

    def _keep_complete(
        self, reader: ScoreReader, roles: Roles, no_label: Array, predicted: str | None
    ) -> None:
        gaps: dict[str, Any] = {
            listed(self.truth, 3): no_label,
            listed(reader.sources, 3): np.isnan(self.scores).any(axis=1),
        }
        if predicted:
            gaps[repr(predicted)] = LabelColumn.read(self.cells[predicted]).missing
        keep = roles.complete_rows(self.cells, gaps, self.options.skip_incomplete)
        if not keep.all():
            self.cells, self.labels, self.scores = self.cells[keep], self.labels.take(keep), self.scores[keep]

    def _spare_labels(self) -> dict[str, LabelColumn]:
        return {name: LabelColumn.read(self.cells[name]) for name in self.spare}

    def _pivoted(self, reader: ScoreReader) -> "_Reading | None":
        """The reading of the table with one row for each case, if it has one for each case and class."""
        (column,), ids = (
            reader.columns,
            [LabelColumn.of_cells(self.cells[name]) for name in self.ids if self.spare],
        )
        for name, key in self._spare_labels().items():
            if (rows := case_rows(self.scores[:, 0], key, ids, self.labels, reader.logits)) is not None:
                wide = pivoted(self.table, column, name, key, np.flatnonzero(self.wanted)[rows])
                note = f"Each case has a row for each {name!r}; these were joined into one."
                options = replace(self.options, scores=[column], ignore_label=())
                return _Reading(wide, options, self.truth, [*self.notes, note])
        return None

    def _find_predicted(self, column: str) -> str | None:
        found = find_predicted(self.table, column, self.scores[:, 0], self.labels, self._spare_labels())
        if found and self._label_is_guessed and not is_prediction_name(found):
            raise InputError(
                f"{self.table.path}: {column!r} seems to be the confidence in a predicted class, so one of "
                f"{self.truth[0]!r} and {found!r} holds predictions. Give --label the one with the true "
                "labels."
            )
        return found

    @property
    def _label_is_guessed(self) -> bool:
        return not (self.options.label or self.options.labels_from or self.options.events)

    def _order(self, columns: Sequence[str]) -> ClassOrder:
        logits = self.options.logits or is_named_logits(self.table, self.options.scores)
        scores = np.clip(self.scores, -1e9, 1e9)
        if scores.shape[1] == 1:
            second = expit(scores) if logits else scores
            proba = np.hstack([1 - second, second])
        else:
            proba = softmax(scores, axis=1) if logits else scores
        names = columns if len(columns) == scores.shape[1] else ()
        return column_classes(
            self.table,
            self.cells.index,
            self.labels,
            self.truth,
            names,
            proba,
            self.options,
            self._spare_labels(),
        )

    def _order_of_two(self, classes: list[Any]) -> ClassOrder:
        """The order of two classes where each row names its own, so that any order would be right."""
        both = LabelColumn(classes, np.arange(2)).of_one_type()
        proba = np.full((2, 2), 0.5)
        order = column_classes(
            self.table, self.cells.index, both, self.truth, ["score"], proba, self.options, {}
        )
        return ClassOrder(order.classes)

    def _of_scores(self, reader: ScoreReader, roles: Roles, order: ClassOrder) -> ScoredRows:
        self.labels = as_classes(self.table, self.cells.index, self.labels, order.classes)
        self.notes += [order.note] if order.note else []
        named = len(reader.columns) == self.scores.shape[1]
        scores = pd.DataFrame(self.scores, columns=list(reader.columns)) if named else self.scores
        kind, what = "logits" if reader.logits else "probabilities", reader.describe(order.classes)
        rows = self._rows(scores, order.classes, kind, reader, roles, what, roles.segments(self.cells))
        if reader.predicted:
            rows = replace(rows, layout=Layout(reader.columns, predicted=reader.predicted))
        return self._checked(rows, reader, order.guessed)

    def _of_confidence(self, reader: ScoreReader, roles: Roles, predicted: str) -> ScoredRows:
        if self.options.classes or self.options.positive:
            raise InputError("Each row names its predicted class, so leave out --classes and --positive.")
        guesses = LabelColumn.read(self.cells[predicted]).with_case_merged().of_one_type()
        self.labels = self.labels.spelt_like(guesses.values).of_one_type()
        first, others = pd.DataFrame({predicted: as_objects(guesses)}), roles.segments(self.cells)
        segments = first if others is None else first.join(others.drop(columns=predicted, errors="ignore"))
        scores, what = (
            pd.DataFrame(self.scores, columns=list(reader.columns)),
            _describe_confidence(reader, predicted),
        )
        rows = self._rows(scores, ["wrong", "right"], "confidence", reader, roles, what, segments)
        return self._checked(rows, reader, guessed_order=False)

    def _rows(
        self,
        scores: pd.DataFrame | Array,
        classes: list[Any],
        kind: str,
        reader: ScoreReader,
        roles: Roles,
        what: str,
        segments: pd.DataFrame | None,
    ) -> ScoredRows:
        cells, n_rows, n_missing = self.cells, len(self.cells), int(self.labels.missing.sum())
        if self.truth:
            what += f", and the labels from {listed(self.truth, 4)}"
            what += f", which {n_missing:,} rows lack" if n_missing else ""
        else:
            what += ", and no labels (--label names them)"
        description = " ".join([f"Read {n_rows:,} row{'s' * (n_rows > 1)}: {what}.", *self.notes])
        return ScoredRows(
            scores, self.labels.to_array() if self.labels.values else None, roles.weights(cells),
            roles.groups(cells), classes, kind, reader.columns, description, ",".join(self.truth),
            cells.index.to_numpy(), segments, roles.times(cells), counts=roles.counts(cells),
            positive=None if kind == "confidence" else self._positive(classes),
        )  # fmt: skip

    def _positive(self, classes: list[Any]) -> Any:
        position = find_class(parse_label(self.options.positive), classes) if self.options.positive else None
        if self.options.positive and position is None:
            raise InputError(
                f"--positive must be one of the labels {listed(classes)}; got {self.options.positive!r}."
            )
        return None if position is None else classes[position]

    def _checked(self, rows: ScoredRows, reader: ScoreReader, guessed_order: bool) -> ScoredRows:
        arguments = (
            rows.arguments if rows.input_kind == "confidence" else {**rows.arguments, "segments": None}
        )
        with rows_as_in_file(self.table, self.cells.index):
            sample, schema = read_sample(**arguments, **rows.reading)
        return replace(rows, findings=self._doubts(sample, schema, reader, guessed_order, slice(None)))

    def _doubts(
        self, sample: Sample, schema: Schema, reader: ScoreReader, guessed_order: bool, rows: Array | slice
    ) -> tuple[Doubt, ...]:
        """What the check of `smartcal.doubts` finds, given what was guessed. It stops at rival labels."""
        options, scores = self.options, self.scores[rows]
        classes, top = schema.classes.tolist(), sample.scores.proba.argmax(axis=1)
        perfect = self._label_is_guessed and bool((top == sample.y).all())
        guessed: dict[Guess, bool] = {
            "class_order": guessed_order,
            "score_column": not options.scores and has_other_scores(self.table, [*self.truth, *self.cells]),
            "label_column": self._label_is_guessed
            and (bool(self.spare) or (perfect and not np.isin(scores, (0, 1)).all())),
        }
        ids = {name: LabelColumn.of_cells(self.cells[name]).codes[rows] for name in self.ids}
        found = doubts_about(sample, schema, scores, [guess for guess in guessed if guessed[guess]], ids)
        if perfect and any(doubt.kind == "labels equal the top class" for doubt in found):
            spare = {
                name: column.positions(classes)[rows][sample.positions]
                for name, column in self._spare_labels().items()
            }
            if rivals := [name for name, codes in spare.items() if _is_rival(codes, top)]:
                raise InputError(
                    f"{self.table.path}: {self.truth[0]!r} is the class with the highest score in every "
                    "row, so it probably holds predictions. Give --label one of: "
                    f"{listed([*rivals, self.truth[0]])}."
                )
        return found


def _is_rival(codes: Array, top: Array) -> bool:
    """Whether a column agrees with the top class as true labels would: often, but not always."""
    agreement = np.mean(codes == top)
    shares = np.bincount(top) / len(top)
    chance = np.sum(
        shares * np.bincount(codes + 1, minlength=len(shares) + 1)[1 : len(shares) + 1] / len(top)
    )
    return bool(1 > agreement > chance + _CLEARLY_AGREES * np.sqrt(chance * (1 - chance) / len(top)))


def _describe_confidence(reader: ScoreReader, predicted: str) -> str:
    return f"the predicted class from {predicted!r}, its confidence from {reader.columns[0]!r}"


def _quoted(name: str) -> str:
    return name if name.replace(".", "_").isidentifier() else repr(name)


def _check_stated_classes(options: FileOptions, classes: list[Any]) -> None:
    """For a fitted calibrator the flags can only confirm its classes."""
    if options.classes and find_classes(given_classes(options.classes), classes) != list(range(len(classes))):
        raise InputError(
            f"The calibrator was fitted with the classes {listed(classes)}. For others, fit it again."
        )

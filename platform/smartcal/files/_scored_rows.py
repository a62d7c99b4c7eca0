"""Reads a file of scores and labels, for fitting a calibrator or for checking a fitted one."""

import csv
import hashlib
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from smartcal.errors import InputError, SmartCalWarning
from smartcal.files._cells import merge_letter_case, name_key, parse_label
from smartcal.files._reading import check_complete, open_table, read_labels
from smartcal.files._score_columns import (
    Columns,
    Label,
    class_named_in,
    classes_named_by,
    find_columns,
    given_columns,
    read_matrix,
)
from smartcal.files._table import Table, listed
from smartcal.inputs import Schema, read_sample

_LABEL_NAMES = ("label", "labels", "target", "y", "y_true")
_SYNONYMS = {"true": "1", "1": "true", "false": "0", "0": "false"}
_USUAL_POSITIVES = {"1", "true", "t", "yes", "y", "positive", "pos"}


@dataclass(frozen=True)
class FileOptions:
    """What the user said about a file. Whatever is left out is worked out from the file."""

    label: str | None = None
    scores: Sequence[str] = ()
    weight: str | None = None
    group: str | None = None
    positive: str | None = None
    classes: str | None = None
    logits: bool = False
    skip_incomplete: bool = False
    sheet: str | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class ScoredRows:
    """A file's rows, ready for ``fit``. ``scores`` has its columns in the order of ``classes``."""

    scores: pd.DataFrame | np.ndarray
    y: np.ndarray
    weight: np.ndarray | None
    groups: np.ndarray | None
    classes: list[Any]
    input_kind: str
    columns: Columns

    @property
    def arguments(self) -> dict[str, Any]:
        """The keyword arguments of ``fit``."""
        return {"scores": self.scores, "y": self.y, "sample_weight": self.weight, "groups": self.groups}

    @property
    def description(self) -> str:
        """How the file was understood, for the user to check."""
        classes = self.classes[1:] if self.scores.shape[1] == 1 else self.classes
        return (
            f"Read {len(self.y):,} rows: the {self.input_kind} of {listed(classes, 4)} "
            f"from {listed(self.columns, 4)}."
        )

    @property
    def digest(self) -> str:
        """Tells these rows from others, in any order and format, and gives none of them away."""
        rows = pd.DataFrame(np.asarray(self.scores)).assign(y=self.y.astype(str))
        return hashlib.sha256(np.sort(pd.util.hash_pandas_object(rows, index=False)).tobytes()).hexdigest()


@dataclass(frozen=True)
class ScoreReader:
    """Reads a table's scores in the order that a fitted calibrator expects."""

    table: Table
    columns: Columns
    order: list[int] | slice
    mirrored: bool
    logits: bool

    def __post_init__(self) -> None:
        head = read_matrix(self.table, self.table.head, self.columns) if self.logits else np.empty(0)
        if head.size >= 20 and ((head >= 0) & (head <= 1)).all():
            message = f"{self.table.path}: the scores are read as logits, but look like probabilities."
            warnings.warn(message, SmartCalWarning, stacklevel=2)

    @classmethod
    def matching(
        cls, table: Table, schema: Schema, given: Sequence[str], taken: Sequence[str]
    ) -> "ScoreReader":
        logits = schema.input_kind == "logits"
        classes = [parse_label(label) for label in schema.classes.tolist()]
        fitted = schema.columns or ()
        if given:
            columns = given_columns(table, given, taken)
        elif fitted:
            columns = tuple(table.column(name, "--scores") for name in fitted)
        else:
            columns = find_columns(table, classes, taken, logits)
        order: list[int] | slice = slice(None)
        same = [found[0] for name in fitted if len(found := table.matches(name)) == 1]
        if len(same) == len(fitted) and set(same) == set(columns):
            order = [columns.index(name) for name in same] if len(columns) > 1 else order
            return cls(table, columns, order, False, logits)
        if len(columns) == len(classes) and (named := classes_named_by(columns, classes)):
            order = [named.index(label) for label in classes]
        mirrored = (
            len(columns) == 1 and len(classes) == 2 and class_named_in(columns[0], classes) == classes[0]
        )
        return cls(table, columns, order, mirrored, logits)

    def read(self, batch: pd.DataFrame) -> np.ndarray:
        matrix = read_matrix(self.table, batch, self.columns)[:, self.order]
        if self.mirrored and matrix.shape[1] == 1:
            return -matrix if self.logits else 1 - matrix
        return matrix


def read_scored_rows(path: Path, options: FileOptions, schema: Schema | None = None) -> ScoredRows:
    """Read and check a file's labelled scores; with a ``schema``, as its calibrator's were at fit time."""
    expected = [options.label] if options.label else _LABEL_NAMES
    table = open_table(path, expected=expected, sheet=options.sheet, encoding=options.encoding)
    label = _label_column(table, options.label)
    weight = table.column(options.weight, "--weight") if options.weight else None
    group = table.column(options.group, "--group") if options.group else None
    taken = list(dict.fromkeys(name for name in (label, weight, group) if name))
    cells = table.load(taken)
    labels = _one_type(read_labels(cells[label]))
    if not any(value is not None for value in labels):
        raise InputError(f"{path}: the column {label!r} is empty.")

    if schema is None:
        # In an .npz file the array's name is the format's own statement of what it holds.
        logits = options.logits or (path.suffix.lower() == ".npz" and _only_logits(table, options))
        labels = _spelt_alike(table, labels, options)
        columns = given_columns(table, options.scores, taken) or find_columns(
            table, _distinct(labels), taken, logits
        )
        reader = ScoreReader(table, columns, slice(None), False, logits)
    else:
        reader = ScoreReader.matching(table, schema, options.scores, taken)
    scores = reader.read(table.load(reader.columns))
    weights = table.numbers(cells[weight]) if weight else np.ones(len(cells))
    groups = read_labels(cells[group]) if group else [0] * len(cells)

    gaps = {
        repr(label): np.array([value is None for value in labels]),
        f"the score{'s' * (len(reader.columns) > 1)} {listed(reader.columns, 3)}": np.isnan(scores).any(
            axis=1
        ),
        repr(weight): np.isnan(weights),
        f"the group {group!r}": np.array([value is None for value in groups]),
    }
    keep = ~np.any(list(gaps.values()), axis=0)
    empty = " or ".join(what for what, rows in gaps.items() if rows.any())
    check_complete(table, cells.index[~keep], empty, options.skip_incomplete)
    if not keep.any():
        raise InputError(f"{path} has no complete rows.")
    rows, scores = cells.index[keep], scores[keep]
    labels = [value for value, kept in zip(labels, keep, strict=True) if kept]

    if schema is None:
        classes = _one_type(_classes(table, rows, labels, reader.columns, scores, options))
    else:
        classes = schema.classes.tolist()
    y = np.array(classes, dtype=object)[_positions(table, rows, labels, classes)]
    named = schema is None and len(reader.columns) == scores.shape[1]
    found = ScoredRows(
        pd.DataFrame(scores, columns=list(reader.columns)) if named else scores,
        y,
        weights[keep] if weight else None,
        np.array([str(value) for value in groups], dtype=object)[keep] if group else None,
        classes,
        "logits" if reader.logits else "probabilities",
        tuple(np.array(reader.columns)[reader.order].tolist()),
    )
    with rows_as_in_file(table, rows):
        if schema is None:
            kind = found.input_kind
            read_sample(scores, y, sample_weight=found.weight, input_kind=kind, classes=classes, warn=False)
        else:
            schema.read_sample(scores, y, sample_weight=found.weight)
    return found


@contextmanager
def rows_as_in_file(table: Table, rows: Sequence[int]) -> Iterator[None]:
    """Reword the input gate's errors, which count rows from 0, with the file's own numbers."""
    try:
        yield
    except InputError as error:
        pattern = r"[Rr]ow (\d+) \(counting from 0\)"
        message = re.sub(pattern, lambda found: f"{table.unit} {rows[int(found[1])]}", str(error))
        raise InputError(f"{table.path}: {message}") from error


def _label_column(table: Table, name: str | None) -> str:
    if name is not None:
        return table.column(name, "--label")
    found = [column for usual in _LABEL_NAMES for column in table.matches(usual)]
    if len(found) != 1:
        raise InputError(
            f"{table.path}: which column holds the true labels? Give --label one of: "
            f"{listed(found or table.columns)}."
        )
    return found[0]


def _only_logits(table: Table, options: FileOptions) -> bool:
    if options.scores:
        return [name_key(name) for name in options.scores] == ["logits"]
    return "logits" in table.columns and "probs" not in table.columns


def _one_type(labels: list[Any]) -> list[Any]:
    """Whole numbers become text if any label is text."""
    if any(isinstance(label, str) for label in labels):
        return [label if label is None else str(label) for label in labels]
    return labels


def _distinct(labels: Sequence[Any]) -> list[Label]:
    return sorted({label for label in labels if label is not None})


def _spelt_alike(table: Table, labels: list[Any], options: FileOptions) -> list[Any]:
    """Merge labels that differ only in case, unless ``--classes`` or the columns tell them apart."""
    merged = merge_letter_case(labels)
    present = _distinct(labels)
    if len(_distinct(merged)) == len(present):
        return merged
    named_apart = all(any(column.endswith(str(label)) for column in table.columns) for label in present)
    return labels if options.classes or named_apart else merged


def _classes(
    table: Table,
    rows: pd.Index,
    labels: list[Label],
    columns: Columns,
    scores: np.ndarray,
    options: FileOptions,
) -> list[Label]:
    """The class of each score column."""
    present, n_classes = _distinct(labels), max(2, scores.shape[1])
    if options.positive is not None and (scores.shape[1] > 1 or options.classes):
        raise InputError("--positive is for a single score column, and does not go with --classes.")
    if options.classes:
        given = [parse_label(name) for name in next(csv.reader([options.classes]))]
        if None in given:
            raise InputError(f"--classes has an empty name: {options.classes!r}.")
        return given
    if len(present) > n_classes:
        counts = Counter(labels).most_common()
        raise InputError(
            f"{table.path} has {len(present)} labels ({listed([label for label, _ in counts])}) but scores "
            f"for {n_classes} classes, in {listed(columns, 4)}. The rarest label is first in {table.unit} "
            f"{rows[labels.index(counts[-1][0])]}. Correct it, or name every score column with --scores."
        )
    if scores.shape[1] == 1:
        return _binary_classes(table, labels, columns[0], scores[:, 0], options.positive)
    if len(columns) > 1 and (named := classes_named_by(columns, present)):
        return named
    # Sorted labels are the rule, unless letter case decides their order or a column's name says otherwise.
    words = [label for label in present if isinstance(label, str)]
    contradicted = any(
        class_named_in(column, words) not in (None, label)
        for column, label in zip(columns, words, strict=False)
    )
    if len(present) == n_classes and present == sorted(present, key=_ignoring_case) and not contradicted:
        return present
    numbers = [label for label in present if isinstance(label, int)]
    if numbers and numbers[0] == 0 and numbers[-1] < n_classes:
        return list(range(n_classes))
    if numbers and numbers[0] >= 1 and numbers[-1] == n_classes:
        return list(range(1, n_classes + 1))
    raise InputError(
        f"{table.path}: it is unclear which of the {n_classes} scores in {listed(columns, 4)} belongs to "
        f"which of the labels {listed(present)}. List the classes in the scores' order with --classes."
    )


def _ignoring_case(label: Any) -> Any:
    return name_key(label) if isinstance(label, str) else label


def _binary_classes(
    table: Table, labels: list[Label], column: str, scores: np.ndarray, given: str | None
) -> list[Label]:
    """The two classes of a lone score column, with the one that it scores last."""
    present = sorted(set(labels), key=_ignoring_case)
    if present in ([0], [1]):
        present = [0, 1]
    if len(present) < 2:
        raise InputError(f"{table.path} has only the label {present[0]!r}. Name both classes with --classes.")
    if given is not None:
        positive = _find_class(parse_label(given), present)
        if positive is None:
            raise InputError(f"--positive must be one of the labels {listed(present)}; got {given!r}.")
        return [present[1 - positive], present[positive]]
    named = class_named_in(column, present)
    if named is not None:
        return [label for label in present if label != named] + [named]
    is_last = np.array([label == present[1] for label in labels])
    ranks = pd.Series(scores).rank().to_numpy()
    # Mann-Whitney's z: how clearly the last class has the higher scores.
    spread = np.sqrt(is_last.sum() * (~is_last).sum() * (len(ranks) + 1) / 12)
    z = (ranks[is_last] - ranks.mean()).sum() / max(spread, 1e-9)
    usual = isinstance(present[1], int) or name_key(present[1]) in _USUAL_POSITIVES
    problem = f"{table.path}: {column!r} is higher for {present[0]!r} than for {present[1]!r}."
    if z < 0 and not usual:
        raise InputError(f"{problem} Say which class it scores with --positive.")
    if z < -3:
        warnings.warn(f"{problem} If it scores the former, pass --positive.", SmartCalWarning, stacklevel=2)
    return present


def _find_class(label: Any, classes: Sequence[Any]) -> int | None:
    """A label's position among the classes: as spelt, else ignoring case, else with true for 1."""
    spelt = [str(parse_label(name)) for name in classes]
    if str(label) in spelt:
        return spelt.index(str(label))
    keys = [name_key(name) for name in spelt]
    for key in (name_key(label), _SYNONYMS.get(name_key(label))):
        if key in keys and keys.count(key) == 1:
            return keys.index(key)
    return None


def _positions(table: Table, rows: pd.Index, labels: list[Label], classes: list[Any]) -> np.ndarray:
    exact = {str(name): position for position, name in enumerate(classes)}
    found = {}
    for label in dict.fromkeys(labels):
        found[label] = exact[str(label)] if str(label) in exact else _find_class(label, classes)
        if found[label] is None:
            where = table.locate([rows[labels.index(label)]])
            raise InputError(f"{where}: the label {label!r} is not one of the classes {listed(classes)}.")
    return np.array([found[label] for label in labels])

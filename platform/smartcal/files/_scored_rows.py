"""Reads a file of scores and labels, for fitting a calibrator or for checking a fitted one."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from smartcal.errors import InputError
from smartcal.files._cells import name_key
from smartcal.files._classes import class_positions, column_classes, distinct, one_type, spelt_alike
from smartcal.files._options import FileOptions
from smartcal.files._reading import _feature, check_complete, open_table, read_labels
from smartcal.files._score_columns import (
    Columns,
    find_columns,
    given_columns,
    one_hot_positions,
)
from smartcal.files._score_reader import ScoreReader, rows_as_in_file
from smartcal.files._table import Table, listed
from smartcal.inputs import Schema, read_sample

_LABEL_NAMES = ("label", "labels", "target", "y", "y_true")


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
    #: How the file was understood, for the user to check.
    description: str
    label: str = ""
    segments: pd.DataFrame | None = None
    doubts: tuple[Any, ...] = ()

    @property
    def arguments(self) -> dict[str, Any]:
        """The keyword arguments of ``fit``."""
        rows = {"scores": self.scores, "y": self.y, "sample_weight": self.weight, "groups": self.groups}
        return rows if self.segments is None else {**rows, "segments": self.segments}

    @property
    def digest(self) -> str:
        """Tells these rows from others, in any order and format, and gives none of them away."""
        rows = pd.DataFrame(np.asarray(self.scores)).assign(y=self.y.astype(str))
        return hashlib.sha256(np.sort(pd.util.hash_pandas_object(rows, index=False)).tobytes()).hexdigest()


def read_scored_rows(path: Path, options: FileOptions, schema: Schema | None = None) -> ScoredRows:
    """Read and check a file's labelled scores; with a ``schema``, as its calibrator's were at fit time."""
    expected = [options.label] if options.label else _LABEL_NAMES
    table = open_table(path, expected=expected, sheet=options.sheet, encoding=options.encoding)
    label = _label_column(table, options.label)
    weight = table.column(options.weight, "--weight") if options.weight else None
    group = table.column(options.group, "--group") if options.group else None
    by = [table.column(name, "--by") for item in options.by for name in item.split(",")]
    taken = list(dict.fromkeys(name for name in (label, weight, group, *by) if name))
    cells = table.load(taken)
    labels = one_type(one_hot_positions(read_labels(cells[label])))
    if not any(value is not None for value in labels):
        raise InputError(f"{path}: the column {label!r} is empty.")

    if schema is None:
        # In an .npz file the array's name is the format's own statement of what it holds.
        logits = options.logits or (path.suffix.lower() == ".npz" and _only_logits(table, options))
        labels = spelt_alike(table, labels, options)
        columns = given_columns(table, options.scores, taken) or find_columns(
            table, distinct(labels), taken, logits
        )
        reader = ScoreReader(table, columns, logits)
    else:
        reader = ScoreReader.matching(table, schema, options.scores, taken)
    scores = reader.read(table.load(reader.columns))
    weights = table.numbers(cells[weight]) if weight else np.ones(len(cells))
    groups = read_labels(cells[group]) if group else [0] * len(cells)

    gaps = {
        repr(label): np.array([value is None for value in labels]),
        listed(reader.columns, 3): np.isnan(scores).any(axis=1),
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
        classes = one_type(column_classes(table, rows, labels, reader.columns, scores, options))
    else:
        classes = schema.classes.tolist()
    y = np.array(classes, dtype=object)[class_positions(table, rows, labels, classes)]
    named = schema is None and len(reader.columns) == scores.shape[1]
    found = ScoredRows(
        pd.DataFrame(scores, columns=list(reader.columns)) if named else scores,
        y,
        weights[keep] if weight else None,
        np.array([str(value) for value in groups], dtype=object)[keep] if group else None,
        classes,
        "logits" if reader.logits else "probabilities",
        reader.columns,
        f"Read {len(y):,} row{'s' * (len(y) > 1)}: {reader.describe(classes)}.",
        label,
        pd.DataFrame({name: _feature(table, cells[name][keep]) for name in by}) if by else None,
    )
    with rows_as_in_file(table, rows):
        if schema is None:
            kind = found.input_kind
            read_sample(scores, y, sample_weight=found.weight, input_kind=kind, classes=classes, warn=False)
        else:
            schema.read_sample(scores, y, sample_weight=found.weight)
    return found


def read_compared_rows(path: Path, options: FileOptions, models: list[str]) -> dict[str, ScoredRows]:
    """Read the scores of several models for the same rows. Each of ``models`` is a value of ``--scores``."""
    return {model: read_scored_rows(path, replace(options, scores=[model])) for model in models}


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

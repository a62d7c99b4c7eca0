"""Matches the labels in a file with the classes of its score columns."""

import csv
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from smartcal.errors import InputError
from smartcal.files._cells import merge_letter_case, name_key, parse_label
from smartcal.files._options import FileOptions
from smartcal.files._score_columns import Columns, Label, classes_named_by
from smartcal.files._table import Table, listed
from smartcal.inputs import class_named_in, names_contradict

_SYNONYMS = {"true": "1", "1": "true", "false": "0", "0": "false"}
_USUAL_POSITIVES = {"1", "true", "t", "yes", "y", "positive", "pos"}


def one_type(labels: list[Any]) -> list[Any]:
    """Whole numbers become text if any label is text."""
    if any(isinstance(label, str) for label in labels):
        return [label if label is None else str(label) for label in labels]
    return labels


def distinct(labels: Sequence[Any]) -> list[Label]:
    return sorted({label for label in labels if label is not None})


def spelt_alike(table: Table, labels: list[Any], options: FileOptions) -> list[Any]:
    """Merge labels that differ only in case, unless ``--classes`` or the columns tell them apart."""
    merged = merge_letter_case(labels)
    present = distinct(labels)
    if len(distinct(merged)) == len(present):
        return merged
    named_apart = all(any(column.endswith(str(label)) for column in table.columns) for label in present)
    return labels if options.classes or named_apart else merged


def column_classes(
    table: Table,
    rows: pd.Index,
    labels: list[Label],
    columns: Columns,
    scores: np.ndarray,
    options: FileOptions,
) -> list[Label]:
    """The class of each score column."""
    present, n_classes = distinct(labels), max(2, scores.shape[1])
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
    contradicted = names_contradict(columns, present)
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
    usual = isinstance(present[1], int) or name_key(present[1]) in _USUAL_POSITIVES
    if not usual and ranks[is_last].mean() < ranks.mean():
        raise InputError(
            f"{table.path}: {column!r} is higher for {present[0]!r} than for {present[1]!r}. "
            "Say which class it scores with --positive."
        )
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


def class_positions(table: Table, rows: pd.Index, labels: list[Label], classes: list[Any]) -> np.ndarray:
    exact = {str(name): position for position, name in enumerate(classes)}
    found = {}
    for label in dict.fromkeys(labels):
        found[label] = exact[str(label)] if str(label) in exact else _find_class(label, classes)
        if found[label] is None:
            where = table.locate([rows[labels.index(label)]])
            raise InputError(f"{where}: the label {label!r} is not one of the classes {listed(classes)}.")
    return np.array([found[label] for label in labels])

"""Gives each score column of a file its class, from the flags, the file's own list, or the gate's rule."""

import csv
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smartcal.errors import InputError
from smartcal.files._cells import name_key, parse_label
from smartcal.files._labels import LabelColumn, one_type
from smartcal.files._options import FileOptions
from smartcal.files._table import Table, listed
from smartcal.files._top_class import order_shown
from smartcal.files._truth import MULTI_LABEL_HINT
from smartcal.inputs import Array, Labels, classes_named_in, find_class, find_classes, infer_classes

_USUAL_POSITIVES = {"1", "true", "t", "yes", "y", "positive", "pos"}


@dataclass(frozen=True)
class ClassOrder:
    classes: list[Any]
    #: Whether nothing in the file or the flags gave the order.
    guessed: bool = False
    note: str = ""


def is_usual_positive(label: Any) -> bool:
    """Whether a label is one that people give to the event, and not to its absence.

    Parameters
    ----------
    label : str or number

    Returns
    -------
    bool

    Examples
    --------
    >>> is_usual_positive("Yes"), is_usual_positive(0)
    (True, False)
    """
    return name_key(label) in _USUAL_POSITIVES


def spelt_alike(table: Table, labels: LabelColumn, options: FileOptions) -> LabelColumn:
    """Merge labels that differ only in case, unless ``--classes`` or the columns tell them apart."""
    merged = labels.with_case_merged()
    if len(merged.values) == len(labels.values):
        return labels
    named_apart = all(any(name.endswith(str(label)) for name in table.all_columns) for label in labels.values)
    return labels if options.classes or named_apart else merged


def given_classes(text: str) -> list[Any]:
    given = [parse_label(name) for name in next(csv.reader([text]))]
    if None in given:
        raise InputError(f"--classes has an empty name: {text!r}.")
    return one_type(given)


def column_classes(
    table: Table,
    rows: pd.Index,
    labels: LabelColumn,
    label_columns: Sequence[str],
    columns: Sequence[str],
    proba: Array,
    options: FileOptions,
    spare: Mapping[str, LabelColumn],
) -> ClassOrder:
    """The class of each column of the (n, K) ``proba``. ``columns`` is empty if they have no names."""
    n_classes = proba.shape[1]
    if options.classes:
        return ClassOrder(given_classes(options.classes))
    if len(labels.values) > n_classes:
        order = np.argsort(-labels.counts, kind="stable")
        hint = f" {MULTI_LABEL_HINT}" * any(re.search("[;,|]", str(label)) for label in labels.values)
        raise InputError(
            f"{table.path} has {len(order)} labels ({listed([labels.values[k] for k in order])}) but scores "
            f"for {n_classes} classes{f', in {listed(columns, 4)}' if columns else ''}. The rarest label is "
            f"first in {table.unit} {rows[(labels.codes == order[-1]).argmax()]}. Correct it, leave a "
            "label's rows out with --ignore-label, or name every score column with --scores." + hint
        )
    present = [0, 1] if n_classes == 2 and labels.values in ([0], [1]) else sorted(labels.values)
    target = label_columns[0].rpartition(":")[2]
    named = classes_named_in(columns, present, target) if columns else None
    if options.positive is not None and len(columns) == 1:
        return ClassOrder(_with_positive(options.positive, present))
    own = [parse_label(name) for name in table.classes or ()]
    if len(own) == n_classes and None not in [*own, *find_classes(labels.values, own)]:
        return ClassOrder(one_type(own))
    if named is not None:
        return ClassOrder(one_type(named))
    shown = order_shown(proba, present, spare)
    if shown is not None and shown[1] != present:
        return ClassOrder(shown[1], guessed=True, note=f"The order of the classes follows from {shown[0]!r}.")
    if len(label_columns) == n_classes == len(present):
        return ClassOrder(labels.values, guessed=True)  # one-hot columns, in the order of the scores
    if len(present) < 2 == n_classes:
        raise InputError(f"{table.path} has only the label {present[0]!r}. Name both classes with --classes.")
    if len(labels.values) < 2 == n_classes:
        return ClassOrder(present, guessed=True)
    return _sorted_order(table, labels, label_columns[0], columns, proba)


def _with_positive(given: str, present: list[Any]) -> list[Any]:
    positive = find_class(parse_label(given), present)
    if positive is None or len(present) < 2:
        raise InputError(f"--positive must be one of the labels {listed(present)}; got {given!r}.")
    return [present[1 - positive], present[positive]]


def _sorted_order(
    table: Table, labels: LabelColumn, label: str, columns: Sequence[str], proba: Array
) -> ClassOrder:
    n_classes = proba.shape[1]
    # Digits that the format declares to be text sort as text, as they do when passed to the library.
    as_text = table.separator is None and isinstance(table.head[label].iloc[0], str)
    values = (
        [str(value) for value in labels.values]
        if as_text and len(labels.values) == n_classes
        else labels.values
    )
    coded = Labels(sorted(values), np.argsort(np.argsort(np.array(values, dtype=object)))[labels.codes])
    try:
        usual = infer_classes(coded, tuple(columns) or None, n_classes)
        classes = infer_classes(coded, tuple(columns) or None, n_classes, proba)
    except InputError as error:
        raise InputError(f"{table.path}: {error}") from error
    note = (
        ""
        if classes == usual
        else f"The classes were put in the order that the scores fit, not {listed(usual, 4)}."
    )
    if classes == [str(value) for value in sorted(labels.values)]:
        classes = sorted(labels.values)
    if len(columns) == 1 and isinstance(classes[1], str) and not is_usual_positive(classes[1]):
        ranks = pd.Series(proba[:, 1]).rank().to_numpy()
        if ranks[labels.positions(classes) == 1].mean() < ranks.mean():
            raise InputError(
                f"{table.path}: {columns[0]!r} is higher for {classes[0]!r} than for {classes[1]!r}. "
                "Say which class it scores with --positive."
            )
    return ClassOrder(classes, guessed=True, note=note)


def as_classes(
    table: Table, rows: pd.Index, labels: LabelColumn, classes: list[Any], what: str = "label"
) -> LabelColumn:
    """The labels as the classes spell them. Any other label is an error."""
    for code, position in enumerate(find_classes(labels.values, classes)):
        if position is None:
            remedy = ", or leave its rows out with --ignore-label" if what == "label" else ""
            raise InputError(
                f"{table.locate([rows[(labels.codes == code).argmax()]])}: the {what} "
                f"{labels.values[code]!r} is not one of the classes {listed(classes)}. Correct it{remedy}."
            )
    return labels.spelt_like(classes)

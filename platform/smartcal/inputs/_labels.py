"""Rules for labels: which class each score column stands for, and which class each row belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from smartcal.errors import InputError
from smartcal.inputs._arrays import (
    Array,
    RowError,
    as_array,
    as_column,
    as_floats,
    distinct_cells,
    first_row,
    holds_lists,
    listing,
    recoded,
)
from smartcal.inputs._frames import as_pandas, column_names
from smartcal.inputs._levels import is_missing
from smartcal.inputs._names import (
    class_hinted_in,
    class_named_in,
    find_classes,
    label_key,
    loose_key,
    named_by,
    names_contradict,
    natural_key,
    stems,
    tidy_text,
    whole_number,
)

Label = str | int | float | bool

# Standard errors by which the scores must favour another order of the classes over the usual one.
_CLEARLY_BETTER = 2.0


class LabelError(RowError):
    """A row's label is not a class. It may come from another file than the row's scores."""


@dataclass(frozen=True)
class Labels:
    """Row i has the label ``values[codes[i]]``; ``values`` is sorted, or in the order of one-hot columns."""

    values: list[Label]
    codes: Array
    one_hot: bool = False
    #: One-hot columns with no names say which column is right, not what its class is called.
    positional: bool = False


def read_labels(y: Any, n_rows: int, n_classes: int) -> Labels:
    y = as_pandas(y)
    array = as_array(y, "y")
    if holds_lists(array) and np.size(array.flat[0]) > 1:
        y = array = as_array(array.ravel().tolist(), "y")
    if array.ndim == 2 and array.shape[1] > 1:
        return _read_one_hot(y, n_rows, n_classes)
    cells, codes = distinct_cells(as_column(array, "y", n_rows), "y")
    if cells.dtype.kind in "biu":
        return Labels(cells.tolist(), codes)
    _refuse_missing("y", list(map(is_missing, cells := cells.tolist())), codes)
    values = _tidied([_plain(cell) for cell in cells], codes, n_classes)
    _refuse_missing("y", [value == "" for value in values], codes)
    distinct = sorted(set(values))
    position = {value: k for k, value in enumerate(distinct)}
    return Labels(distinct, recoded(codes, np.array([position[value] for value in values])))


def _tidied(values: list[Label], codes: Array, n_classes: int) -> list[Label]:
    """Each label as its class is spelt. Numbers among texts become texts."""
    if not any(isinstance(value, str) for value in values):
        return values
    texts = [tidy_text(label_key(value)) for value in values]
    # Letter case, or the way a number is written, tells classes apart only if each has a score column.
    keys = texts if len(set(texts)) <= n_classes else list(map(loose_key, texts))
    commonest = {keys[k]: k for k in np.argsort(np.bincount(codes), kind="stable")}
    # A class with one spelling keeps it, so that predictions equal the caller's labels.
    kept = len(commonest) == len(values) and all(isinstance(value, str) for value in values) and all(texts)
    return values if kept else [texts[commonest[key]] for key in keys]


def factorise(column: Array, what: str) -> tuple[list[Any], Array]:
    """The sorted distinct values and each row's position among them; a missing value is an error."""
    cells, codes = distinct_cells(column, what)
    _refuse_missing(what, list(map(is_missing, distinct := cells.tolist())), codes)
    if column.dtype.kind != "O":
        return distinct, codes
    try:
        order = sorted(range(len(distinct)), key=distinct.__getitem__)
    except TypeError as error:
        raise InputError(f"{what} mixes types ({listing(distinct)}); convert them to one.") from error
    return [distinct[i] for i in order], np.argsort(order)[codes]


def _refuse_missing(what: str, missing: list[bool], codes: Array) -> None:
    if any(missing):
        raise RowError(
            f"{what} is missing in ", first_row(np.array(missing)[codes]), ". Drop or fill such rows."
        )


def _plain(value: Any) -> Label:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if not isinstance(value, Label) or value in (np.inf, -np.inf):
        raise InputError(f"Labels must be text, finite numbers or booleans; got {value!r}.")
    return value


def _read_one_hot(y: Any, n_rows: int, n_classes: int) -> Labels:
    matrix = as_floats(y, "y")
    if matrix.shape != (n_rows, n_classes):
        raise InputError(
            f"y has shape {matrix.shape}; expected ({n_rows},), or ({n_rows}, {n_classes}) if it is one-hot."
        )
    bad = ((matrix != 0) & (matrix != 1)).any(axis=1) | (matrix.sum(axis=1) != 1)
    if bad.any():
        raise RowError("One-hot labels need one 1 in each row and 0 elsewhere; ", first_row(bad), " differs.")
    named = column_names(y) is not None
    values = [_plain(name) for name in (y.columns if named else range(n_classes))]
    return Labels(values, matrix.argmax(axis=1), one_hot=True, positional=not named)


def read_classes(classes: Any, n_classes: int) -> list[Label]:
    values = [_plain(value) for value in as_array(classes, "classes").tolist()]
    if len(values) != n_classes or len({label_key(value) for value in values}) != n_classes:
        raise InputError(
            f"classes must name each of the {n_classes} classes once, in the order of the score columns; "
            f"got {listing(values)}."
        )
    return values


def infer_classes(
    labels: Labels,
    columns: tuple[str, ...] | None,
    n_classes: int,
    proba: Array | None = None,
    target: str | None = None,
    *,
    lone: bool = False,
) -> list[Label]:
    """The label of each score column: by the columns' names, else sorted, else counted from 0 or 1.

    Where the labels sort in two ways, the probabilities ``proba`` choose between them. ``target`` is the
    name of the labels' column. A ``lone`` score whose labels are all 1 is the chance of a 1.
    """
    values = labels.values
    if columns is not None and not labels.positional:
        named = classes_named_in(columns, values, target)
        if named is None and labels.one_hot:
            named = _named_like(values, columns)
        if named is not None:
            return named
    if len(values) == n_classes:
        order = values if labels.one_hot else _sorted_classes(labels, columns, proba, lone)
        if columns is not None and len(columns) > 1 and names_contradict(columns, order):
            raise InputError(
                f"The score columns {listing(columns)} are named after some of the labels {listing(values)}, "
                "but not in that order. Pass classes=[...] with the label of each score column."
            )
        return order
    if any(isinstance(value, float) and not value.is_integer() for value in values):
        raise InputError(
            f"y must hold each row's class, but holds fractions ({listing(values, 3)}). Are the arguments "
            "swapped? fit takes (scores, y), and metrics take (y, probabilities)."
        )
    if len(values) > n_classes:
        rarest = int(np.bincount(labels.codes, minlength=len(values)).argmin())
        raise LabelError(
            f"There are {len(values)} different labels ({listing(values)}) but the scores cover {n_classes} "
            f"classes. The rarest, {values[rarest]!r}, is in ",
            first_row(labels.codes == rarest),
            ". Correct the labels, or give one score column for each class." + _drop_hint(values),
        )
    if n_classes == 2 and isinstance(values[0], bool):
        return [False, True]
    if all(not isinstance(value, str) and value == int(value) for value in values):
        low, high = int(values[0]), int(values[-1])
        if (low == 0 and high < n_classes) or (lone and low == 1):
            return list(range(n_classes))
        if low >= 1 and high == n_classes:
            return list(range(1, n_classes + 1))
    raise InputError(
        f"The scores cover {n_classes} classes but the labels are only {listing(values)}, so it is unclear "
        f"which column is which. Pass classes=[...] with the label of each score column.{_drop_hint(values)}"
    )


def _drop_hint(values: Sequence[Label]) -> str:
    return " The label -100 usually marks padding or a row to ignore: drop those rows." * (-100 in values)


def classes_named_in(
    columns: Sequence[str], values: Sequence[Label], target: str | None = None
) -> list[Label] | None:
    """The classes in order, if the columns' names give it. A lone ``p_bad`` makes ``bad`` the second."""
    if len(columns) > 1:
        return named_by(values, columns)
    positive = class_named_in(columns[0], values, target) if len(values) == 2 else None
    return None if positive is None else [value for value in values if value != positive] + [positive]


def _sorted_classes(
    labels: Labels, columns: tuple[str, ...] | None, proba: Array | None, lone: bool
) -> list[Label]:
    """Tools sort text by code point, ``Yes`` before ``no`` and ``10`` before ``2``, and people do not."""
    usual, rival = labels.values, sorted(labels.values, key=natural_key)
    if columns is not None and len(columns) == 1:
        usual, rival = rival, usual
        if class_hinted_in(columns[0], usual) == usual[0]:
            rival = usual[::-1]
    elif lone and [whole_number(str(label)) for label in rival] in ([-1, 1], [0, 1]):
        usual, rival = rival, usual
    if proba is None or rival == usual:
        return usual
    gain = variance = 0.0
    for code, label in enumerate(labels.values):
        if (was := usual.index(label)) != (other := rival.index(label)):
            change, own = proba[:, other] - proba[:, was], labels.codes == code
            gain += change[own].mean() - change.mean()
            variance += change.var() / own.sum()
    return rival if gain > _CLEARLY_BETTER * variance**0.5 + 1e-12 else usual


def _named_like(one_hot: list[Label], names: Sequence[Label]) -> list[Label] | None:
    """One-hot columns such as ``y_cat`` in the order of ``names`` such as ``cat`` or ``p_cat``."""
    by_ending = dict(zip(stems([str(name) for name in one_hot]), one_hot, strict=True))
    named = named_by(list(by_ending), [str(name) for name in names])
    return named and [by_ending[ending] for ending in named]


def find_labels(values: Sequence[Label], classes: Sequence[Label]) -> list[int | None]:
    """Each of a column's distinct labels as a position among the classes; None if it is not one of them.

    Labels that count from 0 are positions already, as in torch, if there are over two classes with names.
    With two, a 1 may as well mean "yes". Without a 0, the labels may count from 1.
    """
    if len(classes) > 2 and 0 in values and _are_positions(values, classes):
        return [int(value) if 0 <= int(value) < len(classes) else None for value in values]
    return find_classes(values, classes)


def _are_positions(values: Sequence[Label], classes: Sequence[Label]) -> bool:
    """Whether the labels are whole numbers, and the classes are names of which none is such a number."""
    return (
        all(type(value) in (int, float) and value % 1 == 0 for value in values)
        and all(isinstance(name, str) and whole_number(name) is None for name in classes)
        and set(find_classes([*values, *range(len(classes) + 1)], classes)) == {None}
    )


def encode(labels: Labels, classes: list[Label], what: str = "label") -> Array:
    """Each row's score column."""
    if labels.positional or classes is labels.values:
        return labels.codes
    columns = np.array([-1 if k is None else k for k in find_labels(labels.values, classes)])
    if labels.one_hot and (columns < 0).all():
        order = _named_like(labels.values, classes) or labels.values
        return np.array([order.index(value) for value in labels.values])[labels.codes]
    codes = recoded(labels.codes, columns)
    if columns.min() < 0 and codes.min() < 0:
        row = first_row(codes < 0)
        label = labels.values[labels.codes[row]]
        unknown = f" is not among the classes {listing(classes)}."
        if columns.max() < 0 and _are_positions(labels.values, classes):
            unknown += " Give each row's class by its name."
        kind = LabelError if what == "label" else RowError
        raise kind(f"The {what} {label!r} in ", row, unknown + _drop_hint([label]))
    return codes

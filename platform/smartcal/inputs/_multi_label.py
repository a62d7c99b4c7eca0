"""Rules for many labels: a score and an outcome for each row and label."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from smartcal.errors import InputError
from smartcal.inputs._arrays import Array, RowError, as_array, as_floats, first_row, listing
from smartcal.inputs._frames import first_cell
from smartcal.inputs._kinds import Kind
from smartcal.inputs._names import class_named_in, label_key, named_by, stems, without_shared_words
from smartcal.inputs._scores import read_matrix, read_probabilities

# Looking for a label in a name compares it with every label.
_MOST_COMPARED = 100
# Where the scores expect this many rows without a label, that none has a 0 is no chance.
_EXPECTED_ZEROS = 3

Names = tuple[str, ...]


def in_label_order(
    matrix: Array, labels: Names, names: Names | None, fitted: Names | None, what: str
) -> Array:
    """The columns called ``names`` in the order of ``labels``, whose fitted columns were ``fitted``."""
    n_labels = len(labels)
    if matrix.shape[1] != n_labels:
        hint = " Give a single row as [[...]]." * (matrix.shape == (n_labels, 1))
        raise InputError(
            f"{what} has shape {matrix.shape} but there are {n_labels} labels; expected shape "
            f"(n, {n_labels}).{hint}"
        )
    if names is None or names == fitted:
        return matrix
    if (order := _positions(labels, names)) is not None:
        return matrix[:, order]
    if fitted is not None:
        raise InputError(
            f"The columns of {what} are {listing(names)} but the calibrator was fitted on "
            f"{listing(fitted)}. Rename them, or pass an array in the fitted order."
        )
    return matrix


def _positions(labels: tuple[str, ...], names: tuple[str, ...]) -> list[int] | None:
    """Where each label's column is among these, if their names say so."""
    for wanted in (list(labels), stems(labels)):
        named = named_by(wanted, names) if len(names) > 1 else None
        if named is not None:
            position = {label: j for j, label in enumerate(named)}
            return [position[label] for label in wanted]
    # Whole numbers in a name, as in score_1, need not be labels.
    words = [stem for stem in stems(labels) if not stem.isdigit()]
    for name, stem in zip(names[:_MOST_COMPARED], stems(labels), strict=False):
        if (found := class_named_in(name, words)) not in (None, stem):
            raise InputError(
                f"The column {name!r} is named after the label {found!r} but stands in the place of "
                f"{stem!r}. Name every column after its label, or pass arrays in one order."
            )
    return None


def read_label_scores(scores: Any, kind: Kind) -> Array:
    """(n, L) checked values of this kind."""
    by_label = isinstance(scores, list | tuple) and np.ndim(first_cell(scores)) == 2
    matrix = _from_pairs(scores, kind) if by_label else read_matrix(scores)
    kind.check(matrix, alone=True)
    return matrix


def _from_pairs(pairs: list[Any], kind: Kind) -> Array:
    """(n, L) scores from what scikit-learn's multi-output classifiers give: (n, 2) for each label."""
    matrices = [read_matrix(pair) for pair in pairs]
    for label, matrix in enumerate(matrices):
        if matrix.shape != (len(matrices[0]), 2):
            raise InputError(
                f"In a list of scores by label, each needs the shape ({len(matrices[0])}, 2), but label "
                f"{label} (counting from 0) has {matrix.shape}. A classifier gives one column for a label "
                "that never varied in its training rows; leave that label out."
            )
    if kind.name == "probabilities":
        return np.column_stack([read_probabilities(matrix)[:, 1] for matrix in matrices])
    differ = kind.name in ("logits", "ratings")
    return read_matrix(
        np.column_stack([pair[:, 1] - pair[:, 0] if differ else pair[:, 1] for pair in matrices])
    )


def read_label_outcomes(y: Any) -> Array:
    cells = as_array(y, "Y")
    outcomes = as_floats(np.where(pd.isna(cells), np.nan, cells) if cells.dtype == object else cells, "Y")
    if outcomes.ndim > 2 or not outcomes.size:
        raise InputError(f"Y must have shape (n, L), with a column for each label; got {outcomes.shape}.")
    outcomes = outcomes.reshape(len(outcomes), -1)
    bad = (outcomes != 0) & (outcomes != 1) & ~np.isnan(outcomes)
    if bad.any():
        row = first_row(bad)
        remedy = "fit takes (scores, Y), with a column for each label in both."
        found = f" holds {outcomes[row][bad[row]][0]:g}. {remedy}"
        raise RowError("Y must hold 0, 1, or NaN for a missing label, but ", row, found)
    return outcomes


def refuse_blanks_for_no(proba: Array, outcomes: Array, labels: Array) -> None:
    """Refuse labels that are only 1 or missing, unless their rows are too few for a 0 to be expected."""
    has_no = (outcomes == 0).any(axis=0)
    suspects = np.flatnonzero(~has_no & np.isnan(outcomes).any(axis=0))
    expected = np.sum((1 - proba[:, suspects]) * (outcomes[:, suspects] == 1), axis=0)
    if len(refused := suspects[expected > _EXPECTED_ZEROS * has_no.any()]):
        raise InputError(
            f"In Y, the labels {listing(labels[refused])} are 1 or missing in every row, so they would seem "
            "always to apply. If a blank means no, fill it with 0."
        )


def paired_by_name(columns: Names | None, outcome_columns: Names | None) -> Array | None:
    """For each score column, the position of its outcome column, if their names say so."""
    order = _positions(outcome_columns, columns) if columns and outcome_columns else None
    return None if order is None else np.argsort(order)


def label_names(labels: ArrayLike | None, names: Names | None, n_labels: int) -> Names:
    """The labels' names: ``labels``, or else the ``names`` less a shared prefix, or else positions."""
    if labels is None:
        bare = without_shared_words(names) if names and len(names) > 1 else names
        return tuple(bare or map(str, range(n_labels)))
    given = tuple(map(label_key, as_array(labels, "labels").tolist()))
    if len(given) != n_labels or len(set(given)) != n_labels:
        raise InputError(f"labels must name each of the {n_labels} score columns once; got {listing(given)}.")
    if names and _positions(given, names) not in (None, list(range(n_labels))):
        raise InputError(f"labels must be in the order of the score columns, {listing(names)}.")
    return given

"""Rules for multi-label input: a score and an outcome for each row and label."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from smartcal.errors import InputError
from smartcal.inputs._arguments import check_choice
from smartcal.inputs._arrays import Array, as_array, as_floats, column_names, first_row, listing
from smartcal.inputs._gate import INPUT_KINDS, read_groups, read_weight
from smartcal.inputs._names import class_named_in, label_key, named_by, shared_length
from smartcal.inputs._scores import Scores, logit_scores, probability_scores, read_matrix

# Beyond this a logit is as good as infinite.
_LARGEST_LOGIT = 1000.0
# Looking for a label in a name compares it with every label.
_MOST_COMPARED = 100


@dataclass(frozen=True, eq=False)
class LabelSchema:
    """Each label's name, the names of the score and outcome columns if they had any, and the scores' kind."""

    labels: tuple[str, ...]
    columns: tuple[str, ...] | None
    outcome_columns: tuple[str, ...] | None
    input_kind: str

    def read_scores(self, scores: ArrayLike) -> Array:
        """(n, L) checked scores in the order of the labels."""
        matrix = _checked_scores(scores, self.input_kind)
        return self._in_order(matrix, column_names(scores), self.columns, "scores")

    def read_labels(self, y: ArrayLike) -> Array:
        """(n, L) outcomes in the order of the labels: 0, 1, or NaN where one is missing."""
        return self._in_order(_checked_outcomes(y), column_names(y), self.outcome_columns, "Y")

    def two_class_scores(self, values: Array) -> Scores:
        """Checked scores, (n,), as those of a label's absence and presence."""
        if self.input_kind == "logits":
            return logit_scores(np.clip(values, -_LARGEST_LOGIT, _LARGEST_LOGIT)[:, None], -_LARGEST_LOGIT)
        return probability_scores(values[:, None])

    def _in_order(self, matrix: Array, names: Any, fitted: tuple[str, ...] | None, what: str) -> Array:
        n_labels = len(self.labels)
        if matrix.shape[1] != n_labels:
            hint = " Give a single row as [[...]]." * (matrix.shape == (n_labels, 1))
            raise InputError(
                f"{what} has shape {matrix.shape} but there are {n_labels} labels; expected shape "
                f"(n, {n_labels}).{hint}"
            )
        if names is None or names == fitted:
            return matrix
        if fitted is not None and set(names) == set(fitted):
            position = {name: j for j, name in enumerate(names)}
            return matrix[:, [position[name] for name in fitted]]
        if (order := _positions(self.labels, names)) is not None:
            return matrix[:, order]
        if fitted is not None:
            raise InputError(
                f"The columns of {what} are {listing(names)} but the calibrator was fitted on "
                f"{listing(fitted)}. Rename them, or pass an array in the fitted order."
            )
        return matrix


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """Checked multi-label rows. ``scores`` and ``outcomes`` are (n, L); a missing outcome is NaN."""

    scores: Array
    outcomes: Array
    weight: Array
    groups: Array | None
    #: Whether the names of the columns, and not their order, paired scores with outcomes.
    paired_by_name: bool


def _stems(names: tuple[str, ...]) -> list[str]:
    """The names less a prefix that all share, such as ``y_``."""
    start = names[0][: shared_length(names)].rfind("_") + 1 if len(names) > 1 else 0
    stems = [name[start:] for name in names]
    return stems if all(stems) else list(names)


def _positions(labels: tuple[str, ...], names: tuple[str, ...]) -> list[int] | None:
    """Where each label's column is among these, if their names say so."""
    for wanted in (list(labels), _stems(labels)):
        named = named_by(wanted, names) if len(names) > 1 else None
        if named is not None:
            position = {label: j for j, label in enumerate(named)}
            return [position[label] for label in wanted]
    stems = _stems(labels)
    # Whole numbers in a name, as in score_1, need not be labels.
    words = [stem for stem in stems if not stem.isdigit()]
    for name, stem in zip(names[:_MOST_COMPARED], stems, strict=False):
        if (found := class_named_in(name, words)) not in (None, stem):
            raise InputError(
                f"The column {name!r} is named after the label {found!r} but stands in the place of "
                f"{stem!r}. Name every column after its label, or pass arrays in one order."
            )
    return None


def _checked_scores(scores: ArrayLike, input_kind: str) -> Array:
    matrix = read_matrix(scores)
    if input_kind == "probabilities" and (matrix.min() < 0 or matrix.max() > 1):
        for column in matrix.T:
            probability_scores(column[:, None])
    return matrix


def _checked_outcomes(y: Any) -> Array:
    array = as_array(y.to_numpy(na_value=np.nan, dtype=object) if _has_nullable_columns(y) else y, "Y")
    if array.dtype.kind == "O" and array.ndim == 1 and len(array) and isinstance(array[0], list | np.ndarray):
        array = as_array(array.tolist(), "Y")
    outcomes = as_floats(array, "Y")
    if outcomes.ndim > 2 or not outcomes.size:
        raise InputError(f"Y must have shape (n, L), with a column for each label; got {outcomes.shape}.")
    outcomes = outcomes.reshape(len(outcomes), -1)
    bad = (outcomes != 0) & (outcomes != 1) & ~np.isnan(outcomes)
    if bad.any():
        row = first_row(bad)
        raise InputError(
            f"Y must hold 0, 1, or NaN for a missing label, but row {row} (counting from 0) holds "
            f"{outcomes[row][bad[row]][0]:g}. fit takes (scores, Y), with a column for each label in both."
        )
    return outcomes


def _has_nullable_columns(y: Any) -> bool:
    """Whether a pandas frame may hold ``pd.NA``, which NumPy cannot convert."""
    return hasattr(y, "isna") and any(
        not isinstance(kind, np.dtype) or kind == "O" for kind in np.atleast_1d(y.dtypes)
    )


def read_labelled_rows(
    scores: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None,
    groups: ArrayLike | None,
    input_kind: str,
    labels: ArrayLike | None,
) -> tuple[LabelledRows, LabelSchema]:
    """Check and convert everything given to a multi-label ``fit``. The score columns set the order."""
    check_choice("input_kind", input_kind, INPUT_KINDS)
    matrix, outcomes = _checked_scores(scores, input_kind), _checked_outcomes(y)
    if outcomes.shape != matrix.shape:
        raise InputError(
            f"Y has shape {outcomes.shape} but the scores have {matrix.shape}; both need a column for each "
            "label. For one class in each row, use SmartCal."
        )
    n_rows, n_labels = matrix.shape
    columns, outcome_columns = column_names(scores), column_names(y)
    order = _positions(outcome_columns, columns) if columns and outcome_columns else None
    if outcome_columns and order is not None:
        back = np.argsort(order)
        outcomes, outcome_columns = outcomes[:, back], tuple(outcome_columns[j] for j in back)
    names = outcome_columns or columns or tuple(map(str, range(n_labels)))
    if labels is not None:
        given = tuple(map(label_key, as_array(labels, "labels").tolist()))
        if len(given) != n_labels or len(set(given)) != n_labels:
            raise InputError(
                f"labels must name each of the {n_labels} score columns once; got {listing(given)}."
            )
        if (columns or outcome_columns) and _positions(given, names) not in (None, list(range(n_labels))):
            raise InputError(
                f"labels must be in the order of the score columns, {listing(columns or names)}."
            )
        names = given
    weight = read_weight(sample_weight, n_rows)
    if np.isnan(outcomes)[weight > 0].all():
        raise InputError("Every label in Y is missing, so there is nothing to fit.")
    rows = LabelledRows(matrix, outcomes, weight, read_groups(groups, n_rows), order is not None)
    return rows, LabelSchema(names, columns, outcome_columns, input_kind)

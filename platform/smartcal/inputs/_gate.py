"""Reads what a user passes to ``fit``, and remembers enough to read later scores the same way."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from smartcal.errors import InputError, SmartCalWarning
from smartcal.inputs._arguments import check_choice, check_number
from smartcal.inputs._arrays import (
    Array,
    RowError,
    as_array,
    as_column,
    as_floats,
    column_names,
    first_row,
    listing,
)
from smartcal.inputs._confidence import CONFIDENCE, OUTCOMES, check_confidence, read_outcomes
from smartcal.inputs._labels import (
    Label,
    encode,
    factorise,
    infer_classes,
    read_classes,
    read_labels,
)
from smartcal.inputs._names import class_named_in, named_by, names_contradict
from smartcal.inputs._sample import Sample
from smartcal.inputs._scores import (
    LOG_FLOOR,
    Scores,
    logit_scores,
    probability_scores,
    read_matrix,
    read_probabilities,
)
from smartcal.inputs._segments import Segmentation

INPUT_KINDS = ("probabilities", "logits")


@dataclass(frozen=True, eq=False)
class Schema:
    """What the scores looked like at fit time: each column's class and name, their kind, the log floor."""

    classes: Array
    columns: tuple[str, ...] | None
    input_kind: str
    log_floor: float = LOG_FLOOR
    segmentation: Segmentation | None = None
    #: Whether a score is the confidence in a predicted class, which is the first segment column.
    confidence: bool = False

    def read_scores(self, values: Any, segments: Any = None) -> Scores:
        matrix = read_matrix(values)
        n_classes = len(self.classes)
        if max(matrix.shape[1], 2) != n_classes:
            hint = " Give a single row as [[...]]." if matrix.shape == (n_classes, 1) else ""
            raise InputError(
                f"The scores have shape {matrix.shape} but the calibrator was fitted on {n_classes} classes; "
                f"expected shape (n, {n_classes}).{hint}"
            )
        names = column_names(values)
        if names is not None and not self.confidence:
            matrix = self._in_fitted_order(matrix, names)
        scores = _as_scores(matrix, self.input_kind, self.log_floor)
        if segments is None:
            return scores
        if self.segmentation is None:
            raise InputError("The calibrator was fitted without segments, so it takes none.")
        return scores.with_segments(self.segmentation.codes(segments, len(scores)))

    def scores_first_class(self, column: str) -> bool:
        """Whether the name of a lone column shows that it scores the first of two classes."""
        fitted, classes = self.columns or (), self.classes.tolist()
        if column in fitted:
            return len(fitted) == 2 and column == fitted[0]
        return len(classes) == 2 and class_named_in(column, classes) == classes[0]

    def _for_second_class(self, matrix: Array, column: str) -> Array:
        if not self.scores_first_class(column):
            return matrix
        fitted, (first, second) = self.columns or (), self.classes.tolist()
        # With no name to show what the fitted column scored, it may have been this very one.
        if len(fitted) < 2 and not (fitted and class_named_in(fitted[0], [first, second]) == second):
            raise InputError(
                f"{column!r} is named after the class {first!r}, but the calibrator takes a single column "
                f"for {second!r}. Give both classes' scores, or an unnamed array."
            )
        return -matrix if self.input_kind == "logits" else 1.0 - matrix

    def _order_by_class(self, names: tuple[str, ...]) -> list[int]:
        """Where each class's column is, when there are no fitted names to go by."""
        classes, numbers = self.classes.tolist(), [str(k) for k in range(len(names))]
        if named := named_by(classes, names):
            return [named.index(label) for label in classes]
        if set(names) == set(numbers):
            return [names.index(number) for number in numbers]
        if names_contradict(names, classes):
            raise InputError(
                f"The score columns {listing(names)} do not match the calibrator's classes "
                f"{listing(classes)}. Rename them, or pass an array in that order."
            )
        return list(range(len(names)))

    def _in_fitted_order(self, matrix: Array, names: tuple[str, ...]) -> Array:
        expected = self.columns or ()
        if names == expected:
            return matrix
        if len(names) == 1:
            return self._for_second_class(matrix, names[0])
        if len(expected) < len(names):
            return matrix[:, self._order_by_class(names)]
        if set(names) != set(expected):
            raise InputError(
                f"The score columns are {listing(names)} but the calibrator was fitted on "
                f"{listing(expected)}. Rename them, or pass an array in the fitted order."
            )
        return matrix[:, [names.index(name) for name in expected]]

    def read_labels(self, y: Any, n_rows: int | None = None) -> Array:
        """Each row's score column."""
        n_rows = len(as_array(y, "y")) if n_rows is None else n_rows
        return encode(read_labels(y, n_rows, len(self.classes)), self.classes.tolist())

    def read_sample(
        self, scores: Any, y: Any, *, sample_weight: Any = None, groups: Any = None, segments: Any = None
    ) -> Sample:
        """Further labelled rows, read as those at fit time were."""
        checked = self.read_scores(scores, segments)
        n = len(checked)
        codes = (
            read_outcomes(y, self.segmentation, segments, n) if self.confidence else self.read_labels(y, n)
        )
        return Sample(checked, codes, read_weight(sample_weight, n), read_groups(groups, n))

    @property
    def format_version(self) -> int:
        """The oldest version of the calibrator file that can hold this schema."""
        return 2 if self.segmentation is not None or self.confidence else 1

    def to_dict(self) -> dict[str, Any]:
        segments = {} if self.segmentation is None else {"segments": self.segmentation.to_list()}
        return {
            "classes": self.classes.tolist(),
            "columns": None if self.columns is None else list(self.columns),
            "input_kind": self.input_kind,
            "log_floor": self.log_floor,
            **segments,
            **({"confidence": True} if self.confidence else {}),
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Schema":
        check_choice("input_kind", data["input_kind"], INPUT_KINDS)
        check_number("log_floor", data["log_floor"], -1e9, LOG_FLOOR + 1e-9)
        classes = read_classes(data["classes"], max(len(data["classes"]), 2))
        columns = None if data["columns"] is None else tuple(str(name) for name in data["columns"])
        if columns is not None and (max(len(set(columns)), 2) != len(classes) or not columns):
            raise InputError(f"There are {len(classes)} classes but the columns are {listing(columns)}.")
        segmentation = Segmentation.from_list(data["segments"]) if "segments" in data else None
        return cls(
            _class_array(classes),
            columns,
            data["input_kind"],
            float(data["log_floor"]),
            segmentation,
            bool(data.get("confidence")),
        )


def read_sample(
    scores: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    segments: Any = None,
    input_kind: str = "probabilities",
    classes: Any = None,
    warn: bool = True,
) -> tuple[Sample, Schema]:
    """Check and convert everything given to ``fit``. ``warn`` names rare classes."""
    check_choice("input_kind", input_kind, (*INPUT_KINDS, CONFIDENCE))
    matrix, columns, confidence = read_matrix(scores), column_names(scores), input_kind == CONFIDENCE
    if confidence:
        check_confidence(matrix, classes)
        input_kind = "probabilities"
    _refuse_multi_label(y, matrix.shape)
    checked = _as_scores(matrix, input_kind, None)
    n = len(checked)
    segmentation = None if segments is None else Segmentation.fit(segments, n, first_is_class=confidence)
    if segmentation is not None:
        checked = checked.with_segments(segmentation.codes(segments, n))
    labels: list[Label]
    if confidence:
        codes, labels = read_outcomes(y, segmentation, segments, n), list(OUTCOMES)
    else:
        codes, labels = read_codes(y, classes, columns, checked.proba.shape, checked.proba)
    sample = Sample(checked, codes, read_weight(sample_weight, n), read_groups(groups, n))
    if warn:
        _warn_of_rare_classes(sample, labels)
    return sample, Schema(_class_array(labels), columns, input_kind, checked.floor, segmentation, confidence)


def _refuse_multi_label(y: Any, shape: tuple[int, ...]) -> None:
    """Checked before the scores, whose rows would be refused for their sums with a misleading remedy."""
    if shape[1] < 2 or (marks := as_array(y, "y")).shape != shape:
        return
    if marks.dtype.kind not in "biuf":
        marks = np.isin(marks.astype(str), ("1", "1.0", "True"))
    counts = np.count_nonzero(marks == 1, axis=1)
    fractions = ((marks > 0) & (marks < 1)).any()
    if not fractions and (counts != 1).any():
        row = first_row(counts != 1)
        raise InputError(
            f"One-hot labels need one 1 in each row, but row {row} (counting from 0) has {counts[row]}. If a "
            "row can have several labels or none, use MultiLabelSmartCal (--multi-label)."
        )


def read_labelled_probabilities(y: Any, proba: Any, sample_weight: Any, classes: Any) -> tuple[Array, ...]:
    """Label codes, (n, K) probabilities and weights, for a metric."""
    checked = read_probabilities(read_matrix(proba))
    codes, _ = read_codes(y, classes, column_names(proba), checked.shape, checked)
    return codes, checked, read_weight(sample_weight, len(checked))


def _as_scores(matrix: Array, input_kind: str, floor: float | None) -> Scores:
    return logit_scores(matrix, floor) if input_kind == "logits" else probability_scores(matrix)


def read_codes(
    y: Any, classes: Any, columns: tuple[str, ...] | None, shape: tuple[int, ...], proba: Array | None = None
) -> tuple[Array, list[Label]]:
    """Each row's column in a matrix of this ``shape``, and each column's label."""
    n_rows, n_classes = shape
    labels = read_labels(y, n_rows, n_classes)
    if classes is None:
        target = getattr(y, "name", None)
        named = infer_classes(labels, columns, n_classes, proba, target if isinstance(target, str) else None)
    else:
        named = read_classes(classes, n_classes)
    return encode(labels, named), named


def _class_array(classes: list[Label]) -> Array:
    mixed = len({isinstance(label, str) for label in classes}) > 1
    return np.array(classes, dtype=object if mixed else None)


def read_weight(sample_weight: Any, n_rows: int) -> Array:
    if sample_weight is None:
        return np.ones(n_rows)
    weight = as_column(as_floats(sample_weight, "sample_weight"), "sample_weight", n_rows)
    bad = ~((weight >= 0) & (weight < 1e100))
    if bad.any():
        row = first_row(bad)
        raise RowError("sample_weight must be finite and not negative, but ", row, f" holds {weight[row]:g}.")
    if not weight.any():
        raise InputError("Every sample_weight is zero; at least one row must weigh something.")
    return np.ascontiguousarray(weight)


def read_groups(groups: Any, n_rows: int) -> Array | None:
    if groups is None:
        return None
    return factorise(as_column(as_array(groups, "groups"), "groups", n_rows), "groups")[1]


def _warn_of_rare_classes(sample: Sample, classes: list[Label]) -> None:
    counts = np.bincount(sample.y[sample.weight > 0], minlength=len(classes))
    parts = [
        f"{amount} of class {listing([classes[k] for k in np.flatnonzero(counts == count)])}"
        for count, amount in enumerate(("no rows", "only one row"))
        if (counts == count).any()
    ]
    if parts:
        warnings.warn(
            f"The calibration data has {' and '.join(parts)}. All {len(classes)} columns are kept, "
            "but these classes' probabilities rest on almost no evidence.",
            SmartCalWarning,
            stacklevel=4,
        )

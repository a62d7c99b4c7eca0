"""What a fit remembers of its input, so that later scores are read in the same way."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, get_args

import numpy as np

from smartcal.errors import InputError
from smartcal.inputs._arguments import check_choice, check_integer, check_number
from smartcal.inputs._arrays import Array, as_array, listing
from smartcal.inputs._confidence import CONFIDENCE
from smartcal.inputs._frames import as_pandas, column_names
from smartcal.inputs._labels import Label, encode, read_classes, read_labels
from smartcal.inputs._multi_label import Names, in_label_order, read_label_outcomes, read_label_scores
from smartcal.inputs._names import class_named_in, find_classes, named_by, names_contradict
from smartcal.inputs._positive import find_positive
from smartcal.inputs._scores import (
    LOG_FLOOR,
    LabelScores,
    Scores,
    logit_scores,
    probability_scores,
    read_matrix,
)
from smartcal.inputs._segments import Segmentation

INPUT_KINDS = ("probabilities", "logits")

#: One label in each row; any number of labels; or whether a predicted class is right.
Task = Literal["one_label", "many_labels", "confidence"]


@dataclass(frozen=True)
class Layout:
    """Where the scores stood in the fitted table."""

    #: The names of the score columns, if they had any.
    columns: Names | None = None
    #: The column of predicted classes, where the one score is the confidence in that class.
    predicted: str | None = None
    #: With many labels, the names of the columns of outcomes.
    outcomes: Names | None = None
    #: Of two classes, the one that a score given alone is for.
    lone_class: int = 1

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Layout":
        columns, outcomes = (data[key] and tuple(map(str, data[key])) for key in ("columns", "outcomes"))
        check_integer("lone_class", int(data["lone_class"]), 0, 1)
        return cls(columns, data["predicted"] and str(data["predicted"]), outcomes, int(data["lone_class"]))


@dataclass(frozen=True, eq=False)
class Schema:
    """The task, and how its scores are read. With many labels, ``classes`` holds the labels' names."""

    classes: Array
    input_kind: str = "probabilities"
    log_floor: float = LOG_FLOOR
    segmentation: Segmentation | None = None
    task: Task = "one_label"
    layout: Layout = field(default_factory=Layout)
    #: The position of the class that a bare base rate or a cut-off is about; None where that is unclear.
    positive: int | None = None

    @property
    def columns(self) -> Names | None:
        return self.layout.columns

    @property
    def confidence(self) -> bool:
        return self.task == "confidence"

    @property
    def many_labels(self) -> bool:
        return self.task == "many_labels"

    def of_one_label(self) -> "Schema":
        """The schema of one of many labels, taken as a task of two classes."""
        return replace(self, classes=np.array([0, 1]), task="one_label", layout=Layout(), positive=1)

    def positive_for(self, purpose: str) -> int:
        """``positive``, or else the question."""
        if self.positive is None:
            raise InputError(
                f"It is unclear which of the classes {listing(self.classes)} {purpose} is about. Name it "
                "with positive=."
            )
        return self.positive

    def as_told(self, input_kind: str, classes: Any, positive: Any) -> "Schema":
        """This schema of an earlier fit, for a caller who passes these arguments again or leaves them out."""
        known, kind = self.classes.tolist(), CONFIDENCE if self.confidence else self.input_kind
        # The default may mean that the argument was left out, so the earlier value is used.
        if input_kind not in ("probabilities", kind):
            raise InputError(f"input_kind is {input_kind!r}, but the fitted calibrator takes {kind}.")
        if classes is not None:
            given = as_array(classes, "classes").tolist()
            if find_classes(given, known) != list(range(len(known))):
                raise InputError(
                    f"classes is {listing(given)}, but the fitted calibrator has {listing(known)}. Leave it "
                    "out, and give the scores as that calibrator takes them."
                )
        return self if positive is None else replace(self, positive=find_positive(positive, known))

    def read_scores(self, values: Any, segments: Any = None) -> Scores:
        values = as_pandas(values)
        scores = self._label_scores(values) if self.many_labels else self._class_scores(values)
        if segments is None:
            return scores
        if self.segmentation is None:
            raise InputError("The calibrator was fitted without segments, so it takes none.")
        return scores.with_segments(self.segmentation.codes(segments, len(scores)))

    def _label_scores(self, values: Any) -> Scores:
        matrix, labels = read_label_scores(values, self.input_kind), tuple(self.classes.tolist())
        matrix = in_label_order(matrix, labels, column_names(values), self.columns, "scores")
        return LabelScores(matrix, from_logits=self.input_kind == "logits")

    def _class_scores(self, values: Any) -> Scores:
        matrix, n_classes = read_matrix(values), len(self.classes)
        if max(matrix.shape[1], 2) != n_classes:
            hint = " Give a single row as [[...]]." if matrix.shape == (n_classes, 1) else ""
            raise InputError(
                f"The scores have shape {matrix.shape} but the calibrator was fitted on {n_classes} classes; "
                f"expected shape (n, {n_classes}).{hint}"
            )
        names = None if self.confidence else column_names(values)
        if names is not None:
            matrix = self._in_fitted_order(matrix, names)
        elif matrix.shape[1] == 1 and self.layout.lone_class == 0:
            matrix = self._other_class(matrix)
        return as_scores(matrix, self.input_kind, self.log_floor)

    def _other_class(self, matrix: Array) -> Array:
        return -matrix if self.input_kind == "logits" else 1.0 - matrix

    def scores_first_class(self, column: str) -> bool:
        """Whether the name of a lone column shows that it scores the first of two classes."""
        fitted, classes = self.columns or (), self.classes.tolist()
        if column in fitted:
            return len(fitted) == 2 and column == fitted[0]
        named = class_named_in(column, classes)
        return len(classes) == 2 and (self.layout.lone_class == 0 if named is None else named == classes[0])

    def _for_second_class(self, matrix: Array, column: str) -> Array:
        if not self.scores_first_class(column):
            return matrix
        fitted, (first, second) = self.columns or (), self.classes.tolist()
        # With no name to show what the fitted column scored, it may have been this very one.
        known = self.layout.lone_class == 0 or (
            fitted and class_named_in(fitted[0], [first, second]) == second
        )
        if len(fitted) < 2 and not known:
            raise InputError(
                f"{column!r} is named after the class {first!r}, but the calibrator takes a single column "
                f"for {second!r}. Give both classes' scores, or an unnamed array."
            )
        return self._other_class(matrix)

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
        """Each row's score column; with many labels, (n, L) outcomes in their order."""
        if self.many_labels:
            labels = tuple(self.classes.tolist())
            return in_label_order(read_label_outcomes(y), labels, column_names(y), self.layout.outcomes, "Y")
        n_rows = len(as_array(y, "y")) if n_rows is None else n_rows
        return encode(read_labels(y, n_rows, len(self.classes)), self.classes.tolist())

    def to_dict(self) -> dict[str, Any]:
        layout = {key: list(v) if isinstance(v, tuple) else v for key, v in asdict(self.layout).items()}
        return {
            "task": self.task,
            "classes": self.classes.tolist(),
            "positive": self.positive,
            "input_kind": self.input_kind,
            "log_floor": self.log_floor,
            "layout": layout,
            "segments": None if self.segmentation is None else self.segmentation.to_list(),
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Schema":
        check_choice("task", data["task"], get_args(Task))
        check_choice("input_kind", data["input_kind"], INPUT_KINDS)
        check_number("log_floor", data["log_floor"], -1e9, LOG_FLOOR + 1e-9)
        least = 1 if data["task"] == "many_labels" else 2
        classes = read_classes(data["classes"], max(len(data["classes"]), least))
        layout = Layout.from_dict(data["layout"])
        for names in (layout.columns, layout.outcomes):
            if names is not None and (not names or max(len(set(names)), least) != len(classes)):
                raise InputError(f"There are {len(classes)} classes but the columns are {listing(names)}.")
        positive = None if data["positive"] is None else int(data["positive"])
        check_integer("positive", positive or 0, 0, len(classes) - 1)
        segmentation = None if data["segments"] is None else Segmentation.from_list(data["segments"])
        kind, floor = data["input_kind"], float(data["log_floor"])
        return cls(class_array(classes), kind, floor, segmentation, data["task"], layout, positive)


def as_scores(matrix: Array, input_kind: str, floor: float | None) -> Scores:
    return logit_scores(matrix, floor) if input_kind == "logits" else probability_scores(matrix)


def class_array(classes: list[Label]) -> Array:
    mixed = len({isinstance(label, str) for label in classes}) > 1
    return np.array(classes, dtype=object if mixed else None)

"""What a fit remembers of its input, so that later scores are read in the same way."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from smartcal.errors import InputError
from smartcal.inputs._arguments import check_choice, check_integer, check_number
from smartcal.inputs._arrays import Array, as_array, as_column, listing
from smartcal.inputs._frames import as_pandas, column_names, named_columns
from smartcal.inputs._kinds import Kind, confidence_kind, kind_named, kinds_by_name
from smartcal.inputs._labels import Label, Labels, encode, factorise, read_classes, read_labels
from smartcal.inputs._multi_label import Names, in_label_order, read_label_outcomes, read_label_scores
from smartcal.inputs._names import (
    are_opposites,
    class_named_in,
    find_classes,
    find_columns,
    named_by,
    names_contradict,
    natural_key,
    score_other_things,
)
from smartcal.inputs._positive import find_positive
from smartcal.inputs._scores import (
    LOG_FLOOR,
    Scores,
    probability_scores,
    read_matrix,
    read_probabilities,
    share_like_probabilities,
)
from smartcal.inputs._segments import Segmentation
from smartcal.inputs._several import SeveralScores, filled, in_order, naming, own_columns, read_gapped

#: One label in each row; any number of labels; whether a predicted class is right; or one label, from
#: several scores.
Task = Literal["one_label", "many_labels", "confidence", "several_scores"]

_ONE_OF_TWO = " One of two logits does not give a probability. Give both."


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
    #: Whether the fit had one column, and so put that column's class last, wherever the model has it.
    alone: bool = False

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Layout":
        columns, outcomes = (data[key] and tuple(map(str, data[key])) for key in ("columns", "outcomes"))
        check_integer("lone_class", int(data["lone_class"]), 0, 1)
        predicted = data["predicted"] and str(data["predicted"])
        return cls(columns, predicted, outcomes, int(data["lone_class"]), bool(data.get("alone")))


@dataclass(frozen=True, eq=False)
class Schema:
    """The task, and how its scores are read. With many labels, ``classes`` holds the labels' names."""

    classes: Array
    kind: Kind = field(default_factory=Kind)
    log_floor: float = LOG_FLOOR
    segmentation: Segmentation | None = None
    task: Task = "one_label"
    layout: Layout = field(default_factory=Layout)
    #: The position of the class that a bare base rate or a cut-off is about; None where that is unclear.
    positive: int | None = None
    #: The share of the fitted rows of logits or percentages that could have been taken for probabilities.
    like_probabilities: float = 0.0
    #: Of several scores, how each is read. ``columns`` then names all of their columns, side by side.
    scores: dict[str, "Schema"] = field(default_factory=dict)

    @property
    def input_kind(self) -> str:
        """The kind of the values, also where they are a confidence."""
        return self.kind.name

    @property
    def normalise(self) -> bool:
        return self.kind.normalise

    @property
    def has_raw_probabilities(self) -> bool:
        """Whether the scores claim to be chances. Ratings and several scores have no raw loss."""
        return self.kind.has_raw_probabilities and not self.scores

    @property
    def width(self) -> int:
        """The number of score columns in a whole row."""
        return sum(own.width for own in self.scores.values()) or self.kind.width or len(self.classes)

    @property
    def columns(self) -> Names | None:
        return self.layout.columns

    @property
    def confidence(self) -> bool:
        return self.task == "confidence"

    @property
    def many_labels(self) -> bool:
        return self.task == "many_labels"

    @property
    def rebuilds(self) -> bool:
        """Whether two classes' probabilities are rebuilt from a predicted class and its confidence."""
        return self.task == "one_label" and self.layout.predicted is not None

    @property
    def order_is_unknown(self) -> bool:
        """Whether two unnamed columns could be in the order of ``classes`` or, as is usual, sorted."""
        classes = self.classes.tolist()
        return self.layout.alone and classes != sorted(classes, key=natural_key)

    def refuse_unknown_order(self, values: Any) -> None:
        if not self.order_is_unknown:
            return
        classes = self.classes.tolist()
        if column_names(values := as_pandas(values)) is None and read_matrix(values).shape[1] == 2:
            raise InputError(
                f"The calibrator was fitted on one column, the score of {classes[1]!r}. Nothing shows which "
                "of these two columns that is. Give that column alone, or a frame with the classes as its "
                "column names."
            )

    def noting_logits(self, matrix: Array) -> "Schema":
        """With ``like_probabilities`` taken from these scores."""
        if self.input_kind not in ("logits", "percentages"):
            return self
        share = share_like_probabilities(matrix, summing=not self.many_labels)
        return replace(self, like_probabilities=round(share, 2))

    def of_one_label(self) -> "Schema":
        """The schema of one of many labels, taken as a task of two classes."""
        kind = kind_named(self.input_kind)
        return replace(
            self, classes=np.array([0, 1]), kind=kind, task="one_label", layout=Layout(), positive=1
        )

    def positive_for(self, purpose: str) -> int:
        """``positive``, or else the question."""
        if self.positive is None:
            raise InputError(
                f"It is unclear which of the classes {listing(self.classes)} {purpose} is about. Name it "
                "with positive=."
            )
        return self.positive

    def as_told(self, input_kind: Any, classes: Any, positive: Any, normalise: bool = False) -> "Schema":
        """This schema of an earlier fit, for a caller who passes these arguments again or leaves them out."""
        known = self.classes.tolist()
        for name, told in (kinds_by_name(input_kind, self.scores) if self.scores else {}).items():
            with naming(name):
                self.scores[name].as_told(told, None, None)
        kind = confidence_kind(self.input_kind) if self.confidence else self.input_kind
        # The default may mean that the argument was left out, so the earlier value is used.
        if not self.scores and input_kind not in ("probabilities", self.input_kind, kind):
            raise InputError(f"input_kind is {input_kind!r}, but the fitted calibrator takes {kind}.")
        if normalise and not any(
            own.normalise or own.kind.from_logits for own in self.scores.values() or [self]
        ):
            raise InputError(
                "The fitted calibrator does not divide rows by their sums. Leave out normalise=True."
            )
        if classes is not None:
            given = as_array(classes, "classes").tolist()
            if find_classes(given, known) != list(range(len(known))):
                raise InputError(
                    f"classes is {listing(given)}, but the fitted calibrator has {listing(known)}. Leave it "
                    "out, and give the scores as that calibrator takes them."
                )
        return self if positive is None else replace(self, positive=find_positive(positive, known))

    def read_scores(self, values: Any, segments: Any = None) -> Scores:
        """New rows, with their levels. A frame may hold other columns beside the fitted ones."""
        values = values if self.scores else as_pandas(values)
        if self.scores:
            scores: Scores = self._several_scores(values)
        elif self.many_labels:
            scores = self._label_scores(self.score_columns(values))
        elif self.rebuilds:
            scores = self._rebuilt_scores(values, segments)
        else:
            scores = self._class_scores(self.score_columns(values))
        if segments is None or (self.segmentation is None and self.rebuilds):
            return scores
        if self.segmentation is None:
            raise InputError("The calibrator was fitted without segments, so it takes none.")
        return scores.with_segments(self.segmentation.codes(segments, len(scores)))

    def score_columns(self, values: Any) -> Any:
        """The fitted columns of a frame that holds them; otherwise all of ``values``."""
        values = as_pandas(values)
        fitted = self.columns
        if fitted and isinstance(values, pd.Series) and all(name in values.index for name in fitted):
            values = values.to_frame().T  # One row of a frame.
        names = column_names(values)
        if names is None or fitted is None or names == fitted or values.ndim == 1:
            return values
        found = find_columns(fitted, names)
        if len(found) == len(fitted):
            return values.iloc[:, found].set_axis(fitted, axis=1)
        if len(found) == 1 and len(fitted) == 2 and self.task == "one_label":
            return values.iloc[:, found]
        if len(names) > len(self.classes):
            missing = [name for name in fitted if name not in names]
            raise InputError(f"The scores lack the fitted columns {listing(missing)}; got {listing(names)}.")
        return values

    def by_score(self, values: Any) -> dict[str, Any]:
        """Each of several scores, by its name or its columns' names, or from all the columns side by side."""
        values = values.to_frame().T if isinstance(values, pd.Series) else values  # One row of a frame.
        if (named := named_columns(values)) is None:
            matrix = as_array(values, "scores")
            if matrix.shape[1:] != (self.width,):
                raise InputError(
                    f"This calibrator combines {listing(list(self.scores))}. Give a dict or a frame of them, "
                    f"or their columns side by side, of shape (n, {self.width}); got {matrix.shape}."
                )
            return {name: matrix[:, span] for name, span in self.spans.items()}
        found, keys = {}, list(named)
        for name, span in self.spans.items():
            columns = (self.columns or ())[span]
            if at := find_columns([name], keys):
                found[name] = named[keys[at[0]]]
            elif len(at := find_columns(columns, keys)) == len(columns):
                found[name] = np.hstack([read_gapped(named[keys[position]]) for position in at])
            else:
                raise InputError(
                    f"The scores lack {name!r}; got {listing(keys)}. If no row has it, give it as NaN."
                )
        return found

    @property
    def spans(self) -> dict[str, slice]:
        """Where each of several scores stands among ``columns``."""
        ends = np.cumsum([0, *(own.width for own in self.scores.values())]).tolist()
        return {name: slice(*ends[at : at + 2]) for at, name in enumerate(self.scores)}

    def together(self, members: list[Scores], present: list[Array]) -> SeveralScores:
        """Several scores as one value, from each as its own schema read it."""
        if len(lengths := {len(member) for member in members}) > 1:
            raise InputError(
                f"The scores must be for the same rows, but have {listing(sorted(lengths))} rows."
            )
        classes = self.classes.tolist()
        orders = ([own.classes.tolist().index(label) for label in classes] for own in self.scores.values())
        return SeveralScores(list(map(in_order, members, orders)), np.stack(present).T)

    def _several_scores(self, values: Any) -> SeveralScores:
        members, present = [], []
        for (name, given), own in zip(self.by_score(values).items(), self.scores.values(), strict=True):
            with naming(name):
                matrix, columns = read_gapped(given := own.score_columns(given)), own_columns(name, given)
                if np.isnan(matrix).all():
                    matrix, columns = np.full((len(matrix), own.width), np.nan), None
                matrix, known = filled(matrix, own.kind)
                members.append(own.read_scores(pd.DataFrame(matrix, columns=columns) if columns else matrix))
                present.append(known)
        return self.together(members, present)

    def accepts(self, matrix: Array) -> Any:
        """(n,) booleans: the whole rows that the gate lets through. Exports use it in place of the errors."""
        if not self.scores:
            return self.kind.accepts(matrix, alone=self.many_labels or matrix.shape[1] == 1)
        checks = []
        for own, span in zip(self.scores.values(), self.spans.values(), strict=True):
            values, known = filled(matrix[:, span], own.kind)
            checks += [own.accepts(values), (known == 0) | (known == 1)]
        return np.stack(checks).all(axis=0)

    def unchecked_scores(self, matrix: Array) -> Scores:
        """`read_scores` for rows that the schema `accepts`, in a form that exports can follow."""
        if self.many_labels:
            return self.kind.label_scores(matrix)
        if not self.scores:
            return self.kind.unchecked_scores(matrix, self.log_floor)
        parts = [filled(matrix[:, span], self.scores[name].kind) for name, span in self.spans.items()]
        members = [
            own.unchecked_scores(part[0]) for own, part in zip(self.scores.values(), parts, strict=True)
        ]
        return self.together(members, [known for _, known in parts])

    def _label_scores(self, values: Any) -> Scores:
        matrix, labels = read_label_scores(values, self.kind), tuple(self.classes.tolist())
        return self.kind.label_scores(
            in_label_order(matrix, labels, column_names(values), self.columns, "scores")
        )

    def _rebuilt_scores(self, values: Any, segments: Any) -> Scores:
        """From a confidence and its predicted class, or from both classes' probabilities as they are."""
        name, classes = str(self.layout.predicted), self.classes.tolist()
        scores, by_name = self.score_columns(values), named_columns(segments)
        if read_matrix(scores).shape[1] > 1:
            return self._class_scores(scores)
        table = (by_name or {}) | (named_columns(values) or {})
        if found := find_columns([name], list(table)):
            predicted = list(table.values())[found[0]]
        elif segments is not None and not by_name and not (self.segmentation and self.segmentation.columns):
            predicted = segments
        else:
            raise InputError(
                f"This calibrator was fitted on the confidence in the predicted class {name!r}. Give a frame "
                "with both columns, or the predicted class as segments=, or both classes' probabilities."
            )
        proba = read_probabilities(read_matrix(scores))
        guesses = Labels(*factorise(as_column(predicted, name, len(proba)), name))
        position = encode(guesses, classes, "predicted class")
        return probability_scores(np.where(position == 1, proba[:, 1], proba[:, 0])[:, None])

    def _class_scores(self, values: Any) -> Scores:
        matrix, n_classes = read_matrix(values), len(self.classes)
        hint = " Give a single row as [[...]]." * (matrix.shape == (self.width, 1))
        if self.kind.width not in (None, matrix.shape[1]):
            hint = _ONE_OF_TWO * (self.input_kind == "logits" and matrix.shape[1] == 1) + hint
            raise InputError(
                f"The scores have shape {matrix.shape} but the calibrator was fitted on {self.input_kind} of "
                f"shape (n, {self.kind.width}).{hint}"
            )
        if max(matrix.shape[1], 2) != n_classes:
            raise InputError(
                f"The scores have shape {matrix.shape} but the calibrator was fitted on {n_classes} classes; "
                f"expected shape (n, {n_classes}).{hint}"
            )
        names = column_names(values)
        if matrix.shape[1] > 1:
            matrix = matrix if names in (None, self.columns) else matrix[:, self._class_order(names or ())]
            return self.kind.scores(matrix, self.log_floor)
        first_class = not self.confidence and self._is_first_class(names and names[0])
        return self.kind.scores(matrix, self.log_floor, first_class=first_class)

    def scores_first_class(self, column: str) -> bool:
        """Whether the name of a lone column shows that it scores the first of two classes."""
        fitted, classes = self.columns or (), self.classes.tolist()
        if found := find_columns([column], fitted):
            return len(fitted) == 2 and found == [0]
        named = class_named_in(column, classes)
        if named is None and len(fitted) == 1 and are_opposites(column, fitted[0]):
            return len(classes) == 2
        return len(classes) == 2 and (self.layout.lone_class == 0 if named is None else named == classes[0])

    def _is_first_class(self, column: Any) -> bool:
        """`scores_first_class` for a lone column with or without a name, which is refused if unclear."""
        if column is None:
            return self.layout.lone_class == 0
        fitted, (first, second) = self.columns or (), self.classes.tolist()
        if self.input_kind == "logits" and len(fitted) == 2 and find_columns([column], fitted):
            raise InputError(f"{_ONE_OF_TWO.strip()} They are {listing(fitted)}.")
        is_unplaced = len(fitted) == 1 and class_named_in(column, [first, second]) is None
        if is_unplaced and score_other_things(fitted[0], column):
            raise InputError(
                f"The calibrator was fitted on the column {fitted[0]!r}, and {column!r} may score something "
                f"else, such as the other class. If it is the same score, name it {fitted[0]!r}."
            )
        if not self.scores_first_class(column):
            return False
        # With no name to show what the fitted column scored, it may have been this very one.
        named_second = len(fitted) == 1 and class_named_in(fitted[0], [first, second]) == second
        known = len(fitted) == 2 or self.layout.lone_class == 0 or named_second
        if not known or self.kind.width:
            raise InputError(
                f"{column!r} is named after the class {first!r}, but the calibrator takes a single column "
                f"for {second!r}. Give the scores as at the fit, or an unnamed array."
            )
        return True

    def _class_order(self, names: Names) -> list[int]:
        """Where each class's column is, among columns that lack the fitted names."""
        classes, numbers = self.classes.tolist(), [str(k) for k in range(len(names))]
        if named := named_by(classes, names):
            return [named.index(label) for label in classes]
        if set(names) == set(numbers):
            return [names.index(number) for number in numbers]
        if self.columns is not None:
            raise InputError(
                f"The score columns are {listing(names)} but the calibrator was fitted on "
                f"{listing(self.columns)}. Rename them, or pass an array in the order {listing(classes)}."
            )
        if names_contradict(names, classes):
            raise InputError(
                f"The score columns {listing(names)} do not match the calibrator's classes "
                f"{listing(classes)}. Rename them, or pass an array in that order."
            )
        return list(range(len(names)))

    def read_labels(self, y: Any, n_rows: int | None = None) -> Array:
        """Each row's score column; with many labels, (n, L) outcomes in their order."""
        if self.many_labels:
            labels, fitted = tuple(self.classes.tolist()), self.layout.outcomes
            y = replace(self, layout=Layout(fitted)).score_columns(y)
            return in_label_order(read_label_outcomes(y), labels, column_names(y), fitted, "Y")
        n_rows = len(as_array(y, "y")) if n_rows is None else n_rows
        return encode(read_labels(y, n_rows, len(self.classes)), self.classes.tolist())

    def to_dict(self) -> dict[str, Any]:
        layout = {key: list(v) if isinstance(v, tuple) else v for key, v in asdict(self.layout).items()}
        return {
            "task": self.task,
            "classes": self.classes.tolist(),
            "positive": self.positive,
            **self.kind.to_dict(),
            "log_floor": self.log_floor,
            "like_probabilities": self.like_probabilities,
            "layout": layout,
            "segments": None if self.segmentation is None else self.segmentation.to_list(),
        } | (
            {"scores": [{"name": k, **own.to_dict()} for k, own in self.scores.items()]}
            if self.scores
            else {}
        )

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Schema":
        check_choice("task", data["task"], get_args(Task))
        check_number("log_floor", data["log_floor"], -1e9, LOG_FLOOR + 1e-9)
        least = 1 if data["task"] == "many_labels" else 2
        classes = read_classes(data["classes"], max(len(data["classes"]), least))
        layout = Layout.from_dict(data["layout"])
        scores = {str(own["name"]): cls.from_dict(own) for own in data.get("scores", ())}
        if bool(scores) != (data["task"] == "several_scores") or any(
            own.task != "one_label" or set(own.classes.tolist()) != set(classes) for own in scores.values()
        ):
            raise InputError("its several scores do not fit its task and classes.")
        if scores and len(layout.columns or ()) != sum(own.width for own in scores.values()):
            raise InputError("its columns do not fit its several scores.")
        for names in () if scores else (layout.columns, layout.outcomes):
            if names is not None and (not names or max(len(set(names)), least) != len(classes)):
                raise InputError(f"There are {len(classes)} classes but the columns are {listing(names)}.")
        positive = None if data["positive"] is None else int(data["positive"])
        check_integer("positive", positive or 0, 0, len(classes) - 1)
        segmentation = None if data["segments"] is None else Segmentation.from_list(data["segments"])
        kind, floor = Kind.from_dict(data), float(data["log_floor"])
        share = data.get("like_probabilities", 0.0)
        check_number("like_probabilities", share, 0, 1)
        return cls(
            class_array(classes), kind, floor, segmentation, data["task"], layout, positive, share, scores
        )


def class_array(classes: list[Label]) -> Array:
    mixed = len({isinstance(label, str) for label in classes}) > 1
    return np.array(classes, dtype=object if mixed else None)

"""Where a table keeps its scores and what goes with them, and those cells as the gate takes them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from smartcal.errors import DoubtError, InputError
from smartcal.files._cells import as_cells, is_no_number, is_number, parse_number
from smartcal.files._harness import with_options
from smartcal.files._kinds import with_absent_classes
from smartcal.files._labels import CodedColumn, label_candidates
from smartcal.files._nested import unpacked
from smartcal.files._opening import open_table
from smartcal.files._options import FileOptions
from smartcal.files._reshaping import pivoted_like
from smartcal.files._score_columns import (
    Columns,
    find_columns,
    find_label_columns,
    given_columns,
    head_numbers,
)
from smartcal.files._table import Table, is_unnamed
from smartcal.files._tokens import answer_columns, tokens_error, with_class_tokens, with_clear_verdicts
from smartcal.inputs import (
    Array,
    LabelError,
    Layout,
    RowError,
    Schema,
    Segmentation,
    class_named_in,
    listing,
    named_by,
    names_contradict,
    natural_key,
    read_time,
    score_other_things,
)

# Among so few values, cells such as 5% or (2) are the names of categories.
_FEW_LEVELS = 20
_FOR_ABSENT_CLASSES = {
    "logits": "A class that the model left out as unlikely has -inf.",
    "ratings": "A class that was left out as unlikely has the lowest rating.",
}


def open_scores(path: Path, options: FileOptions, expected: Sequence[str], schema: Schema | None) -> Table:
    """The table, with plain columns for what stands inside its cells."""
    table = open_table(path, expected=expected, sheet=options.sheet, encoding=options.encoding)
    given = "" if options.labels_from else options.label or ""
    truth = [name for part in (given, *given.split(",")) for name in table.matches(part)]
    shown = (CodedColumn.of_labels(table.head[name]).values for name in truth or label_candidates(table))
    classes = next(shown, []) if schema is None else schema.classes.tolist()
    table = with_options(unpacked(table, truth, classes), None if schema is None else len(classes))
    return table if schema is None else with_class_tokens(table, classes)


@dataclass(frozen=True)
class TableLayout:
    """The columns of a table in each role but that of the labels."""

    table: Table
    weight: str | None
    group: str | None
    time: str | None
    #: A column, or one number for every row.
    count: str | int | None
    #: Each segment column, and what the calibrator calls it.
    by: dict[str, str]
    #: The segment columns that the calibrator cuts into bands.
    amounts: frozenset[str] = frozenset()
    scores: Columns = ()
    #: What the gate is told that the score columns are called; nothing if they are in its order.
    names: Columns = ()
    kind: str = "probabilities"
    normalise: bool = False
    many_labels: bool = False
    #: Where a lone score is a confidence: the column of predicted classes.
    predicted: str | None = None
    #: The two classes, if their probabilities are rebuilt from a lone column.
    rebuilt_for: Sequence[Any] = ()
    #: Whether a lone score is for the first of two classes.
    scores_first: bool = False
    #: Where a lone score is a judge's word: the two that are read as 0 and 1.
    verdicts: Sequence[str] = ()
    #: Whether a language model's answer without a clear verdict counts as a missing score, or is an error.
    skips_unclear: bool = False
    #: Of several scores, the layout of each. ``scores`` then holds all their columns, side by side.
    members: dict[str, "TableLayout"] = field(default_factory=dict)

    @classmethod
    def of_flags(cls, table: Table, options: FileOptions) -> "TableLayout":
        """The roles that the flags give, with the scores yet to be found."""
        weight, group, time, predicted = (
            table.column(name, f"--{role}") if (name := getattr(options, role)) else None
            for role in ("weight", "group", "time", "predicted")
        )
        by = {name: name for name in table.listed_columns(options.by, "--by")}
        count, many = table.column_or_number(options.count), options.multi_label
        layout = cls(table, weight, group, time, count, by, predicted=predicted, many_labels=many)
        return replace(layout, skips_unclear=options.skip_incomplete)

    @classmethod
    def of_fit(
        cls, table: Table, options: FileOptions, schema: Schema, truth: Sequence[str]
    ) -> "TableLayout":
        """The layout for a fitted calibrator, with the scores in the order of its classes."""
        if schema.scores:
            return cls._of_several(table, options, schema, truth)
        classes, fitted, kind = schema.classes.tolist(), schema.columns or (), schema.input_kind
        if fitted and not options.scores and not table.matches(fitted[0]):
            table = pivoted_like(table, fitted[0], classes, kind != "probabilities" or schema.normalise)
        layout = cls.of_flags(table, options)._with_segments(schema)
        layout = replace(layout, kind=kind, normalise=schema.normalise, many_labels=schema.many_labels)
        taken = [*truth, *layout.columns]
        given = given_columns(table, options.scores or _moved_answers(table, schema), taken)
        if schema.task == "one_label" and (confidence := layout._of_confidence(schema, given)):
            return confidence
        if not given and len(fitted) > 1 and all(map(is_unnamed, fitted[1:])):
            # Unnamed columns are known only by their place after the heading.
            start = table.columns.index(table.column(fitted[0], "--scores"))
            return replace(layout, scores=tuple(table.columns[start : start + len(fitted)]))
        columns = given or tuple(table.column(name, "--scores") for name in fitted)
        if not columns and schema.many_labels:
            columns = find_label_columns(table, classes, len(classes), taken, kind)
        columns = columns or find_columns(table, classes, taken, kind, schema.normalise)
        same = {column: name for name in fitted for column in table.matches(name)}
        if len(columns) == 1:
            name = same.get(columns[0], columns[0])
            first = schema.task == "one_label" and schema.scores_first_class(name)
            if len(fitted) == 1 and score_other_things(fitted[0], name) and not first:
                name = fitted[0]  # --scores has said that it is the fitted score
            both = classes if schema.rebuilds else ()  # it would take a lone column for a confidence
            return replace(layout, scores=columns, names=(name,), scores_first=first, rebuilt_for=both)
        if len(same) == len(fitted) and set(same) == set(columns):
            return replace(layout, scores=tuple(same))
        if len(columns) == len(classes) and (named := named_by(classes, columns)):
            return replace(
                layout, scores=tuple(map(dict(zip(named, columns, strict=True)).__getitem__, classes))
            )
        if (not given or schema.many_labels) and names_contradict(columns, classes):
            raise InputError(
                f"{table.path}: the columns {listing(columns, 4)} do not match the calibrator's classes "
                f"{listing(classes, 4)}. List the columns in that order with --scores."
            )
        return replace(layout, scores=columns)

    @classmethod
    def _of_several(
        cls, table: Table, options: FileOptions, schema: Schema, truth: Sequence[str]
    ) -> "TableLayout":
        """Each score is found as it would be alone. ``--scores`` gives other names, in the fitted order."""
        given = options.scores[0].split(",") if len(options.scores) == 1 else options.scores
        if options.predicted or len(given) not in (0, len(schema.scores)):
            raise InputError(
                f"This calibrator combines {listing(list(schema.scores))}. It takes no --predicted, and "
                "--scores must name as many, in that order."
            )
        members = {}
        for k, (name, own) in enumerate(schema.scores.items()):
            alone = replace(options, by=(), scores=given[k : k + 1] or ([] if own.columns else [name]))
            member = replace(cls.of_fit(table, alone, own, truth), names=())
            members[name] = member.with_verdicts(own.classes.tolist())
            turned = member.width == 1 and member.scores_first != own.scores_first_class(name)
            if member.width != own.width or turned:
                raise InputError(
                    f"{table.path}: {listing(member.scores, 4)} cannot stand for {name!r}, which scores "
                    f"{listing(own.classes[-own.width :], 4)}."
                )
        return cls.of_flags(table, options)._with_segments(schema).with_members(members)

    def with_members(self, members: dict[str, "TableLayout"]) -> "TableLayout":
        columns = tuple(name for member in members.values() for name in member.scores)
        return replace(
            self, members=members, scores=columns, normalise=any(m.normalise for m in members.values())
        )

    def with_verdicts(self, classes: Sequence[Any], *, or_own: bool = False) -> "TableLayout":
        """For a column that mostly holds the two classes' names, or with ``or_own`` any two words."""
        if self.width > 1 or self.kind != "probabilities" or head_numbers(self.table, self.scores[0]).size:
            return self
        said = CodedColumn.of_labels(self.table.head[self.scores[0]]).for_classes(2)
        for words in [classes, said.values] if or_own else [classes]:
            if len(words) == 2 and 2 * (said.positions(words) >= 0).sum() > said.counts.sum():
                return replace(self, verdicts=sorted(words, key=natural_key))
        return self

    @property
    def width(self) -> int:
        """How many numbers a row's score has: one in each column, or a list of them."""
        return len(self.scores) if len(self.scores) > 1 else self.table.list_width(self.scores[0]) or 1

    @property
    def combined(self) -> dict[str, Columns]:
        """Of several scores, what the gate is told that each one's columns are called: "" for nothing."""
        return {
            name: each.names if len(each.names) == each.width else ("",) * each.width
            for name, each in self.members.items()
        }

    def _with_segments(self, schema: Schema) -> "TableLayout":
        """With the calibrator's segment columns: under their fitted names, or the flags' in their order."""
        table, by, given = self.table, dict(self.by), list(self.by)
        guess = schema.layout.predicted if schema.confidence else None
        known = schema.segmentation or Segmentation(())
        names = list(known.names)
        if given and not all(name == guess or set(table.matches(name)) & set(given) for name in names):
            names = known.keys_in([*filter(None, [guess]), *given], named=False)
        for name, column in zip(names, known.columns, strict=True):
            if column.name != guess:
                by[table.column(name, "--without-segments for the overall map, or --by")] = column.name
        predicted = self.predicted
        if guess and (predicted or table.matches(guess) or guess in known.names):
            predicted = predicted or table.column(guess, "--predicted")
            by = {predicted: guess, **by}
        amounts = frozenset(column.name for column in known.columns if column.levels is None)
        return replace(self, by=by, amounts=amounts, predicted=predicted)

    def _of_confidence(self, schema: Schema, given: Columns) -> "TableLayout | None":
        """The layout that rebuilds two classes' probabilities, if the flags or the calibrator call for it."""
        table, classes = self.table, schema.classes.tolist()
        confidence, predicted = (schema.columns or ("",))[0], schema.layout.predicted
        # Version 2 of the calibrator file keeps a rebuilt probability's layout in its column's name.
        old = re.fullmatch(r"P\(.*?\) from (.+) and (.+)", confidence)
        if old and not table.matches(confidence):
            predicted, confidence = old.groups()
        if self.predicted is None:
            if predicted is None or len(given) > 1:
                return None
            if given and given[0] not in table.matches(confidence):
                often_low = (head_numbers(table, given[0]) < 0.5).sum() > 0.1 * len(table.head)
                if often_low or class_named_in(given[0], classes) is not None:
                    return None
        predicted = self.predicted or table.column(predicted or "", "--predicted")
        columns = given or tuple(table.matches(confidence))
        columns = columns or find_columns(table, classes, [*self.columns, predicted], self.kind)
        if len(classes) > 2 or len(columns) > 1 or self.kind != "probabilities":
            raise InputError("This calibrator needs a score for each class, so it takes no --predicted.")
        return replace(self, scores=columns, predicted=predicted, rebuilt_for=classes)

    @property
    def columns(self) -> list[str]:
        """All that have a role."""
        names = (*self.scores, self.predicted, self.weight, self.group, self.time, self.count, *self.by)
        return list(dict.fromkeys(name for name in names if isinstance(name, str)))

    @property
    def _holds(self) -> str:
        return "verdicts" if self.verdicts else self.kind.replace("_", "-")

    def describe(self, classes: Sequence[Any]) -> str:
        """Which columns were taken for which classes, for the user to check."""
        if self.members:
            by_kind: dict[str, list[str]] = {}
            for member in self.members.values():
                by_kind.setdefault(member._holds, []).extend(member.scores)
            return ", ".join(f"the {kind} in {listing(names, 6)}" for kind, names in by_kind.items())
        if self.predicted:
            both = f"the predicted class in {self.predicted!r} and its confidence in {self.scores[0]!r}"
            return f"the probabilities of {classes[1]!r}, rebuilt from {both}" if self.rebuilt_for else both
        if self.width == 1:
            classes = classes[:1] if self.scores_first else classes[-1:]
        kind = "normalised " * self.normalise + self._holds
        whose = f" of {listing(classes, 4)}" if classes else ""
        return f"the {kind}{whose} from {listing(self.scores, 4)}"

    def summary(self, truth: Sequence[str], classes: Sequence[Any], n_rows: int, n_unlabelled: int) -> str:
        """How the file was understood."""
        source = f"the labels from {listing(truth, 4)}" if truth else "no labels (--label names them)"
        source += f", which {n_unlabelled:,} rows lack" if truth and n_unlabelled else ""
        read = f"Read {n_rows:,} row{'s' * (n_rows > 1)}: {self.describe(classes)}, and {source}."
        return " ".join([read, *self.table.notes])

    def read_scores(self, cells: pd.DataFrame) -> Array:
        """The numbers in the score columns, with NaN where a row lacks one that it needs."""
        if self.members:
            return np.hstack([member.read_scores(cells) for member in self.members.values()])
        if self.verdicts:
            said = CodedColumn.of_labels(cells[self.scores[0]]).positions(self.verdicts)
            return np.where(said < 0, np.nan, said)[:, None]
        scores = self.table.matrix(cells, self.scores)
        scores = with_clear_verdicts(self.table, self.scores, cells.index, scores, self.skips_unclear)
        if self.kind == "percentages" and len(self.scores) == scores.shape[1]:
            for k, name in enumerate(self.scores):
                if not pd.api.types.is_numeric_dtype(cells[name]):  # a cell such as 85% was read as 0.85
                    scores[cells[name].astype("string").str.contains("%", na=False).to_numpy(bool), k] *= 100
        return scores if self.many_labels else with_absent_classes(scores, self.kind, self.normalise)

    def for_gate(self, scores: Array, cells: pd.DataFrame) -> pd.DataFrame | Array:
        """The complete ``scores`` of these cells: under their names, or as both classes' probabilities."""
        if self.rebuilt_for and scores.shape[1] == 1 and len(scores):
            layout = Layout(predicted=self.predicted, lone_class=int(not self.scores_first))
            guesses = CodedColumn.of_labels(cells[self.predicted]).to_array() if self.predicted else None
            with rows_as_in_file(self.table, cells.index):
                return Schema(np.array(self.rebuilt_for), layout=layout).read_scores(scores, guesses).proba
        named = len(self.names) == scores.shape[1]
        return pd.DataFrame(scores, columns=list(self.names), copy=False) if named else scores

    def gaps(self, scores: Array, cells: pd.DataFrame) -> dict[str, Array]:
        """The rows that lack a score, a predicted class or a count, by what they lack."""
        # Of several scores, one is enough.
        gaps: dict[str, Any] = {
            listing(self.scores, 3): (np.all if self.members else np.any)(np.isnan(scores), axis=1)
        }
        if self.predicted:
            gaps[repr(self.predicted)] = CodedColumn.of_labels(cells[self.predicted]).missing
        if isinstance(self.count, str):
            gaps[repr(self.count)] = np.isnan(self.table.numbers(cells[self.count]))
        return gaps

    def read_times(self, cells: pd.DataFrame) -> Array | None:
        """The cells as they were written, which are checked here so that a bad one's line is named."""
        if self.time is None:
            return None
        with rows_as_in_file(self.table, cells.index):
            read_time(written := CodedColumn.of_cells(cells[self.time]).to_array(), len(cells))
        return written

    def read_counts(self, cells: pd.DataFrame) -> Array | int | None:
        return self.table.numbers(cells[self.count]) if isinstance(self.count, str) else self.count

    def read_segments(self, cells: pd.DataFrame) -> pd.DataFrame | None:
        columns = {name: pd.Series(self._segment(cells[own]), dtype=object) for own, name in self.by.items()}
        return pd.DataFrame(columns) if columns else None

    def _segment(self, column: pd.Series) -> Array:
        """The cells as they were written, but for a file's own ways to write numbers, such as 1,5 and NA."""
        name, cells = str(column.name), CodedColumn.of_cells(column)
        if name == self.predicted:
            return CodedColumn.of_labels(column).to_array()
        head = {cell for cell in as_cells(self.table.head[name]) if isinstance(cell, str)}
        numbers = [is_number(cell) for cell in head if not is_no_number(cell)]
        if self.by[name] not in self.amounts and not (numbers and all(numbers)):
            return cells.to_array()
        mark = self.table.decimal_mark(name) or "."
        is_amount = self.by[name] in self.amounts or len(numbers) > _FEW_LEVELS

        def respelt(cell: Any) -> Any:
            if isinstance(cell, str) and re.fullmatch(rf"\s*-?\d+([{mark}]\d+)?\s*", cell):
                return cell.replace(",", ".")
            with suppress(ValueError):
                return None if np.isnan(number := parse_number(cell, mark)) else number if is_amount else cell
            return cell

        return cells.mapped([respelt(cell) for cell in cells.values]).to_array()

    def check_complete(self, rows: Sequence[int], scores: Array, what: str, skip: bool) -> None:
        """Name these rows, which lack ``what``. ``scores`` are theirs."""
        empty, of_classes = np.isnan(scores), len(self.scores) > 2 and not (self.many_labels or self.members)
        if not skip and of_classes and (empty.any(axis=1) & ~empty.all(axis=1)).any():
            remedy = _FOR_ABSENT_CLASSES.get(self.kind, "For a model's likeliest few, fit with --normalise.")
            raise InputError(f"{self.table.locate(rows)}: no value for {what}. Fill it in. {remedy}")
        self.table.check_complete(rows, what, skip)


def _moved_answers(table: Table, schema: Schema) -> list[str]:
    """The one column of a model's answers, where the fitted ones stood in another, as in a batch's output."""
    fitted, answers = schema.columns or (), answer_columns(table)
    if not answers or len(fitted) < 2 or not schema.kind.from_logits or table.matches(fitted[0]):
        return []
    if not (found := [name for name in answers if name in table.families]):
        raise tokens_error(table, schema.classes.tolist())
    return found if len(answers) == 1 else []


@contextmanager
def rows_as_in_file(table: Table, rows: Sequence[int], *hints: str) -> Iterator[None]:
    """Name the file in the gate's errors, and its own line in place of a row counted from 0."""
    try:
        yield
    except DoubtError:
        raise
    except InputError as error:
        if isinstance(error, LabelError) and table.locate_labels:
            text = error.naming(table.locate_labels([rows[error.row]]))
        elif isinstance(error, RowError):
            text = f"{table.path}: {error.naming(f'{table.unit} {rows[error.row]}')}"
        else:
            text = f"{table.path}: {error}"
        raise InputError(" ".join([text, *hints])) from error

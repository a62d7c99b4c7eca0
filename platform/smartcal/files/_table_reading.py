"""Takes a table's rows to the gate, by a layout that is known."""

import csv
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from smartcal.display import counted
from smartcal.doubts import Doubt, Guess, doubts_about, doubts_about_scores
from smartcal.errors import InputError
from smartcal.files._cells import cell_codes, empty_cells, name_key, parse_label
from smartcal.files._chosen import SOURCE
from smartcal.files._counted import read_bounds
from smartcal.files._labels import (
    GRADES_HINT,
    MULTI_LABEL_HINT,
    CodedColumn,
    answer_and_key,
    label_candidates,
    label_columns,
    one_type,
    read_truth,
)
from smartcal.files._layout import TableLayout, rows_as_in_file
from smartcal.files._multi_label import Outcomes
from smartcal.files._options import FileOptions
from smartcal.files._rows import ScoredRows, row_hashes
from smartcal.files._score_columns import (
    has_other_scores,
)
from smartcal.files._spare_columns import (
    class_columns,
    id_columns,
    is_rival,
)
from smartcal.files._table import Table
from smartcal.inputs import (
    NO_LABEL,
    Array,
    Sample,
    Schema,
    confidence_kind,
    find_classes,
    listing,
    read_later_sample,
)

_ABOUT_ORDER = ("reversed", "other class order")
_IGNORE_HINT = "--ignore-label leaves out the rows with a given label."


@dataclass
class Reading:
    """One pass from a table to its rows. ``cells``, ``labels`` and ``scores`` have an entry for each."""

    layout: TableLayout
    options: FileOptions
    #: The label columns.
    truth: list[str]
    #: Spare columns that may name each row's case, and those that hold classes.
    ids: list[str] = field(default_factory=list)
    spare: list[str] = field(default_factory=list)
    cells: pd.DataFrame = field(init=False)
    labels: CodedColumn = field(default_factory=lambda: CodedColumn([], np.empty(0, dtype=int)))
    scores: Array = field(init=False)
    times: Array | None = None
    #: What the gate made of a first fit's rows.
    schema: Schema | None = None
    #: The scores, labels and cells of the rows that lack only a weight, a group or a time.
    aside: tuple[Array, CodedColumn, pd.DataFrame] = field(init=False)

    @property
    def table(self) -> Table:
        return self.layout.table

    @property
    def _label_is_guessed(self) -> bool:
        return not (self.options.label or self.options.labels_from or self.options.events)

    @property
    def _widest(self) -> TableLayout:
        return max(self.layout.members.values() or [self.layout], key=lambda each: each.width)

    def later(self, schema: Schema, unlabelled: bool) -> ScoredRows:
        """Read the rows as a calibrator's own were read."""
        table, classes = self.table, schema.classes.tolist()
        fitted = [table.matches(name) for name in schema.layout.outcomes or ()]
        self.truth = self.truth or [found[0] for found in fitted if all(fitted)]
        if not self.truth and (pair := answer_and_key(table)) and pair[0] == self.layout.predicted:
            self.truth = [pair[1]]
        if not self.truth and (not unlabelled or label_candidates(table, self.layout.columns)):
            self.truth = label_columns(table, None, self.layout.columns)
        if schema.many_labels:
            outcomes = Outcomes.read(table, table.load(self.truth), self.options) if self.truth else None
            return self._of_many_labels(outcomes, schema)
        wanted = self._read_labels() if self.truth else None
        self._load()
        self.labels = self._arrived(classes)
        self._keep_complete(wanted, self.labels.missing & (not unlabelled))
        self.labels = self.labels if schema.confidence else self.labels.spelt_like(classes)
        rows = self._rows(self.labels.to_array() if self.labels.values else None, classes, schema)
        return self._as_fitted(rows, schema)

    def _read_labels(self) -> Array:
        """Read the labels, and say which rows are not to be ignored."""
        labels = read_truth(self.table, self.table.load(self.truth))
        self.labels = labels.without([parse_label(label) for label in self.options.ignore_label])
        ignored = self.labels.missing & ~labels.missing
        if self.options.ignore_label and not self.table.is_part:
            note = f"Left out {self._n_rows(ignored):,} rows labelled {listing(self.options.ignore_label)}."
            self.layout = replace(self.layout, table=self.table.noting(note))
        return ~ignored

    def _n_rows(self, lines: Array, cells: pd.DataFrame | None = None) -> int:
        """How many rows the marked ``lines`` of these cells, or of the whole table, stand for."""
        if not isinstance(count := self.layout.count, str):
            return int(lines.sum()) * (count or 1)
        counts = self.table.numbers((self.table.load([count]) if cells is None else cells)[count])
        return int(np.nansum(counts[lines].clip(0, 1e18)))

    def _arrived(self, classes: list[Any]) -> CodedColumn:
        """The labels, with none for a word such as NA unless it is among the ``classes`` or is predicted."""
        for name in filter(None, [self.layout.predicted]):
            classes = [*classes, *CodedColumn.of_labels(self.cells[name]).values]
        known = {name_key(label) for label in classes}
        return self.labels.without([v for v in self.labels.values if name_key(v) in NO_LABEL - known])

    def _load(self, *more: str) -> None:
        """Load the columns in use, and the spare ones that may show that they were misread."""
        taken = [*self.truth, *self.layout.scores, self.layout.predicted or ""]
        self.table.check_single([*self.truth, *self.layout.columns])
        has_labels = bool(self.truth) and not self.options.multi_label
        self.ids = id_columns(self.table, taken)
        self.spare = class_columns(self.table, self.labels.values, taken) if has_labels else []
        self.cells = self.table.load([*self.layout.columns, *self.ids, *self.spare, *more])
        self.labels = self.labels if has_labels else CodedColumn([], np.full(len(self.cells), -1))
        self.scores = self.layout.read_scores(self.cells)

    def _keep_complete(self, wanted: Array | None, no_label: Array, for_rate: bool = False) -> Array:
        """Keep the ``wanted`` rows that lack nothing, and say which those were."""
        layout, cells = self.layout, self.cells
        if not (layout.weight or self.options.multi_label):
            self.table.check_not_sampled(~self.labels.missing)
        gaps = {listing(self.truth, 3): no_label, **layout.gaps(self.scores, cells)}
        wanted = np.ones(len(cells), dtype=bool) if wanted is None else wanted
        if SOURCE in self.table.all_columns and (waiting := wanted & no_label).any():
            # Whoever labels a sample may stop early.
            note = f"Left out {counted(int(waiting.sum()), 'chosen row')} with no label yet."
            self.layout = layout = replace(layout, table=self.table.noting(note))
            wanted = wanted & ~waiting
        scored = wanted & ~np.any(list(gaps.values()), axis=0)
        if layout.weight:
            no_weight, others = np.isnan(self.table.numbers(cells[layout.weight])), self.labels.missing
            # As in `estimate_rate`, weights on the labelled rows alone say how those were chosen.
            is_of_labels = for_rate and no_weight[others & wanted].all()
            gaps[repr(layout.weight)] = no_weight & ~others if is_of_labels else no_weight
        for name in filter(None, (layout.group, layout.time)):
            gaps[repr(name)] = empty_cells(cells[name])
        lacking = np.any(list(gaps.values()), axis=0) & wanted
        self.aside = self.scores[aside := scored & lacking], self.labels.take(aside), cells[aside]
        what = " or ".join(name for name, rows in gaps.items() if (rows & wanted).any())
        layout.check_complete(cells.index[lacking], self.scores[lacking], what, self.options.skip_incomplete)
        if layout.count and lacking.any() and not self.table.is_part:
            note = f"Left out {self._n_rows(lacking, cells):,} rows that are incomplete."
            self.layout = replace(layout, table=self.table.noting(note))
        if not (keep := wanted & ~lacking).any():
            raise InputError(f"{self.table.path} has no complete rows.")
        if not keep.all():
            self.cells, self.labels, self.scores = cells[keep], self.labels.take(keep), self.scores[keep]
        self.times = None if self.table.is_part else layout.read_times(self.cells)  # the stream checks all
        return keep

    @property
    def _judged(self) -> Array:
        """The rows that reach the gate: those with a label."""
        return np.ones(len(self.cells), dtype=bool) if self.options.multi_label else ~self.labels.missing

    def _labelled(self, rows: ScoredRows) -> ScoredRows:
        return rows if self._judged.all() else rows.take(self._judged)

    def _spare_labels(self, labelled: bool = False) -> dict[str, CodedColumn]:
        cells = self.cells[self._judged] if labelled and self.spare else self.cells
        return {name: CodedColumn.of_labels(cells[name]) for name in self.spare}

    def _of_many_labels(self, outcomes: Outcomes | None, schema: Schema | None) -> ScoredRows:
        self._load()
        keep, width = self._keep_complete(None, np.zeros(len(self.cells), dtype=bool)), self.scores.shape[1]
        if schema is not None:
            labels = schema.classes.tolist()
            rows = self._rows(outcomes and outcomes.in_order(labels)[0][keep], labels, schema)
            return self._as_fitted(rows, schema)
        assert outcomes is not None
        own = self.table.classes if len(self.table.classes or ()) == width else None
        labels = [
            *map(str, given_classes(self.options) or own or outcomes.labels_of(self.layout.scores, width))
        ]
        y, order = outcomes.in_order(labels)
        rows = self._rows(y[keep], labels)
        if len(self.truth) > 1:
            second_file = f"{self.options.labels_from.name}:" if self.options.labels_from else ""
            rows = replace(
                rows, layout={"outcomes": tuple(self.truth[k].removeprefix(second_file) for k in order)}
            )
        return replace(rows, findings=self._doubts(rows, *self._gated(rows), not self.options.classes))

    def _rows(self, y: Any, classes: Any, schema: Schema | None = None) -> ScoredRows:
        layout, table, cells, options = self.layout, self.table, self.cells, self.options
        n_missing = 0 if options.multi_label else self._n_rows(self.labels.missing, cells)
        counts = layout.read_counts(cells)
        n_rows = self._n_rows(np.ones(len(cells), dtype=bool), cells)
        kind: Any = confidence_kind(layout.kind) if schema and schema.confidence else layout.kind
        kind = {name: each.kind for name, each in layout.members.items()} or kind
        scores, labels, aside = self.aside
        truth = labels.spelt_like(classes or ()).to_array() if np.ndim(y) == 1 else None
        return ScoredRows(
            layout.for_gate(self.scores, cells), y, classes, kind, layout.scores,
            layout.summary(self.truth, classes or [], n_rows, n_missing), cells.index.to_numpy(),
            left_out=row_hashes(layout.for_gate(scores, aside), truth, layout.read_counts(aside)),
            weight=table.numbers(cells[layout.weight]) if layout.weight else None,
            groups=CodedColumn.of_labels(cells[layout.group]).to_array() if layout.group else None,
            time=self.times, bounds=None if layout.rebuilt_for else read_bounds(table, cells),
            segments=layout.read_segments(cells), counts=counts, multi_label=options.multi_label,
            positive=None if options.positive is None else parse_label(options.positive),
            truth=tuple(self.truth), normalise=layout.normalise, combined=layout.combined,
            in_class_order=not layout.members or bool(options.classes),
        )  # fmt: skip

    def _gated(self, rows: ScoredRows) -> tuple[Sample, Schema]:
        values, hints = self.labels.values, []
        if len(values) > max(self._widest.width, 2) and not self.layout.predicted:
            hints += [_IGNORE_HINT]
            hints += [MULTI_LABEL_HINT] * any(mark in str(label) for label in values for mark in ";,|")
            hints += [GRADES_HINT] * (self.scores.shape[1] == 1 and isinstance(values[0], int))
        with rows_as_in_file(self.table, self.cells.index[self._judged], *hints):
            sample, schema = self._labelled(rows).gated()
        if not self._judged.all():
            with rows_as_in_file(self.table, self.cells.index):
                schema.read_scores(rows.scores)
        self.schema = schema
        return sample, schema

    def _as_fitted(self, rows: ScoredRows, schema: Schema) -> ScoredRows:
        """The rows with their doubts, once the gate has read them by the calibrator's schema."""
        with rows_as_in_file(self.table, self.cells.index):
            schema.read_scores(rows.scores)
        if rows.y is None:
            return replace(rows, findings=doubts_about_scores(rows.scores, schema))
        judged = self._labelled(rows)
        unknown = not schema.confidence and None in find_classes(self.labels.values, rows.classes)
        with rows_as_in_file(self.table, self.cells.index[self._judged], *[_IGNORE_HINT] * unknown):
            sample = read_later_sample(schema, **replace(judged, time=None).arguments)
        # The calibrator has fixed each column's class, so only other columns can settle these doubts.
        flag = "--scores, for columns that are like the fitted ones"
        found = self._doubts(rows, sample, schema, guessed_order=True)
        found = tuple(replace(d, flag=flag) if d.kind in _ABOUT_ORDER else d for d in found)
        return replace(rows, findings=found)

    def _doubts(
        self, rows: ScoredRows, sample: Sample, schema: Schema, guessed_order: bool
    ) -> tuple[Doubt, ...]:
        """What `smartcal.doubts` finds, given what was guessed. It stops at a rival for the labels."""
        rows, top = self._labelled(rows), sample.scores.proba.argmax(axis=1)
        perfect = self._label_is_guessed and not schema.many_labels and bool((top == sample.y).all())
        taken, classes = {*self.truth, *self.cells}, schema.classes.tolist()
        spare = {
            name: each.positions(classes)[sample.positions] for name, each in self._spare_labels(True).items()
        }
        spare = {name: codes for name, codes in spare.items() if (codes != sample.y).any()}
        guessed: dict[Guess, bool] = {
            "class_order": guessed_order,
            "score_column": not (self.options.scores or schema.scores)
            and has_other_scores(self.table, taken),
            "label_column": self._label_is_guessed
            and (bool(spare) or (perfect and not np.isin(rows.scores, (0, 1)).all())),
        }
        ids = {name: cell_codes(self.cells[name])[self._judged] for name in self.ids}
        found = doubts_about(sample, schema, rows.scores, [each for each in guessed if guessed[each]], ids)
        doubted = perfect and any(doubt.kind == "labels equal the top class" for doubt in found)
        if rivals := [name for name in spare if doubted and is_rival(spare[name], top)]:
            raise InputError(
                f"{self.table.path}: {self.truth[0]!r} is the class with the highest score in every row, so "
                f"it probably holds predictions. Give --label one of: {listing([*rivals, self.truth[0]])}."
            )
        return found


def given_classes(options: FileOptions) -> list[Any] | None:
    given = [parse_label(name) for name in next(csv.reader([options.classes]))] if options.classes else []
    if None in given:
        raise InputError(f"--classes has an empty name: {options.classes!r}.")
    return one_type(given) or None

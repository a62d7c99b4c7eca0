"""Reads a table a batch at a time, by a layout that was worked out on some of its rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from smartcal.errors import InputError
from smartcal.files._cells import empty_cells, name_key, parse_label
from smartcal.files._drawing import show_progress
from smartcal.files._labels import CodedColumn, read_truth
from smartcal.files._layout import TableLayout, rows_as_in_file
from smartcal.files._multi_label import Outcomes
from smartcal.files._options import FileOptions
from smartcal.files._rows import Digest, ScoredRows, row_hashes
from smartcal.files._table import LINES_NAMED
from smartcal.inputs import NO_LABEL, Array, find_classes, find_labels, listing, read_counts, read_weight


@dataclass(frozen=True)
class Portion:
    """Complete rows."""

    cells: pd.DataFrame
    #: As `ScoredRows.scores`.
    scores: Any
    labels: CodedColumn
    #: Each label's position among the classes, or -1.
    y: Array
    weight: Array | None
    counts: Array | None

    @cached_property
    def matrix(self) -> Array:
        return np.asarray(self.scores)

    @property
    def row_counts(self) -> Array:
        return np.ones(len(self.cells)) if self.counts is None else self.counts

    @property
    def total_weight(self) -> Array:
        return self.row_counts if self.weight is None else self.weight * self.row_counts


@dataclass
class Pass:
    """One pass over the table of a ``layout``. ``like`` is what the rows that showed the layout came to."""

    layout: TableLayout
    options: FileOptions
    truth: list[str]
    like: ScoredRows
    unlabelled: bool
    digest: Digest = field(default_factory=Digest)
    #: The complete rows, those of them that have no label, and the rows whose label is to be ignored.
    n_rows: int = 0
    n_unlabelled: int = 0
    n_ignored: int = 0
    #: The first incomplete lines, how many there were, and what they lacked.
    _skipped: list[int] = field(default_factory=list)
    _n_skipped: int = 0
    _lacked: dict[str, None] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.truth, *self.layout.columns]))

    @cached_property
    def _is_confidence(self) -> bool:
        return self.layout.predicted is not None and not self.layout.rebuilt_for

    @cached_property
    def _known(self) -> list[Any]:
        """The labels that rows can have."""
        if not self._is_confidence or self.like.y is None:
            return self.like.classes
        return [label for label in pd.unique(self.like.y).tolist() if label is not None]

    @cached_property
    def _numbered(self) -> dict[Any, Any]:
        """Each position's class, if the drawn labels were positions. One batch may not show that."""
        if self._is_confidence or np.ndim(self.like.y) != 1:
            return {}
        drawn = [label for label in pd.unique(self.like.y).tolist() if label is not None]
        by_name = find_labels(drawn, self._known) == find_classes(drawn, self._known)
        return {} if by_name else dict(enumerate(self._known))

    def portions(self, total: int) -> Iterator[Portion]:
        done = 0
        for cells in self.layout.table.read(self.columns):
            if (portion := self.complete(cells)) is not None:
                yield portion
            show_progress("Reading", done := done + len(cells), total)

    def warn_of_skipped(self) -> None:
        more = self._n_skipped - len(self._skipped)
        self.layout.table.check_complete(self._skipped, " or ".join(self._lacked), True, more)

    def complete(self, cells: pd.DataFrame) -> Portion | None:
        """The rows of a batch that lack nothing. The others are refused, or noted."""
        layout, table = self.layout, self.layout.table
        scores, (labels, wanted) = layout.read_scores(cells), self._labels(cells)
        needs_label = not (self.unlabelled or self.options.multi_label)
        gaps = {listing(self.truth, 3): labels.missing & needs_label, **layout.gaps(scores, cells)}
        scored = wanted & ~np.any(list(gaps.values()), axis=0)
        weight = table.numbers(cells[layout.weight]) if layout.weight else None
        gaps |= {} if weight is None else {repr(layout.weight): np.isnan(weight)}
        gaps |= {repr(name): empty_cells(cells[name]) for name in (layout.group, layout.time) if name}
        lacking = np.any(list(gaps.values()), axis=0) & wanted
        if not wanted.all():
            counts = layout.read_counts(cells[~wanted])
            self.n_ignored += int(np.nansum(np.ones((~wanted).sum()) * (1 if counts is None else counts)))
        if lacking.any():
            self._lacked |= {name: None for name, rows in gaps.items() if (rows & wanted).any()}
            if not self.options.skip_incomplete:
                first = cells.index[lacking][:LINES_NAMED]
                layout.check_complete(first, scores[lacking], " or ".join(self._lacked), False)
            self._skipped = [*self._skipped, *cells.index[lacking][:LINES_NAMED]][:LINES_NAMED]
            self._n_skipped += int(lacking.sum())
            if (aside := scored & lacking).any():  # another command may keep these
                self._hash(self._portion(cells[aside], scores[aside], labels.take(aside), None))
        if not (keep := wanted & ~lacking).any():
            return None
        if not keep.all():
            cells, scores, labels = cells[keep], scores[keep], labels.take(keep)
            weight = None if weight is None else weight[keep]
        self._hash(portion := self._portion(cells, scores, labels, weight))
        self.n_rows += int(portion.row_counts.sum())
        self.n_unlabelled += 0 if self.options.multi_label else int(portion.row_counts[labels.missing].sum())
        return portion

    def outcomes(self, cells: pd.DataFrame, options: FileOptions) -> Array:
        """The marks of many labels, in the order of the scores."""
        return Outcomes.read(self.layout.table, cells[self.truth], options).in_order(self.like.classes)[0]

    def _labels(self, cells: pd.DataFrame) -> tuple[CodedColumn, Array]:
        """The labels, and which rows are not to be ignored."""
        if self.options.multi_label and self.truth:
            self._check_outcomes(cells)
        if self.options.multi_label or not self.truth:
            return CodedColumn([], np.full(len(cells), -1)), np.ones(len(cells), dtype=bool)
        written = read_truth(self.layout.table, cells[self.truth])
        # The values are worked on apart from the rows, which are then looked up once.
        values = CodedColumn(written.values, np.arange(len(written.values)))
        kept = values.without([parse_label(label) for label in self.options.ignore_label])
        absent = NO_LABEL - {name_key(label) for label in self._known}
        found = kept.without([label for label in kept.values if name_key(label) in absent])
        found = found.mapped([self._numbered.get(v, v) for v in found.values]).spelt_like(self._known)
        labels = CodedColumn(found.values, np.append(found.codes, -1)[written.codes])
        return labels, np.append(~kept.missing, True)[written.codes]

    def _check_outcomes(self, cells: pd.DataFrame) -> None:
        """What holds of the outcomes as a whole was checked on the draw. A batch may lack some of it."""
        ignored = {None, *map(parse_label, self.options.ignore_label)}
        if len(self.truth) > 1 or set(CodedColumn.of_labels(cells[self.truth[0]]).values) - {"[]", *ignored}:
            self.outcomes(cells, replace(self.options, blank="unknown"))

    def _portion(self, cells: pd.DataFrame, scores: Array, labels: CodedColumn, weight: Any) -> Portion:
        table, counts, y = self.layout.table, self.layout.read_counts(cells), labels.positions(self._known)
        if not self._is_confidence and (odd := (y < 0) & ~labels.missing).any():
            raise InputError(
                f"{table.locate(cells.index[odd][:3])}: the label {labels.values[labels.codes[odd][0]]!r} is "
                f"not among the classes {listing(self._known)}. --ignore-label leaves out such rows."
            )
        with rows_as_in_file(table, cells.index):
            if weight is not None:
                read_weight(np.append(weight, 1), len(weight) + 1)  # a batch may well weigh nothing
            counts = None if counts is None else read_counts(counts, len(cells))
        return Portion(cells, self.layout.for_gate(scores, cells), labels, y, weight, counts)

    def _hash(self, portion: Portion) -> None:
        has_labels = np.ndim(self.like.y) == 1
        y = pd.Categorical.from_codes(portion.labels.codes, portion.labels.values) if has_labels else None
        counts = portion.counts if isinstance(self.layout.count, str) else None
        self.digest.add(row_hashes(portion.scores, y, counts))

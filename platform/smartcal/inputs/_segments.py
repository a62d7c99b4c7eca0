"""Segment columns, and the level that each row has in them. No level rests on only a few rows."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import betainc

from smartcal.display import percent
from smartcal.errors import InputError
from smartcal.inputs._arguments import check_number
from smartcal.inputs._arrays import Array, as_floats, listing
from smartcal.inputs._bands import (
    FEWEST_BANDS,
    LEAST_LEVEL_ROWS,
    band_of,
    edges_if_amounts,
    level_rows,
    quantile_cuts,
    round_between,
)
from smartcal.inputs._levels import distinct_levels, find_levels
from smartcal.inputs._sample import Sample
from smartcal.inputs._segment_cells import Cells, given_columns, is_default_name

_MOST_COLUMNS = 100

# A batch is refused if the odds that a row finds no level clearly exceed this factor of the fit's, plus this.
_ODDS_FACTOR, _ODDS_SLACK = 3.0, 0.1
# The limit on the share where the fit's is unknown.
_NEARLY_ALL = 0.9
_CLEAR_P = 0.001
# An update of fewer rows does not change the recorded share of unmatched rows.
_ROWS_FOR_SHARE = 200
# Rounding moves an edge by at most this share of the way to the next.
_EDGE_SLACK = 0.1
# Numbers under these names are codes, even where sites with close numbers behave alike.
_NAME_OF_CODES = re.compile(
    r"(.*[\W_])?id|.*(?-i:[a-z]I[Dd])|(site|hospital|clinic|centre|center)[\W_]?(id|no|number|code)?", re.I
)


@dataclass(frozen=True)
class SegmentColumn:
    """A column of categories, spelt as text in ``levels``; or of numbers, cut at ``edges``.

    A number's level is how many edges are below it. A missing, rare or unseen value has the level -1.
    """

    name: str
    levels: tuple[str, ...] | None = None
    edges: tuple[float, ...] | None = None
    #: Its place among the columns that the fit was given.
    position: int = 0
    #: The share of the fitted rows that had no level. None if the rows in each level were never counted.
    unmatched: float | None = None

    @property
    def n_levels(self) -> int:
        return len(self.edges or ()) + 1 if self.levels is None else len(self.levels)

    @property
    def level_names(self) -> tuple[str, ...]:
        """What to call each level in a report."""
        if self.levels is not None:
            return self.levels
        if not self.edges:
            return ("any",)
        ends = [f"{edge:.12g}" for edge in self.edges]
        return (f"up to {ends[0]}", *(f"{low} to {high}" for low, high in pairwise(ends)), f"over {ends[-1]}")

    def neighbourhoods(self, counts: Array) -> Array | None:
        """Each level's wider band, given the rows in each level, if the levels are many and in an order."""
        if self.n_levels <= FEWEST_BANDS or not counts.any():
            return None
        values = np.arange(self.n_levels) if self.levels is None else _as_amounts(self.levels)
        if values is None:
            return None
        order = np.argsort(values)
        return np.searchsorted(values[order][quantile_cuts(counts[order], FEWEST_BANDS)], values)

    def codes(self, cells: Cells) -> Array:
        if self.levels is not None:
            return np.array(find_levels(cells.values, self.levels), dtype=np.intp)[cells.positions]
        if cells.amounts is not None:
            return band_of(cells.amounts, self.edges or ())[cells.positions]
        by_row = np.array(cells.values, dtype=object)[cells.positions]
        return band_of(as_floats(by_row, f"The values of the segment column {self.name!r}"), self.edges or ())

    def positions_in(self, other: "SegmentColumn") -> Array:
        """Each level's position among those of the same column in another fit; -1 if it is not there."""
        if self.levels is not None and other.levels is not None:
            code_of = {level: code for code, level in enumerate(other.levels)}
            return np.array([code_of.get(level, -1) for level in self.levels], dtype=np.intp)
        mine, theirs = self.edges, other.edges
        same = (
            mine is not None
            and theirs is not None
            and (mine in (theirs, _rounded(theirs)) or _rounded(mine) == theirs)
        )
        return np.arange(self.n_levels) if same else np.full(self.n_levels, -1)

    def check(self, codes: Array, cells: Callable[[], Cells], remedy: str, counts: Array | None) -> None:
        """Refuse rows of which far more have no level than of the fitted ones. A few rows always pass."""
        (count, total), limit, then = _unmatched(codes, counts), _NEARLY_ALL, ""
        if (share := self.unmatched) is not None:
            raised = _ODDS_FACTOR * share + _ODDS_SLACK * (1 - share)
            limit, then = raised / (raised + 1 - share), f", against {percent(share)} at the fit"
        if count >= LEAST_LEVEL_ROWS and betainc(count, total - count + 1, limit) < _CLEAR_P:
            given, takes = cells(), "numbers" if self.levels is None else listing(self.levels)
            raise InputError(
                f"In the segment column {self.name!r}, {percent(count / total)} of the rows find no "
                f"level{then}. They hold {listing(given.commonest(self.codes(given) < 0))}, and the "
                f"calibrator takes {takes}. Spell them as at the fit, {remedy} without_segments()."
            )

    def to_dict(self) -> dict[str, Any]:
        cuts = {"edges": list(self.edges or ())} if self.levels is None else {"levels": list(self.levels)}
        return {"name": self.name, **cuts, "unmatched": self.unmatched}

    @classmethod
    def from_dict(cls, data: dict[str, Any], position: int) -> "SegmentColumn":
        levels = tuple(map(str, data["levels"])) if "levels" in data else None
        edges = None if "levels" in data else tuple(map(float, data["edges"]))
        if len(set(levels or ())) < len(levels or ()) or any(a > b for a, b in pairwise(edges or ())):
            raise InputError("a segment column has a level twice, or edges out of order.")
        check_number("unmatched", data.get("unmatched") or 0, 0, 1)
        return cls(str(data["name"]), levels, edges, position, data.get("unmatched"))


@dataclass(frozen=True)
class Segmentation:
    """Segment columns. After a fit it holds only those in use, and with none it ignores any segments."""

    columns: tuple[SegmentColumn, ...]
    #: For each column that the fit was given, used or not, whether it was cut into bands.
    banded: tuple[bool, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def keeping(self, indexes: Collection[int]) -> "Segmentation":
        return replace(self, columns=tuple(self.columns[index] for index in sorted(indexes)))

    def keys_in(self, given: list[str], named: bool) -> list[str]:
        """Which of the given columns each of these is: by name, or if either has none, by position."""
        if set(self.names) <= set(given) and (named or len(given) == 1 or not self.columns):
            return list(self.names)
        unmatched = [name for name in self.names if name not in given]
        if not named or all(map(is_default_name, unmatched)):
            if len(given) == len(self.banded):
                return [c.name if named and c.name in given else given[c.position] for c in self.columns]
            if len(given) == len(self.columns):
                return given
        raise InputError(f"segments must hold the columns {listing(self.names)}; got {listing(given)}.")

    def _cells(self, segments: Any, n_rows: int) -> list[Cells]:
        given, named = given_columns(segments)
        keys = self.keys_in(list(given), named)
        return [Cells.of(name, given[key], n_rows) for name, key in zip(self.names, keys, strict=True)]

    def codes(self, segments: Any, n_rows: int) -> Array:
        """(n, C) levels, where -1 is a missing, rare or unseen value."""
        if not self.columns:
            return np.empty((n_rows, 0), dtype=np.intp)
        return np.stack(list(map(SegmentColumn.codes, self.columns, self._cells(segments, n_rows)))).T

    def check(self, codes: Array | None, segments: Any, counts: Array | None = None) -> None:
        """Refuse rows that come without these columns, or of which far too many find no level."""
        if not self.columns:
            return
        if codes is None:
            raise InputError(
                f"This calibrator needs each row's {listing(self.names)}. Pass segments=, or ask for the "
                "overall map with without_segments()."
            )

        def cells(index: int) -> Cells:
            return self._cells(segments, len(next(iter(given_columns(segments)[0].values()))))[index]

        remedy = "update the calibrator with start_from=, or ask for the overall map with"
        for index, column in enumerate(self.columns):
            column.check(codes[:, index], partial(cells, index), remedy, counts)

    def to_list(self) -> list[dict[str, Any]]:
        used = {column.position: column.to_dict() for column in self.columns}
        return [used.get(position, {"banded": banded}) for position, banded in enumerate(self.banded)]

    @classmethod
    def from_list(cls, data: list[dict[str, Any]]) -> "Segmentation":
        columns = (SegmentColumn.from_dict(item, j) for j, item in enumerate(data) if "banded" not in item)
        return cls(tuple(columns), tuple(bool(item.get("banded", "edges" in item)) for item in data))


def predicted_column(segments: Any, name: str | None, known: Segmentation | None = None) -> tuple[str, Any]:
    """The name and the values of the predicted class: the column called ``name``, or else the first.

    The first will not do if it has another name, or stands for another of the fit's ``known`` columns.
    """
    given, named = given_columns(segments)
    if name is not None and name in given:
        return name, given[name]
    taken = zip(known.columns, known.keys_in(list(given), named), strict=True) if known else ()
    is_other = any(key == next(iter(given)) and c.position and c.name != name for c, key in taken)
    if not given or is_other or (named and name is not None and not is_default_name(name)):
        column = " first" if name is None or is_default_name(name) else f" in the column {name!r}"
        raise InputError(f"segments must hold the predicted class{column}; got {listing(list(given))}.")
    return next(iter(given.items()))


def common_codes(sample: Sample) -> Array:
    """The sample's (n, C) levels, with -1 for those that have too few independent rows in it."""
    assert sample.scores.segments is not None
    codes, present = sample.scores.segments.copy(), sample.weight > 0
    weighing = sample.present()
    for column in codes.T:
        rows = level_rows(column[present], weighing, int(column.max(initial=0)) + 1)
        column[rows[column] < LEAST_LEVEL_ROWS] = -1
    return codes


def segmented(
    sample: Sample,
    segments: Any,
    n_rows: int,
    known: Segmentation | None = None,
    *,
    first_is_class: bool = False,
    predicted: str | None = None,
    keep_known: bool = False,
    use_labels: bool = True,
) -> tuple[Sample, Segmentation]:
    """The sample with each row's levels, which are found here or added to the ``known`` ones.

    ``segments`` has an entry for each of the caller's ``n_rows`` rows. A predicted class, which is the column
    called ``predicted`` or with ``first_is_class`` the first, is never cut into bands. Known levels whose
    rows were never counted stay only with ``keep_known``, or if they have enough of these rows.
    ``use_labels`` lets the labels tell amounts from codes, which the rows of a guarantee must not do.
    """
    given, named = given_columns(segments)
    if not 0 < len(given) <= _MOST_COLUMNS:
        raise InputError(f"segments must have 1 to {_MOST_COLUMNS} columns; got {len(given)}.")
    earlier = dict(zip(known.keys_in(list(given), named), known.columns, strict=True)) if known else {}
    present, columns, codes = sample.present(), [], []
    for position, (key, values) in enumerate(given.items()):
        cells = Cells.of(key, values, n_rows)
        if known is None and cells.amounts is not None and np.isnan(cells.amounts).all():
            raise InputError(f"The segment column {key!r} is missing in every row. Leave it out.")
        is_class = key == predicted or (first_is_class and not position)
        own = Cells(
            cells.distinct, cells.positions[present.positions], cells.categorical or is_class, present.counts
        )
        old = earlier.get(key)
        column = old and _updated(old, own, present, keep_known)
        column = column or _found(old.name if old else key, own, present, use_labels)
        codes.append(column.codes(cells)[sample.positions])
        if column.unmatched is None:
            is_measured = not (keep_known and old)
        else:
            is_measured = present.n_rows >= _ROWS_FOR_SHARE
        if is_measured:
            count, total = _unmatched(column.codes(own), own.counts)
            column = replace(column, unmatched=round(count / total, 3))
        columns.append(replace(column, position=position))
    found = Segmentation(tuple(columns), tuple(column.levels is None for column in columns))
    if len(set(found.names)) < len(columns):
        raise InputError(f"Each segment column needs a name of its own; got {listing(found.names)}.")
    return sample.with_scores(sample.scores.with_segments(np.stack(codes).T)), found


def _unmatched(codes: Array, counts: Array | None) -> tuple[float, float]:
    """How many rows have no level, and how many there are."""
    if counts is None:
        return float(np.count_nonzero(codes < 0)), len(codes)
    return float(counts[codes < 0].sum()), float(counts.sum())


def _found(name: str, cells: Cells, sample: Sample, use_labels: bool) -> SegmentColumn:
    """A new column, from the ``cells`` of the sample's rows."""
    if cells.amounts is not None and not cells.categorical and not _NAME_OF_CODES.fullmatch(name):
        edges = edges_if_amounts(cells.amounts[cells.positions], sample, use_labels)
        if edges is not None:
            return SegmentColumn(name, edges=edges) if edges else SegmentColumn(name, levels=())
    return SegmentColumn(name, levels=_common_levels(cells, sample, (), 0))


def _updated(old: SegmentColumn, cells: Cells, sample: Sample, keep_known: bool) -> SegmentColumn | None:
    """An earlier fit's column with any new levels. None if its bands cannot be kept."""
    keeps_all, column = keep_known or old.unmatched is not None, old
    if old.levels is not None:
        column = replace(old, levels=_common_levels(cells, sample, old.levels, old.n_levels * keeps_all))
    if old.unmatched is not None:
        _check_update(old, column, cells)
    if keeps_all or old.levels is not None:
        return column
    column = replace(old, edges=_rounded(old.edges or ()))
    rows = level_rows(column.codes(cells), sample, column.n_levels)
    return column if rows.min() >= LEAST_LEVEL_ROWS else None


def _check_update(old: SegmentColumn, new: SegmentColumn, cells: Cells) -> None:
    """Refuse rows of which too many find no level even among the new ones, or that rename all levels."""
    is_renamed = min(old.n_levels, new.n_levels - old.n_levels) > 1 and old.codes(cells).max() < 0
    column, rows = (
        (old, "add rows of its levels")
        if is_renamed
        else (new, f"give {LEAST_LEVEL_ROWS} rows of each new level")
    )
    column.check(column.codes(cells), lambda: cells, f"{rows}, or start from the calibrator's", cells.counts)


def _common_levels(cells: Cells, sample: Sample, known: tuple[str, ...], n_kept: int) -> tuple[str, ...]:
    """The first ``n_kept`` of the ``known`` levels, and all others that have enough rows."""
    # A level is spelt as most of its rows spell it.
    levels = distinct_levels([value for value in cells.commonest() if value is not None], known)
    codes = SegmentColumn("", levels).codes(cells)
    common = level_rows(codes, sample, len(levels)) >= LEAST_LEVEL_ROWS
    kept = [level for code, level in enumerate(known) if code < n_kept or common[code]]
    new = [level for level, ok in zip(levels[len(known) :], common[len(known) :], strict=True) if ok]
    return (*kept, *(sorted(new) if _as_amounts(new) is None else sorted(sorted(new), key=float)))


def _as_amounts(levels: Sequence[str]) -> Array | None:
    return Cells(np.array(levels, dtype=object), np.arange(len(levels)), categorical=False).amounts


def _rounded(edges: tuple[float, ...]) -> tuple[float, ...]:
    """Round numbers near these edges, which may each lie halfway between two rows' values."""
    gaps = np.diff(edges) if len(edges) > 1 else np.abs(edges)
    slack = _EDGE_SLACK * np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    return tuple(
        round_between(edge - room, edge + room, np.empty(0)) if room else edge
        for edge, room in zip(edges, slack.tolist(), strict=False)
    )

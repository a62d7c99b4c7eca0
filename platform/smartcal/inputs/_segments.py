"""Segment columns, and the level that each row has in them."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from smartcal.errors import InputError
from smartcal.inputs._arrays import Array, as_array, as_floats, listing
from smartcal.inputs._levels import distinct_levels, find_levels, level_key, plain_value
from smartcal.inputs._sample import Sample

MOST_SEGMENT_COLUMNS = 100

#: One column, a matrix or frame of several, or columns by name.
Segments = ArrayLike | Mapping[str, ArrayLike]

_BANDS = 5
# Numbers are cut into twice as many bands from each of these numbers of rows.
_FINER_FROM = (2_000, 20_000)
# Whole numbers are amounts, not codes, if more than this share of the rows hold a value of their own.
_MOST_UNIQUE_SHARE = 1 / 3
_FEW_LEVELS = 20


class _Cells(NamedTuple):
    """One column as given. Row i holds ``values[positions[i]]``, where a missing value is None."""

    values: list[Any]
    positions: Array
    #: Whether the column's type says that it holds categories.
    categorical: bool

    @classmethod
    def of(cls, name: str, column: Any, n_rows: int) -> "_Cells":
        array = as_array(column, "segments")
        if array.shape != (n_rows,):
            raise InputError(
                f"The segment column {name!r} has shape {array.shape} but the scores have {n_rows} rows; "
                f"expected shape ({n_rows},)."
            )
        if array.dtype.kind == "O":
            seen: dict[Any, int] = {}
            try:
                positions = np.array([seen.setdefault(cell, len(seen)) for cell in array.tolist()])
            except TypeError as error:
                raise InputError(
                    f"The segment column {name!r} must hold one plain value for each row: {error}."
                ) from error
            distinct = list(seen)
        else:
            unique, positions = np.unique(array, return_inverse=True)
            distinct = list(unique) if array.dtype.kind in "mM" else unique.tolist()
        categorical = getattr(getattr(column, "dtype", None), "name", None) == "category"
        return cls([plain_value(value) for value in distinct], positions, categorical)


@dataclass(frozen=True)
class SegmentColumn:
    """A column of categories, spelt as text in ``levels``; or of numbers, cut at ``edges``.

    A number's level is how many edges are below it. A missing or unseen value has the level -1.
    """

    name: str
    levels: tuple[str, ...] | None = None
    edges: tuple[float, ...] | None = None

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
        ends = [f"{edge:.6g}" for edge in self.edges]
        return (f"up to {ends[0]}", *(f"{low} to {high}" for low, high in pairwise(ends)), f"over {ends[-1]}")

    def neighbourhoods(self, counts: Array) -> Array | None:
        """Each level's wider band, given the rows in each level, if the levels are many and in an order."""
        if self.n_levels <= _BANDS or not counts.any():
            return None
        if self.levels is None:
            values = np.arange(self.n_levels, dtype=np.float64)
        elif all(level.removeprefix("-").isdecimal() for level in self.levels):
            values = np.array([float(level) for level in self.levels])
        else:
            return None
        return np.searchsorted(_band_edges(values, counts, _BANDS), values)

    @classmethod
    def fit(cls, name: str, cells: _Cells) -> "SegmentColumn":
        given = [value for value in cells.values if value is not None]
        numeric = all(isinstance(value, numbers.Real) and not isinstance(value, bool) for value in given)
        if numeric and not cells.categorical:
            values = np.array(cells.values, dtype=np.float64)
            finite = np.isfinite(values)
            values, counts = values[finite], np.bincount(cells.positions)[finite]
            unique_share = np.count_nonzero(counts == 1) / max(counts.sum(), 1)
            if (values % 1).any() or (len(values) > _FEW_LEVELS and unique_share > _MOST_UNIQUE_SHARE):
                n_bands = _BANDS << sum(len(cells.positions) >= rows for rows in _FINER_FROM)
                return cls(name, edges=tuple(_band_edges(values, counts, n_bands).tolist()))
        return cls(name, levels=distinct_levels(sorted(given) if numeric else sorted(given, key=level_key)))

    def codes(self, cells: _Cells) -> Array:
        if self.levels is not None:
            return np.array(find_levels(cells.values, self.levels), dtype=np.intp)[cells.positions]
        by_row = np.array(cells.values, dtype=object)[cells.positions]
        values = as_floats(by_row, f"The values of the segment column {self.name!r}")
        return np.where(np.isnan(values), -1, np.searchsorted(self.edges or (), values))


def _band_edges(values: Array, counts: Array, n_bands: int) -> Array:
    """Edges that cut distinct values into bands of about equal count, halfway between two values."""
    order = np.argsort(values)
    values, reached = values[order], np.cumsum(counts[order]) / counts.sum()
    if len(values) <= n_bands:
        last = np.arange(len(values) - 1)
    else:
        quantiles = np.searchsorted(reached, np.arange(1, n_bands) / n_bands - 1e-12)
        last = np.unique(np.minimum(quantiles, len(values) - 2))
    return values[last] / 2 + values[last + 1] / 2


def _columns(segments: Any) -> tuple[dict[str, Any], bool]:
    """The columns by name, and whether the names are the user's own."""
    if isinstance(segments, Mapping) or hasattr(segments, "columns"):
        keys = list(segments if isinstance(segments, Mapping) else segments.columns)
        columns = {str(key): segments[key] for key in keys}
        if len(columns) < len(keys):
            raise InputError(f"Each segment column needs a name of its own; got {listing(keys)}.")
        return columns, type(getattr(segments, "columns", None)).__name__ != "RangeIndex"
    matrix = as_array(segments, "segments")
    if matrix.ndim == 1:
        name = getattr(segments, "name", None)
        return {name if isinstance(name, str) and name else "segment": segments}, False
    if matrix.ndim > 2:
        raise InputError(f"segments must have shape (n,) or (n, columns); got {matrix.shape}.")
    names = ["segment"] if matrix.shape[1] == 1 else [f"segment_{c}" for c in range(matrix.shape[1])]
    return dict(zip(names, matrix.T, strict=True)), False


def plain_segments(segments: Segments, n_rows: int) -> dict[str, list[Any]] | list[Any]:
    """Segments as JSON values that are read as the original is: columns by name, or else rows."""
    given, named = _columns(segments)
    columns = {}
    for name, column in given.items():
        cells = _Cells.of(name, column, n_rows)
        as_text = cells.categorical or any(value in (np.inf, -np.inf) for value in cells.values)
        values = [level_key(v) if as_text and v is not None else v for v in cells.values]
        columns[name] = [values[position] for position in cells.positions]
    if named or getattr(segments, "name", None) in columns:
        return columns
    return (
        next(iter(columns.values()))
        if len(columns) == 1
        else list(map(list, zip(*columns.values(), strict=True)))
    )


@dataclass(frozen=True)
class Segmentation:
    """The segment columns that a calibrator was fitted with."""

    columns: tuple[SegmentColumn, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @classmethod
    def fit(cls, segments: Any, n_rows: int, *, first_is_class: bool = False) -> "Segmentation":
        """Find each column's levels. With ``first_is_class`` the first is never cut into bands."""
        given, _ = _columns(segments)
        if not 0 < len(given) <= MOST_SEGMENT_COLUMNS:
            raise InputError(f"segments must have 1 to {MOST_SEGMENT_COLUMNS} columns; got {len(given)}.")
        columns: list[SegmentColumn] = []
        for name, column in given.items():
            cells = _Cells.of(name, column, n_rows)
            if all(value is None for value in cells.values):
                raise InputError(f"The segment column {name!r} is missing in every row. Leave it out.")
            if first_is_class and not columns:
                cells = cells._replace(categorical=True)
            columns.append(SegmentColumn.fit(name, cells))
        return cls(tuple(columns))

    def _matched(self, segments: Any) -> list[Any]:
        """The given columns in the fitted order: by name if they have names, or else by position."""
        given, named = _columns(segments)
        if named and set(self.names) <= given.keys():
            return [given[name] for name in self.names]
        unnamed = ("segment", *(f"segment_{c}" for c in range(len(self.names))))
        if len(given) != len(self.names) or (named and not set(self.names) <= set(unnamed)):
            raise InputError(
                f"segments must hold the columns {listing(self.names)}; got {listing(list(given))}."
            )
        return list(given.values())

    def codes(self, segments: Any, n_rows: int) -> Array:
        """(n, C) levels, where -1 is a missing or unseen value."""
        pairs = zip(self.columns, self._matched(segments), strict=True)
        return np.stack([column.codes(_Cells.of(column.name, given, n_rows)) for column, given in pairs]).T

    def extended(self, segments: Any, n_rows: int) -> "Segmentation":
        """These columns, with any new categories after the known ones."""
        columns = []
        for column, given in zip(self.columns, self._matched(segments), strict=True):
            if column.levels is not None:
                found = SegmentColumn.fit(
                    "", _Cells.of(column.name, given, n_rows)._replace(categorical=True)
                )
                column = SegmentColumn(column.name, distinct_levels(found.levels or (), column.levels))
            columns.append(column)
        return Segmentation(tuple(columns))

    def to_list(self) -> list[dict[str, Any]]:
        return [
            {
                "name": c.name,
                **({"edges": list(c.edges or ())} if c.levels is None else {"levels": list(c.levels)}),
            }
            for c in self.columns
        ]

    @classmethod
    def from_list(cls, data: list[dict[str, Any]]) -> "Segmentation":
        return cls(
            tuple(
                SegmentColumn(str(item["name"]), levels=tuple(map(str, item["levels"])))
                if "levels" in item
                else SegmentColumn(str(item["name"]), edges=tuple(map(float, item["edges"])))
                for item in data
            )
        )


def predicted_column(segments: Any, name: str | None) -> tuple[str, Any]:
    """The name and the values of the predicted class: the column called ``name``, or else the first."""
    given, _ = _columns(segments)
    return (name, given[name]) if name is not None and name in given else next(iter(given.items()))


def segmented(
    sample: Sample,
    segments: Any,
    n_rows: int,
    known: Segmentation | None = None,
    *,
    first_is_class: bool = False,
) -> tuple[Sample, Segmentation]:
    """The sample with each row's levels, which are found here or added to the ``known`` ones.

    ``segments`` has an entry for each of the caller's ``n_rows`` rows.
    """
    if known is None:
        segmentation = Segmentation.fit(segments, n_rows, first_is_class=first_is_class)
    else:
        segmentation = known.extended(segments, n_rows)
    codes = segmentation.codes(segments, n_rows)[sample.positions]
    return sample.with_scores(sample.scores.with_segments(codes)), segmentation

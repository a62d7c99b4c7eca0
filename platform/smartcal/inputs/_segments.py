"""Segment columns, and the level that each row has in them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from smartcal.errors import InputError
from smartcal.inputs._arrays import Array, as_array, column_names, listing
from smartcal.inputs._names import label_key

_NUMERIC_LEVELS = 5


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

    @classmethod
    def fit(cls, name: str, values: Array) -> "SegmentColumn":
        if values.dtype.kind == "f" and (finite := values[np.isfinite(values)]).size and (finite % 1).any():
            cuts = np.arange(1, _NUMERIC_LEVELS) / _NUMERIC_LEVELS
            return cls(name, edges=tuple(np.unique(np.quantile(finite, cuts)).tolist()))
        return cls(name, levels=tuple(sorted({label_key(v) for v in set(values.tolist()) if _is_given(v)})))

    def codes(self, values: Array) -> Array:
        if self.levels is None:
            numbers = values.astype(np.float64)
            return np.where(np.isnan(numbers), -1, np.searchsorted(self.edges or (), numbers))
        known, cells = {level: code for code, level in enumerate(self.levels)}, values.tolist()
        found = {value: known.get(label_key(value), -1) for value in set(cells) if _is_given(value)}
        return np.array([found.get(value, -1) for value in cells], dtype=np.intp)


def _is_given(value: Any) -> bool:
    return value is not None and type(value).__name__ not in ("NAType", "NaTType") and value == value


def _columns(segments: Any, n_rows: int) -> dict[str, Array]:
    if hasattr(segments, "columns"):
        columns = {str(name): np.asarray(segments[name]) for name in segments.columns}
    else:
        matrix = as_array(segments, "segments")
        matrix = matrix.reshape(len(matrix), -1)
        name = getattr(segments, "name", None)
        names = (
            [name or "segment"] if matrix.shape[1] == 1 else [f"segment_{c}" for c in range(matrix.shape[1])]
        )
        columns = dict(zip(map(str, names), matrix.T, strict=True))
    if any(len(values) != n_rows for values in columns.values()):
        raise InputError(f"segments needs one entry for each of the scores' {n_rows} rows.")
    return columns


@dataclass(frozen=True)
class Segmentation:
    """The segment columns that a calibrator was fitted with."""

    columns: tuple[SegmentColumn, ...]

    @classmethod
    def fit(cls, segments: Any, n_rows: int) -> "Segmentation":
        return cls(tuple(SegmentColumn.fit(*item) for item in _columns(segments, n_rows).items()))

    def codes(self, segments: Any, n_rows: int) -> Array:
        """(n, C) levels. A frame's columns are found by name, and others by position."""
        given, names = _columns(segments, n_rows), [column.name for column in self.columns]
        if hasattr(segments, "columns") and column_names(segments) and set(names) <= given.keys():
            given = {name: given[name] for name in names}
        if len(given) != len(names):
            raise InputError(f"segments must hold the columns {listing(names)}; got {listing(list(given))}.")
        return np.column_stack([c.codes(v) for c, v in zip(self.columns, given.values(), strict=True)])

    def to_list(self) -> list[dict[str, Any]]:
        return [{key: value for key, value in vars(c).items() if value is not None} for c in self.columns]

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

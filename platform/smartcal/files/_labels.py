"""A column of labels or ids, as its distinct values and a code for each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from smartcal.files._cells import as_cells, as_text, name_key, parse_label
from smartcal.inputs import Array, find_classes

Label = int | str


@dataclass(frozen=True)
class LabelColumn:
    """Row i has the label ``values[codes[i]]``, or none where its code is -1. Every value has a row."""

    values: list[Any]
    codes: Array

    @classmethod
    def read(cls, column: pd.Series) -> "LabelColumn":
        """Each distinct cell is interpreted once."""
        cells = cls.of_cells(column)
        return cells.mapped([parse_label(value) for value in cells.values])

    @classmethod
    def of_cells(cls, column: pd.Series) -> "LabelColumn":
        """The cells as they are spelt."""
        cells = None if column.dtype == object else pa.chunked_array(pa.array(column)).combine_chunks()
        if cells is None or cells.type not in ("string", "large_string", "double", "int64", "int32", "bool"):
            cells = pa.array([as_text(cell) for cell in as_cells(column)], pa.string())
        coded = cells.dictionary_encode()
        return cls(coded.dictionary.to_pylist(), coded.indices.fill_null(-1).to_numpy())

    @property
    def missing(self) -> Array:
        return self.codes < 0

    @property
    def counts(self) -> Array:
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    def mapped(self, values: Sequence[Any]) -> "LabelColumn":
        """With each value replaced. Values that become equal merge, and None is no label."""
        code = {value: k for k, value in enumerate(dict.fromkeys(v for v in values if v is not None))}
        return LabelColumn(list(code), np.array([*(code.get(value, -1) for value in values), -1])[self.codes])

    def take(self, rows: Array) -> "LabelColumn":
        taken = LabelColumn(self.values, self.codes[rows])
        return taken.mapped(
            [value if n else None for value, n in zip(self.values, taken.counts, strict=True)]
        )

    def of_one_type(self) -> "LabelColumn":
        return self.mapped(one_type(self.values))

    def with_case_merged(self) -> "LabelColumn":
        """Labels that differ only in letter case take their commonest spelling."""
        spelling: dict[str, Any] = {}
        for code in np.argsort(-self.counts, kind="stable"):
            spelling.setdefault(name_key(self.values[code]), self.values[code])
        return self.mapped([spelling[name_key(value)] for value in self.values])

    def spelt_like(self, names: Sequence[Any]) -> "LabelColumn":
        """Each label in the spelling that it has among ``names``, if it is among them."""
        found = zip(self.values, find_classes(self.values, names), strict=True)
        return self.mapped([value if k is None else names[k] for value, k in found])

    def positions(self, classes: Sequence[Any]) -> Array:
        """Each row's position among the classes; -1 for another label or none."""
        return np.array([*(-1 if k is None else k for k in find_classes(self.values, classes)), -1])[
            self.codes
        ]

    def to_array(self) -> Array:
        """The labels, with None for a row that has none."""
        whole = all(type(value) is int for value in self.values) and not self.missing.any()
        return (np.array(self.values) if whole else np.array([*self.values, None], dtype=object))[self.codes]


def one_type(labels: Sequence[Any]) -> list[Any]:
    """Whole numbers become text if any label is text."""
    return [str(label) for label in labels] if any(isinstance(label, str) for label in labels) else [*labels]

"""The fields that have an entry for each row: as the client sends them, and as the library is given them.

They travel as they were passed, with their names. The server's library then guesses, and doubts, exactly
what a local one would.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from smartcal.errors import InputError
from smartcal.inputs import as_array, as_floats, column_names, plain_segments, read_groups, read_matrix
from smartcal.service._wire import narrowed

PER_ROW = ("scores", "y", "sample_weight", "groups", "segments", "time")


def _plain(values: Any, what: str) -> Any:
    """An array of numbers, or a list. An array of text would pad every entry to the longest."""
    array = as_array(values, what)
    if array.dtype.kind in "biuf" and array.size:
        return array
    cells = pd.Series(array.ravel()).astype(object)
    cells = cells.where(cells.notna(), None).to_numpy().reshape(array.shape)
    return (cells[:, 0] if cells.shape[1:] == (1,) else cells).tolist()


def sendable(
    scores: Any,
    y: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    segments: Any = None,
    time: Any = None,
) -> dict[str, Any]:
    """A request's fields, from anything that the library takes."""
    matrix = read_matrix(scores)
    fields: dict[str, Any] = {"scores": narrowed(matrix), "columns": column_names(scores)}
    if y is not None:
        fields["y"] = _plain(y, "y")
        if hasattr(y, "columns"):
            fields["label_columns"] = None if column_names(y) is None else list(y.columns)
        elif isinstance(name := getattr(y, "name", None), str) and name:
            fields["label_columns"] = [name]
    if getattr(getattr(time, "dtype", None), "ordered", False):
        fields["time_order"] = time.dtype.categories.tolist()
    return fields | {
        "sample_weight": None if sample_weight is None else as_floats(sample_weight, "sample_weight"),
        "groups": read_groups(groups, len(matrix)),
        "segments": None if segments is None else plain_segments(segments, len(matrix)),
        "time": None if time is None else _plain(time, "time"),
    }


def sendable_models(models: Mapping[str, Any]) -> dict[str, Any]:
    """Several models' scores side by side, with the model that each column belongs to."""
    matrices = {str(name): read_matrix(scores) for name, scores in models.items()}
    if len({len(matrix) for matrix in matrices.values()}) != 1:
        raise InputError("To compare models, give each one's scores for the same rows.")
    owners = [name for name, matrix in matrices.items() for _ in range(matrix.shape[1])]
    # An empty name stands for none, since only some of the models may have named columns.
    columns = [
        column
        for scores, matrix in zip(models.values(), matrices.values(), strict=True)
        for column in column_names(scores) or [""] * matrix.shape[1]
    ]
    return {"scores": np.hstack(list(matrices.values())), "columns": columns, "models": owners}


def sendable_classes(classes: Any) -> list[Any] | None:
    return None if classes is None else as_array(classes, "classes").tolist()


def sendable_shares(base_rate: Any) -> Any:
    """JSON's keys are text, which the library matches with labels of any type."""
    if hasattr(base_rate, "items"):
        return {str(label): share for label, share in base_rate.items()}
    return base_rate.tolist() if hasattr(base_rate, "tolist") else base_rate


def sendable_costs(costs: Any) -> Any:
    if isinstance(costs, pd.DataFrame) and not isinstance(costs.columns, pd.RangeIndex):
        costs = dict(costs.iterrows())
    if isinstance(costs, Mapping):
        return {str(label): sendable_shares(row) for label, row in costs.items()}
    return None if costs is None else as_floats(costs, "costs").tolist()


def as_arrays(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The lists among the fields that may hold text, as arrays of objects, which are not padded."""

    def converted(values: Any) -> Any:
        if isinstance(values, dict):
            return {name: converted(column) for name, column in values.items()}
        return np.array(values, dtype=object) if isinstance(values, list) else values

    return {name: converted(fields[name]) for name in ("y", "groups", "segments", "time") if name in fields}


def in_order(time: Any, order: list[Any]) -> pd.Series:
    """Moments as the ordered category that they were."""
    categories = pd.Index(list(dict.fromkeys(order)), dtype=object)
    if np.ndim(time) != 1 or ((codes := categories.get_indexer(time)) < 0).any():
        raise InputError("time must be one column, in which every row has a name from time_order.")
    return pd.Series(pd.Categorical.from_codes(codes, categories, ordered=True))


def named(values: Any, columns: list[Any] | None) -> Any:
    """Scores or labels under the names that came with them."""
    if values is None or columns is None or columns == [""] * len(columns):
        return values
    return pd.Series(values, name=columns[0]) if values.ndim == 1 else pd.DataFrame(values, columns=columns)

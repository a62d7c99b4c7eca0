"""The library's arguments as the client sends them, and as the server hands them back to the library.

Rows travel as they were passed, with their names. The server's library then guesses, and doubts, exactly
what a local one would.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from smartcal.errors import InputError
from smartcal.inputs import (
    as_array,
    as_floats,
    as_pandas,
    column_names,
    plain_segments,
    read_groups,
    read_matrix,
    read_seed,
)
from smartcal.service._wire import narrowed

#: The fields that have an entry for each row.
PER_ROW = ("scores", "y", "sample_weight", "counts", "groups", "segments", "time", "row_ids")


def _plain(values: Any, what: str) -> Any:
    """An array of numbers, or a list. An array of text would pad every entry to the longest."""
    array = as_array(values, what)
    if array.dtype.kind in "biuf" and array.size:
        return array
    cells = pd.Series(array.ravel(), dtype=object if array.dtype == object else None).astype(object)
    cells = cells.where(cells.notna(), None).to_numpy().reshape(array.shape)
    return (cells[:, 0] if cells.shape[1:] == (1,) else cells).tolist()


def _shares(base_rate: Any) -> Any:
    """JSON's keys are text, which the library matches with labels of any type."""
    if hasattr(base_rate, "items"):
        return {str(label): share for label, share in base_rate.items()}
    return np.asarray(base_rate).tolist()


def _costs(costs: Any) -> Any:
    if isinstance(costs, pd.DataFrame) and not isinstance(costs.columns, pd.RangeIndex):
        costs = dict(costs.iterrows())
    if isinstance(costs, Mapping):
        return {str(label): _shares(row) for label, row in costs.items()}
    return as_floats(costs, "costs").tolist()


def _pool(calibrators: Any) -> Any:
    from smartcal.calibrators import read_pool

    return read_pool(calibrators)


def _scores(scores: Any) -> tuple[dict[str, Any], int]:
    """The fields, and the number of rows. A table with more than scores in it travels as named columns."""
    scores = as_pandas(scores)
    try:
        matrix = read_matrix(scores)
    except InputError:
        if column_names(scores) is None or scores.ndim == 1 or scores.empty:
            raise
        return {"scores": plain_segments(scores, len(scores))}, len(scores)
    return {"scores": narrowed(matrix), "columns": column_names(scores)}, len(matrix)


def _models(models: Mapping[str, Any]) -> tuple[dict[str, Any], int]:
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
    joined = np.hstack(list(matrices.values()))
    return {"scores": joined, "columns": columns, "models": owners}, len(joined)


def sendable(arguments: Mapping[str, Any], *, models: bool = False) -> dict[str, Any]:
    """A request's fields, from the ``locals()`` of the client's call. ``models`` marks a dict of scores."""
    fields = {name: value for name, value in arguments.items() if name not in ("self", "job")}
    scores, n_rows = (_models if models else _scores)(fields["scores"])
    y, time = as_pandas(fields.get("y")), as_pandas(fields.get("time"))
    if (names := column_names(y)) is not None:
        fields["label_columns"] = list(getattr(y, "columns", names))
    if getattr(getattr(time, "dtype", None), "ordered", False):
        fields["time_order"] = time.dtype.categories.tolist()
    senders: dict[str, Callable[[Any], Any]] = {
        "y": lambda given: _plain(given, "y"),
        "time": lambda given: _plain(given, "time"),
        "row_ids": lambda given: _plain(given, "row_ids"),
        "sample_weight": lambda given: as_floats(given, "sample_weight"),
        "counts": lambda given: given if np.isscalar(given) else as_floats(given, "counts"),
        "groups": lambda given: read_groups(given, n_rows),
        "segments": lambda given: plain_segments(given, n_rows),
        "classes": lambda given: as_array(given, "classes").tolist(),
        "base_rate": _shares,
        "fitted_base_rate": _shares,
        "costs": _costs,
        "calibrators": _pool,
    }
    sent = {name: send(fields[name]) for name, send in senders.items() if fields.get(name) is not None}
    if "random_state" in fields:
        sent["random_state"] = read_seed(fields["random_state"])
    return fields | scores | sent


def as_arrays(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The lists among the fields that may hold text, as arrays of objects, which are not padded."""

    def converted(values: Any) -> Any:
        if isinstance(values, dict):
            return {name: converted(column) for name, column in values.items()}
        return np.array(values, dtype=object) if isinstance(values, list) else values

    names = ("y", "groups", "segments", "time", "row_ids")
    return {name: converted(fields[name]) for name in names if name in fields}


def in_order(time: Any, order: list[Any]) -> pd.Series:
    """Moments as the ordered category that they were."""
    categories = pd.Index(list(dict.fromkeys(order)), dtype=object)
    if np.ndim(time) != 1 or ((codes := categories.get_indexer(time)) < 0).any():
        raise InputError("time must be one column, in which every row has a name from time_order.")
    return pd.Series(pd.Categorical.from_codes(codes, categories, ordered=True))


def named(values: Any, columns: list[Any] | None) -> Any:
    """Scores or labels under the names that came with them."""
    if values is None or columns is None or columns == [""] * len(columns) or isinstance(values, dict):
        return as_pandas(values)
    return pd.Series(values, name=columns[0]) if values.ndim == 1 else pd.DataFrame(values, columns=columns)

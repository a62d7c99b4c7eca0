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
    read_gapped,
    read_groups,
    read_matrix,
    read_seed,
)
from smartcal.service._wire import narrowed

Fields = dict[str, Any]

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


def _grades(grades: Any) -> Any:
    if isinstance(grades, Mapping):
        return _shares(grades)
    return _plain(grades, "grades")


def _scores(scores: Any) -> tuple[Fields, int]:
    """The fields, and the number of rows. A table with more than scores in it travels as named columns."""
    scores = as_pandas(scores)
    try:
        matrix = read_matrix(scores)
    except InputError:
        if column_names(scores) is None or scores.ndim == 1 or scores.empty:
            raise
        return {"scores": plain_segments(scores, len(scores))}, len(scores)
    return {"scores": narrowed(matrix), "columns": column_names(scores)}, len(matrix)


def _models(models: Mapping[str, Any]) -> tuple[Fields, int]:
    """Several models' scores side by side, with the model that each column belongs to."""
    matrices = {str(name): read_gapped(scores) for name, scores in models.items()}
    if len({len(matrix) for matrix in matrices.values()}) != 1:
        raise InputError("To compare or combine models, give each one's scores for the same rows.")
    owners = [name for name, matrix in matrices.items() for _ in range(matrix.shape[1])]
    # An empty name stands for none, since only some of the models may have named columns.
    columns = [
        column
        for scores, matrix in zip(models.values(), matrices.values(), strict=True)
        for column in column_names(scores) or [""] * matrix.shape[1]
    ]
    joined = np.hstack(list(matrices.values()))
    return {"scores": joined, "columns": columns, "models": owners}, len(joined)


def _has_columns(values: Any) -> bool:
    """Whether a dict's value is a table of its own, as one of several scores may be."""
    if len(getattr(values, "shape", ())) > 1:
        return True
    return np.iterable(values) and any(isinstance(cell, list | tuple | np.ndarray) for cell in values)


def _segments(segments: Any, n_rows: int) -> Fields:
    """The values, and what a pandas type says about them: a lone column's name, and which are categories."""
    fields: Fields = {"segments": (values := plain_segments(segments, n_rows))}
    given = as_pandas(segments)
    if np.ndim(given) == 1 and isinstance(values, dict):
        [(fields["segment_name"], fields["segments"])] = values.items()
    types = given.dtypes if isinstance(given, pd.DataFrame) else [getattr(given, "dtype", None)]
    if any(kinds := [isinstance(kind, pd.CategoricalDtype) for kind in types]):
        fields["categorical"] = kinds
    return fields


def _time(time: Any) -> Fields:
    """Text and numbers travel as they are, dates as ISO text, and an ordered category with its order."""
    time = as_pandas(time)
    kind: Any = (
        time.dtypes.iloc[0] if isinstance(time, pd.DataFrame) and time.size else getattr(time, "dtype", None)
    )
    is_duration = getattr(kind, "kind", "") == "m"  # which JSON has no spelling for
    fields = {"time": _plain(time / np.timedelta64(1, "D") if is_duration else time, "time")}
    # Dates and periods have an order of their own.
    if isinstance(kind, pd.CategoricalDtype) and kind.ordered and not hasattr(kind.categories, "year"):
        fields["time_order"] = kind.categories.tolist()
    return fields


def as_fields(models: bool = False, /, **arguments: Any) -> Fields:
    """A request's fields, from the library's arguments. With ``models``, the scores are a dict."""
    fields = without_defaults(arguments)
    given = arguments["scores"]
    models = models or (isinstance(given, Mapping) and any(map(_has_columns, given.values())))
    scores, n_rows = (_models if models else _scores)(given)
    if (names := column_names(y := as_pandas(fields.get("y")))) is not None:
        fields["label_columns"] = list(getattr(y, "columns", names))
    if {"row", "weight"} <= set(column_names(chosen := fields.get("sample_weight")) or ()):  # choose_rows
        chosen = as_pandas(chosen)
        fields |= {"chosen_rows": chosen["row"].tolist(), "sample_weight": chosen["weight"]}
    if "segments" in fields:
        fields |= _segments(fields["segments"], n_rows)
    if "time" in fields:
        fields |= _time(fields["time"])
    senders: dict[str, Callable[[Any], Any]] = {
        "y": lambda given: _plain(given, "y"),
        "row_ids": lambda given: _plain(given, "row_ids"),
        "sample_weight": lambda given: as_floats(given, "sample_weight"),
        "counts": lambda given: given if np.isscalar(given) else as_floats(given, "counts"),
        "groups": lambda given: read_groups(given, n_rows),
        "classes": lambda given: as_array(given, "classes").tolist(),
        "base_rate": _shares,
        "fitted_base_rate": _shares,
        "costs": _costs,
        "grades": _grades,
        "calibrators": lambda given: [given] if isinstance(given, str) else list(given),
        "random_state": read_seed,
    }
    return fields | scores | {name: send(fields[name]) for name, send in senders.items() if name in fields}


def without_defaults(fields: Mapping[str, Any]) -> Fields:
    """None asks for the default, except in two arguments where it has a meaning of its own."""
    return {k: v for k, v in fields.items() if v is not None or k in ("preserve", "random_state")}


def as_arguments(sent: Fields) -> Fields:
    """The library's arguments, from a request's fields. It undoes `as_fields`."""
    fields = without_defaults(sent)
    for name in fields.keys() & {"y", "groups", "segments", "time", "row_ids"}:
        fields[name] = _as_arrays(fields[name])
    columns, models = fields.pop("columns", None), fields.pop("models", None)
    if models is not None:
        fields["scores"] = _by_model(fields["scores"], models, columns)
    else:
        fields["scores"] = _named(fields["scores"], columns, "columns")
    if (names := fields.pop("label_columns", None)) is not None and "y" in fields:
        fields["y"] = _named(fields["y"], names, "label_columns")
    types = fields.pop("segment_name", None), fields.pop("categorical", None)
    if types != (None, None) and "segments" in fields:
        fields["segments"] = _typed_segments(fields["segments"], *types)
    if (rows := fields.pop("chosen_rows", None)) is not None:
        fields["sample_weight"] = as_pandas({"row": rows, "weight": fields.get("sample_weight", [])})
    if (order := fields.pop("time_order", None)) is not None and "time" in fields:
        fields["time"] = _ordered(fields["time"], order)
    return fields


def _as_arrays(values: Any) -> Any:
    """Lists may hold text, so they become arrays of objects, which are not padded."""
    if isinstance(values, dict):
        return {name: _as_arrays(column) for name, column in values.items()}
    return np.array(values, dtype=object) if isinstance(values, list) else values


def _named(values: Any, names: list[Any] | None, field: str) -> Any:
    """Scores or labels under the names that came with them."""
    if names is None or names == [""] * len(names) or isinstance(values, dict):
        return as_pandas(values)
    if len(names) != (width := values.shape[1] if values.ndim > 1 else 1):
        what = "score" if field == "columns" else "label"
        raise InputError(f"There are {len(names)} names in {field} but {width} {what} columns.")
    return pd.Series(values, name=names[0]) if values.ndim == 1 else pd.DataFrame(values, columns=names)


def _by_model(scores: Any, models: list[str], columns: list[str] | None) -> dict[str, Any]:
    matrix, names = np.asarray(as_pandas(scores)), np.array(columns or [""] * len(models), dtype=object)
    if not len(models) == len(names) == matrix.shape[1]:
        raise InputError(f"models and columns need a name for each of the {matrix.shape[1]} score columns.")
    own = {name: [model == name for model in models] for name in models}
    return {name: _named(matrix[:, mine], list(names[mine]), "columns") for name, mine in own.items()}


def _typed_segments(segments: Any, name: str | None, categorical: list[bool] | None) -> Any:
    is_one = getattr(segments, "ndim", None) == 1
    frame = pd.DataFrame(segments, dtype=object) if not isinstance(segments, dict) else as_pandas(segments)
    if len(kinds := categorical or [False] * frame.shape[1]) != frame.shape[1]:
        raise InputError(f"categorical needs an entry for each of the {frame.shape[1]} segment columns.")
    if any(isinstance(cell, list) for cell in frame.iloc[:, :1].to_numpy().flat):
        raise InputError("The rows of segments have different lengths; each needs the same number.")
    frame = frame.astype({column: "category" for column, kind in zip(frame, kinds, strict=True) if kind})
    return frame[0].rename(name) if is_one else frame


def _ordered(time: Any, order: list[Any]) -> pd.Series:
    categories = pd.Index(list(dict.fromkeys(order)), dtype=object)
    if np.ndim(time) != 1 or (((codes := categories.get_indexer(time)) < 0) & pd.notna(time)).any():
        raise InputError("time must be one column of the names in time_order.")
    return pd.Series(pd.Categorical.from_codes(codes, categories, ordered=True))

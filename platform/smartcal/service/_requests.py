"""From a request's body to the library's arguments, within the limits."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from smartcal.errors import InputError
from smartcal.inputs import as_pandas, read_matrix
from smartcal.service._request_messages import DriftRequest, LabelledRequest, ScoresRequest
from smartcal.service._rows import PER_ROW, as_arrays, named
from smartcal.service._settings import Settings
from smartcal.service._wire import NPZ, TooLargeError, from_npz, narrowed

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")

# Beside a list of scores and one of labels for each row.
_SPARE_LISTS = 200_000
_LONGEST_OPTION = 1_000_000


def _place(problem: Mapping[str, Any]) -> list[int]:
    return [step for step in problem["loc"] if isinstance(step, int)]


def _validated(message: type[M], fields: Mapping[str, Any]) -> M:
    try:
        return message.model_validate(fields)
    except ValidationError as error:
        # Of the forms that a field may take, the one that got furthest is the one that was meant.
        problems = error.errors(include_input=False)
        found = max(problems, key=lambda p: (_place(p), p["type"] not in ("list_type", "dict_type")))
        name = found["loc"][0]
        if found["type"] == "extra_forbidden":
            raise InputError(
                f"There is no field {name!r}; there are {', '.join(message.model_fields)}."
            ) from None
        place = "".join(f"[{step}]" for step in _place(found))
        raise InputError(f"{name}{place}: {found['msg']}.") from None


def _read_fields(media_type: str, body: bytes, settings: Settings) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields given as JSON, and those given as arrays."""
    text, arrays = from_npz(body, settings.max_body_bytes) if media_type == NPZ else (body, {})
    # JSON is read into Python objects, which take far more memory than an array's cells.
    in_text = 2 * text.count(b",")
    if in_text + sum(array.size for array in arrays.values()) > settings.max_values:
        raise TooLargeError(
            f"The body holds more values than the limit of {settings.max_values:,}, "
            "where one in JSON counts twice."
        )
    if text.count(b"[") + text.count(b"{") > 2 * settings.max_rows + _SPARE_LISTS:
        raise TooLargeError(f"The body holds more lists than {settings.max_rows:,} rows, the limit, need.")
    try:
        fields = from_json(text)
    except ValueError as error:
        raise InputError(f"The body is not JSON: {error}.") from error
    if not isinstance(fields, dict):
        raise InputError("The body must be a JSON object.")
    return fields, arrays


def _checked_scores(scores: Any, columns: list[str] | None, settings: Settings) -> Any:
    """A matrix, or a table's columns by name, among which the library finds the scores."""
    table = as_pandas(scores) if isinstance(scores, dict) else read_matrix(scores)
    limits = [("rows", len(table), settings.max_rows), ("classes", table.shape[1], settings.max_classes)]
    for what, amount, limit in limits:
        if amount > limit:
            raise InputError(f"The request has {amount:,} {what}, over the limit of {limit:,}.")
    if columns is not None and len(columns) != table.shape[1]:
        raise InputError(f"There are {len(columns)} names in columns but {table.shape[1]} score columns.")
    return scores if isinstance(scores, dict) else narrowed(table)


def _check_rows(request: ScoresRequest) -> None:
    for name in PER_ROW:
        values = getattr(request, name, None)
        if isinstance(values, np.ndarray) and values.ndim == 0:
            raise InputError(f"{name} must have one entry for each row.")
    y, names = getattr(request, "y", None), getattr(request, "label_columns", None)
    if y is not None and names is not None and len(names) != (width := y.shape[1] if y.ndim > 1 else 1):
        raise InputError(f"There are {len(names)} names in label_columns but y has {width} columns.")


def parse(message: type[M], media_type: str, body: bytes, settings: Settings) -> M:
    """The message, with arrays for the fields that have an entry for each row."""
    fields, arrays = _read_fields(media_type, body, settings)
    if np.ndim(arrays.get("counts", [])) == 0:  # one number for all rows
        fields["counts"] = arrays.pop("counts").item()
    bulk = {name: arrays.pop(name) for name in PER_ROW if name in arrays}
    if oversized := [name for name, array in arrays.items() if array.size > _LONGEST_OPTION]:
        raise TooLargeError(f"{oversized[0]} holds more values than a field of that name can.")
    fields |= {name: array.tolist() for name, array in arrays.items()} | {name: [] for name in bulk}
    parsed = _validated(message, fields)
    if not isinstance(parsed, ScoresRequest):
        return parsed
    bulk = as_arrays(fields) | bulk
    bulk["scores"] = _checked_scores(bulk.get("scores", parsed.scores), parsed.columns, settings)
    parsed = parsed.model_copy(update=bulk)
    _check_rows(parsed)
    return parsed


def answer(work: Callable[[M], T], message: type[M], settings: Settings, media_type: str, body: bytes) -> T:
    return work(parse(message, media_type, body, settings))


def given(request: BaseModel, *names: str) -> dict[str, Any]:
    """Those of these fields that have a value."""
    return {name: getattr(request, name) for name in names if getattr(request, name) is not None}


def scores_of(request: ScoresRequest) -> Any:
    return named(request.scores, request.columns)


def labels_of(request: LabelledRequest | DriftRequest) -> Any:
    return named(request.y, request.label_columns)

"""From a request's body to its checked fields, within the limits."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from smartcal.errors import InputError
from smartcal.inputs import as_floats, as_pandas, read_matrix
from smartcal.service._rows import PER_ROW, Fields
from smartcal.service._wire import NPZ, TooLargeError, from_npz, narrowed

# Beside a list of scores and one of labels for each row.
_SPARE_LISTS = 200_000
_LONGEST_OPTION = 1_000_000


@dataclass(frozen=True)
class Settings:
    """The options of ``smartcal serve``, which holds their defaults."""

    kb: str | None = field(repr=False)
    workers: int
    lease_seconds: float
    max_body_mb: int
    max_rows: int
    max_classes: int
    max_budget: int
    max_queue: int
    max_job_seconds: float
    stall_seconds: int

    @property
    def max_body_bytes(self) -> int:
        return self.max_body_mb * 2**20

    @property
    def max_values(self) -> int:
        """As many as a body of float32 holds. However short its spelling, a value takes memory once read."""
        return self.max_body_bytes // 4


def _place(problem: Mapping[str, Any]) -> list[int]:
    return [step for step in problem["loc"] if isinstance(step, int)]


def _validated(message: type[BaseModel], fields: Fields) -> Fields:
    try:
        return {name: value for name, value in message.model_validate(fields) if name in fields}
    except ValidationError as error:
        # Of the forms that a field may take, the one that got furthest is the one that was meant.
        problems = error.errors(include_input=False)
        found = max(problems, key=lambda p: (_place(p), p["type"] not in ("list_type", "dict_type")))
        # A misspelt field also leaves the right one missing, and the misspelling is the cause.
        found = next((p for p in problems if p["type"] == "extra_forbidden"), found)
        name = found["loc"][0]
        if found["type"] == "extra_forbidden":
            raise InputError(
                f"There is no field {name!r}; there are {', '.join(message.model_fields)}."
            ) from None
        place = "".join(f"[{step}]" for step in _place(found))
        raise InputError(f"{name}{place}: {found['msg']}.") from None


def _read_fields(media_type: str, body: bytes, settings: Settings) -> tuple[Fields, Fields]:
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


def _checked_scores(scores: Any, settings: Settings, *, several: bool) -> Any:
    """A matrix, or a table's columns by name, among which the library finds the scores."""
    if isinstance(scores, dict):
        table = as_pandas(scores)
    else:
        # One of several scores may be missing from a row.
        table = as_floats(scores, "scores") if several and np.ndim(scores[:1]) == 2 else read_matrix(scores)
    # Counts take no memory: the library repeats their rows only where those are few.
    for what, amount, limit in [
        ("rows", len(table), settings.max_rows),
        ("classes", table.shape[1], settings.max_classes),
    ]:
        if amount > limit:
            raise InputError(f"The request has {amount:,.0f} {what}, over the limit of {limit:,}.")
    return scores if isinstance(scores, dict) else narrowed(table)


def parse(message: type[BaseModel], settings: Settings, media_type: str, body: bytes) -> Fields:
    """The fields that were sent. Arrays with an entry for each row stay arrays, for the library to check."""
    fields, arrays = _read_fields(media_type, body, settings)
    bulk = {name: arrays.pop(name) for name in PER_ROW if name in arrays and arrays[name].ndim}
    if oversized := [name for name, array in arrays.items() if array.size > _LONGEST_OPTION]:
        raise TooLargeError(f"{oversized[0]} holds more values than a field of that name can.")
    fields |= {name: array.tolist() for name, array in arrays.items()} | {name: [] for name in bulk}
    fields = _validated(message, fields) | bulk
    if "scores" in fields:
        fields["scores"] = _checked_scores(fields["scores"], settings, several=bool(fields.get("models")))
    return fields

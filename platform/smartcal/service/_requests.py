"""From a request's body to the library's arguments, within the limits."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from fastapi import HTTPException, Request
from pydantic import ValidationError
from pydantic_core import from_json

from smartcal.errors import InputError
from smartcal.inputs import read_matrix
from smartcal.service._messages import ApplyRequest
from smartcal.service._settings import Settings
from smartcal.service._wire import JSON, NPZ, TooLargeError, from_npz

M = TypeVar("M", bound=ApplyRequest)

_PER_ROW = ("scores", "y", "sample_weight", "groups")


def body_schema(message: type[ApplyRequest]) -> dict[str, Any]:
    """Routes read their bodies themselves, so as to stop at the limit; this tells OpenAPI what they take."""
    binary = {"type": "string", "format": "binary", "description": "An .npz archive with the same fields."}
    content = {JSON: {"schema": message.model_json_schema()}, NPZ: {"schema": binary}}
    return {"requestBody": {"required": True, "content": content}}


async def read_body(request: Request, settings: Settings) -> tuple[str, bytes]:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type not in (JSON, NPZ):
        raise HTTPException(415, f"The Content-Type must be {JSON} or {NPZ}; got {media_type!r}.")
    too_large = TooLargeError(f"The body is over the limit of {settings.max_body_mb} MiB.")
    if int(request.headers.get("content-length", 0)) > settings.max_body_bytes:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > settings.max_body_bytes:
            raise too_large
    return media_type, bytes(body)


def _place(problem: Mapping[str, Any]) -> list[int]:
    return [step for step in problem["loc"] if isinstance(step, int)]


def _validated(message: type[M], fields: Mapping[str, Any]) -> M:
    try:
        return message.model_validate(fields)
    except ValidationError as error:
        # Of the forms that a field may take, the one that got furthest is the one that was meant.
        found = max(error.errors(include_input=False), key=lambda p: (_place(p), p["type"] != "list_type"))
        name = found["loc"][0]
        if found["type"] == "extra_forbidden":
            raise InputError(
                f"There is no field {name!r}; there are {', '.join(message.model_fields)}."
            ) from None
        place = "".join(f"[{step}]" for step in _place(found))
        raise InputError(f"{name}{place}: {found['msg']}.") from None


def parse(message: type[M], media_type: str, body: bytes, settings: Settings) -> M:
    """The message, with its scores as a matrix."""
    text, arrays = from_npz(body, settings.max_body_bytes) if media_type == NPZ else (body, {})
    if text.count(b",") + sum(array.size for array in arrays.values()) > settings.max_values:
        raise TooLargeError(f"The body holds more values than the limit of {settings.max_values:,}.")
    try:
        fields = from_json(text)
    except ValueError as error:
        raise InputError(f"The body is not JSON: {error}.") from error
    if not isinstance(fields, dict):
        raise InputError("The body must be a JSON object.")
    bulk = {name: arrays.pop(name) for name in _PER_ROW if name in arrays}
    fields |= {name: array.tolist() for name, array in arrays.items()} | {name: [] for name in bulk}
    parsed = _validated(message, fields)
    for name in {"y", "groups"} & fields.keys() - bulk.keys():
        if fields[name] is not None:  # NumPy would pad every text to the length of the longest
            bulk[name] = np.array(fields[name], dtype=object)
    scores = bulk["scores"] = read_matrix(bulk.get("scores", parsed.scores))

    limits = [("rows", len(scores), settings.max_rows), ("classes", scores.shape[1], settings.max_classes)]
    for what, amount, limit in limits:
        if amount > limit:
            raise InputError(f"The request has {amount:,} {what}, over the limit of {limit:,}.")
    if parsed.columns is not None and len(parsed.columns) != scores.shape[1]:
        raise InputError(
            f"There are {len(parsed.columns)} names in columns but {scores.shape[1]} score columns."
        )
    return parsed.model_copy(update=bulk)


def named_scores(request: ApplyRequest) -> Any:
    if request.columns is None:
        return request.scores
    return pd.DataFrame(request.scores, columns=request.columns)

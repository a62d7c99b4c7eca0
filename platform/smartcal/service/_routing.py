"""What the routes under ``/v1`` share."""

from typing import Annotated, Any

from fastapi import Depends, Request
from pydantic import BaseModel

from smartcal.service._computing import Body
from smartcal.service._messages import Problem
from smartcal.service._service import Service
from smartcal.service._wire import JSON, NPZ

_PROBLEMS = {
    401: "The token is missing or wrong.",
    404: "There is no such job, calibrator or version.",
    408: "The upload stalled.",
    413: "The body is too large.",
    415: "The body is neither JSON nor .npz.",
    422: "The input is unusable, looks misread, or is over a limit.",
    429: "The queue is full.",
    503: "The service is busy, or the knowledge base is not available.",
}


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem, "description": _PROBLEMS[status]} for status in statuses}


def takes(message: type[BaseModel], *statuses: int, binary_answer: bool = False) -> dict[str, Any]:
    """Routes read their bodies themselves, so as to stop at the limit; this tells OpenAPI what they take."""
    binary = {"type": "string", "format": "binary", "description": "An .npz archive with the same fields."}
    content = {JSON: {"schema": message.model_json_schema()}, NPZ: {"schema": binary}}
    responses = problems(408, 413, 415, *statuses)
    if binary_answer:
        responses[200] = {"content": {NPZ: {}}}
    return {"openapi_extra": {"requestBody": {"required": True, "content": content}}, "responses": responses}


def accepted_type(request: Request) -> str:
    return NPZ if NPZ in request.headers.get("accept", "") else JSON


async def _service(request: Request) -> Service:
    return request.app.state.service


Replica = Annotated[Service, Depends(_service)]


async def _body(request: Request, service: Replica) -> Body:
    return await service.computer.read(request)


Sent = Annotated[Body, Depends(_body)]

"""The routes that publish, fetch, use and watch calibrators."""

import dataclasses
import json
from functools import partial
from typing import Annotated, Any

import anyio.to_thread
from fastapi import APIRouter, Path, Query, Request, Response

from smartcal.service import _answers
from smartcal.service._messages import (
    WARNINGS_HEADER,
    BaseRates,
    Calibrated,
    CalibratorInfo,
    ExportFormat,
    Findings,
)
from smartcal.service._references import check_name
from smartcal.service._request_messages import ApplyRequest, BaseRateRequest, DriftRequest, PublishRequest
from smartcal.service._routing import Replica, Sent, accepted_type, problems, takes
from smartcal.service._wire import JSON

router = APIRouter()

Reference = Annotated[str, Path(description="A published name, NAME@VERSION, or a tuning job's id.")]
_FILE = "application/octet-stream"


@router.get("/calibrators", responses=problems(404))
def list_calibrators(service: Replica, name: str | None = None) -> list[CalibratorInfo]:
    """The active version of each published name; with `name`, every version of that one."""
    return [CalibratorInfo(**dataclasses.asdict(found)) for found in service.store.published.versions(name)]


@router.post("/calibrators/{name}", status_code=201, **takes(PublishRequest, 404))
async def publish_calibrator(name: str, body: Sent, service: Replica) -> CalibratorInfo:
    """Make a job's calibrator, or an uploaded file, the name's next version and its active one."""
    check_name(name)
    job, text = await service.computer.run(body, PublishRequest, _answers.checked_publication)

    def publish() -> CalibratorInfo:
        store = service.store
        added = store.published.add(name, text or store.jobs.calibrator(str(job)), job)
        service.calibrators.forget(name)
        return CalibratorInfo(**dataclasses.asdict(added))

    return await anyio.to_thread.run_sync(publish)


@router.post("/calibrators/{name}/{version}/activate", responses=problems(404))
def activate_calibrator(name: str, version: int, service: Replica) -> CalibratorInfo:
    """Roll a name back, or forward, to one of its versions."""
    active = service.store.published.activate(name, version)
    service.calibrators.forget(name)
    return CalibratorInfo(**dataclasses.asdict(active))


@router.get("/calibrators/{name}", response_model=dict[str, Any], responses=problems(404))
def download_calibrator(name: Reference, service: Replica) -> Response:
    """The calibrator file, for `smartcal.load` and `smartcal apply`."""
    return Response(service.calibrators.text(name), media_type=JSON)


@router.get(
    "/calibrators/{name}/export",
    response_class=Response,
    responses={200: {"content": {_FILE: {}}}, **problems(404)},
)
async def export_calibrator(
    name: Reference,
    request: Request,
    service: Replica,
    form: Annotated[ExportFormat, Query(alias="format")],
    dialect: str | None = None,
    table: str | None = None,
    columns: Annotated[list[str] | None, Query()] = None,
    draw: str | None = None,
    without_segments: bool = False,
) -> Response:
    """The calibrator in a form that runs without SmartCal. `dialect` to `draw` are for SQL."""
    text = await anyio.to_thread.run_sync(service.calibrators.text, name)
    work = partial(
        _answers.export,
        form,
        without_segments,
        {"dialect": dialect, "table": table, "columns": columns, "draw": draw},
    )
    content, warned = await service.computer.in_process(request, work, text.encode())
    headers = {
        "Content-Disposition": f'attachment; filename="calibrator.{form}"',
        WARNINGS_HEADER: json.dumps(warned),
    }
    return Response(content, headers=headers, media_type=_FILE)


@router.post(
    "/calibrators/{name}/apply", response_model=Calibrated, **takes(ApplyRequest, 404, binary_answer=True)
)
async def apply_by_name(name: Reference, body: Sent, service: Replica) -> Response:
    """Calibrated probabilities, and any decisions and sets: as JSON, or as .npz if Accept names that."""
    opened = await anyio.to_thread.run_sync(service.calibrators.open, name)
    media_type = accepted_type(body.request)
    work = partial(_answers.apply, *opened, media_type, service.settings.max_values)
    return Response(await service.computer.run(body, ApplyRequest, work), media_type=media_type)


@router.post("/calibrators/{name}/base-rate", response_model=BaseRates, **takes(BaseRateRequest, 404))
async def estimate_base_rate(name: Reference, body: Sent, service: Replica) -> Response:
    """The shares of the classes among unlabelled rows, by both readings."""
    opened = await anyio.to_thread.run_sync(service.calibrators.open, name)
    work = partial(_answers.estimate_base_rate, *opened)
    return Response(await service.computer.run(body, BaseRateRequest, work, slow=True), media_type=JSON)


@router.post("/calibrators/{name}/drift", response_model=Findings, **takes(DriftRequest, 404))
async def check_drift(name: Reference, body: Sent, service: Replica) -> Response:
    """Whether the calibrator still holds on new rows, with or without their labels."""
    opened = await anyio.to_thread.run_sync(service.calibrators.open, name)
    work = partial(_answers.check_drift, *opened)
    return Response(await service.computer.run(body, DriftRequest, work, slow=True), media_type=JSON)

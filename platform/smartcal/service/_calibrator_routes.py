"""The routes that publish, fetch and use calibrators."""

import dataclasses
from functools import partial
from typing import Annotated, Any

import anyio.to_thread
from fastapi import APIRouter, Path, Request, Response

from smartcal.service import _answers
from smartcal.service._messages import ApplyRequest, Calibrated, CalibratorInfo, PublishRequest
from smartcal.service._references import check_name, is_job
from smartcal.service._routing import Replica, accepted_type, problems, takes
from smartcal.service._wire import JSON
from smartcal_kb.errors import NotFoundError

router = APIRouter()

Reference = Annotated[str, Path(description="A published name, NAME@VERSION, or a tuning job's id.")]


def _checked_job(job: str) -> str:
    if not is_job(job):
        raise NotFoundError(f"There is no job {job!r}.")
    return job


@router.get("/calibrators", responses=problems(404))
def list_calibrators(service: Replica, name: str | None = None) -> list[CalibratorInfo]:
    """The active version of each published name; with `name`, every version of that one."""
    return [CalibratorInfo(**dataclasses.asdict(found)) for found in service.store.published.versions(name)]


@router.post("/calibrators/{name}", status_code=201, **takes(PublishRequest, 404))
async def publish_calibrator(name: str, request: Request, service: Replica) -> CalibratorInfo:
    """Make a job's calibrator, or an uploaded file, the name's next version and its active one."""
    check_name(name)
    job, text = await service.computer.run(request, PublishRequest, _answers.checked_publication)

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


@router.post(
    "/calibrators/{name}/apply", response_model=Calibrated, **takes(ApplyRequest, 404, binary_answer=True)
)
async def apply_by_name(name: Reference, request: Request, service: Replica) -> Response:
    """Calibrated probabilities: as JSON, or as .npz if the Accept header names that."""
    calibrator, version = await anyio.to_thread.run_sync(service.calibrators.open, name)
    work = partial(_answers.apply, calibrator, version, accepted_type(request))
    return Response(
        await service.computer.run(request, ApplyRequest, work), media_type=accepted_type(request)
    )


@router.get("/jobs/{job}/calibrator", response_model=dict[str, Any], responses=problems(404))
def fetch_calibrator(job: str, service: Replica) -> Response:
    """The same as `GET /v1/calibrators/{job}`."""
    return download_calibrator(_checked_job(job), service)


@router.post("/jobs/{job}/apply", response_model=Calibrated, **takes(ApplyRequest, 404, binary_answer=True))
async def apply_calibrator(job: str, request: Request, service: Replica) -> Response:
    """The same as `POST /v1/calibrators/{job}/apply`."""
    return await apply_by_name(_checked_job(job), request, service)

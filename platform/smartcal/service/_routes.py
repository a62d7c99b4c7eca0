"""The routes under ``/v1``."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import anyio.to_thread
from fastapi import APIRouter, Depends, Request, Response

from smartcal.meta import recommend as recommend_settings
from smartcal.service._access import authorise
from smartcal.service._messages import (
    ApplyRequest,
    Calibrated,
    Job,
    MetaModelInfo,
    Problem,
    Recommendations,
    RecommendRequest,
    TuneRequest,
)
from smartcal.service._meta_models import SHIPPED, open_meta_model
from smartcal.service._requests import M, body_schema, named_scores, parse, read_body
from smartcal.service._service import Service
from smartcal.service._warnings import collect_warnings
from smartcal.service._wire import JSON, NPZ, to_json, to_npz
from smartcal.service._work import tuning_upload
from smartcal_kb import StoredJob

T = TypeVar("T")

_PROBLEMS = {
    401: "The token is missing or wrong.",
    403: "The service has no token, and the request is not a local one.",
    404: "There is no such job, calibrator or version.",
    413: "The body is too large.",
    415: "The body is neither JSON nor .npz.",
    422: "The input is unusable, or over a limit.",
    429: "The queue is full.",
    503: "The knowledge base is not available.",
}


def _problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem, "description": _PROBLEMS[status]} for status in statuses}


async def _service(request: Request) -> Service:
    return request.app.state.service


Replica = Annotated[Service, Depends(_service)]
router = APIRouter(prefix="/v1", dependencies=[Depends(authorise)], responses=_problems(401, 403, 422, 503))


async def _compute(request: Request, service: Service, message: type[M], work: Callable[[M], T]) -> T:
    """Parse and work in threads, few at a time, to keep the server responsive and its memory bounded."""
    media_type, body = await read_body(request, service.settings)
    return await anyio.to_thread.run_sync(
        lambda: work(parse(message, media_type, body, service.settings)), limiter=service.computing
    )


def _job(stored: StoredJob) -> Job:
    fields = dataclasses.asdict(stored)
    return Job(**fields.pop("result"), **fields)


@router.post("/recommend", openapi_extra=body_schema(RecommendRequest), responses=_problems(413, 415))
async def recommend(request: Request, service: Replica) -> Recommendations:
    """The settings most likely to suit these scores, best first, without tuning."""

    def work(asked: RecommendRequest) -> Recommendations:
        version, model = service.live
        options = {
            name: value for name, value in asked if value is not None and name not in ("scores", "columns")
        }
        with collect_warnings() as warned:
            found = recommend_settings(named_scores(asked), **options, meta_model=model)
        settings: list[Any] = [setting._asdict() for setting in found]
        return Recommendations(recommendations=settings, meta_model=version, warnings=warned)

    return await _compute(request, service, RecommendRequest, work)


@router.post(
    "/jobs", status_code=202, openapi_extra=body_schema(TuneRequest), responses=_problems(413, 415, 429)
)
async def start_tuning(request: Request, service: Replica) -> Job:
    """Queue a tuning job. The upload is deleted when the job ends, unless `contribute_as` is given."""
    upload = await _compute(
        request, service, TuneRequest, lambda asked: tuning_upload(asked, service.settings.max_budget)
    )
    return _job(await anyio.to_thread.run_sync(service.submit, "tune", upload))


@router.get("/jobs/{job}", responses=_problems(404))
def follow_job(job: str, service: Replica) -> Job:
    stored = service.store.jobs.get(job)
    if stored.result.get("activated"):
        service.refresh()  # whoever hears that a meta-model went live must get its answers
    return _job(stored)


@router.post("/jobs/{job}/cancel", responses=_problems(404))
def cancel_job(job: str, service: Replica) -> Job:
    """Stop a job and delete its upload. A job that has ended stays as it is."""
    return _job(service.store.jobs.cancel(job))


@router.get("/jobs/{job}/calibrator", response_model=dict[str, Any], responses=_problems(404))
def fetch_calibrator(job: str, service: Replica) -> Response:
    """The calibrator file, for `smartcal.load` and `smartcal apply`."""
    return Response(service.store.jobs.calibrator(job), media_type=JSON)


@router.post(
    "/jobs/{job}/apply",
    response_model=Calibrated,
    openapi_extra=body_schema(ApplyRequest),
    responses={200: {"content": {NPZ: {}}}, **_problems(404, 413, 415)},
)
async def apply_calibrator(job: str, request: Request, service: Replica) -> Response:
    """Calibrated probabilities: as JSON, or as .npz if the Accept header names that."""
    calibrator = await anyio.to_thread.run_sync(service.calibrator, job)
    media_type, encode = (NPZ, to_npz) if NPZ in request.headers.get("accept", "") else (JSON, to_json)

    def work(asked: ApplyRequest) -> bytes:
        return encode(
            {"probabilities": calibrator.predict_proba(named_scores(asked)), "classes": calibrator.classes_}
        )

    return Response(await _compute(request, service, ApplyRequest, work), media_type=media_type)


@router.post("/meta-models/retrain", status_code=202, responses=_problems(429))
def retrain(service: Replica) -> Job:
    """Queue the training of a meta-model, which goes live if it validates no worse than the current one."""
    return _job(service.submit("train", b""))


@router.get("/meta-models")
def list_meta_models(service: Replica) -> list[MetaModelInfo]:
    stored = [
        MetaModelInfo(**dataclasses.asdict(version)) for version in service.store.meta_models.versions()
    ]
    is_active = not any(version.active for version in stored)
    validation = open_meta_model(service.store, SHIPPED).content.get("validation", {})
    return [MetaModelInfo(version=SHIPPED, created_at=None, active=is_active, validation=validation), *stored]


@router.post("/meta-models/{version}/activate", responses=_problems(404))
def activate_meta_model(version: int, service: Replica) -> MetaModelInfo:
    """Roll back, or forward, to a version; 0 is the one that ships with SmartCal."""
    service.activate(version)
    return next(info for info in list_meta_models(service) if info.version == version)

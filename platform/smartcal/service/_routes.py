"""The routes for recommendations, assessments, jobs and meta-models."""

import dataclasses
from functools import partial
from typing import Annotated

import anyio.to_thread
from fastapi import APIRouter, Query, Response

from smartcal.service import _answers, models
from smartcal.service._messages import Findings, Job, JobKind, JobStatus, MetaModelInfo, Recommendations
from smartcal.service._request_messages import AssessRequest, RecommendRequest, TuneRequest
from smartcal.service._retraining import training_upload
from smartcal.service._routing import Replica, Sent, problems, takes
from smartcal.service._tuning import tuning_upload
from smartcal.service._wire import JSON
from smartcal_kb import StoredJob

router = APIRouter()


def _job(stored: StoredJob) -> Job:
    fields = dataclasses.asdict(stored)
    return Job(**fields.pop("result"), **fields)


@router.post("/recommend", **takes(RecommendRequest))
async def recommend(body: Sent, service: Replica) -> Recommendations:
    """The settings most likely to suit these scores, best first, without tuning."""
    version, model = service.live
    work = partial(_answers.recommend, version, None if version == models.SHIPPED else model)
    return await service.computer.run(body, RecommendRequest, work)


@router.post("/assess", response_model=Findings, **takes(AssessRequest))
async def assess(body: Sent, service: Replica) -> Response:
    """Whether a model is calibrated as it is, or how several compare. Nothing is stored."""
    return Response(
        await service.computer.run(body, AssessRequest, _answers.assess, slow=True), media_type=JSON
    )


@router.post("/jobs", status_code=202, **takes(TuneRequest, 404, 429))
async def start_tuning(body: Sent, service: Replica) -> Job:
    """Queue a tuning job. The upload is deleted when the job ends, unless `contribute_as` is given."""
    check = partial(tuning_upload, service.settings.max_budget)
    upload = await service.computer.run(body, TuneRequest, partial(check, None))
    while isinstance(upload, str):  # the job keeps its own copy of the calibrator that it starts from
        earlier = await anyio.to_thread.run_sync(service.calibrators.text, upload)
        upload = await service.computer.run(body, TuneRequest, partial(check, earlier))
    return _job(await anyio.to_thread.run_sync(service.submit, "tune", upload))


@router.get("/jobs", responses=problems(404))
def list_jobs(
    service: Replica,
    status: JobStatus | None = None,
    kind: JobKind | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    before: Annotated[str | None, Query(description="The id of the last job of the previous page.")] = None,
) -> list[Job]:
    """Jobs, newest first, without their leaderboards."""
    found = service.store.jobs.newest(limit, status=status, kind=kind, before=before)
    return [_job(stored).model_copy(update={"leaderboard": None}) for stored in found]


@router.get("/jobs/{job}", responses=problems(404))
def follow_job(job: str, service: Replica) -> Job:
    """The job as it is now."""
    stored = service.store.jobs.get(job)
    if stored.result.get("activated"):
        service.refresh()  # whoever hears that a meta-model went live must get its answers
    return _job(stored)


@router.post("/jobs/{job}/cancel", responses=problems(404))
def cancel_job(job: str, service: Replica) -> Job:
    """Stop a job and delete its upload. A job that has ended stays as it is."""
    return _job(service.store.jobs.cancel(job))


@router.post("/meta-models/retrain", status_code=202, responses=problems(429))
def retrain(service: Replica) -> Job:
    """Queue the training of a meta-model, which goes live unless it validates clearly worse."""
    return _job(service.submit("train", training_upload(service.store)))


@router.get("/meta-models")
def list_meta_models(service: Replica) -> list[MetaModelInfo]:
    """Every version with its validation scores; 0 is the one that ships with SmartCal."""
    return models.list_meta_models(service.store)


@router.post("/meta-models/{version}/activate", responses=problems(404))
def activate_meta_model(version: int, service: Replica) -> MetaModelInfo:
    """Roll back, or forward, to a version; 0 is the one that ships with SmartCal."""
    models.activate_meta_model(service.store, version)
    service.refresh()
    return next(info for info in list_meta_models(service) if info.version == version)

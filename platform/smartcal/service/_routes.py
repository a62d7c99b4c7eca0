"""The routes under ``/v1``."""

import dataclasses
import json
from functools import partial
from typing import Annotated, Any

import anyio.to_thread
from fastapi import APIRouter, Depends, Path, Query, Request, Response
from pydantic import BaseModel

from smartcal.service import _answers, models
from smartcal.service import _messages as out
from smartcal.service import _request_messages as asks
from smartcal.service._computing import Body
from smartcal.service._retraining import training_upload
from smartcal.service._service import Service
from smartcal.service._tuning import tuning_upload
from smartcal.service._wire import JSON, NPZ
from smartcal_kb import StoredJob

router = APIRouter()

_FILE = "application/octet-stream"
_PROBLEMS = {
    401: "The token is missing or wrong.",
    404: "There is no such job, calibrator or version.",
    408: "The upload moved under 64 KiB in `--stall-seconds`. The connection is closed.",
    413: "The body is over `--max-body-mb`, or holds too many values.",
    415: "The body is neither JSON nor .npz.",
    422: "The input is unusable, looks misread, or is over `--max-rows`, `--max-classes` or `--max-budget`.",
    429: "The queue holds `--max-queue` jobs. Training jobs take no place from tuning jobs.",
    503: "The service is busy, or the knowledge base is not available. `Retry-After` says when to try again.",
}


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": out.Problem, "description": _PROBLEMS[status]} for status in statuses}


def _takes(message: type[BaseModel], *statuses: int, npz: bool = False) -> dict[str, Any]:
    """Routes read their bodies themselves, so as to stop at the limit; this tells OpenAPI what they take."""
    binary = {"type": "string", "format": "binary", "description": "An .npz archive with the same fields."}
    content = {JSON: {"schema": message.model_json_schema()}, NPZ: {"schema": binary}}
    responses = problems(408, 413, 415, *statuses)
    if npz:
        responses[200] = {"content": {NPZ: {}}}
    return {"openapi_extra": {"requestBody": {"required": True, "content": content}}, "responses": responses}


async def _service(request: Request) -> Service:
    return request.app.state.service


Replica = Annotated[Service, Depends(_service)]


async def _body(request: Request) -> Body:
    return await request.app.state.service.computer.read(request)


Sent = Annotated[Body, Depends(_body)]
Reference = Annotated[str, Path(description="A published name, NAME@VERSION, or a tuning job's id.")]


def _open(name: Reference, service: Replica) -> _answers.Opened:
    return service.open(name)


Opened = Annotated[_answers.Opened, Depends(_open)]


class _Json(Response):
    """An answer that is JSON already."""

    media_type = JSON


def _job(stored: StoredJob) -> out.Job:
    fields = dataclasses.asdict(stored)
    return out.Job(**fields.pop("result"), **fields)


@router.post("/recommend", response_model=out.Recommendations, **_takes(asks.RecommendRequest))
async def recommend(request: Request) -> Response:
    """Ranks the calibrator settings that are most likely to suit these scores, without fitting any."""
    # Called directly, since FastAPI takes a noticeable share of this route to resolve dependencies.
    service, body = await _service(request), await _body(request)
    version, model = service.live
    work = partial(_answers.recommend, version, None if version == models.SHIPPED else model)
    return _Json(await service.computer.run(body, asks.RecommendRequest, work))


@router.post("/assess", response_model=out.Findings, **_takes(asks.AssessRequest))
async def assess(body: Sent, service: Replica) -> Response:
    """Checks whether a model is calibrated as it is, or compares several models. Nothing is stored."""
    return _Json(await service.computer.run(body, asks.AssessRequest, _answers.assess, slow=True))


@router.post("/rate", response_model=out.Findings, **_takes(asks.RateRequest))
async def estimate_rate(body: Sent, service: Replica) -> Response:
    """Estimates the true share of a class, from scores on all rows and labels on a few. Nothing is stored."""
    return _Json(await service.computer.run(body, asks.RateRequest, _answers.estimate_rate, slow=True))


@router.post("/sample", response_model=out.ChosenRows, **_takes(asks.SampleRequest))
async def choose_rows(body: Sent, service: Replica) -> Response:
    """Chooses the rows to label next, with the weights that keep a rate and a fit unbiased."""
    return _Json(await service.computer.run(body, asks.SampleRequest, _answers.choose_rows, slow=True))


@router.post("/jobs", status_code=202, **_takes(asks.TuneRequest, 404, 429))
async def start_tuning(body: Sent, service: Replica) -> out.Job:
    """Checks the input, and queues a job that fits a calibrator.

    Jobs are kept in the knowledge base. Each runs in a separate process at low priority, so requests do not
    wait for it. A replica runs `--workers` tuning jobs at a time, and a job fails after `--max-job-seconds`.

    A replica holds its job by a lease, which it keeps renewing. The job's process ends itself before an
    unrenewed lease runs out, so a job never runs twice at once. If a replica is killed, the job runs again
    once the lease has lapsed (`--lease-seconds`). A job whose process is lost three times is reported as
    failed. A replica that is asked to stop hands its jobs back at once.

    The upload is deleted when the job ends, though the database's logs and backups may keep copies.
    The job itself stays, with its calibrator and its study, until `smartcal kb prune` deletes it.

    With `contribute_as`, the rows stay in the knowledge base. They are split into a calibration half and a
    test half, every calibrator is scored on them, and the next retraining learns from the results. Rows with
    weights, counts, many labels or several scores cannot be contributed. Nor can rows that look misread, or
    whose labels run against their scores.

    The search is saved in Optuna's own tables as a study named by the job's id, which `optuna.load_study`
    and Optuna's dashboard can read. Jobs neither read nor write the table `alembic_version`. If another
    application owns that table, open the studies with
    `optuna.storages.RDBStorage(url, skip_compatibility_check=True)`.
    """
    check = partial(tuning_upload, service.settings.max_budget)
    upload = await service.computer.run(body, asks.TuneRequest, partial(check, None))
    while isinstance(upload, str):  # the job keeps its own copy of the calibrator that it starts from
        earlier = await anyio.to_thread.run_sync(service.file, upload)
        upload = await service.computer.run(body, asks.TuneRequest, partial(check, earlier))
    return _job(await anyio.to_thread.run_sync(service.submit, "tune", upload))


@router.get("/jobs", responses=problems(404))
def list_jobs(
    service: Replica,
    status: out.JobStatus | None = None,
    kind: out.JobKind | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    before: Annotated[str | None, Query(description="The id of the last job of the previous page.")] = None,
) -> list[out.Job]:
    """Lists the jobs, newest first, without their leaderboards."""
    found = service.store.jobs.newest(limit, status=status, kind=kind, before=before)
    return [_job(stored).model_copy(update={"leaderboard": None}) for stored in found]


@router.get("/jobs/{job}", responses=problems(404))
def follow_job(job: str, service: Replica) -> out.Job:
    """Gives the job as it is now. A job that is done has its leaderboard, and a failed one its error."""
    stored = service.store.jobs.get(job)
    if stored.result.get("activated"):
        service.refresh(service.store)  # whoever hears that a meta-model went live must get its answers
    return _job(stored)


@router.post("/jobs/{job}/cancel", responses=problems(404))
def cancel_job(job: str, service: Replica) -> out.Job:
    """Stops a job and deletes its upload. A job that has ended stays as it is."""
    return _job(service.store.jobs.cancel(job))


@router.post("/meta-models/retrain", status_code=202, responses=problems(429))
def retrain(service: Replica) -> out.Job:
    """Queues a job that trains a meta-model on the knowledge base, and stores it as a new version.

    Training has a process of its own, so tuning goes on meanwhile. The new version goes live on every replica
    within about a second, unless one of the following holds. The job's warning then says which.

    - Its regret on held-out families of data sets is higher than the active model's, by more than chance
      explains or by more than 0.005. Regret is how much worse the recommended settings do than the best one,
      and 0.005 is half a percent of the loss.
    - Its regret on your own tasks is higher by more than chance explains. Your own tasks are all those that
      did not come from `smartcal kb seed`. One family alone never decides this.
    - The knowledge base has under 20 families, which is too few to tell how the model does on others.
    - Somebody activated a version after the training was asked for.

    What chance explains is a one-sided 95% t bound on the two models' differences, taken family by family.

    Both models are scored on the same folds. If the knowledge base holds everything that the active model
    learnt from, that model is refitted on its own data sets without each fold, so that neither model has seen
    the answers. Otherwise it is scored as it is. So run `smartcal kb seed` first, or a few tasks of your own
    will compete against the whole shipped model.
    """
    return _job(service.submit("train", training_upload(service.store)))


@router.get("/meta-models")
def list_meta_models(service: Replica) -> list[out.MetaModelInfo]:
    """Lists every version with its validation scores. Version 0 is the one that ships with SmartCal."""
    return models.list_meta_models(service.store)


@router.post("/meta-models/{version}/activate", responses=problems(404))
def activate_meta_model(version: int, service: Replica) -> out.MetaModelInfo:
    """Makes any version live without a check, including one from `smartcal train`."""
    models.activate_meta_model(service.store, version)
    service.refresh(service.store)
    return next(info for info in list_meta_models(service) if info.version == version)


@router.get("/calibrators", response_model=list[out.CalibratorInfo], responses=problems(404))
def list_calibrators(service: Replica, name: str | None = None) -> Any:
    """Lists the active version of each published name. With `name`, it lists every version of that name."""
    return service.store.published.versions(name)


@router.post(
    "/calibrators/{name}",
    status_code=201,
    response_model=out.CalibratorInfo,
    **_takes(asks.PublishRequest, 404),
)
async def publish_calibrator(name: str, body: Sent, service: Replica) -> Any:
    """Stores a job's calibrator, or an uploaded file, as the name's next version, and activates it.

    It is refused if it reads scores differently from the active version: as another `input_kind`, or with the
    same classes in other places. Callers of the name would otherwise get wrong answers.
    """
    asks.check_name(name)
    job, text = await service.computer.run(body, asks.PublishRequest, _answers.checked_publication)
    store = service.store
    text = text or await anyio.to_thread.run_sync(store.jobs.calibrator, str(job))
    added = await anyio.to_thread.run_sync(models.publish_calibrator, store, name, text, job)
    service.last_active[name] = added.version
    return added


@router.post(
    "/calibrators/{name}/{version}/activate", response_model=out.CalibratorInfo, responses=problems(404)
)
def activate_calibrator(name: str, version: int, service: Replica) -> Any:
    """Rolls a name back, or forward, to one of its versions."""
    active = service.store.published.activate(name, version)
    service.last_active[name] = version
    return active


@router.get("/calibrators/{name}", response_model=dict[str, Any], responses=problems(404))
def download_calibrator(name: Reference, service: Replica) -> Response:
    """Gives the calibrator file, for `smartcal.load` and `smartcal apply`."""
    return _Json(service.file(name))


@router.get(
    "/calibrators/{name}/export",
    response_class=Response,
    responses={200: {"content": {_FILE: {}}}, **problems(404)},
)
async def export_calibrator(
    name: Reference, request: Request, service: Replica, asked: Annotated[asks.ExportQuery, Query()]
) -> Response:
    """Exports the calibrator in a form that runs without SmartCal.

    The body is the file itself, so any warnings are in the header `SmartCal-Warnings`, as JSON.
    """
    text = await anyio.to_thread.run_sync(service.file, name)
    work = partial(_answers.export, asked)
    content, warned = await service.computer.in_process(request, work, text.encode())
    headers = {
        "Content-Disposition": f'attachment; filename="calibrator.{asked.format}"',
        out.WARNINGS_HEADER: json.dumps(warned),
    }
    return Response(content, headers=headers, media_type=_FILE)


@router.post(
    "/calibrators/{name}/apply", response_model=out.Calibrated, **_takes(asks.ApplyRequest, 404, npz=True)
)
async def apply_by_name(body: Sent, opened: Opened, service: Replica) -> Response:
    """Calibrates new scores, and gives any decisions and prediction sets.

    The answer is JSON, or an .npz archive if the header `Accept` names `application/x-npz`.
    """
    media_type = NPZ if NPZ in body.request.headers.get("accept", "") else JSON
    work = partial(_answers.apply, opened, media_type, service.settings.max_values)
    return Response(await service.computer.run(body, asks.ApplyRequest, work), media_type=media_type)


@router.post(
    "/calibrators/{name}/base-rate", response_model=out.BaseRates, **_takes(asks.BaseRateRequest, 404)
)
async def estimate_base_rate(body: Sent, opened: Opened, service: Replica) -> Response:
    """Estimates the shares of the classes among unlabelled rows. The answer holds both estimates."""
    work = partial(_answers.estimate_base_rate, opened)
    return _Json(await service.computer.run(body, asks.BaseRateRequest, work, slow=True))


@router.post("/calibrators/{name}/drift", response_model=out.Findings, **_takes(asks.DriftRequest, 404))
async def check_drift(body: Sent, opened: Opened, service: Replica) -> Response:
    """Checks whether the calibrator still holds on new rows, with all, some or none of their labels."""
    work = partial(_answers.check_drift, opened)
    return _Json(await service.computer.run(body, asks.DriftRequest, work, slow=True))

"""A tuning job: checked when it is submitted, and fitted in the job's process."""

import dataclasses
import json
import logging
from typing import Any

import numpy as np

from smartcal.calibration import from_document, to_document
from smartcal.description import FitDescription, goals_reached
from smartcal.errors import InputError
from smartcal.estimator import Wrapper
from smartcal.inputs import Sample, Schema, read_matrix
from smartcal.records import calibration_half, contradictions, scored_records
from smartcal.service._request_messages import TuneRequest
from smartcal.service._requests import given, labels_of, scores_of
from smartcal.service._rows import as_arrays
from smartcal.service._warnings import collect_warnings
from smartcal.service._wire import from_npz, narrowed, to_json, to_npz
from smartcal.service.models import active_version, open_meta_model
from smartcal.tuning import SmartCal
from smartcal_kb import Store
from smartcal_kb.errors import KnowledgeBaseError

_log = logging.getLogger("smartcal.service")

_DESCRIBED = {field.name for field in dataclasses.fields(FitDescription)} & TuneRequest.model_fields.keys()
_PER_ROW = ("sample_weight", "groups", "segments", "counts")


def _description(request: TuneRequest) -> FitDescription:
    fields = {name: getattr(request, name) for name in _DESCRIBED}
    if request.start_from is not None:
        fields["start_from"] = from_document(request.start_from, "start_from")
    return FitDescription(**fields)


def _contribution(request: TuneRequest) -> tuple[Sample, Schema]:
    """The rows for the knowledge base, unless they would teach it something false."""
    if _description(request).many_labels:
        raise InputError("The knowledge base holds tasks of one label a row. Leave out contribute_as=.")
    reader, scores = SmartCal(**given(request, "input_kind", "classes", "positive")), scores_of(request)
    sample, schema = reader.read_sample(scores, labels_of(request), **given(request, *_PER_ROW))
    calibration_half(sample)
    if not np.array_equal(np.asarray(sample.positions), np.arange(len(scores))):
        raise InputError("The knowledge base holds no weights or counts: leave them out, or contribute_as=.")
    doubts = reader.doubts_about(sample, schema, scores)
    if against := [doubt for doubt in doubts if not doubt.settled] or contradictions(doubts):
        raise InputError(f"These rows cannot be contributed to the knowledge base. {against[0]}")
    return sample, schema


def tuning_upload(max_budget: int, earlier: str | None, request: TuneRequest) -> bytes | str:
    """The request as it waits in the queue. Whatever can be refused without fitting is refused here.

    If ``start_from`` refers to a stored calibrator, this returns the reference, and is then called again
    with that file as ``earlier``.
    """
    if isinstance(request.start_from, str):
        if earlier is None:
            return request.start_from
        request.start_from = json.loads(earlier)
    if (request.budget or 0) > max_budget:
        raise InputError(f"The budget is {request.budget:,}, over the limit of {max_budget:,}.")
    with collect_warnings():  # the job gives them, when it fits
        estimator, scores = _description(request).estimator(), scores_of(request)
        if request.contribute_as is not None:
            _contribution(request)
        sample, schema = estimator.read_sample(scores, labels_of(request), **given(request, *_PER_ROW))
        estimator.check_sample(sample, schema, estimator.doubts_about(sample, schema, scores))
    return to_npz(dict(request))


def tune(store: Store, job: str) -> tuple[dict[str, Any], str]:
    """The job's result, and its calibrator file."""
    options, arrays = from_npz(store.jobs.upload(job))
    fields = json.loads(options)
    request = TuneRequest.model_construct(**fields | as_arrays(fields) | arrays)
    described, result = _description(request), dict[str, Any]()
    if not described.many_labels:
        version = result["meta_model"] = active_version(store)
        described = dataclasses.replace(described, meta_model=open_meta_model(store, version))
    rows = {"scores": scores_of(request), "y": labels_of(request), **given(request, *_PER_ROW)}
    with collect_warnings() as warned:
        searched = fitted = described.estimator().fit(**rows)
        calibration = fitted.calibration_
        if request.gain:
            from smartcal.report import estimate_gain

            result["gain"] = estimate_gain(fitted, **rows, doubts=calibration.record.doubts).to_dict()
    while isinstance(searched, Wrapper):
        searched = searched.calibrator_
    if isinstance(searched, SmartCal):
        leaderboard = searched.leaderboard_.to_json(orient="records", double_precision=15)
        result["leaderboard"] = json.loads(leaderboard)
        try:
            store.save_study(job, searched.study_)
        except KnowledgeBaseError as error:
            _log.warning("Job %s: its study was not saved. %s", job, error)
            warned["warnings"].append(
                "The calibrator is complete, but its Optuna study was not saved; the log says why."
            )
    if (name := request.contribute_as) is not None:
        sample, schema = _contribution(request)
        origin: dict[str, Any] = {"source": "service", "classifier": request.classifier}
        scores = narrowed(read_matrix(rows["scores"]))
        store.write(scored_records(name, sample, scores, schema.input_kind, **origin))
    record = calibration.record
    result |= warned | {"notes": list(record.notes), "doubts": [str(doubt) for doubt in record.doubts]}
    return result | goals_reached(calibration), to_json(to_document(calibration)).decode()

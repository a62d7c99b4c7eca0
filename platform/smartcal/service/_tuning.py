"""A tuning job: checked when it is submitted, and fitted in the worker's process."""

import json
import logging
from typing import Any

from smartcal import MultiLabelSmartCal
from smartcal._loading import load_document
from smartcal.decisions import DecisionRule
from smartcal.doubts import doubts_about, guesses_about
from smartcal.errors import InputError
from smartcal.inputs import Sample, Schema, read_sample
from smartcal.meta import MetaModel
from smartcal.records import calibration_half, contradictions, scored_records
from smartcal.service._request_messages import TuneRequest
from smartcal.service._requests import labels_of, scores_of
from smartcal.service._rows import as_arrays
from smartcal.service._warnings import collect_warnings
from smartcal.service._wire import from_npz, to_json, to_npz
from smartcal.service.models import active_version, open_meta_model
from smartcal.tuning import SmartCal
from smartcal_kb import Store
from smartcal_kb.errors import KnowledgeBaseError

_log = logging.getLogger("smartcal.service")

_RULE = ("costs", "max_error", "min_precision", "min_recall", "confidence")
_FOR_MULTI_LABEL = {
    *("scores", "columns", "y", "label_columns", "sample_weight", "groups"),
    *("multi_label", "input_kind", "classes", "random_state", "gain"),
}


def _multi_label(request: TuneRequest) -> MultiLabelSmartCal:
    for name, field in TuneRequest.model_fields.items():
        value = getattr(request, name)
        if name not in _FOR_MULTI_LABEL and (
            value is not None if field.default is None else value != field.default
        ):
            raise InputError(f"A multi-label job takes no {name}.")
    estimator = MultiLabelSmartCal(labels=request.classes, random_state=request.random_state)
    return estimator.set_params(input_kind=request.input_kind)


def _calibrator(request: TuneRequest, model: MetaModel | None = None) -> SmartCal:
    names = SmartCal().get_params().keys() & TuneRequest.model_fields.keys()
    options = {name: getattr(request, name) for name in names}
    if request.start_from is not None:  # the library would take a text for a path on the server
        options["start_from"] = load_document(request.start_from, "start_from")
    return SmartCal(**options, meta_model=model)


def _with_rule(request: TuneRequest, calibrator: SmartCal) -> SmartCal | DecisionRule:
    rule = {name: getattr(request, name) for name in _RULE if getattr(request, name) is not None}
    if not rule:
        return calibrator
    shared = {name: getattr(request, name) for name in ("input_kind", "classes", "random_state")}
    return DecisionRule(**rule, **shared, calibrator=calibrator)


def _per_row(request: TuneRequest) -> dict[str, Any]:
    names = ("sample_weight", "groups", "segments")
    return {name: getattr(request, name) for name in names if getattr(request, name) is not None}


def _contribution(request: TuneRequest) -> tuple[Sample, Schema]:
    """The rows for the knowledge base, unless they would teach it something false."""
    rules = {"input_kind": request.input_kind, "classes": request.classes, **_per_row(request)}
    sample, schema = read_sample(scores_of(request), labels_of(request), **rules)
    calibration_half(sample)
    doubts = doubts_about(sample, schema, request.scores, guesses_about(schema, request.classes))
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
    with collect_warnings():  # the job gives them, when it fits
        if request.multi_label:
            _multi_label(request).read_rows(scores_of(request), labels_of(request), **_per_row(request))
        else:
            calibrator = _calibrator(request)
            if (calibrator.budget or 0) > max_budget:
                raise InputError(f"The budget is {calibrator.budget:,}, over the limit of {max_budget:,}.")
            calibrator.check_params()
            _with_rule(request, calibrator).check_params()
            calibrator.read_sample(scores_of(request), labels_of(request), **_per_row(request))
        if request.contribute_as is not None:
            _contribution(request)
    return to_npz(dict(request))


def _queued_request(upload: bytes) -> TuneRequest:
    options, arrays = from_npz(upload)
    fields = json.loads(options)
    return TuneRequest.model_construct(**fields | as_arrays(fields) | arrays)


def tune(store: Store, job: str) -> tuple[dict[str, Any], str]:
    """The job's result, and its calibrator file."""
    request = _queued_request(store.jobs.upload(job))
    result: dict[str, Any] = {}
    if request.multi_label:
        fitted: Any = _multi_label(request)
    else:
        version = result["meta_model"] = active_version(store)
        fitted = _with_rule(request, _calibrator(request, open_meta_model(store, version)))
    scores, y = scores_of(request), labels_of(request)
    with collect_warnings() as warned:
        fitted.fit(scores, y, **_per_row(request))
        if request.gain:
            from smartcal.report import estimate_gain

            result["gain"] = estimate_gain(fitted, scores, y, **_per_row(request)).to_dict()
    searched = fitted
    if isinstance(fitted, DecisionRule):
        result["decision"], searched = fitted.calibration_.rule.to_dict(), fitted.calibrator_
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
        store.write(scored_records(name, sample, request.scores, schema.input_kind, **origin))
    return result | warned, to_json(fitted.to_document()).decode()

"""A tuning job: checked when it is submitted, and fitted in the worker's process."""

import json
import logging
import warnings
from typing import Any

from smartcal.errors import InputError, SmartCalWarning
from smartcal.inputs import Sample, read_sample
from smartcal.meta import MetaModel
from smartcal.service._contribution import calibration_half, contributed_records
from smartcal.service._messages import TuneRequest
from smartcal.service._requests import named_scores
from smartcal.service._wire import from_npz, narrowed, to_json, to_npz
from smartcal.service.models import active_version, open_meta_model
from smartcal.tuning import SmartCal
from smartcal_kb import Store
from smartcal_kb.errors import KnowledgeBaseError

_log = logging.getLogger("smartcal.service")


def _estimator(request: TuneRequest, model: MetaModel | None = None) -> SmartCal:
    names = SmartCal().get_params().keys() & TuneRequest.model_fields.keys()
    options = {name: getattr(request, name) for name in names}
    if request.budget is None:
        del options["budget"]
    return SmartCal(**options, meta_model=model)


def _sample(request: TuneRequest) -> Sample:
    rules = {name: getattr(request, name) for name in ("sample_weight", "groups", "input_kind", "classes")}
    return read_sample(named_scores(request), request.y, **rules, warn=False)[0]


def tuning_upload(request: TuneRequest, max_budget: int) -> bytes:
    """The request as it waits in the queue. Whatever can be refused without fitting is refused here."""
    estimator = _estimator(request)
    if (estimator.budget or 0) > max_budget:
        raise InputError(f"The budget is {estimator.budget:,}, over the limit of {max_budget:,}.")
    estimator.check_params()
    if request.contribute_as is None:
        _sample(request)
    else:
        calibration_half(_sample(request))
    return to_npz(dict(request) | {"scores": narrowed(request.scores)})


def tune(store: Store, job: str) -> tuple[dict[str, Any], str]:
    """The job's result, and its calibrator file."""
    options, arrays = from_npz(store.jobs.upload(job))
    request = TuneRequest.model_construct(**json.loads(options) | arrays)
    version = active_version(store)
    fitted = _estimator(request, open_meta_model(store, version))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SmartCalWarning)
        fitted.fit(named_scores(request), request.y, request.sample_weight, request.groups)
    warned = [str(warning.message) for warning in caught if warning.category is SmartCalWarning]
    try:
        store.save_study(job, fitted.study_)
    except KnowledgeBaseError as error:
        _log.warning("Job %s: its study was not saved. %s", job, error)
        warned.append("The calibrator is complete, but its Optuna study was not saved; the log says why.")
    if request.contribute_as is not None:
        store.write(contributed_records(request.contribute_as, request, _sample(request)))
    result = {
        "meta_model": version,
        "leaderboard": json.loads(fitted.leaderboard_.to_json(orient="records", double_precision=15)),
        "warnings": warned,
    }
    return result, to_json(fitted.to_document()).decode()

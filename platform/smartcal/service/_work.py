"""What a job does, in the worker's process."""

import json
import logging
import time
import traceback
import warnings
from typing import Any

import optuna
from threadpoolctl import threadpool_limits

from smartcal.errors import InputError, SmartCalWarning
from smartcal.inputs import Sample, read_sample
from smartcal.meta import MetaModel
from smartcal.service._contribution import calibration_half, contributed_records
from smartcal.service._messages import TuneRequest
from smartcal.service._meta_models import active_version, open_meta_model, retrain
from smartcal.service._requests import named_scores
from smartcal.service._wire import from_npz, to_json, to_npz
from smartcal.tuning import SmartCal
from smartcal_kb import Claim, Store, redact
from smartcal_kb.errors import UnavailableError

Outcome = tuple[dict[str, Any], str | None]  # the job's result, and its calibrator file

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
    if estimator.budget > max_budget:
        raise InputError(f"The budget is {estimator.budget:,}, over the limit of {max_budget:,}.")
    estimator.check_params()
    sample = _sample(request)
    if request.contribute_as is not None:
        calibration_half(sample)
    return to_npz(dict(request))


def _tune(store: Store, claim: Claim) -> Outcome:
    options, arrays = from_npz(claim.upload)
    request = TuneRequest.model_construct(**json.loads(options) | arrays)
    version = active_version(store)
    fitted = _estimator(request, open_meta_model(store, version))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SmartCalWarning)
        fitted.fit(named_scores(request), request.y, request.sample_weight, request.groups)
    store.save_study(claim.id, fitted.study_)
    if request.contribute_as is not None:
        store.write(contributed_records(request.contribute_as, request, _sample(request)))
    result = {
        "meta_model": version,
        "leaderboard": json.loads(fitted.leaderboard_.to_json(orient="records", double_precision=15)),
        "warnings": [str(warning.message) for warning in caught if warning.category is SmartCalWarning],
    }
    return result, to_json(fitted.to_document()).decode()


def _open_store(kb: str | None) -> Store:
    """The server has shown the address to be right, so here even opening waits out an outage."""
    while True:
        try:
            return Store(kb, patience=3600)
        except UnavailableError:
            time.sleep(0.5)  # in a long outage the lease runs out, and that ends this process


def run_job(claim: Claim, kb: str | None) -> Outcome:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with threadpool_limits(1), _open_store(kb) as store:
            return _tune(store, claim) if claim.kind == "tune" else (retrain(store), None)
    except InputError as error:
        return {"error": str(error), "error_type": type(error).__name__}, None
    except Exception as error:  # noqa: BLE001 - reported as the job's failure
        _log.error("Job %s failed:\n%s", claim.id, redact(traceback.format_exc()))
        return {"error": f"{type(error).__name__}: {error}"}, None

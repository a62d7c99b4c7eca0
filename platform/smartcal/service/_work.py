"""What a job does, in the worker's process."""

import logging
import traceback
from typing import Any

import optuna
from tenacity import retry, retry_if_exception_type, wait_fixed

from smartcal.errors import InputError
from smartcal.service._problems import problem_of
from smartcal.service._retraining import retrain
from smartcal.service._tuning import tune
from smartcal_kb import Claim, Store, redact
from smartcal_kb.errors import UnavailableError

Outcome = tuple[dict[str, Any], str | None]  # the job's result, and its calibrator file

_log = logging.getLogger("smartcal.service")


@retry(retry=retry_if_exception_type(UnavailableError), wait=wait_fixed(0.5))
def _open_store(kb: str | None) -> Store:
    """Waits out an outage. In a long one the lease runs out, which ends this process."""
    return Store(kb, patience=3600)


def run_job(claim: Claim, kb: str | None, _: bytes) -> Outcome:
    """The upload is read here, from the knowledge base, so the process is sent no body."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with _open_store(kb) as store:
            if claim.kind == "tune":
                return tune(store, claim.id)
            return retrain(store, store.jobs.upload(claim.id)), None
    except InputError as error:
        return {"error": str(error), **problem_of(error)}, None
    except Exception as error:  # noqa: BLE001 - reported as the job's failure
        _log.error("Job %s failed:\n%s", claim.id, redact(traceback.format_exc()))
        return {"error": f"{type(error).__name__}: {error}"}, None

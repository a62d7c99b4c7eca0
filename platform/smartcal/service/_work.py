"""What a job does, in the worker's process."""

import logging
import traceback
from typing import Any

import optuna
from tenacity import retry, retry_if_exception_type, wait_fixed
from threadpoolctl import threadpool_limits

from smartcal.errors import InputError
from smartcal.service._retraining import retrain
from smartcal.service._tuning import tune
from smartcal.service._warnings import routing_warnings
from smartcal_kb import Claim, Store, redact
from smartcal_kb.errors import UnavailableError

Outcome = tuple[dict[str, Any], str | None]  # the job's result, and its calibrator file

_log = logging.getLogger("smartcal.service")


@retry(retry=retry_if_exception_type(UnavailableError), wait=wait_fixed(0.5))
def _open_store(kb: str | None) -> Store:
    """Waits out an outage. In a long one the lease runs out, which ends this process."""
    return Store(kb, patience=3600)


def run_job(claim: Claim, kb: str | None) -> Outcome:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with threadpool_limits(1), routing_warnings(), _open_store(kb) as store:
            if claim.kind == "tune":
                return tune(store, claim.id)
            return retrain(store, store.jobs.upload(claim.id)), None
    except InputError as error:
        return {"error": str(error), "error_type": type(error).__name__}, None
    except Exception as error:  # noqa: BLE001 - reported as the job's failure
        _log.error("Job %s failed:\n%s", claim.id, redact(traceback.format_exc()))
        return {"error": f"{type(error).__name__}: {error}"}, None

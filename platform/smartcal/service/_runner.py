"""Takes jobs from the knowledge base one by one, and watches over the process that runs them."""

import logging
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

import optuna
from tenacity import Retrying, retry_if_exception_type, stop_when_event_set, wait_fixed

from smartcal.deadline import Deadline
from smartcal.errors import InputError
from smartcal.service._child import Child, LostError
from smartcal.service._messages import problem_of
from smartcal.service._requests import Settings
from smartcal.service._retraining import retrain
from smartcal.service._tuning import tune
from smartcal_kb import Claim, Store, redact
from smartcal_kb.errors import KnowledgeBaseError, UnavailableError

Outcome = tuple[dict[str, Any], str | None]  # the job's result, and its calibrator file

_log = logging.getLogger("smartcal.service")
_TICK_SECONDS = 0.5
# The worker ends itself well before the database would give its job to someone else.
_USABLE_LEASE = 0.8
_PATIENTLY = Retrying(
    retry=retry_if_exception_type(UnavailableError), wait=wait_fixed(_TICK_SECONDS), reraise=True
)


def _do_job(claim: Claim, kb: str | None, _: bytes) -> Outcome:
    """Runs in the worker. It waits out an outage; in a long one the lease runs out, which ends the worker."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with _PATIENTLY.copy()(Store, kb, patience=3600) as store:
            if claim.kind == "tune":
                return tune(store, claim.id)
            return retrain(store, store.jobs.upload(claim.id)), None
    except InputError as error:
        return {"error": str(error), **problem_of(error)}, None
    except Exception as error:  # noqa: BLE001 - reported as the job's failure
        _log.error("Job %s failed:\n%s", claim.id, redact(traceback.format_exc()))
        return {"error": f"{type(error).__name__}: {error}"}, None


class Runner(threading.Thread):
    """Runs jobs of one kind. ``store`` raises `UnavailableError` until the database has been reached."""

    def __init__(self, store: Callable[[], Store], settings: Settings, kind: str) -> None:
        super().__init__(daemon=True)
        self._store = store
        self._kind = kind
        self._settings = settings
        self._worker = Child(niceness=10)  # jobs get only the processor time that requests leave
        self._deadline = 0.0  # when the worker ends itself, unless it is told of a renewal
        self._stopping = threading.Event()
        self._called = threading.Event()

    def wake(self) -> None:
        self._called.set()

    def stop(self) -> None:
        self._stopping.set()
        self.wake()

    def run(self) -> None:
        while not self._stopping.is_set():
            self._called.clear()
            try:
                deadline = self._next_deadline()
                if claim := self._store().jobs.claim(self._settings.lease_seconds, self._kind):
                    self._run_job(claim, deadline)
                    continue
            except UnavailableError:
                self._worker.end()  # the outage is in the log and in /healthz already
            except (KnowledgeBaseError, OSError):
                self._worker.end()
                _log.exception("A job could not be run, and stays in the queue")
            self._called.wait(2 * _TICK_SECONDS)
        self._worker.end()

    def _next_deadline(self) -> float:
        """Taken before asking for a lease, so that a slow answer shortens it."""
        return time.monotonic() + _USABLE_LEASE * self._settings.lease_seconds

    def _run_job(self, claim: Claim, deadline: float) -> None:
        try:
            outcome = self._supervise(claim, deadline)
        except LostError:
            _log.warning("Job %s: its process was lost", claim.id)
            if time.monotonic() > self._deadline:  # its lease ran out, which is not the job's fault
                self._persist(lambda: self._store().jobs.release(claim))
            else:
                self._store().jobs.renew(claim, -1)
            return
        if outcome is None or self._kind == "train":  # training is rare, and its process keeps gigabytes
            self._worker.end()
        if outcome is None:
            self._store().jobs.release(claim)
        elif self._persist(lambda: self._store().jobs.finish(claim, *outcome)):
            _log.info("Job %s: %s", claim.id, "failed" if "error" in outcome[0] else "done")

    def _supervise(self, claim: Claim, deadline: float) -> Outcome | None:
        """``None`` means that the job was cancelled or taken over, or that the service is stopping."""
        overdue, self._deadline = Deadline.after(limit := self._settings.max_job_seconds), deadline
        process = self._worker.begin(partial(_do_job, claim, self._settings.kb), b"", deadline)
        _log.info("Job %s: attempt %d in process %s", claim.id, claim.attempt, process)
        while not self._worker.is_done(within=_TICK_SECONDS):
            if overdue.passed:
                self._worker.end()
                return {"error": f"The job ran past the limit of {limit:g} seconds."}, None
            deadline, lease = self._next_deadline(), self._settings.lease_seconds
            try:
                if self._stopping.is_set() or not self._store().jobs.renew(claim, lease):
                    return None
            except UnavailableError:
                continue  # the job carries on for as long as its lease lasts
            self._worker.extend(deadline)
            self._deadline = deadline
        return self._worker.result()

    def _persist(self, write: Callable[[], bool | None]) -> bool | None:
        """Repeat a write until the database takes it, or the service stops."""
        return _PATIENTLY.copy(stop=stop_when_event_set(self._stopping))(write)

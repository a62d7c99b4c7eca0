"""Takes jobs from the knowledge base one by one, and watches over the process that runs them."""

import logging
import multiprocessing
import threading
import time
from collections.abc import Callable

from smartcal.service._settings import Settings
from smartcal.service._work import Outcome
from smartcal.service._worker import work_for
from smartcal_kb import Claim, Store
from smartcal_kb.errors import KnowledgeBaseError, UnavailableError

_log = logging.getLogger("smartcal.service")
_TICK_SECONDS = 0.5
# The worker stops well before the database would give its job to someone else.
_USABLE_LEASE = 0.8


class _Worker:
    def __init__(self, kb: str | None) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=work_for, args=(theirs, kb), daemon=True)
        self.process.start()
        theirs.close()


class Runner(threading.Thread):
    """Runs jobs of one kind. ``store`` raises `UnavailableError` until the database has been reached."""

    def __init__(self, store: Callable[[], Store], settings: Settings, kind: str) -> None:
        super().__init__(daemon=True)
        self._store = store
        self._kind = kind
        self._settings = settings
        self._worker: _Worker | None = None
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
                self._end_worker()  # the outage is in the log and in /healthz already
            except (KnowledgeBaseError, OSError):
                self._end_worker()
                _log.exception("A job could not be run, and stays in the queue")
            self._called.wait(2 * _TICK_SECONDS)
        self._end_worker()

    def _next_deadline(self) -> float:
        """Taken before asking for a lease, so that a slow answer shortens it."""
        return time.monotonic() + _USABLE_LEASE * self._settings.lease_seconds

    def _end_worker(self) -> None:
        if self._worker is not None:
            self._worker.process.kill()
            self._worker.process.join()
            self._worker.pipe.close()
            self._worker = None

    def _run_job(self, claim: Claim, deadline: float) -> None:
        try:
            outcome = self._supervise(claim, deadline)
        except (EOFError, ConnectionError):
            _log.warning("Job %s: its process was lost", claim.id)
            self._end_worker()
            if (
                time.monotonic() > self._deadline
            ):  # it stopped for want of a lease, through no fault of the job
                self._persist(lambda: self._store().jobs.release(claim))
            else:
                self._store().jobs.renew(claim, -1)
            return
        if outcome is not None:
            if self._kind == "train":
                self._end_worker()  # training is rare, and its process keeps gigabytes
            self._record(claim, outcome)
            return
        self._end_worker()
        self._store().jobs.release(claim)

    def _supervise(self, claim: Claim, deadline: float) -> Outcome | None:
        """``None`` means that the job was cancelled or taken over, or that the service is stopping."""
        if self._worker is None or not self._worker.process.is_alive():
            self._end_worker()
            self._worker = _Worker(self._settings.kb)
        _log.info("Job %s: attempt %d in process %s", claim.id, claim.attempt, self._worker.process.pid)
        pipe, limit = self._worker.pipe, self._settings.max_job_seconds
        started = time.monotonic()
        pipe.send((deadline, claim))
        self._deadline = deadline
        while not pipe.poll(_TICK_SECONDS):
            if time.monotonic() - started > limit:
                self._end_worker()
                return {"error": f"The job ran past the limit of {limit:g} seconds."}, None
            deadline = self._next_deadline()
            try:
                if self._stopping.is_set() or not self._store().jobs.renew(
                    claim, self._settings.lease_seconds
                ):
                    return None
            except UnavailableError:
                continue  # the job carries on for as long as its lease lasts
            pipe.send((deadline, None))
            self._deadline = deadline
        return pipe.recv()

    def _record(self, claim: Claim, outcome: Outcome) -> None:
        if self._persist(lambda: self._store().jobs.finish(claim, *outcome)):
            _log.info("Job %s: %s", claim.id, "failed" if "error" in outcome[0] else "done")

    def _persist(self, write: Callable[[], bool | None]) -> bool | None:
        """Repeat a write until the database takes it, or the service stops."""
        while True:
            try:
                return write()
            except UnavailableError:
                if self._stopping.wait(_TICK_SECONDS):
                    raise

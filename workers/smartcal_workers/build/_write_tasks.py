"""Writes transactions to PostgreSQL in Ray tasks, each on a connection that it holds only meanwhile.

Import this module only once Ray is connected.
"""

import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from functools import lru_cache, partial
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from smartcal.errors import SmartCalError
from smartcal_kb import Store
from smartcal_kb.errors import KnowledgeBaseError
from smartcal_workers.build._remote import Remote, answer, ready
from smartcal_workers.build._result_batch import ResultBatch, records_of

# A task may wait for a CPU behind hours of training, and its results must not stay uncommitted so long.
_DEADLINE_SECONDS = 20
_SLOWEST_BYTES_PER_SECOND = 5 * 2**20
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 2, 60


@lru_cache(maxsize=1)
def _store(url: str) -> Store:
    """Kept between transactions for its compiled statements."""
    return Store(url, create=False)


def _write(url: str, build: str, node: str, batches: list[ResultBatch]) -> None:
    with closing(_store(url)) as store:
        if not store.has_build(build):
            raise KnowledgeBaseError(f"On the node {node}, {store.label} is another database.")
        store.write(records_of(batches), build)


class WriteTasks:
    """At most ``most`` tasks at a time. After a failure there is a pause, and then one task tries again.

    They wait out no outage, and report no error: the driver takes over, and meets any real one itself.
    """

    def __init__(self, url: str, build: str, most: int, warn: Callable[[str], None]) -> None:
        self.most = most
        self._write, self._warn = partial(_write, url, build), warn
        self._remote = Remote("write")
        self._running: dict[Any, tuple[Future[bool], float]] = {}
        self._pause = self._paused_until = 0.0
        self._refusal: str | None = None
        self._needs_explaining = True

    @property
    def work(self) -> bool:
        """Whether the last news of them was good, and none is late."""
        return not (self._pause or any(future.done() for future, _ in self._running.values()))

    @property
    def has_room(self) -> bool:
        return time.monotonic() >= self._paused_until and len(self._running) < (self.most if self.work else 1)

    def submit(self, batches: list[ResultBatch]) -> Future[bool]:
        """The future says whether the transaction was committed, once `settle` has seen its task end."""
        allowed = _DEADLINE_SECONDS + sum(batch.n_bytes for batch in batches) / _SLOWEST_BYTES_PER_SECOND
        future: Future[bool] = Future()
        self._running[self._remote.call(self._write, batches)] = future, time.monotonic() + allowed
        return future

    def settle(self, timeout: float = 0) -> None:
        """Look for tasks that have ended, after waiting up to ``timeout`` seconds for the first."""
        if timeout and self._running:
            ray.wait(list(self._running), timeout=timeout, fetch_local=False)
        for reference in ready(list(self._running)):
            future, _ = self._running.pop(reference)
            try:
                answer(reference)
            except (RayError, SmartCalError) as error:
                if isinstance(error, RayTaskError):
                    self._refusal = str(error.cause)
                self._give_up(future)
            else:
                self._pause = self._paused_until = 0
                self._needs_explaining = False
                if not future.done():
                    future.set_result(True)
        # A late task runs on, and still counts: to stop it would kill a worker that may only be slow.
        for future, deadline in self._running.values():
            if time.monotonic() > deadline:
                self._give_up(future)

    def explain_absence(self) -> None:
        """Call this when the driver has committed by itself. It warns once, if no task has ever written."""
        if self._needs_explaining and self._refusal:
            self._needs_explaining = False
            self._warn(f"The workers cannot write, so the driver alone does until they can. {self._refusal}")

    def cancel(self) -> None:
        for reference in self._running:
            ray.cancel(reference, force=True)

    def _give_up(self, future: Future[bool]) -> None:
        if future.done():
            return
        if time.monotonic() >= self._paused_until:  # tasks that fail together count once
            self._pause = min(max(2 * self._pause, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
            self._paused_until = time.monotonic() + self._pause
        future.set_result(False)

"""Reads data sets ahead of need, in Ray tasks where a worker would read what the driver would.

Import this module only once Ray is connected.
"""

import queue
import threading
import warnings
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError

from smartcal.errors import SmartCalError
from smartcal_workers.build._plan import DatasetPlan, Planner, read_source
from smartcal_workers.build._recipe import Recipe
from smartcal_workers.build._remote import Remote, answer, ready
from smartcal_workers.sources import Source

_BYTES_AHEAD = 512 * 2**20


def _stamp(source: Source) -> tuple[int, int] | None:
    """Tells a worker whether it sees the same source. None if only the driver should read it."""
    if source.location.startswith("openml:") or source.next_token:  # their downloads are cached there
        return None
    if source.location.startswith("sklearn:"):
        return 0, 0
    try:
        status = Path(source.location).stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _read(
    source: Source, stamp: tuple[int, int], recipe: Recipe, node: str
) -> tuple[DatasetPlan, list[Warning | str]] | None:
    if _stamp(source) != stamp:
        return None
    with warnings.catch_warnings(record=True) as caught:
        plan = read_source(source, recipe)
    return None if plan.error else (plan, [warning.message for warning in caught])


class ReadAhead:
    """Gives each source's plan once. Whatever a worker cannot read, for any reason, a thread here tries.

    That thread also asks the knowledge base what is stored, so neither a slow download nor an outage holds up
    the driver's loop. It makes no call to Ray, which would start a new cluster if ours had been shut down.
    """

    def __init__(self, sources: Iterable[Source], planner: Planner) -> None:
        self._unsent, self._planner = deque(sources), planner
        self._remote = Remote("read")
        self._reading: dict[Any, Source] = {}
        self._under_way = 0
        self._largest = 1
        self._closed = threading.Event()
        self._to_plan: queue.Queue[Source | DatasetPlan | None] = queue.Queue()
        self._planned: queue.Queue[DatasetPlan | Exception] = queue.Queue(maxsize=2)
        threading.Thread(target=self._plan, daemon=True).start()

    @property
    def exhausted(self) -> bool:
        return not (self._unsent or self._under_way)

    def advance(self, cpus: int) -> None:
        """Pass on what workers have read, and start on more: about one data set for each CPU."""
        for reference in ready(list(self._reading)):
            source, found = self._reading.pop(reference), None
            with suppress(RayError, SmartCalError):  # the scheduler reports a node of another version
                found = answer(reference)
            plan, messages = found or (None, [])
            for message in messages:
                warnings.warn(message, stacklevel=1)
            self._to_plan.put(plan or source)
        while self._unsent and self._under_way < max(1, min(cpus, _BYTES_AHEAD // self._largest)):
            source = self._unsent.popleft()
            self._under_way += 1
            if stamp := _stamp(source):
                self._reading[self._remote.call(partial(_read, source, stamp, self._planner.recipe))] = source
                self._largest = max(self._largest, stamp[0])
            else:
                self._to_plan.put(source)

    def take(self, timeout: float) -> DatasetPlan | None:
        """A plan, if one is ready. Otherwise this waits up to ``timeout`` seconds for some progress."""
        if len(self._reading) == self._under_way:
            if timeout and self._reading:
                ray.wait(list(self._reading), timeout=timeout, fetch_local=False)
            return None
        try:
            plan = self._planned.get(timeout=timeout)
        except queue.Empty:
            return None
        if isinstance(plan, Exception):
            raise plan
        self._under_way -= 1
        self._largest = max(self._largest, plan.dataset.inputs.nbytes if plan.dataset else 0)
        return plan

    def close(self) -> None:
        self._closed.set()
        self._to_plan.put(None)
        with suppress(queue.Empty):
            self._planned.get_nowait()
        for reference in self._reading:
            ray.cancel(reference, force=True)

    def _plan(self) -> None:
        try:
            while (item := self._to_plan.get()) and not self._closed.is_set():
                plan = read_source(item, self._planner.recipe) if isinstance(item, Source) else item
                self._planned.put(self._planner.compare(plan))
        except Exception as error:  # noqa: BLE001 - raised again by take()
            self._planned.put(error)

"""Runs jobs as Ray tasks: a bounded number at a time, on a GPU where there is one, and again after a crash.

Import this module only once Ray is connected.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from smartcal.errors import SmartCalError
from smartcal_workers.build._remote import Remote, answer, ready
from smartcal_workers.jobs import Job, describe

T = TypeVar("T")

JOBS_PER_CPU = 4
ATTEMPTS = 3
_SURVEY_SECONDS = 5
_WAIT_FOR_CPUS_SECONDS = 900
_GPU_MARGIN_SECONDS = 300


@dataclass(frozen=True)
class Work:
    """A job, its input (a value or an object reference), and what the caller files it under."""

    job: Job
    data: Any
    owner: Any
    crashes: int = 0
    on_gpu: bool = False


def _run(job: Job, pack: Callable[[list], T], node: str, data: Any) -> T:
    return pack(job.run(data, node, gpu=bool(ray.get_gpu_ids())))


class Scheduler(Generic[T]):
    """Every job that is added comes back once from `collect`, whole or in parts, as results or failures.

    ``pack`` is applied to a job's records where they are made.
    """

    def __init__(self, pack: Callable[[list], T]) -> None:
        self._pack = pack
        self._on_cpu = Remote("job")
        self._on_gpu = Remote("job", num_gpus=1, max_calls=1)
        self._waiting: deque[Work] = deque()
        self._in_flight: dict[Any, Work] = {}
        self._cpus_seen_at = self._gpu_moved_at = time.monotonic()
        self._gpus_taken = False
        self._checked = {ray.get_runtime_context().get_node_id()}
        self._survey()
        self._check_versions()

    @property
    def has_room(self) -> bool:
        return len(self._in_flight) + len(self._waiting) < JOBS_PER_CPU * self.cpus

    @property
    def is_idle(self) -> bool:
        return not (self._in_flight or self._waiting)

    def add(self, work: Work) -> None:
        self._waiting.append(work)
        self._submit()

    def collect(self, timeout: float) -> Iterator[tuple[Work, T]]:
        """The finished jobs and their records, after waiting up to ``timeout`` seconds for the first."""
        if time.monotonic() > self._surveyed_at + _SURVEY_SECONDS:
            self._survey()
        self._submit()
        if self._in_flight:
            ray.wait(list(self._in_flight), timeout=timeout, fetch_local=False)
        yield from self.finished()
        self._submit()

    def finished(self) -> Iterator[tuple[Work, T]]:
        for reference in ready(list(self._in_flight)):
            work = self._in_flight[reference]
            if work.on_gpu:
                self._gpu_moved_at = time.monotonic()
            try:
                packed = answer(reference)
            except RayError as error:
                failures = self._retry(work, error)
                packed = self._pack(failures) if failures else None
            if packed is not None:
                yield work, packed
            del self._in_flight[reference]

    def cancel(self) -> None:
        for reference in self._in_flight:
            ray.cancel(reference, force=True)

    def _submit(self) -> None:
        while self._waiting and len(self._in_flight) < JOBS_PER_CPU * self.cpus:
            work = self._waiting.popleft()
            work = replace(work, on_gpu=self._has_gpu and work.job.needs_torch)
            remote = self._on_gpu if work.on_gpu else self._on_cpu
            self._in_flight[remote.call(partial(_run, work.job, self._pack), work.data)] = work

    def _retry(self, work: Work, error: RayError) -> list:
        """Queue the job again, or give its failure as records.

        A first crash is probably not the job's fault. After a second, each part runs alone, so that only
        the part to blame fails.
        """
        if isinstance(error, RayTaskError):  # a new node with another version may not even read its input
            self._survey_nodes()
            self._check_versions()
        crashes, parts = work.crashes + 1, work.job.split()
        if crashes > 1 and parts != [work.job]:
            self._waiting.extend(replace(work, job=part, crashes=0) for part in parts)
        elif crashes < ATTEMPTS:
            self._waiting.append(replace(work, crashes=crashes))
        else:
            return work.job.failed(f"{_cause(error)} (tried {crashes} times)")
        return []

    def _survey(self) -> None:
        """Follow the cluster as nodes come and go, so that no job waits for what is no longer there."""
        self._survey_nodes()
        self._survey_gpus()

    def _survey_nodes(self) -> None:
        self._nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]
        self.cpus = max(1, int(sum(node["Resources"]["CPU"] for node in self._nodes)))
        self._surveyed_at = now = time.monotonic()
        if self._nodes:
            self._cpus_seen_at = now
        elif now > self._cpus_seen_at + _WAIT_FOR_CPUS_SECONDS:
            raise SmartCalError(f"The Ray cluster has had no CPUs for {_WAIT_FOR_CPUS_SECONDS} s.")

    def _survey_gpus(self) -> None:
        now = time.monotonic()
        on_gpu = {reference: work.job for reference, work in self._in_flight.items() if work.on_gpu}
        longest = max((len(job.split()) * job.seconds for job in on_gpu.values()), default=None)
        if longest is None:
            self._gpu_moved_at = now
        elif now > self._gpu_moved_at + longest + _GPU_MARGIN_SECONDS:
            self._gpus_taken = True  # any job of ours that had started would be over by now
        self._has_gpu = not self._gpus_taken and any(n["Resources"].get("GPU", 0) >= 1 for n in self._nodes)
        if not self._has_gpu:
            for reference in on_gpu:
                ray.cancel(reference, force=True)
                self._waiting.append(self._in_flight.pop(reference))

    def _check_versions(self) -> None:
        """Refuse a node before it gets work. One that joins later is refused at its first job."""
        unchecked = {node["NodeID"] for node in self._nodes} - self._checked
        self._checked |= unchecked
        places = [NodeAffinitySchedulingStrategy(node, soft=True) for node in unchecked]
        checks = [self._on_cpu.call(None, num_cpus=0, scheduling_strategy=p) for p in places]
        for reference in ready(checks, timeout=60):
            with suppress(RayError):  # a node that died meanwhile runs nothing
                answer(reference)


def _cause(error: RayError) -> str:
    if isinstance(error, RayTaskError):
        return describe(error.cause)
    if isinstance(error, OutOfMemoryError):
        return "OutOfMemoryError: Ray killed the worker because its node ran out of memory"
    return f"{type(error).__name__}: the worker or its node died, was killed, or hung past the time limit"

"""Runs jobs as Ray tasks: a bounded number at a time, on a GPU where there is one, and again after a crash.

Import this module only once Ray is connected.
"""

import socket
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from smartcal.errors import SmartCalError
from smartcal_workers.build._plan import DatasetPlan
from smartcal_workers.jobs import Job, describe

JOBS_PER_CPU = 4
ATTEMPTS = 3
_SURVEY_SECONDS = 5
_WAIT_FOR_CPUS_SECONDS = 900
_GPU_MARGIN_SECONDS = 300
_DISTRIBUTION = "smartcal-platform"


@dataclass(frozen=True)
class Work:
    """A job, its input (a value or an object reference), and the plan that it belongs to."""

    job: Job
    data: Any
    plan: DatasetPlan
    crashes: int = 0
    on_gpu: bool = False


def _entry_point(expected: str) -> Callable[..., Any]:
    """The function that workers run. As a closure it travels whole, so it runs under any version of ours."""
    found: list[str] = []
    distribution = _DISTRIBUTION

    def smartcal_job(pickled_job: bytes | None, data: Any = None) -> Any:
        context = ray.get_runtime_context()
        node = f"{socket.gethostname()}/{context.get_node_id()[:8]}"
        if not found:
            found.append(next((d.version for d in metadata.distributions(name=distribution)), "no version"))
        if found[0] != expected:
            where = f"{node} ({ray.util.get_node_ip_address()})"
            return f"The node {where} has {found[0]} of {distribution}, and this build has {expected}."
        if pickled_job is None:
            return []
        return ray.cloudpickle.loads(pickled_job).run(data, node, gpu=bool(ray.get_gpu_ids()))

    return smartcal_job


class Scheduler:
    """Every job that is added comes back once from `collect`, whole or in parts, as results or failures."""

    def __init__(self) -> None:
        version = metadata.version(_DISTRIBUTION)
        # Ray's own retries are off: they have no bound after out-of-memory kills, and never split a job.
        self._on_cpu = ray.remote(num_cpus=1, max_retries=0)(_entry_point(version))
        self._on_gpu = ray.remote(num_cpus=1, num_gpus=1, max_retries=0, max_calls=1)(_entry_point(version))
        self._waiting: deque[Work] = deque()
        self._in_flight: dict[Any, Work] = {}
        self._cpus_seen_at = self._gpu_moved_at = time.monotonic()
        self._gpus_taken = False
        self._checked = {ray.get_runtime_context().get_node_id()}
        self._survey()
        self._check_versions()

    @property
    def has_room(self) -> bool:
        return len(self._in_flight) + len(self._waiting) < self._window

    @property
    def is_idle(self) -> bool:
        return not (self._in_flight or self._waiting)

    def share(self, data: Any) -> Any:
        """Put an input that several jobs need into the object store, once."""
        return ray.put(data)

    def add(self, work: Work) -> None:
        self._waiting.append(work)
        self._submit()

    def collect(self, timeout: float) -> Iterator[tuple[Work, list]]:
        """The finished jobs and their records, after waiting up to ``timeout`` seconds for the first."""
        if time.monotonic() > self._surveyed_at + _SURVEY_SECONDS:
            self._survey()
        self._submit()
        ray.wait(list(self._in_flight), timeout=timeout, fetch_local=False)
        yield from self.finished()
        self._submit()

    def finished(self) -> Iterator[tuple[Work, list]]:
        for reference in _ready(list(self._in_flight), timeout=0):
            work = self._in_flight[reference]
            if work.on_gpu:
                self._gpu_moved_at = time.monotonic()
            try:
                records = _accepted(ray.get(reference))
            except RayError as error:
                records = self._retry(work, error)
            if records:
                yield work, records
            del self._in_flight[reference]

    def cancel(self) -> None:
        for reference in self._in_flight:
            ray.cancel(reference, force=True)

    def _submit(self) -> None:
        while self._waiting and len(self._in_flight) < self._window:
            work = self._waiting.popleft()
            work = replace(work, on_gpu=self._has_gpu and work.job.needs_torch)
            function = self._on_gpu if work.on_gpu else self._on_cpu
            self._in_flight[function.remote(ray.cloudpickle.dumps(work.job), work.data)] = work

    def _retry(self, work: Work, error: RayError) -> list:
        """Queue the job again, or give its failure as records.

        A first crash is probably not the job's fault. After a second, each part runs alone, so that only
        the part to blame fails.
        """
        if isinstance(error, RayTaskError):  # a new node with another version may not even read its input
            self._survey_nodes()
            self._check_versions()
        crashes, parts = work.crashes + 1, work.job.split()
        if crashes > 1 and len(parts) > 1:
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
        self._window = JOBS_PER_CPU * max(1, int(sum(node["Resources"]["CPU"] for node in self._nodes)))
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
        checks = [self._on_cpu.options(num_cpus=0, scheduling_strategy=p).remote(None) for p in places]
        for reference in _ready(checks, timeout=60):
            with suppress(RayError):  # a node that died meanwhile runs nothing
                _accepted(ray.get(reference))


def _ready(references: list, timeout: float) -> list:
    if not references:
        return []
    return ray.wait(references, num_returns=len(references), timeout=timeout, fetch_local=False)[0]


def _accepted(answer: list | str) -> list:
    if isinstance(answer, str):
        raise SmartCalError(f"{answer} Install the same version on every node.")
    return answer


def _cause(error: RayError) -> str:
    if isinstance(error, RayTaskError):
        return describe(error.cause)
    if isinstance(error, OutOfMemoryError):
        return "OutOfMemoryError: Ray killed the worker because its node ran out of memory"
    return f"{type(error).__name__}: the worker or its node died, was killed, or hung past the time limit"

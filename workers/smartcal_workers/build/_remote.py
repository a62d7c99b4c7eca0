"""The one way onto a Ray worker, which first checks that the worker has this version of SmartCal.

Import this module only once Ray is connected.
"""

import gc
import socket
from collections.abc import Callable
from importlib import metadata
from typing import Any

import ray

from smartcal.errors import SmartCalError

_DISTRIBUTION = "smartcal-platform"


def _entry_point(name: str, expected: str) -> Callable[..., Any]:
    """The function that workers run. As a closure it travels whole, so it runs under any version of ours."""
    found: list[str] = []
    frozen: list[bool] = []
    distribution = _DISTRIBUTION

    def entry_point(pickled_call: bytes | None, *inputs: Any) -> Any:
        if not found:
            found.append(next((d.version for d in metadata.distributions(name=distribution)), "no version"))
        node = f"{socket.gethostname()}/{ray.get_runtime_context().get_node_id()[:8]}"
        if found[0] != expected:
            where = f"{node} ({ray.util.get_node_ip_address()})"
            return f"The node {where} has {found[0]} of {distribution}, and this build has {expected}."
        if pickled_call is None:
            return None
        call = ray.cloudpickle.loads(pickled_call)
        if not frozen:
            # Otherwise each full collection would spend a tenth of a second on the modules just imported.
            gc.freeze()
            frozen.append(True)
        return call(node, *inputs)

    # Ray queues tasks by their function, so reads and writes do not wait behind all the jobs.
    entry_point.__name__ = entry_point.__qualname__ = f"smartcal_{name}"
    return entry_point


class Remote:
    """Sends calls to workers, as Ray tasks named ``smartcal_NAME`` that take one CPU."""

    def __init__(self, name: str, **options: Any) -> None:
        # Ray's own retries are off: they have no bound after out-of-memory kills, and never split a job.
        declare = ray.remote(**{"num_cpus": 1, "max_retries": 0} | options)
        self._function = declare(_entry_point(name, metadata.version(_DISTRIBUTION)))

    def call(self, function: Callable[..., Any] | None, *inputs: Any, **options: Any) -> Any:
        """Start ``function(node, *inputs)``, which must not return text. None only checks the version."""
        remote = self._function.options(**options) if options else self._function
        return remote.remote(function and ray.cloudpickle.dumps(function), *inputs)


def answer(reference: Any) -> Any:
    """What a call returned. Raises Ray's errors, or ours if the worker had another version."""
    value = ray.get(reference)
    if isinstance(value, str):
        raise SmartCalError(f"{value} Install the same version on every node.")
    return value


def ready(references: list[Any], timeout: float = 0) -> list[Any]:
    """Those that have ended, after waiting up to ``timeout`` seconds for all of them."""
    if not references:
        return []
    return ray.wait(references, num_returns=len(references), timeout=timeout, fetch_local=False)[0]


def on_one_machine() -> bool:
    """Whether the cluster is only the node that this process is on."""
    return sum(node["Alive"] for node in ray.nodes()) == 1

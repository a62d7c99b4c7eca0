"""Starts an embedded Ray that stays on loopback, or joins a cluster."""

import logging
import os
import secrets
import site
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from smartcal.errors import InputError, SmartCalError

# Ray reads its token once in a process, so every embedded start uses the same one.
_TOKEN = secrets.token_hex(32)
_QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_LEAST_ADDRESS_SPACE, _MOST_LIMITED_STORE = 8 * 10**9, 2 * 10**9
_START_SECONDS = 90
_RAISE_IT = "Raise the limit with `ulimit -v`, or limit memory with a cgroup instead."


def is_cluster(address: str | None) -> bool:
    return address not in (None, "", "local")


@contextmanager
def connect_ray(address: str | None = None, *, cpus: int | None = None) -> Iterator[None]:
    """Have Ray for the length of a block: the one this process has already, a cluster, or an embedded one.

    Enter it before anything imports ``ray``, which decides at import whether to stay on loopback.

    Parameters
    ----------
    address, cpus
        As for `run_build`.

    Examples
    --------
    >>> with connect_ray(cpus=2):  # doctest: +SKIP
    ...     for name in ("iris", "wine"):
    ...         run_build(Recipe(sources=[f"sklearn:{name}"]), "demo.db")
    """
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    with ExitStack() as stack:
        # Under `uv run`, Ray would upload the current folder and start every worker through uv.
        stack.enter_context(_environment({"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}))
        if is_cluster(address):
            _join(stack, str(address))
        else:
            _start_embedded(stack, cpus)
        yield


def _start_embedded(stack: ExitStack, cpus: int | None) -> None:
    switches = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this is what keeps Linux on loopback
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",
        "RAY_enable_metrics_collection": "0",  # these three would feed only the dashboard and Ray's logs
        "RAY_event_stats": "0",
        "RAY_task_events_report_interval_ms": "0",
        "RAY_raylet_report_resources_period_milliseconds": "1000",  # there is no other node to tell
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
    }
    stack.enter_context(_environment(switches))
    store_bytes = _store_bytes()
    import ray
    from ray._private import ray_constants

    if ray_constants.ENABLE_RAY_CLUSTER:
        raise SmartCalError(
            "Ray was imported before the build, and would now listen beyond loopback. Import it later, set "
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 first, or call ray.init() yourself."
        )
    # Ray asks cloud metadata addresses where it is, unless its home folder holds this file.
    home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="smartcal-ray-")))
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    private = {"HOME": str(home), "USERPROFILE": str(home), "PYTHONUSERBASE": site.getuserbase()}
    real = dict.fromkeys(("HOME", "USERPROFILE"), str(Path.home()))
    stack.callback(ray.shutdown)
    with _environment(private | _ONE_THREAD):
        ray.init(
            "local",
            num_cpus=cpus,
            object_store_memory=store_bytes,
            include_dashboard=False,
            runtime_env={"env_vars": real},
            **_QUIET,
        )
    # It would look through the log files ten times a second, for a driver that shows none of them.
    ray._private.worker._global_node.kill_log_monitor()
    # How much a worker's threads reserve depends on the machine, so only a trial can tell that there is room.
    if store_bytes:
        try:
            ray.get(ray.remote(_import_jobs).remote(), timeout=_START_SECONDS)
        except ray.exceptions.RayError as error:
            message = f"No Ray worker could start under the limit on address space. {_RAISE_IT}"
            raise SmartCalError(message) from error


def _import_jobs() -> None:
    import smartcal_workers.jobs  # noqa: F401


def _store_bytes() -> int | None:
    """The size of Ray's object store under a limit on address space. None leaves it to Ray.

    Every process maps the whole store. Ray sizes it by the machine's memory, and waits for ever for workers
    that cannot start.
    """
    if sys.platform == "win32":
        return None
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit == resource.RLIM_INFINITY:
        return None
    if limit < _LEAST_ADDRESS_SPACE:
        raise SmartCalError(
            f"A build needs {_LEAST_ADDRESS_SPACE / 1e9:g} GB of address space, and this process may have "
            f"{limit / 1e9:.1f} GB. {_RAISE_IT}"
        )
    return min(limit // 8, _MOST_LIMITED_STORE)


def _join(stack: ExitStack, address: str) -> None:
    if address != "auto":
        host, _, port = address.rpartition(":")
        if "/" in address or not (host and port.isdecimal() and int(port) < 2**16):
            raise InputError(
                "Ray's address is HOST:PORT of the head (often port 6379), or auto. From outside the "
                "cluster, use `ray job submit -- smartcal build ...`."
            )
        try:  # Ray itself would keep trying for minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        except OSError as error:
            raise SmartCalError(f"No Ray cluster answers at {address}: {error}") from error
    import ray

    stack.callback(ray.shutdown)
    try:
        ray.init(address, **_QUIET)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        raise SmartCalError(f"Cannot join the Ray cluster at {address}: {error}") from error


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

"""Starts and ends a build, and keeps its row in the knowledge base true."""

import platform
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib import metadata
from pathlib import Path

from smartcal.errors import InputError
from smartcal_kb import Store
from smartcal_kb.errors import KnowledgeBaseError, NotFoundError, UnavailableError
from smartcal_workers.build._cluster import connect_ray, is_cluster
from smartcal_workers.build._plan import DatasetPlan, Planner
from smartcal_workers.build._progress import BuildSummary, Progress
from smartcal_workers.build._recipe import Recipe
from smartcal_workers.build._result_batch import ResultBatch
from smartcal_workers.build._writers import Writers

_OUTAGE_SECONDS = 3600
# The view `builds` calls a build lost after three of these.
_HEARTBEAT_SECONDS = 10
# Where `ray job submit --working-dir` unpacks its upload and starts the job.
_JOB_FOLDER = "/runtime_resources/working_dir_files/"
_PACKAGES = ("smartcal-platform", "numpy", "scipy", "scikit-learn", "xgboost", "xgboost-cpu", "ray", "torch")


def plan_build(recipe: Recipe, kb: str | Path | None = None) -> Iterator[DatasetPlan]:
    """What `run_build` would do, a data set at a time. Nothing is written or started."""
    sources = recipe.find_sources()
    with ExitStack() as stack:
        store = None
        with suppress(NotFoundError):  # everything is still to do
            store = stack.enter_context(Store(kb, create=False))
        yield from map(Planner(recipe, store).plan, sources)


def run_build(
    recipe: Recipe,
    kb: str | Path | None = None,
    *,
    address: str | None = None,
    cpus: int | None = None,
    writers: int | None = None,
    show_progress: bool = False,
) -> BuildSummary:
    """Compute and store whatever of a recipe the knowledge base lacks.

    Ray is started only if there is work. Finished work is kept when the call is interrupted.

    Parameters
    ----------
    recipe : Recipe
    kb : str or Path, default=None
        The knowledge base, as `smartcal_kb.Store` takes it.
    address : str, default=None
        A Ray cluster, as ``HOST:PORT`` or ``auto``. None is an embedded Ray. Either is ignored if this
        process is connected to Ray already.
    cpus : int, default=None
        The embedded Ray's workers. None is one for each core.
    writers : int, default=None
        The most Ray tasks that write to PostgreSQL at once. With 0, the driver alone writes. None is 0
        while the cluster has at most 8 CPUs, and then 16.
    show_progress : bool, default=False
        Whether to print progress and warnings on standard error.

    Returns
    -------
    BuildSummary

    Examples
    --------
    >>> run_build(Recipe(sources=["sklearn:iris"]), "demo.db").tasks  # doctest: +SKIP
    10
    """
    if writers is not None and writers < 0:
        raise InputError(f"writers must be 0 or more, not {writers}.")
    if is_cluster(address) and not kb:
        raise InputError(
            "On a cluster, give --kb or set SMARTCAL_KB: the default SQLite file would be lost with the job."
        )
    sources = recipe.find_sources()
    with Store(kb, patience=_OUTAGE_SECONDS) as store, Progress(len(sources), show_progress) as progress:
        if _JOB_FOLDER in store.label:
            raise InputError(
                f"{store.label} is in Ray's temporary copy of the working folder, and would be lost with it. "
                "Give --kb a PostgreSQL URL, or an absolute path on the head."
            )
        build = store.start_build(recipe.model_dump(mode="json"), _versions())
        with _heartbeat(store, build), closing(Writers(store, build)) as committer:
            try:
                planner, unread = Planner(recipe, store), iter(sources)
                if first := _first_with_work(map(planner.plan, unread), committer, progress):
                    with connect_ray(address, cpus=cpus):
                        from smartcal_workers.build._driver import Driver

                        Driver(planner, store, committer, progress).run(first, unread, build, writers)
                committer.flush()
            except UnavailableError:
                raise
            except BaseException as error:
                store.patience = 0  # whoever stops a build does not want to wait out an outage
                try:
                    committer.rescue()
                finally:
                    store.finish_build(build, "failed" if isinstance(error, Exception) else "stopped")
                raise
        store.finish_build(build)
    return progress.summary


def _first_with_work(
    plans: Iterator[DatasetPlan], writers: Writers, progress: Progress
) -> DatasetPlan | None:
    for plan in plans:
        if plan.missing or plan.stale:
            return plan
        writers.add(ResultBatch.of([plan.record()]))
        writers.advance()
        progress.planned(plan)
        if not plan.error:
            progress.refresh()
    return None


@contextmanager
def _heartbeat(store: Store, build: str) -> Iterator[None]:
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(_HEARTBEAT_SECONDS):
            with suppress(KnowledgeBaseError):  # the writers meet the same fault, and report it
                store.renew_build(build)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _versions() -> dict[str, str]:
    found = {name: d.version for name in _PACKAGES for d in metadata.distributions(name=name)}
    return {"python": platform.python_version(), **found}

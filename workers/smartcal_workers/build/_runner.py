"""Starts and ends a build, and keeps its row in the knowledge base true."""

import os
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

    Notes
    -----
    **Several builds.** To share one embedded Ray between builds, wrap them in `connect_ray`. Enter it before
    anything imports ``ray``.

    **Input that is refused.** A table whose only features look like class probabilities becomes a failure
    that points to ``smartcal kb add``. It only gives a warning if the recipe names classifiers, or if the
    table has one or two other columns, such as an id. Saved predictions whose labels are reversed, or in
    another class order, become a failure. Other doubts about them are warnings. A Ray job refuses a SQLite
    file inside its working folder, of which it has only a temporary copy. A node with another version of
    SmartCal ends the build with an error that names the node.

    **What runs where.** A worker reads a file if it sees one of the same size and time at the same path. The
    driver reads the other files, all of OpenML's data sets, and the first data set that has work. One Ray
    task trains one classifier, or all heads of a backbone, or up to ten classifiers of a small table. It also
    scores the calibrators if the task is small, while a large task is scored in several Ray tasks. At most
    four Ray tasks for each CPU are in flight. Data sets are read as they are needed, so the driver's memory
    does not grow with their number. A rerun also brings older meta-features up to date.

    **Writers.** Results are committed in batches of 5,000 evaluations or 64 MiB, or every two seconds if
    there are fewer. In PostgreSQL each batch is a Ray task with a connection of its own, and the driver has
    up to four more connections. If a writer dies, its batch is rolled back and written again. The driver is
    the only writer in these cases:

    - The database is SQLite, or ``writers`` is 0.
    - The cluster has at most 8 CPUs, so that a writer would take too large a share, and ``writers`` is None.
    - The URL names ``localhost`` or a socket, and the cluster has several nodes when the build starts.
    - A writer cannot reach the database, finds another database there, dies, or takes over 20 seconds (more
      for a large batch). Another is tried after a pause that grows to a minute. The build warns if none has
      ever succeeded.

    **GPUs.** Text and image classifiers move to CPUs when the last GPU node goes. They also move when other
    users hold all GPUs for longer than the waiting work's training time limits plus five minutes. If torch
    cannot use a GPU that Ray granted, the classifier trains on the CPU and the build warns.

    **Faults.** Work that passes its time limit is interrupted. Compiled code that ignores the interruption
    loses its worker 30 seconds later, as in a crash. After two crashes, each part of a Ray task runs alone,
    and a part that crashes three times becomes a failure. If the cluster has no CPUs, the build waits for 15
    minutes and then fails. Under ``ulimit -v``, the embedded Ray gets a smaller object store. If that limit
    is under 8 GB, or no worker can start, the build stops and says so. A build whose driver was killed shows
    as ``lost`` in the view ``builds`` after 30 seconds.

    Examples
    --------
    >>> run_build(Recipe(sources=["sklearn:iris"]), "demo.db").tasks  # doctest: +SKIP
    10
    """
    if writers is not None and writers < 0:
        raise InputError(f"writers must be 0 or more, not {writers}.")
    if is_cluster(address) and not (kb or os.environ.get("SMARTCAL_KB")):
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

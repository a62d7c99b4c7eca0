"""The driver's loop: plan a data set, keep Ray busy with its jobs, write what comes back."""

import platform
import queue
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from importlib import metadata
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from smartcal.errors import InputError
from smartcal_kb import Store, TaskKey, TaskRecord
from smartcal_kb.errors import NotFoundError, UnavailableError
from smartcal_workers.build._cluster import connect_ray, is_cluster
from smartcal_workers.build._plan import DatasetPlan, plan_dataset
from smartcal_workers.build._progress import BuildSummary, Progress
from smartcal_workers.build._recipe import Recipe
from smartcal_workers.build._writer import BatchWriter
from smartcal_workers.jobs import Arrays

if TYPE_CHECKING:
    from smartcal_workers.build._scheduler import Scheduler, Work

_OUTAGE_SECONDS = 3600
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
        for source in sources:
            yield plan_dataset(source, recipe, store)


def run_build(
    recipe: Recipe,
    kb: str | Path | None = None,
    *,
    address: str | None = None,
    cpus: int | None = None,
    show_progress: bool = False,
) -> BuildSummary:
    """Compute and store whatever of ``recipe`` the knowledge base ``kb`` lacks.

    Ray is the one that this process is connected to, or the cluster at ``address``, or an embedded one with
    ``cpus`` workers. It is started only if there is work. Finished work is kept when the call is interrupted.
    """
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
        driver = _Driver(recipe, store, BatchWriter(store, build), progress)
        try:
            driver.run((plan_dataset(source, recipe, store) for source in sources), address, cpus)
        except UnavailableError:
            raise
        except BaseException as error:
            store.patience = 0  # whoever stops a build does not want to wait out an outage
            driver.writer.flush()
            store.finish_build(build, "failed" if isinstance(error, Exception) else "stopped")
            raise
        store.finish_build(build)
    return progress.summary


def _versions() -> dict[str, str]:
    found = {name: d.version for name in _PACKAGES for d in metadata.distributions(name=name)}
    return {"python": platform.python_version(), **found}


class _Driver:
    def __init__(self, recipe: Recipe, store: Store, writer: BatchWriter, progress: Progress) -> None:
        self.recipe, self.store, self.writer, self.progress = recipe, store, writer, progress

    def run(self, plans: Iterator[DatasetPlan], address: str | None, cpus: int | None) -> None:
        for plan in plans:
            if plan.missing:
                with connect_ray(address, cpus=cpus), closing(_ReadAhead(chain([plan], plans))) as ahead:
                    self._compute(ahead)
                return
            self._announce(plan)
            self.writer.flush_if_due()
            if not plan.error:
                self.progress.refresh()
        self.writer.flush()

    def _compute(self, plans: "_ReadAhead") -> None:
        from smartcal_workers.build._scheduler import Scheduler

        scheduler = Scheduler()
        unsent: Iterator[Work] = iter(())
        try:
            while True:
                while scheduler.has_room:
                    if work := next(unsent, None):
                        scheduler.add(work)
                    elif plan := plans.take(timeout=0.5 if scheduler.is_idle else 0):
                        self._announce(plan)
                        unsent = self._work(plan, scheduler)
                    else:
                        break
                if plans.exhausted and scheduler.is_idle:
                    break
                for work, records in scheduler.collect(timeout=0.1 if scheduler.has_room else 0.5):
                    self._accept(work, records, scheduler)
                self.writer.flush_if_due()
                self.progress.refresh()
        except (KeyboardInterrupt, SystemExit):
            # Written before Ray shuts down, since `ray job stop` allows only a few seconds.
            self.store.patience = 0
            for _, records in scheduler.finished():
                self.writer.add(records)
            self.writer.flush()
            raise
        finally:
            scheduler.cancel()
        self.writer.flush()

    def _announce(self, plan: DatasetPlan) -> None:
        self.writer.add([plan.record()])
        self.progress.planned(plan)

    def _work(self, plan: DatasetPlan, scheduler: "Scheduler") -> Iterator["Work"]:
        """A plan's first jobs, made one by one so that stored predictions are read only when needed."""
        from smartcal_workers.build._scheduler import Work

        shared = None
        for job, stored in plan.train_jobs(self.recipe):
            if stored is None and shared is None:
                shared = scheduler.share(plan.dataset)
            yield Work(job, self.store.predictions(stored) if stored else shared, plan)
        for key in plan.missing:
            if key in plan.stored:
                yield from self._evaluations(plan, key, self.store.predictions(key), scheduler)

    def _evaluations(
        self, plan: DatasetPlan, key: TaskKey, predictions: bytes | Arrays, scheduler: "Scheduler"
    ) -> list["Work"]:
        from smartcal_workers.build._scheduler import Work

        jobs = plan.evaluate_jobs(key, self.recipe)
        data = scheduler.share(predictions) if len(jobs) > 1 else predictions
        return [Work(job, data, plan) for job in jobs]

    def _accept(self, work: "Work", records: list, scheduler: "Scheduler") -> None:
        self.writer.add(records)
        for record in records:
            self.progress.finished(work.plan, record)
            if isinstance(record, TaskRecord) and record.predictions:
                for follower in self._evaluations(work.plan, record.key, record.predictions, scheduler):
                    scheduler.add(follower)


class _ReadAhead:
    """Plans the next data set in a thread, so that a slow download holds up neither Ray nor the writer."""

    def __init__(self, plans: Iterator[DatasetPlan]) -> None:
        self.exhausted = False
        self._closed = threading.Event()
        self._queue: queue.Queue[DatasetPlan | Exception | None] = queue.Queue(maxsize=1)
        threading.Thread(target=self._fill, args=(plans,), daemon=True).start()

    def _fill(self, plans: Iterator[DatasetPlan]) -> None:
        try:
            for plan in chain(plans, [None]):
                self._queue.put(plan)
                if self._closed.is_set():
                    return
        except Exception as error:  # noqa: BLE001 - raised again by take()
            self._queue.put(error)

    def take(self, timeout: float) -> DatasetPlan | None:
        if self.exhausted:
            return None
        try:
            item = self._queue.get(timeout=timeout)
        except queue.Empty:
            return None
        if isinstance(item, Exception):
            raise item
        self.exhausted = item is None
        return item

    def close(self) -> None:
        self._closed.set()
        with suppress(queue.Empty):
            self._queue.get_nowait()

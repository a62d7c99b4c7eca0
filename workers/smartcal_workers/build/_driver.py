"""The driver's loop: keep Ray busy with each data set's jobs, and pass what comes back to the writers.

Import this module only once Ray is connected.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

import ray

from smartcal_kb import Store, TaskKey
from smartcal_workers.build._plan import DatasetPlan, Planner
from smartcal_workers.build._progress import Progress
from smartcal_workers.build._reading import ReadAhead
from smartcal_workers.build._remote import on_one_machine
from smartcal_workers.build._result_batch import ResultBatch
from smartcal_workers.build._scheduler import Scheduler, Work
from smartcal_workers.build._write_tasks import WriteTasks
from smartcal_workers.build._writers import Ticket, Writers
from smartcal_workers.jobs import FeatureJob
from smartcal_workers.sources import Source

_WRITERS = 16
# A write task holds a CPU while it waits for the database. With so few, the driver's thread costs less.
_FEW_CPUS = 8


class _Owner(NamedTuple):
    """A job's plan, and the rows that must be in the database before its own."""

    plan: DatasetPlan
    after: Ticket


class Driver:
    def __init__(self, planner: Planner, store: Store, writers: Writers, progress: Progress) -> None:
        self._planner, self._store, self._writers, self._progress = planner, store, writers, progress
        self._recipe = planner.recipe
        self._scheduler = Scheduler(ResultBatch.of)
        self._gpu_fallback_reported = False
        self._reserve: WriteTasks | None = None

    def run(self, first: DatasetPlan, others: Iterable[Source], build: str, most_writers: int | None) -> None:
        writers = self._writers
        self._store.add_settings(self._planner.settings)
        if most_writers != 0 and (url := self._store.url_for_workers(same_machine=on_one_machine())):
            self._reserve = WriteTasks(url, build, most_writers or _WRITERS, self._progress.warn)
            if most_writers:
                writers.tasks = self._reserve
        try:
            with closing(ReadAhead(others, self._planner)) as plans:
                self._loop(self._start(first), plans)
            writers.flush()
        except (KeyboardInterrupt, SystemExit):
            # Written before Ray shuts down, since `ray job stop` allows only a few seconds.
            self._store.patience = 0
            for work, batch in self._scheduler.finished():
                writers.add(batch, work.owner.after)
            writers.rescue()
            raise
        finally:
            self._scheduler.cancel()
            if writers.tasks:
                writers.tasks.cancel()
                writers.tasks = None

    def _loop(self, unsent: Iterator[Work], plans: ReadAhead) -> None:
        scheduler, writers = self._scheduler, self._writers
        while True:
            if scheduler.cpus > _FEW_CPUS:
                writers.tasks = self._reserve
            plans.advance(scheduler.cpus)
            while scheduler.has_room and writers.has_room:
                if work := next(unsent, None):
                    scheduler.add(work)
                elif plan := plans.take(timeout=0.5 if scheduler.is_idle else 0):
                    unsent = self._start(plan)
                elif plans.exhausted and scheduler.is_idle:
                    return
                else:
                    break
            if scheduler.is_idle and not writers.has_room:
                writers.wait(0.5)
            for work, batch in scheduler.collect(timeout=0.1 if scheduler.has_room else 0.5):
                self._accept(work, batch)
            writers.advance()
            self._progress.refresh()

    def _start(self, plan: DatasetPlan) -> Iterator[Work]:
        self._progress.planned(plan)
        return self._first_jobs(_Owner(plan, self._writers.add(ResultBatch.of([plan.record()]))))

    def _first_jobs(self, owner: _Owner) -> Iterator[Work]:
        """Made one by one, so that stored predictions are read only when they are needed."""
        plan, shared, cuts = owner.plan, None, {}
        for job, stored in plan.train_jobs(self._recipe):
            if stored:
                cuts[stored] = job
            else:
                shared = ray.put(plan.dataset) if shared is None else shared
                yield Work(job, shared, owner)
        stale = set(plan.stale)
        wanted = [*cuts, *plan.stale, *(key for key in plan.missing if key in plan.stored)]
        for key, predictions in self._store.packed_predictions(wanted) if wanted else ():
            if key in cuts:
                yield Work(cuts[key], predictions, owner)
            if key in stale:
                yield Work(FeatureJob(key, self._recipe.training_time_limit), predictions, owner)
            if key in plan.missing:
                yield from self._evaluations(owner, key, predictions)

    def _evaluations(self, owner: _Owner, key: TaskKey, predictions: bytes) -> list[Work]:
        jobs = owner.plan.evaluate_jobs(key, self._recipe)
        data = ray.put(predictions) if len(jobs) > 1 else predictions
        return [Work(job, data, owner) for job in jobs]

    def _accept(self, work: Work, batch: ResultBatch) -> None:
        plan, after = work.owner
        owner = _Owner(plan, self._writers.add(batch, after))
        self._progress.finished(plan, batch)
        for task in batch.tasks:
            if task.predictions and task.key not in batch.evaluated:
                for follower in self._evaluations(owner, task.key, task.predictions):
                    self._scheduler.add(follower)
            if work.on_gpu and task.device == "cpu" and not (task.error or self._gpu_fallback_reported):
                self._gpu_fallback_reported = True
                self._progress.warn(
                    f"The node {task.node} was granted a GPU, but torch cannot use it there and trains on "
                    "the CPU. Check its driver, and that its torch is a CUDA build."
                )

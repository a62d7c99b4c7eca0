"""Works out, one data set at a time, what the knowledge base lacks and which jobs would supply it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, product

import numpy as np

from smartcal.calibrators import Setting
from smartcal.errors import SmartCalError
from smartcal.meta import FEATURE_VERSION
from smartcal.records import role_change, setting_key, settings_to_score
from smartcal.serialisation import stable_seed
from smartcal_kb import DatasetRecord, Store, TaskKey, TaskRecord
from smartcal_workers.build._recipe import Recipe
from smartcal_workers.build._screening import screen
from smartcal_workers.classifiers import (
    CLEAN,
    default_classifiers,
    parse_classifier,
    parse_variant,
    split_rows,
)
from smartcal_workers.jobs import EvaluateJob, TrainJob, describe
from smartcal_workers.sources import Dataset, Source, load_dataset

_FEWEST_CALIBRATION_ROWS = 50
# Rows × classes × settings in one job: seconds of work, so overhead is slight and little is lost with it.
_CELLS_PER_JOB = 2_000_000
# Rows × (features + classes) × classifiers in one job, likewise.
_TRAINING_CELLS_PER_JOB = 30_000
_MOST_CLASSIFIERS_PER_JOB = 10


@dataclass(eq=False)
class DatasetPlan:
    """One data set's share of a build.

    Attributes
    ----------
    dataset : Dataset or None
        None if the source could not be read, in which case ``error`` says why.
    missing : dict
        The settings still to be evaluated, by task.
    stored : set
        The tasks whose predictions the knowledge base holds.
    stale : list
        Those of them whose meta-features are of an older version.
    done, failed : int
        The evaluations that earlier builds finished, and that they failed at and this one leaves alone.
    notes : list of str
        What the user should know of it, though the build goes on.
    """

    source: Source
    dataset: Dataset | None = None
    error: str | None = None
    tasks: list[TaskKey] = field(default_factory=list)
    missing: dict[TaskKey, list[Setting]] = field(default_factory=dict)
    stored: set[TaskKey] = field(default_factory=set)
    done: int = 0
    failed: int = 0
    stale: list[TaskKey] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def n_missing(self) -> int:
        return sum(map(len, self.missing.values()))

    def record(self) -> DatasetRecord | TaskRecord:
        """The data set's row, or its failure to load."""
        source, dataset = self.source, self.dataset
        if dataset is None:
            return TaskRecord(TaskKey(source.name, "", "", 0, CLEAN, 0), error=self.error)
        is_openml = source.location.startswith("openml:")
        return DatasetRecord(
            source.name,
            dataset.content_hash,
            family=source.family,
            role=source.role,
            modality=dataset.modality,
            n_rows=len(dataset.y),
            n_features=dataset.inputs.shape[1] if dataset.modality == "tabular" else None,
            n_classes=len(dataset.classes),
            origin=source.origin,
            source=source.source,
            licence=source.licence,
            openml_id=int(source.location.removeprefix("openml:")) if is_openml else None,
            fingerprint=dataset.fingerprint,
        )

    def train_jobs(self, recipe: Recipe) -> Iterator[tuple[TrainJob, TaskKey | None]]:
        """Jobs for the tasks without predictions, each with any stored task that spares it training."""
        runs: dict[tuple, list[TaskKey]] = {}
        for key in self.missing:
            if key not in self.stored:
                runs.setdefault(key[:-1], []).append(key)
        largest = {key[:-1]: key for key in sorted(self.stored)}
        groups: dict[object, list[tuple[TaskKey, ...]]] = {}
        for run, keys in runs.items():
            if run in largest and largest[run] > max(keys):
                yield self._train_job([tuple(keys)], recipe, from_stored=True), largest[run]
            else:
                name, seed = keys[0].classifier, keys[0].seed
                groups.setdefault(parse_classifier(name).backbone or (name, seed), []).append(tuple(keys))
        for group in self._merged(groups.values()):
            yield self._train_job(group, recipe, from_stored=False), None

    def _merged(self, groups: Iterable[list[tuple[TaskKey, ...]]]) -> list[list[tuple[TaskKey, ...]]]:
        """A small table's classifiers share jobs, since each Ray task costs the driver the same."""
        dataset, separate = self.dataset, list(groups)
        if dataset is None or dataset.modality != "tabular":
            return separate
        cells = dataset.inputs.size + len(dataset.y) * len(dataset.classes)
        size = min(max(1, _TRAINING_CELLS_PER_JOB // cells), _MOST_CLASSIFIERS_PER_JOB)
        return [list(chain(*separate[start : start + size])) for start in range(0, len(separate), size)]

    def _train_job(self, runs: list[tuple[TaskKey, ...]], recipe: Recipe, *, from_stored: bool) -> TrainJob:
        """It also scores the smallest tasks, up to one job's worth, unless it would hold a GPU meanwhile."""
        assert self.dataset is not None
        job = TrainJob(tuple(runs), recipe.training_time_limit, from_stored=from_stored)
        then: list[EvaluateJob] = []
        cells = 0
        for key in [] if job.needs_torch else sorted(chain(*runs), key=lambda key: key.n_calibration):
            cells += key.n_calibration * len(self.dataset.classes) * len(self.missing[key])
            if cells <= _CELLS_PER_JOB:
                then += self.evaluate_jobs(key, recipe)
        return replace(job, then=tuple(then))

    def evaluate_jobs(self, key: TaskKey, recipe: Recipe) -> list[EvaluateJob]:
        assert self.dataset is not None
        settings = self.missing[key]
        size = max(1, _CELLS_PER_JOB // (key.n_calibration * len(self.dataset.classes)))
        return [
            EvaluateJob(key, tuple(settings[start : start + size]), recipe.folds, recipe.time_limit)
            for start in range(0, len(settings), size)
        ]


def read_source(source: Source, recipe: Recipe) -> DatasetPlan:
    """The costly half of planning, which needs no database: the data set and all its tasks."""
    try:
        dataset = load_dataset(
            source,
            max_rows=recipe.max_rows,
            image_size=recipe.image_size,
            skip_incomplete=recipe.skip_incomplete,
        )
        notes = screen(dataset, classifiers_named=recipe.classifiers is not None)
    except Exception as error:  # noqa: BLE001 - it becomes a row, and the build goes on
        return DatasetPlan(source, error=str(error) if isinstance(error, SmartCalError) else describe(error))
    return DatasetPlan(
        dataset.source, dataset, tasks=list(dict.fromkeys(_tasks(dataset, recipe))), notes=notes
    )


class Planner:
    """Compares data sets' tasks with what a knowledge base holds; with no store, all is still to do."""

    def __init__(self, recipe: Recipe, store: Store | None) -> None:
        self.recipe, self._store = recipe, store
        self.settings = {setting_key(s): s for s in settings_to_score(recipe.calibrators, blend=recipe.blend)}
        self._roles = store.roles() if store else {}

    def plan(self, source: Source) -> DatasetPlan:
        return self.compare(read_source(source, self.recipe))

    def compare(self, plan: DatasetPlan) -> DatasetPlan:
        """Complete a plan from `read_source`."""
        if (dataset := plan.dataset) is None:
            return plan
        settings, retry = self.settings, self.recipe.retry_failed
        known = self._store.progress(dataset.name, dataset.content_hash) if self._store else {}
        plan.stored = {key for key, progress in known.items() if progress.has_predictions}
        plan.stale = sorted(key for key in plan.stored if known[key].feature_version < FEATURE_VERSION)
        for key in plan.tasks:
            if (progress := known.get(key)) is None:
                plan.missing[key] = list(settings.values())
                continue
            undone = [name for name in settings if name not in progress.done]
            wanted = [name for name in undone if retry or not (progress.error or name in progress.failed)]
            plan.done += len(settings) - len(undone)
            plan.failed += len(undone) - len(wanted)
            if wanted:
                plan.missing[key] = [settings[name] for name in wanted]
        stored_role = self._roles.get((dataset.name, dataset.content_hash))
        if note := role_change(dataset.name, stored_role, plan.source.role):
            plan.notes.append(note)
        return plan


def _tasks(dataset: Dataset, recipe: Recipe) -> Iterator[TaskKey]:
    modality = dataset.modality
    names = default_classifiers(modality)
    if recipe.classifiers and modality != "predictions":
        names = tuple(name for name in recipe.classifiers if parse_classifier(name).modality == modality)
    variants = [v.name for v in map(parse_variant, recipe.variants) if v.suits(modality)] or [CLEAN]
    rows = len(split_rows(dataset, 0).calibration)  # the same for every seed
    for run in product(names, recipe.seeds, variants):
        yield TaskKey(dataset.name, dataset.content_hash, *run, rows)
        yield from (
            TaskKey(dataset.name, dataset.content_hash, *run, n) for n in recipe.calibration_sizes if n < rows
        )
        if recipe.small_calibration and rows > 1.2 * _FEWEST_CALIBRATION_ROWS:
            yield TaskKey(dataset.name, dataset.content_hash, *run, _fewer_rows(rows, dataset.name, *run))


def _fewer_rows(rows: int, *natural_key: object) -> int:
    """A number from 50 to half of ``rows``, uniform on a log scale."""
    share = np.random.default_rng(stable_seed("small calibration", *natural_key)).random()
    return round(_FEWEST_CALIBRATION_ROWS * max(1, rows / 2 / _FEWEST_CALIBRATION_ROWS) ** share)

"""What a Ray worker does: it computes records and returns them, and never touches the database."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import numpy as np

from smartcal.grid import Setting, TaskScores, score_grid, task_features
from smartcal.serialisation import stable_seed
from smartcal_kb import EvaluationRecord, SettingKey, TaskKey, TaskRecord, pack_arrays, unpack_arrays
from smartcal_workers.classifiers import Trainer, parse_classifier
from smartcal_workers.sources import Dataset
from smartcal_workers.time_limit import TimeLimitExceeded, time_limit

Arrays = dict[str, np.ndarray]


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def setting_key(setting: Setting) -> SettingKey:
    return SettingKey(setting.calibrator, setting.version, setting.params_json)


def _unpacked(stored: bytes | Arrays) -> TaskScores:
    arrays = dict(unpack_arrays(stored) if isinstance(stored, bytes) else stored)
    return TaskScores(input_kind=str(arrays.pop("input_kind")), **arrays)


@dataclass(frozen=True)
class TrainJob:
    """Makes the predictions and meta-features of tasks that share a classifier or a backbone.

    Each of ``runs`` lists tasks that differ only in their number of calibration rows.
    """

    runs: tuple[tuple[TaskKey, ...], ...]
    seconds: float

    @property
    def needs_torch(self) -> bool:
        return parse_classifier(self.runs[0][0].classifier).needs_torch

    def run(self, data: Dataset | Arrays, node: str, gpu: bool) -> list[TaskRecord]:
        """``data`` is the data set, or the stored predictions of a task to take fewer rows from."""
        trainer = Trainer(data, gpu=gpu) if isinstance(data, Dataset) else None
        records = []
        for keys in self.runs:
            start = time.perf_counter()
            try:
                with time_limit(self.seconds):
                    if trainer is None:
                        assert isinstance(data, dict)
                        predictions = _unpacked(data)
                    else:
                        predictions = trainer.predict(keys[0].classifier, keys[0].seed, keys[0].variant)
                    made = [_task_record(key, predictions) for key in keys]
            except (Exception, TimeLimitExceeded) as error:  # noqa: BLE001 - it becomes a row
                made = [TaskRecord(key, error=describe(error)) for key in keys]
            seconds = (time.perf_counter() - start) / len(keys)
            device = trainer.device if trainer else "cpu"
            records += [replace(record, seconds=seconds, node=node, device=device) for record in made]
        return records

    def split(self) -> list["TrainJob"]:
        return [replace(self, runs=(keys,)) for keys in self.runs]

    def failed(self, error: str) -> list[TaskRecord]:
        return [TaskRecord(key, error=error) for keys in self.runs for key in keys]


def _task_record(key: TaskKey, scores: TaskScores) -> TaskRecord:
    n = key.n_calibration
    scores = replace(
        scores,
        calibration_scores=scores.calibration_scores[:n],
        calibration_labels=scores.calibration_labels[:n],
    )
    n_test, n_classes = scores.test_scores.shape
    packed = pack_arrays({field.name: getattr(scores, field.name) for field in fields(scores)})
    return TaskRecord(key, n_classes, n_test, task_features(scores), packed)


@dataclass(frozen=True)
class EvaluateJob:
    """Scores settings on one task's predictions."""

    task: TaskKey
    settings: tuple[Setting, ...]
    folds: int
    seconds: float

    needs_torch = False

    def run(self, data: bytes | Arrays, node: str, gpu: bool) -> list[EvaluationRecord]:
        return [replace(record, node=node) for record in self._evaluate(_unpacked(data))]

    def _evaluate(self, scores: TaskScores) -> Iterator[EvaluationRecord]:
        seed = stable_seed("folds", self.task.dataset, *self.task[2:])
        evaluations = score_grid(scores, self.settings, folds=self.folds, seed=seed)
        for position, setting in enumerate(self.settings):
            key = setting_key(setting)
            try:
                with time_limit(self.seconds):
                    done = next(evaluations)
            except TimeLimitExceeded as error:
                yield EvaluationRecord(self.task, key, error=describe(error), seconds=self.seconds)
                evaluations = score_grid(scores, self.settings[position + 1 :], folds=self.folds, seed=seed)
            else:
                yield EvaluationRecord(self.task, key, done.scores, done.error, done.skipped, done.seconds)

    def split(self) -> list["EvaluateJob"]:
        return [replace(self, settings=(setting,)) for setting in self.settings]

    def failed(self, error: str) -> list[EvaluationRecord]:
        return [EvaluationRecord(self.task, setting_key(setting), error=error) for setting in self.settings]


Job = TrainJob | EvaluateJob

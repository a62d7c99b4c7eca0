"""What a Ray worker does: it computes records and returns them, and never touches the database."""

import time
from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np

from smartcal.grid import Evaluation, Setting, TaskScores, score_grid, task_features
from smartcal.serialisation import stable_seed
from smartcal_kb import EvaluationRecord, SettingKey, TaskKey, TaskRecord, pack_arrays, unpack_arrays
from smartcal_workers.classifiers import Trainer, parse_classifier
from smartcal_workers.sources import Dataset
from smartcal_workers.time_limit import TimeLimit, TimeLimitExceeded

Arrays = dict[str, np.ndarray]


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def setting_key(setting: Setting) -> SettingKey:
    return SettingKey(setting.calibrator, setting.version, setting.params_json)


def unpack_scores(stored: bytes | Arrays) -> TaskScores:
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
        source = Trainer(data, gpu=gpu) if isinstance(data, Dataset) else unpack_scores(data)
        records = []
        with TimeLimit(self.seconds) as limit:
            for keys in self.runs:
                start = time.perf_counter()
                try:
                    with limit.step():
                        made = _task_records(keys, source)
                except (Exception, TimeLimitExceeded) as error:  # noqa: BLE001 - it becomes a row
                    made = [TaskRecord(key, error=describe(error)) for key in keys]
                seconds = (time.perf_counter() - start) / len(keys)
                device = source.device if isinstance(source, Trainer) else "cpu"
                records += [replace(record, seconds=seconds, node=node, device=device) for record in made]
        return records

    def split(self) -> list["TrainJob"]:
        return [replace(self, runs=(keys,)) for keys in self.runs]

    def failed(self, error: str) -> list[TaskRecord]:
        return [TaskRecord(key, error=error) for keys in self.runs for key in keys]


def _task_records(keys: tuple[TaskKey, ...], source: Trainer | TaskScores) -> list[TaskRecord]:
    if isinstance(source, Trainer):
        source = source.predict(keys[0].classifier, keys[0].seed, keys[0].variant)
    return [_task_record(key, source) for key in keys]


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
        seed = stable_seed("folds", self.task.dataset, *self.task[2:])
        score = partial(score_grid, unpack_scores(data), folds=self.folds, seed=seed)
        evaluations, records = score(self.settings), []
        with TimeLimit(self.seconds) as limit:
            for position, setting in enumerate(self.settings):
                try:
                    with limit.step():
                        done = next(evaluations)
                except TimeLimitExceeded as error:
                    done = Evaluation(setting, seconds=self.seconds, error=describe(error))
                    evaluations = score(self.settings[position + 1 :])
                outcome = done.scores, done.error, done.skipped, done.seconds
                records.append(EvaluationRecord(self.task, setting_key(setting), *outcome, node))
        return records

    def split(self) -> list["EvaluateJob"]:
        return [replace(self, settings=(setting,)) for setting in self.settings]

    def failed(self, error: str) -> list[EvaluationRecord]:
        return [EvaluationRecord(self.task, setting_key(setting), error=error) for setting in self.settings]


Job = TrainJob | EvaluateJob

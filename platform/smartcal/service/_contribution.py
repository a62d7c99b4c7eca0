"""Turns a caller's scores and labels into a task of the knowledge base."""

import hashlib
import socket

import numpy as np

from smartcal.errors import InputError
from smartcal.grid import TaskScores, grid_settings, score_grid, task_features
from smartcal.inputs import Array, Sample, assign_folds
from smartcal.service._messages import TuneRequest
from smartcal_kb import DatasetRecord, EvaluationRecord, Record, SettingKey, TaskKey, TaskRecord, pack_arrays

_MIN_ROWS = 20


def calibration_half(sample: Sample) -> Array:
    """Which rows calibrate; the others test. Refuses what would not make a sound task."""
    if (sample.weight != 1).any():
        raise InputError("The knowledge base holds no weights: leave out sample_weight or contribute_as.")
    half = assign_folds(sample, 2, seed=0) == 0
    if min(half.sum(), (~half).sum()) < _MIN_ROWS:
        raise InputError(
            f"A contribution must split into halves of at least {_MIN_ROWS} rows, keeping groups whole."
        )
    return half


def contributed_records(name: str, request: TuneRequest, sample: Sample) -> list[Record]:
    scores, y, half = np.asarray(request.scores), sample.y, calibration_half(sample)
    arrays = {
        "calibration_scores": scores[half],
        "calibration_labels": y[half],
        "test_scores": scores[~half],
        "test_labels": y[~half],
    }
    task = TaskScores(**arrays, input_kind=request.input_kind)
    digest = hashlib.sha256(request.input_kind.encode())
    for array in (scores, y, half):
        digest.update(array.astype("<f8").tobytes())
    key = TaskKey(name, digest.hexdigest(), request.classifier or "saved", 0, "clean", int(half.sum()))
    node = socket.gethostname()
    packed = pack_arrays({**arrays, "input_kind": request.input_kind})
    records: list[Record] = [
        DatasetRecord(
            *key[:2], modality="predictions", n_rows=len(y), n_classes=sample.n_classes, source="service"
        ),
        TaskRecord(key, sample.n_classes, len(task.test_labels), task_features(task), packed, node=node),
    ]
    for done in score_grid(task, grid_settings()):
        setting = SettingKey(done.setting.calibrator, done.setting.version, done.setting.params_json)
        records.append(
            EvaluationRecord(key, setting, done.scores, done.error, done.skipped, done.seconds, node)
        )
    return records

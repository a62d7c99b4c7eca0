"""Turns scores and labels into the knowledge base's records, for builds, ``kb add`` and the service."""

import hashlib
import shlex
import socket
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace

import numpy as np
from numpy.typing import ArrayLike

from smartcal.doubts import Doubt
from smartcal.errors import InputError
from smartcal.grid import BLEND, Evaluation, Setting, TaskScores, grid_settings, score_grid, task_features
from smartcal.inputs import Array, Sample, assign_folds
from smartcal.meta import FEATURE_VERSION
from smartcal_kb import (
    DatasetRecord,
    EvaluationRecord,
    Record,
    SettingKey,
    TaskKey,
    TaskRecord,
    fingerprint,
    pack_arrays,
    unpack_arrays,
)

_FEWEST_ROWS_IN_A_HALF = 20


def settings_to_score(calibrators: Iterable[str] | None = None, *, blend: bool = False) -> list[Setting]:
    """The grid of these calibrators, or of all, and last SmartCal's own blend if it is wanted."""
    return grid_settings(calibrators) + ([BLEND] if blend else [])


def setting_key(setting: Setting) -> SettingKey:
    return SettingKey(setting.calibrator, setting.version, setting.params_json)


def task_record(key: TaskKey, scores: TaskScores) -> TaskRecord:
    """A task with its predictions and meta-features, on the first ``key.n_calibration`` calibration rows."""
    scores = replace(
        scores,
        calibration_scores=scores.calibration_scores[: key.n_calibration],
        calibration_labels=scores.calibration_labels[: key.n_calibration],
    )
    packed = pack_arrays({field.name: getattr(scores, field.name) for field in fields(scores)})
    return replace(feature_record(key, scores), predictions=packed)


def feature_record(key: TaskKey, scores: TaskScores) -> TaskRecord:
    """A task with its meta-features alone."""
    sizes = scores.samples[0].n_classes, len(scores.test_labels)
    return TaskRecord(key, *sizes, task_features(scores), feature_version=FEATURE_VERSION)


def unpack_scores(stored: bytes | Mapping[str, Array]) -> TaskScores:
    """The predictions of a `task_record`, packed or as the store gives them."""
    arrays = dict(unpack_arrays(stored) if isinstance(stored, bytes) else stored)
    return TaskScores(input_kind=str(arrays.pop("input_kind")), **arrays)


def evaluation_record(key: TaskKey, done: Evaluation, node: str) -> EvaluationRecord:
    outcome = done.scores, done.error, done.skipped, done.seconds
    return EvaluationRecord(key, setting_key(done.setting), *outcome, node)


def contradictions(doubts: Iterable[Doubt]) -> list[Doubt]:
    """The doubts that say that the labels run against the scores. Nothing should be learnt from such rows."""
    return [doubt for doubt in doubts if doubt.kind in ("reversed", "other class order")]


def role_change(name: str, stored: str | None, given: str) -> str | None:
    """What to tell the user when a stored data set is given another role."""
    if stored in (None, given):
        return None
    if given == "benchmark":
        return f"{name} becomes a benchmark. Meta-models that were trained before have learnt from it."
    return (
        f"{name} is stored as a benchmark, and stays one. To learn from it, first run "
        f"`smartcal kb remove {shlex.quote(name)}`."
    )


def calibration_half(sample: Sample) -> Array:
    """Which rows calibrate; the others test. Refuses what would not make a sound task."""
    if (sample.weight != 1).any():
        raise InputError("The knowledge base holds no weights: leave out sample_weight or contribute_as.")
    half = assign_folds(sample, 2, seed=0) == 0
    if min(half.sum(), (~half).sum()) < _FEWEST_ROWS_IN_A_HALF:
        raise InputError(
            f"A task of the knowledge base must split into halves of at least {_FEWEST_ROWS_IN_A_HALF} rows, "
            "keeping groups whole."
        )
    return half


def scored_records(
    name: str,
    sample: Sample,
    scores: ArrayLike,
    input_kind: str,
    *,
    source: str,
    classifier: str | None = None,
    role: str = "knowledge",
    family: str | None = None,
    blend: bool = False,
) -> list[Record]:
    """A data set, its one task, and an evaluation for each setting, in that order.

    ``sample`` is what the input gate made of ``scores``, whose columns are in the order of its classes.
    """
    given, y, half = np.asarray(scores), sample.y, calibration_half(sample)
    task = TaskScores(given[half], y[half], given[~half], y[~half], input_kind)
    digest = hashlib.sha256(input_kind.encode())
    for array in (given, y, half):
        digest.update(array.astype("<f8").tobytes())
    key = TaskKey(name, digest.hexdigest(), classifier or "saved", 0, "clean", int(half.sum()))
    dataset = DatasetRecord(
        name,
        key.content_hash,
        family,
        role,
        modality="predictions",
        n_rows=len(y),
        n_classes=sample.n_classes,
        source=source,
        fingerprint=fingerprint(sample.scores.proba),
    )
    node = socket.gethostname()
    evaluations = score_grid(task, settings_to_score(blend=blend))
    return [
        dataset,
        replace(task_record(key, task), node=node),
        *(evaluation_record(key, done, node) for done in evaluations),
    ]

"""Plain values that go into the store and come out of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple


class TaskKey(NamedTuple):
    """The natural key of a task.

    A failure may come before part of the key is known. Then ``content_hash`` is empty (the data set did
    not load) or ``n_calibration`` is 0, and the first success that it stood for removes it.
    """

    dataset: str
    content_hash: str
    classifier: str
    seed: int
    variant: str
    n_calibration: int


class SettingKey(NamedTuple):
    """A calibrator, the version of its solver, and its settings as canonical JSON."""

    calibrator: str
    version: int
    params: str


@dataclass(frozen=True, slots=True)
class DatasetRecord:
    """A data set. Written again, it updates the fields that it gives; a benchmark stays a benchmark.

    Without a ``family`` it joins that of a namesake whose rows it shares, going by ``fingerprint``, and
    otherwise starts its own.
    """

    name: str
    content_hash: str
    family: str | None = None
    role: str = "knowledge"
    modality: str | None = None
    n_rows: int | None = None
    n_features: int | None = None
    n_classes: int | None = None
    origin: str | None = None
    source: str | None = None
    licence: str | None = None
    openml_id: int | None = None
    fingerprint: str | None = None


@dataclass(frozen=True, slots=True)
class TaskRecord:
    """A base classifier's outputs on one split, or with ``error`` the failure to get them.

    Written again with a higher ``feature_version``, its ``features`` replace the stored ones. ``shipped``
    marks the tasks that ``smartcal kb seed`` added; all others are the team's own.
    """

    key: TaskKey
    n_classes: int | None = None
    n_test: int | None = None
    features: Mapping[str, float] = field(default_factory=dict)
    predictions: bytes | None = None  # from pack_arrays, which a worker can run
    error: str | None = None
    seconds: float | None = None
    node: str | None = None
    device: str | None = None
    build: str | None = None
    feature_version: int = 1
    shipped: bool = False


@dataclass(frozen=True, slots=True)
class EvaluationRecord:
    """One setting on one task: scored, failed (``error``) or not applicable (``skipped``)."""

    task: TaskKey
    setting: SettingKey
    scores: Mapping[tuple[str, str], float] = field(default_factory=dict)  # by (split, metric)
    error: str | None = None
    skipped: bool = False
    seconds: float | None = None
    node: str | None = None
    build: str | None = None

    @property
    def status(self) -> str:
        if self.skipped:
            return "skipped"
        return "ok" if self.error is None else "failed"


Record = DatasetRecord | TaskRecord | EvaluationRecord


@dataclass(frozen=True, slots=True)
class TaskProgress:
    """What the knowledge base already holds of one task."""

    error: str | None
    has_predictions: bool
    done: frozenset[SettingKey]  # scored or skipped
    failed: frozenset[SettingKey]
    feature_version: int = 1


@dataclass(frozen=True, slots=True)
class MetaModelVersion:
    """A stored meta-model, less its document."""

    version: int
    created_at: datetime
    active: bool
    validation: dict[str, Any]

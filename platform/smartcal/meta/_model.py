"""What every meta-model offers, and the file that it is kept in."""

import base64
import math
import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from smartcal.calibrators import Setting
from smartcal.calibrators.learned import Prior
from smartcal.errors import InputError
from smartcal.inputs import Array
from smartcal.meta._features import FEATURE_VERSION
from smartcal.serialisation import PathLike, stamp_document, write_document

FORMAT, VERSION = "meta-model", 1
_PACKED_TYPES = ("|u1", "<i2", "<i4", "<f4")


class SimilarTask(NamedTuple):
    """A task of the knowledge base, how much it counted (all shares sum to 1), and what won there."""

    dataset: str
    classifier: str
    n_calibration: int
    share: float
    winner: str
    params: dict[str, Any]


class Ranked(NamedTuple):
    setting: Setting
    #: The probability that the setting is the best or close to it.
    score: float
    #: Why it is on the list, in a sentence.
    reason: str = ""
    #: By what share the loss is expected to fall when it joins the settings before it.
    gain: float = math.inf


@dataclass
class Advice:
    ranked: list[Ranked]
    notes: list[str] = field(default_factory=list)
    similar: list[SimilarTask] = field(default_factory=list)
    #: A setting of each calibrator that the model cannot judge.
    untried: list[Ranked] = field(default_factory=list)


@dataclass(frozen=True)
class Query:
    """A task to advise on. ``allowed`` marks the model's settings that may be named."""

    features: dict[str, float]
    objective: str
    length: int
    allowed: Array
    classifier: str | None = None
    n_similar: int = 0


class MetaModel(ABC):
    """Ranks settings for a task. ``content`` is plain JSON data, and the model's whole state."""

    kind: ClassVar[str]
    #: Whether it gives one fixed list whatever the task, and leaves the learned prior out too.
    is_portfolio = False

    def __init__(self, content: dict[str, Any]) -> None:
        self.content = content
        self.settings = [Setting(name, params) for name, params in content["settings"]]
        self.objectives = list(content["objectives"])
        self.feature_version = content.get("feature_version", 1)

    @cached_property
    def prior(self) -> Prior | None:
        """The prior of the ``learned`` calibrator, if this model has one of its own."""
        return Prior.from_dict(self.content["prior"]) if "prior" in self.content else None

    @cached_property
    def known_calibrators(self) -> set[str]:
        """The calibrators that were scored on enough of its tasks for it to judge them."""
        return {setting.calibrator for setting in self.settings} - set(self.content.get("seldom_scored", ()))

    @abstractmethod
    def advise(self, query: Query) -> Advice:
        """Up to ``query.length`` settings, in the order in which to try them."""

    def to_document(self) -> dict[str, Any]:
        # A prior is written anew, which leaves out any sketch that says too much about single rows.
        prior = {} if self.prior is None else {"prior": self.prior.to_dict()}
        return stamp_document(FORMAT, VERSION, {"kind": self.kind, **self.content, **prior})

    def save(self, path: PathLike) -> None:
        write_document(path, FORMAT, VERSION, self.to_document())

    def __repr__(self) -> str:
        return f"<{self.kind} meta-model of {len(self.settings)} settings>"

    def __deepcopy__(self, memo: dict[int, Any]) -> "MetaModel":
        # A model never changes, and scikit-learn's clone would copy its megabytes.
        return self


def pack(array: Array, dtype: str) -> dict[str, Any]:
    """A large array as compressed little-endian bytes in base 64."""
    data = base64.b64encode(zlib.compress(np.ascontiguousarray(array, dtype=dtype).tobytes(), 9)).decode()
    return {"dtype": dtype, "shape": list(array.shape), "data": data}


def unpack(packed: dict[str, Any]) -> Array:
    size = int(np.prod(packed["shape"], dtype=np.float64))
    if packed["dtype"] not in _PACKED_TYPES or not 0 <= size <= 2**28:
        raise InputError(f"an array has the type {packed['dtype']!r} and the shape {packed['shape']}.")
    try:
        raw = zlib.decompressobj().decompress(base64.b64decode(packed["data"]), 4 * size + 1)
    except zlib.error as error:
        raise InputError(f"an array cannot be unpacked ({error}).") from error
    return np.frombuffer(raw, dtype=packed["dtype"]).reshape(packed["shape"])


def feature_vector(features: dict[str, float], names: list[str], typical: Array) -> Array:
    """The named features on a scale that tames counts and outliers. A missing one is ``typical``."""
    vector = squash(np.array([features.get(name, np.nan) for name in names]))
    return np.where(np.isnan(vector), typical, vector)


def squash(values: Array) -> Array:
    return np.arcsinh(values * 20.0)


def describe_source(results: Any) -> dict[str, Any]:
    """The part of a model's content that says what it learnt from."""
    used = results.tasks.iloc[results.used]
    scored = np.zeros((len(results.tasks), len(results.settings)), dtype=bool)
    for outcomes in results.outcomes.values():
        scored[outcomes.tasks] |= np.isfinite(outcomes.test)
    names = results.calibrators
    seldom = [
        name for name in sorted(set(names)) if scored[:, names == name].any(axis=1).sum() < len(used) / 2
    ]
    return {
        "feature_version": FEATURE_VERSION,
        "seldom_scored": [str(name) for name in seldom],
        "trained_on": {"tasks": len(used), "datasets": used["dataset"].nunique()},
        "settings": [[setting.calibrator, setting.params_json] for setting in results.settings],
        "features": results.feature_names,
    }

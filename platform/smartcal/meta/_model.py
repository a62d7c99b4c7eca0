"""What every meta-model offers, and the file that it is kept in."""

import base64
import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from smartcal.calibrators import Setting
from smartcal.errors import InputError
from smartcal.inputs import Array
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


@dataclass
class Advice:
    ranked: list[Ranked]
    notes: list[str] = field(default_factory=list)
    similar: list[SimilarTask] = field(default_factory=list)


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

    def __init__(self, content: dict[str, Any]) -> None:
        self.content = content
        self.settings = [Setting(name, params) for name, params in content["settings"]]
        self.objectives = list(content["objectives"])

    @abstractmethod
    def advise(self, query: Query) -> Advice:
        """Up to ``query.length`` settings, in the order in which to try them."""

    def to_document(self) -> dict[str, Any]:
        return stamp_document(FORMAT, VERSION, {"kind": self.kind, **self.content})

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


def feature_vector(features: dict[str, float], names: list[str]) -> Array:
    """The named features on a scale that tames counts and outliers."""
    return squash(np.array([features.get(name, 0.0) for name in names]))


def squash(values: Array) -> Array:
    return np.arcsinh(values * 20.0)


def describe_source(experience: Any) -> dict[str, Any]:
    """The part of a model's content that says what it learnt from."""
    used = experience.tasks.iloc[np.unique(np.concatenate([o.tasks for o in experience.outcomes.values()]))]
    return {
        "trained_on": {"tasks": len(used), "datasets": used["dataset"].nunique()},
        "settings": [[setting.calibrator, setting.params_json] for setting in experience.settings],
        "features": experience.feature_names,
    }

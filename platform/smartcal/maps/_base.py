"""What every map can do, and the maps that only combine others.

A map's ``apply`` is its only formula: the exports run it on a stand-in for an array, which records each
NumPy call. A formula therefore has no ``if`` on the scores' values, reads a table with `look_up` rather
than by a computed index, and makes new arrays with ``np.empty_like`` or ``np.zeros_like``.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

import numpy as np

from smartcal.errors import InputError
from smartcal.inputs import SMALLEST_PROBABILITY, TINY, Array, Scores, row_blocks

_KINDS: dict[str, type["FittedMap"]] = {}


@dataclass(frozen=True, eq=False)
class FittedMap(ABC):
    """A function of one row's scores. Its fields are its stored form, so a formula never changes."""

    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        _KINDS[cls.kind] = cls

    @abstractmethod
    def apply(self, scores: Scores) -> Scores:
        """The mapped scores, for a further map to take."""

    def walk(self) -> Iterator["FittedMap"]:
        """This map and every map inside it."""
        yield self
        for item in fields(self):
            value = getattr(self, item.name)
            for part in value if isinstance(value, list | tuple) else [value]:
                if isinstance(part, FittedMap):
                    yield from part.walk()

    def rewritten(self, change: Callable[["FittedMap"], "FittedMap"]) -> "FittedMap":
        """With ``change`` applied to every map inside this one, and then to this one."""
        inner: dict[str, Any] = {}
        for item in fields(self):
            value = getattr(self, item.name)
            if isinstance(value, FittedMap):
                inner[item.name] = value.rewritten(change)
            elif isinstance(value, list) and value and isinstance(value[0], FittedMap):
                inner[item.name] = [part.rewritten(change) for part in value]
        return change(replace(self, **inner) if inner else self)

    def apply_in_blocks(self, scores: Scores) -> Scores:
        """`apply` in bounded memory, however many temporaries the formula needs."""
        blocks = row_blocks(scores.n_rows, scores.n_classes)
        if len(blocks) == 1:
            return self.apply(scores)
        result = np.empty_like(scores.proba)
        for rows in blocks:
            result[rows] = self.apply(scores.take(rows)).proba
        return Scores(result)

    def transform(self, scores: Scores) -> Array:
        """Final (n, K) probabilities, none of them 0."""
        result = np.maximum(self.apply_in_blocks(scores).proba, SMALLEST_PROBABILITY)
        result /= result.sum(axis=1, keepdims=True)
        return result

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, **{item.name: _encode(getattr(self, item.name)) for item in fields(self)}}

    @staticmethod
    def from_dict(data: dict[str, Any]) -> "FittedMap":
        if data["kind"] not in _KINDS:
            raise InputError(f"The map {data['kind']!r} is unknown; a newer SmartCal may have written it.")
        cls = _KINDS[data["kind"]]
        return cls(**{item.name: _decode(data[item.name], item.type) for item in fields(cls)})


def _encode(value: Any) -> Any:
    if isinstance(value, FittedMap):
        return value.to_dict()
    if isinstance(value, list | tuple):
        return [_encode(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _decode(value: Any, declared: Any) -> Any:
    if getattr(declared, "__origin__", None) is list:
        return [_decode(item, declared.__args__[0]) for item in value]
    if declared is FittedMap:
        return FittedMap.from_dict(value)
    decoded = np.array(value, dtype=np.float64) if declared == Array else declared(value)
    if declared in (Array, float) and not np.isfinite(decoded).all():
        raise InputError("a map holds something other than finite numbers.")
    return decoded


def from_one_vs_rest(values: Array) -> Scores:
    """Scores from each class's own (K, n) probability, or from the second class's (1, n)."""
    if len(values) == 1:
        return Scores(np.concatenate([1.0 - values, values]).T)
    values = np.maximum(values, TINY)
    return Scores((values / values.sum(axis=0)).T)


def top_class_mask(proba: Array) -> Array:
    """(K, n) booleans that mark each row's largest class, the first one in a tie."""
    return np.arange(len(proba))[:, None] == proba.argmax(axis=0)


def look_up(table: Array, index: Array) -> Array:
    """``table[..., index]`` for (n,) positions, in a form that exports can follow."""
    return np.take_along_axis(table, index[None] if table.ndim == 2 else index, axis=-1)


def one_vs_rest_rows(matrix: Array) -> Array:
    """The rows of a (K, n) array that get a map of their own: with two classes, only the second."""
    return matrix[1:] if len(matrix) == 2 else matrix


@dataclass(frozen=True, eq=False)
class Identity(FittedMap):
    kind = "identity"

    def apply(self, scores: Scores) -> Scores:
        return scores


@dataclass(frozen=True, eq=False)
class Smoothing(FittedMap):
    """(1 - amount) p + amount / K."""

    kind = "smoothing"
    amount: float

    def apply(self, scores: Scores) -> Scores:
        return Scores(scores.proba * (1.0 - self.amount) + self.amount / scores.n_classes)


@dataclass(frozen=True, eq=False)
class Chain(FittedMap):
    """Each step applied to the output of the one before."""

    kind = "chain"
    steps: list[FittedMap]

    def apply(self, scores: Scores) -> Scores:
        for step in self.steps:
            scores = step.apply(scores)
        return scores


@dataclass(frozen=True, eq=False)
class Mixture(FittedMap):
    """The weighted mean of the members' outputs."""

    kind = "mixture"
    weights: Array
    members: list[FittedMap]

    def apply(self, scores: Scores) -> Scores:
        total = np.zeros_like(scores.proba)
        for weight, member in zip(self.weights, self.members, strict=True):
            total += weight * member.apply(scores).proba
        return Scores(total)

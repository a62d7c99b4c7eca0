"""What every map can do, and the maps that only combine others. `FittedMap` has the rules for formulas."""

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
    """A fitted function from one row's scores to its calibrated probabilities.

    The ``map`` of a calibrator file is a JSON object. Its key ``kind`` names one of the subclasses, and its
    other keys are that class's parameters. The formula of a kind never changes.

    Notes
    -----
    **Reading the scores.** First convert each score v to a probability or a logit, as the file's
    ``input_kind`` says. A score is "alone" if it is the only column, or if it belongs to one of many labels.

    - ``percentages`` give the probability v / 100. With ``normalise``, percentages and probabilities are
      divided by the row's sum instead.
    - ``log_probabilities`` give the logit u = min(v, 0), or u = −1e7 if v ≤ −9999. Alone, the logit is
      u − log max(1 − exp u, 1e-15).
    - ``ratings`` give the logit t = (v − the row's largest) / ``unit``, clipped to ±1e5. Alone, use
      ``centre`` in place of the largest, and the logit is 4 asinh(t / 4).

    **Applying a map.** A map takes a row's K probabilities p and their logarithms z.

    1. From probabilities, divide by their sum. With two classes, set p₁ = 1 − p₂. Then z = log max(p, 1e-15).
       From logits, p = softmax(logits), where a single logit x stands for (0, x). Then
       z = max(log p, ``log_floor``).
    2. Apply the map. Wherever one map hands its p to another, z = log max(p, 1e-15).
    3. Raise each output to at least 1e-15, and divide the outputs by their sum.

    **Notation.** The complement c_k of class k is log(1 − p_k). When p_k > ½ or K = 2, compute it as
    log Σ exp(z_j) over the other classes. The logit of class k is x_k = z_k − c_k. The entropy is −Σ p z.
    "The number of edges below v" counts those that are strictly less than v.

    **Writing a new map.** The method ``apply`` is a map's only formula. An export runs it on a stand-in for
    one row, which records each NumPy call. A formula may use:

    - arithmetic, comparisons, ``&``, ``|``, ``~``, ``@``, and ``**`` with 2, 3 or a negative number;
    - ``exp``, ``log``, ``log1p``, ``sqrt``, ``abs``, ``floor``, ``arcsinh``, ``expit``, ``logit``,
      ``maximum``, ``minimum``, ``clip`` and ``where``;
    - along an axis, ``sum``, ``mean``, ``max``, ``min``, ``any``, ``all``, ``argmax``, ``argmin``, ``sort``
      and ``cumsum``;
    - slices and assignment to them, ``out=``, ``stack`` and ``concatenate``;
    - ``searchsorted`` and ``interp`` on fixed knots.

    Use ``np.where`` in place of a branch on a score, ``look_up`` in place of a computed index or a mask, and
    ``np.empty_like`` in place of ``np.empty``. Never call ``np.asarray``. The tests in ``tests/export`` run
    every kind of map under every tested target, and fail if a kind has no case.
    """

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
    """Leaves the probabilities as they are.

    Notes
    -----
    The output is p.
    """

    kind = "identity"

    def apply(self, scores: Scores) -> Scores:
        return scores


@dataclass(frozen=True, eq=False)
class Smoothing(FittedMap):
    """Mixes the probabilities with equal chances for all classes.

    Parameters
    ----------
    amount : float
        The share that the equal chances get.

    Notes
    -----
    The output is::

        (1 - amount) * p + amount / K
    """

    kind = "smoothing"
    amount: float

    def apply(self, scores: Scores) -> Scores:
        return Scores(scores.proba * (1.0 - self.amount) + self.amount / scores.n_classes)


@dataclass(frozen=True, eq=False)
class Chain(FittedMap):
    """Applies several maps in turn.

    Parameters
    ----------
    steps : list of FittedMap
        The maps, in order.

    Notes
    -----
    The first step takes p, and each later step takes the output of the one before.
    """

    kind = "chain"
    steps: list[FittedMap]

    def apply(self, scores: Scores) -> Scores:
        for step in self.steps:
            scores = step.apply(scores)
        return scores


@dataclass(frozen=True, eq=False)
class Mixture(FittedMap):
    """The weighted mean of several maps' outputs.

    Parameters
    ----------
    weights : ndarray of shape (M,)
        The weight of each member.
    members : list of FittedMap
        The M maps, each of which takes p.

    Notes
    -----
    The output is::

        sum(weights[i] * members[i](p) for i in range(M))
    """

    kind = "mixture"
    weights: Array
    members: list[FittedMap]

    def apply(self, scores: Scores) -> Scores:
        total = np.zeros_like(scores.proba)
        for weight, member in zip(self.weights, self.members, strict=True):
            total += weight * member.apply(scores).proba
        return Scores(total)

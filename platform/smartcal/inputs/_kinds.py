"""The kinds of score, each of which converts its values to probabilities or to logits.

Exports follow `Kind.accepts` and `Kind.converted`, so those keep to the rules for formulas in
``maps/_base.py``.
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit, log_expit, log_softmax, softmax

from smartcal.errors import InputError
from smartcal.inputs._arguments import check_choice, check_integer, check_number
from smartcal.inputs._arrays import Array, RowError, first_row, listing
from smartcal.inputs._scores import (
    RANGE_SLACK,
    SMALLEST_PROBABILITY,
    LabelScores,
    Scores,
    acceptable_rows,
    check_range,
    check_sums,
    logit_scores,
    probability_scores,
    unchecked_scores,
)

CONFIDENCE = "confidence"

# Sums and squares of values within this bound are finite, and so are quotients by its inverse.
_LARGEST = 1e100
# Chat APIs give this for a token whose log-probability they did not compute.
_NO_MASS = -9999.0
_MASK = -1e7
# A lone rating's logit is linear within about this many units of the centre, and logarithmic beyond.
_LINEAR_UNITS = 4.0
_MOST_UNITS = 1e5
# A highest rating with this share of the rows is the top of its scale, and no tail.
_TOP_SHARE = 0.05


@dataclass(frozen=True)
class Kind:
    """How the values of a score are read. This base class reads probabilities.

    ``alone`` says that each column stands against its own complement: a lone score, or many labels.
    """

    name: ClassVar[str] = "probabilities"
    #: Whether `converted` gives logits, and not probabilities.
    from_logits: ClassVar[bool] = False
    #: Whether the values claim to be chances, so that they have a loss before calibration.
    has_raw_probabilities: ClassVar[bool] = True
    #: What a value must be, for messages.
    rule: ClassVar[str] = "probabilities from 0 to 1"

    normalise: bool = False
    #: The number of columns that later rows need. With None, one column may stand for two.
    width: int | None = None
    #: Of ratings: the value whose logit is 0, and the size of a step. Many labels have one of each a label.
    centre: tuple[float, ...] = (0.0,)
    unit: tuple[float, ...] = (1.0,)
    #: Of ratings: a round number well below the fitted ones, their upper third's start, and one well above.
    extent: tuple[float, ...] = ()
    #: Whether the ratings were points on a short scale, such as 1 to 5, whose top was often reached.
    bounded: bool = False

    def fitted_to(self, matrix: Array, weight: Callable[[], Array], *, alone: bool) -> Self:
        """With what later rows need in order to be read as these are. ``weight`` gives the rows' weights."""
        if self.normalise and alone:
            raise InputError(
                "normalise=True divides the classes' scores by their sum, so it needs a column for each of "
                "several rival classes. Leave it out."
            )
        # Of two logits only the difference counts. The second is that difference only if the first is 0.
        is_pair = self.name == "logits" and not alone and matrix.shape[1] == 2 and matrix[:, 0].any()
        either = self.name in ("probabilities", "logits") and not (self.normalise or is_pair)
        return self if either else replace(self, width=matrix.shape[1])

    def check(self, matrix: Array, *, alone: bool) -> None:
        """Raise for a row that cannot be of this kind, unless converting it to `Scores` will."""
        if self.normalise:
            self._refuse(
                matrix, (matrix < 0) | (matrix > _LARGEST), "With normalise=True, scores are at least 0"
            )
            if (empty := matrix.sum(axis=1) < 1 / _LARGEST).any():
                found = " sums to 0. Give its classes equal scores, or drop it."
                raise RowError("normalise=True divides each row by its sum, but ", first_row(empty), found)
        elif alone:
            check_range(matrix, alone=True)

    def accepts(self, matrix: Array, *, alone: bool) -> Any:
        """(n,) booleans: the rows that the gate lets through. Exports use it in place of the errors."""
        if self.normalise:
            inside = ((matrix >= 0) & (matrix <= _LARGEST)).all(axis=1)
            return inside & (matrix.sum(axis=1) >= 1 / _LARGEST)
        return acceptable_rows(self.converted(matrix, alone=alone), from_logits=self.from_logits, alone=alone)

    def converted(self, matrix: Array, *, alone: bool) -> Array:
        """The values as probabilities, or as logits if ``from_logits``."""
        return matrix / matrix.sum(axis=1, keepdims=True) if self.normalise else matrix

    def at_logits(self, logits: Array, *, alone: bool = True) -> Array:
        """The values that are read as these logits."""
        return expit(logits) if alone else softmax(logits, axis=1)

    def scores(self, matrix: Array, floor: float | None, *, first_class: bool = False) -> Scores:
        """Checked rows. A lone column may be the ``first_class``'s. With no ``floor``, all logits stay."""
        self.check(matrix, alone=(alone := matrix.shape[1] == 1))
        values = self.converted(matrix, alone=alone)
        values = self.mirrored(values) if first_class else values
        return logit_scores(values, floor) if self.from_logits else probability_scores(values)

    def unchecked_scores(self, matrix: Array, floor: float) -> Scores:
        """`scores` of rows that this kind `accepts`."""
        values = self.converted(matrix, alone=matrix.shape[1] == 1)
        return unchecked_scores(values, floor, from_logits=self.from_logits)

    def label_scores(self, matrix: Array) -> LabelScores:
        """Many labels' scores, from values that have been checked."""
        return LabelScores(self.converted(matrix, alone=True), from_logits=self.from_logits)

    def mirrored(self, converted: Array) -> Array:
        """The other class's value, from one class's."""
        return -converted if self.from_logits else 1.0 - converted

    def to_dict(self) -> dict[str, Any]:
        """The name, and whatever differs from the defaults."""
        own = {name: value for name, value in vars(self).items() if value != getattr(Kind, name)}
        return {"input_kind": self.name} | {k: list(v) if isinstance(v, tuple) else v for k, v in own.items()}

    @staticmethod
    def from_dict(data: dict[str, Any]) -> "Kind":
        kind, width = kind_named(data["input_kind"], data.get("normalise", False)), data.get("width")
        centre, unit = (tuple(data.get(name, getattr(Kind, name))) for name in ("centre", "unit"))
        check_integer("width", 1 if width is None else width, 1)
        for middle, step in zip(centre, unit, strict=True):
            check_number("centre", middle, -2 * _LARGEST, 2 * _LARGEST)
            check_number("unit", step, 0.5 / _LARGEST)
        extent = tuple(map(float, data.get("extent", ())))
        check_choice("the length of extent", len(extent), (0, 3))
        bounded = bool(data.get("bounded"))
        return replace(kind, width=width, centre=centre, unit=unit, extent=extent, bounded=bounded)

    @staticmethod
    def _refuse(matrix: Array, bad: Array, rule: str, remedy: str = "") -> None:
        if bad.any():
            row = first_row(bad)
            raise RowError(f"{rule}, but ", row, f" holds {matrix[row][bad[row]][0]:g}. {remedy}".rstrip())


class _Logits(Kind):
    name, from_logits, rule = "logits", True, "logits with no NaN or +inf"

    def check(self, matrix: Array, *, alone: bool) -> None:
        pass

    def at_logits(self, logits: Array, *, alone: bool = True) -> Array:
        return logits


class _Percentages(Kind):
    name, rule = "percentages", "percentages from 0 to 100"

    def check(self, matrix: Array, *, alone: bool) -> None:
        if self.normalise:
            return super().check(matrix, alone=alone)
        remedy = 'For any other scale, use input_kind="ratings".'
        outside = np.abs(matrix - 50) > 50 + 100 * RANGE_SLACK
        self._refuse(matrix, outside, "Percentages must lie from 0 to 100", remedy)
        return None if alone else check_sums(matrix / 100, self.name, 100)

    def converted(self, matrix: Array, *, alone: bool) -> Array:
        return super().converted(matrix, alone=alone) if self.normalise else matrix / 100.0

    def at_logits(self, logits: Array, *, alone: bool = True) -> Array:
        return 100 * super().at_logits(logits, alone=alone)


class _LogProbabilities(Kind):
    """Read as logits, which keep the order of sums over many tokens whose exponentials are all nearly 0."""

    name, from_logits, rule = "log_probabilities", True, "log-probabilities of at most 0"
    # Rounding in single precision can lift the logarithm of 1 this far.
    _SLACK: ClassVar[float] = 1e-4

    def check(self, matrix: Array, *, alone: bool) -> None:
        if matrix.min() < 0:
            remedy = 'If they are logits, use input_kind="logits".'
        else:
            remedy = "If they are negative log-likelihoods, change their sign. Probabilities need no kind."
        self._refuse(matrix, matrix > self._SLACK, "Log-probabilities are at most 0", remedy)

    def accepts(self, matrix: Array, *, alone: bool) -> Any:
        return (matrix <= self._SLACK).all(axis=1)

    def converted(self, matrix: Array, *, alone: bool) -> Array:
        # A row in which no class has any mass says nothing, and comes out as equal chances.
        logs = np.where(matrix <= _NO_MASS, _MASK, np.minimum(matrix, 0.0))
        if not alone:
            return logs
        # 1 - exp(x) loses its digits near 0, and exports have no expm1.
        rest = np.where(logs > -1e-5, -logs * (1.0 + logs / 2.0), 1.0 - np.exp(logs))
        return logs - np.log(np.maximum(rest, SMALLEST_PROBABILITY))

    def at_logits(self, logits: Array, *, alone: bool = True) -> Array:
        return log_expit(logits) if alone else log_softmax(logits, axis=1)


class _Ratings(Kind):
    """Any numbers that rise with the class. They are standardised, and then taken for logits."""

    name, from_logits, rule = "ratings", True, "finite ratings"
    has_raw_probabilities = False

    def fitted_to(self, matrix: Array, weight: Callable[[], Array], *, alone: bool) -> Self:
        self.check(matrix, alone=alone)
        if alone:
            centre, unit = zip(*(_scale_of(column, weight()) for column in matrix.T), strict=True)
        else:
            gaps = matrix - matrix.mean(axis=1, keepdims=True)
            centre, unit = (0.0,), _scale_of(gaps.ravel(), np.repeat(weight(), matrix.shape[1]))[1:]
        extent, bounded = _extent_of(matrix.ravel(), np.repeat(weight(), matrix.shape[1]))
        fitted = super().fitted_to(matrix, weight, alone=alone)
        return replace(fitted, centre=centre, unit=unit, extent=extent, bounded=bounded)

    def check(self, matrix: Array, *, alone: bool) -> None:
        self._refuse(matrix, np.abs(matrix) > _LARGEST, "Ratings must be finite and under 1e100")

    def accepts(self, matrix: Array, *, alone: bool) -> Any:
        return (np.abs(matrix) <= _LARGEST).all(axis=1)

    def converted(self, matrix: Array, *, alone: bool) -> Array:
        centre = np.array(self.centre) if alone else matrix.max(axis=1, keepdims=True)
        units = np.clip((matrix - centre) / np.array(self.unit), -_MOST_UNITS, _MOST_UNITS)
        return _LINEAR_UNITS * np.arcsinh(units / _LINEAR_UNITS) if alone else units

    def at_logits(self, logits: Array, *, alone: bool = True) -> Array:
        units = _LINEAR_UNITS * np.sinh(np.clip(logits, -40, 40) / _LINEAR_UNITS) if alone else logits
        return np.array(self.centre) + np.array(self.unit) * units


def _scale_of(values: Array, weight: Array) -> tuple[float, float]:
    """The mean and the spread, which outliers hardly move. They are rounded, so as to show no row's value."""
    values, weight = values[weight > 0], weight[weight > 0]
    low, high = np.quantile(values, [0.02, 0.98], weights=weight, method="inverted_cdf")
    values = np.clip(values, low, high) if low < high else values
    mean = np.average(values, weights=weight)
    spread = math.sqrt(np.average((values - mean) ** 2, weights=weight)) if np.ptp(values) else abs(mean) or 1
    unit = 2.0 ** (round(2 * math.log2(max(spread, 1 / _LARGEST))) / 2)
    # The offset keeps the centre off the round numbers, where ratings lie.
    return float((np.floor(8 * mean / unit) + 0.381966) * unit / 8), unit


def _extent_of(values: Array, weight: Array) -> tuple[tuple[float, ...], bool]:
    """`Kind.extent` and `Kind.bounded`. The ends leave room for later rows, and show no row's value."""
    values, weight = values[weight > 0], weight[weight > 0]
    low, high = float(values.min()), float(values.max())
    upper = float(np.quantile(values, 2 / 3, weights=weight, method="inverted_cdf"))
    if high - low < 1 / _LARGEST:
        return (), False
    if low >= 0 and high <= 10 and not (values % 1).any():
        # The fitted rows may lack the lowest points, or the highest of five.
        is_topped = high >= 3 and np.average(values == high, weights=weight) >= _TOP_SHARE
        return (0.0, upper, max(high + 1, 5.0)), bool(is_topped)
    room = (high - low) / 4
    step = 10.0 ** math.floor(math.log10(room))
    marks = math.floor((low - room) / step), math.floor(upper / step), math.ceil((high + room) / step)
    return tuple(float(f"{mark * step:.15g}") for mark in marks), False


_KINDS = {kind.name: kind for kind in (Kind, _Logits, _Percentages, _LogProbabilities, _Ratings)}
INPUT_KINDS = tuple(_KINDS)


def kind_named(name: str, normalise: bool = False) -> Kind:
    """A kind that has seen no rows yet. Logits and log-probabilities are always normalised."""
    check_choice("input_kind", name, INPUT_KINDS)
    check_choice("normalise", normalise, (False, True))
    if normalise and not _KINDS[name].has_raw_probabilities:
        raise InputError(f"normalise=True is for probabilities and percentages, not {name}. Leave it out.")
    return _KINDS[name](bool(normalise) and not _KINDS[name].from_logits)


def kinds_by_name(input_kind: Any, names: Collection[str]) -> dict[str, str]:
    """The kind of each of several scores, from one kind for all or from the kinds of some by name."""
    if not isinstance(input_kind, Mapping):
        return dict.fromkeys(names, input_kind)
    given = {str(name): kind for name, kind in input_kind.items()}
    if unknown := [name for name in given if name not in names]:
        raise InputError(f"input_kind names {listing(unknown)}, but the scores are {listing(list(names))}.")
    return {name: given.get(name, Kind.name) for name in names}


def confidence_kind(name: str) -> str:
    """The ``input_kind`` of a confidence in a predicted class, where that confidence is of this kind."""
    return CONFIDENCE if name == Kind.name else f"{CONFIDENCE}_{name}"


#: For each ``input_kind`` that stands for a confidence, the kind of its values.
CONFIDENCE_KINDS = {confidence_kind(name): name for name in INPUT_KINDS}

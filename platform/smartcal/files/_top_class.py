"""Files that give only the predicted class and the confidence in it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from smartcal.errors import InputError
from smartcal.files._labels import LabelColumn
from smartcal.files._spare_columns import is_prediction_name
from smartcal.files._table import Table, listed
from smartcal.inputs import Array

# Standard errors by which one reading's Brier score must beat the other's to overrule a column's name.
_CLEARLY_BETTER = 3.0


def rebuilt_name(confidence: str, predicted: str, positive: Any) -> str:
    """What a calibrator calls the rebuilt probability. By it, later files are rebuilt in the same way."""
    return f"P({positive}) from {predicted} and {confidence}"


def rebuilt(confidence: Array, predicted: Array) -> Array:
    """The second class's probability, given the predicted class's position; NaN where that is -1."""
    outside = (confidence < 0) | (confidence > 1)  # left as they are, for the gate to quote
    return np.where(predicted < 0, np.nan, np.where((predicted == 1) | outside, confidence, 1 - confidence))


def separates(scores: Array, marked: Array) -> bool:
    """Whether the marks are the scores cut at a threshold."""
    if marked.all() or not marked.any():
        return False
    return bool(
        scores[marked].min() >= scores[~marked].max() or scores[marked].max() <= scores[~marked].min()
    )


def find_predicted(
    table: Table, column: str, scores: Array, truth: LabelColumn, spare: Mapping[str, LabelColumn]
) -> str | None:
    """The column of predicted classes, if the one score ``column`` is the confidence in that class."""
    if not ((scores >= 0) & (scores <= 1)).all():
        return None
    if len(truth.values) > 2:
        agreement = {name: (spare[name].positions(truth.values) == truth.codes).mean() for name in spare}
        found = [name for name in spare if is_prediction_name(name) or agreement[name] > 0.5]
        found = [name for name in found if agreement[name] < 1 or is_prediction_name(name)]
        return max(found, key=lambda name: (is_prediction_name(name), agreement[name]), default=None)
    found = [name for name in spare if _is_predicted(name, scores, truth, spare[name])]
    found = [name for name in found if is_prediction_name(name)] or found
    if len({spare[name].positions(truth.values).tobytes() for name in found}) > 1:
        raise InputError(
            f"{table.path}: {column!r} seems to be the confidence in a predicted class. Give --predicted one "
            f"of: {listed(found)}."
        )
    return found[0] if found else None


def _is_predicted(name: str, scores: Array, truth: LabelColumn, column: LabelColumn) -> bool:
    named, classes = is_prediction_name(name), _with_unseen(truth.values, column)
    if len(classes) != 2:
        return named and len(classes) > 2 and bool(np.mean(scores < 1 / len(classes)) < 0.05)
    predicted = column.positions(classes)
    known = predicted >= 0
    scores, predicted, y = scores[known], predicted[known], truth.codes[known]
    never_low = scores.min(initial=1) >= 0.5
    mostly_high = all(np.mean(scores[predicted == k] >= 0.5) > 0.8 for k in np.unique(predicted))
    if len(np.unique(predicted)) < 2 or not (never_low or (named and mostly_high)):
        return False
    if separates(scores, predicted == 1) and np.ptp(scores) > 0:
        return False
    # The plain reading may be of either class, so it has to lose as both.
    own = (rebuilt(scores, predicted) - y) ** 2
    gains = [(plain - y) ** 2 - own for plain in (scores, 1 - scores)]
    z = min(gain.mean() / (gain.std() + 1e-12) * np.sqrt(len(y)) for gain in gains)
    if named and never_low:
        return bool(z > -_CLEARLY_BETTER)
    signal = abs(np.mean((scores - scores.mean()) * (y - y.mean()))) / (scores.std() * y.std() + 1e-12)
    agreement = np.mean((predicted - predicted.mean()) * (y - y.mean())) / (predicted.std() * y.std() + 1e-12)
    return bool(z > _CLEARLY_BETTER and agreement > signal and (named or (predicted != y).any()))


def _with_unseen(classes: Sequence[Any], column: LabelColumn) -> list[Any]:
    return list(dict.fromkeys([*classes, *column.spelt_like(classes).values]))

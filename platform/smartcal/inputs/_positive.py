"""Which class a lone score, a bare base rate, costs or a cut-off is about."""

from collections.abc import Sequence
from typing import Any

from smartcal.errors import InputError
from smartcal.inputs._arrays import listing
from smartcal.inputs._names import find_class, label_key

_USUAL_POSITIVES = {"1", "true", "t", "yes", "y", "positive", "pos", "right", "correct"}
_USUAL_NEGATIVES = {"0", "-1", "false", "f", "no", "n", "negative", "neg", "wrong", "incorrect"}


def _is_usual_positive(label: Any) -> bool:
    """Whether people give this label to the event, and not to its absence."""
    return label_key(label).strip().casefold() in _USUAL_POSITIVES


def usual_positive(classes: Sequence[Any], *, lone: bool) -> int | None:
    """1 if the second of two classes can only be the positive one, and otherwise None.

    ``lone`` says that a single score is known to be for that class.
    """
    if len(classes) != 2 or (_is_usual_positive(classes[0]) and not _is_usual_positive(classes[1])):
        return None
    first_is_negative = label_key(classes[0]).strip().casefold() in _USUAL_NEGATIVES
    return 1 if lone or first_is_negative or _is_usual_positive(classes[1]) else None


def find_positive(positive: Any, classes: Sequence[Any]) -> int:
    position = find_class(positive, classes)
    if position is None:
        raise InputError(f"positive must be one of the classes {listing(classes)}; got {positive!r}.")
    return position

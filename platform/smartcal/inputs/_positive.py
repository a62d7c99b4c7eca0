"""Which class a lone score, a bare base rate, costs or a cut-off is about."""

from collections.abc import Sequence
from typing import Any

from smartcal.errors import InputError
from smartcal.inputs._arrays import listing
from smartcal.inputs._names import find_class, loose_key

_USUAL_POSITIVES = {"1", "true", "t", "yes", "y", "positive", "pos", "right", "correct"}
_USUAL_NEGATIVES = {"0", "-1", "false", "f", "no", "n", "negative", "neg", "wrong", "incorrect"}


def usual_positive(classes: Sequence[Any], *, lone: bool) -> int | None:
    """1 if the second of two classes can only be the positive one, and otherwise None.

    ``lone`` says that a single score is known to be for that class.
    """
    if len(classes) != 2:
        return None
    first, second = map(loose_key, classes)
    is_shown = first in _USUAL_NEGATIVES or second in _USUAL_POSITIVES
    return 1 if is_shown or (lone and first not in _USUAL_POSITIVES) else None


def find_positive(positive: Any, classes: Sequence[Any]) -> int:
    position = find_class(positive, classes)
    if position is None:
        raise InputError(f"positive must be one of the classes {listing(classes)}; got {positive!r}.")
    return position

"""The one rule by which a segment value finds its level. The exports follow it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from smartcal.inputs._names import label_key


def plain_value(value: Any) -> Any:
    """A Python number, boolean or text; None if the value is missing."""
    if value is None or type(value).__name__ in ("NAType", "NaTType") or value != value:
        return None
    if hasattr(value, "isoformat") or isinstance(value, np.datetime64):
        # One spelling for a date, whichever library holds it and to whatever precision.
        text = value.isoformat() if hasattr(value, "isoformat") else str(value.astype("datetime64[s]"))
        return text.removesuffix("T00:00:00")
    if isinstance(value, np.generic) and not isinstance(value, np.timedelta64):
        value = value.item()
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, bool | int):
        return value
    return float(value) if hasattr(value, "as_integer_ratio") else str(value).strip() or None


def level_key(value: Any) -> str:
    """One spelling for 7, 7.0 and "7", and one for True and "true"."""
    text = label_key(value)
    return text.capitalize() if text.lower() in ("true", "false") else text


def distinct_levels(values: Sequence[Any], known: Sequence[str] = ()) -> tuple[str, ...]:
    """The ``known`` levels, then one for each kind of these plain values that finds none of them."""
    return tuple(dict.fromkeys([*known, *map(level_key, values)]))


def find_levels(values: Sequence[Any], levels: Sequence[str]) -> list[int]:
    """Each plain value's position among the levels; -1 if it is missing or finds none."""
    code_of = {level: code for code, level in enumerate(levels)}
    return [-1 if value is None else code_of.get(level_key(value), -1) for value in values]

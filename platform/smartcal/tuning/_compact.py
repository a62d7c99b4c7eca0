"""Keeps calibrator files small."""

import math
from dataclasses import fields, replace
from typing import Any

import numpy as np

from smartcal import maps
from smartcal.inputs import TINY
from smartcal.maps import FittedMap

# Matrices of more numbers than this are rounded, to so many digits of their typical size.
_LARGE_MATRIX = 2_000
_DIGITS = 3


def stored_numbers(fitted: FittedMap) -> int:
    """How many numbers a map's file holds: the measure of how simple it is."""
    values = [getattr(part, item.name) for part in fitted.walk() for item in fields(part)]
    flat = [one for value in values for one in (value if isinstance(value, list) else [value])]
    return sum(np.size(one) for one in flat if isinstance(one, np.ndarray | float))


def is_binned(fitted: FittedMap) -> bool:
    return any(isinstance(part, maps.Curves) and part.shape == "step" for part in fitted.walk())


def rounded(value: Any) -> Any:
    """A map whose large matrices have lost the digits that are far below their own noise."""
    if isinstance(value, FittedMap):
        return replace(value, **{item.name: rounded(getattr(value, item.name)) for item in fields(value)})
    if isinstance(value, list):
        return [rounded(item) for item in value]
    if isinstance(value, np.ndarray) and value.ndim == 2 and value.size > _LARGE_MATRIX and value.any():
        return value.round(_DIGITS - 1 - math.floor(math.log10(value.std() + TINY))) + 0.0
    return value

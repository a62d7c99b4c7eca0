"""Checks of plain arguments, with messages that name the argument, what is allowed and what arrived."""

import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

from smartcal.errors import InputError


def check_choice(name: str, value: Any, options: Collection[Any]) -> None:
    plain = value.item() if isinstance(value, np.generic) else value
    if not any(isinstance(plain, type(option)) and plain == option for option in options):
        allowed = ", ".join(repr(option) for option in options)
        raise InputError(f"{name} must be one of {allowed}; got {value!r}.")


def check_number(name: str, value: Any, low: float, high: float = math.inf) -> None:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and math.isfinite(value) and low <= value <= high):
        raise InputError(f"{name} must be a number {_span(low, high)}; got {value!r}.")


def check_integer(name: str, value: Any, low: int, high: float = math.inf) -> None:
    is_integer = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if not (is_integer and low <= value <= high):
        raise InputError(f"{name} must be a whole number {_span(low, high)}; got {value!r}.")


def _span(low: float, high: float) -> str:
    return f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:.10g}"


def read_seed(random_state: Any) -> int:
    """A 32-bit seed from an integer, a NumPy generator, or None for a fresh one."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    check_integer("random_state", random_state, 0)
    return int(random_state) % 2**32

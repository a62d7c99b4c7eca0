"""Damped Newton iteration on a convex objective."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from smartcal.inputs import Array

#: The objective at a point, and a function that gives the gradient and the Newton step there.
Expansion = tuple[float, Callable[[], tuple[Array, Array]]]
Problem = Callable[[Array], Expansion]

# Objectives are summed over rows, so these are in nats: a decrement of 1 is a step of one standard
# error. The last step is still taken, and about squares what is left.
TOLERANCE = 1e-5

_MAX_STEPS = 100
_MAX_BACKTRACKS = 40


class Solution(NamedTuple):
    point: Array
    #: Twice what a further step was expected to gain; NaN if the objective broke down.
    decrement: float


def minimise(problem: Problem, start: Array, tolerance: float = TOLERANCE) -> Solution:
    point = start
    value, direction = problem(point)
    for _ in range(_MAX_STEPS):
        gradient, step = direction()
        decrement = float(np.vdot(gradient, step))
        if not decrement > 0:
            break
        # A tiny decrement with a long step means a flat objective, where the step needs checking.
        if decrement < tolerance and np.abs(step).max() <= 0.5 * (1 + np.abs(point).max()):
            return Solution(point - step, decrement)
        length = 1.0
        for _ in range(_MAX_BACKTRACKS):
            trial = point - length * step
            trial_value, trial_direction = problem(trial)
            if trial_value <= value - 1e-4 * length * decrement:
                break
            # The minimum of the parabola through both values and the slope, kept within reason.
            rise = trial_value - value + length * decrement
            length *= min(0.5, max(0.1, length * decrement / (2 * rise))) if rise < np.inf else 0.3
        else:
            break
        point, value, direction = trial, trial_value, trial_direction
        if decrement < tolerance:
            break
    return Solution(point, decrement)

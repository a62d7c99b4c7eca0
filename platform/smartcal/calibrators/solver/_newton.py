"""Damped Newton iteration on a convex objective."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from smartcal.calibrators.solver._context import FitContext
from smartcal.inputs import Array

#: The objective at a point, and a function that gives the gradient and the Newton step there.
Expansion = tuple[float, Callable[[], tuple[Array, Array]]]
Problem = Callable[[Array], Expansion]

# Objectives are summed over rows, so these are in nats: a decrement of 1 is a step of one standard
# error. The last step is still taken, and about squares what is left.
TOLERANCE = 1e-5
# For fits that are only scored, and large ones, where it leaves under 1e-6 of the mean loss.
_ROUGH_TOLERANCE = 0.1

_MAX_STEPS = 100
_MAX_BACKTRACKS = 40


def is_costly(context: FitContext) -> bool:
    """Whether a pass over every class of every row costs enough to settle for fewer of them."""
    return context.scores.proba.size > 200_000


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


def minimise_on(
    context: FitContext, key: Hashable, problem: Problem, start: Array, *, costly: bool = False
) -> Array:
    """`minimise`, from the last solution of the problem ``key`` on any fold of these rows."""
    tolerance = _ROUGH_TOLERANCE if context.is_fold or costly else TOLERANCE
    # Rows that weigh little give small objectives; rows that weigh much, ones that round coarsely.
    scale = context.total_weight
    unit = min(1.0, scale / 20, float(context.all_weight.max()))
    tolerance = max(tolerance * unit, 1e-12 * scale)
    solution, decrement = minimise(problem, context.warm_starts.get((context.stage, key), start), tolerance)
    if not (context.is_fold or abs(decrement) <= max(tolerance, _ROUGH_TOLERANCE * unit)):
        context.unconverged.append(key)
    if key is not None:
        context.warm_starts[context.stage, key] = solution
    return solution

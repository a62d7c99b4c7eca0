"""A rate's interval, from each independent unit's part in its error."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtrit

from smartcal.inputs import TINY, Array
from smartcal.stats import Figure, wilson_interval

_MOST_LABELS = 1e15


def score_interval(
    value: float, errors: Array, counts: Array, reach: list[Array], freedom: float, confidence: float
) -> Figure:
    """Wilson's interval, generalised from labels to residuals.

    ``errors`` are the units' parts in the estimate's error, each ``counts`` times. A true rate further out
    would have given a variance that differs from theirs by their skewness, as p(1 - p) does for plain labels.
    ``reach`` is how far each unit's label could move the estimate, down and up.
    """
    variance, third, share = counts @ errors**2, counts @ errors**3, reach[0] + reach[1]
    square = stdtrit(max(freedom, 1), (1 + confidence) / 2) ** 2
    # The labels may not have met a row that the scores get wholly wrong, so each side allows for one. It is
    # drawn from the population, in which a heavy row stands for more.
    unseen, ends = counts * share, []
    for sign, steps in zip((-1, 1), reach, strict=True):
        slope = (sign * third + unseen @ steps**3) / (variance + unseen @ steps**2 + TINY)
        a, b = 1 + square * (unseen @ share), square * slope
        ends.append(value + sign * (b + np.sqrt(b**2 + 4 * a * square * variance)) / (2 * a))
    return Figure(*np.clip([value, *ends], 0, 1).tolist())


def plain_labels(value: float, width: float, confidence: float) -> float:
    """How many random labels, with no scores, give an interval of this width."""

    def excess(log_rows: float) -> float:
        low, high = wilson_interval(value, np.exp(log_rows), confidence)
        return float(high - low - width)

    if excess(0) <= 0 or excess(np.log(_MOST_LABELS)) >= 0:
        return 1.0 if excess(0) <= 0 else _MOST_LABELS
    return float(np.exp(brentq(excess, 0, np.log(_MOST_LABELS))))


def difference(first: Figure, second: Figure, correlation: float) -> Figure:
    """From the two intervals, as Newcombe does for two shares. ``correlation`` is that of their errors."""

    def margin(a: float, b: float) -> float:
        return float(np.sqrt(max(a * a + b * b - 2 * correlation * a * b, 0)))

    gap = first.value - second.value
    below = margin(first.value - first.low, second.high - second.value)
    return Figure(gap, gap - below, gap + margin(first.high - first.value, second.value - second.low))

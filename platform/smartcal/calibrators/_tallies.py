"""Each class's rows in order of score, with ties pooled: what binning and isotonic fits start from."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from smartcal.calibrators.solver import FitContext
from smartcal.inputs import LOG_FLOOR, Array
from smartcal.maps import axis_values

_KEPT_CELLS = 2_000_000


class Tally(NamedTuple):
    """Distinct scores in order, the weight at each, and the part of it that belongs to the class."""

    x: Array
    mass: Array
    hits: Array


def natural_axis(context: FitContext) -> str:
    """Probabilities, unless the logits reach so far that probabilities would tie at 0 and 1."""
    return "logit" if context.scores.floor < LOG_FLOOR else "probability"


def tallies(context: FitContext, axis: str, top_label: bool = False) -> Iterator[Tally]:
    scores = context.scores

    def order() -> Iterator[tuple[Array, Array]]:
        # Rounding pools scores that differ only by the noise of normalising them.
        digits = 12 if axis == "probability" else 9
        for values in axis_values(scores, axis, top_label):
            yield np.unique(values.round(digits), return_inverse=True)

    kept = scores.proba.size <= _KEPT_CELLS
    orders = context.shared(("order", axis, top_label), lambda: list(order())) if kept else order()
    for label, (x, position) in enumerate(orders, start=int(scores.n_classes == 2)):
        is_hit = context.y == (scores.proba.argmax(axis=1) if top_label else label)
        mass = np.bincount(position, context.weight)
        present = mass > 0
        yield Tally(x[present], mass[present], np.bincount(position, context.weight * is_hit)[present])

"""Each class's rows in order of score, pooled in narrow cells: what binning and isotonic fits start from."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from smartcal.calibrators.solver import FitContext
from smartcal.inputs import LOG_FLOOR, Array
from smartcal.maps import axis_values
from smartcal.stats import Cells, cells_of

_KEPT_CELLS = 2_000_000


class Tally(NamedTuple):
    """The weight in each cell, and the part of it that belongs to the class.

    A fit sees only the cells and never a score, so its knots hold none.
    """

    cells: Cells
    mass: Array
    hits: Array


def natural_axis(context: FitContext) -> str:
    """Probabilities, unless the logits reach so far that probabilities would tie at 0 and 1."""
    return "logit" if context.scores.floor < LOG_FLOOR else "probability"


def tallies(context: FitContext, axis: str, top_label: bool = False) -> Iterator[Tally]:
    scores = context.scores

    def order() -> Iterator[tuple[Cells, Array]]:
        return (cells_of(values, axis) for values in axis_values(scores, axis, top_label))

    kept = scores.proba.size <= _KEPT_CELLS
    orders = context.shared(("order", axis, top_label), lambda: list(order())) if kept else order()
    for label, (cells, position) in enumerate(orders, start=int(scores.n_classes == 2)):
        is_hit = context.y == (scores.proba.argmax(axis=1) if top_label else label)
        mass, hits = np.bincount(position, context.weight), np.bincount(position, context.weight * is_hit)
        present = mass > 0
        yield Tally(Cells(*(each[present] for each in cells)), mass[present], hits[present])

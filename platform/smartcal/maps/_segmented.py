"""A slope and a bias for each segment, on top of the map that all rows share."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from smartcal.errors import InputError
from smartcal.inputs import Array, Scores
from smartcal.maps._base import FittedMap, look_up


@dataclass(frozen=True, eq=False)
class Segmented(FittedMap):
    """Corrects another map with a slope and a bias for each segment.

    The slope is at least 0.05, which keeps the order of the rows within a segment.

    Parameters
    ----------
    base : FittedMap
        The map that all rows share.
    slopes : list of ndarray of shape (levels,)
        For each segment column, what each level adds to the slope.
    biases : list of ndarray of shape (levels, K)
        For each segment column, what each level adds to each class's logit. With two classes the
        shape may be (levels, 1), for the second class.

    Notes
    -----
    Let a be the sum of ``slopes[column][level]`` over the segment columns, and b the sum of
    ``biases[column][level]``. The level −1 adds nothing. The output is::

        softmax(max(1 + a, 0.05) * log(base(p)) + b)

    The map sees the row's segments if it is the outermost map, or the first step of a ``chain``, or inside a
    ``mixture`` or a ``keep_top`` that sees them.

    Examples
    --------
    >>> import numpy as np
    >>> from smartcal.maps import Identity, Segmented
    >>> from smartcal.inputs import Scores
    >>> triples_odds = Segmented(Identity(), [np.zeros(1)], [np.log([[3.0]])])
    >>> rows = Scores(np.full((2, 2), 0.5), segments=np.array([[0], [-1]]))
    >>> triples_odds.transform(rows).round(3)
    array([[0.25, 0.75],
           [0.5 , 0.5 ]])
    """

    SMALLEST_SLOPE: ClassVar[float] = 0.05

    kind = "segmented"
    base: FittedMap
    slopes: list[Array]
    biases: list[Array]

    def __post_init__(self) -> None:
        if [slope.shape for slope in self.slopes] != [bias.shape[:-1] for bias in self.biases]:
            raise InputError("a segmented map needs one slope and one row of biases for each level.")

    @cached_property
    def _tables(self) -> list[Array]:
        """For each column (1 + K, 1 + levels): slopes above biases, after zeros for an unknown level."""
        tables = []
        for slope, bias in zip(self.slopes, self.biases, strict=True):
            first_class = [np.zeros_like(slope)] * (bias.shape[1] == 1)
            tables.append(np.pad(np.vstack([slope, *first_class, bias.T]), ((0, 0), (1, 0))))
        return tables

    def apply(self, scores: Scores) -> Scores:
        logs = self.base.apply(scores).log_proba.T
        if scores.segments is None or not self.slopes:
            return Scores.softmax(logs.copy())
        parts = (
            look_up(table, code + 1) for table, code in zip(self._tables, scores.segments.T, strict=True)
        )
        added = next(parts)
        for part in parts:
            added += part
        logits = logs * np.maximum(1.0 + added[0], self.SMALLEST_SLOPE)
        logits += added[1:]
        return Scores.softmax(logits)

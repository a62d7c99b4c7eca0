"""A curve for each label of a multi-label model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from smartcal.calibrators.maps._base import FittedMap, look_up
from smartcal.errors import InputError
from smartcal.inputs import Array, Scores


@dataclass(frozen=True, eq=False)
class LabelCurves(FittedMap):
    """Two classes. The log-odds are piecewise linear in (logit - centre) / scale, and flat beyond the knots.

    A row's first segment code says which label's curve it gets. With no segments it gets the first.

    Parameters
    ----------
    centres, scales : ndarray of shape (L,)
        What standardises each label's logits.
    knots : ndarray of shape (k,)
        Rising standardised logits, the same for all labels.
    log_odds : ndarray of shape (L, k)
        Each label's output at the knots.

    Examples
    --------
    >>> import numpy as np
    >>> from smartcal.inputs import Scores
    >>> curves = LabelCurves(np.zeros(2), np.ones(2), np.array([-1.0, 1.0]), np.array([[-1, 1], [0, 2]]))
    >>> curves.transform(Scores(np.full((2, 2), 0.5), segments=np.array([[0], [1]])))[:, 1].round(3)
    array([0.5  , 0.731])
    """

    kind = "label_curves"
    since_version = 2
    centres: Array
    scales: Array
    knots: Array
    log_odds: Array

    def __post_init__(self) -> None:
        shaped = self.log_odds.shape == (*self.centres.shape, *self.knots.shape)
        if not (shaped and self.scales.shape == self.centres.shape and self.scales.min() > 0):
            raise InputError("each label's curve needs a centre, a positive scale and a value at each knot.")

    @cached_property
    def _table(self) -> Array:
        """(2 + k, L): the centre, the scale, the value at the first knot, and the slope after each knot."""
        slopes = np.diff(self.log_odds) / np.diff(self.knots)
        return np.vstack([self.centres, self.scales, self.log_odds[:, 0], slopes.T])

    def of_label(self, position: int) -> "LabelCurves":
        """One label's curve, for rows with no segments."""
        one = slice(position, position + 1)
        return LabelCurves(self.centres[one], self.scales[one], self.knots, self.log_odds[one])

    def apply(self, scores: Scores) -> Scores:
        own = self._table[:, :1] if scores.segments is None else look_up(self._table, scores.segments.T[0])
        logs = scores.log_proba.T
        place = (logs[1] - logs[0] - own[0]) / own[1]
        covered = np.clip(place - self.knots[:-1, None], 0.0, np.diff(self.knots)[:, None])
        covered *= own[3:]
        log_odds = covered.sum(axis=0) + own[2]
        return Scores.softmax(np.stack([log_odds * 0.0, log_odds]))

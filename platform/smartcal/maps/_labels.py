"""The maps of a model that gives each row any number of labels."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from smartcal.inputs import Array, LabelScores, Scores
from smartcal.maps._base import FittedMap


@dataclass(frozen=True, eq=False)
class LogitCurve(FittedMap):
    """For two classes, log-odds that are piecewise linear in the logit.

    Parameters
    ----------
    knots : ndarray
        Rising values of the logit z₂ − z₁.
    log_odds : ndarray
        The second class's log-odds at each knot.

    Notes
    -----
    The curve joins these points with straight lines, and is flat beyond them. The output is::

        softmax([0, interp(z[1] - z[0], knots, log_odds)])
    """

    kind = "logit_curve"
    knots: Array
    log_odds: Array

    def apply(self, scores: Scores) -> Scores:
        logs = scores.log_proba.T
        log_odds = np.interp(logs[1] - logs[0], self.knots, self.log_odds)
        return Scores.softmax(np.stack([log_odds * 0.0, log_odds]))


@dataclass(frozen=True, eq=False)
class PerLabel(FittedMap):
    """For many labels, a map of two classes for each label.

    Parameters
    ----------
    members : list of FittedMap
        Each label's map. A file keeps them as the ``map`` of each entry of ``labels``.

    Notes
    -----
    Take each label's score alone, as the second of two classes. If it is a logit, first clip it to ±1000.
    Apply that label's map by the three steps of `FittedMap`, and keep the second output.
    """

    kind = "per_label"
    members: list[FittedMap]

    def apply(self, scores: Scores) -> Scores:
        return LabelScores(self.transform(scores), from_logits=False)

    def transform(self, scores: Scores) -> Array:
        labels = cast(LabelScores, scores)
        return np.stack(
            [member.transform(labels.of_label(j))[:, 1] for j, member in enumerate(self.members)]
        ).T

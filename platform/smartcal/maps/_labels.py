"""The maps of a model that gives each row any number of labels."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from smartcal.inputs import Array, LabelScores, Scores
from smartcal.maps._base import FittedMap


@dataclass(frozen=True, eq=False)
class LogitCurve(FittedMap):
    """Two classes. The log-odds are piecewise linear in the logit, and flat beyond the ``knots``."""

    kind = "logit_curve"
    knots: Array
    log_odds: Array

    def apply(self, scores: Scores) -> Scores:
        logs = scores.log_proba.T
        log_odds = np.interp(logs[1] - logs[0], self.knots, self.log_odds)
        return Scores.softmax(np.stack([log_odds * 0.0, log_odds]))


@dataclass(frozen=True, eq=False)
class PerLabel(FittedMap):
    """A map of two classes for each label's score."""

    kind = "per_label"
    members: list[FittedMap]

    def apply(self, scores: Scores) -> Scores:
        return LabelScores(self.transform(scores), from_logits=False)

    def transform(self, scores: Scores) -> Array:
        labels = cast(LabelScores, scores)
        return np.stack(
            [member.transform(labels.of_label(j))[:, 1] for j, member in enumerate(self.members)]
        ).T

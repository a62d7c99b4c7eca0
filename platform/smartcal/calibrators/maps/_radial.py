"""A correction that depends on where the whole row of scores lies."""

from dataclasses import dataclass

import numpy as np

from smartcal.calibrators.maps._base import FittedMap
from smartcal.inputs import Array, Scores


def radial_position(scores: Scores, offset: float) -> Array:
    """(K, n): -log(3 - log(p + offset)), less each row's mean. The double log tames the deepest tails."""
    position = np.log(3.0 - np.log(scores.proba.T + offset))
    return position.mean(axis=0) - position


def squared_distances(centres: Array, position: Array) -> Array:
    """(centres, n), from (centres, K) and (K, n)."""
    result = (-2.0 * centres) @ position
    result += np.einsum("mk,mk->m", centres, centres)[:, None]
    result += np.einsum("kn,kn->n", position, position)
    return result


@dataclass(frozen=True, eq=False)
class Radial(FittedMap):
    """softmax(log base(p) + W r + b), where r_j = exp(-sharpness * |u - centre_j|²), u being the position."""

    kind = "radial"
    base: FittedMap
    offset: float
    sharpness: float
    centres: Array
    weights: Array
    bias: Array

    def apply(self, scores: Scores) -> Scores:
        distances = squared_distances(self.centres, radial_position(scores, self.offset))
        logits = self.weights @ np.exp(-self.sharpness * np.maximum(distances, 0.0))
        logits += self.bias[:, None]
        logits += self.base.apply(scores).log_proba.T
        return Scores.softmax(logits)

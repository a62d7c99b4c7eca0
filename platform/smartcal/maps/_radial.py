"""A correction that depends on where the whole row of scores lies."""

from dataclasses import dataclass

import numpy as np

from smartcal.inputs import Array, Scores
from smartcal.maps._base import FittedMap

# Rounds off each peak, where a square root would magnify rounding errors.
_BLUNTNESS = 1e-4


def log_ratios(scores: Scores, offset: float) -> Array:
    """(K, n): log(p + offset), less each row's mean."""
    logs = np.log(scores.proba.T + offset)
    return logs - logs.mean(axis=0)


def squashed(ratios: Array, middle: Array, spread: Array) -> Array:
    """Linear near each class's middle, and logarithmic in its tails."""
    return np.arcsinh((ratios - middle[:, None]) / spread[:, None])


def squared_distances(centres: Array, position: Array) -> Array:
    """(centres, n), from (centres, K) and (K, n)."""
    result = (-2.0 * centres) @ position
    result += np.einsum("mk,mk->m", centres, centres)[:, None]
    result += np.einsum("kn,kn->n", position, position)
    return result


def peaks(centres: Array, position: Array) -> Array:
    """(centres, n): the Laplace kernel, which resolves near rows and still reaches far ones."""
    return np.exp(-np.sqrt(squared_distances(centres, position) + _BLUNTNESS))


@dataclass(frozen=True, eq=False)
class Radial(FittedMap):
    """Corrects another map by how near the whole row lies to each of some centres.

    Parameters
    ----------
    base : FittedMap
        The map that is corrected.
    offset : float
        Added to p before its logarithm is taken.
    middle, spread : ndarray of shape (K,)
        The location and the scale of each class's values.
    axes : ndarray of shape (D, K)
        The directions in which distance is measured.
    centres : ndarray of shape (M, D)
        The points that a row is compared with.
    weights : ndarray of shape (K, M)
        What nearness to each centre adds to each class's logit.
    bias : ndarray of shape (K,)
        What is added to each class's logit.

    Notes
    -----
    The output is the last line of::

        v = log(p + offset) - mean(log(p + offset))
        u = axes @ asinh((v - middle) / spread)
        r[j] = exp(-sqrt(sum((u - centres[j]) ** 2) + 0.0001))
        softmax(log(base(p)) + weights @ r + bias)
    """

    kind = "radial"
    base: FittedMap
    offset: float
    middle: Array
    spread: Array
    axes: Array
    centres: Array
    weights: Array
    bias: Array

    def apply(self, scores: Scores) -> Scores:
        position = self.axes @ squashed(log_ratios(scores, self.offset), self.middle, self.spread)
        logits = self.weights @ peaks(self.centres, position)
        logits += self.bias[:, None]
        logits += self.base.apply(scores).log_proba.T
        return Scores.softmax(logits)

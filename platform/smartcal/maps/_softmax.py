"""Maps that end in a softmax over all classes."""

from dataclasses import dataclass

import numpy as np

from smartcal.inputs import Array, Scores
from smartcal.maps._base import FittedMap, look_up


@dataclass(frozen=True, eq=False)
class Temperature(FittedMap):
    """Makes every row more or less confident by one factor.

    Parameters
    ----------
    inverse : float
        1 over the temperature. A value below 1 lowers the confidence.

    Notes
    -----
    The output is::

        softmax(inverse * z)
    """

    kind = "temperature"
    inverse: float

    def apply(self, scores: Scores) -> Scores:
        return Scores.softmax(scores.log_proba.T * self.inverse)


def temperature_bins(scores: Scores, confidence_edges: Array, entropy_edges: Array) -> Array:
    by_confidence = np.searchsorted(confidence_edges, scores.proba.max(axis=1))
    return by_confidence * (len(entropy_edges) + 1) + np.searchsorted(entropy_edges, scores.entropy)


@dataclass(frozen=True, eq=False)
class BinnedTemperature(FittedMap):
    """A temperature for each cell of a grid of confidence by entropy.

    Parameters
    ----------
    confidence_edges : ndarray of shape (A,)
        Rising edges for the row's largest probability.
    entropy_edges : ndarray of shape (B,)
        Rising edges for the row's entropy.
    inverses : ndarray of shape ((A + 1) * (B + 1),)
        1 over each cell's temperature.

    Notes
    -----
    Let a be the number of ``confidence_edges`` below max p, and b the number of ``entropy_edges`` below the
    entropy. Counting from 0, the output is::

        softmax(inverses[a * (B + 1) + b] * z)

    The output jumps at an edge. In torch, the gradient is that of the row's own cell.
    """

    kind = "binned_temperature"
    confidence_edges: Array
    entropy_edges: Array
    inverses: Array

    def apply(self, scores: Scores) -> Scores:
        bins = temperature_bins(scores, self.confidence_edges, self.entropy_edges)
        return Scores.softmax(scores.log_proba.T * look_up(self.inverses, bins))


@dataclass(frozen=True, eq=False)
class EntropyGate(FittedMap):
    """Gives equal chances to the rows that are too uncertain, and maps the others.

    Parameters
    ----------
    threshold : float
        The largest entropy that is mapped.
    accepted : FittedMap
        The map for the rows up to that entropy.

    Notes
    -----
    The output is ``accepted(p)`` if the entropy is at most ``threshold``. Otherwise it is 1 / K for every
    class, and its gradient in torch is 0.
    """

    kind = "entropy_gate"
    threshold: float
    accepted: FittedMap

    def apply(self, scores: Scores) -> Scores:
        inside = self.accepted.apply(scores).proba.T
        return Scores(np.where(scores.entropy <= self.threshold, inside, 1 / scores.n_classes).T)


def affine_features(scores: Scores, feature: str) -> Array:
    """The (K, n) input of an `Affine` map."""
    if feature == "sqrt":
        return np.sqrt(scores.proba.T)
    logs = scores.log_proba.T
    return {"log": lambda: logs, "centred": lambda: logs - logs.mean(axis=0)}[feature]()


@dataclass(frozen=True, eq=False)
class Affine(FittedMap):
    """A matrix and a bias on the logarithms of the probabilities.

    Parameters
    ----------
    weights : ndarray of shape (K, K) or (K,)
        The matrix W, with a row for each output class, or just its diagonal.
    bias : ndarray of shape (K,)
        What is added to each class's logit.
    feature : {"log", "centred", "sqrt"}
        What W multiplies: f is z, z less its mean, or the square root of p.
    inverse : float
        The factor on z itself.

    Notes
    -----
    The output is::

        softmax(inverse * z + W @ f + bias)

    The square root has no finite slope at 0, so torch takes that slope as 0.
    """

    kind = "affine"
    weights: Array
    bias: Array
    feature: str = "log"
    inverse: float = 1.0

    def apply(self, scores: Scores) -> Scores:
        features = affine_features(scores, self.feature)
        logits = self.weights[:, None] * features if self.weights.ndim == 1 else self.weights @ features
        logits += self.bias[:, None]
        logits += self.inverse * scores.log_proba.T
        return Scores.softmax(logits)


def link_features(scores: Scores, low: Array, high: Array) -> Array:
    """The (bases, K, n) terms of a `Link`."""
    proba, logs = scores.proba.T, scores.log_proba.T
    features = np.empty_like(proba, shape=(3 + len(low) + len(high), *proba.shape), order="C")
    features[0] = logs
    features[1] = proba
    np.log(1.0 - logs, out=features[2])
    np.negative(features[2], out=features[2])
    lower, upper = features[3 : 3 + len(low)], features[3 + len(low) :]
    np.log(np.add(proba, low[:, None, None], out=lower), out=lower)
    np.log(np.subtract(1.0 + high[:, None, None], proba, out=upper), out=upper)
    np.negative(upper, out=upper)
    return features


@dataclass(frozen=True, eq=False)
class Link(FittedMap):
    """One curve that all classes share, followed by a softmax.

    Parameters
    ----------
    low, high : ndarray
        Small offsets, each of which adds a term that bends the curve near 0 or near 1.
    coefficients : ndarray of shape (3 + len(low) + len(high),)
        The weight of each term.

    Notes
    -----
    The output is softmax(g). For each class, g is the sum of ``coefficients`` times these terms, in order::

        z
        p
        -log(1 - z)
        log(p + e)        for each e in low
        -log(1 + e - p)   for each e in high
    """

    kind = "link"
    low: Array
    high: Array
    coefficients: Array

    def apply(self, scores: Scores) -> Scores:
        features = link_features(scores, self.low, self.high)
        logits = self.coefficients @ features.reshape(len(features), -1)
        return Scores.softmax(logits.reshape(features.shape[1:]))

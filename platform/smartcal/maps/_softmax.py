"""Maps that end in a softmax over all classes."""

from dataclasses import dataclass

import numpy as np

from smartcal.inputs import Array, Scores
from smartcal.maps._base import FittedMap, look_up


@dataclass(frozen=True, eq=False)
class Temperature(FittedMap):
    """softmax(inverse * log p)."""

    kind = "temperature"
    inverse: float

    def apply(self, scores: Scores) -> Scores:
        return Scores.softmax(scores.log_proba.T * self.inverse)


def temperature_bins(scores: Scores, confidence_edges: Array, entropy_edges: Array) -> Array:
    by_confidence = np.searchsorted(confidence_edges, scores.proba.max(axis=1))
    return by_confidence * (len(entropy_edges) + 1) + np.searchsorted(entropy_edges, scores.entropy)


@dataclass(frozen=True, eq=False)
class BinnedTemperature(FittedMap):
    """`Temperature` with one value for each cell of a grid of confidence by entropy."""

    kind = "binned_temperature"
    confidence_edges: Array
    entropy_edges: Array
    inverses: Array

    def apply(self, scores: Scores) -> Scores:
        bins = temperature_bins(scores, self.confidence_edges, self.entropy_edges)
        return Scores.softmax(scores.log_proba.T * look_up(self.inverses, bins))


@dataclass(frozen=True, eq=False)
class EntropyGate(FittedMap):
    """``accepted`` for rows whose entropy is at most the threshold, the uniform distribution for others."""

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
    """softmax(inverse * log p + W f + b), where f is log p ("log"), that less its mean ("centred") or √p.

    ``weights`` is W, (K, K) with a row for each output class, or just its diagonal, (K,).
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
    """softmax(g(p)) with one g for all classes.

    g weighs, in order: log p; p; -log(1 - log p); log(p + e) for e in ``low``;
    -log(1 + e - p) for e in ``high``.
    """

    kind = "link"
    low: Array
    high: Array
    coefficients: Array

    def apply(self, scores: Scores) -> Scores:
        features = link_features(scores, self.low, self.high)
        logits = self.coefficients @ features.reshape(len(features), -1)
        return Scores.softmax(logits.reshape(features.shape[1:]))

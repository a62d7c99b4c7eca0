"""One sigmoid for each class against the rest."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit

from smartcal.inputs import Array, Scores
from smartcal.maps._base import FittedMap, from_one_vs_rest, one_vs_rest_rows


def _spline_terms(logit: Array, knots: Array) -> list[Array]:
    """The logit, then cubic B-splines of asinh(logit) centred on each class's evenly spaced knots."""
    spacing = knots[:, 1:2] - knots[:, :1]
    position = (np.clip(np.arcsinh(logit), knots[:, :1], knots[:, -1:]) - knots[:, :1]) / spacing
    terms = [logit]
    for centre in range(knots.shape[1]):
        outer = np.maximum(2.0 - np.abs(position - centre), 0.0)
        inner = np.maximum(outer - 1.0, 0.0)
        terms.append((outer * outer * outer - 4.0 * inner * inner * inner) / 6.0)
    return terms


def sigmoid_features(scores: Scores, basis: str, knots: Array) -> Array:
    """The (classes, terms, n) inputs of `Sigmoids`."""

    def logs() -> tuple[Array, Array]:
        return one_vs_rest_rows(scores.log_proba.T), -one_vs_rest_rows(scores.log_complement.T)

    def logit() -> Array:
        return np.add(*logs())

    proba = one_vs_rest_rows(scores.proba.T)
    one = np.ones_like(proba)
    terms: dict[str, Callable[[], list[Array]]] = {
        "probability": lambda: [proba, one],
        "logit": lambda: [logit(), one],
        "beta": lambda: [*logs(), one],
        "beta_midpoint": lambda: [logs()[0] + math.log(2), logs()[1] - math.log(2)],
        "quadratic": lambda: [logit(), logit() ** 2, one],
        "spline": lambda: [*_spline_terms(logit(), knots), one],
    }
    return np.stack(terms[basis](), axis=1)


@dataclass(frozen=True, eq=False)
class Sigmoids(FittedMap):
    """A logistic curve for each class against the rest.

    Parameters
    ----------
    basis : str
        Which terms the curves take. See the notes.
    coefficients : ndarray of shape (curves, terms)
        The weight of each term in each curve.
    knots : ndarray of shape (curves, knots)
        For "spline", each curve's evenly spaced knots. Otherwise it is empty.

    Notes
    -----
    Each class gets the sigmoid of its ``coefficients`` times its terms, and the K results are divided by
    their sum. With two classes there is one curve, for the second class, and the first gets the rest. The
    terms of each ``basis`` are::

        probability     p, 1
        logit           x, 1
        beta            z, -c, 1
        beta_midpoint   z + log(2), -c - log(2)
        quadratic       x, x ** 2, 1
        spline          x, B((t - knot) / spacing) for each knot, 1

    For the spline, t is asinh(x) clipped to the range of the knots, and::

        B(u) = (max(2 - abs(u), 0) ** 3 - 4 * max(1 - abs(u), 0) ** 3) / 6
    """

    kind = "sigmoids"
    basis: str
    coefficients: Array
    knots: Array = field(default_factory=lambda: np.empty(0))

    def apply(self, scores: Scores) -> Scores:
        features = sigmoid_features(scores, self.basis, self.knots)
        return from_one_vs_rest(expit((self.coefficients[:, None, :] @ features)[:, 0]))

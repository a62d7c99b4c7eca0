"""One smooth function shared by all classes, optionally followed by coefficients for each class."""

from typing import Any

import numpy as np

from smartcal.calibrators import maps
from smartcal.calibrators._base import Calibrator
from smartcal.calibrators._matrix import after, matrix_suits
from smartcal.calibrators._scaling import smoothed
from smartcal.calibrators._space import Choice, Real
from smartcal.calibrators.solver import Design, fit_affine, fit_shared_softmax, fit_sigmoids, fit_temperature
from smartcal.inputs import Array, Sample, Scores

_LOW = np.array([1e-6, 1e-3, 3e-2])
_HIGH = np.array([1e-3, 3e-2])
_N_TERMS = 3 + len(_LOW) + len(_HIGH)


def _against_true_class(scores: Scores, y: Array) -> Array:
    features = maps.link_features(scores, _LOW, _HIGH)
    features -= features[:, y, np.arange(len(y))][:, None, :]
    return features


def _second_against_first(scores: Scores, y: Array) -> tuple[Array, Array]:
    features = maps.link_features(scores, _LOW, _HIGH)
    return (features[:, 1] - features[:, 0])[None], y[None].astype(np.float64)


def fit_link(sample: Sample, penalty: float) -> maps.FittedMap:
    centre = np.zeros(_N_TERMS)
    centre[0] = fit_temperature(sample)
    precision = np.diag(np.r_[1e-3, np.full(_N_TERMS - 1, penalty)])
    if sample.n_classes == 2:
        design = Design(sample, "link", _second_against_first, _N_TERMS // 2)
        coefficients = fit_sigmoids(design, centre[None], precision[None])[0]
    else:
        coefficients = fit_shared_softmax(
            Design(sample, "link", _against_true_class, _N_TERMS), centre, precision
        )
    return smoothed(maps.Link(_LOW, _HIGH, coefficients), sample, 0.3)


class Link(Calibrator):
    """softmax(g(p)) with one smooth g for all classes, optionally followed by structured scaling."""

    name = "link"
    space = {
        "penalty": Real(0.3, 300.0),
        "then": Choice(("none", "vector", "matrix")),
        "on": Choice(("log", "sqrt"), when={"then": ("vector", "matrix")}),
        "class_penalty": Real(0.03, 30.0, when={"then": ("vector", "matrix")}),
    }
    grid = ({}, {"then": "vector"}, {"then": "matrix"})

    def __init__(
        self,
        *,
        penalty: float = 10.0,
        then: str = "none",
        on: str = "log",
        class_penalty: float = 1.0,
        input_kind: str = "probabilities",
        classes: Any = None,
    ):
        super().__init__(input_kind=input_kind, classes=classes)
        self.penalty = penalty
        self.then = then
        self.on = on
        self.class_penalty = class_penalty

    def _fit(self, sample: Sample) -> maps.FittedMap:
        key = ("link", self.penalty)
        link = sample.cached(key, lambda: fit_link(sample, self.penalty))
        if self.then == "none":
            return link
        own = self.class_penalty * sample.n_classes
        off = own * (sample.n_classes - 1) if self.then == "matrix" else None
        second = fit_affine(
            after(sample, link, key), bias=own, diagonal=own, off_diagonal=off, feature=self.on
        )
        return maps.Chain([link, second])

    def suits(self, n_rows: float, n_classes: int) -> bool:
        return self.then != "matrix" or matrix_suits(n_rows, n_classes)

"""One smooth function shared by all classes, optionally followed by coefficients for each class."""

import numpy as np

from smartcal import maps
from smartcal.calibrators._matrix import OnDevice, apply_first_stage, matrix_suits
from smartcal.calibrators._scaling import smoothed
from smartcal.calibrators._space import Choice, Real
from smartcal.calibrators.solver import (
    FIXED,
    Features,
    FitContext,
    fit_affine,
    fit_shared_softmax,
    fit_sigmoids,
    fit_temperature,
)
from smartcal.inputs import Array, Scores

DEFAULT_PENALTY = 5.0

LOW_OFFSETS = np.array([1e-6, 1e-3, 3e-2])
HIGH_OFFSETS = np.array([1e-2])
# How large each term's coefficient is expected to be, after log p, which is free.
_SCALES = np.array([2.0, 2.0, 1.0, 1.0, 1.0, 1.0])
_N_TERMS = 1 + len(_SCALES)
_SMOOTHING_ROWS = 0.3
_MANY_CLASSES, _ENOUGH_ROWS = 256, 2_000
# Keeps classes apart where the scores tell nothing.
_LEAST_SLOPE = 1e-6


def _terms(scores: Scores) -> Array:
    return maps.link_features(scores, LOW_OFFSETS, HIGH_OFFSETS)


def _second_against_first(scores: Scores, y: Array) -> tuple[Array, Array]:
    features = _terms(scores)
    return (features[:, 1] - features[:, 0])[None], y[None].astype(np.float64)


def _fit_link(context: FitContext, penalty: float) -> maps.FittedMap:
    centre = np.zeros(_N_TERMS)
    centre[0] = fit_temperature(context)
    # The temperature may move by a few times its own size, which bounds it on separable rows.
    precision = np.diag(np.append(0.1 / max(centre[0], 1e-3) ** 2, penalty / _SCALES**2))
    if context.n_classes == 2:
        design = Features(context, "link", _second_against_first, _N_TERMS // 2)
        coefficients = fit_sigmoids(design, centre[None], precision[None])[0]
    else:
        design = Features.for_softmax(context, "link", _terms, _N_TERMS)
        coefficients = fit_shared_softmax(design, centre, precision)
        if context.keep_order:
            coefficients = _rising(design, centre, precision, coefficients)
    return smoothed(maps.Link(LOW_OFFSETS, HIGH_OFFSETS, coefficients), context, _SMOOTHING_ROWS)


def _rising(design: Features, centre: Array, precision: Array, coefficients: Array) -> Array:
    """Every term rises with p, so g does if no coefficient is negative. Those that are get fixed at 0."""
    dropped = np.zeros(_N_TERMS, dtype=bool)
    while coefficients.min() < 0:
        dropped[coefficients.argmin()] = True
        fixed = precision + FIXED * np.diag(dropped)
        coefficients = fit_shared_softmax(design, centre * ~dropped, fixed, warm=False) * ~dropped
    coefficients[0] = max(coefficients[0], _LEAST_SLOPE)
    return coefficients


def _enough_rows(context: FitContext) -> FitContext:
    """With very many classes, far fewer rows than a later stage needs settle the link's few coefficients."""
    if context.n_classes <= _MANY_CLASSES or len(context) <= _ENOUGH_ROWS:
        return context
    rows = np.flatnonzero(context.weight)
    return context.on(context.rows.take(np.random.default_rng(0).permutation(rows)[:_ENOUGH_ROWS]))


def link_of(context: FitContext, penalty: float) -> maps.FittedMap:
    return context.cached(("link", penalty), lambda: _fit_link(_enough_rows(context), penalty))


class Link(OnDevice):
    """softmax(g(p)) with one smooth g for all classes, optionally followed by vector or matrix scaling.

    With over 256 classes, g is fitted on 2,000 of the rows.
    """

    name = "link"
    version = 3
    space = {
        "penalty": Real(0.3, 100.0, legal=(1e-6, 1e12)),
        "then": Choice(("none", "vector", "matrix")),
        "on": Choice(("log", "sqrt"), when={"then": ("vector", "matrix")}),
        "class_penalty": Real(0.1, 100.0, legal=(1e-6, 1e12), when={"then": ("vector", "matrix")}),
    }
    grid = (
        {},
        {"penalty": 50.0},
        {"then": "vector", "class_penalty": 0.5},
        {"then": "vector", "class_penalty": 4.0},
        {"then": "vector", "class_penalty": 30.0},
        {"then": "vector", "on": "sqrt", "class_penalty": 0.5},
        {"then": "vector", "on": "sqrt", "class_penalty": 4.0},
        {"then": "matrix", "class_penalty": 1.0},
        {"then": "matrix", "class_penalty": 8.0},
        {"then": "matrix", "on": "sqrt", "class_penalty": 0.2},
        {"then": "matrix", "on": "sqrt", "class_penalty": 1.0},
    )

    penalty: float = DEFAULT_PENALTY
    then: str = "none"
    on: str = "log"
    class_penalty: float = 4.0

    def _fit(self, context: FitContext) -> maps.FittedMap:
        link = link_of(context, self.penalty)
        if self.then == "none":
            return link
        # Logs are about ten times as large as roots, and each class's logit sums K - 1 of them.
        own, others = self.class_penalty, context.n_classes - 1
        diagonal, off_diagonal = (2 * own, 4 * own * others) if self.on == "log" else (own / 2, own / 2)
        second = fit_affine(
            apply_first_stage(context, link, ("link", self.penalty)),
            bias=own,
            diagonal=diagonal,
            off_diagonal=off_diagonal if self.then == "matrix" else None,
            feature=self.on,
        )
        return maps.Chain([link, second])

    def suits(self, n_rows: float, n_classes: int) -> bool:
        return self.then != "matrix" or (n_classes > 2 and matrix_suits(n_rows, n_classes))

    def keeps_order(self) -> bool:
        return self.then == "none"

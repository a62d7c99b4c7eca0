"""Calibrators with coefficients for each class: vector, matrix, Dirichlet and structured scaling."""

from collections.abc import Hashable
from dataclasses import replace

from smartcal import maps
from smartcal.calibrators._base import Calibrator, as_context
from smartcal.calibrators._space import Real
from smartcal.calibrators.solver import FitContext, check_device, fit_affine, fit_temperature, tempered_scores
from smartcal.inputs import Sample

_LEAST_PENALTY = 1e-6
# A first stage's output of up to this many cells is kept for later trials on the same fold.
_KEPT_CELLS = 1_000_000


def matrix_suits(n_rows: float, n_classes: int) -> bool:
    """With a few rows a class, K² coefficients learn nothing that K would not, at K times the cost."""
    return n_rows >= n_classes * max(5, n_classes / 5)


def apply_first_stage(context: FitContext, first: maps.FittedMap, key: Hashable) -> FitContext:
    """The sample as it leaves the first stage named ``key``."""

    def rescore() -> FitContext:
        return context.rescored(first.apply_in_blocks(context.scores), key)

    return context.cached(("after", key), rescore) if context.scores.proba.size <= _KEPT_CELLS else rescore()


class OnDevice(Calibrator):
    """Its matrix fit can run through torch."""

    device: str | None = None

    def fit_map(self, rows: Sample | FitContext) -> maps.FittedMap:
        check_device(self.device)
        context = as_context(rows)
        return self._fit(context if self.device is None else replace(context, device=self.device))

    def suits(self, n_rows: float, n_classes: int) -> bool:
        return matrix_suits(n_rows, n_classes)


def _fit_around_temperature(
    context: FitContext, feature: str, bias: float, diagonal: float, off_diagonal: float | None
) -> maps.Affine:
    """Penalties pull towards temperature scaling, and count in units of it where it shrinks the scores."""
    inverse = fit_temperature(context)
    unit = max(min(inverse, 1.0), 1e-8) ** -2
    return fit_affine(
        context,
        bias=max(bias, _LEAST_PENALTY),
        diagonal=max(diagonal, _LEAST_PENALTY) * unit,
        off_diagonal=None if off_diagonal is None else max(off_diagonal, _LEAST_PENALTY) * unit,
        feature=feature,
        inverse=inverse,
    )


class VectorScaling(Calibrator):
    """softmax(w ⊙ z + b), with a ridge penalty towards temperature scaling."""

    name = "vector_scaling"
    space = {"penalty": Real(0.01, 100.0)}
    grid = ({}, {"penalty": 0.05}, {"penalty": 20.0})

    penalty: float = 1.0

    def _fit(self, context: FitContext) -> maps.FittedMap:
        return _fit_around_temperature(context, "log", self.penalty, self.penalty, None)


class MatrixScaling(OnDevice):
    """softmax(W z + b), on the centred logits where given, penalised towards temperature scaling.

    A search tries a full matrix, here or elsewhere, only with max(5, K / 5) rows a class or more.
    """

    name = "matrix_scaling"
    space = {"penalty": Real(0.3, 1000.0)}
    grid = ({}, {"penalty": 30.0})

    penalty: float = 1.0

    def _fit(self, context: FitContext) -> maps.FittedMap:
        feature = "centred" if context.scores.from_logits else "log"
        return _fit_around_temperature(context, feature, self.penalty, self.penalty, self.penalty)


class Dirichlet(OnDevice):
    """Matrix scaling on log p that penalises only the off-diagonal weights and the intercepts.

    It follows Kull and others (2019).
    """

    name = "dirichlet"
    space = {"off_diagonal_penalty": Real(1.0, 3000.0), "intercept_penalty": Real(0.01, 100.0)}
    grid = ({}, {"off_diagonal_penalty": 5.0}, {"off_diagonal_penalty": 1000.0, "intercept_penalty": 10.0})

    off_diagonal_penalty: float = 100.0
    intercept_penalty: float = 1.0

    def _fit(self, context: FitContext) -> maps.FittedMap:
        # The slight penalty on the diagonal only keeps a separable class's weight finite.
        return _fit_around_temperature(
            context, "log", self.intercept_penalty, 0.02, self.off_diagonal_penalty
        )


def _fit_structured(context: FitContext, penalty: float, full: bool) -> maps.FittedMap:
    smoothing = 1 / (context.total_weight + 1)
    own = max(penalty, _LEAST_PENALTY) * context.n_classes
    off_diagonal = own * (context.n_classes - 1) if full else None
    tempered = context.rescored(tempered_scores(context, smoothing), "temperature")
    second = fit_affine(tempered, bias=own, diagonal=own, off_diagonal=off_diagonal)
    first = maps.Chain([maps.Temperature(fit_temperature(context)), maps.Smoothing(smoothing)])
    return maps.Chain([first, second])


class StructuredVector(Calibrator):
    """Smoothed temperature scaling, then vector scaling under a penalty that grows with K.

    It follows Berta and others (2025).
    """

    name = "structured_vector"
    space = {"penalty": Real(1e-3, 30.0)}
    grid = ({}, {"penalty": 0.01}, {"penalty": 0.1}, {"penalty": 10.0})

    penalty: float = 1.0

    def _fit(self, context: FitContext) -> maps.FittedMap:
        return _fit_structured(context, self.penalty, full=False)


class StructuredMatrix(OnDevice):
    """Smoothed temperature scaling, then matrix scaling whose off-diagonal is penalised K - 1 times more.

    It follows Berta and others (2025).
    """

    name = "structured_matrix"
    space = {"penalty": Real(0.01, 30.0)}
    grid = ({}, {"penalty": 0.2}, {"penalty": 5.0})

    penalty: float = 1.0

    def _fit(self, context: FitContext) -> maps.FittedMap:
        return _fit_structured(context, self.penalty, full=True)

"""Problems with a handful of coefficients, whose Hessian is formed whole."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from smartcal.calibrators.solver._context import FitContext
from smartcal.calibrators.solver._newton import minimise_on
from smartcal.inputs import Array, Scores, row_blocks
from smartcal.stats import Expansion

# Features of up to this many numbers are kept for all folds and trials; larger ones are made again
# block by block, which bounds the memory.
_KEPT_NUMBERS = 6_000_000
#: A penalty that holds a coefficient at its centre.
FIXED = 1e15


class Features:
    """A sample's features under the name ``key``, in blocks of rows. ``make`` takes scores and labels."""

    def __init__(
        self, context: FitContext, key: Hashable, make: Callable[[Scores, Array], Any], n_terms: int
    ):
        self.context, self.key = context, key
        self._make = make
        self._kept = n_terms * len(context) * context.n_classes <= _KEPT_NUMBERS

    @classmethod
    def for_softmax(
        cls, context: FitContext, key: Hashable, terms: Callable[[Scores], Array], n_terms: int
    ) -> "Features":
        """The (terms, K, n) ``terms`` of each class, less those of the true class."""

        def make(scores: Scores, y: Array) -> Array:
            features = terms(scores)
            features -= features[:, y, np.arange(len(y))][:, None, :]
            return features

        return cls(context, key, make, n_terms)

    def _blocks(self) -> Iterable[tuple[slice, Any]]:
        scores = self.context.scores
        blocks = row_blocks(scores.n_rows, scores.n_classes, min_rows=64)
        for rows in blocks:
            yield rows, self._make(scores if len(blocks) == 1 else scores.take(rows), self.context.y[rows])

    def blocks(self) -> Iterable[tuple[slice, Any]]:
        if not self._kept:
            return self._blocks()
        return self.context.shared(("design", self.key), lambda: list(self._blocks()))


def fit_sigmoids(
    design: Features,
    centre: Array,
    penalty: Array,
    *,
    targets: tuple[Array, Array] | None = None,
    warm: bool = True,
) -> Array:
    """Independent logistic regressions, with (models, terms) coefficients.

    Each block holds (models, terms, n) features and (models, n) outcomes. The objective adds half of
    (θ - centre)ᵀ penalty (θ - centre). ``targets`` replace each model's outcomes 0 and 1.
    """
    weight = design.context.weight

    def problem(theta: Array) -> Expansion:
        gap = (theta - centre)[:, :, None]
        gradient, hessian = penalty @ gap, penalty
        value = 0.5 * float(np.vdot(gap, gradient))
        for rows, (features, outcome) in design.blocks():
            if targets is not None:
                outcome = np.where(outcome, targets[1], targets[0])
            logit = (theta[:, None, :] @ features)[:, 0]
            size = np.abs(logit)
            odds = np.exp(-size)
            likelier = 1.0 / (1.0 + odds)
            loss = np.log1p(odds) + 0.5 * (size + logit) - outcome * logit
            value += float((loss @ weight[rows]).sum())
            error = (np.copysign(likelier - 0.5, logit) + 0.5 - outcome) * weight[rows]
            gradient = gradient + features @ error[:, :, None]
            curvature = odds * likelier * likelier * weight[rows]
            hessian = hessian + (features * curvature[:, None, :]) @ features.transpose(0, 2, 1)
        return value, lambda: (gradient[:, :, 0], _solve(hessian, gradient)[:, :, 0])

    return minimise_on(design.context, design.key if warm else None, problem, centre)


def fit_shared_softmax(design: Features, centre: Array, penalty: Array, *, warm: bool = True) -> Array:
    """softmax(Σ θ_j F_j) with one θ for all classes, on features made `for_softmax`."""
    weight = design.context.weight

    def problem(theta: Array) -> Expansion:
        gradient, hessian = penalty @ (theta - centre), penalty
        value = 0.5 * float((theta - centre) @ gradient)
        for rows, features in design.blocks():
            flat = features.reshape(len(theta), -1)
            proba = (theta @ flat).reshape(features.shape[1:])
            largest = proba.max(axis=0)
            proba -= largest
            total = np.exp(proba, out=proba).sum(axis=0)
            value += float((np.log(total) + largest) @ weight[rows])
            proba /= total
            mean = np.einsum("dkn,kn->dn", features, proba)
            gradient = gradient + mean @ weight[rows]
            proba *= weight[rows]
            hessian = hessian + (flat * proba.ravel()) @ flat.T - (mean * weight[rows]) @ mean.T
        return value, lambda: (gradient, _solve(hessian, gradient))

    return minimise_on(design.context, design.key if warm else None, problem, centre)


def _solve(hessian: Array, gradient: Array) -> Array:
    # Collinear terms, as under constant scores, would leave the matrix singular within rounding.
    return np.linalg.solve(hessian * (1.0 + 1e-12 * np.eye(hessian.shape[-1])), gradient)

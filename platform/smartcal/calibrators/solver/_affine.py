"""Vector and matrix scaling: softmax(offset + W f + b), in NumPy or, on a device, in torch."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from smartcal.calibrators.solver._context import FitContext
from smartcal.calibrators.solver._newton import (
    LEAST_EXPONENT,
    is_costly,
    is_single,
    minimise_on,
    rough_tolerance,
)
from smartcal.errors import InputError, import_extra
from smartcal.inputs import TINY, Array, row_blocks
from smartcal.maps import Affine, affine_features
from smartcal.stats import Expansion

# Up to this many coefficients, forming the Hessian is cheaper than conjugate gradients.
_WHOLE_HESSIAN = 64
_MAX_CG_STEPS = 200
# In a costly fit, a step is not refined to gain less than this share of the tolerance.
_NEGLIGIBLE = 0.05
# Nor is its length measured, if the whole step gains less than this many times as much.
_UNMEASURED = 4


class _Backend:
    """Where the (K, n) arrays live. The code below uses only what NumPy and torch spell alike."""

    def __init__(self, device: str | None) -> None:
        self.device = device
        self.xp: Any = np if device is None else import_extra("torch", f"device={device!r}")

    def put(self, array: Array) -> Any:
        return array if self.device is None else self.xp.as_tensor(array, device=self.device)

    def single(self, array: Any) -> Any:
        return array.astype(np.float32) if self.device is None else array.float()

    def single_gap(self, array: Any, less: Any) -> Any:
        """The difference, taken in float64 and kept in float32."""
        return self.xp.subtract(array, less, out=self.xp.empty_like(array, dtype=self.xp.float32))

    def get(self, array: Any) -> Array:
        return array if self.device is None else array.cpu().numpy()


def check_device(device: str | None) -> None:
    try:
        _Backend(device).put(np.zeros(1))
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InputError(f"torch cannot compute in float64 on device={device!r}: {error}") from error


class _Terms:
    """The features of some rows. Coefficients are (K, terms): each class's weights, then its bias."""

    def __init__(self, xp: Any, features: Any, full: bool) -> None:
        self.xp, self.features, self.full = xp, features, full

    def logits(self, theta: Any) -> Any:
        logits = theta[:, :-1] @ self.features if self.full else theta[:, :1] * self.features
        logits += theta[:, -1:]
        return logits

    def pull(self, values: Any, power: int = 1) -> Any:
        """The adjoint of `logits`, with the features raised to ``power``."""
        features, einsum = self.features if power == 1 else self.features**power, self.xp.einsum
        weights = values @ features.T if self.full else einsum("kn,kn->k", values, features)[:, None]
        return self.xp.concatenate([weights, values.sum(1)[:, None]], axis=1)

    def hessian_times(self, vector: Any, proba: Any, weight: Any) -> Any:
        change = self.logits(vector)
        change -= self.xp.einsum("kn,kn->n", proba, change)
        change *= proba
        change *= weight
        return self.pull(change)

    def moments(self, proba: Any, weight: Any) -> Any:
        """Each class's sums of the features and of their squares, weighted by its curvature."""
        curvature = 1.0 - proba
        curvature *= proba
        curvature *= weight
        return self.xp.stack([self.pull(curvature), self.pull(curvature, 2)])

    def hessian_parts(self, proba: Any, weight: Any) -> tuple[Any, Any]:
        """Each class's diagonal block, and the Gram matrix to take from them."""
        ones = self.xp.ones_like(self.features)
        if self.full:
            terms = self.xp.concatenate([self.features, ones[:1]], axis=0)[None]
        else:
            terms = self.xp.stack([self.features, ones], 1)
        root = weight**0.5
        scaled = (proba * root)[:, None, :] * terms
        flat = scaled.reshape(-1, len(weight))
        return scaled @ (terms * root).swapaxes(1, 2), flat @ flat.T


def _for_centred(theta: Array, level: Array) -> Array:
    """The coefficients that give the same logits once ``level`` is taken from the features."""
    centred = theta.copy()
    centred[:, -1] += np.vecdot(theta[:, :-1], level)
    return centred


def _from_centred(gradient: Array, level: Array) -> Array:
    """The adjoint of `_for_centred`, in place."""
    gradient[:, :-1] += gradient[:, -1:] * level
    return gradient


class _WholeHessian:
    """Newton steps from the Hessian itself."""

    def __init__(self, on: _Backend, terms: list[_Terms], weights: list[Any], ridge: Array) -> None:
        self.on, self.terms, self.weights, self.ridge = on, terms, weights, ridge

    def keep(self, proba: Any) -> Any:
        """What `solve` needs of a block's probabilities."""
        return proba

    def solve(self, probas: list[Any], gradient: Array) -> Array:
        n_classes, n_terms = gradient.shape
        hessian, own = np.diag(self.ridge.ravel()), np.arange(n_classes)
        for diagonal, gram in map(_Terms.hessian_parts, self.terms, probas, self.weights):
            hessian -= self.on.get(gram)
            diagonal = self.on.get(diagonal) * (1.0 + 1e-11 * np.eye(n_terms))
            hessian.reshape(n_classes, n_terms, n_classes, n_terms)[own, :, own, :] += diagonal
        return np.linalg.solve(hessian, gradient.ravel()).reshape(gradient.shape)


class _ConjugateGradients:
    """Newton steps from products with the Hessian.

    A step need only be roughly right, since the gradient is exact, so the products are in float32. The
    features are centred first, or their common level would swamp their differences.
    """

    def __init__(
        self, on: _Backend, terms: list[_Terms], weights: list[Any], ridge: Array, negligible: float
    ) -> None:
        self.on, self.ridge, self.negligible = on, ridge, negligible
        centre, full = terms[0].features.mean(1)[:, None], terms[0].full
        self.level = on.get(centre.T if full else centre)
        self.terms = [_Terms(on.xp, on.single_gap(part.features, centre), full) for part in terms]
        self.scale = max(float(weight.max()) for weight in weights)
        self.weights = [on.single(weight / self.scale) for weight in weights]
        # Adding one vector to every class's weights changes no probability. If all classes are penalised
        # alike their weights therefore sum to 0, and keeping them so spares the flattest directions.
        self.zero_sum = full and bool((ridge == ridge[0]).all())
        self.precondition: Callable[[Array], Array] | None = None
        # The best multiple of the preconditioned gradient, in the last Newton step.
        self.length = 1.0

    def keep(self, proba: Any) -> Any:
        # Subnormal numbers would slow every product a hundredfold.
        return proba if proba.itemsize == 4 else self.on.single(proba.clip(1e-18))

    def _total(self, term: Callable[[_Terms, Any, Any], Any], probas: list[Any]) -> Array:
        return self.on.get(sum(map(term, self.terms, probas, self.weights))).astype(np.float64) * self.scale

    def _times(self, vector: Array, probas: list[Any]) -> Array:
        centred = _for_centred(vector, self.level)
        size = np.abs(centred).max() + TINY
        placed = self.on.single(self.on.put(centred / size))
        product = size * self._total(lambda terms, p, w: terms.hessian_times(placed, p, w), probas)
        return _from_centred(product, self.level) + self.ridge * vector

    def _preconditioner(self, probas: list[Any]) -> Callable[[Array], Array]:
        """The inverse of each class's block, taken as a diagonal plus the features' mean, which dominates."""
        first, second = self._total(_Terms.moments, probas)
        mass = first[:, -1:] + TINY
        mean = first / mass
        diagonal = np.maximum(second - first * mean, 1e-6 * second) + self.ridge
        mean[:, :-1] += self.level
        scaled_mean = mean / diagonal
        gain = mass / (1.0 + mass * (mean * scaled_mean).sum(axis=1, keepdims=True))

        def precondition(residual: Array) -> Array:
            result = residual / diagonal - scaled_mean * (
                gain * (scaled_mean * residual).sum(axis=1, keepdims=True)
            )
            return result - result.mean(axis=0) if self.zero_sum else result

        return precondition

    def solve(self, probas: list[Any], gradient: Array) -> Array:
        precondition = self.precondition or self._preconditioner(probas)
        step, residual = np.zeros_like(gradient), gradient.copy()
        search = precondition(residual)
        size = float(np.vdot(residual, search))
        if self.precondition and size * max(self.length, 1) < _UNMEASURED * self.negligible:
            return min(self.length, 1) * search
        # Far from the optimum a rough step serves as well as an exact one.
        enough = max(size * min(0.02, max(size, 1e-5)), self.negligible)
        n_steps = 0
        while (size > enough or not n_steps) and n_steps < _MAX_CG_STEPS:
            product = self._times(search, probas)
            curvature = float(np.vdot(search, product))
            if not curvature > 0:
                break
            if not n_steps:
                self.length = size / curvature
            step += size / curvature * search
            residual -= size / curvature * product
            scaled = precondition(residual)
            size, previous = float(np.vdot(residual, scaled)), size
            search, n_steps = scaled + size / previous * search, n_steps + 1
        # A preconditioner that still works is cheaper kept than renewed.
        self.precondition = precondition if n_steps <= 4 else None
        return step if n_steps else search


class _Problem:
    def __init__(
        self, context: FitContext, features: Array, inverse: float, full: bool, ridge: Array
    ) -> None:
        self.on = on = _Backend(context.device if full else None)
        self.ridge = ridge
        arrays = [context.scores.log_proba.T, features, context.weight, context.y]
        if context.is_fold and full:
            # One copy without the held-out rows costs less than carrying them through every product.
            arrays = [np.compress(context.weight > 0, each, axis=-1) for each in arrays]
        logs, features, weight, labels = arrays
        # A matrix product wants long blocks; a device wants everything at once.
        least_rows = len(weight) if on.device else 1024 if full else 256
        blocks = row_blocks(len(weight), context.n_classes, least_rows)
        self.terms = [_Terms(on.xp, on.put(features[:, rows]), full) for rows in blocks]
        self.weights = [on.put(weight[rows]) for rows in blocks]
        self.true = [(on.put(y), on.put(np.arange(len(y)))) for y in (labels[rows] for rows in blocks)]
        self.precision: np.dtype[Any]
        self.steps: _WholeHessian | _ConjugateGradients
        self.level, self.precision = np.zeros_like(ridge[:, :-1]), np.dtype(np.float64)
        if ridge.size <= _WHOLE_HESSIAN:
            self.steps = _WholeHessian(on, self.terms, self.weights, ridge)
        else:
            negligible = (
                _NEGLIGIBLE * rough_tolerance(ridge.size) * min(weight.mean(), 1) * is_costly(context)
            )
            self.steps = steps = _ConjugateGradients(on, self.terms, self.weights, ridge, negligible)
            if is_single(context):
                self.terms, self.level, self.precision = steps.terms, steps.level, np.dtype(np.float32)
        self.offsets = [on.put(_offsets(logs[:, rows], inverse, self.precision)) for rows in blocks]

    def __call__(self, theta: Array) -> Expansion:
        xp, placed = self.on.xp, self.on.put(_for_centred(theta, self.level).astype(self.precision))
        value, pulled, probas = 0.5 * float(np.vdot(theta, self.ridge * theta)), np.zeros_like(theta), []
        is_start = not theta.any()
        for offset, terms, weight, true in zip(
            self.offsets, self.terms, self.weights, self.true, strict=True
        ):
            if is_start:  # each row's largest offset is 0 already
                values = xp.asarray(offset, copy=True)
            else:
                values = terms.logits(placed)
                values += offset
                values -= xp.amax(values, 0)
            true_logit = values[true]
            if self.precision == np.float32:
                xp.clip(values, LEAST_EXPONENT, 0.0, out=values)
            total = xp.exp(values, out=values).sum(0)
            value += float(((xp.log(total) - true_logit) * weight).sum())
            values /= total
            probas.append(self.steps.keep(values))
            own = self.on.single(weight) if self.precision == np.float32 else weight
            error = values * own
            error[true] -= own
            pulled += self.on.get(terms.pull(error))
        gradient = _from_centred(pulled, self.level) + self.ridge * theta
        return value, lambda: (gradient, self.steps.solve(probas, gradient))


def _offsets(logs: Array, inverse: float, precision: np.dtype[Any]) -> Array:
    """The logits before any coefficient, less each row's largest, which would use up their digits."""
    offsets = np.subtract(logs, logs.max(axis=0), out=np.empty(logs.shape, precision))
    offsets *= inverse
    return offsets


def fit_class_weights(
    context: FitContext,
    key: Hashable,
    features: Array,
    penalty: Array,
    inverse: float = 1.0,
    full: bool = True,
) -> Array:
    """Each class's weights and then its bias, shaped like ``penalty``, which multiplies their squares.

    Every class weighs all the (terms, n) ``features`` if ``full``, and otherwise only its own row of them.
    """
    problem = _Problem(context, features, inverse, full, 2.0 * penalty)
    return minimise_on(context, key, problem, np.zeros_like(penalty), costly=is_costly(context))


def fit_affine(
    context: FitContext,
    *,
    bias: float,
    diagonal: float,
    off_diagonal: float | None = None,
    feature: str = "log",
    inverse: float = 1.0,
) -> Affine:
    """The `Affine` map with the least summed log loss plus each penalty times its coefficients' squares.

    Without ``off_diagonal``, W is diagonal.
    """
    n_classes, full = context.n_classes, off_diagonal is not None
    penalty = np.full((n_classes, n_classes + 1 if full else 2), off_diagonal if full else diagonal, float)
    if full:
        np.fill_diagonal(penalty, diagonal)
    penalty[:, -1] = bias
    key = "affine", feature, full, inverse == 1
    theta = fit_class_weights(context, key, affine_features(context.scores, feature), penalty, inverse, full)
    return Affine(theta[:, :-1].copy() if full else theta[:, 0].copy(), theta[:, -1].copy(), feature, inverse)

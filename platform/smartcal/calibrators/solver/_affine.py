"""Vector and matrix scaling: softmax(offset + W f + b), in NumPy or, on a device, in torch."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from smartcal.calibrators.maps import Affine, affine_features
from smartcal.calibrators.solver._newton import Expansion, minimise_on
from smartcal.errors import InputError, import_extra
from smartcal.inputs import Array, Sample, row_blocks

# Up to this many coefficients, forming the Hessian is cheaper than conjugate gradients.
_WHOLE_HESSIAN = 64
_MAX_CG_STEPS = 200


class _Backend:
    """Where the (K, n) arrays live. The code below uses only what NumPy and torch spell alike."""

    def __init__(self, device: str | None) -> None:
        self.device = device
        self.xp: Any = np if device is None else import_extra("torch", f"device={device!r}")

    def put(self, array: Array) -> Any:
        return array if self.device is None else self.xp.as_tensor(array, device=self.device)

    def get(self, array: Any) -> Array:
        return array if self.device is None else array.cpu().numpy()


def check_device(device: str | None) -> None:
    try:
        _Backend(device).put(np.zeros(1))
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InputError(f"torch cannot compute in float64 on device={device!r}: {error}") from error


class _Block:
    """Some rows. Coefficients are (K, terms): each class's weights, then its bias."""

    def __init__(self, on: _Backend, logs: Array, features: Array, y: Array, full: bool) -> None:
        self.xp, self.full = on.xp, full
        self.logs, self.features = on.put(logs), on.put(features)
        self.true = on.put(y), on.put(np.arange(len(y)))

    def logits(self, theta: Any) -> Any:
        logits = theta[:, :-1] @ self.features if self.full else theta[:, :1] * self.features
        logits += theta[:, -1:]
        return logits

    def pull(self, values: Any, power: int = 1) -> Any:
        """The adjoint of `logits`, with the features raised to ``power``."""
        features = self.features if power == 1 else self.features**power
        einsum = self.xp.einsum
        weights = values @ features.T if self.full else einsum("kn,kn->k", values, features)[:, None]
        return self.xp.concatenate([weights, values.sum(1)[:, None]], axis=1)

    def softmax(self, theta: Any, inverse: float) -> tuple[Any, Any]:
        """Probabilities, and each row's loss."""
        logits = self.logits(theta)
        logits += self.logs if inverse == 1 else inverse * self.logs
        logits -= self.xp.amax(logits, 0)
        true = logits[self.true]
        total = self.xp.exp(logits, out=logits).sum(0)
        logits /= total
        return logits, self.xp.log(total) - true

    def hessian_times(self, vector: Any, proba: Any, weight: Any) -> Any:
        change = self.logits(vector)
        change -= self.xp.einsum("kn,kn->n", proba, change)
        change *= proba
        change *= weight
        return self.pull(change)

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


class _Problem:
    def __init__(self, sample: Sample, features: Array, inverse: float, full: bool, ridge: Array) -> None:
        self.on = on = _Backend(sample.device if full else None)
        self.inverse, self.ridge = inverse, ridge
        # Adding one vector to every class's weights changes no probability. If all classes are penalised
        # alike their weights therefore sum to 0, and keeping them so spares the flattest directions.
        self.zero_sum = full and bool((ridge == ridge[0]).all())
        # A matrix product wants long blocks; a device wants everything at once.
        least = len(sample) if on.device else 1024 if full else 256
        slices = row_blocks(len(sample), sample.n_classes, least)
        logs = sample.scores.log_proba.T
        self.blocks = [_Block(on, logs[:, rows], features[:, rows], sample.y[rows], full) for rows in slices]
        self.weights = [on.put(sample.weight[rows]) for rows in slices]

    def _total(self, term: Callable[[_Block, Any, Any], Any], probas: list[Any]) -> Array:
        return self.on.get(sum(map(term, self.blocks, probas, self.weights)))

    def __call__(self, theta: Array) -> Expansion:
        placed = self.on.put(theta)
        value, probas = 0.5 * float(np.vdot(theta, self.ridge * theta)), []
        for block, weight in zip(self.blocks, self.weights, strict=True):
            proba, loss = block.softmax(placed, self.inverse)
            value += float(loss @ weight)
            probas.append(proba)

        def pull_error(block: _Block, proba: Any, weight: Any) -> Any:
            error = proba * weight
            error[block.true] -= weight
            return block.pull(error)

        def direction() -> tuple[Array, Array]:
            gradient = self._total(pull_error, probas) + self.ridge * theta
            solve = self._solve_whole if theta.size <= _WHOLE_HESSIAN else self._solve_iteratively
            step = solve(probas, gradient)
            probas.clear()
            return gradient, step

        return value, direction

    def _solve_whole(self, probas: list[Any], gradient: Array) -> Array:
        n_classes, n_terms = gradient.shape
        hessian, own = np.diag(self.ridge.ravel()), np.arange(n_classes)
        for block, proba, weight in zip(self.blocks, probas, self.weights, strict=True):
            diagonal, gram = block.hessian_parts(proba, weight)
            hessian -= self.on.get(gram)
            diagonal = self.on.get(diagonal) * (1.0 + 1e-11 * np.eye(n_terms))
            hessian.reshape(n_classes, n_terms, n_classes, n_terms)[own, :, own, :] += diagonal
        return np.linalg.solve(hessian, gradient.ravel()).reshape(gradient.shape)

    def _preconditioner(self, probas: list[Any]) -> Callable[[Array], Array]:
        """The inverse of each class's block, taken as a diagonal plus the features' mean, which dominates."""

        def moments(block: _Block, proba: Any, weight: Any) -> Any:
            curvature = 1.0 - proba
            curvature *= proba
            curvature *= weight
            return block.xp.stack([block.pull(curvature), block.pull(curvature, 2)])

        first, second = self._total(moments, probas)
        mass = first[:, -1:] + 1e-300
        mean = first / mass
        diagonal = np.maximum(second - first * mean, 1e-9 * second) + self.ridge
        leaning = mean / diagonal
        gain = mass / (1.0 + mass * (mean * leaning).sum(axis=1, keepdims=True))

        def precondition(residual: Array) -> Array:
            result = residual / diagonal - leaning * (gain * (leaning * residual).sum(axis=1, keepdims=True))
            return result - result.mean(axis=0) if self.zero_sum else result

        return precondition

    def _solve_iteratively(self, probas: list[Any], gradient: Array) -> Array:
        precondition = self._preconditioner(probas)
        step, residual = np.zeros_like(gradient), gradient.copy()
        search = precondition(residual)
        size = float(np.vdot(residual, search))
        # Far from the optimum a rough step serves as well as an exact one.
        enough = size * min(0.02, max(size, 1e-5))
        for _ in range(_MAX_CG_STEPS):
            placed = self.on.put(search)
            product = self._total(lambda b, p, w: b.hessian_times(placed, p, w), probas)  # noqa: B023
            product += self.ridge * search
            curvature = float(np.vdot(search, product))
            if not curvature > 0:
                break
            step += size / curvature * search
            residual -= size / curvature * product
            scaled = precondition(residual)
            size, previous = float(np.vdot(residual, scaled)), size
            if size <= enough:
                break
            search = scaled + size / previous * search
        return step


def fit_class_weights(
    sample: Sample, key: Hashable, features: Array, penalty: Array, inverse: float = 1.0, full: bool = True
) -> Array:
    """Each class's weights and then its bias, shaped like ``penalty``, which multiplies their squares.

    Every class weighs all the (terms, n) ``features`` if ``full``, and otherwise only its own row of them.
    """
    problem = _Problem(sample, features, inverse, full, 2.0 * penalty)
    return minimise_on(sample, key, problem, np.zeros_like(penalty))


def fit_affine(
    sample: Sample,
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
    n_classes, full = sample.n_classes, off_diagonal is not None
    penalty = np.full((n_classes, n_classes + 1 if full else 2), off_diagonal if full else diagonal, float)
    if full:
        np.fill_diagonal(penalty, diagonal)
    penalty[:, -1] = bias
    key = "affine", feature, full, inverse == 1
    theta = fit_class_weights(sample, key, affine_features(sample.scores, feature), penalty, inverse, full)
    return Affine(theta[:, :-1].copy() if full else theta[:, 0].copy(), theta[:, -1].copy(), feature, inverse)

"""Logistic regressions on one class's score: Platt, beta, quadratic and spline."""

import numpy as np

from smartcal import maps
from smartcal.calibrators._base import Calibrator
from smartcal.calibrators._binning import fit_scaled_bins
from smartcal.calibrators._scaling import smoothed
from smartcal.calibrators._space import Choice, Integer, Real
from smartcal.calibrators.solver import FIXED, Features, FitContext, fit_sigmoids, fit_temperature
from smartcal.inputs import Array, Scores

# Penalises the mean squared change in the log-odds, in whatever terms: enough to keep separable
# classes finite, and about a thousandth of what one row says.
_RIDGE = 2e-4
_NO_KNOTS = np.empty(0)


def _classes(n_classes: int) -> Array:
    return np.arange(1 if n_classes == 2 else 0, n_classes)


def _fit_basis(
    context: FitContext,
    basis: str,
    identity: list[float],
    *,
    penalty: Array | float = 0.0,
    knots: Array = _NO_KNOTS,
    targets: tuple[Array, Array] | None = None,
    dropped: Array | None = None,
) -> maps.Sigmoids:
    """``identity`` holds the coefficients that change nothing; ``dropped`` marks those to keep at 0."""
    classes, eye = _classes(context.n_classes), np.eye(len(identity))

    def make(scores: Scores, y: Array) -> tuple[Array, Array]:
        return maps.sigmoid_features(scores, basis, knots), (y == classes[:, None]).astype(np.float64)

    design = Features(context, ("sigmoids", basis, len(identity)), make, len(identity) + 1)
    gram = sum((x * context.weight[rows]) @ x.transpose(0, 2, 1) for rows, (x, _) in design.blocks())
    precision = _RIDGE / context.total_weight * gram + 1e-11 * eye + penalty
    # Flattened like the overall temperature, the start is never so sure as to hide the curvature.
    centre = np.tile(np.multiply(identity, min(1.0, fit_temperature(context))), (len(classes), 1))
    if dropped is not None:
        centre[dropped] = 0.0
        precision = precision + FIXED * dropped[:, :, None] * eye
    coefficients = fit_sigmoids(design, centre, precision, targets=targets, warm=dropped is None)
    return maps.Sigmoids(basis, coefficients if dropped is None else coefficients * ~dropped, knots)


class Platt(Calibrator):
    """The sigmoid of an affine map, fitted to Platt's soft targets; optionally binned afterwards.

    The soft targets flatten the slope of a strong model a little. For plain logistic regression, with
    intervals, use ``SmartCal(calibrators="platt")``. The binning follows Kumar and others (2019).
    """

    name = "platt"
    version = 3
    space = {
        "input": Choice(("logit", "probability")),
        "binning": Choice(("none", "top_label", "per_class")),
        "bins": Integer(5, 30, when={"binning": ("top_label", "per_class")}),
    }
    grid = ({}, {"input": "probability"}, {"binning": "top_label"}, {"binning": "per_class"})

    input: str = "logit"
    binning: str = "none"
    bins: int = 15

    def _fit(self, context: FitContext) -> maps.FittedMap:
        scaling = context.cached(("platt", self.input), lambda: self._fit_scaling(context))
        if self.binning == "none":
            return scaling
        scaled = context.rescored(scaling.apply_in_blocks(context.scores), ("platt", self.input))
        return maps.Chain([scaling, fit_scaled_bins(scaled, self.bins, self.binning == "top_label")])

    def _fit_scaling(self, context: FitContext) -> maps.FittedMap:
        positives = context.class_weight[_classes(context.n_classes), None]
        targets = 1 / (context.total_weight - positives + 2), (positives + 1) / (positives + 2)
        identity = [1.0, 0.0] if self.input == "logit" else [4.0, -2.0]
        return _fit_basis(context, self.input, identity, targets=targets)


class Beta(Calibrator):
    """Logistic regression on log p and -log(1 - p), with slopes of at least 0.

    It follows Kull and others (2017).
    """

    name = "beta"
    space = {"form": Choice(("abm", "am", "ab"))}
    grid = ({}, {"form": "am"}, {"form": "ab"})
    # Each form's basis, its identity, and how many of its terms are slopes.
    _FORMS = {
        "abm": ("beta", [1.0, 1.0, 0.0], 2),
        "am": ("logit", [1.0, 0.0], 1),
        "ab": ("beta_midpoint", [1.0, 1.0], 2),
    }

    form: str = "abm"

    def _fit(self, context: FitContext) -> maps.FittedMap:
        basis, identity, n_slopes = self._FORMS[self.form]
        fitted = _fit_basis(context, basis, identity)
        dropped = np.zeros(fitted.coefficients.shape, dtype=bool)
        while (slopes := fitted.coefficients[:, :n_slopes]).min() < 0:
            dropped[np.arange(len(slopes)), slopes.argmin(axis=1)] |= slopes.min(axis=1) < 0
            fitted = _fit_basis(context, basis, identity, dropped=dropped)
        return fitted


class Quadratic(Calibrator):
    """The sigmoid of a quadratic in the logit."""

    name = "quadratic"

    def _fit(self, context: FitContext) -> maps.FittedMap:
        return _fit_basis(context, "quadratic", [1.0, 0.0, 0.0])


class Spline(Calibrator):
    """Logistic regression on the logit and cubic B-splines of it, with a penalty on their bending.

    A search tries it only with 20 rows a class or more.
    """

    name = "spline"
    version = 3
    space = {"penalty": Real(0.03, 100.0)}
    grid = ({}, {"penalty": 0.3}, {"penalty": 30.0})
    _N_KNOTS = 8

    penalty: float = 3.0

    def _knots(self, scores: Scores) -> Array:
        position = np.arcsinh(maps.axis_values(scores, "logit", top_label=False))
        low, high = position.min(axis=1), position.max(axis=1)
        # The ends are widened to round numbers, so that neither is a row's score.
        step = 2.0 ** np.floor(np.log2(np.maximum(high - low, 1e-4) / 64))
        ends = (np.floor(low / step + 0.4) - 0.5) * step, (np.ceil(high / step - 0.4) + 0.5) * step
        return np.linspace(*ends, self._N_KNOTS, axis=1)

    def _fit(self, context: FitContext) -> maps.FittedMap:
        knots = context.shared("spline knots", lambda: self._knots(context.scores))
        bend = np.diff(np.eye(self._N_KNOTS), 2, axis=0)
        penalty = np.zeros((self._N_KNOTS + 2,) * 2)
        penalty[1:-1, 1:-1] = self.penalty * (bend.T @ bend + 0.02 * np.eye(self._N_KNOTS))
        identity = [1.0] + [0.0] * (self._N_KNOTS + 1)
        fitted = _fit_basis(context, "spline", identity, penalty=penalty, knots=knots)
        return smoothed(fitted, context, 0.3)

    def suits(self, n_rows: float, n_classes: int) -> bool:
        return n_rows >= 20 * n_classes

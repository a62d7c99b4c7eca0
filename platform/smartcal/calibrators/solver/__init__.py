"""One damped Newton solver, and the convex problems that the calibrators hand to it."""

from smartcal.calibrators.solver._affine import check_device, fit_affine, fit_class_weights
from smartcal.calibrators.solver._context import FitContext
from smartcal.calibrators.solver._mixture import fit_mixture_weights
from smartcal.calibrators.solver._newton import Expansion, minimise, minimise_on
from smartcal.calibrators.solver._small import FIXED, Design, fit_shared_softmax, fit_sigmoids
from smartcal.calibrators.solver._temperature import fit_binned_temperatures, fit_temperature

__all__ = [
    "FIXED",
    "Design",
    "Expansion",
    "FitContext",
    "check_device",
    "fit_affine",
    "fit_binned_temperatures",
    "fit_class_weights",
    "fit_mixture_weights",
    "fit_shared_softmax",
    "fit_sigmoids",
    "fit_temperature",
    "minimise",
    "minimise_on",
]

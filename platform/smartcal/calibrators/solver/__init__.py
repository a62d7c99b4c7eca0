"""One damped Newton solver, and the convex problems that the calibrators hand to it."""

from smartcal.calibrators.solver._affine import check_device, fit_affine, fit_class_weights
from smartcal.calibrators.solver._mixture import fit_mixture_weights
from smartcal.calibrators.solver._small import Design, fit_shared_softmax, fit_sigmoids
from smartcal.calibrators.solver._temperature import fit_binned_temperatures, fit_temperature

__all__ = [
    "Design",
    "check_device",
    "fit_affine",
    "fit_binned_temperatures",
    "fit_class_weights",
    "fit_mixture_weights",
    "fit_shared_softmax",
    "fit_sigmoids",
    "fit_temperature",
]

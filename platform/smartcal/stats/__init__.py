"""Statistics on checked arrays, which the fits and the estimates share."""

from smartcal.stats._mixture import fit_mixture_weights
from smartcal.stats._newton import TOLERANCE, Expansion, Problem, minimise

__all__ = [
    "TOLERANCE",
    "Expansion",
    "Problem",
    "fit_mixture_weights",
    "minimise",
]

"""The calibrators. To add one, subclass `Calibrator` and list it in ``_registry.py``."""

from smartcal import maps
from smartcal.calibrators._base import Calibrator, not_converged
from smartcal.calibrators._registry import (
    REGISTRY,
    Setting,
    grid_settings,
    list_calibrators,
    make_calibrator,
    read_pool,
)
from smartcal.calibrators._space import Choice, Dimension, Integer, Real
from smartcal.calibrators.solver import FitContext

__all__ = [
    "REGISTRY",
    "Calibrator",
    "Choice",
    "Dimension",
    "FitContext",
    "Integer",
    "Real",
    "Setting",
    "grid_settings",
    "list_calibrators",
    "make_calibrator",
    "maps",
    "not_converged",
    "read_pool",
]

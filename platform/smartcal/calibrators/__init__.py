"""The calibrators. To add one, subclass `Calibrator` and list it in ``_registry.py``."""

from smartcal.calibrators._base import Calibrator, LoadedCalibrator, MapEstimator
from smartcal.calibrators._file import (
    calibrator_document,
    open_calibrator,
    read_calibrator,
    reporting_damage,
    write_calibrator,
)
from smartcal.calibrators._registry import (
    REGISTRY,
    Setting,
    grid_settings,
    list_calibrators,
    make_calibrator,
    read_pool,
)
from smartcal.calibrators._space import Choice, Dimension, Integer, Real
from smartcal.calibrators.maps import FittedMap

__all__ = [
    "REGISTRY",
    "Calibrator",
    "Choice",
    "Dimension",
    "FittedMap",
    "Integer",
    "LoadedCalibrator",
    "MapEstimator",
    "Real",
    "Setting",
    "calibrator_document",
    "grid_settings",
    "list_calibrators",
    "make_calibrator",
    "open_calibrator",
    "read_calibrator",
    "read_pool",
    "reporting_damage",
    "write_calibrator",
]

"""The calibrators. To add one, subclass `Calibrator` and list it in ``_registry.py``."""

from smartcal.calibrators._base import Calibrator, LoadedCalibrator, MapEstimator, not_converged
from smartcal.calibrators._file import (
    calibrator_document,
    open_calibrator,
    open_summary,
    read_calibrator,
    reporting_damage,
    write_calibrator,
)
from smartcal.calibrators._order import calibration_table, falling_ranges, order_breaks, scores_at
from smartcal.calibrators._registry import (
    REGISTRY,
    Setting,
    grid_settings,
    list_calibrators,
    make_calibrator,
    read_pool,
)
from smartcal.calibrators._space import Choice, Dimension, Integer, Real
from smartcal.calibrators._summary import FitSummary, lead_logit
from smartcal.calibrators.maps import FittedMap
from smartcal.calibrators.solver import FitContext

__all__ = [
    "REGISTRY",
    "Calibrator",
    "Choice",
    "Dimension",
    "FitContext",
    "FitSummary",
    "FittedMap",
    "Integer",
    "LoadedCalibrator",
    "MapEstimator",
    "Real",
    "Setting",
    "calibration_table",
    "calibrator_document",
    "falling_ranges",
    "grid_settings",
    "lead_logit",
    "list_calibrators",
    "make_calibrator",
    "not_converged",
    "open_calibrator",
    "open_summary",
    "order_breaks",
    "read_calibrator",
    "read_pool",
    "reporting_damage",
    "scores_at",
    "write_calibrator",
]

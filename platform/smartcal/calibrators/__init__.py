"""The calibrators. To add one, subclass `Calibrator` and list it in ``_registry.py``."""

from smartcal.calibrators._base import Calibrator, LoadedCalibrator, MapEstimator, not_converged
from smartcal.calibrators._file import (
    calibrator_document,
    open_calibrator,
    open_population,
    open_summary,
    read_calibrator,
    reporting_damage,
    write_calibrator,
)
from smartcal.calibrators._label_shift import BaseRateEstimate
from smartcal.calibrators._order import calibration_table, falling_ranges, order_breaks, scores_at
from smartcal.calibrators._population import Population
from smartcal.calibrators._registry import (
    REGISTRY,
    Setting,
    grid_settings,
    list_calibrators,
    make_calibrator,
    read_pool,
)
from smartcal.calibrators._space import Choice, Dimension, Integer, Real
from smartcal.calibrators._summary import FitSummary, independent_rows, lead_logit
from smartcal.calibrators._tilt import Tilt, log_ratio, matching_bias, with_bias
from smartcal.calibrators.maps import FittedMap
from smartcal.calibrators.solver import FitContext

__all__ = [
    "REGISTRY",
    "BaseRateEstimate",
    "Calibrator",
    "Choice",
    "Dimension",
    "FitContext",
    "FitSummary",
    "FittedMap",
    "Integer",
    "LoadedCalibrator",
    "MapEstimator",
    "Population",
    "Real",
    "Setting",
    "Tilt",
    "calibration_table",
    "calibrator_document",
    "falling_ranges",
    "grid_settings",
    "independent_rows",
    "lead_logit",
    "list_calibrators",
    "log_ratio",
    "make_calibrator",
    "matching_bias",
    "not_converged",
    "open_calibrator",
    "open_population",
    "open_summary",
    "order_breaks",
    "read_calibrator",
    "read_pool",
    "reporting_damage",
    "scores_at",
    "with_bias",
    "write_calibrator",
]

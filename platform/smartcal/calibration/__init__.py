"""The fitted value, what it remembers of its rows, and its file."""

from smartcal.calibration._calibration import Calibration, Record
from smartcal.calibration._coefficients import intercept_and_slope
from smartcal.calibration._file import (
    as_calibration,
    from_document,
    read_calibration,
    reporting_damage,
    to_document,
    write_calibration,
)
from smartcal.calibration._label_shift import BaseRateEstimate, ShiftError, estimate_shares
from smartcal.calibration._order import calibration_table, falling_ranges, order_breaks, scores_at
from smartcal.calibration._population import Population
from smartcal.calibration._reuse import refuse_fitted_share
from smartcal.calibration._summary import FitSummary, lead_logit

__all__ = [
    "BaseRateEstimate",
    "Calibration",
    "FitSummary",
    "Population",
    "Record",
    "ShiftError",
    "as_calibration",
    "calibration_table",
    "estimate_shares",
    "falling_ranges",
    "from_document",
    "intercept_and_slope",
    "lead_logit",
    "order_breaks",
    "read_calibration",
    "refuse_fitted_share",
    "reporting_damage",
    "scores_at",
    "to_document",
    "write_calibration",
]

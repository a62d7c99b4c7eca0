"""Evidence: whether a model is calibrated, what a calibrator gains, drift, plots and the HTML reports."""

from smartcal.assessment import (
    Assessment,
    Comparison,
    assess,
    compare,
    plot_calibration_curve,
    plot_decision_curve,
    plot_forest,
)
from smartcal.decisions import plot_tradeoff
from smartcal.report._calibrator_report import write_report
from smartcal.report._check_report import write_check_report
from smartcal.report._drift import Drift, check_drift
from smartcal.report._drift_plots import plot_trend
from smartcal.report._gain import Gain, format_gain
from smartcal.report._measure import estimate_gain, measure_gain
from smartcal.report._page import write_page
from smartcal.report._plots import plot_calibration_map, plot_reliability
from smartcal.report._score_shift import ScoreShift

__all__ = [
    "Assessment",
    "Comparison",
    "Drift",
    "Gain",
    "ScoreShift",
    "assess",
    "check_drift",
    "compare",
    "estimate_gain",
    "format_gain",
    "measure_gain",
    "plot_calibration_curve",
    "plot_calibration_map",
    "plot_decision_curve",
    "plot_forest",
    "plot_reliability",
    "plot_tradeoff",
    "plot_trend",
    "write_check_report",
    "write_page",
    "write_report",
]

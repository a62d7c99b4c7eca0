"""Evidence about a calibrator: its gain on held-out rows, drift, plots and the HTML report."""

from smartcal.report._check import write_check_report
from smartcal.report._drift import Drift, check_drift
from smartcal.report._drift_plots import plot_trend
from smartcal.report._gain import Gain, estimate_gain, measure_gain
from smartcal.report._html import write_report
from smartcal.report._plots import plot_calibration_map, plot_reliability
from smartcal.report._score_shift import ScoreShift
from smartcal.report._tables import format_gain

__all__ = [
    "Drift",
    "Gain",
    "ScoreShift",
    "check_drift",
    "estimate_gain",
    "format_gain",
    "measure_gain",
    "plot_calibration_map",
    "plot_reliability",
    "plot_trend",
    "write_check_report",
    "write_report",
]

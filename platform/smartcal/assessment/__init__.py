"""Is this model calibrated? A verdict, figures with intervals, and curves, without fitting a calibrator."""

from smartcal.assessment._assess import assess, assess_sample
from smartcal.assessment._assessment import Assessment
from smartcal.assessment._compare import Comparison, compare, compare_samples
from smartcal.assessment._measure import FIGURES
from smartcal.assessment._plots import plot_calibration_curve, plot_decision_curve

__all__ = [
    "FIGURES",
    "Assessment",
    "Comparison",
    "assess",
    "assess_sample",
    "compare",
    "compare_samples",
    "plot_calibration_curve",
    "plot_decision_curve",
]

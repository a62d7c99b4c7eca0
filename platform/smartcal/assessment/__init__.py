"""The engine of estimates, and the check built on it: is this model calibrated?"""

from smartcal.assessment._assess import assess, assess_sample, assess_whole, finds_fault, read_periods
from smartcal.assessment._assessment import Assessment
from smartcal.assessment._axes import probability_axes, short_count, write_event_counts
from smartcal.assessment._binned import Bins, binned_change, binned_names, error_if_calibrated
from smartcal.assessment._compare import Comparison, compare, compare_samples
from smartcal.assessment._curve import joined_bins
from smartcal.assessment._describe import describe_check, describe_figures
from smartcal.assessment._grades import read_grades
from smartcal.assessment._means import Means, losses_by_row, ranking_by_row
from smartcal.assessment._measure import FIGURES, title_of
from smartcal.assessment._outcomes import Outcomes, as_ratings
from smartcal.assessment._plots import plot_calibration_curve, plot_decision_curve

__all__ = [
    "FIGURES",
    "Assessment",
    "Bins",
    "Comparison",
    "Means",
    "Outcomes",
    "as_ratings",
    "assess",
    "assess_sample",
    "assess_whole",
    "binned_change",
    "binned_names",
    "compare",
    "compare_samples",
    "describe_check",
    "describe_figures",
    "error_if_calibrated",
    "finds_fault",
    "joined_bins",
    "losses_by_row",
    "plot_calibration_curve",
    "plot_decision_curve",
    "probability_axes",
    "ranking_by_row",
    "read_grades",
    "read_periods",
    "short_count",
    "title_of",
    "write_event_counts",
]

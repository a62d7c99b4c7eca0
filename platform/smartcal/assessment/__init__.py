"""The engine of estimates, and the check built on it: is this model calibrated?"""

from smartcal.assessment._assess import assess, assess_sample, assess_whole, finds_fault, read_periods
from smartcal.assessment._assessment import Assessment
from smartcal.assessment._axes import probability_axes, short_count, write_event_counts
from smartcal.assessment._binned import Bins, binned_change, binned_names, error_if_calibrated
from smartcal.assessment._compare import Comparison, compare, compare_samples
from smartcal.assessment._curve import joined_bins
from smartcal.assessment._describe import describe_check, describe_figures
from smartcal.assessment._forest import forest_height, plot_forest
from smartcal.assessment._grades import read_grades
from smartcal.assessment._means import Means, losses_by_row, ranking_by_row
from smartcal.assessment._measure import FIGURES, title_of
from smartcal.assessment._outcomes import Outcomes, as_ratings
from smartcal.assessment._plots import MODEL_COLORS, plot_calibration_curve, plot_decision_curve
from smartcal.assessment._rows_needed import RowsNeeded, rows_needed
from smartcal.assessment._saving import check_figure, save_figure
from smartcal.assessment._significance import p_value_across

__all__ = [
    "FIGURES",
    "MODEL_COLORS",
    "Assessment",
    "Bins",
    "Comparison",
    "Means",
    "Outcomes",
    "RowsNeeded",
    "as_ratings",
    "assess",
    "assess_sample",
    "assess_whole",
    "binned_change",
    "binned_names",
    "check_figure",
    "compare",
    "compare_samples",
    "describe_check",
    "describe_figures",
    "error_if_calibrated",
    "finds_fault",
    "forest_height",
    "joined_bins",
    "losses_by_row",
    "p_value_across",
    "plot_calibration_curve",
    "plot_decision_curve",
    "plot_forest",
    "probability_axes",
    "ranking_by_row",
    "read_grades",
    "read_periods",
    "rows_needed",
    "save_figure",
    "short_count",
    "title_of",
    "write_event_counts",
]

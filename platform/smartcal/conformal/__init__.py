"""Conformal prediction sets, and the calibration of their size."""

from smartcal.conformal._classifier import ConformalClassifier
from smartcal.conformal._cpac import CPAC
from smartcal.conformal._grid_metrics import aps_metrics
from smartcal.conformal._metrics import (
    coverage,
    coverage_by_class,
    cp_ece,
    mean_size,
    metrics_by_size,
    sampled_accuracy,
)
from smartcal.conformal._plots import plot_size_coverage, plot_size_reliability

__all__ = [
    "CPAC",
    "ConformalClassifier",
    "aps_metrics",
    "coverage",
    "coverage_by_class",
    "cp_ece",
    "mean_size",
    "metrics_by_size",
    "plot_size_coverage",
    "plot_size_reliability",
    "sampled_accuracy",
]

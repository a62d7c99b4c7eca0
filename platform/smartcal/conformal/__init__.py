"""Conformal prediction sets, and the calibration of their size."""

from smartcal.conformal._grid_metrics import aps_metrics

__all__ = ["aps_metrics"]

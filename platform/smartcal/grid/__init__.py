"""Scores a grid of settings on one task: the plain functions behind builds and contributed tasks."""

from smartcal.calibrators import Setting, grid_settings
from smartcal.grid._scoring import Evaluation, TaskScores, score_grid, task_features

__all__ = ["Evaluation", "Setting", "TaskScores", "grid_settings", "score_grid", "task_features"]

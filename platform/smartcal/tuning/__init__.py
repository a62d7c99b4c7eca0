"""Tuning: shortlist, Optuna trials on held-out folds, blend, refit."""

from smartcal.tuning._folds import Folds

__all__ = ["Folds"]

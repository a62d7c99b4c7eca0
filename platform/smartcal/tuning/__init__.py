"""Tuning: a shortlist, Optuna trials on held-out folds, a blend, and a refit on all rows."""

from smartcal.tuning._classifier import SmartCalClassifier
from smartcal.tuning._folds import Folds
from smartcal.tuning._multi_label import MultiLabelSmartCal
from smartcal.tuning._shortlist import DEFAULT_BUDGET, shortlist_length
from smartcal.tuning._smartcal import SmartCal
from smartcal.tuning._tune import Plan, search_folds, tune

__all__ = [
    "DEFAULT_BUDGET",
    "Folds",
    "MultiLabelSmartCal",
    "Plan",
    "SmartCal",
    "SmartCalClassifier",
    "search_folds",
    "shortlist_length",
    "tune",
]

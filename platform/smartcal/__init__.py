"""SmartCal picks, tunes and proves a probability calibrator for a classifier's scores."""

import importlib
from typing import TYPE_CHECKING, Any

from smartcal.errors import DoubtError, InputError, SmartCalError, SmartCalWarning
from smartcal.version import VERSION

if TYPE_CHECKING:
    from smartcal import conformal, metrics
    from smartcal._loading import load
    from smartcal.calibrators import list_calibrators, make_calibrator
    from smartcal.meta import Recommendation, recommend, similar_tasks
    from smartcal.tuning import MultiLabelSmartCal, SmartCal, SmartCalClassifier

__version__ = VERSION

__all__ = [
    "DoubtError",
    "InputError",
    "MultiLabelSmartCal",
    "Recommendation",
    "SmartCal",
    "SmartCalClassifier",
    "SmartCalError",
    "SmartCalWarning",
    "conformal",
    "list_calibrators",
    "load",
    "make_calibrator",
    "metrics",
    "recommend",
    "similar_tasks",
]

# Loaded on first use, so that the command line starts without NumPy or scikit-learn.
_SUBPACKAGES = ("conformal", "metrics")
_HOMES = {
    "MultiLabelSmartCal": "tuning",
    "Recommendation": "meta",
    "SmartCal": "tuning",
    "SmartCalClassifier": "tuning",
    "list_calibrators": "calibrators",
    "load": "_loading",
    "make_calibrator": "calibrators",
    "recommend": "meta",
    "similar_tasks": "meta",
}


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"smartcal.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"smartcal.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'smartcal' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)

"""Base classifiers, the split that they are trained on, and perturbations of their inputs."""

from smartcal_workers.classifiers._names import (
    CLEAN,
    DEFAULT_CLASSIFIERS,
    Variant,
    default_classifiers,
    parse_classifier,
    parse_variant,
)
from smartcal_workers.classifiers._split import split_rows
from smartcal_workers.classifiers._trainer import Trainer

__all__ = [
    "CLEAN",
    "DEFAULT_CLASSIFIERS",
    "Trainer",
    "Variant",
    "default_classifiers",
    "parse_classifier",
    "parse_variant",
    "split_rows",
]

"""Fitted maps from scores to scores: the few formulas that every calibrator is made of, and saved as."""

from smartcal.calibrators.maps._base import Chain, FittedMap, Identity, Mixture, Smoothing, look_up
from smartcal.calibrators.maps._curves import Curves, axis_values
from smartcal.calibrators.maps._keep_top import KeepTop
from smartcal.calibrators.maps._label_curves import LabelCurves
from smartcal.calibrators.maps._radial import Radial, log_ratios, peaks, squared_distances, squashed
from smartcal.calibrators.maps._segmented import Segmented
from smartcal.calibrators.maps._sigmoid import Sigmoids, sigmoid_features
from smartcal.calibrators.maps._softmax import (
    Affine,
    BinnedTemperature,
    EntropyGate,
    Link,
    Temperature,
    affine_features,
    link_features,
    temperature_bins,
)

__all__ = [
    "Affine",
    "BinnedTemperature",
    "Chain",
    "Curves",
    "EntropyGate",
    "FittedMap",
    "Identity",
    "KeepTop",
    "LabelCurves",
    "Link",
    "Mixture",
    "Radial",
    "Segmented",
    "Sigmoids",
    "Smoothing",
    "Temperature",
    "affine_features",
    "axis_values",
    "link_features",
    "log_ratios",
    "look_up",
    "peaks",
    "sigmoid_features",
    "squared_distances",
    "squashed",
    "temperature_bins",
]

"""Losses of predicted probabilities. Each takes the labels first, and lower is better.

Labels and probabilities follow the same input rules as ``fit``.
"""

from smartcal.metrics._public import brier, confidence_ece, ece, log_loss, mce

__all__ = ["brier", "confidence_ece", "ece", "log_loss", "mce"]

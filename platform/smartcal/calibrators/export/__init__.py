"""A calibrator in forms that run without SmartCal.

`_traced` follows a calibrator's own NumPy code into the few operations of `_graph`. ONNX and torch run those
on whole tensors; SQL and Python get them spelt out number by number, from `_terms`.
"""

from smartcal.calibrators.export._dialects import DIALECTS
from smartcal.calibrators.export._mixin import ExportMixin
from smartcal.calibrators.export._one_row import one_row
from smartcal.calibrators.export._program import Blueprint

__all__ = ["DIALECTS", "Blueprint", "ExportMixin", "one_row"]

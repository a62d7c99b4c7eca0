"""What all estimators share: the template of a fit, and the methods of a fitted one."""

from smartcal.estimator._earlier import against_earlier, sketched
from smartcal.estimator._estimator import Estimator, calibration_of
from smartcal.estimator._fitted import ShowsCalibration
from smartcal.estimator._goals import Goals
from smartcal.estimator._wrappers import LoadedCalibrator, Wrapper

__all__ = [
    "Estimator",
    "Goals",
    "LoadedCalibrator",
    "ShowsCalibration",
    "Wrapper",
    "against_earlier",
    "calibration_of",
    "sketched",
]

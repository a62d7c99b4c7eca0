"""The ``learned`` calibrator and its prior. `curve` and `classes` hold the models that training fits too."""

from smartcal.calibrators._prior import Network, PastMaps, Prior
from smartcal.calibrators.learned._calibrator import Learned
from smartcal.calibrators.learned._shipped import check_prior, shipped_prior

__all__ = ["Learned", "Network", "PastMaps", "Prior", "check_prior", "shipped_prior"]

"""SmartCal picks, tunes and proves a probability calibrator for a classifier's scores."""

import lazy_loader

from smartcal.version import VERSION

__version__ = VERSION

# The names in __init__.pyi load on first use, so that the command line starts without NumPy or scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

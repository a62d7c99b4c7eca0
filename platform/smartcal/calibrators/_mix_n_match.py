"""A parametric calibrator followed by a non-parametric one."""

from smartcal import maps
from smartcal.calibrators._base import Calibrator
from smartcal.calibrators._binning import Histogram
from smartcal.calibrators._isotonic import CenteredIsotonic, Isotonic
from smartcal.calibrators._matrix import VectorScaling, apply_first_stage
from smartcal.calibrators._scaling import EnsembleTemperature, TemperatureScaling
from smartcal.calibrators._space import Choice
from smartcal.calibrators.solver import FitContext

_FIRST = {cls.name: cls() for cls in (TemperatureScaling, EnsembleTemperature, VectorScaling)}
_SECOND = {cls.name: cls() for cls in (Isotonic, CenteredIsotonic, Histogram)}


class MixNMatch(Calibrator):
    """A parametric calibrator, then a non-parametric one on its output.

    It follows Zhang and others (2020).
    """

    name = "mix_n_match"
    version = 3
    space = {"first": Choice(tuple(_FIRST)), "second": Choice(tuple(_SECOND))}
    grid = ({}, {"second": "centered_isotonic"}, {"first": "vector_scaling", "second": "centered_isotonic"})

    first: str = "temperature"
    second: str = "isotonic"

    def _fit(self, context: FitContext) -> maps.FittedMap:
        first = _FIRST[self.first].fit_map(context)
        return maps.Chain(
            [first, _SECOND[self.second].fit_map(apply_first_stage(context, first, (self.name, self.first)))]
        )

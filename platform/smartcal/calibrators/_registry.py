"""The calibrators by name, and the settings of them that builds score."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from smartcal.calibrators._base import Calibrator
from smartcal.calibrators._binning import EmpiricalBinning, Histogram
from smartcal.calibrators._isotonic import CenteredIsotonic, Isotonic, VennAbers
from smartcal.calibrators._kernel import Kernel
from smartcal.calibrators._link import Link
from smartcal.calibrators._logistic import Beta, Platt, Quadratic, Spline
from smartcal.calibrators._matrix import (
    Dirichlet,
    MatrixScaling,
    StructuredMatrix,
    StructuredVector,
    VectorScaling,
)
from smartcal.calibrators._mix_n_match import MixNMatch
from smartcal.calibrators._scaling import (
    AdaptiveTemperature,
    EnsembleTemperature,
    IdentityCalibrator,
    MetaCal,
    TemperatureScaling,
)
from smartcal.calibrators.learned import Learned
from smartcal.errors import InputError
from smartcal.inputs import check_choice
from smartcal.serialisation import canonical_json

_CALIBRATORS: tuple[type[Calibrator], ...] = (
    IdentityCalibrator,
    EmpiricalBinning,
    Histogram,
    Isotonic,
    Beta,
    Platt,
    TemperatureScaling,
    VectorScaling,
    MatrixScaling,
    Dirichlet,
    MetaCal,
    AdaptiveTemperature,
    MixNMatch,
    EnsembleTemperature,
    Quadratic,
    StructuredVector,
    StructuredMatrix,
    CenteredIsotonic,
    VennAbers,
    Spline,
    Link,
    Kernel,
    Learned,
)
REGISTRY = {cls.name: cls for cls in _CALIBRATORS}


def list_calibrators() -> list[str]:
    """The names that `make_calibrator` takes.

    Returns
    -------
    list of str

    Examples
    --------
    >>> list_calibrators()[:4]
    ['identity', 'empirical_binning', 'histogram', 'isotonic']
    """
    return list(REGISTRY)


def make_calibrator(name: str, **params: Any) -> Calibrator:
    """One calibration method, unfitted, with no search around it.

    Parameters
    ----------
    name : str
        One of `list_calibrators`.
    **params
        The method's own parameters, which the reference of calibrators lists. ``input_kind``,
        ``normalise``, ``classes``, ``positive`` and ``on_doubt`` are as for `SmartCal`.

    Returns
    -------
    Calibrator
        It has the methods of `SmartCal`, such as ``fit``, ``predict_proba``, ``save`` and ``export``.

    Examples
    --------
    >>> bins = make_calibrator("empirical_binning", bins=2).fit([0.1, 0.4, 0.6, 0.9] * 25, [0, 1, 1, 1] * 25)
    >>> bins.predict_proba([0.2]).round(1)
    array([[0.5, 0.5]])
    """
    check_choice("The calibrator", name, REGISTRY)
    known = REGISTRY[name]().get_params()
    if unknown := sorted(set(params) - set(known)):
        raise InputError(f"{name} has no parameter {unknown[0]!r}; it takes {', '.join(known)}.")
    calibrator = REGISTRY[name](**params)
    calibrator.checked_params()
    return calibrator


def read_pool(names: Iterable[str] | str | None) -> list[str]:
    """Checked calibrator names; None is all of them."""
    if names is None:
        return list_calibrators()
    pool = [names] if isinstance(names, str) else list(names)
    if not pool:
        raise InputError("calibrators is empty; name at least one, or pass None for all.")
    for name in pool:
        check_choice("Each calibrator", name, REGISTRY)
    return list(dict.fromkeys(pool))


@dataclass(frozen=True, order=True)
class Setting:
    """A calibrator and every parameter that bears on its result, in one spelling."""

    calibrator: str
    params_json: str

    @classmethod
    def of(cls, calibrator: str, **params: Any) -> "Setting":
        return cls(calibrator, canonical_json(make_calibrator(calibrator, **params).checked_params()))

    @property
    def params(self) -> dict[str, Any]:
        return json.loads(self.params_json)

    @property
    def version(self) -> int:
        return REGISTRY[self.calibrator].version

    def make(self) -> Calibrator:
        return REGISTRY[self.calibrator](**self.params)

    def suits(self, n_rows: float, n_classes: int) -> bool:
        return _prototype(self.calibrator, self.params_json).suits(n_rows, n_classes)


@lru_cache(maxsize=1024)
def _prototype(calibrator: str, params_json: str) -> Calibrator:
    return Setting(calibrator, params_json).make()


@cache
def _grid_of(name: str) -> tuple[Setting, ...]:
    return tuple(Setting.of(name, **changes) for changes in REGISTRY[name].grid)


def grid_settings(names: Iterable[str] | None = None) -> list[Setting]:
    """The settings that a build scores, for these calibrators or for all."""
    return [setting for name in read_pool(names) for setting in _grid_of(name)]

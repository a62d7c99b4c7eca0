"""Estimators around another: one that keeps a fitted calibration, and the base of rules and sets."""

import copy
from dataclasses import replace
from typing import Any, NoReturn, Self

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from smartcal.calibration import Calibration, as_calibration
from smartcal.deadline import Deadline
from smartcal.doubts import Doubt
from smartcal.errors import InputError
from smartcal.estimator._estimator import Estimator
from smartcal.estimator._goals import Goals
from smartcal.inputs import Sample, Schema


class LoadedCalibrator(Estimator):
    """A calibrator that was fitted elsewhere, such as one read from a file."""

    def __sklearn_clone__(self) -> "LoadedCalibrator":
        return LoadedCalibrator().holding(self.calibration_)

    def fit(self, *arguments: Any, **options: Any) -> NoReturn:
        """Does nothing but fail: scikit-learn takes only what has a ``fit`` for an estimator."""
        raise TypeError("A loaded calibrator cannot be refitted; fit a new SmartCal instead.")

    def earlier(self) -> Calibration:
        return self.calibration_

    def _starting_from(self, earlier: Calibration | None) -> Self:
        return copy.copy(self).holding(earlier or self.calibration_)

    def _corrects_segments(self) -> bool:
        return self.calibration_.schema.segmentation is not None

    def _reading(self) -> dict[str, Any]:
        return {**super()._reading(), "multi_label": self.calibration_.schema.many_labels}

    def _learns(self) -> bool:
        return False

    def _calibrate(self, sample: Sample, schema: Schema, deadline: Deadline) -> Calibration:
        record = self.calibration_.record
        # Whether the kept map followed time says nothing of this fit.
        about = {name: value for name, value in record.about.items() if not name.endswith("half_life")}
        return replace(self.calibration_, schema=schema, record=replace(record, about=about))

    def _summarised(self, calibration: Calibration, own: Sample, given: Sample) -> Calibration:
        return calibration


class Wrapper(Estimator):
    """Adds a goal to the map that its ``calibrator`` fits or holds."""

    calibrator: Any
    _fitted_inner: Estimator | None = None

    def _named(self, name: str | None) -> Estimator:
        """The estimator that a ``calibrator`` stands for if it is not one itself."""
        raise NotImplementedError

    def _inner(self) -> Estimator:
        """A fresh copy of the calibrator. A frozen one keeps its calibration."""
        given = self.calibrator
        if isinstance(given, FrozenEstimator):
            return LoadedCalibrator().holding(as_calibration(given.estimator, "The frozen calibrator"))
        if not isinstance(given, Estimator):
            return self._named(given)
        if given.__sklearn_is_fitted__():
            raise InputError(
                "The calibrator is already fitted. If it was fitted on other rows than these, wrap it as "
                "sklearn.frozen.FrozenEstimator(calibrator). Otherwise pass an unfitted one."
            )
        return clone(given)

    @property
    def calibrator_(self) -> Estimator:
        """The fitted calibrator. It holds the same map as this estimator."""
        inner = copy.copy(self._fitted_inner or LoadedCalibrator())
        if self._fitted_inner is not None and not self.__sklearn_is_fitted__():
            return inner
        whole = self._fitted
        if isinstance(inner, Wrapper):
            return inner.holding(whole)
        return inner.holding(whole.with_parts([replace(part, rule=None, sets=None) for part in whole.parts]))

    def check_params(self) -> None:
        super().check_params()
        self._inner().check_params()
        self._reading()

    def earlier(self) -> Calibration | None:
        earlier = self._inner().earlier()
        # An old file names the levels of columns that it does not use, and never counted their rows.
        return earlier.pruned() if earlier and isinstance(self.calibrator, FrozenEstimator) else earlier

    def _starting_from(self, earlier: Calibration | None) -> Self:
        fitting = copy.copy(self)
        if earlier is not None:
            inner = self._inner()._starting_from(earlier)
            fitting.calibrator = (
                FrozenEstimator(inner) if isinstance(self.calibrator, FrozenEstimator) else inner
            )
        return fitting

    def _corrects_segments(self) -> bool:
        return self._inner()._corrects_segments()

    def goals(self) -> Goals:
        return self._inner().goals()

    def seconds_allowed(self) -> float | None:
        return self._inner().seconds_allowed()

    def _calibrate(self, sample: Sample, schema: Schema, deadline: Deadline) -> Calibration:
        self._fitted_inner = self._inner()
        return self._fitted_inner._calibrate(sample, schema, deadline)

    def _summarised(self, calibration: Calibration, own: Sample, given: Sample) -> Calibration:
        assert self._fitted_inner is not None
        return self._fitted_inner._summarised(calibration, own, given)

    def _reading(self) -> dict[str, Any]:
        """An argument may be given here or to the calibrator, but the two must not disagree."""
        reading, unset = self._inner()._reading(), Estimator()._reading()
        for name, value in super()._reading().items():
            if not np.array_equal(value, unset[name]):
                if not any(np.array_equal(reading[name], same) for same in (value, unset[name])):
                    raise InputError(
                        f"{name} differs from the calibrator's {name}; give it in one place only."
                    )
                reading[name] = value
        return reading

    def _learns(self) -> bool:
        return self.calibrator is not None and self._inner()._learns()

    def _has_base_rate(self) -> bool:
        return self._inner()._has_base_rate()

    def _stops_at_doubts(self) -> bool:
        return super()._stops_at_doubts() and self._inner()._stops_at_doubts()

    def _own_doubts(self, sample: Sample, schema: Schema) -> tuple[Doubt, ...]:
        return self._inner()._own_doubts(sample, schema)

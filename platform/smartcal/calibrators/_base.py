"""The estimator that every calibrator is, and the part of it shared by whatever holds a fitted map."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from smartcal.calibrators._file import calibrator_document, write_calibrator
from smartcal.calibrators._space import Dimension
from smartcal.calibrators.maps import FittedMap
from smartcal.inputs import Array, Sample, Schema, read_sample, subsample
from smartcal.serialisation import PathLike


class MapEstimator(BaseEstimator):
    """Applies and saves ``map_``, reading scores by ``schema_``."""

    schema_: Schema
    map_: FittedMap
    #: How the map was made. It is saved for people to read, and bears on no output.
    about_: dict[str, Any]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "map_")

    def _require_fitted(self) -> None:
        if not hasattr(self, "map_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit(scores, y) first.")

    @property
    def classes_(self) -> Array:
        """The label of each column of `predict_proba`."""
        self._require_fitted()
        return self.schema_.classes

    def predict_proba(self, scores: Any) -> Array:
        """Calibrated probabilities: (n, K) float64, positive, each row summing to 1."""
        self._require_fitted()
        return np.ascontiguousarray(self.map_.transform(self.schema_.read_scores(scores)))

    def predict(self, scores: Any) -> Array:
        """The label with the highest calibrated probability."""
        return self.classes_[self.predict_proba(scores).argmax(axis=1)]

    def to_document(self) -> dict[str, Any]:
        """The content of the calibrator file."""
        self._require_fitted()
        return calibrator_document(self.schema_, self.map_, self.about_)

    def save(self, path: PathLike) -> None:
        """Write a calibrator file, which `smartcal.load` reads."""
        write_calibrator(path, self.to_document())


class Calibrator(MapEstimator):
    """One calibration method. A subclass declares its parameters in ``space`` and fills in `_fit`."""

    name: ClassVar[str]
    #: Raised whenever the same input would give another map, so that builds score it again.
    version: ClassVar[int] = 1
    space: ClassVar[dict[str, Dimension]] = {}
    #: The settings that builds score, as changes to the defaults.
    grid: ClassVar[tuple[dict[str, Any], ...]] = ({},)

    def __init__(self, *, input_kind: str = "probabilities", classes: Any = None) -> None:
        self.input_kind = input_kind
        self.classes = classes

    def fit(self, scores: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to scores, (n,) or (n, K), and their labels."""
        params = self.checked_params()
        sample, schema = read_sample(
            scores,
            y,
            sample_weight=sample_weight,
            groups=groups,
            input_kind=self.input_kind,
            classes=self.classes,
        )
        self.map_, self.schema_ = self.fit_map(subsample(sample, len(sample), 0)), schema
        self.about_ = {"calibrator": self.name, "params": params, "rows": len(sample)}
        return self

    def checked_params(self) -> dict[str, Any]:
        """The parameters that bear on the result; an illegal one is an error."""
        params = {
            name: kind.check(f"{self.name}'s {name}", getattr(self, name))
            for name, kind in self.space.items()
        }
        return {name: value for name, value in params.items() if self.space[name].matters(params)}

    def fit_map(self, sample: Sample) -> FittedMap:
        """The map fitted to rows that have passed the input gate."""
        return self._fit(sample)

    def _fit(self, sample: Sample) -> FittedMap:
        raise NotImplementedError

    def suits(self, n_rows: float, n_classes: int) -> bool:
        """Whether a search or a build should spend time on this setting. `fit` works regardless."""
        return True


class LoadedCalibrator(MapEstimator):
    """A calibrator read from a file."""

    def fit(self, scores: Any, y: Any) -> Self:
        """Does nothing but fail: scikit-learn takes only what has a ``fit`` for an estimator."""
        raise TypeError("A loaded calibrator cannot be refitted; fit a new SmartCal instead.")

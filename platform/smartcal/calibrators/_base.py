"""The estimator that every calibrator is, and the part of it shared by whatever holds a fitted map."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from smartcal.calibrators._base_rate import BaseRateMixin
from smartcal.calibrators._file import (
    calibrator_document,
    open_calibrator,
    open_population,
    open_summary,
    reporting_damage,
    write_calibrator,
)
from smartcal.calibrators._population import Population
from smartcal.calibrators._space import Dimension
from smartcal.calibrators._summary import FitSummary
from smartcal.calibrators.export import ExportMixin, one_row
from smartcal.calibrators.maps import FittedMap, Segmented
from smartcal.calibrators.solver import FitContext
from smartcal.doubts import doubts_about, doubts_about_scores, guesses_about, warn_of_doubts
from smartcal.errors import SmartCalWarning
from smartcal.inputs import Array, Sample, Schema, Scores, Segments, listing, read_sample
from smartcal.serialisation import PathLike


class MapEstimator(BaseRateMixin, ExportMixin, BaseEstimator):
    """Applies and saves ``map_``, reading scores by ``schema_``."""

    schema_: Schema
    map_: FittedMap
    #: How the map was made. It is saved for people to read, and bears on no output.
    about_: dict[str, Any]
    #: The fitted rows in totals. Files from release 0.1.0 have none.
    summary_: FitSummary | None = None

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

    def _read_new_rows(self, scores: ArrayLike, segments: Segments | None) -> Scores:
        self._require_fitted()
        rows, segmentation = self.schema_.read_scores(scores, segments), self.schema_.segmentation
        warn_of_doubts(doubts_about_scores(scores, self.schema_.input_kind), stacklevel=3)
        if segments is None and segmentation and any(isinstance(m, Segmented) for m in self.map_.walk()):
            warnings.warn(
                f"The calibrator has corrections by {listing(segmentation.names)}, but no segments were "
                "given, so every row gets the overall map.",
                SmartCalWarning,
                stacklevel=3,
            )
        return rows

    def predict_proba(self, scores: ArrayLike, segments: Segments | None = None) -> Array:
        """Calibrated probabilities.

        Parameters
        ----------
        scores : array-like of shape (n,) or (n, K)
            Of the kind given to ``fit``. A frame's columns are matched by name.
        segments : array-like of shape (n,) or (n, columns), frame or dict, default=None
            For a calibrator that was fitted with segments. A missing or unseen value gets the overall map.

        Returns
        -------
        ndarray of shape (n, K)
            Positive float64, each row summing to 1, in the order of ``classes_``.
        """
        self._require_fitted()
        plain = segments is None and self.schema_.segmentation is None
        if plain and (quick := one_row(self.schema_, self.map_, scores)) is not None:
            return quick
        rows = self._read_new_rows(scores, segments)
        return np.ascontiguousarray(self.map_.transform(rows))

    def predict(self, scores: ArrayLike, segments: Segments | None = None) -> Array:
        """The label with the highest calibrated probability.

        Parameters
        ----------
        scores, segments
            As for `predict_proba`.

        Returns
        -------
        ndarray of shape (n,)
        """
        return self.classes_[self.predict_proba(scores, segments).argmax(axis=1)]

    def to_document(self) -> dict[str, Any]:
        """The content of the calibrator file.

        Returns
        -------
        dict
            JSON values only.
        """
        self._require_fitted()
        return calibrator_document(
            self.schema_, self.map_, self.about_, summary=self.summary_, population=self.population_
        )

    def save(self, path: PathLike) -> None:
        """Write a calibrator file, which `smartcal.load` reads.

        Parameters
        ----------
        path : str or path
            It is replaced whole or not at all.
        """
        write_calibrator(path, self.to_document())


def as_context(rows: Sample | FitContext) -> FitContext:
    return rows if isinstance(rows, FitContext) else FitContext(rows)


def not_converged(name: str) -> str:
    return (
        f"The solver for {name} stopped before it converged, so its probabilities may be off. A larger "
        "penalty, or a simpler calibrator, usually converges."
    )


class Calibrator(MapEstimator):
    """One calibration method. A subclass declares its parameters in ``space`` and fills in `_fit`."""

    name: ClassVar[str]
    #: Raised whenever the same input would give another map, so that builds score it again.
    version: ClassVar[int] = 1
    space: ClassVar[dict[str, Dimension]] = {}
    #: The settings that builds score, as changes to the defaults.
    grid: ClassVar[tuple[dict[str, Any], ...]] = ({},)

    def __init__(self, *, input_kind: str = "probabilities", classes: ArrayLike | None = None) -> None:
        self.input_kind = input_kind
        self.classes = classes

    def fit(
        self,
        scores: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit to scores and their labels.

        Parameters
        ----------
        scores, y, sample_weight, groups
            As for `SmartCal.fit`.

        Returns
        -------
        self
        """
        params = self.checked_params()
        sample, schema = read_sample(
            scores,
            y,
            sample_weight=sample_weight,
            groups=groups,
            input_kind=self.input_kind,
            classes=self.classes,
        )
        warn_of_doubts(doubts_about(sample, schema, scores, guesses_about(schema, self.classes)))
        context = FitContext(sample.present())
        self.map_, self.schema_, self.summary_ = self.fit_map(context), schema, FitSummary.of(sample)
        self.population_ = Population.of(sample, self.map_)
        if context.unconverged:
            warnings.warn(not_converged(self.name), SmartCalWarning, stacklevel=2)
        self.about_ = {"calibrator": self.name, "params": params, "rows": len(sample)}
        return self

    def checked_params(self) -> dict[str, Any]:
        """The parameters that bear on the result; an illegal one is an error."""
        params = {
            name: kind.check(f"{self.name}'s {name}", getattr(self, name))
            for name, kind in self.space.items()
        }
        return {name: value for name, value in params.items() if self.space[name].matters(params)}

    def fit_map(self, rows: Sample | FitContext) -> FittedMap:
        """The map fitted to rows that have passed the input gate."""
        return self._fit(as_context(rows))

    def _fit(self, context: FitContext) -> FittedMap:
        raise NotImplementedError

    def suits(self, n_rows: float, n_classes: int) -> bool:
        """Whether a search or a build should spend time on this setting. `fit` works regardless."""
        return True

    def keeps_order(self) -> bool:
        """Whether the classes within a row stay in order, given a context that asks for it."""
        return False


class LoadedCalibrator(MapEstimator):
    """A calibrator read from a file."""

    @classmethod
    def from_document(cls, document: Any, source: str = "The calibrator") -> Self:
        """The map of a file's parsed JSON, verified, with what the file records of the fit."""
        loaded = cls()
        loaded.schema_, loaded.map_ = open_calibrator(document, source)
        with reporting_damage(source):
            loaded.about_ = dict(document["about"])
            loaded.summary_, loaded.population_ = open_summary(document), open_population(document)
        return loaded

    def fit(self, scores: ArrayLike, y: ArrayLike) -> Self:
        """Does nothing but fail: scikit-learn takes only what has a ``fit`` for an estimator."""
        raise TypeError("A loaded calibrator cannot be refitted; fit a new SmartCal instead.")

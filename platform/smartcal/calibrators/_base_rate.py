"""Class shares other than those of the fitted rows."""

import copy
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from smartcal.calibrators._label_shift import BaseRateEstimate, estimate_shares
from smartcal.calibrators._population import Population
from smartcal.calibrators._summary import FitSummary
from smartcal.calibrators._tilt import log_ratio, with_bias
from smartcal.calibrators.maps import FittedMap
from smartcal.errors import InputError, SmartCalWarning
from smartcal.inputs import (
    Array,
    BaseRate,
    Schema,
    Scores,
    Segments,
    check_number,
    read_base_rate,
    read_weight,
)


class BaseRateMixin:
    """What every fitted calibrator can do about base rates."""

    schema_: Schema
    map_: FittedMap
    summary_: FitSummary | None
    #: The class shares of the fitted rows and of the outputs. Files from release 0.1.0 have none.
    population_: Population | None = None

    if TYPE_CHECKING:

        def _require_fitted(self) -> None: ...

        def _read_new_rows(self, scores: ArrayLike, segments: Segments | None) -> Scores: ...

    @property
    def base_rate_(self) -> Array | None:
        """The (K,) class shares that were stated for the outputs, or None if none were."""
        self._require_fitted()
        return None if self.population_ is None else self.population_.stated

    @property
    def fitted_base_rate_(self) -> Array | None:
        """The (K,) class shares among the fitted rows, or None for a file from release 0.1.0."""
        self._require_fitted()
        if self.population_ is not None:
            return self.population_.fitted
        return None if self.summary_ is None else self.summary_.class_shares

    def _population(self, fitted_base_rate: BaseRate | None) -> Population:
        known = self.fitted_base_rate_
        if fitted_base_rate is None:
            if known is None:
                raise InputError(
                    "This calibrator does not record the class shares of the rows that it was fitted on; "
                    "files from SmartCal 0.1.0 do not. Give them as fitted_base_rate (--fitted-base-rate)."
                )
            return self.population_ or Population(known)
        given = read_base_rate(fitted_base_rate, self.schema_.classes, "fitted_base_rate")
        if known is None:
            if not given.all():
                raise InputError("fitted_base_rate needs a share above 0 for every class.")
            return Population(given)
        if not np.allclose(given, known, rtol=0.05, atol=1e-3):
            raise InputError(
                f"This calibrator records its fitted class shares, {np.round(known, 4).tolist()}, and "
                "fitted_base_rate differs from them. Leave it out."
            )
        return self._population(None)

    def with_base_rate(self, base_rate: BaseRate, *, fitted_base_rate: BaseRate | None = None) -> Self:
        """A copy whose probabilities are for other class shares, without refitting.

        Each class's probability is multiplied by its new share over its present one, and the row is
        renormalised. This is right if the scores of each class are distributed as they were. The order of
        rows (two classes) stays; which class is on top may change.

        Parameters
        ----------
        base_rate : float, sequence or dict
            The second class's share of two, each class's share in the order of ``classes_``, or shares by
            label, of which one may be left out.
        fitted_base_rate : float, sequence or dict, default=None
            The shares among the fitted rows. Only a file from release 0.1.0 needs them.

        Returns
        -------
        calibrator
            Of the same type. This one is left as it is.

        References
        ----------
        Saerens, Latinne and Decaestecker, "Adjusting the outputs of a classifier to new a priori
        probabilities: a simple procedure", 2002.

        Examples
        --------
        >>> from smartcal import make_calibrator
        >>> balanced = make_calibrator("identity").fit([0.2, 0.8, 0.4, 0.6], [0, 1, 1, 0])
        >>> balanced.with_base_rate(0.1).predict_proba([0.5, 0.9]).round(2)
        array([[0.9, 0.1],
               [0.5, 0.5]])
        """
        population = self._population(fitted_base_rate)
        shares = read_base_rate(base_rate, self.schema_.classes)
        changed = copy.copy(self)
        changed.map_ = with_bias(self.map_, log_ratio(shares, population.in_use))
        changed.population_ = replace(population, stated=shares)
        if hasattr(self, "base_rate"):
            # So that a clone, as the evidence makes for each fold, is fitted for the same shares.
            vars(changed)["base_rate"] = dict(
                zip(self.schema_.classes.tolist(), shares.tolist(), strict=True)
            )
        return changed

    @overload
    def estimate_base_rate(
        self,
        scores: ArrayLike,
        segments: Segments | None = ...,
        *,
        sample_weight: ArrayLike | None = ...,
        fitted_base_rate: BaseRate | None = ...,
        return_interval: Literal[False] = ...,
        confidence: float = ...,
    ) -> Array: ...

    @overload
    def estimate_base_rate(
        self,
        scores: ArrayLike,
        segments: Segments | None = ...,
        *,
        sample_weight: ArrayLike | None = ...,
        fitted_base_rate: BaseRate | None = ...,
        return_interval: Literal[True],
        confidence: float = ...,
    ) -> BaseRateEstimate: ...

    def estimate_base_rate(
        self,
        scores: ArrayLike,
        segments: Segments | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        fitted_base_rate: BaseRate | None = None,
        return_interval: bool = False,
        confidence: float = 0.95,
    ) -> Array | BaseRateEstimate:
        """The shares of the classes in the population that these unlabelled rows come from.

        It assumes that only the shares have moved since the fit. A `SmartCalWarning` says where the scores
        show otherwise, or say too little.

        Parameters
        ----------
        scores : array-like of shape (n,) or (n, K)
            Raw scores, as for ``predict_proba``.
        segments : array-like, frame or dict, default=None
            As for ``predict_proba``.
        sample_weight : array-like of shape (n,), default=None
        fitted_base_rate : float, sequence or dict, default=None
            The shares among the fitted rows. Only a file from release 0.1.0 needs them.
        return_interval : bool, default=False
            Whether to return a `BaseRateEstimate`, which adds an interval and the warnings' text.
        confidence : float, default=0.95
            The level of each class's interval.

        Returns
        -------
        ndarray of shape (K,) or BaseRateEstimate
            The shares, in the order of ``classes_``, as `with_base_rate` takes them.

        References
        ----------
        Alexandari, Kundaje and Shrikumar, "Maximum likelihood with bias-corrected calibration is hard-to-beat
        at label shift adaptation", 2020.

        Examples
        --------
        >>> from smartcal import make_calibrator
        >>> calibrator = make_calibrator("platt").fit([0.1, 0.9] * 500, [0, 1] * 500)
        >>> calibrator.estimate_base_rate([0.1] * 150 + [0.9] * 50).round(2)
        array([0.75, 0.25])
        """
        population = self._population(fitted_base_rate)
        check_number("confidence", confidence, 0.5, 0.9999)
        rows = self._read_new_rows(scores, segments)
        weight = read_weight(sample_weight, len(rows))
        found = estimate_shares(
            rows, self.map_.transform(rows), weight, population, self.summary_, confidence
        )
        for note in found.notes:
            warnings.warn(note, SmartCalWarning, stacklevel=2)
        return found if return_interval else found.shares

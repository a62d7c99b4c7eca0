"""What every fitted estimator can do. Each method hands its work to the estimator's `Calibration`."""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from smartcal.calibration import (
    BaseRateEstimate,
    Calibration,
    estimate_shares,
    to_document,
    write_calibration,
)
from smartcal.doubts import Doubt
from smartcal.errors import SmartCalWarning
from smartcal.export import DialectName, one_row, torch_module, write_export
from smartcal.inputs import Array, BaseRate, Segments
from smartcal.serialisation import PathLike
from smartcal.stats import Figure

if TYPE_CHECKING:
    import torch


class ShowsCalibration(BaseEstimator):
    """Once fitted, ``print`` and a notebook show the calibration. Before that, scikit-learn's own display."""

    def __str__(self) -> str:
        return str(getattr(self, "calibration_", None) or repr(self))

    @property
    def _repr_html_(self) -> Callable[[], str]:
        # Reading scikit-learn's own raises AttributeError where the user has turned HTML displays off.
        own = super()._repr_html_
        return self.calibration_._repr_html_ if hasattr(self, "calibration_") else own

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        html = {"text/html": self._repr_html_()} if hasattr(self, "_repr_html_") else {}
        return {"text/plain": repr(self), **html}


class Fitted(ShowsCalibration):
    """Applies, saves and exports ``calibration_``."""

    calibration_: Calibration

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "calibration_")

    @property
    def _fitted(self) -> Calibration:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit(scores, y) first.")
        return self.calibration_

    @property
    def classes_(self) -> Array:
        """The class, or with many labels the label, of each column of `predict_proba`."""
        return self._fitted.schema.classes

    @property
    def notes_(self) -> list[str]:
        """What limited the fit, such as too few rows."""
        return list(self._fitted.record.notes)

    @property
    def doubts_(self) -> tuple[Doubt, ...]:
        """Signs that the scores or labels were misread."""
        return self._fitted.record.doubts

    @property
    def base_rate_(self) -> Array | None:
        """The (K,) class shares that were stated, or None. Many labels: each one's rate, or NaN."""
        stated = [part.stated_shares for part in self._fitted.parts]
        if not self._fitted.labels or all(shares is None for shares in stated):
            return stated[0]
        return np.array([np.nan if shares is None else shares[1] for shares in stated])

    @property
    def fitted_base_rate_(self) -> Array | None:
        """The (K,) class shares, or each label's rate, in the fitted rows; None if the file lacks them."""
        shares = [part.population.fitted for part in self._fitted.parts if part.population is not None]
        if len(shares) < len(self._fitted.parts):
            return None
        return np.array(shares)[:, 1] if self._fitted.labels else shares[0]

    @property
    def coefficients_(self) -> dict[str, Figure] | None:
        """The ``"a"`` and ``"b"`` of the classic map, each as (value, low, high); None for any other map."""
        return self._fitted.coefficients

    def predict_proba(self, scores: ArrayLike, segments: Segments | None = None) -> Array:
        """Calibrated probabilities.

        Parameters
        ----------
        scores : array-like of shape (n,) or (n, K)
            Of the kind given to ``fit``. Percentages, log-probabilities, ratings and normalised scores need
            as many columns as the fitted ones had.
        segments : array-like of shape (n,) or (n, columns), frame or dict, default=None
            Needed if the map uses segments. Columns are matched by name, and spare ones are ignored. A
            missing or unseen value gets no correction from its column.

        Returns
        -------
        ndarray of shape (n, K)
            Positive float64, each row summing to 1, in the order of ``classes_``. With many labels, each
            label's own probability.

        Raises
        ------
        InputError
            If far more rows have an unknown segment than at the fit, as after a renaming. Where every fitted
            row had a level, that means at least 10 rows and clearly over 9% of them.

        Notes
        -----
        In a frame, or one row of it, the fitted columns are found by name in any letter case, and other
        columns are ignored. Without those names, several columns must be named after the classes. A single
        column is taken for the fitted one, unless its name negates that one's, names the other class, or
        names another subject, as "p_stay" does after a fit on "p_churn".

        A calibrator of logits or percentages refuses scores that look like probabilities. That takes five
        rows, or one if several columns sum to exactly 1, and more if the fitted scores often lay in [0, 1].
        Rows that are all equal count as one.

        ``smartcal fit --predicted`` can rebuild two classes' probabilities from a predicted class and its
        confidence. Such a calibrator takes a frame with both columns, the confidence with the predicted class
        as ``segments``, or both classes' probabilities.
        """
        calibration = self._fitted
        if segments is None and (quick := one_row(calibration, scores)) is not None:
            return quick
        return np.ascontiguousarray(calibration.map.transform(calibration.read_scores(scores, segments)))

    def predict(self, scores: ArrayLike, segments: Segments | None = None) -> Array:
        """Each row's most probable class, or the choice of a decision rule, even where that rule abstains.

        Parameters
        ----------
        scores, segments
            As for `predict_proba`.

        Returns
        -------
        ndarray of shape (n,)
            With many labels, (n, L) booleans.
        """
        chosen = self._fitted.choose(self.predict_proba(scores, segments))
        return chosen if self._fitted.labels else self.classes_[chosen]

    def to_document(self) -> dict[str, Any]:
        """The content of the calibrator file.

        Returns
        -------
        dict
            JSON values only.
        """
        return to_document(self._fitted)

    def save(self, path: PathLike) -> None:
        """Write a calibrator file, which `smartcal.load` reads.

        Parameters
        ----------
        path : str or path
            It is replaced whole or not at all.
        """
        write_calibration(path, self._fitted)

    def export(
        self,
        path: PathLike,
        *,
        dialect: DialectName | None = None,
        table: str | None = None,
        columns: Sequence[str] | None = None,
        segments: Mapping[str, str] | None = None,
        draw: str | None = None,
        after: PathLike | None = None,
    ) -> None:
        """Write the calibrator in a form that runs without SmartCal.

        Parameters
        ----------
        path : str or path
            Its ending chooses the form. ``.onnx`` is a model from the input "scores", (n, K) float64, to
            the output "probabilities". ``.sql`` is one SELECT that adds ``calibrated_p_CLASS`` to a
            table's columns. ``.py`` is a module whose ``predict_proba(row)`` takes and gives a list, and
            needs only the standard library. Sets add the output "sets", the columns
            ``calibrated_in_set_CLASS``, or ``predict_set(row)``. ``.mlflow`` is a new folder that holds an
            MLflow model. Its ``predict`` takes a frame with the fitted columns, or ``score`` if two-class
            scores had no name, and returns the columns that SQL adds. It runs the ``.py`` export, so it
            needs only MLflow and pandas, and holds no pickle. The folder also holds the calibrator file.
        dialect : {"postgresql", "sqlite", "duckdb", "bigquery", "snowflake", "spark"}, default="postgresql"
            For SQL. BigQuery and Snowflake are untested.
        table : str, default="scored"
            For SQL, the table or view of scores. Dots separate a schema from the name.
        columns : sequence of str, optional
            For SQL, the table's score columns in the order of the classes; with two classes the second
            class's is enough. By default they are the columns that the calibrator was fitted on, or
            ``p_CLASS`` (``logit_CLASS`` for logits) if those had no names. With ``after``, the model's
            outputs that hold the scores. By default that is its only numeric output, or else the one
            called "logits" or "probabilities", whichever was fitted.
        segments : dict, optional
            For SQL, the table's name for each segment column that it does not call by its fitted name.
        draw : str, optional
            For SQL of APS or RAPS sets, the table's column of uniform draws in [0, 1]. By default the query
            draws its own.
        after : str or path, optional
            For ONNX, the file of the model that makes the scores. The export is then one graph from that
            model's inputs to the calibrator's outputs. The model's own outputs follow, as ``raw_NAME``.

        Raises
        ------
        InputError
            If the target cannot hold the calibrator or one of its names, or if the model in ``after``
            has other classes or another kind of score. Nothing is written then.

        Examples
        --------
        >>> import pathlib, runpy, smartcal, tempfile
        >>> cal = smartcal.make_calibrator("isotonic").fit([0.1, 0.4, 0.6, 0.9], [0, 1, 0, 1])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     cal.export(f"{folder}/calibrator.py")
        ...     exported = runpy.run_path(f"{folder}/calibrator.py")
        >>> [round(p, 3) for p in exported["predict_proba"]([0.5])]
        [0.5, 0.5]
        """
        write_export(
            self._fitted, path, dialect=dialect, table=table, columns=columns, segments=segments, draw=draw,
            after=after,
        )  # fmt: skip

    def to_torch(self, outputs: str | Sequence[str] = "probabilities") -> "torch.nn.Module":
        """The calibrator as a torch module.

        Parameters
        ----------
        outputs : str or sequence of str, default="probabilities"
            What the module returns: "probabilities", "sets", "decision" or "accepted". With a sequence of
            these it returns a tuple.

        Returns
        -------
        torch.nn.Module
            Called with (n, K) scores, and with ``segments`` if it was fitted with them, it gives (n, K)
            float64 probabilities. It follows ``.to(device)``, and stays in float64 under ``.half()``.
            A row that `predict_proba` would refuse gets NaN.

        Examples
        --------
        >>> import smartcal, torch
        >>> cal = smartcal.make_calibrator("isotonic").fit([0.1, 0.4, 0.6, 0.9], [0, 1, 0, 1])
        >>> cal.to_torch()(torch.tensor([[0.5, 0.5]]))
        tensor([[0.5000, 0.5000]], dtype=torch.float64)
        """
        return torch_module(self._fitted, outputs)

    def with_base_rate(self, base_rate: BaseRate, *, fitted_base_rate: BaseRate | None = None) -> Self:
        """A copy whose probabilities are for other class shares, without refitting.

        Each class's probability is multiplied by its new share over its present one, and the row is
        renormalised. This is right if the scores of each class are distributed as they were.

        Two-class rows keep their order, but a row's most probable class may change. To keep that, fit with
        ``base_rate`` and ``preserve="prediction"``. Sets keep their coverage and lose ``expected_accuracy``.
        A rule with a guarantee is refused, and so are sets with thresholds by segment, because their
        thresholds hold only for the fitted population.

        Parameters
        ----------
        base_rate : float, sequence or dict
            The positive class's share, each class's share in the order of ``classes_``, or shares by
            label, of which one may be left out. With many labels: each one's rate, or some by label.
        fitted_base_rate : float, sequence or dict, default=None
            The shares among the fitted rows. Only the oldest files, which do not record them, need this.
            Save the result, and it is not needed again.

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
        changed = copy.copy(self)
        changed.calibration_ = self._fitted.with_base_rate(base_rate, fitted_base_rate)
        for note in changed.notes_[len(self.notes_) :]:
            warnings.warn(note, SmartCalWarning, stacklevel=2)
        return changed

    @overload
    def estimate_base_rate(
        self,
        scores: ArrayLike,
        segments: Segments | None = ...,
        *,
        sample_weight: ArrayLike | None = ...,
        counts: ArrayLike | None = ...,
        groups: ArrayLike | None = ...,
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
        counts: ArrayLike | None = ...,
        groups: ArrayLike | None = ...,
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
        counts: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        fitted_base_rate: BaseRate | None = None,
        return_interval: bool = False,
        confidence: float = 0.95,
    ) -> Array | BaseRateEstimate:
        """The shares of the classes in the population that these unlabelled rows come from.

        It assumes that only the shares have moved since the fit, and that each class's scores are
        distributed as they were. If instead the calibration still holds, the shares are the mean calibrated
        probability, which the result carries as ``mean_probability``. Where you know the shares, state them.

        Parameters
        ----------
        scores : array-like of shape (n,) or (n, K)
            Raw scores, as for ``predict_proba``.
        segments : array-like, frame or dict, default=None
            As for ``predict_proba``.
        sample_weight, counts, groups : array-like of shape (n,), default=None
            As for ``fit``.
        fitted_base_rate : float, sequence or dict, default=None
            The shares among the fitted rows. Only a file that does not record them needs them.
        return_interval : bool, default=False
            Whether to return a `BaseRateEstimate`, which adds an interval.
        confidence : float, default=0.95
            The level of each class's interval.

        Returns
        -------
        ndarray of shape (K,) or BaseRateEstimate
            The shares, in the order of ``classes_``, as `with_base_rate` takes them. With many labels, each
            label's rate.

        Raises
        ------
        ShiftError
            If no mix of the classes' fitted scores explains over 2% of the new ones, beyond chance
            (p < 0.005). With more than two classes, this test sees only the top score. It is also raised if
            an interval is over 50 points wide, unless ``return_interval`` is given.
        InputError
            If the file holds no summary of its fitted rows, so that nothing can be tested. Update the
            calibrator, or accept an untested estimate by giving ``fitted_base_rate``.

        Notes
        -----
        The estimate is the shares of greatest likelihood, after removing any class bias that the map left on
        its fitted rows. The interval allows for chance in the new rows and in the fitted ones.

        The two readings can be far apart. In a simulation, a weak model's calibrated scores rose by 0.3 in
        log-odds. The estimate was 78%, and the true rate was the mean probability, 26%.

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
        calibration = self._fitted
        found = estimate_shares(
            calibration,
            calibration.read_scores(scores, segments),
            sample_weight=sample_weight,
            counts=counts,
            groups=groups,
            fitted_base_rate=fitted_base_rate,
            confidence=confidence,
            with_interval=return_interval,
        )
        for note in found.notes:
            warnings.warn(note, SmartCalWarning, stacklevel=2)
        return found if return_interval else found.as_array()

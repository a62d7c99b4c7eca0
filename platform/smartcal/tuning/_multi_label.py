"""The estimator for models that give each row any number of labels."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from smartcal.calibration import Calibration, FitSummary, Record, lead_logit
from smartcal.deadline import Deadline
from smartcal.doubts import Doubt, OnDoubt
from smartcal.errors import InputError
from smartcal.estimator import Estimator, LoadedCalibrator, sketched
from smartcal.inputs import (
    Array,
    BaseRate,
    LabelScores,
    Sample,
    Schema,
    find_class,
    listing,
    read_label_rates,
    read_seed,
)
from smartcal.tuning._constraints import FitConstraints
from smartcal.tuning._correction import check_size
from smartcal.tuning._label_fit import fit_labels, pooled
from smartcal.tuning._stale_rate import stale_base_rate
from smartcal.tuning._update import StartFrom

_SUMMARY_CELLS = 200_000


class MultiLabelSmartCal(Estimator):
    """Calibrates a score for each of several labels, of which a row may have any number.

    All labels share one curve, and each departs from it as far as its own rows call for. So a label with two
    positives, or none, still gets sensible probabilities. Within each label, the order of the rows stays.

    Parameters
    ----------
    input_kind : str, default="probabilities"
        As for `SmartCal`, except that a confidence is refused. Rows need not sum to 1.
    labels : array-like of shape (L,), default=None
        The name of each score column's label. By default the column names of ``Y``, or else of the scores.
    base_rate : sequence or dict, default=None
        Each label's rate where the calibrator will be used, or the rates of some labels by name.
    start_from : calibrator, path or dict, default=None
        An earlier calibrator of these labels, or its file. Each curve stays near the earlier one unless the
        new rows say otherwise. Stated base rates are kept, and a rule is fitted again to the same goal.
    on_doubt : {"raise", "warn"}, default="raise"
        As for `SmartCal`.
    random_state : int or None, default=0
        Draws the rows of a large input that corrections and the file's summary rest on.

    Attributes
    ----------
    labels_ : ndarray of shape (L,)
        The name of each column of `predict_proba`, as text.
    notes_ : list of str
        What limited this fit, if anything.
    doubts_ : tuple of Doubt
        Signs that the scores were misread, such as columns in another order.

    Notes
    -----
    The shared curve is smooth in the logit, and in the logit standardised within its label. Each label
    departs from it in level, slope and bend, by as much as the labels are seen to differ. Every curve rises.

    Frames are matched by name, less a common prefix or suffix, so "p_rock" scores "rock". The fit stops if a
    label's scores are clearly lower where it is present. It also stops if a label is only ever 1 or missing,
    unless it has very few rows. If a blank means no, fill it with 0.

    With ``segments``, a level has one correction that all labels share, and each label's own on top of it.
    Either is left out unless the rows justify it. A label's rows count for a level only if 10 of them are
    known there.

    A base rate multiplies each label's odds by its own factor. That is right if the label's rows were kept or
    dropped by its outcome alone. If rows were drawn in another way, such as by having any label, use
    ``sample_weight``. ``fitted_base_rate_`` is each curve's mean over the fitted rows, which for a rare label
    is steadier than its few positives.

    In an update the curves may move together or separately, and are drawn towards no change. A fresh curve
    replaces an old one only if it is clearly better. A label with under 10 known rows keeps its curve.

    References
    ----------
    Breslow and Clayton, "Approximate inference in generalized linear mixed models", 1993.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> truth = rng.beta(1, 4, size=(2000, 8))
    >>> Y = rng.random(truth.shape) < truth
    >>> too_high = np.sqrt(truth)
    >>> MultiLabelSmartCal().fit(too_high, Y).predict_proba(np.full((1, 8), 0.45)).round(1)
    array([[0.2, 0.2, 0.2, 0.2, 0.2, 0.2, 0.2, 0.2]])
    """

    _many_labels = True

    def __init__(
        self,
        *,
        input_kind: str = "probabilities",
        labels: ArrayLike | None = None,
        base_rate: BaseRate | None = None,
        start_from: StartFrom | None = None,
        on_doubt: OnDoubt = "raise",
        random_state: int | None = 0,
    ) -> None:
        self.input_kind = input_kind
        self.labels = labels
        self.base_rate = base_rate
        self.start_from = start_from
        self.on_doubt = on_doubt
        self.random_state = random_state

    @property
    def labels_(self) -> Array:
        """The name of each column of `predict_proba`."""
        return self.classes_

    def _reading(self) -> dict[str, Any]:
        return {**super()._reading(), "classes": self.labels}

    def _rates(self, schema: Schema) -> list[float | None]:
        names = schema.classes.tolist()
        return [None] * len(names) if self.base_rate is None else read_label_rates(self.base_rate, names)

    def _own_doubts(self, sample: Sample, schema: Schema) -> tuple[Doubt, ...]:
        earlier, restated = self.earlier(), [rate is not None for rate in self._rates(schema)]
        return () if earlier is None else stale_base_rate(earlier, sample, restated)

    def _calibrate(self, sample: Sample, schema: Schema, deadline: Deadline) -> Calibration:
        check_size(schema.segmentation, sample.n_classes)
        seed, earlier = read_seed(self.random_state), self.earlier()
        if np.isnan(sample.y).all():
            raise InputError("Every label in Y is missing, so there is nothing to fit.")
        constraints = FitConstraints(seed=seed, preserve="ranking", segmentation=schema.segmentation)
        labels, self._label_rows, notes = fit_labels(
            sample, schema, self._rates(schema), earlier, constraints
        )
        record = Record({"calibrator": "multi_label"}, tuple(notes))
        return Calibration.of_labels(schema, labels, summary=earlier and earlier.summary, record=record)

    def _summarised(self, calibration: Calibration, own: Sample, given: Sample) -> Calibration:
        cells = _some_cells(own, read_seed(self.random_state))
        summary = FitSummary.of(pooled(cells, lead_logit(cells.scores)), calibration.summary, sketch=False)
        summary = summary.recognising(*sketched(cells if own is given else given))
        # Sketches of one row's many scores would add up to a test of whether it was fitted on.
        parts = [
            replace(part, summary=None if rows is None else FitSummary.of(rows, part.summary, sketch=False))
            for part, rows in zip(calibration.parts, self._label_rows, strict=True)
        ]
        del self._label_rows
        return replace(calibration, labels=tuple(parts), summary=summary)

    def calibrator_for(self, label: str | int) -> LoadedCalibrator:
        """One label's curve as an ordinary calibrator of the classes 0 and 1.

        Parameters
        ----------
        label : str or int
            One of ``labels_``.

        Returns
        -------
        LoadedCalibrator
        """
        names = self.labels_.tolist()
        position = find_class(label, names)
        if position is None:
            raise InputError(f"{label!r} is not among the labels {listing(names)}.")
        own = replace(self._fitted.labels[position], record=self._fitted.record)
        return LoadedCalibrator().holding(own.noting(label=names[position]))


def _some_cells(sample: Sample, seed: int) -> Sample:
    """Labelled cells of all labels together, as two-class rows."""
    scores, usable = cast(LabelScores, sample.scores), np.flatnonzero(~np.isnan(sample.y).all(axis=1))
    most = max(_SUMMARY_CELLS // sample.n_classes, 1)
    drawn = usable if len(usable) <= most else np.random.default_rng(seed).choice(usable, most, replace=False)
    row, label = np.nonzero(~np.isnan(sample.y[drawn]))
    cell = drawn[row], label
    y, counts = sample.y[cell].astype(np.intp), None if sample.counts is None else sample.counts[cell[0]]
    return Sample(scores.two_classes(scores.matrix[cell]), y, sample.weight[cell[0]], counts=counts)

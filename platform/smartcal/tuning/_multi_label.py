"""The estimator for models that give each row any number of labels."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from smartcal import maps
from smartcal.calibration import Calibration, FitSummary, Population, Record
from smartcal.deadline import Deadline
from smartcal.doubts import OnDoubt
from smartcal.errors import InputError
from smartcal.estimator import Estimator, LoadedCalibrator
from smartcal.inputs import TINY, Array, LabelScores, Sample, Schema, find_class, listing, read_seed
from smartcal.tuning._label_pooling import Tally, fit_label_curves

_SUMMARY_CELLS = 200_000
# Groups whose rows are this much alike are worth a second fit.
_NOTABLE_INFLATION = 1.1
# Standard errors by which a label's scores must be lower where it is present; chance does not reach it.
_CLEARLY_LOWER = 4.0


class MultiLabelSmartCal(Estimator):
    """Calibrates a score for each of several labels, of which a row may have any number.

    All labels share one curve, and each departs from it as far as its own rows call for. So a label with two
    positives, or none, still gets sensible probabilities. Within each label, the order of the rows stays.

    Parameters
    ----------
    input_kind : {"probabilities", "logits"}, default="probabilities"
        Each label's own probability or logit. Rows need not sum to 1.
    labels : array-like of shape (L,), default=None
        The name of each score column's label. By default the column names of ``Y``, or else of the scores.
    on_doubt : {"raise", "warn"}, default="raise"
        As for `SmartCal`.
    random_state : int or None, default=0
        Draws the rows of a large input that the file's summary describes. The curves do not depend on it.

    Attributes
    ----------
    labels_ : ndarray of shape (L,)
        The name of each column of `predict_proba`, as text.
    notes_ : list of str
        What limited this fit, if anything.
    doubts_ : tuple of Doubt
        Signs that the scores are not what they were taken for, such as columns in another order.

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
        on_doubt: OnDoubt = "raise",
        random_state: int | None = 0,
    ) -> None:
        self.input_kind = input_kind
        self.labels = labels
        self.on_doubt = on_doubt
        self.random_state = random_state

    @property
    def labels_(self) -> Array:
        """The name of each column of `predict_proba`."""
        return self.classes_

    def _reading(self) -> dict[str, Any]:
        return {**super()._reading(), "classes": self.labels}

    def _calibrate(self, sample: Sample, schema: Schema, deadline: Deadline) -> Calibration:
        scores = cast(LabelScores, sample.scores)
        tallies = [
            Tally.of(scores.of_label(j), outcome, sample.weight) for j, outcome in enumerate(sample.y.T)
        ]
        curves = fit_label_curves(tallies)
        if (inflation := _inflation(sample, maps.PerLabel(list(curves)))) > _NOTABLE_INFLATION:
            curves = fit_label_curves(tallies, inflation)
        labels = [
            Calibration(schema.of_one_label(), curve, population=_population(tally))
            for curve, tally in zip(curves, tallies, strict=True)
        ]
        summary = FitSummary.of(_some_cells(sample, read_seed(self.random_state)))
        record = Record({"calibrator": "multi_label"}, tuple(_notes(tallies, tuple(schema.classes.tolist()))))
        return Calibration.of_labels(schema, labels, summary=summary, record=record)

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


def _population(tally: Tally) -> Population | None:
    rows = np.array([tally.weight.sum() - tally.hits.sum(), tally.hits.sum()])
    return Population(rows / rows.sum(), rows=rows) if rows.any() else None


def _inflation(sample: Sample, fitted: maps.FittedMap) -> float:
    """How many rows tell as much as an independent one, going by how alike each group's errors are."""
    if sample.groups is None:
        return 1.0
    errors = np.nan_to_num(sample.y - fitted.transform(sample.scores), copy=False)
    errors *= sample.weight[:, None]
    together = sum(float(np.sum(np.bincount(sample.groups, column) ** 2)) for column in errors.T)
    return together / max(float(np.vdot(errors, errors)), TINY)


def _some_cells(sample: Sample, seed: int) -> Sample:
    """Labelled cells of all labels together, as two-class rows."""
    scores, usable = cast(LabelScores, sample.scores), np.flatnonzero(~np.isnan(sample.y).all(axis=1))
    if not len(usable):
        raise InputError("Every label in Y is missing, so there is nothing to fit.")
    most = max(_SUMMARY_CELLS // sample.n_classes, 1)
    drawn = usable if len(usable) <= most else np.random.default_rng(seed).choice(usable, most, replace=False)
    row, label = np.nonzero(~np.isnan(sample.y[drawn]))
    cell = drawn[row], label
    return Sample(
        scores.two_classes(scores.matrix[cell]), sample.y[cell].astype(np.intp), sample.weight[cell[0]]
    )


def _notes(tallies: list[Tally], labels: tuple[str, ...]) -> list[str]:
    unseen, contrary = [], []
    for tally, label in zip(tallies, labels, strict=True):
        total, hits = tally.weight.sum(), tally.hits.sum()
        if not hits:
            unseen.append(label)
        elif hits < total:
            # A rank test: how far the label's own rows lie below the middle, in standard errors.
            rank = (np.cumsum(tally.weight) - tally.weight / 2) / total - 0.5
            variance = tally.weight @ rank**2 / total * hits * (1 - hits / total)
            if tally.hits @ rank < -_CLEARLY_LOWER * np.sqrt(variance):
                contrary.append(label)
    notes = []
    if unseen:
        notes.append(
            f"No row has the label {listing(unseen)}. Such a label's curve rests on the other labels."
        )
    if contrary:
        notes.append(
            f"The scores for {listing(contrary)} are clearly lower in the rows that have the label. Check "
            "that the columns of the scores and of Y are in one order, and that 1 means present."
        )
    return notes

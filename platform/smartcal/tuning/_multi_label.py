"""The estimator for models that give each row any number of labels."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from smartcal.calibrators import (
    FitSummary,
    LoadedCalibrator,
    calibrator_document,
    maps,
    reporting_damage,
    write_calibrator,
)
from smartcal.calibrators.export import Blueprint, ExportMixin
from smartcal.doubts import doubts_about_labels, doubts_about_scores, warn_of_doubts
from smartcal.errors import InputError, SmartCalWarning
from smartcal.inputs import (
    INPUT_KINDS,
    TINY,
    Array,
    LabelledRows,
    LabelSchema,
    Sample,
    Schema,
    Segmentation,
    SegmentColumn,
    check_choice,
    find_class,
    listing,
    read_labelled_rows,
    read_seed,
    row_blocks,
)
from smartcal.serialisation import PathLike
from smartcal.tuning._label_pooling import Tally, fit_label_curves

_SUMMARY_CELLS = 200_000
# Groups whose rows are this much alike are worth a second fit.
_NOTABLE_INFLATION = 1.1
# Standard errors by which a label's scores must be lower where it is present; chance does not reach it.
_CLEARLY_LOWER = 4.0


class MultiLabelSmartCal(ExportMixin, BaseEstimator):
    """Calibrates a score for each of several labels, of which a row may have any number.

    All labels share one curve, and each departs from it as far as its own rows call for. So a label with two
    positives, or none, still gets sensible probabilities. Within each label, the order of the rows stays.

    Parameters
    ----------
    input_kind : {"probabilities", "logits"}, default="probabilities"
        Each label's own probability or logit. Rows need not sum to 1.
    labels : array-like of shape (L,), default=None
        The name of each score column's label. By default the column names of ``Y``, or else of the scores.
    random_state : int or None, default=0
        Draws the rows of a large input that the file's summary describes. The curves do not depend on it.

    Attributes
    ----------
    labels_ : ndarray of shape (L,)
        The name of each column of `predict_proba`, as text.
    columns_ : tuple of str or None
        The names of the fitted score columns.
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

    #: One two-class map for every cell, whose only segment code is the position of its label.
    map_: maps.LabelCurves
    summary_: FitSummary | None

    def __init__(
        self,
        *,
        input_kind: Literal["probabilities", "logits"] = "probabilities",
        labels: ArrayLike | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.input_kind = input_kind
        self.labels = labels
        self.random_state = random_state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "map_")

    @property
    def _reader(self) -> LabelSchema:
        if not hasattr(self, "map_"):
            raise NotFittedError("This MultiLabelSmartCal is not fitted yet; call fit(scores, Y) first.")
        return self.label_schema_

    @property
    def labels_(self) -> Array:
        """The name of each column of `predict_proba`."""
        return np.array(self._reader.labels)

    @property
    def columns_(self) -> tuple[str, ...] | None:
        """The names of the fitted score columns, if they had any."""
        return self._reader.columns

    def check_params(self) -> None:
        """Raise `InputError` for an illegal argument, without fitting."""
        check_choice("input_kind", self.input_kind, INPUT_KINDS)
        if isinstance(self.random_state, int) or not hasattr(self.random_state, "random"):
            read_seed(self.random_state)

    def read_rows(
        self,
        scores: ArrayLike,
        Y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> tuple[LabelledRows, LabelSchema]:
        """Check and convert rows as `fit` would.

        Parameters
        ----------
        scores, Y, sample_weight, groups
            As for `fit`.

        Returns
        -------
        rows : LabelledRows
        schema : LabelSchema
        """
        self.check_params()
        return read_labelled_rows(
            scores,
            Y,
            sample_weight=sample_weight,
            groups=groups,
            input_kind=self.input_kind,
            labels=self.labels,
        )

    def fit(
        self,
        scores: ArrayLike,
        Y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit to scores and labels, from rows that the model was not trained on.

        Parameters
        ----------
        scores : array-like of shape (n, L)
        Y : array-like of shape (n, L)
            1 where the row has the label, 0 where not, and NaN or None where that is unknown. Two frames'
            columns are matched by name, less a common prefix or suffix.
        sample_weight : array-like of shape (n,), default=None
            A weight of 2 is a repeated row.
        groups : array-like of shape (n,), default=None
            Rows that are not independent. The more alike a group's errors, the less its rows count.

        Returns
        -------
        self
        """
        rows, reader = self.read_rows(scores, Y, sample_weight, groups)
        tallies = [
            Tally.of(reader.two_class_scores(column), outcome, rows.weight)
            for column, outcome in zip(_columns(rows.scores), _columns(rows.outcomes), strict=True)
        ]
        fitted = fit_label_curves(tallies)
        if (inflation := _inflation(rows, reader, fitted)) > _NOTABLE_INFLATION:
            fitted = fit_label_curves(tallies, inflation)
        cells = _some_cells(rows, reader, read_seed(self.random_state))
        by_label = Segmentation((SegmentColumn("label", levels=reader.labels),))
        self.schema_ = Schema(np.array([0, 1]), None, reader.input_kind, cells.scores.floor, by_label)
        self.label_schema_, self.map_, self.summary_ = reader, fitted, FitSummary.of(cells)
        self.notes_ = _notes(tallies, reader.labels)
        self.about_ = {
            "calibrator": "multi_label",
            "rows": int(np.count_nonzero(rows.weight)),
            "notes": self.notes_,
        }
        self.doubts_ = (
            *doubts_about_scores(rows.scores.ravel("K"), reader.input_kind),
            *doubts_about_labels(rows.scores, rows.outcomes, reader.labels, named=rows.paired_by_name),
        )
        warn_of_doubts(self.doubts_)
        for note in self.notes_:
            warnings.warn(note, SmartCalWarning, stacklevel=2)
        return self

    def read_scores(self, scores: ArrayLike) -> Array:
        """Check further scores.

        Parameters
        ----------
        scores : array-like of shape (n, L)

        Returns
        -------
        ndarray of shape (n, L)
            In the order of ``labels_``.
        """
        return self._reader.read_scores(scores)

    def read_labels(self, Y: ArrayLike) -> Array:
        """Check further labels.

        Parameters
        ----------
        Y : array-like of shape (n, L)

        Returns
        -------
        ndarray of shape (n, L)
            0, 1 or NaN, in the order of ``labels_``.
        """
        return self._reader.read_labels(Y)

    def predict_proba(self, scores: ArrayLike) -> Array:
        """Each label's calibrated probability.

        Parameters
        ----------
        scores : array-like of shape (n, L)
            A frame's columns are matched by name.

        Returns
        -------
        ndarray of shape (n, L)
            In the order of ``labels_``. Rows need not sum to 1.
        """
        matrix = self.read_scores(scores)
        warn_of_doubts(doubts_about_scores(matrix.ravel("K"), self._reader.input_kind))
        return _calibrated(matrix, self._reader, self.map_)

    def predict(self, scores: ArrayLike) -> Array:
        """Which labels are more likely present than not.

        Parameters
        ----------
        scores : array-like of shape (n, L)

        Returns
        -------
        ndarray of shape (n, L)
            Booleans.
        """
        return self.predict_proba(scores) > 0.5

    def calibrator_for(self, label: str | int) -> LoadedCalibrator:
        """One label's curve as an ordinary calibrator of the classes 0 and 1.

        Parameters
        ----------
        label : str or int
            One of ``labels_``.

        Returns
        -------
        LoadedCalibrator
            It records no class shares, so its ``with_base_rate`` needs ``fitted_base_rate``.
        """
        position = find_class(label, self._reader.labels)
        if position is None:
            raise InputError(f"{label!r} is not among the labels {listing(self._reader.labels)}.")
        single = LoadedCalibrator()
        single.schema_, single.map_ = replace(self.schema_, segmentation=None), self.map_.of_label(position)
        single.about_ = {**self.about_, "label": self._reader.labels[position]}
        return single

    def _blueprint(self) -> Blueprint:
        reader = self._reader
        return Blueprint(self.schema_, self.map_, labels=reader.labels, label_columns=reader.columns)

    def to_document(self) -> dict[str, Any]:
        """The content of the calibrator file.

        Returns
        -------
        dict
            JSON values only.
        """
        names = {key: getattr(self._reader, key) for key in ("columns", "outcome_columns")}
        section = {key: None if value is None else list(value) for key, value in names.items()}
        return calibrator_document(
            self.schema_, self.map_, self.about_, summary=self.summary_, multi_label=section
        )

    def save(self, path: PathLike) -> None:
        """Write a calibrator file, which `smartcal.load` reads.

        Parameters
        ----------
        path : str or path
            It is replaced whole or not at all.
        """
        write_calibrator(path, self.to_document())

    @classmethod
    def from_document(cls, document: Any, source: str = "The calibrator") -> Self:
        """The estimator in a file's parsed JSON, verified.

        Parameters
        ----------
        document : dict
        source : str, default="The calibrator"
            What errors call it.

        Returns
        -------
        MultiLabelSmartCal
        """
        cells = LoadedCalibrator.from_document(document, source)
        with reporting_damage(source):
            labels, section = tuple(document["schema"]["segments"][0]["levels"]), document["multi_label"]
            names = [section[key] and tuple(map(str, section[key])) for key in ("columns", "outcome_columns")]
            fitted = cells.map_
            if not isinstance(fitted, maps.LabelCurves) or {len(n or labels) for n in names} != {
                len(fitted.centres)
            }:
                raise InputError("it does not hold a curve for each of its labels.")
            loaded = cls(input_kind=document["schema"]["input_kind"], labels=list(labels))
            loaded.label_schema_ = LabelSchema(labels, names[0], names[1], cells.schema_.input_kind)
            loaded.notes_ = list(cells.about_.get("notes", []))
        loaded.schema_, loaded.map_, loaded.about_, loaded.summary_ = (
            cells.schema_,
            fitted,
            cells.about_,
            cells.summary_,
        )
        return loaded


def _columns(matrix: Array) -> Iterator[Array]:
    """Each column, contiguous. They are copied a few at a time, to spare the cache and the memory."""
    for block in row_blocks(matrix.shape[1], len(matrix), min_rows=16):
        yield from np.ascontiguousarray(matrix[:, block].T)


def _calibrated(matrix: Array, reader: LabelSchema, fitted: maps.LabelCurves) -> Array:
    n_labels, result = matrix.shape[1], np.empty(matrix.shape)
    # The map makes a temporary for each of its knots.
    for rows in row_blocks(len(matrix), n_labels * len(fitted.knots), min_rows=1):
        block = matrix[rows]
        cells = reader.two_class_scores(block.ravel()).with_segments(
            np.tile(np.arange(n_labels), len(block))[:, None]
        )
        result[rows] = fitted.transform(cells)[:, 1].reshape(block.shape)
    return result


def _inflation(rows: LabelledRows, reader: LabelSchema, fitted: maps.LabelCurves) -> float:
    """How many rows tell as much as an independent one, going by how alike each group's errors are."""
    if rows.groups is None:
        return 1.0
    errors = np.nan_to_num(rows.outcomes - _calibrated(rows.scores, reader, fitted), copy=False)
    errors *= rows.weight[:, None]
    together = sum(float(np.sum(np.bincount(rows.groups, column) ** 2)) for column in _columns(errors))
    return together / max(float(np.vdot(errors, errors)), TINY)


def _some_cells(rows: LabelledRows, reader: LabelSchema, seed: int) -> Sample:
    """Labelled cells of all labels together, as two-class rows."""
    usable = np.flatnonzero((rows.weight > 0) & ~np.isnan(rows.outcomes).all(axis=1))
    most = max(_SUMMARY_CELLS // len(reader.labels), 1)
    drawn = usable if len(usable) <= most else np.random.default_rng(seed).choice(usable, most, replace=False)
    row, label = np.nonzero(~np.isnan(rows.outcomes[drawn]))
    cell = drawn[row], label
    return Sample(
        reader.two_class_scores(rows.scores[cell]), rows.outcomes[cell].astype(np.intp), rows.weight[cell[0]]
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

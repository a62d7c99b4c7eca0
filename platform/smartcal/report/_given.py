"""A caller's rows, and the calibrator that they are meant for."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from smartcal.errors import InputError
from smartcal.inputs import (
    Array,
    Sample,
    Schema,
    Scores,
    Segmentation,
    SegmentColumn,
    draw_rows,
    read_groups,
    read_later_sample,
    read_weight,
    take_rows,
)
from smartcal.tuning import MultiLabelSmartCal, SmartCalClassifier

# A multi-label calibrator is judged on at most this many of its rows' labels.
_MOST_CELLS = 2_000_000


@dataclass(frozen=True, eq=False)
class Given:
    """The arguments that have an entry for each row, as they were passed."""

    scores: Any
    y: Any
    sample_weight: Any = None
    groups: Any = None
    segments: Any = None

    def take(self, rows: Array) -> "Given":
        return Given(*(take_rows(getattr(self, field.name), rows) for field in fields(self)))

    @property
    def keywords(self) -> dict[str, Any]:
        """The optional arguments of ``fit`` that were passed."""
        named = {"sample_weight": self.sample_weight, "groups": self.groups, "segments": self.segments}
        return {name: value for name, value in named.items() if value is not None}


@dataclass(frozen=True, eq=False)
class Read:
    """Checked rows. A multi-label calibrator has one for each known label of each row, in its own segment."""

    sample: Sample
    schema: Schema
    #: Names the codes in ``sample.scores.segments``, also where the calibrator does not use them.
    segmentation: Segmentation | None
    #: Each one's position among the caller's rows.
    positions: Array
    multi_label: bool = False

    def take(self, rows: Array) -> "Read":
        return replace(self, sample=self.sample.take(rows), positions=self.positions[rows])

    def present(self) -> "Read":
        return self if self.sample.weight.all() else self.take(np.flatnonzero(self.sample.weight))

    def sampled(self, n_rows: int, seed: int) -> "Read":
        """At most this many rows, with rare classes kept and the weights made up for it."""
        if len(self.sample) <= n_rows:
            return self
        rows, weight = draw_rows(self.sample.y, self.sample.weight, n_rows, seed)
        part = self.take(rows)
        return replace(part, sample=part.sample.with_weight(weight))


def is_multi_label(calibrator: object) -> bool:
    return isinstance(calibrator, MultiLabelSmartCal)


def inner_calibrator(calibrator: Any) -> Any:
    """The fitted calibrator itself, or the one inside a `SmartCalClassifier`."""
    inner = (
        getattr(calibrator, "calibrator_", None) if isinstance(calibrator, SmartCalClassifier) else calibrator
    )
    if hasattr(inner, "calibration_"):
        return inner
    if hasattr(calibrator, "input_kind") or isinstance(calibrator, SmartCalClassifier):
        raise InputError(
            "The calibrator is not fitted. Fit it first; only estimate_gain takes an unfitted one."
        )
    raise InputError(
        f"Expected a fitted calibrator, or what smartcal.load returns; got a {type(calibrator).__name__}."
    )


def unwrapped(calibrator: Any, given: Given) -> tuple[Any, Given]:
    """The fitted calibrator and its scores. A `SmartCalClassifier` is given features, and scores them."""
    inner = inner_calibrator(calibrator)
    return inner, given if inner is calibrator else replace(given, scores=calibrator.raw_scores(given.scores))


def read_rows(calibrator: Any, given: Given) -> Read:
    """Labelled rows as a fitted calibrator reads them."""
    if is_multi_label(calibrator):
        return read_cells(calibrator, given, calibrator.read_labels(given.y))
    schema = calibrator.calibration_.schema
    own = {"segments": given.segments if schema.segmentation else None}
    return with_segments(
        read_later_sample(schema, given.scores, given.y, **given.keywords | own), schema, given
    )


def with_segments(sample: Sample, schema: Schema, given: Given) -> Read:
    """Segments that the calibrator does not take still serve to break the evidence down."""
    segmentation = None if given.segments is None else schema.segmentation
    if given.segments is not None and segmentation is None:
        segmentation = Segmentation.fit(given.segments, len(sample))
        codes = segmentation.codes(given.segments, len(sample))
        sample = sample.with_scores(sample.scores.with_segments(codes))
    return Read(sample, schema, segmentation, np.arange(len(sample)))


def refuse_segments(given: Given) -> None:
    if given.segments is not None:
        raise InputError("A multi-label calibrator takes no segments.")


def read_cells(calibrator: Any, given: Given, labels: Array) -> Read:
    """The cells of a multi-label calibrator's scores in which ``labels`` is not NaN."""
    refuse_segments(given)
    matrix = calibrator.read_scores(given.scores)
    if labels.shape != matrix.shape:
        raise InputError(f"The labels have shape {labels.shape} but the scores have {matrix.shape}.")
    n_rows, n_labels = matrix.shape
    weight = (read_weight(given.sample_weight, n_rows)[:, None] * ~np.isnan(labels)).ravel()
    if not weight.any():
        raise InputError("Every label is missing.")
    y = (labels == 1).ravel().astype(np.int8)
    cells, weight = draw_rows(y, weight, _MOST_CELLS, 0)
    row, label = np.divmod(cells, n_labels)
    scores: Scores = calibrator.calibration_.schema.read_scores(matrix[row, label]).with_segments(
        label[:, None]
    )
    groups = read_groups(given.groups, n_rows)
    sample = Sample(scores, y[cells].astype(np.intp), weight, row if groups is None else groups[row])
    names = Segmentation((SegmentColumn("label", levels=tuple(map(str, calibrator.labels_))),))
    return Read(sample, calibrator.calibration_.schema, names, row, multi_label=True)

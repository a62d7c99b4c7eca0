"""Newer rows, of which some have labels, and the verdict on any stretch of them."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from smartcal.inputs import Array, Sample, as_array, read_groups, read_weight, take_rows
from smartcal.metrics.arrays import effective_rows, row_log_loss
from smartcal.report._given import Given, Read, is_multi_label, read_cells, read_rows, with_segments
from smartcal.report._held_out import HeldOut
from smartcal.report._label_tests import label_findings
from smartcal.report._rates import Rates, stated_and_happened
from smartcal.report._score_shift import Baseline, ScoreShift, expected_figures, score_shift
from smartcal.report._verdict import Shortfall, shortfall

DriftVerdict = (
    Literal["drifted", "scores have moved", "no sign of drift", "cannot tell", "check the input"] | Shortfall
)

LEVEL = 0.05
# No map fits exactly, and enough rows would show it. A gap must cost this share of the log loss to count.
_MATERIAL = 0.002
# Where the size of the fit is not known, its error may be that of a few hundred rows.
_MATERIAL_IF_UNKNOWN = 0.01
_LEAST_SHOWN_LABELS = 20


def read_partly_labelled(calibrator: Any, given: Given) -> tuple[Read, Array]:
    """The rows, and which have a label. The others hold a stand-in."""
    if is_multi_label(calibrator):
        shape = calibrator.read_scores(given.scores).shape
        labels = np.full(shape, np.nan) if given.y is None else calibrator.read_labels(given.y)
        read = read_cells(calibrator, given, np.nan_to_num(labels))
        assert read.sample.scores.segments is not None
        return read, ~np.isnan(labels[read.positions, read.sample.scores.segments[:, 0]])
    schema = calibrator.calibration_.schema
    missing = None if given.y is None else _missing(as_array(given.y, "y"), schema.classes)
    if missing is not None and not missing.all():
        stand_ins = np.where(missing, missing.argmin(), np.arange(len(missing)))
        y = take_rows(given.y, stand_ins) if missing.any() else given.y
        return read_rows(calibrator, replace(given, y=y)), ~missing
    scores = schema.read_scores(given.scores, given.segments if schema.segmentation else None)
    n = len(scores)
    sample = Sample(
        scores, np.zeros(n, dtype=np.intp), read_weight(given.sample_weight, n), read_groups(given.groups, n)
    )
    return with_segments(sample, schema, given), np.zeros(n, dtype=bool)


def _missing(labels: Array, classes: Array) -> Array:
    missing = pd.isna(labels)
    if labels.dtype.kind in "OU" and "" not in classes.tolist():
        missing[~missing] = labels[~missing] == ""
    return missing.reshape(len(labels), -1).all(axis=1)


@dataclass(frozen=True, eq=False)
class Stretch:
    """The verdict on some of the rows."""

    verdict: DriftVerdict
    #: Why there is none, where there is none.
    lack: str
    by_labels: bool
    label_findings: list[str]
    score_findings: list[str]
    shift: ScoreShift

    @property
    def findings(self) -> list[str]:
        """Those that bear the verdict out."""
        return self.label_findings or (self.score_findings if self.verdict == "scores have moved" else [])


def judge(rows: HeldOut, labelled: Array, baseline: Baseline | None, level: float) -> Stretch:
    """Labels decide where there are enough and they stand for all the rows; otherwise the scores do too."""
    known = rows if labelled.all() else rows.take(np.flatnonzero(labelled))
    lacking: tuple[Shortfall, str] | None = ("too few rows", "There are no labels.")
    if labelled.any():
        weight = known.sample.weight / known.sample.total_weight
        lacking = shortfall(known.sample, expected=weight @ known.calibrated)
    # Where either kind of test may raise the alarm, each gets half of the level.
    level /= 1 if lacking or labelled.all() else 2
    shift, moved = score_shift(rows, baseline, level)
    departures = [] if lacking else _test_labels(known, baseline, level)
    vouched = not lacking and (labelled.all() or not moved or _alike(rows.sample, labelled, baseline))
    few_scores = shortfall(rows.sample, expected=np.zeros(1))
    verdict: DriftVerdict = "no sign of drift"
    lack = ""
    if departures:
        verdict = "drifted"
    elif moved and not vouched and not few_scores:
        verdict = "scores have moved"
    elif lacking and (labelled.all() or few_scores or baseline is None):
        no_baseline = ("cannot tell", "Without labels it takes a summary of the fitted scores.")
        verdict, lack = lacking if labelled.all() else few_scores or no_baseline  # type: ignore[assignment]
    return Stretch(verdict, lack, not lacking, departures, moved, shift)


def _test_labels(rows: HeldOut, baseline: Baseline | None, level: float) -> list[str]:
    """The tests allow for the error of the calibrator's own fit, as well as for chance in the new rows."""
    if baseline is None:
        return label_findings(rows, level, 2.0, _MATERIAL_IF_UNKNOWN)
    sample = rows.sample
    n_rows = effective_rows(sample.weight) if sample.groups is None else baseline.bins_of(sample).rows
    return label_findings(rows, level, 1 + n_rows / baseline.rows, _MATERIAL)


def _alike(sample: Sample, labelled: Array, baseline: Baseline | None) -> bool:
    """Whether the rows with labels have scores like those without."""
    assert baseline is not None
    return not baseline.bins_of(sample.take(labelled)).differs(
        baseline.bins_of(sample.take(~labelled)), LEVEL
    )


def period_figures(rows: HeldOut, labelled: Array, stretch: Stretch) -> dict[str, object]:
    """A row of `Drift.periods`. Where labels are shown, what was expected is for the same rows."""
    shown = labelled.sum() >= min(_LEAST_SHOWN_LABELS, len(labelled))
    part = rows.take(np.flatnonzero(labelled)) if shown else rows
    sample, proba = part.sample, part.calibrated
    share = sample.weight / sample.total_weight
    expected_loss, expected_accuracy = expected_figures(part)
    seen = dict.fromkeys(("observed", "observed_low", "observed_high", "log_loss", "accuracy"), np.nan)
    if shown:
        rates = Rates.of(sample, proba, np.zeros(len(sample), dtype=np.intp), LEVEL)
        right = sample.y == (1 if rows.read.schema.confidence else proba.argmax(axis=1))
        losses = (float(share @ row_log_loss(sample.y, proba)), float(share @ right))
        seen = dict(zip(seen, (rates.observed[0], rates.low[0], rates.high[0], *losses), strict=True))
    return {
        "rows": len(np.unique(rows.read.positions)),
        "labelled": len(np.unique(rows.read.positions[labelled])),
        "verdict": stretch.verdict,
        "by_labels": stretch.by_labels,
        "predicted": share @ stated_and_happened(sample.y, proba)[0],
        **seen,
        "expected_log_loss": expected_loss,
        "expected_accuracy": expected_accuracy,
        **{
            name: np.nan if (value := getattr(stretch.shift, name)) is None else value
            for name in ("psi", "psi_by_chance", "outside_range")
        },
        "finding": next(iter(stretch.findings), ""),
    }

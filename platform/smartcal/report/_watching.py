"""Newer rows, of which some have labels, and the verdict on all of them or on a period."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from smartcal.assessment import Outcomes, losses_by_row
from smartcal.display import FEWEST_SHOWN
from smartcal.inputs import (
    Array,
    Sample,
    Schema,
    Scores,
    as_array,
    read_later_sample,
    take_rows,
    weighted_rows,
)
from smartcal.report._held_out import HeldOut
from smartcal.report._label_tests import label_findings
from smartcal.report._score_shift import Baseline, ScoreShift, expected_figures, score_shift
from smartcal.report._verdict import Shortfall, shortfall
from smartcal.stats import effective_rows

DriftVerdict = (
    Literal["drifted", "scores have moved", "no sign of drift", "cannot tell", "check the input"] | Shortfall
)

LEVEL = 0.05
# No map fits exactly, and enough rows would show it. A gap must cost this share of the log loss to count.
_MATERIAL = 0.002
# Where the size of the fit is not known, its error may be that of a few hundred rows.
_MATERIAL_IF_UNKNOWN = 0.01
_LEAST_SHOWN_LABELS = 20


def read_partly_labelled(
    schema: Schema, checked: Scores, scores: Any, y: Any, columns: dict[str, Any]
) -> tuple[Sample, Array]:
    """The rows, and which of their labels are known. The others hold a stand-in."""
    if y is not None and schema.many_labels and not pd.isna(as_array(y, "y")).all():
        sample = read_later_sample(schema, scores, y, **columns)
        return replace(sample, y=np.nan_to_num(sample.y)), ~np.isnan(sample.y)
    missing = None if y is None else _missing(as_array(y, "y"), schema.classes)
    if missing is None or missing.all():
        blank = np.zeros(checked.proba.shape if schema.many_labels else len(checked), dtype=np.intp)
        sample = weighted_rows(checked, blank, columns["sample_weight"], columns["groups"], columns["counts"])
        return sample, sample.y > 0
    y = take_rows(y, np.where(missing, missing.argmin(), np.arange(len(missing)))) if missing.any() else y
    sample = read_later_sample(schema, scores, y, **columns)
    return sample, ~missing[sample.positions]


def _missing(labels: Array, classes: Array) -> Array:
    missing = pd.isna(labels)
    if labels.dtype.kind in "OU" and "" not in classes.tolist():
        missing[~missing] = labels[~missing] == ""
    return missing.reshape(len(labels), -1).all(axis=1)


@dataclass(frozen=True, eq=False)
class PeriodResult:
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


def judge(rows: HeldOut, labelled: Array, baseline: Baseline | None, level: float) -> PeriodResult:
    """Labels decide where there are enough and they stand for all the rows; otherwise the scores do too."""
    known = rows.take(np.flatnonzero(labelled))
    lacking: tuple[Shortfall, str] | None = ("too few rows", "There are no labels.")
    if labelled.any():
        lacking = shortfall(known.sample, expected=known.raw.design.share @ known.calibrated.proba)
    # Where either kind of test may raise the alarm, each gets half of the level.
    level /= 1 if lacking or labelled.all() else 2
    shift, moved = score_shift(rows, baseline, level)
    departures = [] if lacking else _test_labels(known, baseline, level)
    confirmed = not lacking and (labelled.all() or not moved or _alike(rows.sample, labelled, baseline))
    few_scores = shortfall(rows.sample, expected=np.zeros(1))
    verdict: DriftVerdict = "no sign of drift"
    lack = ""
    if departures:
        verdict = "drifted"
    elif moved and not confirmed and not few_scores:
        verdict = "scores have moved"
    elif lacking and (labelled.all() or few_scores or baseline is None):
        no_baseline = ("cannot tell", "Without labels it takes a summary of the fitted scores.")
        verdict, lack = lacking if labelled.all() else few_scores or no_baseline  # type: ignore[assignment]
    return PeriodResult(verdict, lack, not lacking, departures, moved, shift)


def _test_labels(rows: HeldOut, baseline: Baseline | None, level: float) -> list[str]:
    """The tests allow for the error of the calibrator's own fit, as well as for chance in the new rows."""
    if baseline is None:
        return label_findings(rows.calibrated, level, 2.0, _MATERIAL_IF_UNKNOWN)
    sample = rows.sample
    n_rows = effective_rows(sample.weight) if sample.groups is None else baseline.bins_of(sample).rows
    return label_findings(rows.calibrated, level, 1 + n_rows / baseline.rows, _MATERIAL)


def _alike(sample: Sample, labelled: Array, baseline: Baseline | None) -> bool:
    """Whether the rows with labels have scores like those without."""
    assert baseline is not None
    return not baseline.bins_of(sample.take(labelled)).differs(
        baseline.bins_of(sample.take(~labelled)), LEVEL
    )


def period_figures(rows: HeldOut, labelled: Array, result: PeriodResult) -> dict[str, object]:
    """A row of `Drift.periods`. Where labels are shown, what was expected is for the same rows."""
    named: dict[str, object] = {
        "rows": rows.raw.n_rows,
        "labelled": len(np.unique(rows.raw.origin[labelled])),
        "verdict": result.verdict,
        "by_labels": result.by_labels,
        "finding": next(iter(result.findings), ""),
    }
    if rows.raw.n_rows < FEWEST_SHOWN:
        return named
    shown = labelled.all() or len(np.unique(rows.raw.origin[labelled])) >= _LEAST_SHOWN_LABELS
    part = rows.take(np.flatnonzero(labelled)).calibrated if shown else rows.calibrated
    expected_loss, expected_accuracy = expected_figures(part)
    return {
        **named,
        **(_observed(part) if shown else {}),
        "predicted": part.design.share @ part.forecasts()[0],
        "expected_log_loss": expected_loss,
        "expected_accuracy": expected_accuracy,
        "psi": result.shift.psi,
        "psi_by_chance": result.shift.psi_by_chance,
        "outside_range": result.shift.outside_range,
    }


def _observed(rows: Outcomes) -> dict[str, float]:
    design, right = rows.design, rows.sample.y == (1 if rows.schema.confidence else rows.proba.argmax(axis=1))
    _, observed, low, high = np.ravel(
        design.rates(*rows.forecasts(), np.zeros(len(rows), dtype=np.intp), LEVEL)
    )
    return {
        "observed": observed,
        "observed_low": low,
        "observed_high": high,
        "log_loss": design.share @ losses_by_row(rows)["log_loss"],
        "accuracy": design.share @ right,
    }

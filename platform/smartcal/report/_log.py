"""Newer rows in order of time, of which some have labels, and where a test of them found a departure."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smartcal.assessment import Outcomes
from smartcal.calibration import Calibration
from smartcal.inputs import (
    Array,
    Sample,
    Schema,
    Scores,
    Times,
    as_array,
    read_later_sample,
    take_rows,
    weighted_rows,
)
from smartcal.report._held_out import HeldOut, by_own_levels, keeps_top_class, sets_of
from smartcal.report._verdict import Shortfall, shortfall
from smartcal.stats import Blocks, Stream

#: The chance of any false alarm, over all tests, periods and looks.
FALSE_ALARMS = 0.05
# Differences in the log of a bet that are a hint, and that are proof for one period.
_HINT, _CLEAR = 2.0, 7.0


class Departure(NamedTuple):
    """A refuted forecast in words, and the periods that refute it."""

    text: str
    evidence: float
    periods: Array
    #: Whether the rows before those periods were as forecast.
    began_later: bool = False
    #: Whether the labels that are still missing could explain it.
    excused: bool = False
    #: The gap, in standard errors of the fit and of these rows together. None where that is not known.
    fit_errors: float | None = None
    #: What was tested, such as "promise" or "segment".
    kind: str = "scores"


@dataclass(frozen=True, eq=False)
class Log:
    """Each array has an element for each entry of ``rows``. An entry without a label holds a stand-in."""

    calibration: Calibration
    rows: HeldOut
    labelled: Array
    period: Array
    time: Array | None
    #: The class that the calibration chooses, and whether that choice stands.
    chosen: Array
    accepted: Array

    @classmethod
    def of(
        cls,
        calibration: Calibration,
        sample: Sample,
        is_known: Array,
        segments: Any,
        n_rows: int,
        times: Times | None,
    ) -> "Log":
        raw = by_own_levels(sample, calibration.schema, segments if is_known.any() else None, n_rows)
        proba = calibration.map.transform(sample.scores)
        sets, keeps_top = sets_of(calibration, sample.scores), keeps_top_class(calibration, sample.scores)
        at, given = raw.origin if raw.labels is None else (raw.origin, raw.labels), raw.sample.positions
        return cls(
            calibration,
            HeldOut.of(raw, proba, sets=sets, keeps_top=keeps_top),
            is_known[at],
            np.zeros(len(raw), dtype=np.intp) if times is None else times.codes[given],
            None if times is None else times.order[given],
            calibration.choose(proba)[at].astype(np.intp),
            calibration.accepts(proba)[at],
        )

    def take(self, rows: Array) -> "Log":
        """The entries that a mask selects."""
        at = np.flatnonzero(rows)
        arrays = self.labelled, self.period, self.time, self.chosen, self.accepted
        return Log(self.calibration, self.rows.take(at), *(take_rows(each, at) for each in arrays))

    @property
    def outcomes(self) -> Outcomes:
        return self.rows.calibrated

    @cached_property
    def known(self) -> "Log":
        return self.take(self.labelled)

    @cached_property
    def lack(self) -> tuple[Shortfall, str] | None:
        """Why the labels cannot clear the probabilities, if they cannot."""
        if not self.labelled.any():
            return "too few rows", "There are no labels."
        known = self.known.outcomes
        return shortfall(known.sample, expected=known.design.share @ known.proba)

    @cached_property
    def blocks(self) -> Blocks:
        return Blocks.of(self.time, len(self.period))

    def stream(self, forecast: tuple[Any, Any, Any], cells: Array, rows: Array | slice) -> Stream:
        """For a ``forecast`` and ``cells`` of these ``rows`` alone."""
        sample, blocks = self.rows.sample, self.blocks._replace(of_row=self.blocks.of_row[rows])
        return Stream(*forecast, cells, sample.weight[rows], take_rows(sample.groups, rows), blocks)

    def span(self, rows: Array | slice, gains: Array) -> tuple[Array, bool]:
        """The periods in which a bet on these rows won, and whether it had been losing before them."""
        n_periods = self.period.max() + 1
        own, held = (np.bincount(self.period[rows], each, n_periods) for each in (gains, None))
        if own.max() <= 0:
            # It won for a time that is short beside the periods.
            stretch = self.best_stretch(rows, gains)
            return np.unique(self.period[stretch]), bool(self.blocks.of_row[stretch].min())
        totals = np.r_[0, own.cumsum()]
        end = int(np.argmax(totals[1:] - np.minimum.accumulate(totals[:-1]))) + 1
        # It starts where that is fairly sure, and lasts until the rows speak against it.
        starts = np.flatnonzero(totals[:end] <= totals[:end].min() + _HINT)
        start, end = starts[-1] * (starts[0] > 0), n_periods if totals[-1] >= totals[end] - _HINT else end
        inside = (np.arange(n_periods) >= start) & (np.arange(n_periods) < end) & (own > -_CLEAR)
        periods = np.flatnonzero((inside | (own > _CLEAR)) & (held > 0))
        return periods, bool(len(periods) and totals[periods[0]] < -_HINT)

    def best_stretch(self, rows: Array | slice, gains: Array) -> Array:
        """Marks the entries of the time in which a bet on these rows won most, whatever the periods are."""
        block = self.blocks.of_row
        totals = np.r_[0, np.bincount(block[rows], gains).cumsum()]
        end = np.argmax(totals[1:] - np.minimum.accumulate(totals[:-1])) + 1
        return (block >= totals[:end].argmin()) & (block < end)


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

"""What calibration gains: a paired comparison of raw and calibrated scores on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from smartcal.assessment import (
    Means,
    Outcomes,
    binned_change,
    binned_names,
    error_if_calibrated,
    ranking_by_row,
)
from smartcal.calibration import Calibration, order_breaks
from smartcal.display import Block, Shown
from smartcal.doubts import Doubt
from smartcal.inputs import (
    Array,
)
from smartcal.report._describe import describe_gain, records
from smartcal.report._held_out import (
    Compared,
    HeldOut,
)
from smartcal.report._segment_table import off_together, segment_table
from smartcal.report._verdict import Recommended, Verdict, gain_verdict
from smartcal.stats import LEVEL, Figure, effective_rows

_ROWS_SPENT = (
    "The rows that test the rule's guarantee cannot also fit the calibrator, so fewer were left to correct "
    "the segments. If the probabilities matter too, fit a calibrator without the rule, or label more rows."
)
_STATE_A_RATE = " If the classes are more or less common where the model is used, state a base rate."
_COLUMNS = [side + end for side in ("before", "after", "change") for end in ("", "_low", "_high")]


@dataclass(frozen=True, eq=False, repr=False)
class Gain(Shown):
    """Whether calibration helps: metrics before and after it, on rows that the fit never saw.

    `estimate_gain` and `measure_gain` return one. Print it to read all of it.

    Attributes
    ----------
    verdict : str
        The first that applies of "check the input", "too few rows", "too few groups", "helps" and "no clear
        gain". "Helps" means that the 95% interval of the change in log loss is below 0, the Brier score is
        not clearly worse, and the tests of `assess` find that the raw scores are miscalibrated. Ratings and
        stacks have no raw probabilities, so for them the last condition is dropped.
    recommended : str
        "calibrated" or "raw": whichever is expected to have the lower log loss, even if that is not proven.
        "raw" stands for the ``baseline``. If the raw scores are miscalibrated, it is "raw" only when the 95%
        interval shows harm. Otherwise it is "raw" when calibration changes next to nothing, or the log loss
        rises by over 1.5 standard errors.
    explanation : str
        What was measured, which scores to use, and how sure that is.
    table : DataFrame
        A row for each metric. The columns are ``before``, ``after`` and ``change``, each with the ``_low``
        and ``_high`` end of its interval. ``if_calibrated`` is the mean ECE of labels drawn from the
        calibrated probabilities, which is what a perfectly calibrated model would show on this many rows.
    doubts : tuple of Doubt
        Signs that the input was misread.
    notes : tuple of str
        What limits this evidence, and anything odd about input that was read as the caller asked.
    order_breaks : tuple of (low, high)
        For two classes, the ranges of raw scores in which the calibrator gives a higher score a lower
        probability. It is also empty if the calibrator has not been fitted.
    against_earlier : (change, low, high) or None
        With ``start_from``, the log loss minus that of the earlier calibrator, with its interval. With a
        stated base rate, the earlier calibrator is first moved to that rate.
    against_default : (change, low, high) or None
        From `estimate_gain` of a fresh ``SmartCal(calibrators="platt")``: the log loss minus that of the
        default calibrator, fitted on the same folds, with its interval. Above 0, the classic map is worse.
    weights : dict of name to float, or None
        For a fitted `StackedSmartCal`, each score's weight.
    best_single : str or None
        For the same, the score that did best alone on all the fitted rows. Each fold chooses its own.

    Notes
    -----
    The log loss, the Brier score and the AUC are computed as in `assess`. Each change is a paired difference
    on the same rows. The intervals treat groups, and not rows, as independent. After `estimate_gain` they
    are widened by how much the folds' fits disagree, and the change in AUC is measured within each fold,
    since each fold has its own calibrator. With only a few dozen events, the 95% interval of a high AUC
    contains the truth in about 90% of samples.

    The raw scores go through the same tests as in `assess`, so on the same rows the two never contradict
    each other. With ``time`` or a time limit, only some of the rows are judged.

    Chance raises a measured ECE. Its intervals are for the ECE without that noise, so they reach further
    down than up.

    A multi-label calibrator is judged on all its known labels together, up to 2 million of them, with each
    row's labels as one group.

    Examples
    --------
    >>> import smartcal
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.random(1000)
    >>> gain = smartcal.estimate_gain(smartcal.make_calibrator("beta"), scores, rng.random(1000) < scores**3)
    >>> gain.verdict, gain.recommended, list(gain.table.index)
    ('helps', 'calibrated', ['log_loss', 'brier', 'ece', 'accuracy', 'auc'])
    """

    verdict: Verdict
    recommended: Recommended
    explanation: str
    table: pd.DataFrame
    _rows: HeldOut
    doubts: tuple[Doubt, ...] = ()
    notes: tuple[str, ...] = ()
    order_breaks: tuple[tuple[float, float], ...] = ()
    against_earlier: Figure | None = None
    weights: dict[str, float] | None = None
    best_single: str | None = None
    against_default: Figure | None = None

    @property
    def baseline(self) -> Compared:
        """What ``before`` is: "raw scores", "base rate" for ratings, or "best single score" for a stack.

        The base rate is the stated one, or else the classes' shares in each fold's fitted rows. The best
        single score is chosen and calibrated on those rows too.
        """
        return self._rows.baseline

    @property
    def confidence(self) -> float:
        """The confidence level of the intervals in ``table``, ``segments`` and ``against_earlier``."""
        return self._rows.raw.confidence

    @property
    def coverage(self) -> float | None:
        """The share of prediction sets that held the true label, if the calibrator makes sets."""
        sets, y = self._rows.sets, self._rows.sample.y
        return None if sets is None else self._mean(sets[np.arange(len(sets)), y])

    @property
    def set_size(self) -> float | None:
        """The mean number of labels in a prediction set."""
        return None if self._rows.sets is None else self._mean(self._rows.sets.sum(axis=1))

    @cached_property
    def top_class_changed(self) -> float:
        """The share of rows whose most probable class is changed by calibration."""
        return self._mean(_top_changes(self._rows))

    @property
    def population(self) -> str:
        """In words, which rows the figures describe: those given, or those of a stated base rate."""
        raw = self._rows.raw
        as_given = (
            self._rows.folds.any()
            and raw.given_shares is None
            and not (raw.schema.many_labels or raw.schema.confidence)
        )
        return raw.population + _STATE_A_RATE * bool(as_given)

    @cached_property
    def segments(self) -> pd.DataFrame | None:
        """A row for each segment, and each label of a multi-label calibrator, worst first. None without any.

        ``before`` and ``after`` are the mean predicted probability minus the observed rate, of the positive
        class or else of the top class. Each also has a ``predicted_``, ``observed_`` and ``log_loss_``
        column. The intervals are widened by Bonferroni's rule to hold for all segments together, so many
        segments raise no more false alarms than one. Segments of under 10 independent rows are left out.
        """
        return segment_table(self._rows)

    def _mean(self, row_values: Array) -> float:
        return float(self._rows.raw.design.share @ row_values)

    def to_dict(self) -> dict[str, Any]:
        """All the evidence as JSON values.

        Returns
        -------
        dict
            The attributes by name, with ``table`` as ``metrics``. Those that are None are left out.
            ``segments_off_together`` lists the sides, of "before" and "after", on which a joint test of all
            the segments finds gaps. Rows in groups are not tested.
        """
        raw, earlier, default = self._rows.raw, self.against_earlier, self.against_default
        found = {
            "verdict": self.verdict,
            "recommended": self.recommended,
            "explanation": self.explanation,
            "baseline": self.baseline,
            "confidence": self.confidence,
            "weights": self.weights,
            "best_single": self.best_single,
            "task": raw.schema.task,
            "subject": raw.wording[0],
            "metrics": {name: row.dropna().to_dict() for name, row in self.table.iterrows()},
            "population": self.population,
            "at_stated_base_rate": raw.given_shares is not None,
            "top_class_changed": self.top_class_changed,
            "order_breaks": [list(ends) for ends in self.order_breaks],
            "doubts": [doubt.to_dict() for doubt in self.doubts],
            "notes": list(self.notes),
            "against_earlier": earlier and dict(zip(("change", "low", "high"), earlier, strict=True)),
            "against_default": default and dict(zip(("change", "low", "high"), default, strict=True)),
            "coverage": self.coverage,
            "set_size": self.set_size,
            "segments": None if self.segments is None else records(self.segments),
            "segments_off_together": None if self.segments is None else off_together(self._rows),
        }
        return {name: value for name, value in found.items() if value is not None}

    def _blocks(self) -> list[Block]:
        return [block for blocks in describe_gain(self.to_dict()).values() for block in blocks]

    def __repr__(self) -> str:
        return f"<Gain on {self._rows.raw.n_rows:,} rows: {self.verdict}>"


def format_gain(gain: Gain) -> str:
    """The text that ``print(gain)`` shows: the verdict, the metrics and the notes.

    Parameters
    ----------
    gain : Gain

    Returns
    -------
    str

    Examples
    --------
    >>> from smartcal import estimate_gain, make_calibrator
    >>> gain = estimate_gain(make_calibrator("platt"), [0.2, 0.4, 0.6, 0.8] * 5, [0, 1, 0, 1] * 5)
    >>> format_gain(gain).split(";")[0]
    'Too few rows. A verdict needs at least 100 rows'
    """
    return str(gain)


def gain_of(
    rows: HeldOut,
    calibration: Calibration | None,
    doubts: Sequence[Doubt],
    seed: int,
    notes: Sequence[str] = (),
    earlier: Outcomes | None = None,
    confidence: float = LEVEL,
) -> Gain:
    """``earlier`` is the rows as seen by the calibrator that an update started from."""
    judged, rows = rows, rows.at_confidence(confidence)
    rng, sides = np.random.default_rng(seed), (rows.before, rows.calibrated)
    before, after = _paired_means(rows)
    # A few changed decisions may have been missed altogether: the rule of three, as a standard error.
    missed = 0.0 if rows.keeps_top else 1.5 / effective_rows(rows.sample.weight, rows.sample.counts)
    # Where only part of a bin changes, it is not known which of its rows do.
    part = _top_changes(rows)
    unknown = np.sqrt(rows.raw.design.noise_share**2 @ (part * (1 - part)))
    errors = {**rows.fit_error, "accuracy": float(np.hypot(missed, unknown))}
    figures, binned = {}, binned_names(rows.raw)
    for name in ("log_loss", "brier", *binned, "accuracy", "auc"):
        error = errors.get(name, 0.0)
        if name in binned:
            figures[name] = binned_change(name, sides, error, rng)
        else:
            figures[name] = (
                before.figure(name),
                after.figure(name, error),
                after.change_from(before, name, error),
            )
    table = pd.DataFrame(
        [np.ravel(each) for each in figures.values()], pd.Index(figures, name="metric"), _COLUMNS
    )
    table = table.dropna().assign(
        if_calibrated=pd.Series({name: error_if_calibrated(name, rows.calibrated, rng) for name in binned})
    )
    is_curve = calibration is not None and not calibration.labels and rows.sample.n_classes == 2
    about = calibration.record.about if calibration is not None and calibration.schema.scores else {}
    update = (
        None
        if earlier is None
        else after.change_from(Means.of(earlier), "log_loss", errors.get("log_loss", 0.0))
    )
    # The verdict is reached at one level, so that asking for narrower intervals cannot prove a gain.
    old, new = (before, after) if judged is rows else (Means.of(judged.before), Means.of(judged.calibrated))
    losses = {k: (old.figure(k), new.change_from(old, k, errors.get(k, 0.0))) for k in ("log_loss", "brier")}
    guaranteed = calibration is not None and calibration.rule is not None and calibration.rule.guarantee
    if guaranteed and "after" in off_together(rows):
        notes = [*notes, _ROWS_SPENT]
    return Gain(
        *gain_verdict(judged, losses, doubts),
        table,
        rows,
        tuple(doubts),
        (*(str(doubt) for doubt in doubts if not doubt.stops), *dict.fromkeys([*notes, *rows.raw.notes])),
        tuple(order_breaks(calibration)) if is_curve and not about else (),
        update,
        about.get("weights"),
        about.get("best_single"),
    )


def _top_changes(rows: HeldOut) -> Array:
    """The share of each entry's rows whose most probable class calibration changes."""
    raw, calibrated = rows.before.proba, rows.calibrated.proba
    # Where raw scores tie for the top, any of them is as good as the first.
    if rows.sample.bounds is None:
        return 1.0 * (raw[np.arange(len(raw)), calibrated.argmax(axis=1)] < raw.max(axis=1))
    return np.abs(rows.calibrated.second_on_top - rows.before.second_on_top) * (raw[:, 0] != raw[:, 1])


def _paired_means(rows: HeldOut) -> tuple[Means, Means]:
    """The means of a check, before and after, and the accuracy."""
    before, after = Means.of(rows.before), Means.of(rows.calibrated)
    for means, side in ((before, rows.before), (after, rows.calibrated)):
        y = side.sample.y
        right = 1 - np.abs(y - side.second_on_top) if side.sample.bounds else side.proba.argmax(axis=1) == y
        means.by_row["accuracy"] = 1.0 * right
    if rows.folds.any():
        # Across folds the maps differ, which would show a change in ranking that no single calibrator makes.
        within = np.tile(before.by_row["auc"], (2, 1))
        for fold in np.unique(rows.folds):
            part = rows.take(inside := np.flatnonzero(rows.folds == fold))
            if not np.isnan(own := [ranking_by_row(side) for side in (part.before, part.calibrated)]).any():
                within[:, inside] = own
        if rows.before is not rows.raw:
            before.by_row["auc"] = within[0]
        after.by_row["auc"] = before.by_row["auc"] + (within[1] - within[0])
    return before, after

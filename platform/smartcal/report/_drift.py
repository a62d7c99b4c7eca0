"""Whether a calibrator still suits newer rows: by their labels where there are any, else by their scores."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import InitVar, dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from smartcal.calibration import BaseRateEstimate
from smartcal.doubts import Doubt
from smartcal.errors import SmartCalWarning
from smartcal.inputs import Array, Sample, read_seed
from smartcal.metrics.arrays import effective_rows, wilson_interval
from smartcal.report._doubting import doubts_of
from smartcal.report._drift_text import drift_text
from smartcal.report._gain import Gain, gain_of
from smartcal.report._given import Given, unwrapped
from smartcal.report._held_out import HeldOut, predict_rows
from smartcal.report._periods import Period, read_periods
from smartcal.report._score_shift import Baseline, ScoreShift
from smartcal.report._verdict import MIN_ROWS, doubt_explanation
from smartcal.report._watching import (
    LEVEL,
    DriftVerdict,
    Stretch,
    judge,
    period_figures,
    read_partly_labelled,
)
from smartcal.report._words import percent, records

_MOST_FINDINGS = 5
_ONLY_LABELS = "Only labels can confirm whether the probabilities still come true."
_NO_SUMMARY = (
    "This calibrator keeps no summary of its fitted rows, as files from release 0.1.0 do not. Its scores "
    "cannot be compared with them, and its own error can only be guessed. Fit it again to get both."
)


@dataclass(frozen=True, eq=False)
class _Figures:
    scores: ScoreShift | None = None
    periods: pd.DataFrame | None = None
    measure: Callable[[], Gain] | None = None


@dataclass(frozen=True)
class Drift:
    """A verdict on newer rows, and in words each way in which they depart from the fit.

    Attributes
    ----------
    verdict : str
        "drifted" if the labels contradict the probabilities. "scores have moved" if the scores differ from
        the fitted ones and no labels vouch for them. Otherwise "no sign of drift", or "too few rows", "too
        few groups", "cannot tell" or "check the input".
    explanation : str
    findings : tuple of str
        The clearest departures.
    notes : tuple of str
        What else bears on the verdict, such as an overlap with the fitted rows.
    doubts : tuple of Doubt
    classes : tuple
        The labels, in the order of ``scores.base_rate``.

    Examples
    --------
    >>> Drift("drifted", "The probabilities no longer come true.").alarm
    True
    """

    verdict: DriftVerdict
    explanation: str
    findings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    classes: tuple[object, ...] = ()
    # Not a field, so that dataclasses.asdict gives plain values and copies no rows.
    _figures: InitVar[_Figures | None] = None

    def __post_init__(self, _figures: _Figures | None) -> None:
        vars(self)["_found"] = _figures or _Figures()

    @property
    def scores(self) -> ScoreShift | None:
        """What the scores alone say, over all the rows."""
        return vars(self)["_found"].scores

    @property
    def periods(self) -> pd.DataFrame | None:
        """A row for each ``period``; None without ``time``.

        It gives the period's ``rows`` and how many are ``labelled``; its ``verdict``, whether that is
        ``by_labels``, and its first ``finding``; the ``predicted`` and ``observed`` rate of the second class
        of two, or else of the top class, with a 95% interval; ``log_loss`` and ``accuracy`` beside their
        ``expected_`` values; ``psi``, ``psi_by_chance`` and ``outside_range``.
        """
        return vars(self)["_found"].periods

    @property
    def alarm(self) -> bool:
        """Whether someone should look: the verdict is "drifted", "scores have moved" or "check the input"."""
        return self.verdict in ("drifted", "scores have moved", "check the input")

    @cached_property
    def gain(self) -> Gain | None:
        """The gain over the raw scores on the labelled rows, weighted as given. None without any."""
        measure = vars(self)["_found"].measure
        return measure and measure()

    def to_dict(self) -> dict[str, Any]:
        """The attributes and ``alarm`` as JSON values.

        Returns
        -------
        dict
        """
        return {
            "verdict": self.verdict,
            "explanation": self.explanation,
            "findings": list(self.findings),
            "alarm": self.alarm,
            "classes": list(self.classes),
            "scores": self.scores and self.scores.to_dict(),
            "periods": None if self.periods is None else records(self.periods),
            "notes": list(self.notes),
            "doubts": [doubt.to_dict() for doubt in self.doubts],
        }

    def __str__(self) -> str:
        return drift_text(self)


def check_drift(
    calibrator: BaseEstimator,
    scores: ArrayLike,
    y: ArrayLike | None,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    segments: ArrayLike | None = None,
    time: ArrayLike | None = None,
    period: Period = "auto",
    doubts: Sequence[Doubt] | None = None,
    random_state: int | None = 0,
) -> Drift:
    """Check a fitted or loaded calibrator on newer rows, with or without their labels.

    Labels test each class's rate, the overall confidence and five ranges of probability. Scores are
    compared with the summary of those fitted on. If nothing has changed, all the tests over all the periods
    together raise an alarm in at most 5% of checks.

    Parameters
    ----------
    calibrator : estimator
    scores : array-like of shape (n,) or (n, K)
        From the population that the calibrator is for, so at any base rate that it was given. For a
        `SmartCalClassifier`, the features.
    y : array-like of shape (n,), or None if there are no labels
        None or NaN where a label has not arrived. Such rows still count for the scores.
    sample_weight, groups, segments, doubts
        As in `estimate_gain`.
    time : array-like of shape (n,), default=None
        Each row's date, or a number or a name of its period.
    period : "auto", "day", "week", "month", "quarter" or "year", default="auto"
        What dates are cut into. "auto" is the shortest that gives at most 31 periods.
    random_state : int or None, default=0
        For the intervals of ``gain``.

    Returns
    -------
    Drift

    References
    ----------
    Yurdakul and Naranjo, "Statistical properties of the population stability index", 2020.

    Examples
    --------
    >>> import smartcal
    >>> rng = np.random.default_rng(0)
    >>> old, new = rng.random((2, 2000))
    >>> fitted = smartcal.make_calibrator("platt").fit(old, rng.random(2000) < old)
    >>> check_drift(fitted, new, None).verdict, check_drift(fitted, new**2, None).verdict
    ('no sign of drift', 'scores have moved')
    >>> check_drift(fitted, new, rng.random(2000) < new / 2).verdict
    'drifted'
    """
    seed = read_seed(random_state)
    fitted, given = unwrapped(calibrator, Given(scores, y, sample_weight, groups, segments))
    read, labelled = read_partly_labelled(fitted, given)
    periods = None if time is None else read_periods(time, period, np.shape(given.scores)[0])
    rows = predict_rows(fitted, read.present(), given)
    labelled = labelled[read.sample.weight > 0]
    known = rows if labelled.all() else rows.take(np.flatnonzero(labelled))
    if doubts is None:
        doubts = doubts_of(fitted, known.read, given, guessed=False)

    summary, base_rate = fitted.calibration_.summary, getattr(fitted, "base_rate_", None)
    baseline = None if summary is None else Baseline.of(summary, base_rate)
    split = periods is not None and len(periods[1]) > 1
    # The whole gets half of the level, and the periods share the other half.
    whole = judge(rows, labelled, baseline, LEVEL / 2 if split else LEVEL)
    table = None if periods is None else _period_table(rows, labelled, baseline, periods, whole)
    verdict, explanation, findings = _conclusion(whole, table if split else None, bool(labelled.all()))
    if doubted := doubt_explanation(doubts):
        verdict, explanation = "check the input", doubted

    estimate = (
        None if summary is None or read.multi_label else _base_rate(fitted, given, known.sample, rows.classes)
    )
    notes = (
        [str(doubt) for doubt in doubts if doubt.settled] + [*rows.notes] + [_NO_SUMMARY] * (summary is None)
    )
    if verdict != "scores have moved":
        moved = [] if table is None else table[table["verdict"] == "scores have moved"].itertuples()
        notes += [f"{row.period}: {row.finding}" for row in moved][-_MOST_FINDINGS:] or whole.score_findings
    if labelled.any() and not labelled.all():
        notes.append(_of_missing_labels(labelled, whole))
    measure = partial(gain_of, replace(known, notes=()), fitted, doubts, seed) if labelled.any() else None
    return Drift(
        verdict,
        explanation,
        tuple(findings[:_MOST_FINDINGS]),
        tuple(notes),
        tuple(doubts),
        tuple(rows.classes.tolist()),
        _Figures(replace(whole.shift, base_rate=estimate), table, measure),
    )


def _base_rate(calibrator: Any, given: Given, known: Sample, classes: Array) -> BaseRateEstimate:
    """The estimate from the scores, with a note if the labels that have arrived contradict it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SmartCalWarning)  # the estimate carries their text
        segments = given.segments if calibrator.calibration_.schema.segmentation else None
        estimate = calibrator.estimate_base_rate(
            given.scores, segments, sample_weight=given.sample_weight, return_interval=True
        )
    if len(known) < MIN_ROWS:
        return estimate
    shares = known.class_weight / known.total_weight
    low, high = wilson_interval(shares, np.array(effective_rows(known.weight)))
    apart = np.maximum(low - estimate.high, estimate.low - high)
    k = 1 if len(shares) == 2 else int(apart.argmax())
    if apart[k] <= 0:
        return estimate
    note = (
        f"Among the labelled rows {percent(shares[k])} are {classes.tolist()[k]!r}, against the "
        f"{percent(estimate.shares[k])} estimated from the scores. Go by the labels."
    )
    return replace(estimate, notes=(*estimate.notes, note))


def _of_missing_labels(labelled: Array, whole: Stretch) -> str:
    counts = f"{labelled.sum():,} of {len(labelled):,} labels have arrived"
    if not whole.by_labels:
        return f"{counts}, too few to test the probabilities."
    return f"{counts}. If one class's labels come sooner than another's, that alone looks like drift."


def _period_table(
    rows: HeldOut,
    labelled: Array,
    baseline: Baseline | None,
    periods: tuple[Array, list[str]],
    whole: Stretch,
) -> pd.DataFrame:
    codes, names = periods[0][rows.read.positions], periods[1]
    order = np.argsort(codes, kind="stable")
    numbers, starts = np.unique(codes[order], return_index=True)
    figures = []
    for number, inside in zip(numbers, np.split(order, starts[1:]), strict=True):
        part, known = rows.take(inside), labelled[inside]
        stretch = whole if len(names) == 1 else judge(part, known, baseline, LEVEL / 2 / len(numbers))
        figures.append({"period": names[number], **period_figures(part, known, stretch)})
    return pd.DataFrame(figures)


def _conclusion(
    whole: Stretch, periods: pd.DataFrame | None, all_labelled: bool
) -> tuple[DriftVerdict, str, list[str]]:
    def where(verdict: str) -> tuple[str, list[str]]:
        """In which periods it holds, and its findings with the latest first."""
        own = whole.findings if whole.verdict == verdict else []
        if periods is None or not (hit := periods["verdict"] == verdict).any():
            return "", own
        names = periods["period"][hit].tolist()
        span = (
            f"in {names[0]}"
            if len(names) == 1
            else f"in {len(names)} of {len(hit)} periods, first in {names[0]}"
        )
        latest = "" if hit.iloc[-1] else f" and last in {names[-1]}" * (len(names) > 1)
        dated = [f"{row.period}: {row.finding}" for row in periods[hit].iloc[::-1].itertuples()]
        return f" {span}{latest}", dated[: _MOST_FINDINGS - bool(own)] + [f"All periods: {f}" for f in own]

    when, findings = where("drifted")
    if findings:
        found = f"did not come true{when}" if when else "no longer come true"
        return (
            "drifted",
            f"The calibrated probabilities {found}. Fit a new calibrator on recent rows.",
            findings,
        )
    when, findings = where("scores have moved")
    if findings:
        return "scores have moved", f"They are unlike the fitted scores{when}. {_ONLY_LABELS}", findings
    if whole.verdict != "no sign of drift":
        return whole.verdict, whole.lack, []
    if whole.by_labels:
        rows = "these rows" if all_labelled else "the labelled rows"
        return "no sign of drift", f"On {rows} the calibrated probabilities still come true.", []
    return "no sign of drift", f"The scores are like those fitted on. {_ONLY_LABELS}", []

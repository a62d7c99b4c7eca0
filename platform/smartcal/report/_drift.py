"""Whether a calibrator still suits newer rows: by their labels where there are any, else by their scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from smartcal.assessment import Outcomes
from smartcal.calibration import Calibration, ShiftError, estimate_shares
from smartcal.display import FEWEST_SHOWN, as_text, percent
from smartcal.doubts import Doubt, doubts_about
from smartcal.inputs import Array, Scores, Segments, read_seed, read_weight
from smartcal.report._describe import describe_drift
from smartcal.report._gain import Gain, gain_of, records
from smartcal.report._held_out import (
    HeldOut,
    by_own_levels,
    fitted_and_scores,
    keeps_top_class,
    own_segments,
    refuse_fitted_rows,
    sets_of,
)
from smartcal.report._periods import Period, read_periods
from smartcal.report._score_shift import Baseline, ScoreShift
from smartcal.report._verdict import MIN_ROWS, doubt_explanation
from smartcal.report._watching import (
    LEVEL,
    DriftVerdict,
    PeriodResult,
    judge,
    period_figures,
    read_partly_labelled,
)
from smartcal.stats import wilson_interval

_PERIOD_FIGURES = [
    *("predicted", "observed", "observed_low", "observed_high", "log_loss", "accuracy"),
    *("expected_log_loss", "expected_accuracy", "psi", "psi_by_chance", "outside_range"),
]
_MOST_FINDINGS = 5
_ONLY_LABELS = "Only labels can confirm whether the probabilities still come true."
_NO_SUMMARY = (
    "This calibrator keeps no summary of its fitted rows. Its scores cannot be compared with them, and its "
    "own error can only be guessed. Fit it again to get both."
)


@dataclass(frozen=True)
class Drift:
    """A verdict on newer rows, and in words each way in which they depart from the fit.

    Attributes
    ----------
    verdict : str
        "drifted" if the labels contradict the probabilities. "scores have moved" if the scores differ from
        the fitted ones and no labels show that they are still calibrated. Otherwise "no sign of drift", or
        "too few rows", "too few groups", "cannot tell" or "check the input".
    explanation : str
    findings : tuple of str
        The clearest departures.
    notes : tuple of str
        What else bears on the verdict.
    doubts : tuple of Doubt
    classes : tuple
        The labels, in the order of ``scores.base_rate``.
    subject : str
        What the rates are of: the positive class, or "the top class".
    positive : int or None
        That class's position in ``classes``.
    scores : ScoreShift or None
        What the scores alone say, over all the rows.
    periods : DataFrame or None
        With ``time``, a row for each ``period``. It gives the period's ``rows`` and how many are
        ``labelled``; its ``verdict``, whether that is ``by_labels``, and its first ``finding``; the
        ``predicted`` and ``observed`` rate, with a 95% interval; ``log_loss`` and ``accuracy`` beside their
        ``expected_`` values; ``psi``, ``psi_by_chance`` and ``outside_range``. A period of under 10 rows has
        no figures.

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
    subject: str = ""
    positive: int | None = None
    scores: ScoreShift | None = field(default=None, repr=False, compare=False)
    periods: pd.DataFrame | None = field(default=None, repr=False, compare=False)
    _measure: Callable[[], Gain] | None = field(default=None, repr=False, compare=False)

    @property
    def alarm(self) -> bool:
        """Whether someone should look: the verdict is "drifted", "scores have moved" or "check the input"."""
        return self.verdict in ("drifted", "scores have moved", "check the input")

    @cached_property
    def gain(self) -> Gain | None:
        """The gain over the raw scores on the labelled rows, weighted as given. None without any."""
        return None if self._measure is None else self._measure()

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
            "subject": self.subject,
            "positive": self.positive,
            "scores": self.scores and self.scores.to_dict(),
            "periods": None if self.periods is None else records(self.periods),
            "notes": list(self.notes),
            "doubts": [doubt.to_dict() for doubt in self.doubts],
        }

    def __str__(self) -> str:
        return as_text(block for blocks in describe_drift(self.to_dict()).values() for block in blocks)


def check_drift(
    calibrator: Any,
    scores: ArrayLike,
    y: ArrayLike | None,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    segments: Segments | None = None,
    counts: ArrayLike | None = None,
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
    calibrator : fitted estimator, Calibration or path
    scores : array-like of shape (n,) or (n, K)
        From the population that the calibrator is for, so at any base rate that it was given. For a
        `SmartCalClassifier`, the features.
    y : array-like of shape (n,), or None if there are no labels
        None or NaN where a label has not arrived. Such rows still count for the scores.
    sample_weight, groups, segments, counts, doubts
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

    Raises
    ------
    InputError
        If the calibrator recognises labelled rows that it was fitted on.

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
    calibration, scores = fitted_and_scores(calibrator, scores)
    schema, baseline = calibration.schema, Baseline.of(calibration)
    checked = calibration.read_scores(scores, own_segments(schema, segments))
    columns = {"sample_weight": sample_weight, "groups": groups, "segments": segments, "counts": counts}
    sample, is_known = read_partly_labelled(schema, checked, scores, y, columns)
    periods = None if time is None else read_periods(time, period, len(checked))
    raw = by_own_levels(sample, schema, segments if is_known.any() else None, len(checked))
    rows = HeldOut.of(
        raw,
        calibration.map.transform(sample.scores),
        sets=sets_of(calibration, sample.scores) if is_known.any() else None,
        keeps_top=keeps_top_class(calibration, sample.scores),
    )
    labelled = is_known[raw.origin] if raw.labels is None else is_known[raw.origin, raw.labels]
    known = rows.take(np.flatnonzero(labelled))
    if labelled.any():
        refuse_fitted_rows(calibration, known.raw)
    if doubts is None:
        given = (
            replace(sample, y=np.where(is_known, sample.y, np.nan)) if schema.many_labels else known.sample
        )
        doubts = doubts_about(given, schema, scores, ()) if labelled.any() else ()

    split = periods is not None and len(periods[1]) > 1
    # The whole gets half of the level, and the periods share the other half.
    whole = judge(rows, labelled, baseline, LEVEL / 2 if split else LEVEL)
    table = None if periods is None else _period_table(rows, labelled, baseline, periods, whole)
    verdict, explanation, findings = _conclusion(whole, table if split else None, bool(labelled.all()))
    if doubted := doubt_explanation(doubts):
        verdict, explanation = "check the input", doubted

    notes = [str(doubt) for doubt in doubts if not doubt.stops] + [_NO_SUMMARY] * (baseline is None)
    shift = None
    if raw.n_rows >= FEWEST_SHOWN:
        shift, remarks = _with_base_rates(whole.shift, calibration, checked, known.raw, columns)
        notes = [*remarks, *notes]
    if verdict != "scores have moved":
        moved = [] if table is None else table[table["verdict"] == "scores have moved"].itertuples()
        notes += [f"{row.period}: {row.finding}" for row in moved][-_MOST_FINDINGS:] or whole.score_findings
    if labelled.any() and not labelled.all():
        notes.append(_of_missing_labels(labelled, whole))
    measure = partial(gain_of, known, calibration, doubts, seed) if labelled.any() else None
    return Drift(
        verdict,
        explanation,
        tuple(findings[:_MOST_FINDINGS]),
        tuple(notes),
        tuple(doubts),
        tuple(schema.classes.tolist()),
        raw.wording[0],
        None if schema.many_labels else raw.about,
        shift,
        table,
        measure,
    )


def _with_base_rates(
    shift: ScoreShift, calibration: Calibration, scores: Scores, known: Outcomes, columns: dict[str, Any]
) -> tuple[ScoreShift, list[str]]:
    """With both readings of the classes' shares, and what speaks against the one that assumes label shift."""
    given = {name: columns[name] for name in ("sample_weight", "counts", "groups")}
    weight = read_weight(given["sample_weight"], len(scores), given["counts"])
    shift = replace(shift, mean_probability=np.average(calibration.map.transform(scores), 0, weight))
    if any(part.summary is None for part in calibration.parts):
        return shift, []
    try:
        estimate = estimate_shares(calibration, scores, **given)
    except ShiftError:
        return shift, ["No mix of the fitted classes explains these scores, so no base rate is estimated."]
    if len(known) >= MIN_ROWS and known.labels is None:
        shares = known.class_shares
        low, high = wilson_interval(shares, known.design.effective_units)
        apart = np.maximum(low - estimate.high, estimate.low - high)
        k = (known.about or 0) if len(shares) == 2 else int(apart.argmax())
        if apart[k] > 0:
            name = known.schema.classes.tolist()[k]
            return shift, [
                f"Among the labelled rows {percent(shares[k], 3)} are {name!r}. That contradicts the base "
                "rate that the scores suggest, so none is estimated. Go by the labels."
            ]
    return replace(shift, base_rate=estimate), list(estimate.notes)


def _of_missing_labels(labelled: Array, whole: PeriodResult) -> str:
    counts = f"{labelled.sum():,} of {len(labelled):,} labels have arrived"
    if not whole.by_labels:
        return f"{counts}, too few to test the probabilities."
    return f"{counts}. If one class's labels come sooner than another's, that alone looks like drift."


def _period_table(
    rows: HeldOut,
    labelled: Array,
    baseline: Baseline | None,
    periods: tuple[Array, list[str]],
    whole: PeriodResult,
) -> pd.DataFrame:
    codes, names = periods[0][rows.sample.positions], periods[1]
    order = np.argsort(codes, kind="stable")
    numbers, starts = np.unique(codes[order], return_index=True)
    figures = []
    for number, inside in zip(numbers, np.split(order, starts[1:]), strict=True):
        part, known = rows.take(inside), labelled[inside]
        result = whole if len(names) == 1 else judge(part, known, baseline, LEVEL / 2 / len(numbers))
        figures.append({"period": names[number], **period_figures(part, known, result)})
    table = pd.DataFrame(
        figures, columns=["period", "rows", "labelled", "verdict", "by_labels", *_PERIOD_FIGURES, "finding"]
    )
    return table.astype(dict.fromkeys(_PERIOD_FIGURES, float))


def _conclusion(
    whole: PeriodResult, periods: pd.DataFrame | None, all_labelled: bool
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

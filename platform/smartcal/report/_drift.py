"""Whether a calibrator still suits newer rows: by their labels where there are any, else by their scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from smartcal.assessment import Outcomes, read_periods
from smartcal.calibration import Calibration, ShiftError, estimate_shares
from smartcal.display import FEWEST_SHOWN, Block, Shown, percent
from smartcal.doubts import Doubt, doubts_about
from smartcal.estimator import against_earlier
from smartcal.inputs import Period, Sample, Segments, binned, read_seed
from smartcal.report._claims import unlike
from smartcal.report._describe import describe_drift, records
from smartcal.report._gain import Gain, gain_of
from smartcal.report._held_out import Levels, bounded, fitted_and_scores, own_segments, refuse_fitted_rows
from smartcal.report._live import expected_figures, promise_table
from smartcal.report._log import Known, Log, read_logs, read_partly_labelled
from smartcal.report._score_shift import Baseline, ScoreShift
from smartcal.report._verdict import MIN_ROWS, doubt_explanation
from smartcal.report._watch import Cause, DriftVerdict, Watch, short_of_promise
from smartcal.stats import wilson_interval

_MOST_FINDINGS = 5
# No map fits exactly, so an estimated share may be off by this part of itself however many rows there are.
_SHARE_SLACK = 0.02
_SAMPLED = (
    "The classes are as common here as in the rows that the calibrator was fitted on, and do not match the "
    "stated base rate. If these rows were downsampled too, give them weights that undo the downsampling. If "
    "they were not, the stated base rate is wrong."
)
_NO_SUMMARY = (
    "This calibrator keeps no summary of its fitted rows, so its scores cannot be compared with them. Fit it "
    "again to get one."
)


@dataclass(frozen=True)
class Drift(Shown):
    """The result of `check_drift`: whether a calibrator is still right on newer rows, and where it is not.

    Attributes
    ----------
    verdict : str
        "drifted" if the labels contradict the probabilities, or the promise of a rule or of sets. "scores
        have moved" if the scores differ from the fitted ones and no labels show that they are still
        calibrated. "cannot tell" if the labels are too few to rule out a large gap, or missing labels could
        explain one. Otherwise "no sign of drift", "too few rows", "too few groups" or "check the input".
    explanation : str
        What was found, and what to do about it.
    findings : tuple of str
        Up to five of the clearest problems. Each names its periods and its segment, class or promise.
    notes : tuple of str
        Anything else that bears on the verdict.
    doubts : tuple of Doubt
        Signs that the input was misread.
    classes : tuple
        The labels, in the order of ``scores.base_rate``.
    subject : str
        What the rates refer to: the positive class, or "the top class".
    positive : int or None
        The positive class's position in ``classes``.
    scores : ScoreShift or None
        The figures that need no labels, over all the rows.
    periods : DataFrame or None
        With ``time``, a row for each ``period``. It gives the period's ``rows`` and how many are
        ``labelled``; its ``verdict``, whether that is ``by_labels``, and its first ``finding``; the
        ``predicted`` and ``observed`` rate, with a 95% interval; ``log_loss``, ``accuracy`` and ``auc``
        beside their ``expected_`` values; ``psi``, ``psi_by_chance`` and ``outside_range``; and each live
        figure of ``promises``. No figure is given for under 10 rows.
    promises : DataFrame or None
        For a decision rule or prediction sets, a row for each ``figure``: precision, recall, error, cost,
        the share flagged or accepted, coverage and set size. The columns are any level that was
        ``promised``, the ``live`` value with its interval from ``low`` to ``high``, and the value that is
        ``expected`` if the probabilities are right, which needs no labels.
    cause : "change", "small fit" or None
        The likelier reason for "drifted". It is "small fit" if the gap was there from the first period and
        is within 2.5 standard errors of the fit, and otherwise "change". It is None if the two cannot be
        told apart: the calibrator keeps no summary, or the gap is in a segment that it never corrected.

    Examples
    --------
    >>> Drift("drifted", "The probabilities did not match the labels.").alarm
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
    promises: pd.DataFrame | None = field(default=None, repr=False, compare=False)
    cause: Cause | None = None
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
            "promises": None if self.promises is None else records(self.promises),
            "cause": self.cause,
            "notes": list(self.notes),
            "doubts": [doubt.to_dict() for doubt in self.doubts],
        }

    def _blocks(self) -> list[Block]:
        return [block for blocks in describe_drift(self.to_dict()).values() for block in blocks]


def check_drift(
    calibrator: Any,
    scores: ArrayLike,
    y: ArrayLike | None,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    segments: Segments | None = None,
    counts: ArrayLike | None = None,
    bounds: tuple[ArrayLike, ArrayLike] | None = None,
    time: ArrayLike | None = None,
    period: Period = "auto",
    doubts: Sequence[Doubt] | None = None,
    notes: Sequence[str] = (),
    random_state: int | None = 0,
) -> Drift:
    """Check a fitted or loaded calibrator on newer rows, with or without their labels.

    Labels test the probabilities, and the promise of a decision rule or of prediction sets. The scores are
    also compared with those that the calibrator was fitted on. You may call this as often as you like on a
    growing log. While nothing is wrong, the chance that any of the calls raises an alarm is under 5%.

    Parameters
    ----------
    calibrator : fitted estimator, Calibration or path
    scores : array-like of shape (n,) or (n, K)
        They must come from the population that the calibrator is for, and so have any base rate that it was
        given. For a `SmartCalClassifier`, the features.
    y : array-like of shape (n,), or None if there are no labels
        None or NaN where a label has not arrived. Such rows still count in the comparison of the scores.
    sample_weight, groups, segments, counts, bounds, doubts, notes
        As in `estimate_gain`. Segments are tested even if the calibrator does not use them.
    time : array-like of shape (n,), default=None
        Each row's date, or the number or the name of its period. Dates may be datetimes, or text in one
        format, such as ``2025-01-31``, ``31-Jan-25``, ``31/01/2025 14:30``, ``Jan 2025`` or ``Q4 2024``.
        Text that fits both day-first and month-first is refused, as are dates that cannot be read. Each
        row's period follows the clock of its own time zone. There may be up to 400 periods.
    period : "auto", "day", "week", "month", "quarter" or "year", default="auto"
        What dates are divided into. "auto" is the shortest that gives at most 31 periods, or at most 12 if
        they would average under 100 rows; it cuts numbers that seldom repeat into 12 ranges. With any other
        value, numbers are read as a spreadsheet's serial days or as Unix time.
    random_state : int or None, default=0
        Seeds the intervals of ``gain``.

    Returns
    -------
    Drift

    Raises
    ------
    InputError
        If the calibrator recognises labelled rows that it was fitted on.

    Notes
    -----
    Each test is a sequence of bets against the probabilities, which are fair bets if the probabilities are
    right (a test martingale). The alarm is raised when the winnings are larger than luck explains. This is
    exact for any number of rows, so 70 rows without their 30 expected events raise an alarm. With weights
    or groups the tests use an estimated variance, and are approximate. With ``time``, new bets start as the
    log grows, so a change is found even after a long calm. The periods only say where a gap lies: another
    ``period`` changes no test of the labels.

    No calibrator is exact, so the tests tolerate small gaps. In log-odds, a gap counts from about:

    - 0.15 for the overall rate of the positive class, or for how often the top class is right;
    - 0.3 in a segment, in one of six ranges of probability, for one class or label, or for the confidence;
    - 0.1 for a rule's promised precision, recall or error;
    - 0.25 for the coverage of sets, also by class or segment if that was promised.

    If no test fails, the verdict is still "cannot tell" in three cases. The observed rate's interval reaches
    0.4 in log-odds from the predicted rate. Or a rule's whole interval misses its promise. Or a segment is
    off by over 0.3 in log-odds, and by more than chance explains in this one check.

    Missing labels excuse a gap only if the labelled rows score differently from the others. A gap in rows
    that all have their labels always raises the alarm. If the calibrator has a stated base rate, but the
    labels have the shares of its downsampled rows, the verdict is "check the input".

    The scores are tested by such bets too, and with over two classes so is which class is on top. A move
    counts from a PSI of 0.05, or from 1% of scores outside the fitted range. Rounding the scores to a few
    decimals, now or at the fit, does not count as a move. If the scores have moved but labels on similar
    rows show no gap, there is only a note.

    Many rows of two classes are pooled into bins. Their order in time is kept to 400 steps, so a short fault
    shows even within a long period. Rows that you counted yourself are ordered only by their ``time``, so
    count them by day, and pass ``bounds``. If a rule's threshold falls inside a bin, the live interval
    allows for the bin lying on either side. The coverage of sets on counts rests on about 100,000 draws.

    References
    ----------
    Arnold, Henzi and Ziegel, "Sequentially valid tests for forecast calibration", 2023.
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
    sample, times = (
        bounded(sample, schema, bounds, scores),
        read_periods(time, period, checked.proba, counts),
    )
    levels = Levels.of(sample, schema, segments if is_known.any() else None, len(checked))
    log, timeline = read_logs(calibration, sample, Known.of(calibration, sample, levels, is_known, times))
    raw, labelled, measure = log.rows.raw, log.labelled, None
    if labelled.any():
        known = is_known[sample.positions]
        given = (
            replace(sample, y=np.where(known, sample.y, np.nan)) if schema.many_labels else sample.take(known)
        )
        refuse_fitted_rows(calibration, given)
        if doubts is None:
            found = against_earlier(doubts_about(given, schema, scores, ()), calibration, given)
            doubts = [
                replace(d, argument="doubts=()", flag="") if "on_doubt" in d.argument else d for d in found
            ]
        measure = partial(gain_of, log.known.rows, calibration, doubts, seed, notes)
    doubts = tuple(doubts or ())

    watch = Watch.of(log, timeline, baseline, [] if times is None else times.names)
    promises, cause = promise_table(log), watch.cause
    verdict, explanation, departures = watch.verdict(log, promises)
    if verdict in ("drifted", "scores have moved"):
        explanation = watch.explanation(verdict, departures)
    findings = [watch.dated(each) for each in departures]
    if verdict == "drifted" and not any(each.kind == "promise" for each in departures):
        during = promise_table(log.take(np.isin(log.period, departures[0].periods)))
        findings[1:1] = [watch.dated(departures[0]._replace(text=text)) for text in short_of_promise(during)]
    if doubted := doubt_explanation(doubts) or (
        verdict == "drifted" and _sampled_as_fitted(log) and _SAMPLED
    ):
        verdict, explanation, cause = "check the input", doubted, None

    notes = [*notes, *raw.notes, *(str(doubt) for doubt in doubts if not doubt.stops)]
    notes += [_NO_SUMMARY] * (baseline is None)
    classes, positive = tuple(schema.classes.tolist()), None if schema.many_labels else raw.about
    shift, every = None, np.ones(len(raw), dtype=bool)
    if raw.n_rows >= FEWEST_SHOWN:
        figures = expected_figures(log.outcomes) | (watch.placed.figures(every) if watch.placed else {})
        shift = ScoreShift(**figures, _classes=classes, _positive=positive)
        like = labelled & (not unlike(log, every))
        shift, remarks = _with_base_rates(shift, calibration, binned(sample), raw.take(np.flatnonzero(like)))
        notes = [*remarks, *notes]
    notes += [watch.dated(each) for each in watch.moves if verdict != "scores have moved"]
    if labelled.any() and not labelled.all():
        few = ", too few to show that the probabilities are right" * bool(log.lack)
        arrived = raw.design.row_counts @ labelled
        # A sample of a large file favours the rows that have a label.
        share = f" ({percent(float(raw.design.share @ labelled))} by weight)" * bool(raw.design.weighted)
        notes.append(f"{arrived:,.0f} of {raw.design.n_rows:,} labels have arrived{share}{few}.")
    return Drift(
        verdict,
        explanation,
        tuple(findings[:_MOST_FINDINGS]),
        tuple(notes),
        doubts,
        classes,
        raw.wording[0],
        positive,
        shift,
        None if times is None else watch.period_table(promises),
        promises,
        cause,
        measure,
    )


def _sampled_as_fitted(log: Log) -> bool:
    """Whether the labels' shares are far nearer those of the fitted rows than those stated for the map."""
    calibration, rows = log.calibration, log.known.outcomes
    if calibration.summary is None or all(part.stated_shares is None for part in calibration.parts):
        return False
    fitted, predicted = calibration.summary.class_shares, rows.design.share @ rows.proba
    return bool(4 * np.abs(rows.class_shares - fitted).sum() < np.abs(rows.class_shares - predicted).sum())


def _with_base_rates(
    shift: ScoreShift, calibration: Calibration, sample: Sample, known: Outcomes
) -> tuple[ScoreShift, list[str]]:
    """With both readings of the classes' shares, and what speaks against the one that assumes label shift."""
    scores, weight = sample.scores, sample.weight
    given: dict[str, Any] = {
        "sample_weight": sample.row_weight,
        "counts": sample.counts,
        "groups": sample.groups,
        "bounds": sample.bounds,
    }
    shift = replace(shift, mean_probability=np.average(calibration.map.transform(scores), 0, weight))
    if any(part.summary is None for part in calibration.parts):
        return shift, []
    try:
        estimate = estimate_shares(calibration, scores, **given)
    except ShiftError:
        return shift, ["No base rate is estimated: a change in the mix of classes cannot explain the scores."]
    if known.labels is None and known.sample.n_rows >= MIN_ROWS:
        shares = known.class_shares
        low, high = wilson_interval(shares, known.design.effective_units)
        apart = np.maximum(low - estimate.high, estimate.low - high)
        k = (known.about or 0) if len(shares) == 2 else int(apart.argmax())
        if apart[k] > _SHARE_SLACK * shares[k] * (1 - shares[k]):
            name = known.schema.classes.tolist()[k]
            return shift, [
                f"Among the labelled rows {percent(shares[k], 3)} are {name!r}. An estimate of that share "
                "from the scores alone disagrees with the labels, so it is not shown."
            ]
    return replace(shift, base_rate=estimate), list(estimate.notes)

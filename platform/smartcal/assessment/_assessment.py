"""The result of a check, as tables, as text and as JSON."""

import math
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from smartcal.assessment._describe import describe_check
from smartcal.assessment._grades import GradeTables
from smartcal.assessment._measure import Measures
from smartcal.assessment._outcomes import PERIOD
from smartcal.assessment._pooled import Pooled
from smartcal.assessment._words import Verdict
from smartcal.display import Block, Shown
from smartcal.doubts import Doubt
from smartcal.stats import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Assessment(Shown):
    """Whether a model's probabilities come true. `assess` makes one, and ``print`` shows all of it.

    The figures are about the positive class, or else the second of two. With more than two classes, the log
    loss is always over all of them. If none of them is named as positive, ``brier`` is summed over the
    classes and ``auc`` is the mean of each against the rest. The other figures, with ``top_class_brier`` and
    ``top_class_auc``, are then about whether the top class is right.

    Attributes
    ----------
    verdict : str
        "miscalibrated"; "nearly calibrated", for a real but small gap; "no sign of miscalibration";
        "cannot tell", for too few rows; or "check the input", while one of ``doubts`` is open. A segment or a
        class is "possibly miscalibrated" if it would fail as the only one tested.
        Ratings are "not probabilities".
    explanation : str
        The size of the gap, and the most that calibration could gain.
    findings : tuple of str
        What is wrong, and where.
    notes : tuple of str
        What limits the figures.
    p_value : float
        Of the hypothesis that the scores are calibrated, overall and in every segment and class. That of a
        segment or a class allows for the number of them. For ratings, the hypothesis is that they say
        nothing about the outcome.
    subject : str
        What the probabilities are of, such as "the top class".
    by_segment : dict of column to dict of level to Assessment
        With ``time``, it also holds `by_period` as the column "(period)". `segment_tables` has the same
        figures as frames.
    by_class : dict of label to Assessment
        Each class against the rest, or each of many labels; empty for two classes.
    doubts : tuple of Doubt
        Signs that the scores or labels were misread.

    Notes
    -----
    **The verdict.** Calibrated scores are called "miscalibrated" or "nearly calibrated" at most 5% of the
    time. With segments or classes, the overall test gets 3% and they share 2%. Each test joins three: one of
    the slope and intercept, one of bends in the curve, and one of probabilities near 0 or 1 that were wrong.
    The last is left out under unequal weights. A column with more than 20 levels is also tested as a whole,
    unless there are groups, since each level may be too small to show its own fault. A real gap is "nearly
    calibrated" if, at the default confidence level, the interval of ICI ends under 0.02 and those of the
    slope and of observed over expected lie within 0.9 to 1.1. Scores that merely have no signal get a note,
    and not "check the input".

    **The figures.** ``slope`` is from a logistic regression of the outcome on the logit of the probability.
    ``intercept``, or calibration in the large, is from the same with the slope held at 1. Both leave out
    probabilities of exactly 0 or 1, and ``notes`` counts those rows. Either is NaN where the rows do not
    define it, as with one outcome only. ``ici`` and ``e90`` are the mean and the 90th percentile of the gap
    to a lowess curve, whose span is R's 2/3 and narrows beyond 10,000 rows. ``smooth_ece`` is the mean gap
    after smoothing by a Gaussian as wide as that gap. Ties count half in ``auc``, which is also called the
    c-statistic. ``brier`` is the mean of (probability - outcome)², which is half of `smartcal.metrics.brier`.
    ``miscalibration`` is the mean squared gap to the smooth curve, and ``discrimination`` is
    ``uncertainty + miscalibration - brier``. ``log_loss`` clips probabilities at 1e-15. Ratings have only
    ``auc``, ``discrimination`` and ``uncertainty``. A figure has the same definition and interval in
    `smartcal.estimate_gain`.

    **The intervals.** Noise only ever adds to the size of a gap. So the intervals of ``ici``, ``e90``,
    ``smooth_ece``, ``miscalibration`` and ``discrimination`` hold every true size that could have given the
    estimate, and may start at 0. They come from 400 seeded draws, or more at a high confidence level. Those
    of ``ici`` and ``e90`` also allow for the stiffness of lowess, and so can be lopsided. The other
    intervals use sandwich variances, which for the AUC is DeLong's. The slope and the AUC take a t quantile
    on the rows of the rarer outcome. The AUC also allows for half a row more of that outcome, ranked at
    random, because a few events may happen to include none with a low score.

    **Privacy.** Text, JSON and reports name no level with under 10 independent rows, and every point of a
    plot stands for at least 10 rows.

    Examples
    --------
    >>> from smartcal.assessment import assess
    >>> assess([0.1, 0.9] * 100, [0, 1, 0, 1, 0, 1, 1, 0] * 25).findings[0]
    'The probabilities are too extreme: the slope is 0.50 (0.35 to 0.65), where 1 is ideal.'
    """

    verdict: Verdict
    explanation: str
    findings: tuple[str, ...]
    notes: tuple[str, ...]
    p_value: float
    subject: str
    _measures: Measures
    by_segment: dict[str, dict[str, "Assessment"]] = field(default_factory=dict)
    by_class: dict[Any, "Assessment"] = field(default_factory=dict)
    doubts: tuple[Doubt, ...] = ()
    _grades: GradeTables | None = None
    _pooled: dict[str, dict[str, Pooled]] = field(default_factory=dict)

    @property
    def by_period(self) -> dict[str, "Assessment"]:
        """With ``time``, each period's own, in order of time."""
        return self.by_segment.get(PERIOD, {})

    @property
    def confidence(self) -> float:
        """The confidence level of every interval."""
        return self._measures.confidence

    @property
    def table(self) -> pd.DataFrame:
        """A row for each figure: its ``value``, and its interval from ``low`` to ``high``."""
        return figure_table(self._measures.figures)

    @property
    def segment_tables(self) -> dict[str, pd.DataFrame]:
        """For each segment column, a table with a row for each level, such as each hospital.

        The columns are ``rows``, ``events``, ``verdict``, and each figure of `table` with its interval, as in
        ``slope``, ``slope_low`` and ``slope_high``.
        """
        return {
            column: pd.DataFrame([own._row() for own in levels.values()], pd.Index(levels, name=column))
            for column, levels in self.by_segment.items()
        }

    def _row(self) -> dict[str, Any]:
        measures = self._measures
        row: dict[str, Any] = {"rows": measures.n_rows, "events": measures.n_events, "verdict": self.verdict}
        for name, (value, low, high) in measures.figures.items():
            row |= {name: value, f"{name}_low": low, f"{name}_high": high}
        return row

    @property
    def pooled(self) -> dict[str, pd.DataFrame]:
        """For each segment column of three or more categories, a random-effects meta-analysis of them.

        It takes the categories for a sample of independent sites, such as hospitals. It says nothing
        useful about a fixed set of categories, such as the sexes. "(missing)" is left out.

        The rows are the slope, observed over expected and the AUC. ``value`` is the figure at a typical
        site, with an interval from ``low`` to ``high``. The true figure at a new site is expected between
        ``prediction_low`` and ``prediction_high``. ``tau`` is the standard deviation between the sites: of
        the slope, of the log of observed over expected, and of the logit of the AUC. ``i_squared`` is the
        share of the spread that is not chance, and ``p_value`` is Cochran's test that the sites are alike.
        ``levels`` counts the sites that were used.

        The fit is by REML. The interval is Hartung and Knapp's, but never narrower than with the usual
        standard error. The prediction interval is that of Higgins, Thompson and Spiegelhalter, widened
        where needed to allow for the uncertainty of ``tau``.

        A site with no events counts towards observed over expected with no continuity correction,
        through penalised quasi-likelihood. The slope leaves out sites with under 10 rows of either outcome.
        For the slope and the AUC, a site with few events takes its variance mostly from its size, since its
        own standard error would bias the weights. With large sites, all this is the usual two-stage method.
        """
        return {
            column: pd.DataFrame(list(figures.values()), index=list(figures))
            for column, figures in self._pooled.items()
        }

    @property
    def grades(self) -> pd.DataFrame | None:
        """With ``grades``, a row for each grade from the safest to the riskiest, and a last row "(all)".

        The columns are the grade's ``rows`` and ``events``, its mean ``predicted`` probability, and the
        ``observed`` rate with a Jeffreys interval from ``low`` to ``high``. On a scale, the grade holds the
        probabilities ``above`` one bound and ``up_to`` the next.

        ``p_value`` is that of the one-sided Jeffreys test: the distribution function of
        Beta(events + 1/2, rows - events + 1/2) at ``predicted``. The probability is ``too_low`` if this is
        under 0.05. Each grade is tested alone, so about one right grade in twenty is flagged, and the flags
        play no part in the verdict. With weights, groups or a base rate, the test uses the number of
        independent rows that would give the rate the same variance. It takes a base rate for the rate that
        was observed before downsampling, and not for a known constant.

        This table has every grade. Text, JSON and reports join one of under 10 rows to its neighbour.
        """
        return None if self._grades is None else self._grades.table.copy()

    @property
    def curve(self) -> pd.DataFrame:
        """The smooth curve: ``predicted``, ``observed``, and a band from ``low`` to ``high``.

        It is a logistic regression on a natural cubic spline of the logit, with more knots for more events.
        Unlike lowess, it follows scores that crowd near 0 or 1. The band is pointwise.

        Each point stands for 10 or more ``rows`` with their ``events``. ``share`` is their share of the total
        weight, and ``frequency`` is the rate of the event among them, without smoothing.
        For ratings, ``rating`` takes the place of ``predicted``.
        """
        return pd.DataFrame(self._measures.curve)

    @property
    def decision_curve(self) -> pd.DataFrame:
        """For each ``threshold``: ``net_benefit`` from ``low`` to ``high``, and that of ``act_on_all``.

        The net benefit of acting on every row whose probability reaches a threshold t is the true positives
        minus t / (1 - t) times the false positives, divided by the number of rows. This table has every
        threshold. The JSON and the plot leave out those with under 10 rows between them.
        """
        return pd.DataFrame(self._measures.decision_curve).drop(columns="shown")

    @property
    def counts(self) -> dict[str, Any]:
        """``rows``, ``events``, ``groups``, ``weighted``, and the ``observed`` and ``expected`` rates."""
        measures = self._measures
        return {
            "rows": measures.n_rows,
            "events": measures.n_events,
            "groups": measures.n_groups,
            "weighted": measures.weighted,
            "observed": measures.observed,
            "expected": measures.expected,
        }

    def to_dict(self) -> dict[str, Any]:
        """Everything as JSON values, with None for an undefined figure.

        Returns
        -------
        dict
            ``segments`` and ``classes`` are lists of the same kind of dict, without the curves. The
            decision curve leaves out thresholds that have under 10 rows between them.
        """
        curves = {"curve": self._measures.curve, "decision_curve": self._measures.shown_decision_curve}
        return {
            **self._summary(),
            "confidence": self.confidence,
            "doubts": [doubt.to_dict() for doubt in self.doubts],
            "segments": [
                {"column": column, "level": level, **part._summary()}
                for column, levels in self.by_segment.items()
                for level, part in levels.items()
            ],
            "pooled": {
                column: {name: figure._asdict() for name, figure in figures.items()}
                for column, figures in self._pooled.items()
            },
            "grades": [] if self._grades is None else self._grades.to_list(),
            "grade_notes": [] if self._grades is None else list(self._grades.notes),
            "classes": [{"class": label, **part._summary()} for label, part in self.by_class.items()],
            **{key: {name: v.tolist() for name, v in curve.items()} for key, curve in curves.items()},
        }

    def _summary(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "explanation": self.explanation,
            "findings": list(self.findings),
            "notes": list(self.notes),
            "p_value": self.p_value,
            "subject": self.subject,
            **self.counts,
            "figures": {name: figure_as_json(figure) for name, figure in self._measures.figures.items()},
        }

    def __repr__(self) -> str:
        return f"<Assessment of {self._measures.n_rows:,} rows: {self.verdict}>"

    def _blocks(self) -> list[Block]:
        return [block for blocks in describe_check({"": self.to_dict()}).values() for block in blocks]


def figure_as_json(figure: tuple[float, float, float]) -> dict[str, float | None]:
    return {
        name: float(x) if math.isfinite(x) else None for name, x in zip(Figure._fields, figure, strict=True)
    }


def figure_table(figures: dict[str, Figure]) -> pd.DataFrame:
    return pd.DataFrame(figures, index=Figure._fields).T

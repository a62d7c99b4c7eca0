"""Checks a model's scores against labels: overall, in each segment and for each class."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from smartcal.assessment._assessment import Assessment
from smartcal.assessment._curve import Curve
from smartcal.assessment._event import Event
from smartcal.assessment._grades import Grades, GradeSpec, GradeTables, read_grades
from smartcal.assessment._measure import MainFigures, Measures
from smartcal.assessment._outcomes import MISSING, PERIOD, Outcomes
from smartcal.assessment._pooled import Pooled, pool
from smartcal.assessment._significance import p_value, p_value_across
from smartcal.assessment._words import FALSE_ALARMS, Verdict, caveats, explain, faults, judge
from smartcal.display import counted, quoted
from smartcal.doubts import Doubt
from smartcal.errors import InputError
from smartcal.estimator import Estimator
from smartcal.inputs import (
    Array,
    BaseRate,
    Label,
    Period,
    Sample,
    Schema,
    Segments,
    Times,
    as_array,
    as_pandas,
    binned,
    read_base_rate,
    read_label_rates,
    read_seed,
    read_time,
)
from smartcal.stats import LEVEL

#: Of more levels in a column, or more classes, only this many of the commonest are assessed.
MOST_PARTS = 100
_MOST_POOLED = 1000
# A column with more levels than this is also tested as a whole.
_MANY_LEVELS = 20
# The share of the false alarms that the segments and classes divide among them, and the part of that share
# which goes to the tests of whole columns.
_PARTS_SHARE, _COLUMNS_PART = 0.4, 0.25
_MOST_NAMED = 5
_OFF: tuple[Verdict, ...] = ("miscalibrated", "nearly calibrated")


def assess(
    scores: ArrayLike,
    y: ArrayLike,
    *,
    segments: Segments | None = None,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    time: ArrayLike | None = None,
    period: Period = "auto",
    base_rate: BaseRate | None = None,
    input_kind: str = "probabilities",
    normalise: bool = False,
    classes: ArrayLike | None = None,
    positive: Label | None = None,
    multi_label: bool = False,
    grades: GradeSpec | None = None,
    confidence: float = LEVEL,
    doubts: Iterable[Doubt] | None = None,
    random_state: int | np.random.Generator | None = 0,
) -> Assessment:
    """Check whether a model is calibrated. No calibrator is needed.

    Parameters
    ----------
    scores : array-like of shape (n,) or (n, K)
        From rows that the model was not trained on.
    y : array-like of shape (n,), or (n, L) with ``multi_label``
    segments : array-like of shape (n,) or a frame, default=None
        Populations to check one by one, such as regions. Amounts are cut at quantiles. Empty cells form the
        level "(missing)", and levels with under 10 independent rows join it. Three or more categories are
        also pooled; see `Assessment.pooled`.
    groups : array-like of shape (n,), default=None
        Rows with the same id, such as a patient's, may depend on each other. Intervals and tests then count
        groups, not rows.
    sample_weight : array-like of shape (n,), default=None
        How much of the population each row stands for. Only the ratios matter. Whole-number weights on rows
        that look like tallies give the verdict "check the input".
    counts : array-like of shape (n,), or int, default=None
        How many independent rows each row stands for. The result is that of the repeated rows.
    time : array-like of shape (n,), default=None
        Each row's date, or a number or a name of its period. Periods are checked one by one, as segments are.
    period : "auto", "day", "week", "month", "quarter" or "year", default="auto"
        What dates are cut into. "auto" is the shortest that gives at most 31 periods.
    base_rate : float, sequence or dict, default=None
        The classes' shares where the model is used, if these rows were downsampled. The rows are weighted to
        these shares. As in `SmartCal`.
    input_kind : str, default="probabilities"
        As in `SmartCal`. Ratings claim no probability, so only their ranking is measured.
    normalise : bool, default=False
        Divide each row by its sum.
    classes : array-like of shape (K,), default=None
        As in `SmartCal`. With ``multi_label``, the labels' names.
    positive : label, default=None
        The class that the figures are about, and that a lone score or a bare base rate is for.
    multi_label : bool, default=False
        Whether a row can have several labels or none. NaN in ``y`` is a label that is not known. The
        figures are for all known labels together, and ``by_class`` has each label.
    grades : sequence of float, dict of name to float, or array-like of shape (n,), default=None
        Rating grades to test one by one; see `Assessment.grades`. Rising probabilities, such as
        ``[0.01, 0.05]`` or ``{"A": 0.01, "B": 0.05, "C": 1}``, are each grade's highest one. A row on a bound
        belongs to the grade below it, and rows above the last bound form one more grade. Anything else is
        each row's grade. There may be up to 100 grades.
    confidence : float, default=0.95
        The confidence level of every interval, from 0.5 to 0.999. The verdict and the p-value do not depend
        on it.
    doubts : iterable of Doubt, default=None
        What `smartcal.doubts.find_doubts` said of these rows. None calls that function.
    random_state : int, Generator or None, default=0
        Seeds the draws behind the intervals of the gaps. No value or p-value depends on it.

    Returns
    -------
    Assessment

    Notes
    -----
    Of more than 100 levels or classes, the 100 commonest are checked one by one, and up to 1,000 levels are
    pooled. A report draws the 12 with the strongest signs of a fault.

    Over 10,000 rows of two classes without groups are pooled into fine bins of the score, within each
    segment and period. A bin has its rows' mean probability, so this adds no gap, and the intervals are those
    of all the rows. If `smartcal check` drew the rows from a larger file, ``notes`` says so.

    References
    ----------
    Van Calster et al., "Calibration: the Achilles heel of predictive analytics", 2019.
    Austin and Steyerberg, "The Integrated Calibration Index (ICI) and related metrics", 2019.
    Błasiok and Nakkiran, "Smooth ECE: principled reliability diagrams via kernel smoothing", 2024.
    Vickers and Elkin, "Decision curve analysis", 2006.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> logits = rng.normal(0, 1.5, 2000)
    >>> y = rng.random(2000) < 1 / (1 + np.exp(-logits))
    >>> found = assess(2 * logits, y, input_kind="logits")
    >>> found.verdict, round(float(found.table.loc["slope", "value"]), 1)
    ('miscalibrated', 0.5)
    """
    reader = Reader(input_kind, normalise, classes, positive, multi_label)
    columns = {"sample_weight": sample_weight, "groups": groups, "segments": segments, "counts": counts}
    found = reader.read(scores, y, doubts, **columns)
    times = read_periods(time, period, y, counts)
    return assess_sample(
        *found,
        base_rate=base_rate,
        times=times,
        grades=read_grades(grades, y),
        confidence=confidence,
        seed=read_seed(random_state),
    )


def read_periods(time: Any, period: Period, rows: Any, counts: Any) -> Times | None:
    """The periods of ``rows``, which is any argument that has passed the gate."""
    if time is None and period != "auto":
        raise InputError("period= needs the rows' dates. Give them as time=.")
    return (
        None if time is None else read_time(time, len(as_array(as_pandas(rows), "y")), period, counts=counts)
    )


@dataclass(eq=False, repr=False)
class Reader(Estimator):
    """Reads and doubts rows exactly as a fit does."""

    input_kind: str
    normalise: bool
    classes: ArrayLike | None
    positive: Label | None
    multi_label: bool = False

    def _reading(self) -> dict[str, Any]:
        return {**super()._reading(), "multi_label": self.multi_label}

    def read(
        self, scores: Any, y: Any, doubts: Iterable[Doubt] | None, **columns: Any
    ) -> tuple[Sample, Schema, Iterable[Doubt]]:
        sample, schema = self.read_sample(scores, y, **columns)
        return sample, schema, self.doubts_about(sample, schema, scores) if doubts is None else doubts


def outcomes_at(sample: Sample, schema: Schema, base_rate: BaseRate | None, confidence: float) -> Outcomes:
    """The rows, weighted to any base rate that the caller states."""
    outcomes = Outcomes.of(sample, schema, confidence)
    if base_rate is None:
        return outcomes
    if not schema.many_labels:
        return outcomes.at_base_rate([read_base_rate(base_rate, schema, sample.class_weight)])
    rates = read_label_rates(base_rate, schema.classes.tolist())
    return outcomes.at_base_rate([None if rate is None else np.array([1 - rate, rate]) for rate in rates])


def assess_sample(
    sample: Sample,
    schema: Schema,
    doubts: Iterable[Doubt] = (),
    *,
    base_rate: BaseRate | None = None,
    times: Times | None = None,
    events: str = "such rows",
    notes: Iterable[str] = (),
    grades: Grades | None = None,
    confidence: float = LEVEL,
    seed: int = 0,
) -> Assessment:
    """`assess` for rows that have passed the gate. ``events`` is what findings call the positive rows."""
    # Grades are counted first, since a bin of scores could span two of them.
    graded = (
        None if grades is None else GradeTables.of(outcomes_at(sample, schema, base_rate, confidence), grades)
    )
    sample = binned(sample, None if times is None else times.codes[sample.positions])
    outcomes = replace(outcomes_at(sample, schema, base_rate, confidence), times=times)
    notes = [*notes, *outcomes.notes]
    tests = _Tests.of(outcomes)
    whole = assess_whole(outcomes, seed, tests.whole_share, events)
    by_segment: dict[str, dict[str, Assessment]] = {}
    by_class = {}
    for column, name, part in tests.parts():
        found = _judged(part, seed, tests.part_share, events, against_rest=column is None)
        if column is None:
            by_class[name] = found
        else:
            by_segment.setdefault(column, {})[name] = found
    pooled = _pool_columns(by_segment, tests)
    for column, names, _ in tests.columns:
        levels = _levels_of(column)
        if len(names) > MOST_PARTS:
            used = "all of them" if len(names) <= _MOST_POOLED else f"the {_MOST_POOLED:,} commonest"
            pooling = f" The pooled figures draw on {used}." * (column in pooled)
            notes.append(f"Only the {MOST_PARTS} commonest {levels} are shown.{pooling}")
        if column not in by_segment:
            notes.append(f"None of the {levels} has 10 independent rows, so none is shown.")
    if len(schema.classes) > MOST_PARTS:
        notes.append(f"Only the {MOST_PARTS} commonest classes are checked one by one.")
    if outcomes.given_shares is not None:
        notes.append(outcomes.population)
    whole = replace(
        whole,
        notes=(*whole.notes, *notes),
        by_segment=by_segment,
        by_class=by_class,
        _grades=graded,
        _pooled=pooled,
    )
    return _with_doubts(_with_failed_grades(_with_faults_of_parts(whole, tests)), tuple(doubts))


def _pool_columns(
    by_segment: dict[str, dict[str, Assessment]], tests: "_Tests"
) -> dict[str, dict[str, Pooled]]:
    """Only categories can be like sites. Periods, bands of an amount and predicted classes cannot."""
    outcomes, schema, found = tests.outcomes, tests.outcomes.schema, {}
    columns = schema.segmentation.columns[schema.confidence :] if schema.segmentation else ()
    categories = {column.name for column in columns if column.levels}
    for column, names, cells in tests.columns:
        if column not in categories or not (shown := by_segment.get(column)):
            continue
        sites: list[MainFigures] = [own._measures for name, own in shown.items() if name != MISSING]
        # Small sites often differ from large ones, so those that are not shown count too.
        sites += [
            MainFigures.of_event(Event.of(outcomes.take(np.flatnonzero(cells == level))))
            for level in _commonest(np.bincount(cells, outcomes.sample.counts), _MOST_POOLED)
            if names[level] not in shown and names[level] not in (None, MISSING)
        ]
        if figures := pool(sites):
            found[column] = figures
    return found


def assess_whole(outcomes: Outcomes, seed: int, share: float = 1.0, events: str = "such rows") -> Assessment:
    """All the rows together, without their segments and classes."""
    return _judged(outcomes, seed, share, events)


def finds_fault(outcomes: Outcomes) -> bool:
    """Whether `assess` calls these rows "miscalibrated" or "nearly calibrated". It needs no intervals."""
    tests = _Tests.of(outcomes)

    def fails(rows: Outcomes, share: float) -> bool:
        return p_value(Curve.of(Event.of(rows))) <= FALSE_ALARMS * share

    return (
        fails(outcomes, tests.whole_share)
        or min(tests.across.values(), default=1) <= FALSE_ALARMS
        or any(fails(part, tests.part_share) for _, _, part in tests.parts())
    )


class _Tests(NamedTuple):
    """Which tests a check makes, and each one's share of the false alarms."""

    outcomes: Outcomes
    columns: list[tuple[str, list[str | None], Array]]
    #: Each part's column and level; or None, and its class or label.
    chosen: list[tuple[int | None, int]]
    #: The p-values of whole columns, which allow for their share.
    across: dict[str, float]

    @classmethod
    def of(cls, outcomes: Outcomes) -> "_Tests":
        columns, labels = list(outcomes.levels()), outcomes.labels
        chosen: list[tuple[int | None, int]] = [
            (c, level)
            for c, (_, names, cells) in enumerate(columns)
            for level in _commonest(np.bincount(cells, outcomes.sample.counts))
            if names[level] is not None
        ]
        if labels is not None:
            events = np.bincount(labels, outcomes.sample.y * outcomes.sample.row_counts)
            chosen += [(None, k) for k in _commonest(events) if k in labels]
        elif outcomes.sample.n_classes > 2:
            chosen += [(None, k) for k in _commonest(outcomes.sample.class_weight)]
        # Groups could tie the levels to each other.
        testable = outcomes.claims_chances and not outcomes.grouped
        many = [column for column in columns if len(column[1]) > _MANY_LEVELS and testable]
        share = _PARTS_SHARE * _COLUMNS_PART / max(len(many), 1)
        across = {name: min(p_value_across(outcomes, cells) / share, 1) for name, _, cells in many}
        return cls(outcomes, columns, chosen, across)

    @property
    def whole_share(self) -> float:
        return 1 - _PARTS_SHARE * bool(self.chosen)

    @property
    def part_share(self) -> float:
        return _PARTS_SHARE * (1 - _COLUMNS_PART * bool(self.across)) / len(self.chosen)

    def parts(self) -> Iterator[tuple[str | None, Any, Outcomes]]:
        for c, position in self.chosen:
            if c is None:
                yield None, self.outcomes.schema.classes.tolist()[position], self.outcomes.of_class(position)
            else:
                column, names, cells = self.columns[c]
                yield column, names[position], self.outcomes.take(np.flatnonzero(cells == position))


def _levels_of(column: str) -> str:
    return "periods" if column == PERIOD else f"levels of {quoted(column)}"


def _commonest(sizes: Array, most: int = MOST_PARTS) -> list[int]:
    return np.sort(np.argsort(-sizes, kind="stable")[:most]).tolist()


def _named(names: list[Any]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return ", ".join(map(quoted, names[:_MOST_NAMED])) + more


def _judged(
    outcomes: Outcomes, seed: int, share: float, events: str, *, against_rest: bool = False
) -> Assessment:
    """``share`` is this test's part of the false alarms."""
    measures = usual = Measures.of(outcomes, seed, against_rest=against_rest)
    if outcomes.confidence != LEVEL and measures.p_value <= FALSE_ALARMS * share:
        # Intervals decide whether a gap is small. The level at which they are shown must not move that.
        usual = Measures.of(replace(outcomes, confidence=LEVEL), seed, against_rest=against_rest)
    verdict = judge(usual, FALSE_ALARMS * share, among_many=share <= _PARTS_SHARE)
    subject, outcome = outcomes.wording
    return Assessment(
        verdict,
        explain(measures, verdict),
        tuple(faults(measures, outcome, events) if verdict in _OFF else ()),
        tuple(caveats(measures)),
        min(measures.p_value / share, 1.0),
        subject,
        measures,
    )


def _with_faults_of_parts(whole: Assessment, tests: _Tests) -> Assessment:
    """Scores are calibrated only if they are so in every segment and for every class."""
    classes = "labels" if tests.outcomes.schema.many_labels else "classes"
    kinds = [(_levels_of(column), levels) for column, levels in whole.by_segment.items()]
    kinds += [(classes, whole.by_class)] if whole.by_class else []
    everything = [whole, *(part for _, parts in kinds for part in parts.values())]
    verdict = next((off for off in _OFF if any(found.verdict == off for found in everything)), whole.verdict)
    findings = list(whole.findings)
    for kind, parts in kinds:
        off = sorted(
            (name for name in parts if parts[name].verdict == verdict), key=lambda n: parts[n].p_value
        )
        if off and verdict in _OFF:
            findings.append(
                f"{verdict.capitalize()} for {len(off)} of the {len(parts)} {kind}: {_named(off)}."
            )
            if verdict != whole.verdict:
                findings += [f"{quoted(off[0])}: {text}" for text in parts[off[0]].findings[:2]]
    scattered = [_levels_of(column) for column, p in tests.across.items() if p <= FALSE_ALARMS]
    if scattered and verdict not in _OFF:
        verdict = "miscalibrated"
        findings.append(
            f"Taken together, the {' and '.join(scattered)} are further from their probabilities "
            "than chance explains, though no single one is clearly off."
        )
    explanation = whole.explanation
    if verdict != whole.verdict:
        where = " or ".join(
            dict.fromkeys("segments" if kind.startswith("levels") else kind for kind, _ in kinds)
        )
        explanation = (
            f"The fault lies in some {where}. Over all rows: {explanation[0].lower()}{explanation[1:]}"
        )
    least = min([*(found.p_value for found in everything), *tests.across.values()])
    return replace(whole, verdict=verdict, explanation=explanation, findings=tuple(findings), p_value=least)


def _with_failed_grades(found: Assessment) -> Assessment:
    grades = [] if found._grades is None else found._grades.to_list()[:-1]
    if not (failed := [grade["grade"] for grade in grades if grade["too_low"]]):
        return found
    finding = (
        f"The Jeffreys test finds the probability too low in {len(failed)} of "
        f"{counted(len(grades), 'grade')}: {_named(failed)}. It tests each grade alone, and is not part of "
        "the verdict."
    )
    return replace(found, findings=(*found.findings, finding))


def _with_doubts(found: Assessment, doubts: tuple[Doubt, ...]) -> Assessment:
    notes = (*(str(doubt) for doubt in doubts if not doubt.stops), *found.notes)
    found = replace(found, notes=notes, doubts=doubts)
    if not (stopping := tuple(str(doubt) for doubt in doubts if doubt.stops)):
        return found
    explanation = "The scores or labels may have been misread, and then the figures mean nothing."
    return replace(found, verdict="check the input", explanation=explanation, findings=stopping)

"""Checks a model's scores against labels: overall, in each segment and for each class."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from smartcal.assessment._assessment import Assessment
from smartcal.assessment._event import Event
from smartcal.assessment._measure import Measures
from smartcal.assessment._words import FALSE_ALARMS, Verdict, caveats, explain, faults, judge
from smartcal.display import quoted
from smartcal.doubts import Doubt, doubts_about, guesses_about
from smartcal.inputs import Array, Sample, Schema, SegmentColumn, Segments, read_sample, read_seed

#: Of more levels in a column, or more classes, only this many of the commonest are assessed.
MOST_PARTS = 100
_MISSING = "(missing)"
# The share of the false alarms that the segments and classes divide among them.
_PARTS_SHARE = 0.4
_MOST_NAMED = 5
_OFF: tuple[Verdict, ...] = ("miscalibrated", "nearly calibrated")


def assess(
    scores: ArrayLike,
    y: ArrayLike,
    segments: Segments | None = None,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    *,
    input_kind: str = "probabilities",
    classes: ArrayLike | None = None,
    doubts: Iterable[Doubt] | None = None,
    random_state: int | np.random.Generator | None = 0,
) -> Assessment:
    """Check whether a model is calibrated. No calibrator is needed.

    Parameters
    ----------
    scores : array-like of shape (n,) or (n, K)
        From rows that the model was not trained on.
    y : array-like of shape (n,)
    segments : array-like of shape (n,) or a frame, default=None
        Populations to check one by one, such as regions.
    groups : array-like of shape (n,), default=None
        Rows with the same id, such as a patient's, are not taken for independent.
    sample_weight : array-like of shape (n,), default=None
        How much of the population each row stands for. Only the ratios matter.
    input_kind : "probabilities", "logits" or "confidence", default="probabilities"
    classes : array-like of shape (K,), default=None
        As in `SmartCal`.
    doubts : iterable of Doubt, default=None
        What `smartcal.doubts.find_doubts` said of these rows. None asks it.
    random_state : int, Generator or None, default=0
        Seeds the draws behind the intervals of the gaps. No value or p-value depends on it.

    Returns
    -------
    Assessment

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
    sample, schema = read_sample(
        scores, y, sample_weight=sample_weight, groups=groups, segments=segments, input_kind=input_kind,
        classes=classes,
    )  # fmt: skip
    if doubts is None:
        doubts = doubts_about(sample, schema, scores, guesses_about(schema, classes))
    return assess_sample(sample, schema, doubts=doubts, seed=read_seed(random_state))


def assess_sample(
    sample: Sample, schema: Schema, *, parts: bool = True, doubts: Iterable[Doubt] = (), seed: int = 0
) -> Assessment:
    """`assess` for rows that have passed the input gate.

    Parameters
    ----------
    sample, schema : Sample, Schema
    parts : bool, default=True
        False leaves out the segments and the classes.
    doubts : iterable of Doubt, default=()
    seed : int, default=0

    Returns
    -------
    Assessment

    Examples
    --------
    >>> from smartcal.inputs import read_sample
    >>> assess_sample(*read_sample([0.2, 0.7, 0.4, 0.9], [0, 1, 1, 0])).verdict
    'cannot tell'
    """
    sample, labels = sample.present(), schema.classes.tolist()
    event, lead = Event.of_class(sample), _wording(labels, 1 if len(labels) == 2 else None)
    segments: dict[str, dict[str, Measures]] = {}
    classes: dict[int, Measures] = {}
    left_out = []
    if parts and schema.segmentation is not None and sample.scores.segments is not None:
        for column, codes in zip(schema.segmentation.columns, sample.scores.segments.T, strict=True):
            levels = _levels(column, codes[event.rows])
            segments[column.name] = {name: Measures.of(event.take(rows), seed) for name, rows in levels}
            if len(np.unique(codes)) > MOST_PARTS:
                left_out.append(f"Only the {MOST_PARTS} commonest levels of {quoted(column.name)} are shown.")
    if parts and len(labels) > 2:
        classes = {k: Measures.of(Event.of_class(sample, k), seed) for k in _commonest(sample.class_weight)}
        if len(labels) > MOST_PARTS:
            left_out.append(f"Only the {MOST_PARTS} commonest classes are checked one by one.")

    n_parts = len(classes) + sum(map(len, segments.values()))
    each = _PARTS_SHARE / max(n_parts, 1)
    whole = _judged(Measures.of(event, seed), *lead, 1 - _PARTS_SHARE * bool(n_parts))
    whole = replace(
        whole,
        notes=(*whole.notes, *left_out),
        by_segment={
            column: {name: _judged(measures, *lead, each) for name, measures in levels.items()}
            for column, levels in segments.items()
        },
        by_class={labels[k]: _judged(found, *_wording(labels, k), each) for k, found in classes.items()},
    )
    return _with_doubts(_with_faults_of_parts(whole), tuple(doubts))


def _wording(labels: Sequence[object], column: int | None) -> tuple[str, str]:
    """What the probabilities are of, and the end of "80% of the rows ..."."""
    if column is None:
        return "the top class", "have the right top class"
    return quoted(labels[column]), f"are {quoted(labels[column])}"


def _commonest(sizes: Array) -> list[int]:
    return np.sort(np.argsort(-sizes, kind="stable")[:MOST_PARTS]).tolist()


def _levels(column: SegmentColumn, codes: Array) -> Iterator[tuple[str, Array]]:
    """The name and the rows of each of the commonest levels."""
    missing = _MISSING
    while missing in column.level_names:
        missing = f"({missing})"
    names = [*column.level_names, missing]
    codes = np.where(codes < 0, len(names) - 1, codes)
    sizes = np.bincount(codes)
    return ((names[code], np.flatnonzero(codes == code)) for code in _commonest(sizes) if sizes[code])


def _judged(measures: Measures, subject: str, outcome: str, share: float) -> Assessment:
    """``share`` is this test's part of the false alarms."""
    verdict = judge(measures, FALSE_ALARMS * share, among_many=share <= _PARTS_SHARE)
    findings = faults(measures, outcome) if verdict in _OFF else []
    p_value = min(measures.p_value / share, 1.0)
    return Assessment(
        verdict,
        explain(measures, verdict),
        tuple(findings),
        tuple(caveats(measures)),
        p_value,
        subject,
        measures,
    )


def _with_faults_of_parts(whole: Assessment) -> Assessment:
    """Scores are calibrated only if they are so in every segment and for every class."""
    kinds = [(f"levels of {quoted(column)}", levels) for column, levels in whole.by_segment.items()]
    kinds += [("classes", whole.by_class)] if whole.by_class else []
    everything = [whole, *(part for _, parts in kinds for part in parts.values())]
    verdict = next((off for off in _OFF if any(found.verdict == off for found in everything)), whole.verdict)
    findings = list(whole.findings)
    for kind, parts in kinds:
        off = sorted(
            (name for name in parts if parts[name].verdict == verdict), key=lambda n: parts[n].p_value
        )
        if off and verdict in _OFF:
            more = f" and {len(off) - _MOST_NAMED} more" * (len(off) > _MOST_NAMED)
            names = ", ".join(map(quoted, off[:_MOST_NAMED]))
            findings.append(
                f"{verdict.capitalize()} for {len(off)} of the {len(parts)} {kind}: {names}{more}."
            )
            if verdict != whole.verdict:
                findings += [f"{quoted(off[0])}: {text}" for text in parts[off[0]].findings[:2]]
    explanation = whole.explanation
    if verdict != whole.verdict:
        where = (
            "segments or classes"
            if whole.by_class and whole.by_segment
            else "classes"
            if whole.by_class
            else "segments"
        )
        explanation = (
            f"The fault lies in some {where}. Over all rows: {explanation[0].lower()}{explanation[1:]}"
        )
    p_value = min(found.p_value for found in everything)
    return replace(whole, verdict=verdict, explanation=explanation, findings=tuple(findings), p_value=p_value)


def _with_doubts(found: Assessment, doubts: tuple[Doubt, ...]) -> Assessment:
    notes = (*(str(doubt) for doubt in doubts if doubt.settled), *found.notes)
    found = replace(found, notes=notes, doubts=doubts)
    if all(doubt.settled for doubt in doubts):
        return found
    return replace(
        found,
        verdict="check the input",
        explanation="The scores or labels may have been misread, and then the figures mean nothing.",
        findings=tuple(str(doubt) for doubt in doubts if not doubt.settled),
    )

"""What a calibration claims of labelled rows, and where they refute it.

Every claim is a chance of a yes-or-no event in some cells of the rows, so one test serves for all.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import logit

from smartcal.display import FEWEST_SHOWN, percent, printable, quoted
from smartcal.inputs import TINY, Array
from smartcal.report._live import Ratio, design_of, promised, ratios
from smartcal.report._log import FALSE_ALARMS, Departure, Log
from smartcal.stats import Bet, Stream, bets_beyond

Kind = Literal["promise", "whole", "class", "segment", "confidence", "range"]

# Each kind's share of the false alarms. The rest is for the scores.
_SHARES = {"promise": 0.08, "whole": 0.6, "class": 0.06, "segment": 0.12, "confidence": 0.02, "range": 0.04}
# No map fits exactly. Gaps within these log-odds do not matter: of all the rows, a part and a rule.
_TOLERATED, _TOLERATED_IN_PARTS, _TOLERATED_OF_RULES = 0.1, 0.27, 0.05
# The bets that tolerate nothing find a gap soonest, and lose in the long run if it is under half their aim.
_ON_THE_WHOLE = [*bets_beyond(_TOLERATED, stake=0.2), *(Bet(0, aim, 0.4, False) for aim in (0.32, -0.32))]
_ON_PARTS = bets_beyond(_TOLERATED_IN_PARTS)
_RANGES = (0.05, 0.2, 0.5, 0.8, 0.95)
_MOST_CLASSES = 100
_UNLIKE_ERRORS, _SLACK_ERRORS = 2.3, 3.0
_PROMISES = {
    "precision": "The rule's precision",
    "recall": "The rule's recall",
    "error": "The rule's error among accepted rows",
    "coverage": "The sets' coverage",
}


class _Claim(NamedTuple):
    kind: Kind
    #: Each entry's probability of the event, and whether it happened.
    p: Array
    happened: Array
    #: Each entry's cell, or -1 for none.
    cells: Array
    #: How the finding on each cell begins. None is a cell too small to be named.
    subjects: Sequence[str | None]
    bets: list[Bet] = _ON_PARTS
    #: Of a promise, its name.
    figure: str = ""


def _claims(log: Log) -> Iterator[_Claim]:
    rows, summary = log.outcomes, log.calibration.summary
    proba, y, names = rows.proba, rows.sample.y, rows.schema.classes.tolist()
    whole, (p, happened) = np.zeros(len(y), dtype=np.intp), rows.forecasts()
    if rows.schema.many_labels or rows.schema.confidence:
        event = "a label came up" if rows.schema.many_labels else "the predicted class was right"
    else:
        event = f"the {'top class' if rows.about is None else f'class {names[rows.about]!r}'} came up"
    segments = [
        (cells, [name and f"{printable(column)} {quoted(name)}" for name in levels])
        for column, levels, cells in rows.levels()
    ]
    yield _Claim("whole", p, happened, whole, [event[0].upper() + event[1:]], _ON_THE_WHOLE)
    for cells, levels in segments:
        yield _Claim("segment", p, happened, cells, [name and f"In {name}, {event}" for name in levels])
    ends = [f"{end:.0%}" for end in (0, *_RANGES, 1)]
    ranges = [f"Where the probability was {low} to {high}, {event}" for low, high in pairwise(ends)]
    yield _Claim("range", p, happened, np.searchsorted(_RANGES, p), ranges)
    if rows.about is not None:
        right = proba.argmax(axis=1) == y
        yield _Claim("confidence", proba.max(axis=1), right, whole, ["The predicted class was right"])
    if rows.labels is not None:
        yield _Claim("class", p, happened, rows.labels, [f"The label {name!r} came up" for name in names])
    elif len(names) > 2:
        shares = rows.design.share @ proba if summary is None else summary.class_shares
        for k in np.argsort(-shares, kind="stable")[:_MOST_CLASSES]:
            if k != rows.about:
                yield _Claim("class", proba[:, k], y == k, whole, [f"The class {names[k]!r} came up"])
    yield from _promises(log, segments)


def _promises(log: Log, segments: list[tuple[Array, list[str | None]]]) -> Iterator[_Claim]:
    rows, sets, figures = log.outcomes, log.calibration.sets, ratios(log)
    classes = [repr(name) for name in rows.schema.classes.tolist()]
    for name, level in promised(log.calibration).items():
        side, chance = 1 if name == "error" else -1, np.full(len(rows), level)
        # Where the threshold cuts a bin, the rule has the benefit of the doubt.
        value, among, expected = figures[name][np.argmin([side * _mean(log, own) for own in figures[name]])]
        assert expected is not None
        among = np.where(log.labelled, among, expected[1] > 0)
        parts: list[tuple[Array, Sequence[str | None]]] = []
        if name == "coverage" and sets is not None:
            parts += [(rows.sample.y, classes)] * sets.rule.per_class + segments * bool(
                sets.segment_thresholds
            )
        bets = [*bets_beyond(_TOLERATED_OF_RULES, [side], 0.6), Bet(0, side * 0.5, 0.4, False)]
        if name == "coverage":
            # It is promised on average over fits, and that of any one strays by chance.
            bets = bets_beyond(2 * _TOLERATED, [side])
        if rows.labels is None:
            yield _Claim("promise", chance, value, among - 1, [_PROMISES[name]], bets, name)
        for cells, words in parts if rows.labels is None else [(rows.labels, classes)]:
            subjects = [word and f"{_PROMISES[name]} for {word}" for word in words]
            yield _Claim("promise", chance, value, np.where(among, cells, -1), subjects, bets, name)


def _mean(log: Log, ratio: Ratio) -> float:
    weight = log.rows.sample.weight * (ratio.among & log.labelled)
    return float(weight @ ratio.value / max(weight.sum(), TINY))


def label_departures(log: Log, fitted_rows: float | None) -> list[Departure]:
    """Broken promises, and then the gaps, clearest first. A gap that only repeats the whole's is left out."""
    claims, found = list(_claims(log)), list[Departure]()
    for claim in claims:
        if not len(inside := np.flatnonzero(log.labelled & (claim.cells >= 0))):
            continue
        n_tests = len(claim.subjects) * sum(other.kind == claim.kind for other in claims)
        stream = log.stream(
            Stream.event(claim.happened[inside], claim.p[inside]),
            claim.cells[inside],
            inside,
            design_of(claim.figure, log, inside),
        )
        overall = max(
            (each.evidence for each in found if each.kind == "whole" and not each.excused), default=0
        )
        for cell, evidence, gains in stream.wins(claim.bets, FALSE_ALARMS * _SHARES[claim.kind] / n_tests):
            rows = inside[stream.cells == cell]
            periods, began_later = log.span(rows, gains)
            during = np.isin(log.period, periods)
            if brief := gains @ during[rows] < 0:
                # Over its whole period the gap would not show.
                during = log.best_stretch(rows, gains)
            own = during & (claim.cells == cell)
            if claim.subjects[cell] is None or log.outcomes.rows_in(own & log.labelled) < FEWEST_SHOWN:
                continue
            if evidence < overall and claim.kind != "promise" and not _stands_out(log, claim, own, during):
                continue
            text, errors = _gap(log, claim, own & log.labelled, during, fitted_rows)
            excused = unlike(log, during) and _missing_could_explain(log, claim, own)
            text = f"{claim.subjects[cell]} {text}" + " The gap lasted for only part of that time." * bool(
                brief
            )
            found.append(Departure(text, evidence, periods, began_later, excused, errors, claim.kind))
    return sorted(found, key=lambda each: (each.kind != "promise", each.kind == "range", -each.evidence))


def _means(log: Log, claim: _Claim, rows: Array) -> tuple[float, float]:
    weight = log.rows.sample.weight[rows]
    return float(weight @ claim.happened[rows] / weight.sum()), float(weight @ claim.p[rows] / weight.sum())


def _stands_out(log: Log, claim: _Claim, own: Array, during: Array) -> bool:
    """Whether a cell's gap is at least twice that of the other rows."""
    if not (rest := during & ~own & log.labelled).any():
        return claim.kind == "class"
    ours, theirs = (
        np.subtract(*logit(np.clip(_means(log, claim, rows), 1e-6, 1 - 1e-6)))
        for rows in (own & log.labelled, rest)
    )
    return bool(theirs * np.sign(ours) < abs(ours) / 2)


def _gap(
    log: Log, claim: _Claim, rows: Array, during: Array, fitted_rows: float | None
) -> tuple[str, float | None]:
    """How the finding on these labelled rows ends, and `Departure.fit_errors`."""
    (observed, expected), p = _means(log, claim, rows), claim.p[rows]
    design = log.outcomes.design.take(rows)
    n_rows = design.n_rows
    if claim.kind == "promise":
        return (
            f"is {percent(observed, 3)} on {n_rows:,} rows, against a promised {100 * expected:.6g}%.",
            None,
        )
    words = ("overconfident", "underconfident") if claim.kind == "confidence" else ("too high", "too low")
    text = (
        f"in {percent(observed, 3)} of rows, against a predicted {percent(expected, 3)}: the probabilities "
        f"are {words[observed > expected]}."
    )
    if not design.weighted and n_rows * expected >= 2 and claim.kind != "confidence":
        off = f", off by {abs(observed / expected - 1):.0%}" * (observed > 0)
        text += (
            f" That is {design.row_counts @ claim.happened[rows]:,.0f} of {n_rows:,}, where "
            f"{n_rows * expected:,.0f} were expected{off}."
        )
    if fitted_rows is None:
        return text, None
    fitted_rows *= np.average(
        claim.cells == claim.cells[rows][0], weights=log.rows.sample.row_counts * during
    )
    error = np.sqrt(design.share @ (p * (1 - p)) * (1 / fitted_rows + 1 / design.effective_units))
    return text, abs(observed - expected) / max(error, TINY)


def unlike(log: Log, rows: Array) -> bool:
    """Whether, among these rows, those with labels have other probabilities than those without."""
    if np.ptp(1 * log.labelled[rows]) == 0:
        return False
    part, labelled = log.outcomes.take(np.flatnonzero(rows)), 1.0 * log.labelled[rows]
    design, p = part.design, part.forecasts()[0]
    products = (labelled - design.share @ labelled) * (p - design.share @ p)
    return bool(abs(design.share @ products) > _UNLIKE_ERRORS * design.error(products) + 1e-12)


def _missing_could_explain(log: Log, claim: _Claim, own: Array) -> bool:
    """Whether some labels for the cell's other rows would bring its rate to the forecast one."""
    weight, p, missing = log.rows.sample.weight * own, claim.p, ~log.labelled
    gap = weight @ (log.labelled * (claim.happened - p))
    room = weight @ (missing * (p if gap > 0 else 1 - p))
    variance = (log.rows.sample.squared_weight * own) @ (p * (1 - p))
    return bool(room > 0 and abs(gap) <= room + _SLACK_ERRORS * np.sqrt(variance))

"""From figures to a verdict, and to sentences."""

import math
from typing import Literal

import numpy as np

from smartcal.assessment._measure import Measures
from smartcal.display import counted, percent, percents, points, with_interval
from smartcal.inputs import LOG_FLOOR

Verdict = Literal[
    "miscalibrated",
    "nearly calibrated",
    "possibly miscalibrated",
    "no sign of miscalibration",
    "cannot tell",
    "not probabilities",
    "check the input",
]

#: The chance that calibrated scores are found to be off, in any segment or class.
FALSE_ALARMS = 0.05
# Under this many rows of the rarer outcome, or groups, finding no fault means nothing.
_LEAST_EVIDENCE = 10
# The usual advice for validating a risk model (Collins, Ogundimu and Altman).
_ENOUGH_EVIDENCE = 100
# Nearly calibrated: the intervals of ICI, and of the slope and observed over expected, lie within these.
_SMALL_GAP, _SMALL_RATIO = 0.02, 0.1
# The curve's widest gap is sought among the rows between these quantiles.
_BULK = 0.025, 0.975


def judge(measures: Measures, level: float, among_many: bool) -> Verdict:
    if measures.rated:
        return "not probabilities"
    if measures.p_value > level:
        if measures.evidence < _LEAST_EVIDENCE:
            return "cannot tell"
        suspect = among_many and measures.p_value <= FALSE_ALARMS
        return "possibly miscalibrated" if suspect else "no sign of miscalibration"
    figures = measures.figures
    ratios = figures["slope"], figures["observed_over_expected"]
    near_one = all(ratio.low >= 1 - _SMALL_RATIO and ratio.high <= 1 + _SMALL_RATIO for ratio in ratios)
    return "nearly calibrated" if near_one and figures["ici"].high <= _SMALL_GAP else "miscalibrated"


def explain(measures: Measures, verdict: Verdict) -> str:
    if verdict == "not probabilities":
        return f"Ratings are not probabilities, so only their ranking is checked. {_worth(measures)}"
    ici = measures.figures["ici"]
    if verdict == "cannot tell":
        rarer = min(measures.n_events, measures.n_forecasts - measures.n_events)
        if measures.n_groups is not None and measures.n_groups < _LEAST_EVIDENCE <= rarer:
            return f"There {_are(measures.n_groups, 'group')}, too few to show a fault or to rule one out."
        worth = f", worth {measures.evidence:.0f} by their weights" * (rarer >= _LEAST_EVIDENCE)
        return f"There {_are(rarer, 'row')} of the rarer outcome{worth}, too few to rule out a fault."
    if verdict == "no sign of miscalibration":
        return (
            "Probabilities and frequencies differ by no more than chance. The mean gap between them is at "
            f"most {points(ici.high)}. {gain(measures)}"
        )
    if verdict == "possibly miscalibrated":
        return (
            f"The mean gap of {points(ici.value)} would count as a fault by itself, but among this many "
            "segments and classes it may be chance."
        )
    size = "a real but small gap" if verdict == "nearly calibrated" else "more than chance"
    return f"Probabilities and frequencies differ by {size}: {points(ici.value)} on average. {gain(measures)}"


def _worth(measures: Measures) -> str:
    """What ratings tell of the outcome."""
    auc, part, whole = (measures.figures[name] for name in ("auc", "discrimination", "uncertainty"))
    if measures.evidence < _LEAST_EVIDENCE:
        return "The rarer outcome has too few independent rows to show what they are worth."
    if auc.low <= 0.5 <= auc.high:
        return f"They may rank the rows no better than chance: the AUC is {with_interval(auc)}."
    ranking = "rank the rows" if auc.low > 0.5 else "rank the rows the wrong way round,"
    return (
        f"They {ranking} with an AUC of {with_interval(auc)}. A fit turns them into probabilities, which "
        f"could take about {percent(part.value / whole.value)} off the Brier score of the base rate."
    )


def gain(measures: Measures) -> str:
    figures, part = measures.figures, measures.figures["miscalibration"]
    name = "top-class Brier score" if "top_class_brier" in figures else "Brier score"
    if not (brier := figures.get("top_class_brier", figures["brier"]).value):
        return f"The {name} is 0, so calibration has nothing to gain."
    most = percent(min(part.high / brier, 1))
    if not part.low:
        return f"Calibration could lower the {name} by {most} at most."
    return f"Calibration could lower the {name} by about {percent(part.value / brier)}, and {most} at most."


def faults(measures: Measures, outcome: str, events: str) -> list[str]:
    """What is wrong with forecasts that failed the test. ``outcome`` completes "80% of the rows ..."."""
    slope, ratio = measures.figures["slope"], measures.figures["observed_over_expected"]
    assert measures.expected is not None
    found, rows = [], "labels" if outcome == "apply" else "rows"
    events = events if rows == "rows" else rows
    if ratio.high < 1 or ratio.low > 1 or math.isnan(ratio.value):
        side = "high" if measures.expected > measures.observed else "low"
        expected = measures.expected * measures.n_forecasts
        tally = f" That is {measures.n_events:,} {events} where {expected:,.0f} were expected."
        said, seen = percents(measures.expected, measures.observed)
        found.append(
            f"The probabilities are too {side} on the whole: they average {said}, "
            f"but {seen} of the {rows} {outcome}." + tally * (not measures.weighted and expected >= 2)
        )
    if slope.high < 1 or slope.low > 1:
        fault = (
            "run the wrong way" if slope.high < 0 else "are too timid" if slope.low > 1 else "are too extreme"
        )
        found.append(f"The probabilities {fault}: the slope is {with_interval(slope)}, where 1 is ideal.")
    curve = measures.curve
    total = np.cumsum(curve["share"])
    clear = np.maximum(curve["low"] - curve["predicted"], curve["predicted"] - curve["high"])
    clear[(total < _BULK[0]) | (total - curve["share"] > _BULK[1])] = 0
    if clear.max() > 0 and len(total) > 1:
        said, seen = (percent(curve[name][clear.argmax()]) for name in ("predicted", "observed"))
        if said != seen:
            found.append(f"The gap is widest near {said}, where about {seen} of the {rows} {outcome}.")
    if measures.n_certain_wrong:
        found.append(f"A probability of 0 or 1 was wrong in {counted(measures.n_certain_wrong, 'row')}.")
    return found


def caveats(measures: Measures) -> list[str]:
    found = []
    if _LEAST_EVIDENCE <= measures.evidence < _ENOUGH_EVIDENCE - 0.5:
        found.append(
            f"The rarer outcome has the equivalent of {measures.evidence:.0f} independent rows, and a "
            f"validation usually needs {_ENOUGH_EVIDENCE}. The intervals are wide, and only approximate."
        )
    if measures.n_certain:
        found.append(
            f"The slope and the intercept leave out {counted(measures.n_certain, 'row')} with a probability "
            "of 0 or 1, which has no logit."
        )
    if measures.n_certain_wrong:
        found.append(
            f"A wrong probability of 0 or 1 has an infinite log loss. It counts as {-LOG_FLOOR:.1f} here, in "
            f"{counted(measures.n_certain_wrong, 'row')}, so compare models by the Brier score instead."
        )
    return found


def _are(n: int, noun: str) -> str:
    return f"{'is' if n == 1 else 'are'} {counted(n, noun)}"

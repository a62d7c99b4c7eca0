"""Fits a decision to each kind of goal, and says in words what it achieves."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from smartcal.assessment.display import percent, quoted
from smartcal.calibrators import FittedMap
from smartcal.decisions._decision import Decision
from smartcal.decisions._rows import heaviest_unit, independent_rows
from smartcal.decisions._thresholds import Outcomes, bound_misses, bound_mistakes, candidates, least_rows
from smartcal.inputs import Array, Sample

Goal = Literal["max_error", "min_precision", "min_recall"]

_CURVE_POINTS = 120
# The curve is saved, and a step of fewer rows would show single rows' scores and labels.
_ROWS_A_STEP = 10


@dataclass(frozen=True)
class Guarantee:
    """What a rule was asked to guarantee, and whether the rows were enough to show it.

    Attributes
    ----------
    goal : "max_error", "min_precision" or "min_recall"
    level, confidence : float
        As they were asked for.
    met : bool
        If not, the rule fails safe: it accepts no row, flags none, or for ``min_recall`` flags all.
    rows : int
        The independent rows behind the guarantee; for ``min_recall``, those of the second class.
    best_level : float or None
        Where it is not met, the nearest level that these rows would meet.
    rows_needed : int or None
        Where it is not met, about how many rows like these ``fit`` would need. None if they show no
        threshold that more rows could prove.

    Examples
    --------
    >>> Guarantee("max_error", 0.02, 0.9, True, 700).met
    True
    """

    goal: Goal
    level: float
    confidence: float
    met: bool
    rows: int
    best_level: float | None = None
    rows_needed: int | None = None


class Fitted(NamedTuple):
    decision: Decision
    guarantee: Guarantee | None
    tradeoff: dict[str, list[Any]]
    explanation: str


class Rows(NamedTuple):
    everything: Sample
    planning: Sample
    held: Sample


def fit_guarantee(
    goal: Goal,
    level: float,
    confidence: float,
    rows: Rows,
    fitted: FittedMap,
    label: Any,
    rng: np.random.Generator,
) -> Fitted:
    """``label`` is the second class."""
    abstains = goal == "max_error"
    rate, risk = level if abstains else 1 - level, 1 - confidence
    held = _outcomes(rows.held, fitted.transform(rows.held.scores), abstains)

    def counted(sample: Sample) -> Array:
        return sample.weight * (sample.y == 1) if goal == "min_recall" else sample.weight

    heaviest = heaviest_unit(rows.everything, counted(rows.everything))
    drawn = held.take(independent_rows(rows.held, counted(rows.held), heaviest, rng))
    if goal == "min_recall":
        search = bound_misses(drawn.score, rate, risk)
    else:
        planning = _outcomes(rows.planning, fitted.transform(rows.planning.scores), abstains)
        search = bound_mistakes(planning, drawn, rate, risk)
    best = search.best if abstains or search.best is None else round(1 - search.best, 9)
    needed = None if search.growth is None else _round_up(search.growth * len(rows.everything))
    guarantee = Guarantee(goal, level, confidence, search.met, len(drawn.score), best, needed)
    tradeoff = _tradeoff(held, search.threshold, abstains)
    if search.met:
        text = _promise(guarantee, search.threshold, tradeoff, len(rows.held), quoted(label))
    else:
        text = _shortfall(guarantee, least_rows(rate, risk), len(rows.everything), quoted(label))
    if guarantee.rows < (offered := np.count_nonzero(counted(rows.held))):
        cause = "weights" if rows.held.groups is None else "groups"
        text += f" Because of the {cause}, the guarantee rests on {guarantee.rows:,} of {offered:,} rows."
    return Fitted(Decision("abstain" if abstains else "cutoff", search.threshold), guarantee, tradeoff, text)


def fit_costs(costs: Array, sample: Sample, fitted: FittedMap, classes: list[Any]) -> Fitted:
    proba, decision = fitted.transform(sample.scores), Decision("costs", costs=costs)
    share, chosen = sample.weight / sample.total_weight, decision.choose(proba)
    cost, plain = (share @ costs[sample.y, choice] for choice in (chosen, proba.argmax(axis=1)))
    text = "The rule chooses the class with the least expected cost"
    if len(classes) == 2:
        threshold = cost_threshold(costs)
        tradeoff = _tradeoff(_outcomes(sample, proba, False), threshold, False, costs)
        if threshold is not None:
            text += (
                f": {quoted(classes[1])} above a probability of {percent(threshold)}, which is "
                f"{percent(float(share @ chosen))} of the rows"
            )
    else:
        chose, right, were = (
            np.bincount(column, weight, len(classes))
            for column, weight in ((chosen, share), (chosen, share * (chosen == sample.y)), (sample.y, share))
        )
        columns = {"share": chose, "precision": _ratio(right, chose), "recall": _ratio(right, were)}
        tradeoff = {"class": classes, **{name: _stored(values) for name, values in columns.items()}}
    text += (
        f". The mean cost on the fitted rows is {cost:.3g}, against {plain:.3g} for the most probable class."
    )
    return Fitted(decision, None, tradeoff, text)


def cost_threshold(costs: Array) -> float | None:
    """The probability above which the second of two classes is cheaper, if both mistakes cost something."""
    false_alarm, miss = costs[0, 1] - costs[0, 0], costs[1, 0] - costs[1, 1]
    return float(false_alarm / (false_alarm + miss)) if false_alarm > 0 and miss > 0 else None


def _outcomes(sample: Sample, proba: Array, abstains: bool) -> Outcomes:
    if abstains:
        return Outcomes(proba.max(axis=1), proba.argmax(axis=1) != sample.y, sample.weight)
    return Outcomes(proba[:, 1], sample.y == 0, sample.weight)


def _tradeoff(
    outcomes: Outcomes, chosen: float | None, abstains: bool, costs: Array | None = None
) -> dict[str, list[Any]]:
    thresholds = np.unique([*candidates(outcomes.score, _CURVE_POINTS), chosen or 0.0])[::-1]
    share, wrong = (part / outcomes.weight.sum() for part in outcomes.passing(thresholds))
    right = share - wrong
    if abstains:
        columns = {"share": share, "error": _ratio(wrong, share)}
    else:
        columns = {"share": share, "precision": _ratio(right, share), "recall": _ratio(right, right[-1:])}
    if costs is not None:
        columns["cost"] = costs.ravel() @ np.array([wrong[-1] - wrong, wrong, right[-1] - right, right])
    kept, last = (thresholds == chosen) | (thresholds == 0), 0
    for position, count in enumerate(np.searchsorted(np.sort(-outcomes.score), -thresholds, side="right")):
        if min(count - last, len(outcomes.score) - count) >= _ROWS_A_STEP:
            kept[position], last = True, count
    kept &= thresholds <= 1
    return {"threshold": thresholds[kept].tolist(), **{name: _stored(v[kept]) for name, v in columns.items()}}


def _ratio(part: Array, whole: Array) -> Array:
    return part / np.where(whole > 0, whole, np.nan)


def _stored(values: Array) -> list[float | None]:
    return [None if math.isnan(value) else float(f"{value:.6g}") for value in values]


def _round_up(rows: float) -> int:
    unit = 10 ** max(math.floor(math.log10(rows)) - 1, 0)
    return math.ceil(rows / unit) * unit


def _exact(share: float) -> str:
    return f"{100 * share:.8g}%"


def _claim(guarantee: Guarantee, label: str) -> str:
    level = _exact(guarantee.level)
    return {
        "max_error": f"at most {level} of the accepted rows are wrong",
        "min_precision": f"at least {level} of the flagged rows are {label}",
        "min_recall": f"at least {level} of the rows that are {label} are flagged",
    }[guarantee.goal]


def _promise(
    guarantee: Guarantee, threshold: float, tradeoff: dict[str, list[Any]], n_rows: int, label: str
) -> str:
    row = tradeoff["threshold"].index(threshold)
    at = {name: percent(values[row] or 0.0) for name, values in tradeoff.items()}
    if guarantee.goal == "max_error":
        action = f"accepts a row if its top probability is {at['threshold']} or more"
        seen = f"accepted {at['share']}, with {at['error']} wrong"
    else:
        action = f"flags a row as {label} from a probability of {at['threshold']}"
        seen = f"flagged {at['share']}, with precision {at['precision']} and recall {at['recall']}"
    return (
        f"With {_exact(guarantee.confidence)} confidence, {_claim(guarantee, label)}. The rule {action}. "
        f"Of {n_rows:,} rows kept from the fit it {seen}."
    )


def _shortfall(guarantee: Guarantee, least: int, n_rows: int, label: str) -> str:
    safe = {"max_error": "accepts no row", "min_precision": "flags no row", "min_recall": "flags every row"}
    text = (
        f"These rows cannot show with {_exact(guarantee.confidence)} confidence that "
        f"{_claim(guarantee, label)}, so the rule {safe[guarantee.goal]}."
    )
    if guarantee.best_level is not None:
        text += f" The best level that they meet is {guarantee.goal}={guarantee.best_level:g}."
    if guarantee.rows_needed is not None:
        return f"{text} About {guarantee.rows_needed:,} such rows would be needed, instead of {n_rows:,}."
    if guarantee.goal == "min_recall":
        return f"{text} It takes {least:,} rows that are {label} and fit nothing."
    return (
        f"{text} It takes at least {least:,} passing rows that fit nothing, and no threshold looks that good."
    )

"""Fits a decision to each kind of goal, and says in words what it achieves."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from smartcal.display import Block, Shown, Table, percent, quoted
from smartcal.errors import InputError
from smartcal.guarantees._cutoffs import (
    Outcomes,
    Search,
    between_bins,
    bound_misses,
    bound_mistakes,
    candidates,
    least_rows,
)
from smartcal.guarantees._decision import NEVER, Decision, names_mistakes, read_costs
from smartcal.guarantees._rows import heaviest_unit, independent_counts
from smartcal.inputs import LEAST_LEVEL_ROWS, Array, Sample, Schema, at_base_rate, check_choice
from smartcal.maps import FittedMap

Goal = Literal["max_error", "min_precision", "min_recall"]

# The guarantee's share of the rows if a calibrator needs the rest, and if only the tests' order does.
_SHARE_BESIDE_FIT, _SHARE_BESIDE_PLAN = 0.7, 0.9
_CURVE_POINTS = 120


@dataclass(frozen=True)
class Guarantee(Shown):
    """What a rule was asked to guarantee, and whether the rows were enough to show it.

    Attributes
    ----------
    goal : "max_error", "min_precision" or "min_recall"
    level, confidence : float
        As they were asked for.
    met : bool
        If not, the rule fails safe: it accepts no row, flags none, or for ``min_recall`` flags all.
    rows : int
        The independent rows behind the guarantee; for ``min_recall``, those of the positive class.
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

    def _blocks(self) -> list[Block]:
        rows = [
            ("Goal", f"{self.goal}={self.level:g}"),
            ("Confidence", f"{100 * self.confidence:g}%"),
            ("Met", "yes" if self.met else "no"),
            ("Independent rows", f"{self.rows:,}"),
        ]
        if self.best_level is not None:
            rows.append(("Level that these rows would meet", f"{self.best_level:g}"))
        if self.rows_needed is not None:
            rows.append(("Rows needed", f"about {self.rows_needed:,}"))
        return [Table((), rows, words=(1,))]


@dataclass(frozen=True, eq=False)
class RuleGoal:
    """What a rule is fitted for: the least cost, or a guaranteed ``level``."""

    kind: Goal | Literal["costs"]
    level: float = 0.0
    confidence: float = 0.9
    #: As the caller gave them, since only the classes put them in order.
    costs: Any = None
    threshold_share: float | None = None
    #: The position of the class to flag, where an earlier rule has fixed it.
    positive: int | None = None

    def held_share(self, learns: bool) -> float:
        """The share of the rows that carries the guarantee; 0 if no row needs keeping from the others."""
        if self.kind == "costs" or (self.kind == "min_recall" and not learns):
            return 0.0
        return self.threshold_share or (_SHARE_BESIDE_FIT if learns else _SHARE_BESIDE_PLAN)

    def check(self, schema: Schema) -> None:
        """Refuse a goal that has no meaning for these classes."""
        if self.kind == "costs":
            self.costs_for(schema)
        elif self.kind != "max_error":
            self.positive_of(schema)
        elif schema.confidence:
            raise InputError(
                "With a confidence alone, the classes are “wrong” and “right”. To bound the errors among the "
                f"answers passed as right, give min_precision={1 - self.level:g}."
            )

    def costs_for(self, schema: Schema) -> Array:
        """``costs[true][chosen]``, in the order of the schema's classes."""
        classes = schema.classes.tolist()
        if not names_mistakes(self.costs):
            return read_costs(self.costs, classes)
        if len(classes) > 2:
            raise InputError(
                f"With {len(classes)} classes, fp and fn leave the other mistakes without a cost. Give "
                "costs= a row for each true class."
            )
        costs = read_costs(self.costs, classes)
        return costs if schema.positive_for("a false positive") else costs[::-1, ::-1].copy()

    def positive_of(self, schema: Schema) -> int:
        """The class that the rule flags or, where it flags none, that its trade-off describes."""
        if self.kind in ("costs", "max_error"):
            return 1 if schema.positive is None else schema.positive
        return schema.positive_for(self.kind) if self.positive is None else self.positive


@dataclass(frozen=True, eq=False)
class Rule:
    """A fitted decision, what it guarantees, what other thresholds would do, and all that in words."""

    decision: Decision
    guarantee: Guarantee | None
    tradeoff: dict[str, list[Any]]
    explanation: str

    @property
    def goal(self) -> RuleGoal:
        if self.guarantee is None:
            return RuleGoal("costs", costs=self.decision.costs)
        terms = self.guarantee
        return RuleGoal(terms.goal, terms.level, terms.confidence, positive=self.decision.positive)

    def at_other_base_rate(self) -> "Rule":
        """Costs hold at any class shares, though nothing was measured there. A guarantee does not."""
        if self.guarantee is not None:
            raise InputError(
                f"Another base rate would void the guarantee of {self.guarantee.goal}. Fit the rule again "
                "with base_rate= for its calibrator."
            )
        text = "The rule chooses the class with the least expected cost, at the stated base rate."
        return Rule(self.decision, None, {name: [] for name in self.tradeoff}, text)

    def to_dict(self) -> dict[str, Any]:
        return {
            "rule": self.decision.to_dict(),
            "guarantee": self.guarantee and asdict(self.guarantee),
            "explanation": self.explanation,
            "tradeoff": {name: list(values) for name, values in self.tradeoff.items()},
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any], classes: list[Any]) -> "Rule":
        decision, guarantee = Decision.from_dict(data["rule"], classes), None
        if decision.costs is None:
            stored = data["guarantee"]
            counts = {key: stored[key] and int(stored[key]) for key in ("rows", "rows_needed")}
            guarantee = Guarantee(**{**stored, **counts})
            check_choice("goal", guarantee.goal, get_args(Goal))
        return cls(decision, guarantee, dict(data["tradeoff"]), str(data["explanation"]))


class Split(NamedTuple):
    """All the rows; those that fit the map and plan the tests; and those that set the thresholds."""

    everything: Sample
    planning: Sample
    held: Sample

    def at_base_rate(self, shares: Array) -> "Split":
        """Every part gets the same weight for each class, so that the heaviest row bounds them all."""
        if not len(self.everything):
            return self
        own = self.everything.class_weight
        factor = at_base_rate(self.everything, shares).class_weight / np.where(own > 0, own, 1)
        return Split(*(part.with_weight(part.weight * factor[part.y]) for part in self))


def fit_rule(
    goal: RuleGoal,
    rows: Split,
    fitted: FittedMap,
    schema: Schema,
    shares: Array | None,
    rng: np.random.Generator,
) -> Rule:
    """The rule on top of a map that ``rows.held`` did not help to fit, for the stated class ``shares``."""
    classes, rows = schema.classes.tolist(), rows if shares is None else rows.at_base_rate(shares)
    positive = goal.positive_of(schema)
    if goal.kind == "costs":
        return _fit_costs(goal.costs_for(schema), rows.everything, fitted, classes, positive)
    return _fit_guarantee(goal.kind, goal.level, goal.confidence, rows, fitted, classes, positive, rng)


def _fit_guarantee(
    goal: Goal,
    level: float,
    confidence: float,
    rows: Split,
    fitted: FittedMap,
    classes: list[Any],
    positive: int,
    rng: np.random.Generator,
) -> Rule:
    abstains, label = goal == "max_error", classes[positive]
    rate, risk = level if abstains else 1 - level, 1 - confidence

    def outcomes(sample: Sample) -> Outcomes:
        return _outcomes(sample, fitted.transform(sample.scores), None if abstains else positive)

    def counted(sample: Sample) -> Sample:
        return sample.with_weight(sample.weight * (sample.y == positive)) if goal == "min_recall" else sample

    def at_bounds(sample: Sample) -> list[Outcomes]:
        return [outcomes(sample.with_scores(end)) for end in sample.scores_at_bounds()]

    ends = at_bounds(rows.held)
    held, offered = outcomes(rows.held) if rows.held.bounds else ends[0], counted(rows.held)
    heaviest = max(heaviest_unit(part) for part in (counted(rows.everything), offered))
    drawn = _worst(ends).take(independent_counts(offered, heaviest, rng))
    if goal == "min_recall":
        search = bound_misses(drawn, rate, risk)
    elif not (len(rows.planning) and len(rows.held)):
        search = Search(NEVER, False)
    else:
        thresholds = candidates(planning := outcomes(rows.planning))
        if rows.planning.bounds:
            thresholds = between_bins(thresholds, at_bounds(rows.planning))
        search = bound_mistakes(thresholds, planning, drawn, rate, risk)
    best = search.best if abstains or search.best is None else round(1 - search.best, 9)
    needed = None if search.growth is None else _round_up(search.growth * rows.everything.n_rows)
    guarantee = Guarantee(goal, level, confidence, search.met, int(drawn.counts.sum()), best, needed)
    tradeoff = _tradeoff(held, search.threshold, abstains)
    if search.met:
        text = _promise(guarantee, search.threshold, tradeoff, rows.held.n_rows, quoted(label))
    else:
        text = _shortfall(guarantee, least_rows(rate, risk), rows.everything.n_rows, quoted(label))
    if guarantee.rows < (n_offered := offered.present().n_rows):
        cause = "weights" if rows.held.groups is None else "groups"
        text += f" Because of the {cause}, the guarantee rests on {guarantee.rows:,} of {n_offered:,} rows."
    decision = Decision("abstain" if abstains else "cutoff", search.threshold, positive=positive)
    return Rule(decision, guarantee, tradeoff, text)


def _fit_costs(costs: Array, sample: Sample, fitted: FittedMap, classes: list[Any], positive: int) -> Rule:
    proba, decision = fitted.transform(sample.scores), Decision("costs", costs=costs)
    share, chosen = sample.weight / sample.total_weight, decision.choose(proba)
    cost, plain = (share @ costs[sample.y, choice] for choice in (chosen, proba.argmax(axis=1)))
    text = "The rule chooses the class with the least expected cost"
    if not len(sample):
        return Rule(decision, None, {name: [] for name in ("threshold", "share", "cost")}, f"{text}.")
    if len(classes) == 2:
        threshold, in_order = cost_threshold(costs, positive), costs if positive else costs[::-1, ::-1]
        tradeoff = _tradeoff(_outcomes(sample, proba, positive), threshold, False, in_order)
        if threshold is not None:
            text += (
                f": {quoted(classes[positive])} above a probability of {percent(threshold)}, which is "
                f"{percent(float(share @ (chosen == positive)))} of the rows"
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
    return Rule(decision, None, tradeoff, text)


def cost_threshold(costs: Array, positive: int) -> float | None:
    """The probability above which the positive of two classes is cheaper, if both mistakes cost something."""
    costs = costs if positive else costs[::-1, ::-1]
    false_alarm, miss = costs[0, 1] - costs[0, 0], costs[1, 0] - costs[1, 1]
    return float(false_alarm / (false_alarm + miss)) if false_alarm > 0 and miss > 0 else None


def _outcomes(sample: Sample, proba: Array, positive: int | None) -> Outcomes:
    """For a cut-off on the ``positive`` class, or with None for a rule that abstains."""
    if positive is None:
        return Outcomes(proba.max(axis=1), proba.argmax(axis=1) != sample.y, sample.weight, sample.row_counts)
    return Outcomes(proba[:, positive], sample.y != positive, sample.weight, sample.row_counts)


def _worst(ends: list[Outcomes]) -> Outcomes:
    """Of a bin's ends, a mistake takes the higher score and any other row the lower.

    No threshold then looks better than it is on the single rows, so a test that passes here passes there.
    """
    wrong, scores = np.any([end.wrong for end in ends], axis=0), np.array([end.score for end in ends])
    return replace(ends[0], score=np.where(wrong, scores.max(axis=0), scores.min(axis=0)), wrong=wrong)


def _tradeoff(
    outcomes: Outcomes, chosen: float | None, abstains: bool, costs: Array | None = None
) -> dict[str, list[Any]]:
    thresholds = np.unique([*candidates(outcomes, _CURVE_POINTS), chosen or 0.0])[::-1]
    share, wrong = (part / (outcomes.weight.sum() or 1) for part in outcomes.passing(thresholds))
    right = share - wrong
    if abstains:
        columns = {"share": share, "error": _ratio(wrong, share)}
    else:
        columns = {"share": share, "precision": _ratio(right, share), "recall": _ratio(right, right[-1:])}
    if costs is not None:
        columns["cost"] = costs.ravel() @ np.array([wrong[-1] - wrong, wrong, right[-1] - right, right])
    # The curve is saved, and a step of a few rows would show their scores and labels.
    kept, last = (thresholds == chosen) | (thresholds == 0), 0
    counts = outcomes.take(outcomes.counts).passing(thresholds)[0]
    for position, (count, room) in enumerate(
        zip(counts, np.abs(counts[:, None] - counts[kept]).min(axis=1), strict=True)
    ):
        if min(count - last, room) >= LEAST_LEVEL_ROWS:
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
        f"On {n_rows:,} held-out rows, it {seen}."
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
        return f"{text} It takes {least:,} held-out rows that are {label}."
    return (
        f"{text} It takes at least {least:,} held-out rows above the threshold, and no threshold looks "
        "good enough for more rows to help."
    )

"""Fits a map on some rows, and any rule or sets on the others."""

from dataclasses import dataclass, replace

import numpy as np

from smartcal.calibration import Calibration
from smartcal.errors import InputError
from smartcal.estimator._forgetting import faded
from smartcal.guarantees import (
    RuleGoal,
    SetGoal,
    Split,
    check_enough_units,
    fit_rule,
    fit_sets,
    heaviest_unit,
    n_units,
)
from smartcal.inputs import Sample, Schema, hold_out, listing

# The split and the rule's draws must be independent of the calibrator's own draws, which use the bare seed.
_SPLIT_STREAM, _RULE_STREAM = 3, 4


@dataclass(frozen=True)
class Goals:
    """What a fit is to give besides probabilities."""

    rule: RuleGoal | None = None
    sets: SetGoal | None = None

    @classmethod
    def of(cls, calibration: Calibration) -> "Goals":
        """The goals that a calibration was fitted for."""
        rule, sets = calibration.parts[0].rule, calibration.sets
        return cls(rule.goal if rule else None, sets.goal if sets else None)

    @property
    def promises(self) -> bool:
        """Whether there is a guarantee. A rule of least cost has none."""
        return self.sets is not None or self.held_share(learns=True) > 0

    def held_share(self, *, learns: bool) -> float:
        return max((goal.held_share(learns) for goal in (self.rule, self.sets) if goal), default=0.0)

    def check(self, sample: Sample, schema: Schema) -> None:
        if self.rule is not None:
            self.rule.check(schema.of_one_label() if schema.many_labels else schema)
        if self.sets is not None:
            self.sets.check(schema)

    def split(self, sample: Sample, *, learns: bool, has_base_rate: bool, seed: int) -> Split:
        """One split serves both: neither a rule nor sets depend on the other's threshold."""
        rows, share = Split(sample, sample, sample), self.held_share(learns=learns)
        if share:
            by_class = not self.rule and self.sets is not None and (self.sets.rule.per_class or has_base_rate)
            rng = np.random.default_rng([seed, _SPLIT_STREAM])
            rows = Split(sample, *hold_out(sample, share, by_class, rng))
        if share and learns and sample.groups is not None and n_units(rows.planning) < 2 and not self.sets:
            raise InputError(
                f"There are only {n_units(sample)} groups. A guarantee counts each group as one row, "
                "and the map needs others, so it takes dozens."
            )
        if self.sets is not None:
            check_enough_units(rows.held if learns else sample, sample, self.sets.rule.alpha)
        return rows

    def recent(self, rows: Split, half_life: float) -> Split:
        """The split with its old rows forgotten."""
        parts = {part: faded(part, half_life, rows.everything) for part in rows}
        held = parts[rows.held]
        worth = held.total_weight / heaviest_unit(held) if all(parts.values()) else 0.0
        if not worth or (self.sets is not None and worth < 1 / self.sets.rule.alpha - 1):
            what = "rows" if held.groups is None else "groups"
            raise InputError(
                f"The rows change over time, and too few {what} are recent enough for a guarantee or sets. "
                "Fit again when there are more."
            )
        return Split(*(parts[part] for part in rows))


def with_rule(calibration: Calibration, goal: RuleGoal, rows: Split, seed: int) -> Calibration:
    """With a rule for the goal, or one for each of many labels."""
    rng, parts = np.random.default_rng([seed, _RULE_STREAM]), []
    for part, *own in zip(calibration.parts, *(each.by_label() for each in rows), strict=True):
        parts.append(
            replace(part, rule=fit_rule(goal, Split(*own), part.map, part.schema, part.stated_shares, rng))
        )
    unmet = {
        j: p.rule.explanation
        for j, p in enumerate(parts)
        if p.rule and p.rule.guarantee and not p.rule.guarantee.met
    }
    notes = list(unmet.values())
    if notes and calibration.labels:
        names = listing(calibration.schema.classes[list(unmet)])
        notes = [f"The guarantee is not met for the labels {names}. For the first: {notes[0]}"]
    return calibration.with_parts(parts).noting(*notes)


def with_sets(calibration: Calibration, goal: SetGoal, held: Sample, share: float, seed: int) -> Calibration:
    """With sets whose thresholds the ``held`` rows set, which are ``share`` of all the rows."""
    sets, notes = fit_sets(
        goal, held, share, calibration.map, calibration.schema, calibration.stated_shares, seed
    )
    return replace(calibration, sets=sets).noting(*notes, threshold_rows=held.n_rows)

"""The fitted value that estimators make, and that saving, applying, exporting, reporting and serving take."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

import numpy as np

from smartcal.calibration._coefficients import intercept_and_slope
from smartcal.calibration._describe import (
    describe_base_rate,
    describe_coefficients,
    describe_method,
    describe_raw_cutoff,
    describe_rules,
    describe_sets,
    describe_task,
    describe_time,
)
from smartcal.calibration._population import Population
from smartcal.calibration._segment_tables import corrected_columns, moved_map, moved_sets, sources_of
from smartcal.calibration._summary import FitSummary
from smartcal.display import Block, Paragraph, Shown
from smartcal.doubts import Doubt, doubts_about_scores, stop_at_doubts
from smartcal.errors import InputError
from smartcal.guarantees import Rule, Sets
from smartcal.inputs import (
    Array,
    BaseRate,
    Schema,
    Scores,
    Segmentation,
    read_base_rate,
    read_label_rates,
)
from smartcal.maps import FittedMap, PerLabel, Pool, log_ratio, with_bias
from smartcal.stats import Figure
from smartcal.version import VERSION


@dataclass(frozen=True)
class Record:
    """How a calibration was made. It is saved for people to read, and bears on no output."""

    about: dict[str, Any] = field(default_factory=dict)
    #: What limited the fit.
    notes: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    #: The release of SmartCal that fitted it; None where the file does not say.
    version: str | None = VERSION


def _seal(value: Any) -> None:
    """Make every array in a value read-only, since attributes hand them out and copies share them."""
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    elif isinstance(value, list | tuple) and value and not isinstance(value[0], str | Calibration):
        for item in value:
            _seal(item)
    elif is_dataclass(value):
        for item in fields(value):
            _seal(getattr(value, item.name))


@dataclass(frozen=True, eq=False)
class Calibration(Shown):
    """Everything that a fit found. It never changes, and printing it gives a summary.

    With many labels, ``labels`` holds a calibration of two classes for each, with its own population and
    rule. `of_labels` makes such a whole, and `parts` treats both kinds alike.

    Attributes
    ----------
    schema : Schema
        The task, and how scores and segments are read.
    map : FittedMap
        From checked scores to calibrated probabilities.
    summary : FitSummary or None
        The fitted rows in totals.
    population : Population or None
        The class shares of the fitted rows, and any that were stated.
    rule : Rule or None
    sets : Sets or None
    labels : tuple of Calibration
    record : Record

    Examples
    --------
    >>> from smartcal import make_calibrator
    >>> calibration = make_calibrator("identity").fit([0.2, 0.7] * 2, [0, 1] * 2).calibration_
    >>> calibration.map.transform(calibration.read_scores([0.25]))
    array([[0.75, 0.25]])
    """

    schema: Schema
    map: FittedMap
    summary: FitSummary | None = None
    population: Population | None = None
    rule: Rule | None = None
    sets: Sets | None = None
    labels: tuple["Calibration", ...] = ()
    record: Record = field(default_factory=Record)

    def __post_init__(self) -> None:
        # Each of many labels has sealed its own map.
        for part in (
            self.schema,
            self.summary,
            self.population,
            self.rule,
            self.sets,
            self.labels or self.map,
        ):
            _seal(part)

    @classmethod
    def of_labels(cls, schema: Schema, labels: Sequence["Calibration"], **rest: Any) -> "Calibration":
        """The calibration of many labels, from each label's own."""
        return cls(schema, PerLabel([label.map for label in labels]), labels=tuple(labels), **rest)

    @property
    def parts(self) -> tuple["Calibration", ...]:
        """The calibration of each task of one label: this one, or each of many labels' own."""
        return self.labels or (self,)

    def with_parts(self, parts: Sequence["Calibration"]) -> "Calibration":
        """With these in place of `parts`."""
        if not self.labels:
            return parts[0]
        return replace(self, map=PerLabel([part.map for part in parts]), labels=tuple(parts))

    def noting(self, *notes: str, **about: Any) -> "Calibration":
        """With more notes, and more in ``record.about``."""
        all_notes = tuple(dict.fromkeys((*self.record.notes, *notes)))
        return replace(self, record=replace(self.record, about=self.record.about | about, notes=all_notes))

    @property
    def has_rule(self) -> bool:
        return self.parts[0].rule is not None

    @property
    def stated_shares(self) -> Array | None:
        """The (K,) class shares that were stated for the outputs, if any."""
        return None if self.population is None else self.population.stated

    @property
    def coefficients(self) -> dict[str, Figure] | None:
        """For the classic map of two classes, its ``a`` and ``b`` for the positive class."""
        about, found = self.record.about, intercept_and_slope(self.map)
        if found is None or not about.get("classic"):
            return None
        margins, of_a = about.get("margins") or {}, "a" if self.stated_shares is None else "a_at_base_rate"
        return {
            "a": Figure.around(
                -found[0] if self.schema.positive == 0 else found[0], margins.get(of_a, np.nan)
            ),
            "b": Figure.around(found[1], margins.get("b", np.nan)),
        }

    def describe_formula(self) -> list[Block]:
        """In words, the classic map and its coefficients. Nothing for any other map."""
        found = self.coefficients
        return describe_coefficients(found, self.schema, self.record.about) if found else []

    def describe_cutoff(self) -> list[Block]:
        """In words, the raw score at which a rule on the classic map changes its decision."""
        found = self.coefficients
        return describe_raw_cutoff(self.rule.decision, found, self.schema) if self.rule and found else []

    def describe_outputs(self) -> list[Block]:
        """In words: any formula, how old rows were weighted, and any rule or sets."""
        names = self.schema.classes.tolist()
        rules = {name: p.rule.explanation for name, p in zip(names, self.parts, strict=False) if p.rule}
        return [
            *self.describe_formula(),
            *describe_time(self.record.about),
            *describe_rules(rules, by_label=bool(self.labels)),
            *self.describe_cutoff(),
            *([describe_sets(self.sets.rule.method, self.sets.rule.alpha)] if self.sets else ()),
        ]

    def _blocks(self) -> list[Block]:
        about, population = self.record.about, self.population
        blocks: list[Block] = [describe_task(self.schema, about)]
        if population is not None and population.stated is not None:
            blocks.append(describe_base_rate(self.schema, population.stated, population.fitted))
        if self.coefficients is None:
            blocks += describe_method(about)
        notes = (*self.record.notes, *map(str, self.record.doubts))
        return [*blocks, *self.describe_outputs(), *(Paragraph(note, look="note") for note in notes)]

    def read_scores(self, scores: Any, segments: Any = None, counts: Array | None = None) -> Scores:
        """New rows, checked as every outlet must check them."""
        rows = self.schema.read_scores(scores, segments)
        self.schema.refuse_unknown_order(scores)
        stop_at_doubts(doubts_about_scores(scores, self.schema))
        self.check_segments(rows.segments, segments, counts)
        return rows

    def baseline(self, scores: Scores) -> Array:
        """Of several scores, the (n, K) probabilities from the one that did best alone on the fitted rows."""
        best = list(self.schema.scores).index(self.record.about["best_single"])
        alone = self.map.rewritten(lambda part: part.only(best) if isinstance(part, Pool) else part)
        return alone.transform(scores)

    def read_segments(self, segments: Any, n_rows: int) -> Array | None:
        """The (n, C) levels of new rows, checked as `read_scores` checks them."""
        known = self.schema.segmentation
        if known is None and segments is not None and self.schema.layout.predicted is None:
            raise InputError("The calibrator was fitted without segments, so it takes none.")
        codes = None if known is None or segments is None else known.codes(segments, n_rows)
        self.check_segments(codes, segments)
        return codes

    def check_segments(self, codes: Array | None, segments: Any, counts: Array | None = None) -> None:
        """Refuse rows that lack the segments in use, or of which far more find no level than at the fit."""
        if self.schema.segmentation is not None:
            self.schema.segmentation.check(codes, segments, counts)

    def for_segments(self, segmentation: Segmentation | None) -> "Calibration":
        """With its tables indexed by these columns and levels. Others are dropped; new ones add nothing."""
        if segmentation == self.schema.segmentation:
            return self
        sources = sources_of(segmentation or Segmentation(()), self.schema.segmentation or Segmentation(()))

        def moved(part: Calibration) -> Calibration:
            schema, sets = replace(part.schema, segmentation=segmentation), part.sets
            return replace(
                part, schema=schema, map=moved_map(part.map, sources), sets=sets and moved_sets(sets, sources)
            )

        whole = replace(self, schema=replace(self.schema, segmentation=segmentation))
        return whole.with_parts([moved(part) for part in self.parts])

    def pruned(self) -> "Calibration":
        """Without the segment columns that neither the map nor the sets use."""
        if (known := self.schema.segmentation) is None:
            return self
        used = corrected_columns(self.map)
        if self.sets is not None and self.sets.segment_thresholds:
            used |= {index for index, column in enumerate(known.columns) if column.n_levels}
        return self.for_segments(known.keeping(used))

    def without_segments(self) -> "Calibration":
        """With the overall map and thresholds. A guarantee for the corrected probabilities is refused."""
        if self.schema.segmentation is None:
            return self
        parts = []
        for part in self.parts:
            if corrected_columns(part.map):
                if part.sets is not None or (part.rule is not None and part.rule.guarantee is not None):
                    what = "rule's guarantee" if part.sets is None else "sets' coverage"
                    raise InputError(
                        f"The {what} holds for the probabilities that each row's segments correct, and not "
                        "for those of the overall map. Pass segments=, or fit again without them."
                    )
                # What the rule was seen to do no longer applies.
                text = "The rule chooses the class with the least expected cost, under the overall map."
                rule = part.rule and replace(part.rule.at_other_base_rate(), explanation=text)
                part = replace(part, rule=rule)
            parts.append(part)
        return self.with_parts(parts).for_segments(self.schema.segmentation.keeping(()))

    def choose(self, proba: Array) -> Array:
        """Each row's class by position: the rule's choice, or the most probable. Many labels: booleans."""
        if self.labels:
            return np.column_stack([part.choose(own) == 1 for part, own in self._by_label(proba)])
        return proba.argmax(axis=1) if self.rule is None else self.rule.decision.choose(proba)

    def accepts(self, proba: Array) -> Array:
        """Whether each of `choose`'s choices stands."""
        if self.labels:
            return np.column_stack([part.accepts(own) for part, own in self._by_label(proba)])
        return np.ones(len(proba), dtype=bool) if self.rule is None else self.rule.decision.accepts(proba)

    def _by_label(self, proba: Array) -> list[tuple["Calibration", Array]]:
        return [
            (part, np.column_stack([1 - own, own])) for part, own in zip(self.labels, proba.T, strict=True)
        ]

    def population_given(self, fitted_base_rate: BaseRate | None) -> Population:
        """``population``, or where none was recorded, that of the shares which the caller gives."""
        if fitted_base_rate is None:
            if self.population is None:
                raise InputError(
                    "This calibrator does not record the class shares of the rows that it was fitted on. "
                    "Give them as fitted_base_rate=."
                )
            return self.population
        known = None if self.population is None else self.population.fitted
        given = read_base_rate(fitted_base_rate, self.schema, known, "fitted_base_rate")
        if known is None:
            if not given.all():
                raise InputError("fitted_base_rate needs a share above 0 for every class.")
            return Population(given)
        if not np.allclose(given, known, rtol=0.05, atol=1e-3):
            raise InputError(
                f"This calibrator records its fitted class shares, {np.round(known, 4).tolist()}, and "
                "fitted_base_rate differs from them. Leave it out."
            )
        return self.population_given(None)

    def with_base_rate(self, base_rate: BaseRate, fitted_base_rate: BaseRate | None = None) -> "Calibration":
        """For other class shares, without refitting. Sets keep their coverage; a guarantee is refused."""
        if self.labels:
            names = self.schema.classes.tolist()
            rates, fitted = read_label_rates(base_rate, names), [None] * len(names)
            if fitted_base_rate is not None:
                fitted = read_label_rates(fitted_base_rate, names, "fitted_base_rate")  # type: ignore[assignment]
            each = zip(self.labels, rates, fitted, strict=True)
            return self.with_parts([p if new is None else p.with_base_rate(new, old) for p, new, old in each])
        rule, sets, notes = self.rule and self.rule.at_other_base_rate(), self.sets, list[str]()
        population = self.population_given(fitted_base_rate)
        shares = read_base_rate(base_rate, self.schema, population.in_use)
        if sets is not None:
            sets, notes = sets.at_base_rate(shares, self.map, self.schema.classes)
        moved = with_bias(self.map, log_ratio(shares, population.in_use))
        changed = replace(
            self, map=moved, population=replace(population, stated=shares), rule=rule, sets=sets
        )
        return changed.noting(*notes)

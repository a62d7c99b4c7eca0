"""The stages for many labels: curves, then segments, base rates and an update, each pooled over labels."""

from dataclasses import replace
from typing import cast

import numpy as np

from smartcal.calibration import Calibration, FitSummary, Population
from smartcal.deadline import NO_DEADLINE
from smartcal.inputs import (
    LEAST_LEVEL_ROWS,
    TINY,
    Array,
    LabelScores,
    Sample,
    Schema,
    as_evidence,
    listing,
    subsample,
)
from smartcal.maps import FittedMap, log_ratio, with_bias
from smartcal.metrics.arrays import row_log_loss
from smartcal.tuning._base_rate import weighted_for
from smartcal.tuning._constraints import FitConstraints, has_segments
from smartcal.tuning._correction import Uncorrected, corrected
from smartcal.tuning._folds import is_clear
from smartcal.tuning._label_curves import Tally, fit_label_curves
from smartcal.tuning._stale_rate import sampled_counts
from smartcal.tuning._update import for_shares, shares_after_update

# The curves rest on all rows. The later stages draw this many cells, and for a label at least this many rows.
_MOST_CELLS, _LEAST_ROWS = 1_000_000, 2_000
# Groups whose rows are this much alike are worth a second fit.
_NOTABLE_INFLATION = 1.1


def fit_labels(
    sample: Sample,
    schema: Schema,
    rates: list[float | None],
    earlier: Calibration | None,
    constraints: FitConstraints,
) -> tuple[list[Calibration], list[str]]:
    """Each label's calibration, for its rate if one is given or inherited; and notes."""
    before: list[Calibration | None] = [None] * len(rates) if earlier is None else list(earlier.parts)
    stated = [
        np.array([1 - rate, rate]) if rate is not None else old and old.stated_shares
        for rate, old in zip(rates, before, strict=True)
    ]
    tallies, drawn, counts = _by_label(sample, constraints.seed)
    curves, optimism = fit_label_curves(tallies)
    if (inflation := _inflation(sample, curves)) > _NOTABLE_INFLATION:
        curves, optimism = fit_label_curves(tallies, inflation)
    optimism /= [max(tally.weight.sum(), TINY) for tally in tallies]
    curves, added = _corrected(curves, drawn, [None] * len(drawn), constraints, drift=False)

    # A label with no known row is placed by its scores alone.
    few = sample.take(slice(None, None, len(sample) // _LEAST_ROWS + 1))
    scored = [
        rows
        if len(rows)
        else Sample(cast(LabelScores, few.scores).of_label(j), np.zeros(len(few), int), few.weight)
        for j, rows in enumerate(drawn)
    ]
    populations = [shares_after_update(None, rows, curve) for rows, curve in zip(scored, curves, strict=True)]
    curves = [
        curve if shares is None else with_bias(curve, log_ratio(shares, population.fitted))
        for curve, shares, population in zip(curves, stated, populations, strict=True)
    ]
    is_fresh = np.ones(len(drawn), dtype=bool)
    if earlier is not None:
        starts = [for_shares(*each) for each in zip(earlier.parts, scored, stated, strict=True)]
        kept, kept_optimism = _corrected(starts, drawn, stated, constraints, drift=True)
        is_fresh = _clearly_better(curves, kept, optimism + added - kept_optimism, drawn, stated)
        for j in np.flatnonzero(~is_fresh):
            curves[j] = kept[j]
            if stated[j] is None:
                populations[j] = shares_after_update(earlier.parts[j].population, scored[j], kept[j])

    labels = []
    for j, rows in enumerate(drawn):
        inherits = rates[j] is None and stated[j] is not None
        sampled = sampled_counts(scored[j], before[j]) if inherits else counts[j]
        population: Population = replace(populations[j], stated=stated[j], sampled=sampled)
        if not len(rows):
            population = replace(population, rows=np.zeros(2))
        summary = replace(FitSummary.of(rows), sketch=None) if len(rows) >= LEAST_LEVEL_ROWS else None
        labels.append(Calibration(schema.of_one_label(), curves[j], summary, population))
    unseen = schema.classes[is_fresh & np.array([not tally.hits.any() for tally in tallies])]
    notes = [f"No row has the label {listing(unseen)}. Such a label's curve rests on the other labels."]
    notes *= bool(len(unseen))
    if earlier is not None and is_fresh.any():
        names = listing(schema.classes[is_fresh])
        notes.append(f"The new rows clearly call for other curves for {names}, so the earlier were not used.")
    return labels, notes


def _by_label(sample: Sample, seed: int) -> tuple[list[Tally], list[Sample], list[Array | None]]:
    """For each label: all its rows in bins, a draw of its known rows, and their `sampled_counts`."""
    scores, positions = cast(LabelScores, sample.scores), np.arange(len(sample))
    most = max(_MOST_CELLS // sample.n_classes, _LEAST_ROWS)
    tallies, drawn, counts = [], [], []
    for label in range(sample.n_classes):
        own, outcome = scores.of_label(label), np.ascontiguousarray(sample.y[:, label])
        tallies.append(Tally.of(own, outcome, sample.weight))
        rows = Sample(own, (outcome == 1).astype(np.intp), sample.weight * ~np.isnan(outcome), sample.groups)
        counts.append(sampled_counts(rows) if rows.weight.any() else None)
        rows = subsample(replace(rows, positions=positions), most, seed)
        drawn.append(rows.with_weight(as_evidence(rows.weight, rows.y)))
    return tallies, drawn, counts


def _tied(rows: Sample) -> Sample:
    """A label's draw, where a row that is in no group forms one with the same row's other labels."""
    return rows if rows.groups is not None else replace(rows, groups=rows.positions)


def _inflation(sample: Sample, curves: list[FittedMap]) -> float:
    """How many rows tell as much as an independent one, going by how alike each group's errors are."""
    if sample.groups is None:
        return 1.0
    together = apart = 0.0
    for label, curve in enumerate(curves):
        proba = curve.transform(cast(LabelScores, sample.scores).of_label(label))[:, 1]
        errors = np.nan_to_num(sample.y[:, label] - proba) * sample.weight
        together += float(np.sum(np.bincount(sample.groups, errors) ** 2))
        apart += float(errors @ errors)
    return together / max(apart, TINY)


def _corrected(
    curves: list[FittedMap],
    drawn: list[Sample],
    stated: list[Array | None],
    constraints: FitConstraints,
    *,
    drift: bool,
) -> tuple[list[FittedMap], float]:
    """`corrected` for the labels that have enough known rows. The others stay as they are."""
    if not drift and not has_segments(drawn[0]):
        return curves, 0.0
    known = [j for j, rows in enumerate(drawn) if len(np.unique(rows.units)) >= LEAST_LEVEL_ROWS]
    if not known:
        return curves, 0.0
    starts = [Uncorrected(curves[j], _tied(drawn[j]), stated[j]) for j in known]
    found, optimism = corrected(starts, constraints, NO_DEADLINE, drift=drift)
    by_label = dict(zip(known, found, strict=True))
    return [by_label.get(j, curve) for j, curve in enumerate(curves)], optimism


def _clearly_better(
    fresh: list[FittedMap],
    kept: list[FittedMap],
    optimism: Array,
    drawn: list[Sample],
    stated: list[Array | None],
) -> Array:
    """Which labels' fresh curves clearly beat the kept ones: each by itself, or else the rest together.

    ``optimism`` is how much more the rows favour each fresh curve's mean log loss than others would.
    """
    gains = {}
    for j, (rows, shares) in enumerate(zip(drawn, stated, strict=True)):
        if len(rows) and (shares is None or rows.class_weight.all()):
            rows = rows if shares is None else weighted_for(rows, shares)
            old, new = (row_log_loss(rows.y, each[j].transform(rows.scores)) for each in (kept, fresh))
            gains[j] = (old - new - optimism[j]) * rows.weight, _tied(rows).groups
    better = np.array([j in gains and is_clear(*gains[j]) for j in range(len(drawn))])
    rest = [j for j in gains if not better[j]]
    if rest and is_clear(*map(np.concatenate, zip(*(gains[j] for j in rest), strict=True))):
        better[rest] = True
    return better

"""Updates an earlier calibrator: it stays as it is unless the new rows speak against it."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from smartcal import maps
from smartcal.calibration import Calibration, Population, order_breaks
from smartcal.deadline import Deadline
from smartcal.errors import InputError
from smartcal.estimator import Estimator
from smartcal.inputs import Array, Sample, Scores
from smartcal.maps import FittedMap, log_ratio, matching_bias, with_bias
from smartcal.metrics.arrays import LOSSES, row_log_loss
from smartcal.serialisation import PathLike
from smartcal.stats import Design
from smartcal.tuning._averaging import averaged, can_average
from smartcal.tuning._base_rate import own_shares
from smartcal.tuning._constraints import FitConstraints, Preserve
from smartcal.tuning._correction import corrected_in_time
from smartcal.tuning._selection import Entry, Selection

StartFrom = Estimator | Calibration | PathLike | Mapping[str, Any]

# The mean probability of new rows has moved if it is this many standard errors from the earlier shares.
_MOVED_ERRORS = 3.0
# With fewer rows of a class, their mean probability is too unsteady to set the map's level.
_LEAST_CLASS_ROWS = 10
_ROUNDING = 1e-6
_ORDER_PROBES = 500


def updated(
    earlier: Calibration,
    fit_afresh: Callable[[], Selection],
    sample: Sample,
    constraints: FitConstraints,
    deadline: Deadline,
) -> tuple[Selection, bool]:
    """The updated map, and whether it is a fresh one that owes nothing to the earlier.

    It is one curve, or one of the two maps and never a blend, so the file does not grow with each update.
    """
    start, notes = _preserving(earlier, sample, constraints), list[str]()
    if can_average(sample, constraints):
        fresh = fit_afresh()
        fitted, entry = averaged(fresh, start, sample, constraints.metric)
    else:
        started = time.perf_counter()
        fitted, optimism, notes = corrected_in_time(start, sample, constraints, deadline.half(), drift=True)
        fitted = _at_stated_rate(fitted, sample, constraints, has_changed=fitted is not start)
        seconds, fresh = time.perf_counter() - started, fit_afresh()
        rows = fresh.held_out_rows
        proba = fitted.transform(rows.scores)
        beaten = fresh.folds.clearly_gains(row_log_loss(rows.y, proba) + optimism - fresh.held_out_losses())
        loss = LOSSES[constraints.metric](rows.y, proba, rows.weight)
        entry = Entry("start_from", {}, loss, float(not beaten), seconds)
    if not entry.weight:
        note = "The new rows clearly call for another map, so the earlier calibrator was not used."
        return replace(fresh.joined_by(entry, fresh.fitted), notes=[*fresh.notes, note]), True
    # The search's notes are about the fresh map, so they hold only where it leads.
    return replace(fresh.joined_by(entry, fitted), notes=fresh.notes if entry.weight < 0.5 else notes), False


def _at_stated_rate(
    fitted: FittedMap, sample: Sample, constraints: FitConstraints, *, has_changed: bool
) -> FittedMap:
    """A map of two classes, shifted so that its mean probability is the stated base rate.

    A stated rate takes the chance in the class counts out of the comparison, so the rows show a gap in the
    level that is too small for the correction to find. An unchanged map moves only if that gap is clear.
    """
    if (stated := constraints.stated) is None or sample.n_classes > 2 or constraints.preserve == "prediction":
        return fitted
    rows = sample.present()
    if np.bincount(rows.y, rows.counts, 2).min() < _LEAST_CLASS_ROWS:
        return fitted
    own = own_shares(rows)
    proba = with_bias(fitted, log_ratio(own, stated)).transform(rows.scores)
    design, second = Design.of(rows), proba[:, 1]
    class_means = np.bincount(rows.y, design.share * second) / own
    error = design.error(second - class_means[rows.y])
    if not has_changed and abs(design.share @ second - own[1]) <= _MOVED_ERRORS * error + _ROUNDING:
        return fitted
    return with_bias(fitted, matching_bias(proba, rows.as_evidence().weight, own))


def for_shares(earlier: Calibration, sample: Sample, stated: Array | None) -> FittedMap:
    """The earlier map, moved to the stated class shares."""
    if stated is None:
        return earlier.map
    if earlier.population is not None:
        return with_bias(earlier.map, log_ratio(stated, earlier.population.in_use))
    # The file does not say which shares it is for, so the rows show how far it is from their own.
    own = own_shares(sample)
    to_own = matching_bias(earlier.map.transform(sample.scores), sample.weight, own)
    return with_bias(earlier.map, to_own + log_ratio(stated, own))


def metric_of(earlier: Calibration | None) -> str:
    """The loss that the earlier fit minimised, or the default if there was no such fit."""
    metric = None if earlier is None else earlier.record.about.get("metric")
    return metric if isinstance(metric, str) and metric in LOSSES else "log_loss"


def preserved_by(earlier: Calibration, sample: Sample) -> Preserve:
    """What the earlier fit was asked to preserve, unless a later change of its base rate undid that."""
    asked = earlier.record.about.get("preserve")
    if isinstance(earlier.map, maps.KeepTop) or (asked == "prediction" and earlier.map.kind == "identity"):
        return "prediction"
    return "ranking" if asked == "ranking" and _keeps_order(earlier, earlier.map, sample) else "auto"


def _preserving(earlier: Calibration, sample: Sample, constraints: FitConstraints) -> FittedMap:
    """The earlier map, for the stated class shares and keeping what ``preserve`` asks for."""
    if isinstance(earlier.map, maps.KeepTop):
        earlier = replace(earlier, map=earlier.map.inner)
    fitted = for_shares(earlier, sample, constraints.stated)
    if constraints.preserve == "ranking" and not _keeps_order(earlier, fitted, sample):
        raise InputError(
            'start_from does not keep the order of the scores, so no update can meet preserve="ranking". '
            "Pass preserve=None, or fit without start_from."
        )
    return maps.KeepTop(fitted) if constraints.preserve == "prediction" else fitted


def _keeps_order(earlier: Calibration, fitted: FittedMap, sample: Sample) -> bool:
    if sample.n_classes == 2:
        return not order_breaks(earlier)
    made_up = Scores.softmax(np.random.default_rng(0).normal(0, 2, (sample.n_classes, _ORDER_PROBES)))
    for scores in (sample.scores, made_up):
        in_raw_order = np.take_along_axis(fitted.transform(scores), scores.proba.argsort(axis=1), axis=1)
        if np.diff(in_raw_order).min() < -1e-12:
            return False
    return True


def expected_population(fitted: FittedMap, sample: Sample, earlier: Population | None = None) -> Population:
    """The class shares that a map is for, where a few labels would tell them poorly.

    The map's own mean on the rows is steadier, and any earlier shares more so unless that mean has moved.
    """
    proba, share = fitted.transform(sample.scores), sample.weight / sample.total_weight
    mean, squared = share @ proba, sample.squared_weight / sample.total_weight**2
    error = np.sqrt(squared @ (proba - mean) ** 2)
    totals, squares = (np.bincount(sample.y, w, sample.n_classes) for w in (share, squared))
    rows = np.divide(totals**2, squares, out=np.zeros_like(totals), where=totals > 0)
    if earlier is not None and (np.abs(mean - earlier.fitted) <= _MOVED_ERRORS * error).all():
        return replace(earlier, rows=rows)
    return Population(mean, rows=rows)

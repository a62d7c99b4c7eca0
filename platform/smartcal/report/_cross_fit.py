"""Fits a copy of a calibrator, with all of its own selection, once for each fold left out."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit

from smartcal.assessment import Bins, Outcomes, binned_names, losses_by_row
from smartcal.calibration import Calibration
from smartcal.deadline import Deadline
from smartcal.errors import InputError, SmartCalWarning
from smartcal.estimator import Estimator, Goals
from smartcal.inputs import (
    Array,
    Sample,
    Schema,
    as_array,
    binned,
    in_folds,
    later_folds,
    read_sample,
    subsample,
    take_rows,
)
from smartcal.report._held_out import (
    HeldOut,
    baseline_of,
    ends_of,
    keeps_top_class,
    pieces_for_sets,
    sets_of,
    stated_shares,
    within_limit,
)
from smartcal.stats import effective_rows
from smartcal.tuning import SmartCalClassifier, classifier_fold

_PROBE_CELLS = 100_000
# The part of a time limit that goes to the folds. The intervals take the rest.
_FITTING_SHARE = 0.8
# With time, this latest share of the rows is judged, and its spread is taken over this many periods.
_LATER_SHARE, _PERIODS = 0.6, 8


class _Fold(NamedTuple):
    """One fit, and its predictions for the rows that it left out."""

    rows: Array
    calibration: Calibration
    calibrated: Array
    baseline: Array | None
    sets: Array | None
    keeps_top: bool
    ends: Array | None
    #: The fit whose predictions ``baseline`` holds, if it is not the calibration's own baseline.
    rival: Calibration | None = None


@dataclass
class CrossFit:
    """One run of nested folds. ``notes`` gathers what limited it."""

    n_folds: int
    seed: int
    deadline: Deadline
    on_fold: Callable[[int, int], None] | None
    #: The caller's own fit, if there is one. A clone lacks a base rate that came from ``with_base_rate``.
    fitted: Calibration | None
    notes: list[str]
    #: After a run of the classic map: the same rows, with the default calibrator's predictions as ``before``.
    against_default: HeldOut | None = None

    def of_estimator(self, estimator: Estimator, sample: Sample, schema: Schema) -> HeldOut:
        goals = estimator.goals()
        sample, notes = within_limit(
            binned(sample.present()), self.deadline.left, self.seed, evenly=bool(goals.sets or goals.rule)
        )
        self.notes += notes
        judged, origin, fold_of = self._in_folds(sample)
        if goals.sets is not None:
            judged, rows = pieces_for_sets(judged)
            origin, fold_of = origin[rows], fold_of[rows]
        folds, paired = [], []
        for train, test, deadline in self._splits(judged, fold_of):
            if judged.counts is None:
                fitted = judged.take(train)
            else:
                # The parts of a cell are joined again, so a fold's fit costs no more than the whole's.
                fitted = sample.part(np.bincount(origin[train], judged.counts[train], len(sample))).present()
            own_goals = None
            try:
                calibration = clone(estimator).calibrate(fitted, schema, deadline)
            except InputError:
                if goals.sets is None:
                    raise
                # A fold can have too few groups for sets though all the rows have enough. Any other error
                # comes again.
                calibration = clone(estimator).calibrate(fitted, schema, deadline, own_goals := Goals())
                self.notes.append("A fold is too small to fit sets on, so their coverage is not shown.")
            folds.append(self._fold(calibration, test, judged.take(test)))
            if calibration.coefficients is not None and estimator.earlier() is None:
                unset = {name: None for name in estimator.get_params() if name.endswith("calibrators")}
                default = clone(estimator).set_params(**unset).calibrate(fitted, schema, deadline, own_goals)
                other = self._fold(default, test, judged.take(test))
                paired.append(folds[-1]._replace(baseline=other.calibrated, rival=other.calibration))
        if paired:
            self.against_default = self._joined(paired, judged, schema, own_levels=True)
        return self._joined(folds, judged, schema, own_levels=True)

    def of_classifier(
        self, classifier: SmartCalClassifier, X: Any, y: Any, columns: dict[str, Any]
    ) -> HeldOut:
        """Each fold trains the classifier too, so the raw scores are out of fold as well."""
        if isinstance(classifier.cv, PredefinedSplit) or hasattr(classifier.cv, "__iter__"):
            raise InputError(
                "cv lists fixed rows, which a fold of the data does not have. Pass a number or a splitter, "
                "or use measure_gain on rows that the classifier has not seen."
            )
        classes = np.unique(as_array(y, "y"))
        blank = np.full((len(y), len(classes)), 1 / len(classes))
        sample, schema = read_sample(blank, y, classes=classes, **columns)
        (sample, _, fold_of), width = self._in_folds(sample), self.n_folds + 1
        # A classifier can say nothing of a class that it never met, so a class in one fold only stays in all.
        spread = np.bincount(np.unique(sample.y * width + fold_of + 1) // width)
        lone = spread[sample.y] == 1
        if n_lone := int(sample.row_counts @ lone):
            self.notes.append(f"{n_lone:,} rows belong to classes too small to hold out, and are not judged.")
        given, folds, raw = np.asarray(sample.positions), [], np.zeros((len(sample), len(classes)))
        for train, test, deadline in self._splits(sample, np.where(lone | (sample.weight == 0), -1, fold_of)):
            own = {
                name: take_rows(columns[name], given[train])
                for name in ("sample_weight", "groups", "segments")
            }
            if sample.counts is not None:
                own["counts"] = sample.counts[train]
            if sample.time is not None and np.ptp(sample.time[train]):
                own["time"] = sample.time[train]
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", SmartCalWarning)  # they would describe a fold
                rows = take_rows(X, given[train]), take_rows(y, given[train]), take_rows(X, given[test])
                calibration, raw[test] = classifier_fold(classifier, *rows, deadline, **own)
            scores = calibration.schema.read_scores(raw[test], take_rows(columns["segments"], given[test]))
            folds.append(self._fold(calibration, test, sample.take(test).with_scores(scores)))
        read = folds[0].calibration.schema
        raw[~raw.any(axis=1)] = 1 / len(classes)
        sample = sample.with_scores(read.read_scores(raw).with_segments(sample.scores.segments))
        return self._joined(folds, sample, replace(read, segmentation=schema.segmentation), own_levels=False)

    def _in_folds(self, sample: Sample) -> tuple[Sample, Array, Array]:
        """The rows, with any counts shared among the folds; the row that each came from; and its fold."""
        every = np.arange(len(sample))
        if sample.time is not None:
            return sample, every, later_folds(sample, self.n_folds, _LATER_SHARE)
        split, folds = in_folds(replace(sample, positions=every), self.n_folds, self.seed)
        origin = np.asarray(split.positions)
        return replace(split, positions=take_rows(sample.positions, origin)), origin, folds

    def _splits(self, sample: Sample, fold_of: Array) -> Iterator[tuple[Array, Array, Deadline]]:
        """Each fold's rows to fit and to judge, and its part of the time left. Two folds are always given."""
        numbers, in_order = np.unique(fold_of[fold_of >= 0]), sample.time is not None
        if in_order:
            # The latest matter most, should the time run out.
            numbers = numbers[::-1]
        if len(numbers) < 2 - in_order:
            raise InputError("Estimating the gain needs at least two rows, in at least two groups.")
        self.n_folds, fitting, last = len(numbers), self.deadline.share(_FITTING_SHARE), 0.0
        for done, number in enumerate(numbers):
            if done >= 2 and last >= self.deadline.left:
                self.notes.append(f"The time limit left room for {done} of {len(numbers)} folds.")
                return
            started, left_out = time.perf_counter(), fold_of == number
            yield (
                np.flatnonzero(fold_of < number if in_order else ~left_out),
                np.flatnonzero(left_out),
                fitting.share(1 / (len(numbers) - done)),
            )
            last = time.perf_counter() - started
            if self.on_fold is not None:
                self.on_fold(done + 1, len(numbers))

    def _fold(self, calibration: Calibration, rows: Array, own: Sample) -> _Fold:
        scores = own.scores
        if self.fitted is not None:
            parts = [
                part
                if shares is None or np.array_equal(shares, np.asarray(part.stated_shares))
                else part.with_base_rate(shares)
                for part, shares in zip(calibration.parts, stated_shares(self.fitted), strict=True)
            ]
            calibration = calibration.with_parts(parts)
        predictions = (
            calibration.map.transform(scores),
            baseline_of(calibration, scores),
            sets_of(calibration, own),
        )
        return _Fold(
            rows, calibration, *predictions, keeps_top_class(calibration, scores), ends_of(calibration, own)
        )

    def _joined(self, folds: list[_Fold], sample: Sample, schema: Schema, *, own_levels: bool) -> HeldOut:
        """The folds' rows in their given order. Without ``own_levels`` each fit numbered its own segments."""
        rows = np.concatenate([fold.rows for fold in folds])
        order, stated = np.argsort(rows), stated_shares(folds[0].calibration)
        sample = sample.take(rows[order])
        raw = Outcomes.of(sample, schema).at_base_rate(stated)
        calibrated = np.concatenate([fold.calibrated for fold in folds])[order]
        baselines = [fold.baseline for fold in folds if fold.baseline is not None]
        baseline = np.concatenate(baselines)[order] if baselines else None
        if sample.time is None:
            probe = subsample(sample, max(200, _PROBE_CELLS // sample.n_classes), self.seed)
            scores = probe.scores if own_levels else probe.scores.with_segments(None)
            probed = [fold.calibration.map.transform(scores) for fold in folds]
            against = [
                fold.rival.map.transform(scores) if fold.rival else baseline_of(fold.calibration, scores)
                for fold in folds
            ]
            error = self._fit_error(Outcomes.of(probe, schema).at_base_rate(stated), probed, against, raw)
        else:
            error = _period_error(
                raw if baseline is None else raw.with_probabilities(baseline),
                calibrated,
                later_folds(sample, _PERIODS, 1.0) + 1,
            )
        ends = [fold.ends for fold in folds if fold.ends is not None]
        sets = [fold.sets for fold in folds if fold.sets is not None]
        return HeldOut.of(
            raw,
            calibrated,
            baseline,
            np.repeat(np.arange(len(folds)), [len(fold.rows) for fold in folds])[order],
            np.concatenate(sets)[order] if len(sets) == len(folds) else None,
            np.concatenate(ends)[order] if ends else None,
            keeps_top=all(fold.keeps_top for fold in folds),
            fit_error=error,
            later=sample.time is not None,
        )

    def _fit_error(
        self, probe: Outcomes, probed: list[Array], baselines: list[Array | None], whole: Outcomes
    ) -> dict[str, float]:
        """What the held-out rows' own spread cannot show: each fold's rows helped to fit the others' maps.

        The fold fits are a delete-a-group jackknife of the fit on all rows, so their disagreement on the
        same rows measures it.
        """
        sides, jackknife = (
            [probe.with_probabilities(each) for each in probed],
            (self.n_folds - 1) ** 2 / self.n_folds,
        )
        errors, losses = {}, [losses_by_row(side) for side in sides]
        for own, baseline in zip(losses, baselines, strict=True):
            # A baseline is fitted on the same rows, so much of the error is common to both sides.
            if baseline is not None:
                own |= {k: own[k] - v for k, v in losses_by_row(probe.with_probabilities(baseline)).items()}
        n_rows = effective_rows(whole.design.share, whole.design.counts)
        for name in losses[0]:
            variance = jackknife * np.var([each[name] for each in losses], axis=0, ddof=1)
            errors[name] = float(np.sqrt(probe.design.share @ variance / n_rows))
        for name in binned_names(probe):
            bins = Bins.of(name, probe.with_probabilities(np.mean(probed, axis=0)))
            variance = jackknife * np.var([bins.totals(bins.stated(side.proba)) for side in sides], 0, ddof=1)
            errors[name] = float(np.sqrt(2 / np.pi * variance).sum())
        return errors


def _period_error(raw: Outcomes, calibrated: Array, periods: Array) -> dict[str, float]:
    """By how much more the change differs between periods than the rows' own spread explains."""
    before, after = losses_by_row(raw), losses_by_row(raw.with_probabilities(calibrated))
    by_period, errors = replace(raw.design, groups=periods[raw.origin], copied_groups=False), {}
    for name in before:
        change = after[name] - before[name]
        wide, narrow = (design.error(change - design.share @ change) for design in (by_period, raw.design))
        errors[name] = math.sqrt(max(wide**2 - narrow**2, 0))
    return errors

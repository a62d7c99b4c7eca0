"""Fits a copy of a calibrator, with all of its own selection, once for each fold left out."""

import inspect
import math
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import PredefinedSplit

from smartcal.deadline import Deadline
from smartcal.errors import InputError, SmartCalWarning
from smartcal.inputs import (
    Array,
    Sample,
    Scores,
    as_array,
    assign_folds,
    at_base_rate,
    draw_rows,
    read_groups,
    read_sample,
    read_weight,
    subsample,
)
from smartcal.metrics.arrays import effective_rows
from smartcal.report._bootstrap import bin_cells, ece_terms
from smartcal.report._given import (
    Given,
    Read,
    inner_calibrator,
    is_multi_label,
    read_rows,
    refuse_segments,
    unwrapped,
    with_segments,
)
from smartcal.report._held_out import ROW_LOSSES, HeldOut, keeps_near_ties
from smartcal.tuning import SmartCalClassifier

_PROBE_CELLS = 100_000
# What one second of a time limit is given to work on, and the least that is worth judging.
_ROWS_A_SECOND, _CELLS_A_SECOND, _LEAST_ROWS = 20_000, 100_000, 2_000
# The part of a time limit that goes to the folds. The intervals take the rest.
_FITTING_SHARE = 0.8
_SAMPLED = "To meet the time limit, the evidence rests on {:,} of {:,} rows."


@dataclass(frozen=True)
class Plan:
    n_folds: int
    seed: int
    on_fold: Callable[[int, int], None] | None
    time_limit: float
    started: float


@dataclass(frozen=True, eq=False)
class _Fold:
    """One fit's predictions for the rows that it left out."""

    read: Read
    predict: Callable[[Scores], Array]
    sets: Array | None = None
    base_rate: Array | None = None


def time_limit_of(calibrator: Any) -> float:
    """The calibrator's own limit, or that of the one inside it."""
    limits = [limit for limit in _time_limits(calibrator).values() if limit is not None]
    return min(limits, default=math.inf)


def _time_limits(calibrator: Any) -> dict[str, float | None]:
    params = calibrator.get_params() if hasattr(calibrator, "get_params") else {}
    return {name: params[name] for name in ("time_limit", "calibrator__time_limit") if name in params}


def within_limit(read: Read, time_limit: float, seed: int, *, evenly: bool) -> tuple[Read, list[str]]:
    """As many of the rows as the limit allows, and a note if that is not all. Sets need them ``evenly``."""
    rate = min(_ROWS_A_SECOND, _CELLS_A_SECOND / read.sample.n_classes)
    n_given, n_rows = len(read.sample), max(time_limit * rate, _LEAST_ROWS)
    if n_given <= n_rows:
        return read, []
    if evenly:
        part = read.take(np.sort(np.random.default_rng(seed).choice(n_given, int(n_rows), replace=False)))
    else:
        part = read.sampled(int(n_rows), seed)
    return part, [_SAMPLED.format(len(part.sample), n_given)]


def _label_rows_within_limit(given: Given, plan: Plan) -> tuple[Given, list[str]]:
    """`within_limit` for multi-label rows, each of which counts for its rarest label."""
    labels = as_array(given.y, "y")
    n_rows = max(plan.time_limit * _CELLS_A_SECOND * len(labels) / labels.size, _LEAST_ROWS)
    if len(labels) <= n_rows or labels.ndim != 2:
        return given, []
    marked = pd.DataFrame(labels).eq(1).to_numpy(dtype=bool, na_value=False)
    marked = marked[:, np.argsort(marked.sum(axis=0))]
    rarest = np.where(marked.any(axis=1), marked.argmax(axis=1) + 1, 0)
    rows, weight = draw_rows(rarest, read_weight(given.sample_weight, len(labels)), int(n_rows), plan.seed)
    return replace(given.take(rows), sample_weight=weight), [_SAMPLED.format(len(rows), len(labels))]


def read_for_fit(calibrator: Any, given: Given) -> Read | None:
    """The rows as ``fit`` reads them. None where only a fitted copy can say what the scores are."""
    if is_multi_label(calibrator):
        refuse_segments(given)
        return None
    if isinstance(calibrator, SmartCalClassifier):
        return None
    if not hasattr(calibrator, "input_kind"):
        raise InputError(
            f"A {type(calibrator).__name__} cannot be fitted in folds. Pass a SmartCal or a calibrator, "
            "or use measure_gain on rows that it has not seen."
        )
    inner = getattr(calibrator, "calibrator", None)
    if isinstance(inner, FrozenEstimator):
        return read_rows(inner_calibrator(inner.estimator), given)
    with warnings.catch_warnings():
        if hasattr(calibrator, "calibration_"):  # its own fit has given the warnings
            warnings.simplefilter("ignore", SmartCalWarning)
        if hasattr(calibrator, "fit_sample"):
            sample, schema = calibrator.read_sample(given.scores, given.y, **given.keywords)
            return with_segments(sample, schema, given)
        # Prediction sets and decision rules may take these two from the calibrator inside them.
        kinds = (getattr(inner, "input_kind", "probabilities"), calibrator.input_kind)
        sample, schema = read_sample(
            given.scores,
            given.y,
            **given.keywords,
            input_kind=kinds[0] if kinds[1] == "probabilities" else kinds[1],
            classes=getattr(inner, "classes", None) if calibrator.classes is None else calibrator.classes,
        )
    return with_segments(sample, schema, given)


def predict_out_of_fold(calibrator: Any, read: Read | None, given: Given, plan: Plan) -> HeldOut:
    """``read`` is `read_for_fit`'s. The rows come back weighted to any base rate that the fits were for."""
    notes: list[str] = []
    if read is None:
        if is_multi_label(calibrator):
            given, notes = _label_rows_within_limit(given, plan)
        fold_of = _folds_of_given(calibrator, given, plan, notes)
    else:
        even = bool(calibrator.goals().sets or calibrator.goals().rule)
        read, notes = within_limit(read.present(), plan.time_limit, plan.seed, evenly=even)
        fold_of = assign_folds(read.sample, plan.n_folds, plan.seed)
    numbers = np.unique(fold_of[fold_of >= 0])
    if len(numbers) < 2:
        raise InputError("Estimating the gain needs at least two rows, in at least two groups.")
    folds, base_rate = (
        [],
        getattr(calibrator, "base_rate_", None) if hasattr(calibrator, "calibration_") else None,
    )
    for number, model in zip(numbers, _copies(calibrator, len(numbers), plan), strict=False):
        train, test = np.flatnonzero(fold_of != number), np.flatnonzero(fold_of == number)
        with warnings.catch_warnings():
            # They would describe a fold, not the user's data.
            warnings.simplefilter("ignore", SmartCalWarning)
            if read is None:
                folds.append(_fit_on_given(model, given, train, test))
            else:
                folds.append(_fit_on_read(model, read.take(train), read.take(test), given, base_rate))
        if plan.on_fold is not None:
            plan.on_fold(len(folds), len(numbers))
    if len(folds) < len(numbers):
        notes.append(f"The time limit left room for {len(folds)} of {len(numbers)} folds.")
    return _joined(folds, len(numbers), given, plan.seed).noting(*notes).in_population(folds[0].base_rate)


def _copies(calibrator: Any, n_folds: int, plan: Plan) -> Iterator[Any]:
    """An unfitted copy for each fold, with its part of the time that is left. Two are always given."""
    deadline, last = plan.started + _FITTING_SHARE * plan.time_limit, 0.0
    for done in range(n_folds):
        now = time.perf_counter()
        if done >= 2 and now + last > plan.started + plan.time_limit:
            return
        model = clone(calibrator)
        if deadline < math.inf:
            seconds = max(deadline - now, 0.0) / (n_folds - done)
            model.set_params(**dict.fromkeys(_time_limits(model), seconds))
        yield model
        last = time.perf_counter() - now


def _fit_on_read(model: Any, train: Read, test: Read, given: Given, base_rate: Array | None) -> _Fold:
    """``base_rate`` is the original's, which a clone lacks if it came from ``with_base_rate``."""
    schema = train.schema

    def at_stated_rate(fitted: Any) -> Any:
        return (
            fitted if base_rate is None or fitted.base_rate_ is not None else fitted.with_base_rate(base_rate)
        )

    if hasattr(model, "fit_sample") and model.goals().sets is None:
        model = at_stated_rate(
            model.holding(model.calibrate(train.sample, schema, Deadline.after(model.seconds_allowed())))
        )
        return _Fold(test, model.calibration_.map.transform, base_rate=model.base_rate_)

    def inputs(scores: Scores) -> Array:
        return scores.log_proba if schema.input_kind == "logits" else scores.proba

    def own_segments(scores: Scores) -> dict[str, Array]:
        """The levels as text, which a fit takes for categories. Missing ones stay missing."""
        takes_them = "segments" in inspect.signature(model.fit).parameters
        if scores.segments is None or not takes_them:
            return {}
        return {"segments": np.where(scores.segments < 0, "", np.char.add("_", scores.segments.astype(str)))}

    def predict(scores: Scores) -> Array:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SmartCalWarning)
            return model.predict_proba(inputs(scores), **own_segments(scores))

    rows, left_out = train.sample, test.sample.scores
    weight = None if given.sample_weight is None and not np.ptp(rows.weight) else rows.weight
    model.set_params(classes=schema.classes.tolist()).fit(
        inputs(rows.scores), schema.classes[rows.y], weight, rows.groups, **own_segments(rows.scores)
    )
    model, sets = at_stated_rate(model), None
    if hasattr(model, "predict_sets"):
        sets = model.predict_sets(inputs(left_out), row_ids=test.positions, **own_segments(left_out))
    return _Fold(test, predict, sets, getattr(model, "base_rate_", None))


def _folds_of_given(calibrator: Any, given: Given, plan: Plan, notes: list[str]) -> Array:
    """Each row's fold, or -1 if it is never held out."""
    y = as_array(given.y, "y")
    if is_multi_label(calibrator):
        codes: Array = np.zeros(len(y), dtype=np.intp)
    elif isinstance(calibrator.cv, PredefinedSplit) or hasattr(calibrator.cv, "__iter__"):
        raise InputError(
            "cv lists fixed rows, which a fold of the data does not have. Pass a number or a splitter, or "
            "use measure_gain on rows that the classifier has not seen."
        )
    else:
        codes = np.asarray(read_groups(given.y, len(y)))
    weight, groups = read_weight(given.sample_weight, len(y)), read_groups(given.groups, len(y))
    blank = Scores(np.broadcast_to(0.0, (len(y), 1)))
    fold_of = assign_folds(Sample(blank, codes, weight, groups), plan.n_folds, plan.seed)
    # A classifier can say nothing of a class that it never met, so a class in one fold only stays in all.
    spread = np.bincount(np.unique(codes * plan.n_folds + fold_of) // plan.n_folds)
    if (lone := spread[codes] == 1).any():
        notes.append(f"{lone.sum():,} rows belong to classes too small to hold out, and are not judged.")
    return np.where(lone | (weight == 0), -1, fold_of)


def _fit_on_given(model: Any, given: Given, train: Array, test: Array) -> _Fold:
    rows = given.take(train)
    fitted, left_out = unwrapped(model.fit(rows.scores, rows.y, **rows.keywords), given.take(test))
    read = read_rows(fitted, left_out)
    # The groups' codes must mean the same in every fold.
    groups = read_groups(given.groups, len(train) + len(test))
    positions = test[read.positions]
    units = groups[positions] if groups is not None else positions if read.multi_label else None
    read = replace(read, sample=replace(read.sample, groups=units), positions=positions)
    if read.multi_label:
        return _Fold(read, fitted.calibration_.map.transform)
    held_out = read.sample.scores

    def predict(scores: Scores) -> Array:
        """Each fit numbers its segments in its own way, so other rows get the overall map."""
        return fitted.calibration_.map.transform(scores if scores is held_out else scores.with_segments(None))

    return _Fold(read, predict, base_rate=fitted.base_rate_)


def _joined(folds: list[_Fold], n_folds: int, given: Given, seed: int) -> HeldOut:
    """The folds' rows, in the order in which they were given."""
    first, parts = folds[0].read, [fold.read.sample for fold in folds]
    order = np.argsort(np.concatenate([fold.read.positions for fold in folds]), kind="stable")

    def joined(arrays: list[Any]) -> Any:
        return None if arrays[0] is None else np.concatenate(arrays)[order]

    scores = Scores(
        joined([part.scores.proba for part in parts]),
        joined([part.scores.log_proba for part in parts]),
        floor=first.sample.scores.floor,
        from_logits=first.sample.scores.from_logits,
        segments=joined([part.scores.segments for part in parts]),
    )
    sample = Sample(
        scores, *(joined([getattr(p, name) for p in parts]) for name in ("y", "weight", "groups"))
    )
    read = replace(first, sample=sample, positions=joined([fold.read.positions for fold in folds]))
    if not read.multi_label and any(fold.read.segmentation != first.segmentation for fold in folds):
        bare = replace(first.schema, segmentation=None)
        read = replace(with_segments(sample, bare, given.take(read.positions)), positions=read.positions)
    weighted = sample if folds[0].base_rate is None else at_base_rate(sample, folds[0].base_rate)
    probe = subsample(weighted, max(200, _PROBE_CELLS // sample.n_classes), seed)
    probed = [fold.predict(probe.scores) for fold in folds]
    return HeldOut(
        read,
        joined([fold.predict(fold.read.sample.scores) for fold in folds]),
        joined([np.full(len(part), number) for number, part in enumerate(parts)]),
        joined([fold.sets for fold in folds]),
        keeps_top=all(keeps_near_ties(fold.predict, scores) for fold in folds),
        fit_spread=_fit_spread(probe, probed, n_folds, effective_rows(weighted.weight)),
    )


def _fit_spread(probe: Sample, probed: list[Array], n_folds: int, n_rows: float) -> dict[str, float]:
    """What resampling held-out rows cannot see: each fold's rows helped to fit the other folds' maps.

    The fold fits are a delete-a-group jackknife of the fit on all rows, so their disagreement on the
    same rows measures it.
    """
    spread, jackknife = {}, (n_folds - 1) ** 2 / n_folds
    for name, row_loss in ROW_LOSSES.items():
        variance = jackknife * np.var([row_loss(probe.y, proba) for proba in probed], axis=0, ddof=1)
        spread[name] = np.sqrt(np.average(variance, weights=probe.weight) / n_rows)
    for name in ("ece", "confidence_ece"):
        cells = bin_cells(ece_terms(name, probe.y, np.mean(probed, axis=0))[0], probe.weight)
        share = probe.weight / probe.weight.sum() / len(cells)
        stated = [(ece_terms(name, probe.y, proba)[0] * share).ravel() for proba in probed]
        by_cell = np.array([np.bincount(cells.ravel(), values) for values in stated])
        spread[name] = np.sqrt(jackknife * by_cell.var(axis=0, ddof=1)).sum() * np.sqrt(2 / np.pi)
    return spread

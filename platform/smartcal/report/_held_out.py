"""Predictions for rows that took no part in fitting or selecting the calibrator that made them."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from smartcal.errors import InputError, SmartCalWarning
from smartcal.inputs import Array, Sample, Schema, assign_folds, read_sample, subsample
from smartcal.metrics.arrays import row_brier, row_log_loss
from smartcal.report._bootstrap import bin_cells, ece_terms

ROW_LOSSES = {"log_loss": row_log_loss, "brier": row_brier}

_PROBE_CELLS = 100_000


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Labelled rows with their calibrated probabilities and any sets. ``folds`` says which fit made each."""

    sample: Sample
    classes: Array
    calibrated: Array
    folds: Array
    sets: Array | None = None
    #: Per metric: the standard deviation that comes from which rows the calibrator happened to be fitted on.
    fit_spread: dict[str, float] = field(default_factory=dict)


def fitted_schema(calibrator: Any) -> Schema:
    if hasattr(calibrator, "schema_"):
        return calibrator.schema_
    if hasattr(calibrator, "input_kind"):
        raise InputError(
            "The calibrator is not fitted. Fit it first; only estimate_gain takes an unfitted one."
        )
    raise InputError(
        f"Expected a fitted calibrator, or what smartcal.load returns; got a {type(calibrator).__name__}."
    )


def predict_new_rows(calibrator: Any, scores: Any, y: Any, sample_weight: Any, groups: Any) -> HeldOut:
    schema = fitted_schema(calibrator)
    sample = schema.read_sample(scores, y, sample_weight=sample_weight, groups=groups)
    rows = np.flatnonzero(sample.weight > 0)
    sets = _sets(calibrator, scores, np.arange(len(sample)))
    calibrated = calibrator.predict_proba(scores)[rows]
    folds = np.zeros(len(rows), dtype=np.intp)
    return HeldOut(sample.take(rows), schema.classes, calibrated, folds, None if sets is None else sets[rows])


def predict_out_of_fold(
    calibrator: Any,
    scores: Any,
    y: Any,
    sample_weight: Any,
    groups: Any,
    n_folds: int,
    seed: int,
    on_fold: Callable[[int, int], None] | None,
) -> HeldOut:
    """Fit a copy of ``calibrator``, with all of its own selection, once for each fold left out."""
    if not hasattr(calibrator, "input_kind"):
        raise InputError(
            f"A {type(calibrator).__name__} cannot be fitted in folds. Pass a SmartCal or a calibrator, "
            "or use measure_gain on rows that it has not seen."
        )
    sample, schema = _read_as_fit_would(calibrator, scores, y, sample_weight=sample_weight, groups=groups)
    sample = sample.take(sample.weight > 0)
    folds = np.unique(assign_folds(sample, n_folds, seed), return_inverse=True)[1]
    n_folds = int(folds.max()) + 1
    if n_folds < 2:
        raise InputError("Estimating the gain needs at least two rows, in at least two groups.")

    def inputs(part: Sample) -> Array:
        return part.scores.log_proba if schema.input_kind == "logits" else part.scores.proba

    calibrated = np.empty(sample.scores.proba.shape)
    sets = np.zeros(calibrated.shape, dtype=bool) if hasattr(calibrator, "predict_sets") else None
    probe = subsample(sample, max(200, _PROBE_CELLS // sample.n_classes), seed)
    probed = []
    for fold in range(n_folds):
        rows, train = np.flatnonzero(folds == fold), sample.take(folds != fold)
        model = clone(calibrator).set_params(classes=schema.classes.tolist())
        with warnings.catch_warnings():
            # They would describe a fold, not the user's data.
            warnings.simplefilter("ignore", SmartCalWarning)
            weight = None if sample_weight is None else train.weight
            model.fit(inputs(train), schema.classes[train.y], sample_weight=weight, groups=train.groups)
        left_out = inputs(sample.take(rows))
        calibrated[rows] = model.predict_proba(left_out)
        if sets is not None:
            sets[rows] = _sets(model, left_out, rows)
        probed.append(model.predict_proba(inputs(probe)))
        if on_fold is not None:
            on_fold(fold + 1, n_folds)
    spread = _fit_spread(probe, probed, effective_rows(sample.weight))
    return HeldOut(sample, schema.classes, calibrated, folds, sets, spread)


def _read_as_fit_would(calibrator: Any, scores: Any, y: Any, **columns: Any) -> tuple[Sample, Schema]:
    """A ConformalClassifier may take ``input_kind`` and ``classes`` from the calibrator inside it."""
    inner = getattr(calibrator, "calibrator", None)
    if isinstance(inner, FrozenEstimator):
        schema = fitted_schema(inner.estimator)
        return schema.read_sample(scores, y, **columns), schema
    kind = "logits" if getattr(inner, "input_kind", None) == "logits" else calibrator.input_kind
    classes = getattr(inner, "classes", None) if calibrator.classes is None else calibrator.classes
    # One that has been fitted has given its warnings.
    warn = not hasattr(calibrator, "schema_")
    return read_sample(scores, y, input_kind=kind, classes=classes, warn=warn, **columns)


def effective_rows(weight: Array) -> float:
    """How many rows of equal weight would tell as much (Kish)."""
    return float(1 / np.sum((weight / weight.sum()) ** 2)) if weight.any() else 0.0


def _fit_spread(probe: Sample, probed: list[Array], n_rows: float) -> dict[str, float]:
    """What resampling held-out rows cannot see: each fold's rows helped to fit the other folds' maps.

    The fold fits are a delete-a-group jackknife of the fit on all rows, so their disagreement on the
    same rows measures it.
    """
    spread, jackknife = {}, len(probed) - 1
    for name, row_loss in ROW_LOSSES.items():
        variance = jackknife * np.var([row_loss(probe.y, proba) for proba in probed], axis=0)
        spread[name] = np.sqrt(np.average(variance, weights=probe.weight) / n_rows)
    for name in ("ece", "confidence_ece"):
        cells = bin_cells(ece_terms(name, probe.y, np.mean(probed, axis=0))[0], probe.weight)
        share = probe.weight / probe.weight.sum() / len(cells)
        stated = [(ece_terms(name, probe.y, proba)[0] * share).ravel() for proba in probed]
        by_cell = np.array([np.bincount(cells.ravel(), values) for values in stated])
        spread[name] = np.sqrt(jackknife * by_cell.var(axis=0)).sum() * np.sqrt(2 / np.pi)
    return spread


def _sets(calibrator: Any, scores: Any, row_ids: Array) -> Any:
    return calibrator.predict_sets(scores, row_ids=row_ids) if hasattr(calibrator, "predict_sets") else None

"""Reads and fits a `ConformalClassifier`'s ``calibrator``, which maps the scores before sets are formed."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from smartcal.calibrators import (
    FitSummary,
    FittedMap,
    MapEstimator,
    Population,
    list_calibrators,
    log_ratio,
    make_calibrator,
    maps,
    with_bias,
)
from smartcal.conformal._auto import choose, fit_size_matched
from smartcal.conformal._cpac import CPAC, fit_cpac, tune_cpac
from smartcal.conformal._scores import SetRule
from smartcal.doubts import DoubtWarning
from smartcal.errors import InputError, SmartCalWarning
from smartcal.inputs import Array, Sample, Schema, at_base_rate, check_choice
from smartcal.tuning import SmartCal

CalibratorArgument: TypeAlias = str | CPAC | MapEstimator | FrozenEstimator | None

_TRAINED = {"cpac": CPAC(), "ps_full": CPAC(loss="cross_entropy")}


class Calibration(NamedTuple):
    """A fitted map, the rule that goes with it, and what a calibrator records of its fit."""

    map: FittedMap
    rule: SetRule
    about: dict[str, Any]
    summary: FitSummary | None = None
    population: Population | None = None
    estimator: MapEstimator | None = None


def read_calibrator_argument(calibrator: CalibratorArgument, rule: SetRule) -> Any:
    """None, "auto", "size_matched", a `CPAC`, an unfitted estimator or a frozen one."""
    if isinstance(calibrator, str):
        check_choice("calibrator", calibrator, ["auto", "size_matched", *_TRAINED, *list_calibrators()])
        if calibrator == "size_matched" and rule.method != "aps":
            raise InputError(f'calibrator="size_matched" needs method="aps"; got {rule.method!r}.')
        if calibrator in list_calibrators():
            return make_calibrator(calibrator)
        return _TRAINED.get(calibrator, calibrator)
    if calibrator is None or isinstance(calibrator, CPAC):
        return calibrator
    frozen = isinstance(calibrator, FrozenEstimator)
    estimator = calibrator.estimator if isinstance(calibrator, FrozenEstimator) else calibrator
    if not isinstance(estimator, MapEstimator):
        raise InputError(
            "calibrator must be None, a name, or an instance of a calibrator, SmartCal or CPAC; "
            f"got {estimator!r}."
        )
    if hasattr(estimator, "map_") != frozen:
        raise InputError(
            f"The calibrator is {'frozen but not' if frozen else 'already'} fitted. One fitted on other rows "
            "than these goes in as sklearn.frozen.FrozenEstimator(calibrator); an unfitted one, as it is."
        )
    return calibrator


def fit_calibration(
    calibrator: Any,
    sample: Sample,
    schema: Schema,
    rule: SetRule,
    objective: str,
    base_rate: Array | None,
    seed: int,
) -> Calibration:
    """Fit what `read_calibrator_argument` returned, for ``base_rate`` if one is stated."""
    if isinstance(calibrator, FrozenEstimator | MapEstimator):
        frozen = isinstance(calibrator, FrozenEstimator)
        fitted = calibrator.estimator if frozen else _fit_estimator(calibrator, sample, schema, base_rate)
        if base_rate is not None and not isinstance(calibrator, SmartCal):
            fitted = fitted.with_base_rate(base_rate)
        return Calibration(fitted.map_, rule, fitted.about_, fitted.summary_, fitted.population_, fitted)
    if base_rate is None:
        found = _fit_for_sets(calibrator, sample, rule, objective, seed)
    else:
        # These choose by the sets, so they must see the rows as the population of use would give them.
        first = maps.Identity() if calibrator is None else make_calibrator("temperature").fit_map(sample)
        shift = with_bias(first, log_ratio(base_rate, Population.of(sample, first).in_use))
        shifted = at_base_rate(sample.with_scores(shift.apply(sample.scores)), base_rate).present()
        found = _fit_for_sets(calibrator, shifted, rule, objective, seed)
        found = found._replace(map=maps.Chain([shift, found.map]))
    return found._replace(
        summary=FitSummary.of(sample), population=Population.of(sample, found.map, base_rate)
    )


def _fit_for_sets(calibrator: Any, sample: Sample, rule: SetRule, objective: str, seed: int) -> Calibration:
    if calibrator is None:
        return Calibration(maps.Identity(), rule, {"calibrator": "identity"})
    if isinstance(calibrator, CPAC):
        tuned = tune_cpac(calibrator, sample, rule, objective, seed)
        fitted, params = fit_cpac(calibrator, sample, rule, seed, tuned)
        about = {"calibrator": "cpac" if calibrator.loss == "size" else "ps_full", "params": params}
        return Calibration(fitted, rule, about)
    if calibrator == "auto":
        fitted, rule, records = choose(sample, rule, objective, seed)
        about = {name: records[0][name] for name in ("calibrator", "params")}
        return Calibration(fitted, rule, {**about, "objective": objective, "candidates": records})
    fitted, match = fit_size_matched(sample, rule, seed)
    return Calibration(
        fitted, replace(rule, match=match), {"calibrator": "size_matched" if match else "temperature"}
    )


def _fit_estimator(calibrator: Any, sample: Sample, schema: Schema, base_rate: Array | None) -> MapEstimator:
    estimator = clone(calibrator).set_params(input_kind=schema.input_kind, classes=schema.classes)
    if isinstance(estimator, SmartCal):
        if base_rate is not None:
            estimator.set_params(base_rate=base_rate)
        for note in estimator.fit_sample(sample, schema).notes_:
            warnings.warn(note, SmartCalWarning, stacklevel=4)
    else:
        scores = sample.scores.log_proba if schema.input_kind == "logits" else sample.scores.proba
        with warnings.catch_warnings(action="ignore", category=DoubtWarning):  # raised for all rows instead
            estimator.fit(scores, schema.classes[sample.y], groups=sample.groups)
    estimator.schema_ = schema  # which has the names of the columns too
    return estimator

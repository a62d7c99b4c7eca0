"""The many things that a `ConformalClassifier`'s ``calibrator`` may be, read and fitted."""

from dataclasses import replace
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from smartcal.calibrators import FittedMap, MapEstimator, list_calibrators, make_calibrator, maps
from smartcal.conformal._auto import choose
from smartcal.conformal._cpac import CPAC, CpacTraining, tune_cpac
from smartcal.conformal._matching import fit_size_match
from smartcal.conformal._scores import SetRule
from smartcal.errors import InputError
from smartcal.inputs import Sample, Schema, check_choice

_TRAINED = {"cpac": CPAC(), "ps_full": CPAC(loss="cross_entropy")}


class Front(NamedTuple):
    map: FittedMap
    rule: SetRule
    about: dict[str, Any]
    estimator: MapEstimator | None = None


def read_front(calibrator: Any, rule: SetRule) -> Any:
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
    estimator = calibrator.estimator if frozen else calibrator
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


def fit_front(
    calibrator: Any, sample: Sample, schema: Schema, rule: SetRule, objective: str, seed: int
) -> Front:
    """Fit what `read_front` returned."""
    if calibrator is None:
        return Front(maps.Identity(), rule, {"calibrator": "identity"})
    if isinstance(calibrator, FrozenEstimator):
        return Front(calibrator.map_, rule, calibrator.about_, calibrator.estimator)
    if isinstance(calibrator, CPAC):
        pair = tune_cpac(calibrator, sample, rule, objective, seed)
        about = {"calibrator": "cpac" if calibrator.loss == "size" else "ps_full", "params": pair}
        return Front(CpacTraining(calibrator, sample, rule, seed).run(**pair), rule, about)
    if calibrator == "auto":
        fitted, rule, records = choose(sample, rule, objective, seed)
        about = {name: records[0][name] for name in ("calibrator", "params")}
        return Front(fitted, rule, {**about, "objective": objective, "candidates": records})
    if calibrator == "size_matched":
        fitted = make_calibrator("temperature").fit_map(sample)
        match = fit_size_match(fitted.transform(sample.scores), sample.y, rule.alpha)
        return Front(fitted, replace(rule, match=match), {"calibrator": "size_matched"})
    estimator = clone(calibrator).set_params(input_kind=schema.input_kind, classes=schema.classes)
    scores = sample.scores.log_proba if schema.input_kind == "logits" else sample.scores.proba
    estimator.fit(scores, schema.classes[sample.y], groups=sample.groups)
    estimator.schema_ = schema  # which has the names of the columns too
    return Front(estimator.map_, rule, estimator.about_, estimator)

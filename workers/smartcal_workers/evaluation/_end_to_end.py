"""Runs SmartCal and its baselines on one task's stored predictions."""

import warnings
from dataclasses import dataclass, replace
from importlib.util import find_spec

import numpy as np
import optuna

from smartcal.calibrators import Calibrator, Setting, list_calibrators
from smartcal.grid import TaskScores
from smartcal.inputs import Array, Sample
from smartcal.maps import FittedMap
from smartcal.meta import MetaModel, shortlist
from smartcal.metrics.arrays import LOSSES
from smartcal.tuning import FitConstraints, Folds, SearchPlan, search_folds, shortlist_length, tune

METRICS = ("ece", "log_loss")
PAPER_METHODS = (
    "SmartCal (10)",
    "SmartCal (30)",
    "random search (10)",
    "random search (30)",
    "temperature",
    "beta",
)
PORTFOLIO = "fixed portfolio (10)"


@dataclass(frozen=True)
class Contestants:
    model: MetaModel
    portfolio: MetaModel
    #: For each metric, the setting with the least mean regret on the knowledge tasks.
    best_single: dict[str, Setting]


class _RememberingFolds(Folds):
    """Methods often try the same setting, and get the same maps for it."""

    _known: dict[tuple[Setting, int], FittedMap] | None = None

    def fit_fold(self, calibrator: Calibrator, index: int) -> FittedMap:
        self._known = self._known or {}
        key = Setting.of(calibrator.name, **calibrator.checked_params()), index
        if key not in self._known:
            self._known[key] = super().fit_fold(calibrator, index)
        return self._known[key]


def _plans(sample: Sample, metric: str, contestants: Contestants) -> dict[str, SearchPlan]:
    def guided(model: MetaModel, budget: int) -> SearchPlan:
        return SearchPlan(budget, shortlist(sample, metric, shortlist_length(budget), None, model))

    pool = [
        name
        for name in list_calibrators()
        if name != "identity" and Setting.of(name).suits(sample.total_weight, sample.n_classes)
    ]
    blind = SearchPlan(10, [], names=pool)
    random = replace(blind, sampler=lambda seed: optuna.samplers.RandomSampler(seed=seed))
    return {
        **{f"SmartCal ({budget})": guided(contestants.model, budget) for budget in (5, 10, 30)},
        "random search (10)": random,
        "random search (30)": replace(random, budget=30),
        "Optuna, no meta-model (10)": blind,
        PORTFOLIO: guided(contestants.portfolio, 10),
    }


def run_task(task: TaskScores, seed: int, contestants: Contestants) -> dict[str, dict[str, float]]:
    """Each metric's test loss for each method. All searches share the pool, folds, metric and blending."""
    sample, test = task.samples
    folds = search_folds(sample, seed, _RememberingFolds)
    peer = _probmetrics(sample, test)
    results = {}
    for metric in METRICS:
        plans = _plans(sample, metric, contestants)
        fitted: dict[str, FittedMap] = {
            name: tune(sample, folds, plan, FitConstraints(metric, seed)).fitted
            for name, plan in plans.items()
        }
        single = {name: Setting.of(name) for name in ("temperature", "beta")}
        single["best single setting"] = contestants.best_single[metric]
        fitted |= {name: setting.make().fit_map(sample) for name, setting in single.items()}
        outputs = {name: one.transform(test.scores) for name, one in fitted.items()} | peer
        results[metric] = {
            name: LOSSES[metric](test.y, proba, test.weight) for name, proba in outputs.items()
        }
    return results


def _probmetrics(sample: Sample, test: Sample) -> dict[str, Array]:
    if not (find_spec("probmetrics") and find_spec("numba")):
        return {}
    from probmetrics.calibrators import get_calibrator

    # It takes the number of classes from the labels, and cannot fit without two of them.
    if np.count_nonzero(sample.class_weight) < min(3, sample.n_classes):
        return {"probmetrics logistic": test.scores.proba}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        fitted = get_calibrator("logistic").fit(np.ascontiguousarray(sample.scores.proba), sample.y)
        return {
            "probmetrics logistic": np.asarray(
                fitted.predict_proba(np.ascontiguousarray(test.scores.proba)), float
            )
        }

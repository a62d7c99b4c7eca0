"""Scores candidates' sets on held-out rows, and picks the best that gives up nothing else."""

import numpy as np

from smartcal.conformal._targets import size_errors
from smartcal.guarantees import POOLED_ROWS, SetRule, chance_of_truth, fresh_keys
from smartcal.inputs import Array
from smartcal.metrics.arrays import sets_stay_useful

OBJECTIVES = ("uniform_cp_ece", "cp_ece", "set_size")


def held_out_metrics(rule: SetRule, proba: Array, y: Array, weight: Array, seed: int) -> dict[str, float]:
    """The objectives, accuracy and coverage, with a threshold set on these same rows."""
    rows, n_classes = proba.shape
    sets = rule.own_sets(proba, y, fresh_keys(np.random.default_rng(seed), rows), weight)
    sizes, correct = sets.sum(axis=1), chance_of_truth(y, sets, proba)
    standard, uniform = size_errors(
        sizes, correct, n_classes, min_rows=POOLED_ROWS, weight=weight / weight.mean()
    )
    return {
        "uniform_cp_ece": float(uniform.min()),
        "cp_ece": float(standard.min()),
        "set_size": float(np.average(sizes, weights=weight)),
        "accuracy": float(np.average(correct, weights=weight)),
        "coverage": float(np.average(sets[np.arange(rows), y], weights=weight)),
    }


def is_eligible(result: dict[str, float], baseline: dict[str, float]) -> bool:
    return sets_stay_useful(
        result["set_size"], result["accuracy"], baseline["set_size"], baseline["accuracy"]
    )


def rank_candidates(results: list[dict[str, float]], baseline: dict[str, float], objective: str) -> list[int]:
    """Positions from the best eligible result to the worst, then those of the others."""
    losses = [result[objective] if is_eligible(result, baseline) else np.inf for result in results]
    return np.argsort(losses, kind="stable").tolist()

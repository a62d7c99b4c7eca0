"""What the benchmarks of prediction sets measure, and how they print it."""

import numpy as np
import pandas as pd

from smartcal.conformal import ConformalClassifier, coverage, cp_ece, mean_size, sampled_accuracy
from smartcal.guarantees._draws import fresh_keys

STANDARD, UNIFORM, POOLED = "Std CP-ECE", "Uni CP-ECE", "Uni, pooled"


def measures(y: np.ndarray, sets: np.ndarray, proba: np.ndarray) -> dict[str, float]:
    classes = range(sets.shape[1])
    return {
        STANDARD: 100 * cp_ece(y, sets, proba, classes=classes),
        UNIFORM: 100 * cp_ece(y, sets, proba, uniform=True, classes=classes),
        POOLED: 100 * cp_ece(y, sets, proba, uniform=True, min_rows=20, classes=classes),
        "Accuracy": 100 * sampled_accuracy(y, sets, proba, classes=classes),
        "Coverage": 100 * coverage(y, sets, classes=classes),
        "Size": mean_size(sets),
    }


def sets_at_equal_coverage(fitted: ConformalClassifier, y: np.ndarray, proba: np.ndarray) -> np.ndarray:
    """The threshold is set on the test labels to cover 90%, unless the top label alone does more."""
    scores = fitted.calibration_.sets.rule.scored(
        proba, fresh_keys(np.random.default_rng(0), len(y))
    ).by_label()
    scores[np.arange(len(y)), scores.argmax(axis=1)] = np.inf
    return scores >= np.quantile(scores[np.arange(len(y)), y], fitted.alpha, method="lower")


def markdown(table: pd.DataFrame) -> str:
    lines = [table.columns, ["---"] * table.shape[1], *table.astype(str).to_numpy()]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def mean_and_spread(records: pd.DataFrame) -> str:
    grouped = records.groupby(list(records.columns[:2]), sort=False)
    return markdown(grouped.agg(lambda values: f"{values.mean():.2f} ({values.std():.2f})").reset_index())

"""Tests and intervals. Tasks of one family share rows, so a family is the unit of every one."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from smartcal.inputs import Array


def by_family(values: Array, families: Array) -> Array:
    return pd.DataFrame(values).groupby(families).mean().to_numpy().reshape(-1, *values.shape[1:])


def wilcoxon_greater(ours: Array, theirs: Array) -> float:
    """The one-sided signed-rank p-value."""
    return (
        1.0
        if np.allclose(ours, theirs)
        else float(stats.wilcoxon(ours, theirs, alternative="greater").pvalue)
    )


def mean_interval(values: Array) -> tuple[float, float, float]:
    """The mean, and its 95% percentile bootstrap interval."""
    means = np.random.default_rng(0).choice(values, (10_000, len(values))).mean(axis=1)
    low, high = np.quantile(means, [0.025, 0.975])
    return float(values.mean()), float(low), float(high)


@dataclass(frozen=True)
class Ranking:
    mean_ranks: pd.Series
    friedman_p: float
    #: Mean ranks further apart than this differ at the 5% level, by Nemenyi's test.
    critical_difference: float


def rank_methods(losses: pd.DataFrame) -> Ranking:
    """From one row a family and one column a method."""
    n, k = losses.shape
    critical = stats.studentized_range.ppf(0.95, k, np.inf) * np.sqrt(k * (k + 1) / (12 * n))
    p_value = stats.friedmanchisquare(*losses.to_numpy().T).pvalue
    return Ranking(losses.rank(axis=1).mean().sort_values(), float(p_value), float(critical))

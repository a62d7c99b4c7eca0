"""The four set metrics that a build records for each evaluation, computed without forming the sets."""

from functools import lru_cache

import numpy as np

from smartcal.conformal._targets import size_errors
from smartcal.guarantees import (
    POOLED_ROWS,
    adaptive_scores,
    break_ties,
    fresh_keys,
    threshold_of,
    tie_breakers,
    uniforms,
)
from smartcal.inputs import Array

ALPHA = 0.1


def aps_metrics(
    cv_proba: Array, cv_y: Array, test_proba: Array, test_y: Array, seed: int = 0
) -> dict[str, dict[str, float]]:
    """Coverage, mean size and both CP-ECEs of randomised APS at alpha = 0.1, in the form to select on.

    CP-ECE is for top-1 accuracy and the power target with tau fitted, sizes under 20 rows pooled.
    Arguments are not checked.

    Parameters
    ----------
    cv_proba, test_proba : ndarray of shape (n, K)
        Float64 probabilities: out of fold, which set the threshold, and on test rows.
    cv_y, test_y : ndarray of shape (n,)
        Column numbers.
    seed : int, default=0
        Calls with one seed share their draws, so differences between calibrators are not luck.

    Returns
    -------
    dict
        Under "cv" and under "test", the keys ``coverage``, ``set_size``, ``cp_ece`` and ``uniform_cp_ece``.

    Examples
    --------
    >>> proba, y = np.array([[0.7, 0.2, 0.1]] * 5), np.zeros(5, dtype=int)
    >>> aps_metrics(proba, y, proba, y)["test"]["set_size"]  # too few rows to exclude a label
    3.0
    """
    proba, y = np.concatenate([cv_proba, test_proba]), np.concatenate([cv_y, test_y])
    n_classes, n_cv = proba.shape[1], len(cv_y)
    factors, draws, row_starts, ones = _shared_draws(seed, *proba.shape)
    masses = break_ties(proba, factors)
    # A product with ones counts along short rows several times faster than sum(axis=1).
    below = ((masses < masses.take(row_starts + y)[:, None]) @ ones).astype(np.intp)
    masses.sort(axis=1)
    scores = adaptive_scores(masses, draws)
    threshold = threshold_of(scores.take(row_starts[:n_cv] + below[:n_cv]), ALPHA)
    sizes = np.maximum((scores >= threshold) @ ones, 1).astype(np.intp)
    ranks = n_classes - below
    return {
        "cv": _summary(sizes[:n_cv], ranks[:n_cv], n_classes),
        "test": _summary(sizes[n_cv:], ranks[n_cv:], n_classes),
    }


def _summary(sizes: Array, ranks: Array, n_classes: int) -> dict[str, float]:
    standard, uniform = size_errors(sizes, ranks == 1, n_classes, min_rows=POOLED_ROWS)
    return {
        "coverage": int(np.count_nonzero(ranks <= sizes)) / len(sizes),
        "set_size": int(sizes.sum()) / len(sizes),
        "cp_ece": float(standard.min()),
        "uniform_cp_ece": float(uniform.min()),
    }


@lru_cache(maxsize=1)
def _shared_draws(seed: int, rows: int, n_classes: int) -> tuple[Array, Array, Array, Array]:
    keys = fresh_keys(np.random.default_rng(seed), rows)
    ones = np.ones(n_classes, dtype=np.float32)
    return tie_breakers(keys, n_classes), uniforms(keys), n_classes * np.arange(rows), ones

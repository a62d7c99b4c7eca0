"""Compares priors by the test loss of fits on few rows."""

import numpy as np

from smartcal.calibrators import FitContext
from smartcal.calibrators.learned import Learned, Prior
from smartcal.inputs import Sample
from smartcal.maps import FittedMap
from smartcal.meta._results import REGRET_OFFSET
from smartcal.meta.prior._episodes import PastTask, draw_tasks
from smartcal.metrics import arrays

#: Priors are compared where they matter most.
VALIDATION_ROWS = 50
_TEST_ROWS = 1_000


def fit_under(prior: Prior, rows: Sample) -> FittedMap:
    return Learned().fit_map(FitContext(rows, prior=prior))


def short_episodes(
    tasks: list[PastTask], count: int, rng: np.random.Generator
) -> list[tuple[Sample, Sample]]:
    """Calibration and test rows, as they are stored."""
    episodes = []
    for rows in draw_tasks(tasks, count, rng):
        order, n = rng.permutation(len(rows)), min(VALIDATION_ROWS, len(rows) // 2)
        episodes.append((rows.take(order[:n]), rows.take(order[n : n + _TEST_ROWS])))
    return episodes


def log_ratio(episodes: list[tuple[Sample, Sample]], priors: list[Prior], reference: Prior) -> list[float]:
    """For each prior, the mean log of its test loss over the reference's."""

    def mean_log_loss(prior: Prior) -> float:
        losses = [
            arrays.log_loss(test.y, fit_under(prior, rows).transform(test.scores), test.weight)
            for rows, test in episodes
        ]
        return float(np.log(np.add(losses, REGRET_OFFSET)).mean())

    baseline = mean_log_loss(reference)
    return [mean_log_loss(prior) - baseline for prior in priors]

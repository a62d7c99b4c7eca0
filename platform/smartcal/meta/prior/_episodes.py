"""Episodes: small calibration problems drawn from stored tasks, each with rows to test on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from smartcal.calibration import lead_logit
from smartcal.inputs import Array, Sample, Scores

_LEAST_ROWS = 20
_MOST_TEST_ROWS = 3_000
#: Training on more classes costs too much, so a task with more gives episodes on some of them.
MOST_CLASSES = 16
# The shares of episodes whose scores are distorted, whose commonest class is thinned, and whose scores are
# made right by drawing new labels. Stored tasks alone have too few of each.
_DISTORTED, _THINNED, _RELABELLED = 0.25, 0.1, 0.05


@dataclass(frozen=True, eq=False)
class PastTask:
    """A stored task's labelled rows, calibration and test together. ``weight`` is how often it is drawn."""

    rows: Sample
    family: str
    weight: float = 1.0


def draw_tasks(tasks: list[PastTask], count: int, rng: np.random.Generator) -> Iterator[Sample]:
    weights = np.array([task.weight for task in tasks])
    for index in rng.choice(len(tasks), count, p=weights / weights.sum()):
        yield tasks[index].rows


def calibration_rows(n_rows: int, most: int, rng: np.random.Generator) -> int:
    """Log-uniform, with small sizes twice as likely: there the prior matters."""
    largest = max(min(0.7 * n_rows, most if rng.random() < 0.7 else 200), _LEAST_ROWS)
    return min(round(math.exp(rng.uniform(math.log(_LEAST_ROWS), math.log(largest)))), n_rows - 1)


def two_class_rows(task: Sample, rng: np.random.Generator) -> tuple[Array, Array]:
    """Logits and outcomes in random order. More classes become one against the rest, or right or wrong."""
    rows = rng.permutation(len(task))[: 3 * _MOST_TEST_ROWS]
    if task.n_classes == 2:
        logit, y = lead_logit(task.scores)[rows], task.y[rows] == 1
    else:
        chosen = task.scores.proba.argmax(axis=1)[rows] if rng.random() < 0.6 else task.y[rows[0]]
        logit = task.scores.log_proba[rows, chosen] - task.scores.log_complement[rows, chosen]
        y = task.y[rows] == chosen
    chance = rng.random()
    if chance < _RELABELLED:
        return logit, rng.random(len(y)) < expit(logit)
    if chance < _RELABELLED + _THINNED:
        kept = (y == (rng.random() < 0.5)) | (rng.random(len(y)) < rng.uniform(0.1, 0.6))
        return (logit[kept], y[kept]) if kept.sum() > 4 * _LEAST_ROWS else (logit, y)
    if chance < _RELABELLED + _THINNED + _DISTORTED:
        distorted = logit * math.exp(rng.normal(0, 0.5)) + rng.normal(0, 0.8) * (rng.random() < 0.6)
        # Scores of exactly 0 or 1 stay so.
        return np.where(np.abs(logit) > 34, logit, distorted), y
    return logit, y


def few_class_rows(task: Sample, count: int, rng: np.random.Generator) -> Sample:
    """Up to ``count`` rows in random order, of at most `MOST_CLASSES` classes."""
    kept = np.arange(task.n_classes)
    if task.n_classes > MOST_CLASSES:
        kept = np.sort(rng.choice(task.n_classes, MOST_CLASSES, replace=False))
    rows = rng.permutation(np.flatnonzero(np.isin(task.y, kept)))[:count]
    logs, y = task.scores.log_proba[rows][:, kept].T, np.searchsorted(kept, task.y[rows])
    chance = rng.random()
    if chance < _DISTORTED:
        shift = rng.normal(0, 0.7, (len(kept), 1)) * (rng.random() < 0.5)
        logs = np.where(logs < -34, logs, logs * math.exp(rng.normal(0, 0.5)) + shift)
    elif chance < _DISTORTED + _RELABELLED:
        y = (logs + rng.gumbel(size=logs.shape)).argmax(axis=0)
    return Sample(Scores.softmax(np.array(logs, order="C")), y, np.ones(len(y)))

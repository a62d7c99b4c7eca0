"""Episodes: small calibration problems drawn from stored tasks, each with rows to test on.

Stored tasks alone have too few rare events, nearly separable classes and scores that are right already, so
some episodes are changed to have them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from smartcal.calibration import lead_logit
from smartcal.inputs import Array, Sample, Scores

_LEAST_ROWS = 20
_MOST_TEST_ROWS = 1_500
# The most classes of an episode, and each limit's chance. Many cost more, and a part of them is a new task.
_CLASS_LIMITS = {3: 0.07, 4: 0.07, 5: 0.04, 7: 0.04, 10: 0.08, 16: 0.55, 40: 0.15}
# The share of the episodes that is changed in each way.
_CHANGES = {"distorted": 0.17, "right": 0.03, "smooth": 0.09, "rare": 0.09, "separable": 0.02}
# The share of the rare episodes in which the scores follow the rate.
_FOLLOWING = 0.6
# Scores of exactly 0 or 1, whose logs are beyond this, stay so.
_CERTAIN = 34.0


@dataclass(frozen=True, eq=False)
class PastTask:
    """A stored task's labelled rows, calibration and test together. ``weight`` is how often it is drawn."""

    rows: Sample
    family: str
    weight: float = 1.0


class Rows(NamedTuple):
    """Rows of two classes. An outcome is its chance where that is known, which spares a test its noise."""

    logit: Array
    y: Array
    weight: Array


def draw_tasks(tasks: list[PastTask], count: int, rng: np.random.Generator) -> Iterator[Sample]:
    weights = np.array([task.weight for task in tasks])
    for index in rng.choice(len(tasks), count, p=weights / weights.sum()):
        yield tasks[index].rows


def _change(rng: np.random.Generator) -> str | None:
    chance = rng.random()
    return next((name for name, share in _CHANGES.items() if (chance := chance - share) < 0), None)


def _calibration_rows(n_rows: int, most: int, rng: np.random.Generator) -> int:
    """Log-uniform, with small sizes more likely: there the prior matters."""
    largest = max(min(0.7 * n_rows, most if rng.random() < 0.55 else 200), _LEAST_ROWS)
    return min(round(math.exp(rng.uniform(math.log(_LEAST_ROWS), math.log(largest)))), n_rows - 1)


def _as_two_classes(task: Sample, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Logits and outcomes in random order. More classes become one against the rest, or right or wrong."""
    rows, scores = rng.choice(len(task), min(count, len(task)), replace=False), task.scores
    if task.n_classes == 2:
        return lead_logit(scores)[rows], task.y[rows] == 1
    chosen = scores.proba[rows].argmax(axis=1) if rng.random() < 0.6 else task.y[rows[0]]
    return scores.log_proba[rows, chosen] - scores.log_complement[rows, chosen], task.y[rows] == chosen


def _moved(logs: Array, spread: float, shift: Array | float, rng: np.random.Generator) -> Array:
    return np.where(np.abs(logs) > _CERTAIN, logs, logs * math.exp(rng.normal(0, spread)) + shift)


def two_class_episode(task: Sample, most: int, rng: np.random.Generator) -> tuple[Rows, Rows]:
    """Up to ``most`` rows to calibrate on, and others to test on."""
    change = _change(rng)
    n = _calibration_rows(len(task), most, rng)
    if change == "separable":
        logits, chance = _separable(n + _MOST_TEST_ROWS, rng)
    elif change == "smooth":
        logits, chance = _smooth(n + _MOST_TEST_ROWS, rng)
    else:
        logits, chance = _as_two_classes(task, n + _MOST_TEST_ROWS, rng)
    if change == "rare" and min(chance.sum(), (~chance).sum()) >= _LEAST_ROWS:
        return _rare(logits, chance, n, rng)
    if change == "right":
        chance = expit(_moved(logits, 0.06, rng.normal(0, 0.08), rng))
    elif change == "distorted":
        logits = _moved(logits, 0.5, rng.normal(0, 0.8) * (rng.random() < 0.6), rng)
    ones = np.ones(len(logits))
    return Rows(logits[:n], rng.random(n) < chance[:n], ones[:n]), Rows(logits[n:], chance[n:], ones[n:])


def _separable(count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Scores of two normal classes far apart, as in verification, and each row's chance of the second."""
    apart, spread, rate = rng.uniform(2.5, 6.5), math.exp(rng.normal(0, 0.25)), expit(rng.normal(-1, 1.5))
    values = np.where(rng.random(count) < rate, rng.normal(apart, spread, count), rng.normal(size=count))
    ratio = (values**2 - ((values - apart) / spread) ** 2) / 2 - math.log(spread)
    scores = (values - apart / 2) * apart * math.exp(rng.normal(-0.4, 0.8)) + rng.normal(0, 1.5)
    return scores.clip(-_CERTAIN, _CERTAIN), expit(ratio + logit(rate))


def _smooth(count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Nearly right scores of a weak or a strong model, as forecasts have, and each row's true chance."""
    normal, middle = rng.normal(size=count), rng.normal(0, 2.2)
    skewed = normal + rng.normal(-0.06 * middle, 0.12) * (normal**2 - 1)
    spread = math.exp(
        rng.uniform(math.log(0.08), math.log(3.0)) if rng.random() < 0.4 else rng.normal(0.2, 0.5)
    )
    truth = middle + spread * skewed
    return middle + (truth - middle) * math.exp(rng.normal(0.03, 0.12)) + rng.normal(0, 0.15), expit(truth)


def _rare(logits: Array, y: Array, n: int, rng: np.random.Generator) -> tuple[Rows, Rows]:
    """With fewer of the rarer class. The scores follow that, or stay as after training on balanced rows."""
    logits, y = (-logits, ~y) if y.mean() > 0.5 else (logits, y)
    share = y.mean()
    rate = share * math.exp(-rng.uniform(0.3, max(math.log(share / 0.001), 0.5)))
    if rng.random() < _FOLLOWING:
        logits = _moved(logits, 0.0, logit(rate) - logit(share), rng)
    events, others = np.flatnonzero(y), np.flatnonzero(~y)
    n = min(n, int(0.7 * len(others)))
    hits = min(rng.binomial(n, rate), len(events) // 2)
    fitted, parts = np.append(events[:hits], others[: n - hits]), (events[hits:], others[n - hits :])
    test = np.concatenate(parts)
    weight = np.where(y[test], rate / len(parts[0]), (1 - rate) / len(parts[1]))
    return Rows(logits[fitted], y[fitted], np.ones(n)), Rows(logits[test], y[test], weight)


def few_class_rows(task: Sample, count: int, rng: np.random.Generator) -> Sample:
    """Up to ``count`` rows in random order, of all the classes or some."""
    most = rng.choice(list(_CLASS_LIMITS), p=list(_CLASS_LIMITS.values()))
    kept = np.sort(rng.permutation(task.n_classes)[:most])
    rows = rng.permutation(np.flatnonzero(np.isin(task.y, kept)))[:count]
    logs, y = task.scores.log_proba[rows][:, kept].T, np.searchsorted(kept, task.y[rows])
    change = _change(rng)
    if change == "distorted":
        logs = _moved(logs, 0.5, rng.normal(0, 0.7, (len(kept), 1)) * (rng.random() < 0.5), rng)
    elif change in ("right", "smooth"):
        y = (logs + rng.gumbel(size=logs.shape)).argmax(axis=0)
    if change == "smooth":
        # As from a large network: too sure, and at times fond of a class, but otherwise right.
        fondness = rng.normal(0, 0.5, (len(kept), 1)) * (rng.random() < 0.3)
        logs = _moved(logs * 1.2, 0.3, fondness, rng)
    return Sample(Scores.softmax(np.array(logs, order="C")), y, np.ones(len(y)))

"""Simulated scores with a known truth, for tests of prediction sets. Each returns (probabilities, labels)."""

import numpy as np
from scipy.special import softmax


def draw_labels(rng, truth):
    return (truth.cumsum(axis=1)[:, :-1] < rng.random((len(truth), 1))).sum(axis=1)


def smooth(rng, rows, n_classes=4):
    """Overconfident by a temperature of 1.5, with no ties."""
    logits = rng.normal(size=(rows, n_classes)) * rng.uniform(0.5, 3.5, (rows, 1))
    return softmax(1.5 * logits, axis=1), draw_labels(rng, softmax(logits, axis=1))


def binary(rng, rows):
    return smooth(rng, rows, 2)


def tree(rng, rows, n_classes=4):
    """Only 0 and 1, and right about 60% of the time."""
    y = rng.integers(n_classes, size=rows)
    wrong = (y + rng.integers(1, n_classes, size=rows)) % n_classes
    return np.eye(n_classes)[np.where(rng.random(rows) < 0.6, y, wrong)], y


def votes(rng, rows, n_classes=4):
    """Shares of five votes."""
    truth = rng.dirichlet(np.full(n_classes, 0.8), rows)
    return rng.multinomial(5, truth) / 5, draw_labels(rng, truth)


def rare_class(rng, rows):
    """The last of three classes has 2% of the rows, and seldom the highest score."""
    prior = np.array([0.49, 0.49, 0.02])
    y = rng.choice(3, size=rows, p=prior)
    return softmax(np.log(prior) + 1.5 * (rng.normal(size=(rows, 3)) + 1.5 * np.eye(3)[y]), axis=1), y

"""Simulated scores whose true probabilities are known."""

import numpy as np
from scipy.special import softmax


def draw_labels(truth, rng):
    return (rng.random((len(truth), 1)) > truth.cumsum(axis=1)[:, :-1]).sum(axis=1)


def distorted(n=300, k=3, temperature=2.0, seed=0, bias=0.0):
    """Scores that are too sure by this temperature, their labels, and the truth."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 1.5, (n, k))
    truth = softmax(logits, axis=1)
    return softmax(temperature * (logits + bias), axis=1), draw_labels(truth, rng), truth


def votes(n=300, k=3, neighbours=5, seed=0):
    """Shares of a few votes: ties and exact zeros."""
    _, y, truth = distorted(n, k, seed=seed)
    return np.random.default_rng(seed + 1).multinomial(neighbours, truth) / neighbours, y


def assert_probabilities(proba, shape):
    assert proba.shape == shape
    assert proba.dtype == np.float64
    assert np.isfinite(proba).all()
    assert proba.min() > 0
    np.testing.assert_allclose(proba.sum(axis=1), 1, atol=1e-12)

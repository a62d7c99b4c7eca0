"""Trains the prior's network for two classes."""

import numpy as np
import torch

from smartcal.calibrators.learned import Network, curve
from smartcal.inputs import Array, Sample
from smartcal.meta.prior._episodes import PastTask, draw_tasks, two_class_episode
from smartcal.meta.prior._networks import TOLERANCE, OnStep, Put, Test, Tested, optimise

_BATCH, _EPISODES_A_STEP = 128, 24


def _curve_episode(task: Sample, rng: np.random.Generator) -> Array:
    """(5, knots): the calibration rows' histogram, then the test rows' mass and hits."""
    parts = two_class_episode(task, curve.MOST_TRAINED_ROWS, rng)
    mirrored, knots = curve.orient(parts[0].logit, parts[0].weight)
    episode = [knots]
    for logit, y, weight in parts:
        below, part = curve.place(knots, -logit if mirrored else logit)
        for each in (weight, weight * (1.0 - y if mirrored else y)):
            upper = each * part
            episode.append(
                np.bincount(below, each - upper, len(knots)) + np.bincount(below + 1, upper, len(knots))
            )
    return np.array(episode, dtype=np.float32)


def _test_curves(episodes: Array, put: Put) -> tuple[torch.Tensor, Test]:
    """The meta-features of (5, B, knots) episodes, and their test."""
    terms, features = map(put, curve.describe(curve.Histogram(*episodes[:3])))
    knots, mass, hits, test_mass, test_hits = put(episodes)

    def mean(of_hits: torch.Tensor, of_misses: torch.Tensor) -> torch.Tensor:
        return (test_hits * of_hits + (test_mass - test_hits) * of_misses).sum(-1) / test_mass.sum(-1)

    def test(outputs: torch.Tensor) -> Tested:
        fitted = curve.Histogram(knots, mass, hits)
        proba = curve.posterior(torch, outputs, features, terms, fitted, TOLERANCE).proba.clip(1e-7, 1 - 1e-7)
        briers = (2 * mean((1 - p) ** 2, p**2) for p in (proba, torch.sigmoid(knots)))
        return Tested(mass.sum(-1), -mean(torch.log(proba), torch.log1p(-proba)), *briers)

    return features, test


def train_two_classes(
    tasks: list[PastTask], steps: int, rng: np.random.Generator, device: str, on_step: OnStep = lambda _: None
) -> Network:
    drawn = draw_tasks(tasks, _EPISODES_A_STEP * steps, rng)
    episodes = np.stack([_curve_episode(task, rng) for task in drawn], axis=1)

    def batch(put: Put) -> tuple[torch.Tensor, Test]:
        return _test_curves(episodes[:, rng.integers(episodes.shape[1], size=_BATCH)], put)

    features = curve.describe(curve.Histogram(*episodes[:3, :4000].astype(float)))[1]
    return optimise(features, curve.N_OUTPUTS, batch, steps, rng, device, on_step)

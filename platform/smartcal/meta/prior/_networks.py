"""Trains the prior's networks, in torch, on the test loss of the fits that they lead to.

Each fit is a convex problem. Its solution is found without gradients, and one more Newton step carries the
solution's exact derivative back to the network.
"""

from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from smartcal.calibrators import FitContext
from smartcal.calibrators.learned import Network, classes, curve
from smartcal.inputs import Array, Sample
from smartcal.meta._results import REGRET_OFFSET
from smartcal.meta.prior._episodes import (
    PastTask,
    calibration_rows,
    draw_tasks,
    few_class_rows,
    two_class_rows,
)
from smartcal.metrics.arrays import brier_limit

_WIDTH = 48
_LEARNING_RATE = 6e-3
_WEIGHT_DECAY = 0.1
# Noise on the standardised meta-features, which keeps a network from recognising data sets.
_FEATURE_NOISE = 0.08
# A Brier score above the raw scores' costs extra, in units of what counts as harm, up to a few of them.
_HARM_COST, _MOST_HARM = 0.12, 3.0
# Beyond this many calibration rows harm is rare, and its cost fades.
_FEW_ROWS = 60
_CURVE_BATCH, _CURVE_EPISODES_A_STEP = 128, 24
_CLASS_ROWS = (25, 40, 60, 100, 170, 300)
_CLASS_TEST_ROWS = 200
_CLASS_BATCH, _CLASS_EPISODES_A_STEP = 24, 10
_MAX_STEPS = 40

Put = Callable[[Array], torch.Tensor]


class Tested(NamedTuple):
    """A batch of episodes: their numbers of calibration rows, and their scores on the test rows."""

    n_rows: torch.Tensor
    log_loss: torch.Tensor
    brier: torch.Tensor
    raw_brier: torch.Tensor

    def objective(self, put: Put) -> torch.Tensor:
        harm = (self.brier - self.raw_brier) / (
            put(brier_limit(self.raw_brier.cpu().numpy())) - self.raw_brier
        )
        cost = _HARM_COST * (_FEW_ROWS / self.n_rows).clip(max=1) ** 2
        return (
            torch.log(self.log_loss + REGRET_OFFSET) + cost * torch.log1p(harm.clip(0, _MOST_HARM))
        ).mean()


#: Fits and tests a batch, given a network's outputs for it.
Test = Callable[[torch.Tensor], Tested]


def _optimise(
    features: Array,
    n_outputs: int,
    batch: Callable[[Put], tuple[torch.Tensor, Test]],
    steps: int,
    rng: np.random.Generator,
    device: str,
) -> Network:
    def put(array: Array) -> torch.Tensor:
        return torch.as_tensor(array, device=device)

    sizes = [features.shape[1], _WIDTH, _WIDTH, n_outputs]
    starts = [rng.normal(0, 0.7 / np.sqrt(fan_in), (fan_in, out)) for fan_in, out in pairwise(sizes)]
    starts[-1] *= 0.05
    weights = [put(start).requires_grad_() for start in starts]
    biases = [put(np.zeros(size)).requires_grad_() for size in sizes[1:]]
    middle, spread = features.mean(axis=0), features.std(axis=0) + 0.01
    network = Network(put(middle), put(spread), weights, biases)
    groups = [{"params": weights, "weight_decay": _WEIGHT_DECAY}, {"params": biases, "weight_decay": 0.0}]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99))
    for step in range(steps):
        for group in optimiser.param_groups:
            group["lr"] = _LEARNING_RATE * min((step + 1) / 30, 1.0) * (1 - step / steps)
        inputs, test = batch(put)
        noise = put(rng.normal(0, _FEATURE_NOISE, inputs.shape) * spread)
        optimiser.zero_grad()
        test(network(inputs + noise, torch)).objective(put).backward()
        if torch.nn.utils.clip_grad_norm_(weights + biases, 0.1).isfinite():
            optimiser.step()
    return Network(
        middle, spread, *([part.detach().cpu().numpy() for part in parts] for parts in (weights, biases))
    )


def _curve_episode(task: Sample, rng: np.random.Generator) -> Array:
    """(5, knots): the calibration rows' histogram, then the test rows' mass and hits."""
    logit, y = two_class_rows(task, rng)
    n = calibration_rows(len(y), curve.MOST_TRAINED_ROWS, rng)
    mirrored, knots = curve.orient(logit[:n], np.ones(n))
    logit, y = (-logit, ~y) if mirrored else (logit, y)
    fitted, test = (
        curve.histogram_of(knots, curve.place(knots, logit[rows]), y[rows], np.ones(len(y[rows])))
        for rows in (slice(n), slice(n, None))
    )
    return np.array([*fitted, test.mass, test.hits])


def train_two_classes(tasks: list[PastTask], steps: int, rng: np.random.Generator, device: str) -> Network:
    drawn = draw_tasks(tasks, _CURVE_EPISODES_A_STEP * steps, rng)
    episodes = np.stack([_curve_episode(task, rng) for task in drawn], axis=1)

    def batch(put: Put) -> tuple[torch.Tensor, Test]:
        chosen = episodes[:, rng.integers(episodes.shape[1], size=_CURVE_BATCH)]
        terms, features = map(put, curve.describe(curve.Histogram(*chosen[:3])))
        knots, mass, hits, test_mass, test_hits = put(chosen)

        def mean(of_hits: torch.Tensor, of_misses: torch.Tensor) -> torch.Tensor:
            return (test_hits * of_hits + (test_mass - test_hits) * of_misses).sum(-1) / test_mass.sum(-1)

        def test(outputs: torch.Tensor) -> Tested:
            fitted = curve.Histogram(knots, mass, hits)
            proba = curve.posterior(torch, outputs, features, terms, fitted).proba
            briers = (2 * mean((1 - p) ** 2, p**2) for p in (proba, torch.sigmoid(knots)))
            return Tested(mass.sum(-1), -mean(torch.log(proba), torch.log1p(-proba)), *briers)

        return features, test

    features = curve.describe(curve.Histogram(*episodes[:3, :4000]))[1]
    return _optimise(features, curve.N_OUTPUTS, batch, steps, rng, device)


class ClassEpisode(NamedTuple):
    """The first rows calibrate and the last `_CLASS_TEST_ROWS` test."""

    rows: Sample
    features: Array
    shares: Array


def _class_episodes(tasks: list[PastTask], count: int, rng: np.random.Generator) -> list[list[ClassEpisode]]:
    """Episodes in groups of one shape."""
    groups = defaultdict(list)
    for task in draw_tasks(tasks, count, rng):
        n = int(rng.choice(_CLASS_ROWS))
        rows = few_class_rows(task, n + _CLASS_TEST_ROWS, rng)
        n = max((size for size in _CLASS_ROWS if size <= min(n, 0.7 * len(rows))), default=0)
        if n:
            rows = rows.take(np.append(np.arange(n), np.resize(np.arange(n, len(rows)), _CLASS_TEST_ROWS)))
            fitted = rows.take(slice(n))
            episode = ClassEpisode(
                rows, classes.describe(FitContext(fitted)), classes.log_shares(fitted.scores, fitted.weight)
            )
            groups[n, rows.n_classes].append(episode)
    return list(groups.values())


def _fit_softmax(offset: torch.Tensor, design: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """Coefficients with a standard normal prior. Shapes: offset and y (B, K, n), design (B, terms, K, n)."""

    def newton_step(theta: torch.Tensor, offset: torch.Tensor, design: torch.Tensor) -> torch.Tensor:
        flat = design.flatten(2)
        proba = torch.softmax(offset + (theta.mT @ flat).view_as(offset), 1)
        with torch.no_grad():
            weighted = design * proba[:, None]
            mean = weighted.sum(2)
            hessian = weighted.flatten(2) @ flat.mT - mean @ mean.mT
            hessian.diagonal(dim1=1, dim2=2).add_(1.0)
        return torch.linalg.solve(hessian, theta + flat @ (proba - y).flatten(1)[..., None])

    theta = design.new_zeros((*design.shape[:2], 1))
    with torch.no_grad():
        for _ in range(_MAX_STEPS):
            step = newton_step(theta, offset, design)
            change = (step.mT @ design.flatten(2)).view_as(offset)
            largest = (change.amax(1) - change.amin(1)).amax(1)[:, None, None] / 2 + 1e-12
            theta -= step * torch.log1p(largest) / largest
            if largest.max() < 0.1:
                break
    return theta - newton_step(theta, offset, design)


def class_probabilities(outputs: torch.Tensor, episodes: list[ClassEpisode], put: Put) -> torch.Tensor:
    """(B, K, test rows): what `classes.fit_classes` would give, with gradients."""
    terms = put(np.array([classes.terms(episode.rows.scores, episode.shares) for episode in episodes]))
    n_classes, n = terms.shape[2], terms.shape[3] - _CLASS_TEST_ROWS
    eye = put(np.eye(n_classes))
    y = eye[put(np.array([episode.rows.y[:n] for episode in episodes]))].mT
    prior = classes.hyperparameters(torch, outputs, put(np.array([episode.features for episode in episodes])))
    fitted = terms[..., :n]
    centre = (prior.means[..., None, None] * fitted).sum(1)
    theta = (
        prior.means + prior.scales * _fit_softmax(centre, prior.scales[..., None, None] * fitted, y)[..., 0]
    )
    logs = torch.log_softmax((theta[:, None] @ terms.flatten(2)).view_as(terms[:, 0]), 1)
    slopes = prior.slope_scale[:, None, None] * torch.exp(logs / 2)
    biases = prior.bias_scale[:, None, None].expand_as(logs)
    design = torch.cat([eye[:, :, None] * part[:, None, :, :n] for part in (slopes, biases)], 1)
    own = _fit_softmax(logs[..., :n], design, y)
    logits = (logs + own[:, :n_classes] * slopes + own[:, n_classes:] * biases)[..., n:]
    moderation, kept, rows = (
        part[:, None, None] for part in (prior.moderation, prior.kept, prior.smoothing_rows)
    )
    most = curve.most_kept(y.sum(2), (fitted[:, 1] - y).sum(2))
    kept = torch.minimum(kept, most.amin(1)[:, None, None])
    mixed = (1 - kept) * torch.softmax(moderation * logits, 1) + kept * terms[:, 1, :, n:]
    return (n * mixed + rows / n_classes) / (n + rows)


def _test_classes(outputs: torch.Tensor, episodes: list[ClassEpisode], put: Put) -> Tested:
    tests = [episode.rows.take(slice(-_CLASS_TEST_ROWS, None)) for episode in episodes]
    y = put(np.array([test.y for test in tests]))[:, None]
    proba, raw = (
        class_probabilities(outputs, episodes, put),
        put(np.array([test.scores.proba.T for test in tests])),
    )
    briers = ((p.square().sum(1) - 2 * p.gather(1, y)[:, 0] + 1).mean(1) for p in (proba, raw))
    n_rows = put(np.array([len(episode.rows) - _CLASS_TEST_ROWS for episode in episodes]))
    return Tested(n_rows, -proba.gather(1, y).log().mean((1, 2)), *briers)


def train_more_classes(tasks: list[PastTask], steps: int, rng: np.random.Generator, device: str) -> Network:
    groups = _class_episodes(tasks, _CLASS_EPISODES_A_STEP * steps, rng)
    sizes = np.array([len(group) for group in groups])

    def batch(put: Put) -> tuple[torch.Tensor, Test]:
        # Two shapes in a batch, or each step would learn from few data sets.
        chosen = [groups[index] for index in rng.choice(len(groups), 2, p=sizes / sizes.sum())]
        parts = [
            [group[index] for index in rng.integers(len(group), size=_CLASS_BATCH // 2)] for group in chosen
        ]

        def test(outputs: torch.Tensor) -> Tested:
            each = [_test_classes(own, part, put) for part, own in zip(parts, outputs.chunk(2), strict=True)]
            return Tested(*map(torch.cat, zip(*each, strict=True)))

        return put(np.array([episode.features for part in parts for episode in part])), test

    features = np.array([episode.features for group in groups for episode in group])
    return _optimise(features, classes.N_OUTPUTS, batch, steps, rng, device)

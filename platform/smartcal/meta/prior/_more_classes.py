"""Trains the prior's network for more than two classes."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from smartcal.calibrators import FitContext
from smartcal.calibrators.learned import Network, classes, curve
from smartcal.inputs import Array, Sample
from smartcal.meta.prior._episodes import PastTask, draw_tasks, few_class_rows
from smartcal.meta.prior._networks import TOLERANCE, OnStep, Put, Test, Tested, optimise

_ROWS = (25, 40, 50, 60, 100, 170, 300, 450, 800)
# A fit on very many classes has no kernel, but is too costly to train on. This share of others stands in.
_WITHOUT_KERNEL = 0.15
_TEST_ROWS = 160
_BATCH, _EPISODES_A_STEP = 24, 5
_MAX_STEPS, _GRADIENT_STEPS = 40, 5


class ClassEpisode(NamedTuple):
    """The first rows calibrate and the last `_TEST_ROWS` test."""

    rows: Sample
    features: Array
    of_classes: Array
    #: The kernel's centred features, and rows of 0 up to a fixed number. None if the fit has no kernel.
    kernel: Array | None

    @classmethod
    def of(cls, rows: Sample, allow_kernel: bool = True) -> "ClassEpisode":
        fitted, kernel = rows.take(slice(-_TEST_ROWS)), None
        features = classes.describe(FitContext(fitted))
        features[-1] *= allow_kernel
        if features[-1]:
            basis, mean = classes.kernel_basis(fitted.scores, fitted.weight)
            kernel = np.zeros((classes.N_CENTRES, len(rows)), np.float16)
            kernel[: len(mean)] = basis.of(rows.scores) - mean
        return cls(rows, features, classes.class_terms(fitted.scores, fitted.weight), kernel)


def _class_episodes(tasks: list[PastTask], count: int, rng: np.random.Generator) -> list[list[ClassEpisode]]:
    """Episodes in groups of one shape."""
    groups = defaultdict(list)
    for task in draw_tasks(tasks, count, rng):
        n = int(rng.choice(_ROWS))
        rows = few_class_rows(task, n + _TEST_ROWS, rng)
        n = max((size for size in _ROWS if size <= min(n, 0.7 * len(rows))), default=0)
        if n:
            rows = rows.take(np.append(np.arange(n), np.resize(np.arange(n, len(rows)), _TEST_ROWS)))
            episode = ClassEpisode.of(rows, rng.random() > _WITHOUT_KERNEL)
            groups[n, rows.n_classes, episode.kernel is None].append(episode)
    return list(groups.values())


def _fit_softmax(offset: torch.Tensor, design: torch.Tensor, y: torch.Tensor, *, own: bool) -> torch.Tensor:
    """Coefficients with a standard normal prior. Shapes: offset and y (B, K, n), design (B, terms, K, n).

    They are (B, terms, 1), shared by the classes, or if each has its ``own`` (B, terms, K).
    """
    size, n_terms, n_classes = design.shape[:3]
    eye = torch.eye(n_classes).to(design)

    def newton_step(theta: torch.Tensor) -> torch.Tensor:
        proba = torch.softmax(offset + (theta[..., None] * design).sum(1), 1)
        gradient = theta + (design * (proba - y)[:, None]).sum(3).sum_to_size(theta.shape)
        with torch.no_grad():
            weighted = design * proba[:, None]
            if own:
                mean = weighted.flatten(1, 2)
                blocks = (weighted[:, :, None] * design[:, None]).sum(4).transpose(2, 3)
                hessian = (blocks[..., None] * eye[:, None]).reshape(size, n_terms * n_classes, -1)
            else:
                mean, hessian = weighted.sum(2), weighted.flatten(2) @ design.flatten(2).mT
            hessian = hessian - mean @ mean.mT
            hessian.diagonal(dim1=1, dim2=2).mul_(1 + 1e-6).add_(1.0)
        return torch.linalg.solve_ex(hessian, gradient.flatten(1))[0].view_as(theta)

    theta = design.new_zeros((size, n_terms, n_classes if own else 1))
    with torch.no_grad():
        for _ in range(_MAX_STEPS):
            step = newton_step(theta)
            change = (step[..., None] * design).sum(1)
            largest = (change.amax(1) - change.amin(1)).amax(1)[:, None, None] / 2 + 1e-12
            theta -= step * torch.log1p(largest) / largest
            if not largest.max() > TOLERANCE:
                break
    return theta - newton_step(theta)


def _fit_kernel(offset: torch.Tensor, design: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """(B, K, features) weights with a standard normal prior, for a design of (B, features, n).

    The Hessian is too large to form, so each step takes a few conjugate gradients.
    """

    def expand(theta: torch.Tensor) -> tuple[torch.Tensor, Callable[[torch.Tensor], torch.Tensor]]:
        proba = torch.softmax(offset + theta @ design, 1)
        return theta + (proba - y) @ design.mT, lambda vector: _solve(vector, proba.detach(), design.detach())

    theta = design.new_zeros((*y.shape[:2], design.shape[1]))
    with torch.no_grad():
        for _ in range(_MAX_STEPS):
            gradient, solve = expand(theta)
            step = solve(gradient)
            change = step @ design
            largest = (change.amax(1) - change.amin(1)).amax(1)[:, None, None] / 4 + 1e-12
            theta -= step * torch.log1p(largest) / largest
            if not largest.max() > TOLERANCE / 3:
                break
    gradient, solve = expand(theta)
    solution, step = theta - solve(gradient.detach()), gradient - gradient.detach()
    # The Hessian is symmetric, so the derivative goes back through the same solver.
    if step.requires_grad:
        step.register_hook(solve)
    return solution - step


def _solve(vector: torch.Tensor, proba: torch.Tensor, design: torch.Tensor) -> torch.Tensor:
    """Roughly, the inverse of `_fit_kernel`'s Hessian times a vector."""

    def dot(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        return (first * second).sum((1, 2), keepdim=True) + 1e-30

    diagonal = 1 + (proba * (1 - proba)) @ design.square().mT
    solution, search = torch.zeros_like(vector), vector / diagonal
    size = dot(vector, search)
    for _ in range(_GRADIENT_STEPS):
        change = search @ design
        product = search + (proba * (change - (proba * change).sum(1, keepdim=True))) @ design.mT
        length = size / dot(search, product)
        solution, vector = solution + length * search, vector - length * product
        size, previous = dot(vector, vector / diagonal), size
        search = vector / diagonal + size / previous * search
    return solution


def class_probabilities(outputs: torch.Tensor, episodes: list[ClassEpisode], put: Put) -> torch.Tensor:
    """(B, K, test rows): what `classes.fit_classes` would give, with gradients."""
    terms = put(np.array([classes.terms(episode.rows.scores, episode.of_classes) for episode in episodes]))
    n_classes, n = terms.shape[2], terms.shape[3] - _TEST_ROWS
    y = put(np.eye(n_classes)[np.array([episode.rows.y[:n] for episode in episodes])]).mT
    prior = classes.hyperparameters(torch, outputs, put(np.array([episode.features for episode in episodes])))
    fitted = terms[..., :n]
    centre = (prior.means[..., None, None] * fitted).sum(1)
    theta = (
        prior.means
        + prior.scales * _fit_softmax(centre, prior.scales[..., None, None] * fitted, y, own=False)[..., 0]
    )
    logs = torch.log_softmax((theta[:, None] @ terms.flatten(2)).view_as(terms[:, 0]), 1)
    slopes = prior.slope_scale[:, None, None] * torch.exp(logs / 2)
    design = torch.stack([slopes, prior.bias_scale[:, None, None].expand_as(logs)], 1)
    own = _fit_softmax(logs[..., :n], design[..., :n], y, own=True)
    logs = torch.log_softmax(logs + (own[..., None] * design).sum(1), 1)
    logits = logs[..., n:]
    if episodes[0].kernel is not None:
        kernel = put(np.array([episode.kernel for episode in episodes]))
        residuals, weight = y - logs[..., :n].detach().exp(), torch.ones_like(y[:, :1])
        kernel = kernel * classes.kernel_scales(prior, kernel[..., :n], residuals, weight)
        logs = prior.kernel_inverse[:, None, None] * logs
        logits = logs[..., n:] + _fit_kernel(logs[..., :n], kernel[..., :n], y) @ kernel[..., n:]
    moderation, kept, rows = (
        part[:, None, None] for part in (prior.moderation, prior.kept, prior.smoothing_rows)
    )
    most = curve.most_kept(y.sum(2), (fitted[:, 1] - y).sum(2))
    kept = torch.minimum(kept, most.amin(1)[:, None, None])
    mixed = (1 - kept) * torch.softmax(moderation * logits, 1) + kept * terms[:, 1, :, n:]
    return (n * mixed + rows / n_classes) / (n + rows)


def _test_classes(outputs: torch.Tensor, episodes: list[ClassEpisode], put: Put) -> Tested:
    tested = slice(-_TEST_ROWS, None)
    y = put(np.array([episode.rows.y[tested] for episode in episodes])).long()[:, None]
    proba = class_probabilities(outputs, episodes, put)
    raw = put(np.array([episode.rows.scores.proba.T[:, tested] for episode in episodes]))
    briers = ((p.square().sum(1) - 2 * p.gather(1, y)[:, 0] + 1).mean(1) for p in (proba, raw))
    n_rows = put(np.array([len(episode.rows) - _TEST_ROWS for episode in episodes]))
    return Tested(n_rows, -proba.gather(1, y).log().mean((1, 2)), *briers)


def train_more_classes(
    tasks: list[PastTask], steps: int, rng: np.random.Generator, device: str, on_step: OnStep = lambda _: None
) -> Network:
    groups = _class_episodes(tasks, _EPISODES_A_STEP * steps, rng)
    sizes = np.array([len(group) for group in groups])

    def batch(put: Put) -> tuple[torch.Tensor, Test]:
        # Two shapes in a batch, or each step would learn from few data sets.
        chosen = [groups[index] for index in rng.choice(len(groups), 2, p=sizes / sizes.sum())]
        parts = [[group[index] for index in rng.integers(len(group), size=_BATCH // 2)] for group in chosen]

        def test(outputs: torch.Tensor) -> Tested:
            each = [_test_classes(own, part, put) for part, own in zip(parts, outputs.chunk(2), strict=True)]
            return Tested(*map(torch.cat, zip(*each, strict=True)))

        return put(np.array([episode.features for part in parts for episode in part])), test

    features = np.array([episode.features for group in groups for episode in group])
    return optimise(features, classes.N_OUTPUTS, batch, steps, rng, device, on_step)

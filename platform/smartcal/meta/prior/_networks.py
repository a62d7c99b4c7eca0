"""Trains a prior's network, in torch, on the test loss of the fits that it leads to.

Each fit is a convex problem. Its solution is found without gradients, and one more Newton step carries the
solution's exact derivative back to the network.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import block_diag

from smartcal.calibrators.learned import Network
from smartcal.inputs import Array
from smartcal.meta._results import REGRET_OFFSET
from smartcal.meta.prior._optimiser import Optimiser
from smartcal.metrics.arrays import brier_limit

_WIDTH, _MEMBER_STEPS = 32, 1_700
_LEARNING_RATE = 0.015
# Noise on the standardised meta-features, which keeps a network from recognising data sets.
_FEATURE_NOISE = 0.2
# What it costs to do harm by the Brier score, and how sharply that cost sets in.
_HARM_COST, _HARM_EDGE = 0.4, 3.0
# Beyond this many calibration rows harm is rare, and its cost fades.
_FEW_ROWS = 60
# With more rows a prior matters less, so those episodes would hardly be learnt from without more weight.
_ROWS_POWER = 0.35
#: A fit stops when no logit moves by this much. The step that carries the derivative still follows.
TOLERANCE = 0.7

OnStep = Callable[[int], None]
Put = Callable[[Array], torch.Tensor]


class Tested(NamedTuple):
    """A batch of episodes: their numbers of calibration rows, and their scores on the test rows."""

    n_rows: torch.Tensor
    log_loss: torch.Tensor
    brier: torch.Tensor
    raw_brier: torch.Tensor

    def objective(self) -> torch.Tensor:
        allowed = torch.as_tensor(brier_limit(self.raw_brier.cpu().numpy())).to(self.brier) - self.raw_brier
        harm = (self.brier - self.raw_brier) / allowed
        cost = _HARM_COST * (_FEW_ROWS / self.n_rows).clip(max=1) ** 2
        each = torch.log(self.log_loss + REGRET_OFFSET) + cost * torch.sigmoid(_HARM_EDGE * (harm - 1))
        return (each * (self.n_rows / _FEW_ROWS) ** _ROWS_POWER).mean()


#: Fits and tests a batch, given a network's outputs for it.
Test = Callable[[torch.Tensor], Tested]


@contextmanager
def _without_denormals() -> Iterator[None]:
    """The far tails of probabilities would slow single precision down by half."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@_without_denormals()
def optimise(
    features: Array,
    n_outputs: int,
    batch: Callable[[Put], tuple[torch.Tensor, Test]],
    steps: int,
    rng: np.random.Generator,
    device: str,
    on_step: OnStep,
) -> Network:
    """The mean of several networks, each trained for a part of the ``steps``, as one wide network.

    One that is trained for longer learns its families by heart, and does no better on others.
    """

    def put(array: Array) -> torch.Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=device)

    middle, spread = features.mean(axis=0), features.std(axis=0) + 0.01
    sizes, members = [features.shape[1], _WIDTH, _WIDTH, n_outputs], []
    for own in np.array_split(np.arange(steps), math.ceil(steps / _MEMBER_STEPS)):
        starts = [rng.normal(0, 0.7 / np.sqrt(fan_in), (fan_in, out)) for fan_in, out in pairwise(sizes)]
        starts[-1] *= 0.05
        parts = [put(start).requires_grad_() for start in (*starts, *map(np.zeros, sizes[1:]))]
        network, optimiser = Network(put(middle), put(spread), parts[:3], parts[3:]), Optimiser(parts)
        for done, step in enumerate(own.tolist()):
            on_step(step + 1)
            inputs, test = batch(put)
            noise = put(rng.normal(0, _FEATURE_NOISE, inputs.shape) * spread)
            gradients = torch.autograd.grad(test(network(inputs + noise, torch)).objective(), parts)
            optimiser.step(gradients, _LEARNING_RATE * min((done + 1) / 30, 1.0) * (1 - done / len(own)))
        members.append([part.detach().cpu().double().numpy() for part in parts])
    first, second, last, *biases = zip(*members, strict=True)
    weights = [np.hstack(first), block_diag(*second), np.vstack(last) / len(members)]
    return Network(middle, spread, weights, [*map(np.concatenate, biases[:2]), np.mean(biases[2], axis=0)])

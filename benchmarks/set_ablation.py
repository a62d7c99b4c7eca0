"""CPAC under each reading of what its paper leaves open.

It shares no training code with `smartcal.conformal`, and so also checks it.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize_scalar

from benchmarks.set_tokens import CALIBRATION_ROWS, shuffled

ALPHA, SPARE_ROWS = 0.1, 5000


class Reading(NamedTuple):
    summed: bool = False
    adam: bool = False
    logits: str = "tempered"
    cap: int = 1000


READINGS = {
    "mean loss": Reading(),
    "summed loss": Reading(summed=True),
    "Adam": Reading(adam=True),
    "mean loss, raw logits": Reading(logits="raw"),
    "Adam, sets under 70": Reading(adam=True, cap=69),
    "Adam, raw logits": Reading(adam=True, logits="raw"),
    "Adam, sets under 400": Reading(adam=True, cap=399),
}
# A reading, a learning rate and tau.
RUNS = {
    "clean": [
        ("mean loss", 0.03, 0.3),
        ("mean loss", 0.3, 0.3),
        ("mean loss", 0.3, 0.6),
        ("mean loss, raw logits", 0.03, 0.3),
        ("summed loss", 0.003, 0.3),
        ("summed loss", 0.003, 0.6),
        ("summed loss", 0.03, 0.3),
        ("Adam", 3e-05, 0.4),
        ("Adam", 0.0001, 0.3),
        ("Adam", 0.001, 0.3),
        ("Adam, sets under 400", 0.0001, 0.3),
        ("Adam, sets under 70", 0.0001, 0.3),
    ],
    "sharpened": [
        ("mean loss", 0.3, 0.3),
        ("mean loss", 0.3, 0.6),
        ("summed loss", 0.001, 0.3),
        ("summed loss", 0.003, 0.3),
        ("summed loss", 0.003, 0.6),
        ("summed loss", 0.03, 0.3),
        ("Adam", 0.0001, 0.3),
        ("Adam", 0.0003, 0.5),
        ("Adam", 0.0005, 0.3),
        ("Adam", 0.001, 0.3),
        ("Adam, raw logits", 0.001, 0.3),
        ("Adam, sets under 70", 0.001, 0.3),
    ],
}


class Ranked:
    """Rows with their labels in order of probability, and each label's randomised APS score."""

    def __init__(self, logits: torch.Tensor, y: torch.Tensor, draws: torch.Tensor) -> None:
        # On a processor NumPy sorts many times faster than torch.
        self.ascending = (
            logits.sort(1).values if logits.is_cuda else torch.from_numpy(np.sort(logits.numpy()))
        )
        proba = self.ascending.softmax(1)
        self.scores = proba.cumsum(1).addcmul_(draws[:, None], proba, value=-1)
        below = torch.searchsorted(self.ascending, logits.gather(1, y[:, None]))
        self.ranks, self.true_scores = logits.shape[1] - 1 - below[:, 0], self.scores.gather(1, below)[:, 0]

    def threshold(self, rows: slice) -> torch.Tensor:
        scores = self.true_scores[rows]
        return scores.kthvalue(math.floor(ALPHA * (len(scores) + 1))).values

    def threshold_for_coverage(self, rows: slice) -> torch.Tensor:
        """The one that covers 1 - alpha of these rows, given that every set holds the top label."""
        return torch.where(self.ranks[rows] == 0, 2, self.true_scores[rows]).quantile(ALPHA)

    def sizes(self, threshold: torch.Tensor, rows: slice) -> torch.Tensor:
        scores = self.scores[rows]
        below = torch.searchsorted(scores, threshold.expand(len(scores), 1).contiguous())[:, 0]
        return (scores.shape[1] - below).clamp(min=1)

    def measures(self, threshold: torch.Tensor, rows: slice) -> dict[str, float]:
        sizes, ranks = self.sizes(threshold, rows).cpu().numpy(), self.ranks[rows].cpu().numpy()
        seen, index, counts = np.unique(sizes, return_inverse=True, return_counts=True)
        gaps = np.abs(np.bincount(index, ranks == 0) / counts - seen ** -np.linspace(0, 1, 201)[:, None])
        return {
            "standard": 100 * (gaps @ counts).min() / len(sizes),
            "uniform": 100 * gaps.mean(axis=1).min(),
            "accuracy": 100 * (ranks == 0).mean(),
            "coverage": 100 * (ranks < sizes).mean(),
            "size": sizes.mean(),
        }


def tempered(logits: torch.Tensor, y: torch.Tensor, rows: slice) -> torch.Tensor:
    def loss(inverse: float) -> float:
        return torch.nn.functional.cross_entropy(inverse * logits[rows], y[rows]).item()

    return logits * minimize_scalar(loss, bounds=(0.1, 4), options={"xatol": 1e-3}).x


def affine(logits: torch.Tensor, shift: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return (logits + bias).add_(logits @ shift)


def train(
    logits: torch.Tensor, y: torch.Tensor, draws: torch.Tensor, reading: Reading, rate: float, tau: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """W - I and b after Algorithm 1, with t = 3, four rounds, batches of 1,024 and a penalty of 1e-4."""
    shift = logits.new_zeros((logits.shape[1],) * 2, requires_grad=True)
    bias = logits.new_zeros(logits.shape[1], requires_grad=True)
    optimiser = (torch.optim.Adam if reading.adam else torch.optim.SGD)([shift, bias], rate)
    generator, everything = torch.Generator().manual_seed(0), slice(None)
    for _ in range(4):
        with torch.no_grad():
            ranked = Ranked(mapped := affine(logits, shift, bias), y, draws)
            sizes = ranked.sizes(ranked.threshold(everything), everything)
            outside = mapped < ranked.ascending.gather(1, logits.shape[1] - sizes[:, None])
        for batch in torch.randperm(len(y), generator=generator).to(y.device).split(1024):
            mapped, size = affine(logits[batch], shift, bias), sizes[batch]
            masked = mapped.masked_fill(outside[batch], -1e30)
            gaps = (masked.softmax(1) * (3 * masked).softmax(1)).sum(1) - size**-tau
            singles = torch.nn.functional.cross_entropy(mapped, y[batch], reduction="none")
            trained = size <= reading.cap
            loss = (torch.where(size > 1, gaps.square(), singles) * trained).sum()
            loss = loss if reading.summed else loss / trained.sum().clamp(min=1)
            optimiser.zero_grad()
            (loss + 1e-4 * (shift.square().sum() + bias.square().sum())).backward()
            optimiser.step()
    return shift.detach(), bias.detach()


def ablate(task: str, seed: int, cache: Path, device: str) -> Iterator[dict[str, Any]]:
    """PS, and then the task's `RUNS`, each under three thresholds."""
    raw, y = (torch.as_tensor(array, device=device) for array in shuffled(task, cache, seed))
    draws = torch.as_tensor(np.random.default_rng([seed, 1]).random(len(y), np.float32), device=device)
    end = CALIBRATION_ROWS + SPARE_ROWS
    fitted, spare, test = slice(CALIBRATION_ROWS), slice(CALIBRATION_ROWS, end), slice(end, None)
    raw = raw - raw.mean(1, keepdim=True)
    scaled = tempered(raw, y, fitted)
    inputs = {"raw": raw, "tempered": scaled}

    def records(logits: torch.Tensor, **key: Any) -> Iterator[dict[str, Any]]:
        ranked = Ranked(logits, y, draws)
        thresholds = {
            "reused rows": ranked.threshold(fitted),
            "separate rows": ranked.threshold(spare),
            "equal coverage": ranked.threshold_for_coverage(test),
        }
        for name, threshold in thresholds.items():
            yield {"task": task, "seed": seed, **key, "threshold": name} | ranked.measures(threshold, test)

    yield from records(scaled, reading="PS", rate=0, tau=0)
    for name, rate, tau in RUNS[task]:
        reading = READINGS[name]
        logits = inputs[reading.logits]
        shift, bias = train(logits[fitted], y[fitted], draws[fitted], reading, rate, tau)
        if (mapped := affine(logits, shift, bias)).isfinite().all():
            yield from records(mapped, reading=name, rate=rate, tau=tau)

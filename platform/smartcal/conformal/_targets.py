"""The curves that accuracy should follow as sets grow, and the distance from them (CP-ECE)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from smartcal.guarantees import pool_starts
from smartcal.inputs import Array

TargetName = Literal["power", "exponential", "logarithmic"]


@dataclass(frozen=True)
class Target:
    """A family of curves f(size, tau), and the values of tau that a fit searches."""

    curve: Callable[[Array, Array], Array]
    taus: Array


_ANY_RATE = np.concatenate([[0.0], np.geomspace(1e-4, 1e2, 1200)])
TARGETS = {
    "power": Target(lambda size, tau: size**-tau, np.linspace(0, 1, 201)),
    "exponential": Target(lambda size, tau: np.exp(-tau * (size - 1)), _ANY_RATE),
    "logarithmic": Target(lambda size, tau: 1 / (1 + tau * np.log(size)), _ANY_RATE),
}


def size_errors(
    sizes: Array,
    correct: Array,
    n_classes: int,
    *,
    target: str = "power",
    tau: float | None = None,
    min_rows: int = 1,
    weight: Array | None = None,
) -> tuple[Array, Array]:
    """Standard and uniform CP-ECE at the given tau, or else at each of the target's ``taus``.

    Empty sets have no target and are left out; at least one set must hold a label. ``weight``
    is in rows.
    """
    if weight is not None:
        correct = correct * weight
    counts = np.bincount(sizes, weight)[1:]
    seen = counts.nonzero()[0]
    counts, hits = counts[seen], np.bincount(sizes, correct)[1:][seen]
    gaps = _curves(target, tau, n_classes)[seen] * counts[:, None] - hits[:, None]
    if min_rows > 1:
        starts = pool_starts(counts, min_rows)
        gaps, counts = np.add.reduceat(gaps, starts), np.add.reduceat(counts, starts)
    np.abs(gaps, out=gaps)
    return gaps.sum(axis=0) / counts.sum(), (1 / len(counts) / counts) @ gaps


@lru_cache(maxsize=8)
def _curves(target: str, tau: float | None, n_classes: int) -> Array:
    taus = TARGETS[target].taus if tau is None else np.array([tau])
    return TARGETS[target].curve(np.arange(1.0, n_classes + 1)[:, None], taus)

"""Turns the candidates' held-out predictions into the members of a blend, and their weights."""

import numpy as np
from scipy.special import softmax

from smartcal.inputs import Array
from smartcal.metrics import arrays
from smartcal.stats import fit_mixture_weights
from smartcal.tuning._compact import is_binned, stored_numbers
from smartcal.tuning._folds import Folds
from smartcal.tuning._search import IDENTITY, LEARNED, Candidate

MAX_MEMBERS = 6
_LEAST_WEIGHT = 0.01
# Weights are proportional to exp(-sharpness × summed loss). It is well under 1, the Bayesian value,
# because a difference between held-out losses is itself noisy.
_SHARPNESS = {"log_loss": 0.3, "brier": 0.9}
# A binned metric has no scale of its own; its noise is about this share of its value.
_BINNED_NOISE = 0.15
# Imagined rows that only one candidate explains.
_IMAGINED_ROWS = 0.15
# Up to this many rows, ``learned`` is favoured in full.
_FEW_ROWS = 50
# Its imagined rows, the power of the rows at which those fade, and its head start: two classes, and more.
_LEARNED_PRIOR = ((20.0, 1.0, 3.0), (5.0, 1.5, 1.5))
# Fewer rows than this cannot show that a member with this much weight adds nothing. Under so many,
# ``identity`` is also favoured in a search without ``learned``.
_MANY_ROWS, _HEAVY = 1_000, 0.1
# Held-out losses tie if they are within this share of each other.
_NEAR_TIE = 0.0005
# About 500 KB of a calibrator file. Only the leading member may exceed it.
_MOST_NUMBERS = 60_000


def choose_members(
    candidates: list[Candidate], metric: str, folds: Folds, *, blend: bool = True
) -> dict[Candidate, float]:
    """The members and their weights, the heaviest first."""
    candidates = _eligible(candidates, metric, folds)
    sizes = np.array([stored_numbers(candidate.on_folds[0]) for candidate in candidates])
    losses = np.array([candidate.loss for candidate in candidates])
    if not blend:
        tied = np.flatnonzero(losses <= losses.min() * (1 + _NEAR_TIE))
        return {candidates[tied[np.lexsort((losses[tied], sizes[tied]))[0]]]: 1.0}
    if metric in arrays.BINNED:
        weights = _heaviest(np.exp((losses.min() - losses) / (_BINNED_NOISE * losses.min() + 1e-9)), sizes)
    else:
        likelihood, evidence = np.array([candidate.likelihood for candidate in candidates]), folds.evidence
        favoured, imagined, head_start = _favourite(candidates, evidence.sum(), folds.n_classes)
        weights = softmax(head_start * favoured - _SHARPNESS[metric] * evidence.sum() * losses)
        stacked = fit_mixture_weights(likelihood, evidence, np.maximum(imagined * favoured, _IMAGINED_ROWS))
        weights = _heaviest(weights + stacked, sizes)
        staying = favoured | ((weights >= _HEAVY) & (evidence.sum() < _MANY_ROWS))
        weights = _without_idle(weights, likelihood, evidence, staying)
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    return {candidates[index]: float(weights[index]) for index in order}


def _eligible(candidates: list[Candidate], metric: str, folds: Folds) -> list[Candidate]:
    if metric in arrays.BINNED:
        limit = arrays.brier_limit(min(candidate.brier for candidate in candidates))
        candidates = [candidate for candidate in candidates if candidate.brier <= limit]
    smooth = [candidate for candidate in candidates if not is_binned(candidate.on_folds[0])]

    def earns_its_bins(binned: Candidate) -> bool:
        """Whoever names a calibrator expects its smooth form, unless the binned one clearly beats it."""
        rivals = [rival for rival in smooth if rival.setting.calibrator == binned.setting.calibrator]
        return all(folds.clearly_gains(np.log(binned.likelihood / rival.likelihood)) for rival in rivals)

    return [candidate for candidate in candidates if candidate in smooth or earns_its_bins(candidate)]


def _favourite(candidates: list[Candidate], n_rows: float, n_classes: int) -> tuple[Array, float, float]:
    """Which candidate is favoured, its imagined rows, and its head start in the softmax.

    It is ``learned``, or without it ``identity``, and the more so the fewer the real rows.
    """
    is_learned, is_identity = (
        np.array([c.setting == one for c in candidates]) for one in (LEARNED, IDENTITY)
    )
    if not is_learned.any():
        return is_identity & (n_rows < _MANY_ROWS), min(max(280.0 / n_rows, 0.7), 4.0), 0.0
    (rows, power, lead), fewness = _LEARNED_PRIOR[n_classes > 2], min(1.0, _FEW_ROWS / n_rows)
    return is_learned, rows * fewness**power, lead * fewness**1.5


def _heaviest(weights: Array, sizes: Array) -> Array:
    """The weights of the few members that count and that fit in a small file; the others get 0."""
    kept = np.zeros_like(weights)
    for rank, index in enumerate(np.argsort(-weights, kind="stable")):
        counts = weights[index] >= _LEAST_WEIGHT * weights.sum() and np.count_nonzero(kept) < MAX_MEMBERS
        room = max(_MOST_NUMBERS - sizes[kept > 0].sum(), _MOST_NUMBERS / 100)
        if rank == 0 or (counts and sizes[index] <= room):
            kept[index] = weights[index]
    return kept / kept.sum()


def _without_idle(weights: Array, likelihood: Array, evidence: Array, staying: Array) -> Array:
    """Leaves out, the lightest first, each member without which the held-out rows do as well."""
    for index in np.argsort(weights, kind="stable")[:-1]:
        if weights[index] and not staying[index]:
            without = np.where(np.arange(len(weights)) == index, 0.0, weights) / (1 - weights[index])
            if np.log(weights @ likelihood / (without @ likelihood)) @ evidence <= 0:
                weights = without
    return weights

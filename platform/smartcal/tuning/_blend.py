"""Turns the candidates' held-out predictions into the weights of a blend."""

import numpy as np

from smartcal.calibrators.solver import fit_mixture_weights
from smartcal.inputs import Array
from smartcal.metrics import arrays
from smartcal.tuning._search import IDENTITY, Candidate

MAX_MEMBERS = 6
_LEAST_WEIGHT = 0.01
# Weights are proportional to exp(-sharpness × summed loss). It is well under 1, the Bayesian value,
# because a difference between held-out losses is itself noisy.
_SHARPNESS = {"log_loss": 0.2, "brier": 0.6}
# A binned metric has no scale of its own; its noise is about this share of its value.
_BINNED_NOISE = 0.15
# Imagined rows that only one candidate explains.
_STACKING_PRIOR = 0.1


def eligible(candidates: list[Candidate], metric: str) -> list[Candidate]:
    if metric not in arrays.BINNED:
        return candidates
    limit = arrays.brier_limit(min(candidate.brier for candidate in candidates))
    return [candidate for candidate in candidates if candidate.brier <= limit]


def blend_weights(candidates: list[Candidate], metric: str, evidence: Array) -> Array:
    """A weight for each candidate, all but a few of them 0. ``evidence`` is what each row counts for."""
    losses = np.array([candidate.loss for candidate in candidates])
    behind = losses - losses.min()
    if metric in arrays.BINNED:
        weights = np.exp(-behind / (_BINNED_NOISE * losses.min() + 1e-9))
        return _pruned(weights / weights.sum())
    soft = np.exp(-_SHARPNESS[metric] * evidence.sum() * behind)
    likelihood = np.array([candidate.likelihood for candidate in candidates])
    doubt = _identity_prior(evidence.sum())
    prior = np.array([doubt if c.setting == IDENTITY else _STACKING_PRIOR for c in candidates])
    stacked = fit_mixture_weights(likelihood, evidence, prior)
    return _pruned((soft / soft.sum() + stacked) / 2)


def _identity_prior(n_rows: float) -> float:
    """Leaving the scores alone gets the benefit of the doubt, and more of it the fewer the rows."""
    return float(np.clip(280.0 / n_rows, 0.7, 4.0))


def _pruned(weights: Array) -> Array:
    order = np.argsort(-weights, kind="stable")
    kept = np.zeros_like(weights)
    kept[order[:MAX_MEMBERS]] = weights[order[:MAX_MEMBERS]]
    kept[kept < min(_LEAST_WEIGHT, kept.max())] = 0.0
    return kept / kept.sum()

"""Several scores as one probability."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from smartcal.errors import InputError
from smartcal.inputs import LOG_FLOOR, Array, Scores, SeveralScores
from smartcal.maps._base import FittedMap
from smartcal.maps._softmax import Affine

# Lets a score without weight speak where no other is present.
_LEAST_WEIGHT = 1e-6


def constant(logs: Array) -> FittedMap:
    """The map that gives every row the probabilities with these logarithms."""
    return Affine(np.zeros_like(logs), logs, inverse=0.0)


def pool_shares(weights: Array, present: Array) -> tuple[Array, Array]:
    """Each score's (M, n) weight in rows where these are ``present``; and each row's fullness, (n,).

    The fullness is 1 where all the scores are present, and 0 where one is or none. The weights keep their
    proportions, and their sum moves with it from that of ``weights`` to 1.
    """
    weights = weights + _LEAST_WEIGHT
    own = weights[:, None] * present
    shares = own / np.maximum(own.sum(axis=0), _LEAST_WEIGHT / 2)
    mixed = np.maximum(1.0 - np.sum((weights / weights.sum()) ** 2), 1e-12)
    fullness = np.minimum((shares * (1.0 - shares)).sum(axis=0) / mixed, 1.0)
    return shares * (1.0 + (weights.sum() - 1.0) * fullness), fullness


@dataclass(frozen=True, eq=False)
class Pool(FittedMap):
    """Combines several scores into one set of probabilities.

    Parameters
    ----------
    members : list of FittedMap
        A map for each of the M scores.
    weights : ndarray of shape (M,)
        Each score's weight, which is at least 0.
    prior : ndarray of shape (K,)
        The logarithms of the class shares.
    bias : ndarray of shape (K,)
        What is added to each class's logit in a row that has every score.
    absent : ndarray of shape (M, K)
        What is added in a row that lacks each score.

    Notes
    -----
    Take each score through step 1 of `FittedMap` by its own schema, and put its classes in the order of the
    whole. Score i then has the probabilities ``p[i]``. The output is the last line of::

        w = weights + 1e-6
        S = sum(w)
        f = 1 - sum((w / S) ** 2)
        s = w / sum(w)                                  over the scores that the row has
        g = min(sum(s * (1 - s)) / max(f, 1e-12), 1)    over the same scores
        term[i] = s[i] * (1 + g * (S - 1)) * (log(max(members[i](p[i]), 1e-15)) - prior)
        term[i] = absent[i]                             if the row lacks score i
        softmax(prior + g * bias + sum(term))
    """

    kind = "pool"
    members: list[FittedMap]
    weights: Array
    prior: Array
    bias: Array
    absent: Array

    def __post_init__(self) -> None:
        if self.absent.shape != (len(self.members), len(self.prior)) or (self.weights < 0).any():
            raise InputError("a pool needs a weight of at least 0 and a row of biases for each score.")

    def apply(self, scores: Scores) -> Scores:
        several = cast(SeveralScores, scores)
        shares, fullness = pool_shares(self.weights, several.present.T)
        logits = self.prior[:, None] + self.bias[:, None] * fullness
        if self.absent.any():
            logits = logits + self.absent.T @ (1.0 - several.present.T)
        for share, member, own in zip(shares, self.members, several.members, strict=True):
            logs = np.maximum(member.apply(own).log_proba.T, LOG_FLOOR)
            logits = logits + share * (logs - self.prior[:, None])
        return Scores.softmax(logits)

    def only(self, chosen: int) -> "Pool":
        """The map of one score alone. A row that lacks it gets the class shares."""
        members = [member if at == chosen else constant(self.prior) for at, member in enumerate(self.members)]
        weights = 1.0 * (np.arange(len(members)) == chosen)
        return replace(self, members=members, weights=weights, bias=0 * self.bias, absent=0 * self.absent)

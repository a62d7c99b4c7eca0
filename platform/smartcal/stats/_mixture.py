"""Weights of a mixture of fixed distributions."""

import numpy as np

from smartcal.inputs import Array
from smartcal.stats._newton import Expansion, minimise


def fit_mixture_weights(likelihood: Array, weight: Array, prior: Array) -> Array:
    """The mixture with the least log loss, from the (members, n) probabilities of the true classes.

    ``prior`` gives each member a positive number of imagined rows that only it explains.
    """
    total = weight.sum() + prior.sum()

    # The linear term stands in for the constraint: at the minimum the shares sum to 1.
    def problem(shares: Array) -> Expansion:
        mixed = shares @ likelihood

        def direction() -> tuple[Array, Array]:
            ratio = likelihood / mixed
            gradient = total - ratio @ weight - prior / shares
            return gradient, np.linalg.solve(
                (ratio * weight) @ ratio.T + np.diag(prior / shares**2), gradient
            )

        if shares.min() <= 0:
            return np.inf, direction
        return total * shares.sum() - np.log(mixed) @ weight - prior @ np.log(shares), direction

    shares = minimise(problem, np.full(len(prior), 1 / len(prior)), 1e-3 * prior.min()).point
    return shares / shares.sum()

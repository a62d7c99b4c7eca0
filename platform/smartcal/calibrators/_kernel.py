"""Kernel logistic regression on the whole row of scores, as a correction to the shared link."""

import numpy as np

from smartcal import maps
from smartcal.calibrators._basis import DEEP_OFFSET, LENGTH, make_basis
from smartcal.calibrators._link import DEFAULT_PENALTY, link_of
from smartcal.calibrators._matrix import OnDevice, apply_first_stage
from smartcal.calibrators._space import Choice, Real
from smartcal.calibrators.solver import FitContext, fit_class_weights

_OFFSETS = {"deep": DEEP_OFFSET, "shallow": 1e-3}
_BIAS_PENALTY = 1.0
_MOST_CLASSES = 256
_MOST_NUMBERS = 16_000_000
# The link was fitted to these labels already. At full strength it leaves too little for the kernel to learn.
_LINK_SHARE = 0.75


class Kernel(OnDevice):
    """The shared link, corrected by a Laplace kernel over the whole row of scores.

    It learns which classes a classifier confuses, and where, as no linear map can. ``tails`` says
    whether probabilities below about 0.001 still tell rows apart.

    Notes
    -----
    Each row is placed by its log scores, scaled for each class and partly whitened. The kernel's centres are
    up to 192 k-means clusters of those places. They use no labels, so the folds share them. Each class gets a
    ridge-penalised correction on top of three quarters of the logits of ``link``. It is tried with up to 256
    classes.

    A saved file holds the centres. So that none gives away a row's scores, each is rounded to a grid whose
    cells are at least as long, corner to corner, as the distance to its third-nearest different row.
    """

    name = "kernel"
    version = 5
    space = {"penalty": Real(0.002, 10.0, legal=(1e-6, 1e12)), "tails": Choice(tuple(_OFFSETS))}
    grid = (
        {"penalty": 0.01},
        *({"penalty": penalty, "tails": tails} for tails in _OFFSETS for penalty in (0.05, 0.25, 1.5)),
    )

    penalty: float = 0.25
    tails: str = "deep"

    def _fit(self, context: FitContext) -> maps.FittedMap:
        offset, key = _OFFSETS[self.tails], (self.name, self.tails)
        n_classes = context.n_classes
        n_centres = 10 if n_classes == 2 else min(192, 32 * n_classes, max(8, _MOST_NUMBERS // len(context)))
        basis = context.shared(key, lambda: make_basis(context.scores, context.all_weight, offset, n_centres))
        link = maps.Chain([link_of(context, DEFAULT_PENALTY), maps.Temperature(_LINK_SHARE)])
        rescored = apply_first_stage(context, link, "cooled link")
        penalty = np.append(np.full(len(basis.features), self.penalty / (2 * LENGTH)), _BIAS_PENALTY)
        theta = fit_class_weights(rescored, key, basis.features, np.tile(penalty, (n_classes, 1)))
        return basis.correcting(link, theta[:, :-1], theta[:, -1].copy())

    def suits(self, n_rows: float, n_classes: int) -> bool:
        return n_classes <= _MOST_CLASSES

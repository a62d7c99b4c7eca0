"""`Sets.predict` for one traced row, with a uniform draw in place of the library's 64-bit key."""

from typing import Any

import numpy as np

from smartcal.export._traced import by_rank
from smartcal.guarantees import TIE_WIDTH, Sets, adaptive_scores, break_ties
from smartcal.inputs import Scores
from smartcal.maps import FittedMap, look_up, top_class_mask

# Above every probability.
_NO_MASS = 2.0


def sets_of(sets: Sets, fitted: FittedMap, scores: Scores, draw: Any) -> Any:
    """(1, K) booleans. LAC takes no ``draw``, and keeps every label that ties with its threshold."""
    proba, n_classes = (sets.ranking or fitted).apply(scores).proba, scores.n_classes
    thresholds = _thresholds(sets, scores.segments)
    if draw is None:
        masses = break_ties(proba, np.ones(n_classes))
        inside = masses >= thresholds / (1 + TIE_WIDTH)
    else:
        # Rounds off a draw so small that its product with a mass would underflow.
        draw = (draw + 1.0) - 1.0
        masses = break_ties(proba, _tie_breakers(draw, n_classes))
        ascending = np.sort(masses, axis=1)
        ranked = adaptive_scores(sets.rule.shaped(ascending, proba), draw)
        if thresholds.shape[-1] == 1:
            inside = masses >= np.where(ranked >= thresholds, ascending, _NO_MASS).min(axis=1)
        else:
            inside = by_rank(ranked, masses) >= thresholds
    if sets.rule.allow_empty:
        return inside
    return inside | (~inside.any(axis=1) & top_class_mask(masses.T).T)


def _tie_breakers(draw: Any, n_classes: int) -> Any:
    """A factor for each label, as random as the library's: the far decimals of multiples of the draw."""
    multiples = (draw[:, None] + 1.0) * np.random.default_rng(0).uniform(1e5, 1e6, n_classes)
    return 1.0 + TIE_WIDTH * (2.0 * (multiples - np.floor(multiples)) - 1.0)


def _thresholds(sets: Sets, codes: Any) -> Any:
    """What the row's labels must score: one value for all, or one for each."""
    if not sets.segment_thresholds:
        return sets.thresholds if np.ptp(sets.thresholds) else sets.thresholds[:1]
    # A table's last row is for the code -1.
    tables = zip(sets.segment_thresholds, codes.T, strict=True)
    return np.stack([look_up(np.roll(table, 1, axis=0).T, code + 1).T for table, code in tables]).min(axis=0)

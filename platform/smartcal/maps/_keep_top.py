"""Keeps the class that the raw scores put first in first place."""

from dataclasses import dataclass

import numpy as np

from smartcal.inputs import Scores
from smartcal.maps._base import FittedMap, top_class_mask

# The top class leads by this share of its probability, so that rounding cannot produce a tie.
_LEAD = 1e-9


@dataclass(frozen=True, eq=False)
class KeepTop(FittedMap):
    """The output of ``inner``, changed as little as it takes to keep each row's top class.

    The incoming top class is pooled with every class that ``inner`` puts above the pool's mean. Of
    all rows with that top class, this one has the least log loss if ``inner`` is right. A row whose
    top class still leads by a billionth of its probability is left exactly as it is.

    Parameters
    ----------
    inner : FittedMap
        The map whose output is corrected.

    Notes
    -----
    Let q be the output of ``inner``, and t the first largest class of p. For each j from 0 to K − 1, take the
    mean of q_t and the j largest other values of q. Let m be the largest of those means. Every class but t is
    cut to at most m (1 − 1e-9), and t gains what they lose.

    Examples
    --------
    >>> import numpy as np
    >>> from smartcal.maps import Affine, KeepTop
    >>> from smartcal.inputs import Scores
    >>> favours_second = Affine(np.zeros(3), np.log([1.0, 4.0, 1.0]))
    >>> row = Scores(np.array([[0.5, 0.3, 0.2]]))
    >>> favours_second.transform(row).round(3)
    array([[0.263, 0.632, 0.105]])
    >>> KeepTop(favours_second).transform(row).round(3)
    array([[0.447, 0.447, 0.105]])
    """

    kind = "keep_top"
    inner: FittedMap

    def apply(self, scores: Scores) -> Scores:
        top, proba = top_class_mask(scores.proba.T), self.inner.apply(scores).proba.T
        others, own = np.where(top, 0.0, proba), np.where(top, proba, 0.0).sum(axis=0)
        if scores.n_classes == 2:
            level = (own + others.sum(axis=0)) / 2.0
        else:
            # The mean of the top class and the m largest others, for each m.
            sums = np.cumsum(np.sort(others, axis=0)[:0:-1], axis=0) + own
            level = (sums / np.arange(2.0, scores.n_classes + 1)[:, None]).max(axis=0)
        kept = np.minimum(others, np.maximum(level, own) * (1.0 - _LEAD))
        return Scores(np.where(top, own + (others - kept).sum(axis=0), kept).T)

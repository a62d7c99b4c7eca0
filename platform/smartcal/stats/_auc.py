"""The area under the ROC curve."""

import numpy as np

from smartcal.inputs import Array


def share_below(level: Array, weight: Array) -> Array:
    """Per row, the share of ``weight`` at lower levels. Its own level counts half, as ties do in an AUC."""
    at_level = np.bincount(level, weight)
    return ((np.cumsum(at_level) - at_level / 2) / at_level.sum())[level]


def auc_by_row(scores: Array, happened: Array, share: Array) -> Array:
    """Row values whose mean under ``share`` is the AUC, and varies as the AUC does (DeLong).

    ``share`` sums to 1, and both outcomes must have some of it.
    """
    # Only a row's place among the events matters, so a rare class needs no sort of all the rows.
    events = np.unique(scores[happened])
    place = np.searchsorted(events, scores)
    level = 2 * place + (events[np.minimum(place, len(events) - 1)] == scores)
    yes, no = share * happened, share * ~happened
    beats, beaten = share_below(level, no), 1 - share_below(level, yes)
    auc = yes @ beats / yes.sum()
    return auc + np.where(happened, (beats - auc) / yes.sum(), (beaten - auc) / no.sum())

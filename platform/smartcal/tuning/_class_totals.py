"""Makes a blend predict as many rows of each class as a large sample holds."""

import numpy as np

from smartcal import maps
from smartcal.inputs import Sample
from smartcal.maps import FittedMap

#: With fewer rows than this, the observed totals are too noisy to insist on.
LEAST_ROWS = 10_000
_MOST_CLASSES = 10
_TOLERANCE = 0.02
_STEPS = 10


def with_class_totals(blend: FittedMap, rows: Sample) -> FittedMap:
    """The blend, shifted if its total for a class is off.

    A few dozen events hardly tell members apart, so a blend can be far off in their number at little loss.
    """
    if rows.n_classes > _MOST_CLASSES or not rows.class_weight.all():
        return blend
    proba, factor = blend.transform(rows.scores), np.ones(rows.n_classes)
    for step in range(_STEPS):
        gap = rows.class_weight / (factor * ((rows.weight / (proba @ factor)) @ proba))
        if step == 0 and np.abs(gap - 1).max() < _TOLERANCE:
            return blend
        factor *= gap
    return maps.Chain([blend, maps.Affine(np.zeros(rows.n_classes), np.log(factor))])

"""The calibrator that an update starts from."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from smartcal import maps
from smartcal.calibration import Calibration, Population, order_breaks
from smartcal.errors import InputError
from smartcal.estimator import Estimator
from smartcal.inputs import (
    Sample,
    Scores,
)
from smartcal.maps import FittedMap, log_ratio, with_bias
from smartcal.serialisation import PathLike
from smartcal.tuning._correction import Aim

StartFrom = Estimator | Calibration | PathLike | Mapping[str, Any]

# The mean probability of new rows has moved if it is this many standard errors from the earlier shares.
_MOVED_ERRORS = 3.0
_ORDER_PROBES = 500


def starting_map(earlier: Calibration, sample: Sample, aim: Aim) -> FittedMap:
    """The earlier map, for the stated class shares and keeping what ``preserve`` asks for."""
    fitted = earlier.map
    # A file that does not record its shares is taken to be for the stated ones.
    if aim.stated is not None and earlier.population is not None:
        fitted = with_bias(fitted, log_ratio(aim.stated, earlier.population.in_use))
    if aim.preserve == "prediction" and not isinstance(fitted, maps.KeepTop):
        return maps.KeepTop(fitted)
    if aim.preserve == "ranking" and not _keeps_order(earlier, fitted, sample):
        raise InputError(
            'start_from does not keep the order of the scores, so no update can meet preserve="ranking". '
            "Leave preserve out, or fit without start_from."
        )
    return fitted


def _keeps_order(earlier: Calibration, fitted: FittedMap, sample: Sample) -> bool:
    if sample.n_classes == 2:
        return not order_breaks(earlier)
    made_up = Scores.softmax(np.random.default_rng(0).normal(0, 2, (sample.n_classes, _ORDER_PROBES)))
    for scores in (sample.scores, made_up):
        in_raw_order = np.take_along_axis(fitted.transform(scores), scores.proba.argsort(axis=1), axis=1)
        if np.diff(in_raw_order).min() < -1e-12:
            return False
    return True


def population_after_update(earlier: Calibration, sample: Sample, fitted: FittedMap) -> Population:
    """The class shares that an updated map is for, which a few labels would tell poorly.

    The map's own mean on the new rows is steadier, and the earlier shares more so unless that mean has moved.
    """
    counted, proba = Population.of(sample, fitted), fitted.transform(sample.scores)
    share = sample.weight / sample.total_weight
    mean = share @ proba
    error = np.sqrt(share**2 @ (proba - mean) ** 2)
    if (
        earlier.population is not None
        and (np.abs(mean - earlier.population.fitted) <= _MOVED_ERRORS * error).all()
    ):
        return replace(earlier.population, rows=counted.rows)
    return Population(mean, rows=counted.rows)

"""The calibrator that an update starts from."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.frozen import FrozenEstimator

from smartcal.calibrators import (
    FittedMap,
    LoadedCalibrator,
    MapEstimator,
    Population,
    log_ratio,
    maps,
    order_breaks,
    read_calibrator,
    with_bias,
)
from smartcal.errors import InputError
from smartcal.inputs import (
    CONFIDENCE,
    Sample,
    Schema,
    Scores,
    Segmentation,
    Segments,
    as_array,
    find_classes,
    listing,
)
from smartcal.serialisation import PathLike
from smartcal.tuning._correction import Aim

StartFrom = MapEstimator | PathLike | Mapping[str, Any]

# The mean probability of new rows has moved if it is this many standard errors from the earlier shares.
_MOVED_ERRORS = 3.0
_ORDER_PROBES = 500


def read_earlier(start_from: StartFrom) -> MapEstimator:
    """The fitted calibrator that ``start_from`` is, names or holds."""
    source = "start_from"
    if isinstance(start_from, FrozenEstimator):
        start_from = start_from.estimator
    if isinstance(start_from, str | os.PathLike):
        start_from, source = read_calibrator(start_from), str(start_from)
    if isinstance(start_from, Mapping):
        if "multi_label" in start_from:
            raise InputError(
                f"{source} holds a multi-label calibrator, which cannot be updated; fit a new one."
            )
        return LoadedCalibrator.from_document(dict(start_from), source)
    if not isinstance(start_from, MapEstimator):
        raise InputError(
            f"start_from must be a fitted calibrator, or its file; got a {type(start_from).__name__}."
        )
    if not start_from.__sklearn_is_fitted__():
        raise InputError("start_from is not fitted. Fit it first, or give the path of its file.")
    return start_from


def schema_for_update(
    earlier: MapEstimator, input_kind: str, classes: ArrayLike | None, segments: Segments | None, n_rows: int
) -> Schema:
    """The earlier schema with any new segments. Arguments that contradict it are an error."""
    schema, known = earlier.schema_, earlier.schema_.classes.tolist()
    kind = CONFIDENCE if schema.confidence else schema.input_kind
    # The default cannot be told from silence, so it gives way.
    if input_kind not in ("probabilities", kind):
        raise InputError(
            f"start_from takes {kind}, but input_kind is {input_kind!r}. Give scores of its kind."
        )
    if classes is not None:
        given = as_array(classes, "classes").tolist()
        if find_classes(given, known) != list(range(len(known))):
            raise InputError(
                f"classes is {listing(given)}, but start_from has {listing(known)}. Leave classes out, "
                "and give the scores as that calibrator takes them."
            )
    if segments is not None:
        if schema.segmentation is None:
            return replace(
                schema, segmentation=Segmentation.fit(segments, n_rows, first_is_class=schema.confidence)
            )
        return replace(schema, segmentation=schema.segmentation.extended(segments, n_rows))
    if schema.segmentation and any(isinstance(part, maps.Segmented) for part in earlier.map_.walk()):
        raise InputError(
            f"start_from has corrections by {listing(schema.segmentation.names)}. Give the new rows' "
            "segments too (--by)."
        )
    return schema


def starting_map(earlier: MapEstimator, sample: Sample, aim: Aim) -> FittedMap:
    """The earlier map, for the stated class shares and keeping what ``preserve`` asks for."""
    fitted = earlier.map_
    # A file that does not record its shares is taken to be for the stated ones.
    if aim.stated is not None and earlier.population_ is not None:
        fitted = with_bias(fitted, log_ratio(aim.stated, earlier.population_.in_use))
    if aim.preserve == "prediction" and not isinstance(fitted, maps.KeepTop):
        return maps.KeepTop(fitted)
    if aim.preserve == "ranking" and not _keeps_order(earlier, fitted, sample):
        raise InputError(
            'start_from does not keep the order of the scores, so no update can meet preserve="ranking". '
            "Leave preserve out, or fit without start_from."
        )
    return fitted


def _keeps_order(earlier: MapEstimator, fitted: FittedMap, sample: Sample) -> bool:
    if sample.n_classes == 2:
        return not order_breaks(earlier)
    made_up = Scores.softmax(np.random.default_rng(0).normal(0, 2, (sample.n_classes, _ORDER_PROBES)))
    for scores in (sample.scores, made_up):
        in_raw_order = np.take_along_axis(fitted.transform(scores), scores.proba.argsort(axis=1), axis=1)
        if np.diff(in_raw_order).min() < -1e-12:
            return False
    return True


def population_after_update(earlier: MapEstimator, sample: Sample, fitted: FittedMap) -> Population:
    """The class shares that an updated map is for, which a few labels would tell poorly.

    The map's own mean on the new rows is steadier, and the earlier shares more so unless that mean has moved.
    """
    counted, proba = Population.of(sample, fitted), fitted.transform(sample.scores)
    share = sample.weight / sample.total_weight
    mean = share @ proba
    error = np.sqrt(share**2 @ (proba - mean) ** 2)
    if (
        earlier.population_ is not None
        and (np.abs(mean - earlier.population_.fitted) <= _MOVED_ERRORS * error).all()
    ):
        return replace(earlier.population_, rows=counted.rows)
    return Population(mean, rows=counted.rows)

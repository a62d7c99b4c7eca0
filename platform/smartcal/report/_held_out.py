"""Predictions for rows that took no part in fitting or selecting the calibrator that made them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from smartcal.assessment import Outcomes
from smartcal.calibration import Calibration, as_calibration
from smartcal.display import percent
from smartcal.errors import InputError
from smartcal.guarantees import keys_of_ids
from smartcal.inputs import Array, Sample, Schema, Scores, segmented, subsample, take_rows
from smartcal.tuning import SmartCalClassifier

_TIED_ROWS = 200
# How far apart the two highest scores of a row are put to see whether a map keeps their order.
_NEAR_TIE = 1e-6
# What one second of a time limit is given to work on, and the least that is worth judging.
_ROWS_A_SECOND, _CELLS_A_SECOND, _LEAST_ROWS = 20_000, 100_000, 2_000


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The same labelled rows with raw and with calibrated probabilities."""

    raw: Outcomes
    calibrated: Outcomes
    #: Which fit made each entry's prediction.
    folds: Array
    sets: Array | None = None
    #: Whether the maps are such that no row's top class can change.
    keeps_top: bool = False
    #: Per figure: the standard error that comes from which rows the calibrator happened to be fitted on.
    fit_error: dict[str, float] = field(default_factory=dict)
    #: Whether each fit saw only rows that came before those that it predicted.
    later: bool = False

    @classmethod
    def of(
        cls,
        raw: Outcomes,
        calibrated: Array,
        folds: Array | None = None,
        sets: Array | None = None,
        **rest: Any,
    ) -> "HeldOut":
        """The arrays have an entry for each row of the sample that ``raw`` came from."""
        fold_of = np.zeros(len(raw), dtype=np.intp) if folds is None else folds[raw.origin]
        return cls(raw, raw.with_probabilities(calibrated), fold_of, take_rows(sets, raw.origin), **rest)

    def take(self, rows: Array) -> "HeldOut":
        if len(rows) == len(self.raw):
            return self
        raw, calibrated, sets = self.raw.take(rows), self.calibrated.take(rows), take_rows(self.sets, rows)
        return replace(self, raw=raw, calibrated=calibrated, folds=self.folds[rows], sets=sets)

    @property
    def sample(self) -> Sample:
        return self.raw.sample


def fitted_and_scores(calibrator: Any, scores: Any) -> tuple[Calibration, Any]:
    """The calibration and its raw scores. A `SmartCalClassifier` is given features, and scores them."""
    calibration = as_calibration(calibrator)
    return calibration, calibrator.raw_scores(scores) if isinstance(
        calibrator, SmartCalClassifier
    ) else scores


def own_segments(schema: Schema, segments: Any) -> Any:
    """Segments that a calibrator does not take still serve to break the evidence down."""
    return None if schema.segmentation is None and schema.layout.predicted is None else segments


def refuse_fitted_rows(calibration: Calibration, labelled: Outcomes) -> None:
    if calibration.summary is not None and (
        share := calibration.summary.fitted_share(labelled.sample.scores)
    ):
        rows = (
            "These are the very scores"
            if share == 1
            else f"About {percent(share)} of these scores are among those"
        )
        raise InputError(
            f"{rows} that the calibrator was fitted on, so they would make it look better than it is. Give "
            "only rows that it has not seen, or estimate its gain in folds."
        )


def by_own_levels(sample: Sample, schema: Schema, segments: Any, n_rows: int) -> Outcomes:
    """The rows with the levels that a check would give them, whichever the calibrator uses."""
    if segments is None:
        return Outcomes.of(sample, replace(schema, segmentation=None))
    sample, found = segmented(sample, segments, n_rows, first_is_class=schema.confidence)
    return Outcomes.of(sample, replace(schema, segmentation=found))


def within_limit(sample: Sample, seconds: float, seed: int, *, evenly: bool) -> tuple[Sample, list[str]]:
    """As many of the rows as the limit allows, and a note if that is not all. Sets need them ``evenly``."""
    n_rows = max(seconds * min(_ROWS_A_SECOND, _CELLS_A_SECOND / sample.n_classes), _LEAST_ROWS)
    if len(sample) <= n_rows:
        return sample, []
    if evenly:
        part = sample.take(
            np.sort(np.random.default_rng(seed).choice(len(sample), int(n_rows), replace=False))
        )
    else:
        part = subsample(sample, int(n_rows), seed)
    return part, [f"To meet the time limit, the evidence rests on {len(part):,} of {len(sample):,} rows."]


def stated_shares(calibration: Calibration) -> Sequence[Array | None]:
    return [part.stated_shares for part in calibration.parts]


def sets_of(calibration: Calibration, scores: Scores) -> Array | None:
    """Each row's prediction set, if the calibration makes them."""
    if (sets := calibration.sets) is None:
        return None
    return sets.predict(calibration.map, scores, keys_of_ids(np.arange(len(scores)), len(scores), sets.seed))[
        0
    ]


def keeps_top_class(calibration: Calibration, scores: Scores) -> bool:
    """Whether the top class stays even where it leads by a hair, whichever of the best two it is."""
    if calibration.schema.many_labels:
        return False
    some = scores.take(np.resize(np.arange(0, len(scores), max(len(scores) // _TIED_ROWS, 1)), _TIED_ROWS))
    rows, best = np.arange(_TIED_ROWS), np.argsort(-some.proba, axis=1)[:, :2]
    level = np.take_along_axis(some.proba, best, axis=1).mean(axis=1)
    for first, second in (best.T, best.T[::-1]):
        proba = some.proba.copy()
        proba[rows, first], proba[rows, second] = level * (1 + _NEAR_TIE), level * (1 - _NEAR_TIE)
        tied = Scores(proba, floor=some.floor, from_logits=some.from_logits, segments=some.segments)
        if (calibration.map.transform(tied).argmax(axis=1) != first).any():
            return False
    return True

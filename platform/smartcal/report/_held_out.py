"""Predictions for rows that took no part in fitting or selecting the calibrator that made them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from smartcal.assessment import Outcomes
from smartcal.calibration import Calibration, as_calibration, refuse_fitted_share
from smartcal.errors import InputError
from smartcal.estimator import sketched
from smartcal.guarantees import keys_of_ids
from smartcal.inputs import (
    Array,
    Sample,
    Schema,
    Scores,
    binned,
    hold_out,
    segmented,
    subsample,
    take_rows,
    with_bounds,
)
from smartcal.tuning import SmartCalClassifier

Compared = Literal["raw scores", "base rate", "best single score"]

_TIED_ROWS = 200
# How far apart the two highest scores of a row are put to see whether a map keeps their order.
_NEAR_TIE = 1e-6
# What one second of a time limit is given to work on, and the least that is worth judging.
_ROWS_A_SECOND, _CELLS_A_SECOND, _LEAST_ROWS = 20_000, 100_000, 2_000
# Sets are random, so counts are shared among about this many draws.
_SET_DRAWS = 100_000


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The same labelled rows with raw and with calibrated probabilities."""

    raw: Outcomes
    #: What the gain is over: ``raw``, or where that has no loss, the `baseline_of` the fit.
    before: Outcomes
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
        baseline: Array | None,
        folds: Array | None = None,
        sets: Array | None = None,
        ends: Array | None = None,
        **rest: Any,
    ) -> "HeldOut":
        """The arrays have an entry for each row of the sample that ``raw`` came from."""
        fold_of = np.zeros(len(raw), dtype=np.intp) if folds is None else folds[raw.origin]
        before = raw if baseline is None else raw.with_probabilities(baseline)
        return cls(
            raw,
            before,
            raw.with_probabilities(calibrated, ends),
            fold_of,
            take_rows(sets, raw.origin),
            **rest,
        )

    def take(self, rows: Array) -> "HeldOut":
        if len(rows) == len(self.raw):
            return self
        raw, calibrated, sets = self.raw.take(rows), self.calibrated.take(rows), take_rows(self.sets, rows)
        before = raw if self.before is self.raw else self.before.take(rows)
        return replace(self, raw=raw, before=before, calibrated=calibrated, folds=self.folds[rows], sets=sets)

    def at_confidence(self, confidence: float) -> "HeldOut":
        """The same rows, with intervals at this level."""
        if confidence == self.raw.confidence:
            return self
        raw, before, calibrated = (
            replace(side, confidence=confidence) for side in (self.raw, self.before, self.calibrated)
        )
        return replace(
            self, raw=raw, before=raw if self.before is self.raw else before, calibrated=calibrated
        )

    @property
    def sample(self) -> Sample:
        return self.raw.sample

    @property
    def baseline(self) -> Compared:
        """What ``before`` is."""
        if self.raw.schema.has_raw_probabilities:
            return "raw scores"
        return "best single score" if self.raw.schema.scores else "base rate"


def ends_of(calibration: Calibration, sample: Sample) -> Array | None:
    """For bins, the (n, 2, K) calibrated probabilities at their lowest and their highest score."""
    if sample.bounds is None:
        return None
    return np.stack([calibration.map.transform(end) for end in sample.scores_at_bounds()], axis=1)


def baseline_of(calibration: Calibration, scores: Scores) -> Array | None:
    """What the fitted rows would have given without this map, if the scores are no probabilities."""
    if calibration.schema.has_raw_probabilities:
        return None
    if calibration.schema.scores:
        return calibration.baseline(scores)
    shares = np.array([part.population_given(None).in_use for part in calibration.parts])
    return np.tile(shares[:, 1] if calibration.schema.many_labels else shares[0], (len(scores), 1))


def fitted_and_scores(calibrator: Any, scores: Any) -> tuple[Calibration, Any]:
    """The calibration and its raw scores. A `SmartCalClassifier` is given features, and scores them."""
    calibration = as_calibration(calibrator)
    return calibration, calibrator.raw_scores(scores) if isinstance(
        calibrator, SmartCalClassifier
    ) else scores


def own_segments(schema: Schema, segments: Any) -> Any:
    """Segments that a calibrator does not take still serve to break the evidence down."""
    return None if schema.segmentation is None and schema.layout.predicted is None else segments


def bounded(sample: Sample, schema: Schema, bounds: Any, scores: Any) -> Sample:
    """With the lowest and the highest score of each of the caller's rows, if they stand for bins."""
    if bounds is None:
        return sample
    if not isinstance(bounds, Sequence) or [np.shape(end) for end in bounds] != [np.shape(scores)] * 2:
        raise InputError("bounds must be a pair: the lowest and the highest scores, each shaped as scores.")
    return with_bounds(sample, schema, *bounds)


def refuse_fitted_rows(calibration: Calibration, labelled: Sample) -> None:
    if calibration.summary is not None:
        refuse_fitted_share(calibration.summary.fitted_share(*sketched(labelled.present())))


class Levels(NamedTuple):
    """The levels that a check would give the caller's rows, whichever the calibrator uses."""

    schema: Schema
    codes: Array | None

    @classmethod
    def of(cls, sample: Sample, schema: Schema, segments: Any, n_rows: int) -> "Levels":
        if segments is None:
            return cls(replace(schema, segmentation=None), None)
        sample, found = segmented(sample, segments, n_rows, first_is_class=schema.confidence)
        codes = np.zeros((n_rows, len(found.columns)), dtype=np.intp)
        codes[sample.positions] = np.asarray(sample.scores.segments)
        return cls(replace(schema, segmentation=found), codes)

    def binned(self, sample: Sample, *keys: Array) -> Sample:
        """Rows stay apart by level, and by each of ``keys``, which have codes for each of the caller's."""
        by = [key.reshape(len(key), -1)[sample.positions] for key in (self.codes, *keys) if key is not None]
        return binned(sample, np.column_stack(by) if by else None)

    def outcomes(self, sample: Sample) -> Outcomes:
        codes = None if self.codes is None else self.codes[sample.positions]
        return Outcomes.of(sample.with_scores(sample.scores.with_segments(codes)), self.schema)


def pieces_for_sets(sample: Sample) -> tuple[Sample, Array]:
    """Counts cut into even pieces, each of which gets one draw of a set; and the row that each is from."""
    if sample.counts is None:
        return sample, np.arange(len(sample))
    pieces = np.minimum(np.ceil(sample.counts * (_SET_DRAWS / sample.n_rows)), sample.counts).astype(np.intp)
    rows, rank = numbered_copies(pieces)
    return sample.take(rows).part((sample.counts[rows] + rank) // pieces[rows]), rows


def numbered_copies(copies: Array) -> tuple[Array, Array]:
    """Each position so many times, and each copy's number from 0."""
    rows = np.repeat(np.arange(len(copies)), copies)
    return rows, np.arange(len(rows)) - (np.cumsum(copies) - copies)[rows]


def within_limit(sample: Sample, seconds: float, seed: int, *, evenly: bool) -> tuple[Sample, list[str]]:
    """As many of the rows as the limit allows, and a note if that is not all. Sets need them ``evenly``."""
    n_rows = max(seconds * min(_ROWS_A_SECOND, _CELLS_A_SECOND / sample.n_classes), _LEAST_ROWS)
    if len(sample) <= n_rows:
        return sample, []
    if evenly and sample.counts is not None:
        part = hold_out(sample, n_rows / sample.n_rows, False, np.random.default_rng(seed))[1]
    elif evenly:
        part = sample.take(
            np.sort(np.random.default_rng(seed).choice(len(sample), int(n_rows), replace=False))
        )
    else:
        part = subsample(sample, int(n_rows), seed)
    return part, [f"To meet the time limit, the evidence rests on {part.n_rows:,} of {sample.n_rows:,} rows."]


def stated_shares(calibration: Calibration) -> Sequence[Array | None]:
    return [part.stated_shares for part in calibration.parts]


def sets_of(calibration: Calibration, sample: Sample) -> Array | None:
    """Each row's prediction set, if the calibration makes them."""
    if (sets := calibration.sets) is None:
        return None
    # A threshold may cut a bin, whose mean would put all its rows on one side.
    scores, rows = sample.scores_within_bounds(np.random.default_rng(sets.seed)), np.arange(len(sample))
    return sets.predict(calibration.map, scores, keys_of_ids(rows, len(rows), sets.seed))[0]


def keeps_top_class(calibration: Calibration, scores: Scores) -> bool:
    """Whether the top class stays even where it leads by a hair, whichever of the best two it is."""
    if calibration.schema.many_labels or not calibration.schema.has_raw_probabilities:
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

"""Predictions for rows that took no part in fitting or selecting the calibrator that made them."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from smartcal.inputs import Array, Sample, Scores, at_base_rate, take_rows
from smartcal.metrics.arrays import row_brier, row_log_loss
from smartcal.report._given import Given, Read
from smartcal.report._words import percent

ROW_LOSSES = {"log_loss": row_log_loss, "brier": row_brier}

_TIED_ROWS = 200
# How far apart the two highest scores of a row are put to see whether a map keeps their order.
_NEAR_TIE = 1e-6


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Labelled rows with their calibrated probabilities and any sets. ``folds`` says which fit made each."""

    read: Read
    calibrated: Array
    folds: Array
    sets: Array | None = None
    #: Whether the maps are such that no row's top class can change.
    keeps_top: bool = False
    #: Per metric: the standard deviation that comes from which rows the calibrator happened to be fitted on.
    fit_spread: dict[str, float] = field(default_factory=dict)
    #: The classes' shares among the rows as given, if the weights have been changed to a stated base rate.
    given_shares: Array | None = None
    notes: tuple[str, ...] = ()

    @property
    def sample(self) -> Sample:
        return self.read.sample

    @property
    def classes(self) -> Array:
        return self.read.schema.classes

    def take(self, rows: Array) -> "HeldOut":
        parts = {"calibrated": self.calibrated, "folds": self.folds, "sets": self.sets}
        return replace(self, read=self.read.take(rows), **{k: take_rows(v, rows) for k, v in parts.items()})

    def noting(self, *notes: str) -> "HeldOut":
        return replace(self, notes=(*self.notes, *notes))

    def in_population(self, base_rate: Array | None) -> "HeldOut":
        """The rows weighted to stand for a population with these class shares."""
        if base_rate is None:
            return self
        sample = at_base_rate(self.sample, base_rate)
        shares = self.sample.class_weight / self.sample.total_weight
        weighted = replace(self, read=replace(self.read, sample=sample), given_shares=shares)
        return weighted if sample.weight.all() else weighted.take(np.flatnonzero(sample.weight))


def predict_rows(calibrator: Any, read: Read, given: Given) -> HeldOut:
    """What a fitted calibrator says of rows that were read from ``given``."""
    scores, schema = read.sample.scores, calibrator.calibration_.schema
    notes = []
    if schema.segmentation is not None and read.segmentation is None:
        notes.append("The calibrator has segments but these rows came without, so they got its overall map.")
    if calibrator.calibration_.summary is not None and (
        share := calibrator.calibration_.summary.fitted_share(scores)
    ):
        notes.append(
            f"About {percent(share, 0)} of these rows are among those that the calibrator was fitted on. "
            "They flatter it and hide drift: leave them out."
        )
    sets = None
    if hasattr(calibrator, "predict_sets"):
        part = given.take(read.positions)
        own = {"segments": part.segments} if schema.segmentation and read.segmentation else {}
        sets = calibrator.predict_sets(part.scores, row_ids=read.positions, **own)
    calibrated = np.ascontiguousarray(calibrator.calibration_.map.transform(scores))
    keeps_top = keeps_near_ties(calibrator.calibration_.map.transform, scores)
    return HeldOut(
        read, calibrated, np.zeros(len(scores), dtype=np.intp), sets, keeps_top, notes=tuple(notes)
    )


def keeps_near_ties(predict: Any, scores: Scores) -> bool:
    """Whether the top class stays even where it leads by a hair, whichever of the best two it is."""
    some = scores.take(np.resize(np.arange(0, len(scores), max(len(scores) // _TIED_ROWS, 1)), _TIED_ROWS))
    rows, best = np.arange(_TIED_ROWS), np.argsort(-some.proba, axis=1)[:, :2]
    level = np.take_along_axis(some.proba, best, axis=1).mean(axis=1)
    for first, second in (best.T, best.T[::-1]):
        proba = some.proba.copy()
        proba[rows, first], proba[rows, second] = level * (1 + _NEAR_TIE), level * (1 - _NEAR_TIE)
        tied = Scores(proba, floor=some.floor, from_logits=some.from_logits, segments=some.segments)
        if (predict(tied).argmax(axis=1) != first).any():
            return False
    return True

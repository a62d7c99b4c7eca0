"""The doubts about rows that a caller has not checked already."""

from typing import Any

from smartcal.doubts import (
    Doubt,
    Guess,
    doubts_about,
    doubts_about_scores,
    guesses_about,
)
from smartcal.inputs import class_named_in, column_names
from smartcal.report._given import Given, Read


def doubts_of(calibrator: Any, read: Read, given: Given, *, guessed: bool = True) -> tuple[Doubt, ...]:
    """``read`` holds the labelled rows. Unless ``guessed``, the calibrator settles which column is which."""
    if read.multi_label:
        return _of_many_labels(calibrator, read, given)
    if not len(read.sample):
        return doubts_about_scores(given.scores, read.schema.input_kind)
    return doubts_about(read.sample, read.schema, given.scores, _guesses(calibrator, read) if guessed else ())


def _guesses(calibrator: Any, read: Read) -> tuple[Guess, ...]:
    """A loaded calibrator does not say whether its classes were guessed, and its fit has had its say."""
    inner = getattr(calibrator, "calibrator", None)
    updates = any(getattr(model, "start_from", None) is not None for model in (calibrator, inner))
    if not hasattr(calibrator, "classes") or hasattr(inner, "calibration_") or updates:
        return ()
    stated = getattr(inner, "classes", None) if calibrator.classes is None else calibrator.classes
    return guesses_about(read.schema, stated)


def _of_many_labels(calibrator: Any, read: Read, given: Given) -> tuple[Doubt, ...]:
    if not len(read.sample):
        return doubts_about_scores(calibrator.read_scores(given.scores).ravel("K"), read.schema.input_kind)
    if hasattr(calibrator, "labels_"):
        scores, outcomes = calibrator.read_scores(given.scores), calibrator.read_labels(given.y)
        labels = calibrator.labels_.tolist()
    else:
        rows, schema = calibrator.read_rows(given.scores, given.y)
        scores, outcomes, labels = rows.scores, rows.outcomes, list(schema.labels)
    columns = column_names(given.scores) or ()
    named = bool(columns) and bool(column_names(given.y)) and class_named_in(columns[-1], labels) is not None
    return doubts_about(read.sample, read.schema, scores.ravel("K"), ())

"""The two ways to get a gain: by nested cross-validation, or on rows that the calibrator never saw."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from smartcal.assessment import Means, Outcomes
from smartcal.calibration import Calibration, as_calibration
from smartcal.deadline import Deadline
from smartcal.doubts import Doubt, doubts_about
from smartcal.errors import InputError
from smartcal.estimator import Estimator, LoadedCalibrator, against_earlier
from smartcal.inputs import (
    Segments,
    check_integer,
    check_number,
    labelled_if_chosen,
    read_later_sample,
    read_seed,
    take_rows,
)
from smartcal.report._cross_fit import CrossFit
from smartcal.report._gain import Gain, gain_of
from smartcal.report._held_out import (
    HeldOut,
    Levels,
    baseline_of,
    bounded,
    ends_of,
    fitted_and_scores,
    keeps_top_class,
    own_segments,
    pieces_for_sets,
    refuse_fitted_rows,
    sets_of,
    stated_shares,
    within_limit,
)
from smartcal.stats import LEVEL, read_confidence
from smartcal.tuning import SmartCalClassifier


def estimate_gain(
    calibrator: BaseEstimator,
    scores: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    segments: Segments | None = None,
    counts: ArrayLike | None = None,
    bounds: tuple[ArrayLike, ArrayLike] | None = None,
    time: ArrayLike | None = None,
    folds: int = 5,
    confidence: float = LEVEL,
    time_limit: float | None = None,
    doubts: Sequence[Doubt] | None = None,
    notes: Sequence[str] = (),
    random_state: int | None = 0,
    on_fold: Callable[[int, int], None] | None = None,
) -> Gain:
    """Estimate what calibration gains by cross-validation, so that all labelled rows can go into the fit.

    The whole fit, with its search, is repeated for each fold. Each row is then judged by the fit that never
    saw it.

    Parameters
    ----------
    calibrator : estimator
        Any of SmartCal's, fitted or not. It is left as it is: a copy is fitted for each fold. Under a
        ``base_rate``, the held-out rows are weighted to it.
    scores : array-like of shape (n,) or (n, K)
        For a `SmartCalClassifier`, the features.
    y : array-like of shape (n,), or (n, L) for a multi-label calibrator
    sample_weight, groups, counts : array-like of shape (n,), default=None
        A weighted row is one observation, and a row with a count is that many. A group stays in one fold.
        Many rows are pooled into bins as in `assess`, and each bin's rows are shared among the folds.
    segments : array-like, frame or dict, default=None
        Passed to the fits. The result has figures for each, even if the calibrator does not use them.
    bounds : pair of array-like, default=None
        If each row stands for a bin of scores, the bin's lowest and its highest score, each shaped as
        ``scores``.
    time : array-like of shape (n,), default=None
        Each row's date. The latest three fifths of the rows are then cut into folds in order of time, and
        each fold is judged by a fit on all the rows before it. Rows of one date stay together. The intervals
        are widened by how much the gain differs between periods.
    folds : int, default=5
    confidence : float, default=0.95
        The confidence level of the result's intervals. The verdict and its explanation always use 95%.
    time_limit : float, default=None
        Seconds for the whole call; None is the calibrator's own limit. To meet it, rows that cannot be
        pooled are sampled, keeping rare classes, and the last folds are left out. A note then says so. Two
        folds are always fitted, and the classifier inside a `SmartCalClassifier` is never cut short.
    doubts : sequence of Doubt, default=None
        What `smartcal.doubts.find_doubts` found. None runs that check; an empty sequence skips it.
    notes : sequence of str, default=()
        Remarks on the rows, such as how they were drawn, to show with the result's own.
    random_state : int or None, default=0
    on_fold : callable, default=None
        Called as ``on_fold(done, total)`` after each fold.

    Returns
    -------
    Gain

    Examples
    --------
    >>> import smartcal
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.random(1000)
    >>> estimate_gain(smartcal.make_calibrator("platt"), scores, rng.random(1000) < scores).verdict
    'no clear gain'
    """
    check_integer("folds", folds, 2, 100)
    confidence = read_confidence(confidence)
    if isinstance(calibrator, LoadedCalibrator) or not isinstance(calibrator, Estimator | SmartCalClassifier):
        raise InputError(
            f"A {type(calibrator).__name__} cannot be fitted in folds. Pass one of SmartCal's estimators, or "
            "use measure_gain on rows that it has not seen."
        )
    columns = {"sample_weight": sample_weight, "groups": groups, "segments": segments, "counts": counts}
    columns["time"], fitted = time, _calibration_if_fitted(calibrator)
    scores, y, columns = labelled_if_chosen(scores, y, columns)
    if time is None and fitted is not None and "half_life" in fitted.record.about:
        raise InputError(
            "This calibrator was fitted with time=, so its gain is measured on later rows. Pass time= too."
        )
    own_limit = calibrator.seconds_allowed() if isinstance(calibrator, Estimator) else calibrator.time_limit
    deadline = _deadline(own_limit if time_limit is None else time_limit)
    run, earlier = CrossFit(folds, read_seed(random_state), deadline, on_fold, fitted, list(notes)), None
    if isinstance(calibrator, Estimator):
        sample, schema = calibrator.read_sample(scores, y, **columns)
        doubts = calibrator.doubts_about(sample, schema, scores) if doubts is None else doubts
        rows = run.of_estimator(calibrator, bounded(sample, schema, bounds, scores), schema)
        earlier = _under_earlier(calibrator, rows, scores, segments)
    else:
        rows = run.of_classifier(calibrator, scores, y, columns)
        doubts = doubts_about(rows.sample, rows.raw.schema, None, ()) if doubts is None else doubts
    gain = gain_of(rows, fitted, doubts, run.seed, run.notes, earlier, confidence)
    if run.against_default is None:
        return gain
    paired = run.against_default.at_confidence(confidence)
    default, classic = Means.of(paired.before), Means.of(paired.calibrated)
    return replace(
        gain, against_default=classic.change_from(default, "log_loss", paired.fit_error["log_loss"])
    )


def measure_gain(
    calibrator: Any,
    scores: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    segments: Segments | None = None,
    counts: ArrayLike | None = None,
    bounds: tuple[ArrayLike, ArrayLike] | None = None,
    confidence: float = LEVEL,
    time_limit: float | None = None,
    doubts: Sequence[Doubt] | None = None,
    notes: Sequence[str] = (),
    random_state: int | None = 0,
) -> Gain:
    """Measure what a fitted or loaded calibrator gains, on labelled rows that it has never seen.

    Parameters
    ----------
    calibrator : fitted estimator, Calibration or path
        If it is for a stated base rate, the rows are weighted to that.
    scores, y, sample_weight, groups, segments, counts, bounds, confidence, doubts, notes, random_state
        As in `estimate_gain`.
    time_limit : float, default=None
        Seconds for the whole call. Rows are sampled to meet it.

    Returns
    -------
    Gain

    Raises
    ------
    InputError
        If the calibrator recognises rows that it was fitted on.

    Examples
    --------
    >>> import smartcal
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.random(2000)
    >>> y = rng.random(2000) < scores**3
    >>> fitted = smartcal.make_calibrator("beta").fit(scores[:1000], y[:1000])
    >>> measure_gain(fitted, scores[1000:], y[1000:]).verdict
    'helps'
    """
    seed, deadline, confidence = read_seed(random_state), _deadline(time_limit), read_confidence(confidence)
    calibration, scores = fitted_and_scores(calibrator, scores)
    columns = {"sample_weight": sample_weight, "groups": groups, "segments": segments, "counts": counts}
    schema = calibration.schema
    n_rows = len(calibration.read_scores(scores, own_segments(schema, segments)))
    sample = bounded(read_later_sample(schema, scores, y, **columns), schema, bounds, scores)
    refuse_fitted_rows(calibration, sample)
    # The fit has settled which column is which, so nothing is a guess.
    doubts = doubts_about(sample, schema, scores, ()) if doubts is None else doubts
    doubts = against_earlier(doubts, calibration, sample)
    levels = Levels.of(sample, schema, segments, n_rows)
    sample, limited = within_limit(levels.binned(sample.present()), deadline.left, seed, evenly=False)
    if calibration.sets is not None:
        sample = pieces_for_sets(sample)[0]
    rows = HeldOut.of(
        levels.outcomes(sample).at_base_rate(stated_shares(calibration)),
        calibration.map.transform(sample.scores),
        baseline_of(calibration, sample.scores),
        sets=sets_of(calibration, sample),
        ends=ends_of(calibration, sample),
        keeps_top=keeps_top_class(calibration, sample.scores),
    )
    earlier = _under_earlier(calibrator, rows, scores, segments)
    return gain_of(rows, calibration, doubts, seed, [*notes, *limited], earlier, confidence)


def _deadline(seconds: float | None) -> Deadline:
    if seconds not in (None, math.inf):
        check_number("time_limit", seconds, 0)
    return Deadline.after(seconds)


def _calibration_if_fitted(estimator: Estimator | SmartCalClassifier) -> Calibration | None:
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return None
    return estimator.calibration_


def _under_earlier(calibrator: Any, rows: HeldOut, scores: Any, segments: Any) -> Outcomes | None:
    """The rows as seen by the calibrator that an update starts from, for the same population."""
    params = calibrator.get_params() if isinstance(calibrator, BaseEstimator) else {}
    starts = [value for name, value in params.items() if name.endswith("start_from") and value is not None]
    if not starts:
        return None
    earlier, raw = as_calibration(starts[0]), rows.raw
    if raw.given_shares is not None and earlier.population is not None:
        earlier = replace(earlier, rule=None, sets=None).with_base_rate(raw.class_shares)
    read = earlier.schema.read_scores(scores, own_segments(earlier.schema, segments))
    given = np.asarray(raw.sample.positions)
    if raw.sample.bounds is None:
        return replace(raw, origin=given).with_probabilities(earlier.map.transform(read))
    # A bin has the segments of any of its rows, but a score of its own.
    own = raw.sample.scores.with_segments(take_rows(read.segments, given))
    return replace(raw, origin=np.arange(len(raw))).with_probabilities(earlier.map.transform(own))

"""What calibration gains on held-out rows: estimates, intervals and a verdict."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from smartcal.calibration import order_breaks
from smartcal.doubts import Doubt
from smartcal.estimator import LoadedCalibrator
from smartcal.inputs import check_integer, check_number, read_seed
from smartcal.metrics.arrays import effective_rows, row_log_loss
from smartcal.report._bootstrap import (
    Bootstrap,
    Estimate,
    auc_by_row,
    ece_given,
    ece_if_calibrated,
    ece_terms,
)
from smartcal.report._cross_fit import Plan, predict_out_of_fold, read_for_fit, time_limit_of, within_limit
from smartcal.report._doubting import doubts_of
from smartcal.report._given import Given, is_multi_label, read_rows, unwrapped
from smartcal.report._held_out import ROW_LOSSES, HeldOut, predict_rows
from smartcal.report._segments import segment_table
from smartcal.report._verdict import Verdict, gain_verdict, population
from smartcal.report._words import records
from smartcal.tuning import SmartCal, SmartCalClassifier

BRIER_CONVENTION = "summed over the classes: for two, twice the binary convention"


@dataclass(frozen=True, eq=False)
class Gain:
    """Metrics before and after calibration, on rows that took no part in fitting or selection.

    Attributes
    ----------
    verdict : str
        "helps", "no clear gain", "too few rows", "too few groups" or "check the input".
    explanation : str
    table : DataFrame
        A row for each metric. The columns are ``before``, ``after`` and ``change``, each with the ``_low``
        and ``_high`` end of a 95% interval, and ``if_calibrated``: the ECE that a perfectly calibrated model
        would show on this many rows. The Brier score is summed over the classes, so for two it is twice
        the binary convention.
    doubts : tuple of Doubt
        Ways in which the input does not look like what it was taken for.
    order_breaks : tuple of (low, high)
        For two classes, the ranges of raw scores in which the fitted map gives a higher score a lower
        probability. Empty also if the calibrator has not been fitted.
    against_earlier : (change, low, high) or None
        With ``start_from``, the log loss less that of the earlier calibrator, with its 95% interval.

    Examples
    --------
    >>> import smartcal
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.random(1000)
    >>> gain = estimate_gain(smartcal.make_calibrator("beta"), scores, rng.random(1000) < scores**3)
    >>> gain.verdict, list(gain.table.index)
    ('helps', ['log_loss', 'brier', 'ece', 'accuracy', 'auc'])
    """

    verdict: Verdict
    explanation: str
    table: pd.DataFrame
    _rows: HeldOut = field(repr=False)
    doubts: tuple[Doubt, ...] = ()
    order_breaks: tuple[tuple[float, float], ...] = ()
    against_earlier: tuple[float, float, float] | None = None

    @property
    def coverage(self) -> float | None:
        """The share of prediction sets that held the true label, if the calibrator makes sets."""
        sets, y = self._rows.sets, self._rows.sample.y
        return None if sets is None else self._mean(sets[np.arange(len(sets)), y])

    @property
    def set_size(self) -> float | None:
        """The mean number of labels in a prediction set."""
        return None if self._rows.sets is None else self._mean(self._rows.sets.sum(axis=1))

    @cached_property
    def top_class_changed(self) -> float:
        """The share of rows whose most probable class is another after calibration."""
        raw, calibrated = self._rows.sample.scores.proba, self._rows.calibrated
        # Where raw scores tie for the top, any of them is as good as the first.
        return self._mean(raw[np.arange(len(raw)), calibrated.argmax(axis=1)] < raw.max(axis=1))

    @property
    def population(self) -> str:
        """In words, which rows the figures describe: those given, or those of a stated base rate."""
        return population(self._rows)

    @property
    def notes(self) -> tuple[str, ...]:
        """What limits this evidence, and what is odd about input that was read as the caller asked."""
        return (*(str(doubt) for doubt in self.doubts if doubt.settled), *self._rows.notes)

    @cached_property
    def segments(self) -> pd.DataFrame | None:
        """A row for each segment, or each label of a multi-label calibrator, worst first. None without any.

        ``before`` and ``after`` are the mean predicted probability less the observed rate, of the second
        class of two or else of the top class. Their intervals hold for all segments together in 95% of
        samples. Each side also has its ``predicted_``, ``observed_`` and ``log_loss_`` column.
        """
        return segment_table(self._rows)

    def _mean(self, row_values: np.ndarray) -> float:
        return float(np.average(row_values, weights=self._rows.sample.weight))

    def to_dict(self) -> dict[str, Any]:
        """All the evidence as JSON values.

        Returns
        -------
        dict
            The attributes by name, with ``table`` as ``metrics``. Those that are None are left out.
        """
        found = {
            "verdict": self.verdict,
            "explanation": self.explanation,
            "metrics": {name: row.dropna().to_dict() for name, row in self.table.iterrows()},
            "brier_convention": BRIER_CONVENTION,
            "population": self.population,
            "top_class_changed": self.top_class_changed,
            "order_breaks": [list(ends) for ends in self.order_breaks],
            "doubts": [doubt.to_dict() for doubt in self.doubts],
            "notes": list(self.notes),
            "against_earlier": self.against_earlier
            and dict(zip(("change", "low", "high"), self.against_earlier, strict=True)),
            "coverage": self.coverage,
            "set_size": self.set_size,
            "segments": None if self.segments is None else records(self.segments),
        }
        return {name: value for name, value in found.items() if value is not None}

    def __str__(self) -> str:
        return f"{self.verdict.capitalize()}. {self.explanation}"


def estimate_gain(
    calibrator: BaseEstimator,
    scores: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    segments: ArrayLike | None = None,
    folds: int = 5,
    time_limit: float | None = None,
    doubts: Sequence[Doubt] | None = None,
    random_state: int | None = 0,
    on_fold: Callable[[int, int], None] | None = None,
) -> Gain:
    """The gain by nested cross-validation, for when all the labelled rows go into the fit.

    Parameters
    ----------
    calibrator : estimator
        Any of SmartCal's, fitted or not. It is left as it is: a copy is fitted for each fold. Under a
        ``base_rate``, the held-out rows are weighted to it.
    scores : array-like of shape (n,) or (n, K)
        For a `SmartCalClassifier`, the features.
    y : array-like of shape (n,), or (n, L) for a multi-label calibrator
    sample_weight, groups : array-like of shape (n,), default=None
    segments : array-like, frame or dict, default=None
        Passed to the fits, if they take segments. Either way the evidence is given for each.
    folds : int, default=5
    time_limit : float, default=None
        Seconds for the whole call; None is the calibrator's own limit. Rows are sampled and folds left out
        to meet it, and ``notes`` says so. Two folds are always fitted.
    doubts : sequence of Doubt, default=None
        What `smartcal.doubts.find_doubts` found. None runs that check; an empty sequence skips it.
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
    started = time.perf_counter()
    check_integer("folds", folds, 2, 100)
    seconds = _read_time_limit(time_limit_of(calibrator) if time_limit is None else time_limit)
    given, plan = (
        Given(scores, y, sample_weight, groups, segments),
        Plan(folds, read_seed(random_state), on_fold, seconds, started),
    )
    read = read_for_fit(calibrator, given)
    rows = predict_out_of_fold(calibrator, read, given, plan)
    wrapper = isinstance(calibrator, SmartCalClassifier)
    if doubts is None:
        doubts = doubts_of(calibrator, read or rows.read, Given(None, y) if wrapper else given)
    fitted = getattr(calibrator, "calibrator_", None) if wrapper else calibrator
    return gain_of(rows, fitted, doubts, plan.seed, _earlier_probabilities(calibrator, rows, given))


def measure_gain(
    calibrator: BaseEstimator,
    scores: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    segments: ArrayLike | None = None,
    time_limit: float | None = None,
    doubts: Sequence[Doubt] | None = None,
    random_state: int | None = 0,
) -> Gain:
    """The gain of a fitted or loaded calibrator on labelled rows that it has never seen.

    Parameters
    ----------
    calibrator : estimator
        If it is for a stated base rate, the rows are weighted to that.
    scores, y, sample_weight, groups, segments, doubts, random_state
        As in `estimate_gain`.
    time_limit : float, default=None
        Seconds for the whole call. Rows are sampled to meet it.

    Returns
    -------
    Gain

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
    seed, seconds = read_seed(random_state), _read_time_limit(math.inf if time_limit is None else time_limit)
    fitted, given = unwrapped(calibrator, Given(scores, y, sample_weight, groups, segments))
    read = read_rows(fitted, given)
    doubts = doubts_of(fitted, read, given) if doubts is None else doubts
    read, notes = within_limit(read.present(), seconds, seed, evenly=False)
    rows = predict_rows(fitted, read, given).noting(*notes).in_population(getattr(fitted, "base_rate_", None))
    return gain_of(rows, fitted, doubts, seed, _earlier_probabilities(fitted, rows, given))


def _read_time_limit(seconds: float) -> float:
    if seconds != math.inf:
        check_number("time_limit", seconds, 0)
    return seconds


def _earlier_probabilities(calibrator: Any, rows: HeldOut, given: Given) -> np.ndarray | None:
    """What the calibrator that an update starts from says of the rows, for the same population."""
    updating = [
        model
        for model in (calibrator, getattr(calibrator, "calibrator", None))
        if isinstance(model, SmartCal)
    ]
    if not updating or updating[0].start_from is None:
        return None
    earlier = LoadedCalibrator().holding(updating[0].earlier())
    if rows.given_shares is not None and earlier.fitted_base_rate_ is not None:
        earlier = earlier.with_base_rate(rows.sample.class_weight / rows.sample.total_weight)
    part, schema = given.take(rows.read.positions), earlier.calibration_.schema
    return earlier.calibration_.map.transform(
        schema.read_scores(part.scores, part.segments if schema.segmentation else None)
    )


def gain_of(
    rows: HeldOut, calibrator: Any, doubts: Sequence[Doubt], seed: int, earlier: np.ndarray | None = None
) -> Gain:
    rng = np.random.default_rng(seed)
    # A few changed decisions may have been missed altogether: the rule of three, as a spread.
    missed = 0.0 if rows.keeps_top else 1.5 / effective_rows(rows.sample.weight)
    spread = {**rows.fit_spread, "accuracy": missed}
    figures: dict[str, dict[str, float]] = {}
    bootstrap = Bootstrap(rows.sample, rng, fixed_shares=rows.given_shares is not None)
    for name, before, after in _estimates(rows, bootstrap):
        after = after.blurred(spread.get(name, 0.0), rng)
        record = figures[name] = {}
        most = np.inf if name in ROW_LOSSES else 1.0
        for column, estimate in (("before", before), ("after", after), ("change", after - before)):
            low, high = np.clip(estimate.interval(), -most if column == "change" else 0, most)
            record |= {column: estimate.value, f"{column}_low": low, f"{column}_high": high}
        if name.endswith("ece"):
            _add_ece_floor(record, name, rows, rng)
    table = pd.DataFrame(list(figures.values()), index=pd.Index(list(figures), name="metric"))
    ordered = (
        hasattr(calibrator, "calibration_") and rows.sample.n_classes == 2 and not is_multi_label(calibrator)
    )
    breaks = tuple(order_breaks(calibrator)) if ordered else ()
    against = None
    if earlier is not None:
        old, new = (bootstrap.mean(row_log_loss(rows.sample.y, p)) for p in (earlier, rows.calibrated))
        change = new.blurred(spread.get("log_loss", 0.0), rng) - old
        against = (change.value, *change.interval())
    return Gain(*gain_verdict(rows, table, doubts), table, rows, tuple(doubts), breaks, against)


def _add_ece_floor(record: dict[str, float], name: str, rows: HeldOut, rng: np.random.Generator) -> None:
    raw, calibrated, weight = rows.sample.scores.proba, rows.calibrated, rows.sample.weight
    record["if_calibrated"] = ece_if_calibrated(name, rows.sample, calibrated, rng)
    # Noise hides a change of ECE near 0. If a side may be perfect, cover the change that implies.
    if not record["before_low"]:
        record["change_high"] = max(record["change_high"], ece_given(name, calibrated, raw, weight))
    if not record["after_low"]:
        record["change_low"] = min(record["change_low"], -ece_given(name, raw, calibrated, weight))


def _estimates(rows: HeldOut, bootstrap: Bootstrap) -> Iterator[tuple[str, Estimate, Estimate]]:
    sample, y = rows.sample, rows.sample.y
    raw, calibrated = sample.scores.proba, rows.calibrated
    for name, row_loss in ROW_LOSSES.items():
        yield name, bootstrap.mean(row_loss(y, raw)), bootstrap.mean(row_loss(y, calibrated))
    for name in ("ece",) if sample.n_classes == 2 else ("confidence_ece", "ece"):
        before, after = (bootstrap.binned_error(*ece_terms(name, y, proba)) for proba in (raw, calibrated))
        yield name, before, after
    yield "accuracy", bootstrap.mean(raw.argmax(axis=1) == y), bootstrap.mean(calibrated.argmax(axis=1) == y)
    raw_auc, calibrated_auc = (auc_by_row(sample, proba, rows.folds) for proba in (raw, calibrated))
    if raw_auc is not None and calibrated_auc is not None:
        yield "auc", bootstrap.mean(raw_auc), bootstrap.mean(calibrated_auc)

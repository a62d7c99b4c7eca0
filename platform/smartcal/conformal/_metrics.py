"""Metrics of prediction sets. Labels come first and follow the input rules; sets are (n, K) booleans."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from smartcal.conformal._targets import TARGETS, TargetName, size_errors
from smartcal.errors import InputError
from smartcal.guarantees import chance_of_truth, read_sets, size_table
from smartcal.inputs import (
    Array,
    Label,
    Scores,
    check_choice,
    check_integer,
    check_number,
    column_names,
    read_codes,
    read_for_metric,
    read_seed,
    read_weight,
    weighted_rows,
)
from smartcal.metrics.ranking import better_order, mean_auc, thinned

_CLEAR_Z = 4.0
_MOST_CHECKED_CELLS = 4_000_000


def coverage(
    y: ArrayLike,
    sets: ArrayLike,
    *,
    classes: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    counts: ArrayLike | None = None,
) -> float:
    """The share of sets that hold the true label.

    Parameters
    ----------
    y : array-like of shape (n,)
        The true labels.
    sets : array-like of shape (n, K)
        Booleans, as `ConformalClassifier.predict_sets` gives them.
    classes : array-like of shape (K,), default=None
        Each column's label, as in the classifier's ``classes_``. Without it the order is guessed from ``y``,
        and a guess that the sets clearly contradict is refused.
    sample_weight, counts : array-like of shape (n,), default=None
        Relative weights, and how many rows each row stands for.

    Returns
    -------
    float

    Examples
    --------
    >>> coverage([0, 1], [[True, False], [True, False]])
    0.5
    """
    rows = read_outcomes(y, sets, classes, sample_weight, counts)
    return float(np.average(rows.covered, weights=rows.weight))


def coverage_by_class(
    y: ArrayLike,
    sets: ArrayLike,
    *,
    classes: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    counts: ArrayLike | None = None,
) -> pd.DataFrame:
    """The coverage within each true class.

    Parameters
    ----------
    y : array-like of shape (n,)
        The true labels.
    sets : array-like of shape (n, K)
        Booleans, as `ConformalClassifier.predict_sets` gives them.
    classes : array-like of shape (K,), default=None
        Each column's label, as in the classifier's ``classes_``. Without it the order is guessed from ``y``,
        and a guess that the sets clearly contradict is refused.
    sample_weight, counts : array-like of shape (n,), default=None
        Relative weights, and how many rows each row stands for.

    Returns
    -------
    DataFrame
        Columns ``label``, ``rows`` and ``coverage``, which is NaN for a class with no rows.

    Examples
    --------
    >>> y, sets = [0, 1, 1], [[1, 0], [1, 1], [1, 0]]
    >>> coverage_by_class(y, sets).coverage.tolist()
    [1.0, 0.5]
    """
    rows = read_outcomes(y, sets, classes, sample_weight, counts)
    table = size_table(rows.codes, rows.weight, rows.counts, coverage=rows.covered).set_index("size")
    table = table.reindex(range(len(rows.labels))).fillna({"rows": 0}).astype({"rows": int})
    return table.assign(label=rows.labels)[["label", "rows", "coverage"]].reset_index(drop=True)


def mean_size(
    sets: ArrayLike, *, sample_weight: ArrayLike | None = None, counts: ArrayLike | None = None
) -> float:
    """The mean number of labels in a set.

    Parameters
    ----------
    sets : array-like of shape (n, K)
        Booleans, as `ConformalClassifier.predict_sets` gives them.
    sample_weight, counts : array-like of shape (n,), default=None
        Relative weights, and how many rows each row stands for.

    Returns
    -------
    float

    Examples
    --------
    >>> mean_size([[True, False], [True, True]])
    1.5
    """
    sizes = read_sets(sets).sum(axis=1)
    return float(np.average(sizes, weights=read_weight(sample_weight, len(sizes), counts)))


def sampled_accuracy(
    y: ArrayLike,
    sets: ArrayLike,
    proba: ArrayLike,
    *,
    t: float = math.inf,
    random_state: int | None = None,
    classes: ArrayLike | None = None,
    positive: Label | None = None,
    sample_weight: ArrayLike | None = None,
    counts: ArrayLike | None = None,
) -> float:
    """The accuracy of picking one label from each set. An empty set is never right.

    Parameters
    ----------
    y : array-like of shape (n,)
        The true labels.
    sets : array-like of shape (n, K)
        Booleans, as `ConformalClassifier.predict_sets` gives them.
    proba : array-like of shape (n, K)
        The probabilities that the sets were formed from.
    t : float, default=inf
        A label is picked with a chance proportional to its probability ** t: 0 picks uniformly, and
        inf takes the most probable.
    random_state : int, default=None
        If given, one label is drawn for each row. Otherwise the expectation is taken.
    classes : array-like of shape (K,), default=None
        Each column's label, as in the classifier's ``classes_``. Without it the order is guessed from ``y``,
        and a guess that the sets clearly contradict is refused.
    positive : label, default=None
        The class that a lone column of ``proba`` is about.
    sample_weight, counts : array-like of shape (n,), default=None
        Relative weights, and how many rows each row stands for.

    Returns
    -------
    float

    References
    ----------
    Anonymous authors, "Is the prediction set size well-calibrated? A closer look at uncertainty in
    conformal prediction".

    Examples
    --------
    >>> y, sets = [0, 1, 1], [[1, 0], [1, 1], [1, 0]]
    >>> proba = [[0.9, 0.1], [0.6, 0.4], [0.8, 0.2]]
    >>> sampled_accuracy(y, sets, proba, t=0)
    0.5
    """
    rows = read_outcomes(y, sets, classes, sample_weight, counts, proba, positive)
    return float(np.average(rows.correct(t, random_state), weights=rows.weight))


def metrics_by_size(
    y: ArrayLike,
    sets: ArrayLike,
    proba: ArrayLike,
    *,
    t: float = math.inf,
    random_state: int | None = None,
    classes: ArrayLike | None = None,
    positive: Label | None = None,
    sample_weight: ArrayLike | None = None,
    counts: ArrayLike | None = None,
) -> pd.DataFrame:
    """Coverage and sampled accuracy for each set size that occurs.

    Parameters
    ----------
    y : array-like of shape (n,)
        The true labels.
    sets : array-like of shape (n, K)
        Booleans, as `ConformalClassifier.predict_sets` gives them.
    proba : array-like of shape (n, K)
        The probabilities that the sets were formed from.
    t : float, default=inf
        A label is picked with a chance proportional to its probability ** t: 0 picks uniformly, and
        inf takes the most probable.
    random_state : int, default=None
        If given, one label is drawn for each row. Otherwise the expectation is taken.
    classes : array-like of shape (K,), default=None
        Each column's label, as in the classifier's ``classes_``. Without it the order is guessed from ``y``,
        and a guess that the sets clearly contradict is refused.
    positive : label, default=None
        The class that a lone column of ``proba`` is about.
    sample_weight, counts : array-like of shape (n,), default=None
        Relative weights, and how many rows each row stands for.

    Returns
    -------
    DataFrame
        Columns ``size``, ``rows``, ``coverage`` and ``accuracy``.

    Examples
    --------
    >>> y, sets = [0, 1, 1], [[1, 0], [1, 1], [1, 0]]
    >>> proba = [[0.9, 0.1], [0.6, 0.4], [0.8, 0.2]]
    >>> metrics_by_size(y, sets, proba).coverage.tolist()
    [0.5, 1.0]
    """
    rows = read_outcomes(y, sets, classes, sample_weight, counts, proba, positive)
    return rows.by_size(coverage=rows.covered, accuracy=rows.correct(t, random_state))


def cp_ece(
    y: ArrayLike,
    sets: ArrayLike,
    proba: ArrayLike,
    *,
    uniform: bool = False,
    target: TargetName = "power",
    tau: float | None = None,
    min_rows: int = 1,
    t: float = math.inf,
    random_state: int | None = None,
    classes: ArrayLike | None = None,
    positive: Label | None = None,
    sample_weight: ArrayLike | None = None,
    counts: ArrayLike | None = None,
) -> float:
    """The mean gap between the sampled accuracy at each set size k and a target curve.

    Empty sets are left out.

    Parameters
    ----------
    y : array-like of shape (n,)
        The true labels.
    sets : array-like of shape (n, K)
        Booleans, as `ConformalClassifier.predict_sets` gives them.
    proba : array-like of shape (n, K)
        The probabilities that the sets were formed from.
    uniform : bool, default=False
        Whether all sizes count equally, instead of by their rows.
    target : {"power", "exponential", "logarithmic"}, default="power"
        k ** -tau, exp(-tau (k - 1)) or 1 / (1 + tau log k).
    tau : float, default=None
        By default it is fitted to these same rows.
    min_rows : int, default=1
        Neighbouring sizes are pooled until they hold this many rows.
    t : float, default=inf
        A label is picked with a chance proportional to its probability ** t: 0 picks uniformly, and
        inf takes the most probable.
    random_state : int, default=None
        If given, one label is drawn for each row. Otherwise the expectation is taken.
    classes : array-like of shape (K,), default=None
        Each column's label, as in the classifier's ``classes_``. Without it the order is guessed from ``y``,
        and a guess that the sets clearly contradict is refused.
    positive : label, default=None
        The class that a lone column of ``proba`` is about.
    sample_weight, counts : array-like of shape (n,), default=None
        Relative weights, and how many rows each row stands for.

    Returns
    -------
    float

    Notes
    -----
    Sizes with only a few rows make the uniform form mostly noise. Pass ``min_rows=20`` to pool them.

    In the benchmarks, the power target fits best with ``t=0``, except on models that are right over 90% of
    the time. For the top label's accuracy, no target is best everywhere. Pretraining and more data both
    shrink the sets, but do not move CP-ECE in one direction. The paper finds pretrained models worse on
    standard CP-ECE; that held for images, and was reversed for text.

    References
    ----------
    Anonymous authors, "Is the prediction set size well-calibrated? A closer look at uncertainty in
    conformal prediction".

    Examples
    --------
    >>> y, sets = [0, 1, 1], [[1, 0], [1, 1], [1, 0]]
    >>> proba = [[0.9, 0.1], [0.6, 0.4], [0.8, 0.2]]
    >>> cp_ece(y, sets, proba, tau=1)
    0.5
    """
    rows = read_outcomes(y, sets, classes, sample_weight, counts, proba, positive)
    return rows.fit_target(rows.correct(t, random_state), uniform, target, tau, min_rows)[0]


class CheckedSets(NamedTuple):
    """Checked sets with their rows' true classes. ``weight`` includes ``counts``."""

    sets: Array
    codes: Array
    labels: list[Any]
    weight: Array
    counts: Array
    proba: Array

    @property
    def covered(self) -> Array:
        return self.sets[np.arange(len(self.codes)), self.codes]

    def correct(self, t: float, random_state: int | None = None) -> Array:
        """Each row's sampled accuracy."""
        if t != math.inf:
            check_number("t", t, 0)
        chance = chance_of_truth(self.codes, self.sets, self.proba, t)
        if random_state is None:
            return chance
        draws = np.maximum(self.counts, 1).astype(np.int64)
        return np.random.default_rng(read_seed(random_state)).binomial(draws, chance) / draws

    def by_size(self, **outcomes: Array) -> pd.DataFrame:
        return size_table(self.sets.sum(axis=1), self.weight, self.counts, **outcomes)

    def fit_target(
        self, correct: Array, uniform: bool, target: str, tau: float | None, min_rows: int
    ) -> tuple[float, float]:
        """CP-ECE and the tau that gives it."""
        check_choice("target", target, TARGETS)
        check_integer("min_rows", min_rows, 1)
        if tau is not None:
            check_number("tau", tau, 0)
        sizes, weight = self.sets.sum(axis=1), self.weight * (self.counts.sum() / self.weight.sum())
        if not sizes @ weight:
            raise InputError("Every set is empty, so there is no accuracy to compare with the target.")
        standard, even = size_errors(
            sizes, correct, len(self.labels), target=target, tau=tau, min_rows=min_rows, weight=weight
        )
        errors = even if uniform else standard
        return float(errors.min()), float(TARGETS[target].taus[errors.argmin()] if tau is None else tau)


def read_outcomes(
    y: Any, sets: Any, classes: Any, sample_weight: Any, counts: Any, proba: Any = None, positive: Any = None
) -> CheckedSets:
    """The arguments of a metric, checked. Without ``proba``, the sets stand in for it."""
    matrix = checked = read_sets(sets)
    if proba is None:
        codes, labels = read_codes(y, classes, column_names(sets), matrix.shape)
    else:
        sample, _ = read_for_metric(y, proba, None, None, classes, positive)
        codes, checked, labels = sample.y, sample.scores.proba, list(range(sample.n_classes))
    if matrix.shape != checked.shape:
        raise InputError(f"sets has shape {matrix.shape} but the probabilities have shape {checked.shape}.")
    weight = read_weight(sample_weight, len(codes), counts)
    rows = CheckedSets(
        matrix, codes, labels, weight, read_weight(None, len(codes), counts) * (weight > 0), checked
    )
    if classes is None:
        _check_order(rows)
    return rows


def _check_order(rows: CheckedSets) -> None:
    """Refuse a guessed order of the classes if the sets clearly fit another."""
    some = np.flatnonzero(rows.counts)[:: rows.sets.size // _MOST_CHECKED_CELLS + 1]
    # A set shares its probability evenly, and an empty one among all the classes.
    spread = rows.sets[some] | ~rows.sets[some].any(axis=1, keepdims=True)
    scores = Scores(spread / spread.sum(axis=1, keepdims=True))
    counted = thinned(weighted_rows(scores, rows.codes[some], None, None, rows.counts[some]))
    if (auc := mean_auc(counted)) is not None and better_order(counted, auc, _CLEAR_Z) is not None:
        raise InputError(
            "The sets clearly fit the labels better with their columns in another order than was guessed. "
            "Pass the classifier's classes_ as classes=."
        )

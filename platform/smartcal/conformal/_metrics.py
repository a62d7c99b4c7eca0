"""Metrics of prediction sets. Labels come first and follow the input rules; sets are (n, K) booleans."""

import math
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from smartcal.conformal._targets import TARGETS, TargetName, size_errors
from smartcal.errors import InputError
from smartcal.guarantees import chance_of_truth, read_sets, size_table
from smartcal.inputs import (
    Array,
    check_choice,
    check_integer,
    check_number,
    column_names,
    read_codes,
    read_labelled_probabilities,
    read_seed,
)


def coverage(y: ArrayLike, sets: ArrayLike, *, classes: ArrayLike | None = None) -> float:
    """The share of sets that hold the true label.

    Parameters
    ----------
    y : array-like of shape (n,)
        The true labels.
    sets : array-like of shape (n, K)
        Booleans, as `ConformalClassifier.predict_sets` gives them.
    classes : array-like of shape (K,), default=None
        Each column's label, where ``y`` leaves that open.

    Returns
    -------
    float

    Examples
    --------
    >>> coverage([0, 1], [[True, False], [True, False]])
    0.5
    """
    return float(read_covered(y, sets, classes)[0].mean())


def coverage_by_class(y: ArrayLike, sets: ArrayLike, *, classes: ArrayLike | None = None) -> pd.DataFrame:
    """The coverage within each true class.

    Parameters
    ----------
    y : array-like of shape (n,)
        The true labels.
    sets : array-like of shape (n, K)
        Booleans, as `ConformalClassifier.predict_sets` gives them.
    classes : array-like of shape (K,), default=None
        Each column's label, where ``y`` leaves that open.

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
    covered, codes, labels = read_covered(y, sets, classes)
    rows = np.bincount(codes, minlength=len(labels))
    share = np.bincount(codes, covered, len(labels)) / np.where(rows > 0, rows, np.nan)
    return pd.DataFrame({"label": labels, "rows": rows, "coverage": share})


def mean_size(sets: ArrayLike) -> float:
    """The mean number of labels in a set.

    Parameters
    ----------
    sets : array-like of shape (n, K)
        Booleans, as `ConformalClassifier.predict_sets` gives them.

    Returns
    -------
    float

    Examples
    --------
    >>> mean_size([[True, False], [True, True]])
    1.5
    """
    return float(read_sets(sets).sum(axis=1).mean())


def sampled_accuracy(
    y: ArrayLike,
    sets: ArrayLike,
    proba: ArrayLike,
    *,
    t: float = math.inf,
    random_state: int | None = None,
    classes: ArrayLike | None = None,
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
        Each column's label, where ``y`` leaves that open.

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
    return float(read_outcomes(y, sets, proba, t, random_state, classes)[2].mean())


def metrics_by_size(
    y: ArrayLike,
    sets: ArrayLike,
    proba: ArrayLike,
    *,
    t: float = math.inf,
    random_state: int | None = None,
    classes: ArrayLike | None = None,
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
        Each column's label, where ``y`` leaves that open.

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
    sizes, covered, correct, _ = read_outcomes(y, sets, proba, t, random_state, classes)
    return size_table(sizes, coverage=covered, accuracy=correct)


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
        Each column's label, where ``y`` leaves that open.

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
    >>> cp_ece(y, sets, proba, tau=1)
    0.5
    """
    sizes, _, correct, n_classes = read_outcomes(y, sets, proba, t, random_state, classes)
    return fit_target(sizes, correct, n_classes, uniform, target, tau, min_rows)[0]


def fit_target(
    sizes: Array, correct: Array, n_classes: int, uniform: bool, target: str, tau: float | None, min_rows: int
) -> tuple[float, float]:
    """CP-ECE and the tau that gives it."""
    check_choice("target", target, TARGETS)
    check_integer("min_rows", min_rows, 1)
    if tau is not None:
        check_number("tau", tau, 0)
    if not sizes.any():
        raise InputError("Every set is empty, so there is no accuracy to compare with the target.")
    standard, even = size_errors(sizes, correct, n_classes, target=target, tau=tau, min_rows=min_rows)
    errors = even if uniform else standard
    return float(errors.min()), float(TARGETS[target].taus[errors.argmin()] if tau is None else tau)


def read_covered(y: ArrayLike, sets: ArrayLike, classes: ArrayLike | None) -> tuple[Array, Array, list[Any]]:
    """Whether each set holds its label, each label's column, and each column's label."""
    matrix = read_sets(sets)
    codes, labels = read_codes(y, classes, column_names(sets), matrix.shape)
    return matrix[np.arange(len(matrix)), codes], codes, labels


def read_outcomes(
    y: ArrayLike,
    sets: ArrayLike,
    proba: ArrayLike,
    t: float,
    random_state: int | None,
    classes: ArrayLike | None,
) -> tuple[Array, Array, Array, int]:
    """Each row's set size, coverage and sampled accuracy; and the number of classes."""
    if t != math.inf:
        check_number("t", t, 0)
    sets = read_sets(sets)
    codes, proba, _ = read_labelled_probabilities(y, proba, None, classes)
    if sets.shape != proba.shape:
        raise InputError(f"sets has shape {sets.shape} but the probabilities have shape {proba.shape}.")
    correct = chance_of_truth(codes, sets, proba, t)
    if random_state is not None:
        correct = (np.random.default_rng(read_seed(random_state)).random(len(codes)) < correct).astype(float)
    return sets.sum(axis=1), sets[np.arange(len(codes)), codes], correct, sets.shape[1]

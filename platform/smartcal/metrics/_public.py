"""The metrics as users call them."""

import inspect
from collections.abc import Callable
from typing import Any, Literal, TypeVar, get_args

from numpy.typing import ArrayLike

from smartcal.errors import InputError
from smartcal.inputs import (
    Array,
    Label,
    as_array,
    check_choice,
    check_integer,
    read_for_metric,
    read_matrix,
    weighted_rows,
)
from smartcal.metrics import arrays
from smartcal.metrics.ranking import check_guessed_order

Binning = Literal["equal_width", "equal_count"]
_Metric = TypeVar("_Metric", bound=Callable[..., float])

_ROWS = """
Parameters
----------
y : array-like of shape (n,)
    The true classes.
proba : array-like of shape (n,) or (n, K)
    One column is the probability of the positive class.
sample_weight : array-like of shape (n,), default=None
    Relative weights.
counts : array-like of shape (n,), default=None
    How many rows each row stands for.
classes : array-like of shape (K,), default=None
    The label of each column. Without it or named columns, the labels are taken in sorted order, and
    probabilities that clearly run against that order are refused.
positive : label, default=None
    The class that a single column is for.
"""
_BINS = """n_bins : int, default=15
    The number of bins.
binning : "equal_width" or "equal_count", default="equal_width"
    Whether the bins span equal ranges of probability, or hold equal numbers of rows.
"""


def _documented(metric: _Metric) -> _Metric:
    """Puts the sections that all metrics share after the summary of this one."""
    summary, _, rest = (inspect.getdoc(metric) or "").partition("\n\n")
    bins = _BINS * (metric.__name__ in arrays.BINNED)
    metric.__doc__ = f"{summary}\n{_ROWS}{bins}\nReturns\n-------\nfloat\n\n{rest}"
    return metric


@_documented
def log_loss(
    y: ArrayLike,
    proba: ArrayLike,
    sample_weight: ArrayLike | None = None,
    *,
    counts: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    positive: Label | None = None,
) -> float:
    """The mean of -log of the true class's probability, which is clipped at 1e-15.

    Examples
    --------
    >>> round(log_loss([0, 1, 1, 0], [0.1, 0.9, 0.5, 0.3]), 3)
    0.315
    """
    return arrays.log_loss(*_read(y, proba, sample_weight, counts, classes, positive))


@_documented
def brier(
    y: ArrayLike,
    proba: ArrayLike,
    sample_weight: ArrayLike | None = None,
    *,
    counts: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    positive: Label | None = None,
) -> float:
    """The Brier score: the squared error, summed over the classes and averaged over the rows.

    Notes
    -----
    With two classes this is twice scikit-learn's default, and twice the ``brier`` of `smartcal.assess`.

    References
    ----------
    Brier, "Verification of forecasts expressed in terms of probability", 1950.

    Examples
    --------
    >>> round(brier([0, 1, 1, 0], [0.1, 0.9, 0.5, 0.3]), 3)
    0.18
    """
    return arrays.brier(*_read(y, proba, sample_weight, counts, classes, positive))


@_documented
def ece(
    y: ArrayLike,
    proba: ArrayLike,
    sample_weight: ArrayLike | None = None,
    *,
    counts: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    positive: Label | None = None,
    n_bins: int = arrays.N_BINS,
    binning: Binning = "equal_width",
) -> float:
    """The expected calibration error: the mean gap between a class's probability and its frequency.

    Notes
    -----
    The rows are sorted into bins by their probability, and each bin's gap is weighted by its rows. The result
    is averaged over the classes. With two classes it is the positive class's ECE.

    References
    ----------
    Naeini, Cooper and Hauskrecht, "Obtaining well calibrated probabilities using Bayesian binning", 2015.

    Examples
    --------
    >>> round(ece([0, 1, 1, 0], [0.1, 0.9, 0.5, 0.3]), 3)
    0.25
    """
    _check_bins(n_bins, binning)
    return arrays.ece_and_mce(*_read(y, proba, sample_weight, counts, classes, positive), n_bins, binning)[0]


@_documented
def confidence_ece(
    y: ArrayLike,
    proba: ArrayLike,
    sample_weight: ArrayLike | None = None,
    *,
    counts: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    positive: Label | None = None,
    n_bins: int = arrays.N_BINS,
    binning: Binning = "equal_width",
) -> float:
    """The mean gap between the top class's probability and the accuracy, in bins as for `ece`.

    References
    ----------
    Guo, Pleiss, Sun and Weinberger, "On calibration of modern neural networks", 2017.

    Examples
    --------
    >>> round(confidence_ece([0, 1, 1, 0], [0.1, 0.9, 0.5, 0.3]), 3)
    0.25
    """
    _check_bins(n_bins, binning)
    return arrays.confidence_ece(*_read(y, proba, sample_weight, counts, classes, positive), n_bins, binning)


@_documented
def mce(
    y: ArrayLike,
    proba: ArrayLike,
    sample_weight: ArrayLike | None = None,
    *,
    counts: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    positive: Label | None = None,
    n_bins: int = arrays.N_BINS,
    binning: Binning = "equal_width",
) -> float:
    """The largest gap in any non-empty bin of `ece`, over all classes.

    References
    ----------
    Naeini, Cooper and Hauskrecht, "Obtaining well calibrated probabilities using Bayesian binning", 2015.

    Examples
    --------
    >>> round(mce([0, 1, 1, 0], [0.1, 0.9, 0.5, 0.3]), 3)
    0.5
    """
    _check_bins(n_bins, binning)
    return arrays.ece_and_mce(*_read(y, proba, sample_weight, counts, classes, positive), n_bins, binning)[1]


def _read(
    y: Any, proba: Any, sample_weight: Any, counts: Any, classes: Any, positive: Any
) -> tuple[Array, Array, Array]:
    try:
        sample, guessed = read_for_metric(y, proba, sample_weight, counts, classes, positive)
    except InputError:
        # A fit will not guess the other class. A batch that holds only positives is ordinary for a metric.
        labels = as_array(y, "y")
        all_ones = labels.size == len(labels) and set(map(str, labels.flat)) <= {"1", "1.0"}
        if classes is not None or not all_ones or read_matrix(proba).shape[1] > 2:
            raise
        sample, guessed = read_for_metric(y, proba, sample_weight, counts, [0, 1], positive)
    if guessed is not None:
        counted = (
            sample if counts is None else weighted_rows(sample.scores, sample.y, sample_weight, None, counts)
        )
        check_guessed_order(counted, guessed)
    return sample.y, sample.scores.proba, sample.weight


def _check_bins(n_bins: int, binning: str) -> None:
    check_integer("n_bins", n_bins, 1, 10_000)
    check_choice("binning", binning, get_args(Binning))

"""The metrics as users call them."""

from typing import Any

from smartcal.inputs import check_choice, check_integer, read_labelled_probabilities
from smartcal.metrics import arrays


def log_loss(y: Any, proba: Any, sample_weight: Any = None, *, classes: Any = None) -> float:
    """Mean of -log p(true class), with p clipped at 1e-15."""
    return arrays.log_loss(*read_labelled_probabilities(y, proba, sample_weight, classes))


def brier(y: Any, proba: Any, sample_weight: Any = None, *, classes: Any = None) -> float:
    """Mean over rows of the squared error summed over classes: twice scikit-learn's binary default."""
    return arrays.brier(*read_labelled_probabilities(y, proba, sample_weight, classes))


def ece(
    y: Any,
    proba: Any,
    sample_weight: Any = None,
    *,
    classes: Any = None,
    n_bins: int = arrays.N_BINS,
    binning: str = "equal_width",
) -> float:
    """Each class's probability against its frequency, in bins weighted by their rows, averaged over classes.

    With two classes this is the positive class's ECE. ``binning`` is "equal_width" or "equal_count".
    """
    _check_bins(n_bins, binning)
    codes, checked, weight = read_labelled_probabilities(y, proba, sample_weight, classes)
    return arrays.ece_and_mce(codes, checked, weight, n_bins, binning)[0]


def confidence_ece(
    y: Any,
    proba: Any,
    sample_weight: Any = None,
    *,
    classes: Any = None,
    n_bins: int = arrays.N_BINS,
    binning: str = "equal_width",
) -> float:
    """The top probability against the accuracy, in bins weighted by their rows."""
    _check_bins(n_bins, binning)
    codes, checked, weight = read_labelled_probabilities(y, proba, sample_weight, classes)
    return arrays.confidence_ece(codes, checked, weight, n_bins, binning)


def mce(
    y: Any,
    proba: Any,
    sample_weight: Any = None,
    *,
    classes: Any = None,
    n_bins: int = arrays.N_BINS,
    binning: str = "equal_width",
) -> float:
    """The largest gap in any non-empty bin of `ece`, over all classes."""
    _check_bins(n_bins, binning)
    codes, checked, weight = read_labelled_probabilities(y, proba, sample_weight, classes)
    return arrays.ece_and_mce(codes, checked, weight, n_bins, binning)[1]


def _check_bins(n_bins: int, binning: str) -> None:
    check_integer("n_bins", n_bins, 1, 10_000)
    check_choice("binning", binning, ("equal_width", "equal_count"))

"""Class shares estimated from unlabelled rows, and a test of whether only the shares have moved."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from scipy.special import chdtrc, ndtri

from smartcal.calibration._calibration import Calibration
from smartcal.calibration._population import Population
from smartcal.calibration._summary import FitSummary
from smartcal.display import Block, Cell, Paragraph, Shown, Table, percent, printable
from smartcal.errors import InputError
from smartcal.inputs import (
    TINY,
    Array,
    BaseRate,
    LabelScores,
    Scores,
    check_number,
    listing,
    read_counts,
    read_groups,
    read_label_rates,
    read_weight,
)
from smartcal.maps import log_ratio
from smartcal.stats import confidence_text, fit_mixture_weights, independent_rows

# Pseudo-counts in all, spread over the classes. They keep every estimate above zero.
_PRIOR_ROWS = 1.0
# Scores have moved if chance explains the misfit this rarely, and this share of the rows is misplaced.
_MISFIT_CHANCE = 0.005
_MISFIT_SHARE = 0.02
# An interval wider than this says next to nothing.
_USELESS_WIDTH = 0.5


class ShiftError(InputError):
    """The scores do not support an estimate of the class shares.

    Attributes
    ----------
    mean_probability : ndarray of shape (K,)
        The rows' mean calibrated probability, which gives the shares if the calibration still holds.

    Examples
    --------
    >>> from smartcal import make_calibrator
    >>> calibrator = make_calibrator("identity").fit([0.1, 0.3, 0.7, 0.9] * 50, [0, 0, 1, 1] * 50)
    >>> try:
    ...     calibrator.estimate_base_rate([0.3] * 200)
    ... except ShiftError as error:
    ...     error.mean_probability.round(2)
    array([0.7, 0.3])
    """

    @property
    def mean_probability(self) -> Array:
        return np.asarray(self.args[1])

    def __str__(self) -> str:
        return str(self.args[0])


class Shares(np.ndarray):
    """Estimated shares as an array that also carries the other reading, and prints both."""

    #: None on whatever is computed from the array.
    mean_probability: Array | None = None

    def __array_wrap__(self, array: Array, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    def _with_other_reading(self, show: Callable[[Array], str]) -> str:
        own = show(np.asarray(self))
        if self.mean_probability is None:
            return own
        return f"{own} if only the shares moved; {show(self.mean_probability)} if the calibration still holds"

    def __repr__(self) -> str:
        return self._with_other_reading(repr)

    def __str__(self) -> str:
        return self._with_other_reading(str)


@dataclass(frozen=True, eq=False)
class BaseRateEstimate(Shown):
    """Two readings of the class shares among unlabelled rows. Only labels can tell which one is right.

    Each array is in the order of ``classes_``. With many labels it holds each label's own rate.

    Attributes
    ----------
    shares : ndarray of shape (K,)
        The shares if the scores of each class are distributed as they were.
    low, high : ndarray of shape (K,)
        The interval of ``shares``. It allows for chance in the new rows and in the fitted ones.
    mean_probability : ndarray of shape (K,)
        The mean calibrated probability: the shares if the calibration still holds.
    notes : tuple of str
        What limits the estimate, if anything.
    classes : tuple
        The class that each entry of the arrays is for.
    confidence : float
        The confidence level of the intervals.

    Examples
    --------
    >>> from smartcal import make_calibrator
    >>> calibrator = make_calibrator("identity").fit([0.2] * 500 + [0.8] * 500, ([0] * 4 + [1]) * 100
    ...                                              + ([1] * 4 + [0]) * 100)
    >>> found = calibrator.estimate_base_rate([0.2] * 650 + [0.8] * 350, return_interval=True)
    >>> found.shares.round(2), found.mean_probability.round(2)
    (array([0.75, 0.25]), array([0.59, 0.41]))
    """

    shares: Array
    low: Array
    high: Array
    mean_probability: Array
    notes: tuple[str, ...] = ()
    classes: tuple[Any, ...] = ()
    confidence: float = 0.95

    def _blocks(self) -> list[Block]:
        names = self.classes or range(len(self.shares))
        figures = zip(names, self.shares, self.low, self.high, self.mean_probability, strict=True)
        rows = [
            [
                printable(name),
                Cell(percent(share, 3), f"{percent(low, 3)} to {percent(high, 3)}"),
                percent(mean, 3),
            ]
            for name, share, low, high, mean in figures
        ]
        header = [
            "Class",
            f"Share if only the shares have moved ({confidence_text(self.confidence)} interval)",
            "Share if the calibration still holds",
        ]
        return [Table(header, rows), *(Paragraph(note, look="note") for note in self.notes)]

    def as_array(self) -> Shares:
        """``shares``, with ``mean_probability`` as an attribute."""
        shares = np.asarray(self.shares).view(Shares)
        shares.mean_probability = self.mean_probability
        return shares


def estimate_shares(
    calibration: Calibration,
    rows: Scores,
    *,
    sample_weight: Any = None,
    counts: Any = None,
    groups: Any = None,
    bounds: tuple[Scores, Scores] | None = None,
    fitted_base_rate: BaseRate | None = None,
    confidence: float = 0.95,
    with_interval: bool = True,
) -> BaseRateEstimate:
    """Both readings for checked rows. Raises `ShiftError` if more than the shares has moved.

    A caller that shows no interval passes ``with_interval=False``, which makes a useless one an error too.
    ``bounds`` are those of a `Sample` of binned cells.
    """
    check_number("confidence", confidence, 0.5, 0.9999)
    weight, parts = _as_rows(sample_weight, counts, len(rows)), calibration.parts
    classes, proba = calibration.schema.classes, calibration.map.transform(rows)
    mean, units, notes = weight @ proba / weight.sum(), read_groups(groups, len(rows)), []
    copies = None if counts is None else read_counts(counts, len(rows))
    if any(part.summary is None for part in parts):
        notes.append(
            "This calibrator holds no summary of its fitted rows, so nothing tests whether more than the "
            "class shares has moved, and the interval is too narrow."
        )
        if fitted_base_rate is None:
            raise InputError(
                f"{notes[0]} Update it on labelled rows with start_from=, or accept an untested estimate by "
                "giving the fitted rows' class shares as fitted_base_rate=."
            )

    def estimate(part: Calibration, scores: Scores, own: Array, given: Any) -> tuple[Array, float]:
        population, risk = part.population_given(given), _MISFIT_CHANCE / len(parts)
        evidence = weight
        if units is not None and part.summary is not None:
            worth = independent_rows(part.summary.bin_of(scores), weight, units, copies)
            evidence = weight * (worth / weight.sum())
        in_bins = None if part.summary is None else part.summary.weight_in_bins(scores, evidence, bounds)
        return _estimate(in_bins, own, evidence, population, part.summary, confidence, risk)

    if calibration.labels:
        given: list[Any] = [None] * len(parts)
        if fitted_base_rate is not None:
            given = read_label_rates(fitted_base_rate, classes.tolist(), "fitted_base_rate")
        each = [
            estimate(part, cast(LabelScores, rows).of_label(j), np.column_stack([1 - own, own]), given[j])
            for j, (part, own) in enumerate(zip(parts, proba.T, strict=True))
        ]
        found, misfits = np.column_stack([own[:, 1] for own, _ in each]), np.array([m for _, m in each])
        misplaced, whose = misfits.max(), f" for the labels {listing(classes[misfits > 0])}"
    else:
        (found, misplaced), whose = estimate(calibration, rows, proba, fitted_base_rate), ""
    shares, low, high = found
    other = (
        "If the calibration still holds, the rate is the mean calibrated probability: "
        + ", ".join(f"{p:.1%} for {name!r}" for name, p in zip(classes[:5].tolist(), mean, strict=False))
        + (", and so on." if len(classes) > 5 else ".")
    )
    if misplaced:
        raise ShiftError(
            f"More than the class shares has moved{whose}: no mix of the fitted classes explains the scores "
            f"of {misplaced:.0%} of the rows. Label some of them and fit with start_from=. {other}",
            mean,
        )
    if (high - low).max() > _USELESS_WIDTH:
        k = int(np.argmax(high - low))
        notes.append(
            f"The scores say little about the class shares: that of {classes.tolist()[k]!r} could be "
            f"anywhere from {low[k]:.0%} to {high[k]:.0%}. It takes more rows, or a classifier that tells "
            "the classes apart better."
        )
        if not with_interval:
            raise ShiftError(f"{notes[-1]} return_interval=True gives the ranges. {other}", mean)
    return BaseRateEstimate(shares, low, high, mean, tuple(notes), tuple(classes.tolist()), confidence)


def _as_rows(sample_weight: Any, counts: Any, n_rows: int) -> Array:
    """Weights times counts, scaled to sum to the number of unweighted rows that would tell as much."""
    own, total = read_weight(sample_weight, n_rows), read_weight(sample_weight, n_rows, counts)
    own, total = own / own.max(), total / own.max()
    return total * (total.sum() / (total @ own))


def _estimate(
    in_bins: Array | None,
    proba: Array,
    weight: Array,
    population: Population,
    summary: FitSummary | None,
    confidence: float,
    risk: float,
) -> tuple[Array, float]:
    """The (3, K) most likely shares with their bounds, and the share of rows that they misplace."""
    n_classes = proba.shape[1]
    bias = log_ratio(np.ones(n_classes), population.in_use)
    likelihood = proba * np.exp(bias if population.residual is None else bias + population.residual)
    prior = _PRIOR_ROWS * (population.fitted + 1 / n_classes) / 2
    shares = fit_mixture_weights(likelihood.T, weight, prior)

    n_rows = float(weight.sum())
    # How much each class's fitted rows add to the variance of a mean over the new ones.
    leverage = np.zeros(n_classes) if population.rows is None else shares**2 / np.maximum(population.rows, 1)
    if summary is not None and population.rows is not None:
        # Only the summary allows for the fitted rows' groups.
        leverage *= max(1 / (summary.rows * (population.fitted**2 / np.maximum(population.rows, 1)).sum()), 1)
    likelihood /= (likelihood @ shares)[:, None]
    covariance = _covariance(likelihood, weight / n_rows, shares, n_rows, leverage)
    # Wilson's interval, with this variance in place of the binomial one.
    z = ndtri((1 + confidence) / 2)
    pull = z * z / n_rows
    centre = (shares + pull / 2) / (1 + pull)
    margin = np.sqrt(z * z * np.maximum(np.diag(covariance), 0) + pull * pull / 4) / (1 + pull)
    found = np.array([shares, np.clip(centre - margin, 0, shares), np.clip(centre + margin, shares, 1)])
    if summary is None or in_bins is None:
        return found, 0.0
    misplaced, chance = _misfit(in_bins, summary, shares, covariance, leverage)
    return found, misplaced if chance < risk and misplaced > _MISFIT_SHARE else 0.0


def _covariance(ratio: Array, share: Array, shares: Array, n_rows: float, leverage: Array) -> Array:
    """The sandwich covariance of the estimate, at which the mean of each column of ``ratio`` is 1.

    The spread of ``ratio`` within a class is taken from the new rows, weighted by their posterior.
    """
    information = (ratio.T * share) @ ratio
    within = (ratio.T * (share * (ratio @ (leverage)))) @ ratio - (information * leverage) @ information
    mean = share @ ratio
    spread = (information - np.outer(mean, mean)) / n_rows + within
    # Where the scores tell two classes apart not at all, the variance must be huge and not 0 / 0.
    ridge = 1e-9 * np.eye(len(shares))
    inverse = np.linalg.inv(information + ridge)
    total = inverse.sum(axis=0)
    # Restricted to changes that keep the sum at 1.
    inverse -= np.outer(total, total) / total.sum()
    return inverse @ (spread + ridge / n_rows) @ inverse


def _misfit(
    in_bins: Array, summary: FitSummary, shares: Array, covariance: Array, leverage: Array
) -> tuple[float, float]:
    """The share of rows in other bins than the classes' fitted scores predict, and its p-value."""
    n_bins, n_rows = summary.joint_shares.shape[1], in_bins.sum()
    if n_bins < 3:
        return 0.0, 1.0
    overall = summary.joint_shares.sum(axis=0)
    # One pseudo-count for each class, spread like all of the rows, stands for the bins where it has none.
    by_class = summary.joint_shares + overall / summary.rows
    by_class /= by_class.sum(axis=1, keepdims=True)
    expected, observed = shares @ by_class, in_bins / n_rows
    fitted_rows = 1 / leverage.sum() if leverage.any() else summary.rows
    pooled = (expected * fitted_rows + observed * n_rows + 0.5) / (fitted_rows + n_rows)
    from_fit = np.maximum((leverage @ by_class) / np.maximum(expected, TINY), 1 / fitted_rows)
    variance = np.diag(pooled * (1 / n_rows + from_fit)) + by_class.T @ covariance @ by_class
    gap = observed - expected
    return float(np.abs(gap).sum() / 2), chdtrc(n_bins - 1, gap @ np.linalg.solve(variance, gap))

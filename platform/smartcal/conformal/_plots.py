"""Accuracy and coverage against set size, drawn on a matplotlib ``ax``."""

import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from smartcal.conformal._metrics import read_outcomes
from smartcal.conformal._targets import TARGETS, TargetName
from smartcal.display import BEFORE, COLOR, percent_axes
from smartcal.guarantees import POOLED_ROWS
from smartcal.inputs import Label, check_number
from smartcal.stats import wilson_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_size_reliability(
    y: ArrayLike,
    sets: ArrayLike,
    proba: ArrayLike,
    *,
    uniform: bool = False,
    target: TargetName = "power",
    tau: float | None = None,
    t: float = math.inf,
    classes: ArrayLike | None = None,
    positive: Label | None = None,
    sample_weight: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Sampled accuracy at each set size, with 95% intervals, against the target curve of `cp_ece`.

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
    t : float, default=inf
        A label is picked with a chance proportional to its probability ** t: 0 picks uniformly, and
        inf takes the most probable.
    classes : array-like of shape (K,), default=None
        Each column's label, as in the classifier's ``classes_``, where ``y`` leaves that open.
    positive : label, default=None
        The class that a lone column of ``proba`` is about.
    sample_weight, counts : array-like of shape (n,), default=None
        Relative weights, and how many rows each row stands for.
    ax : matplotlib Axes, default=None
        By default a new figure is made.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> y, sets = [0, 1, 1], [[1, 0], [1, 1], [1, 0]]
    >>> proba = [[0.9, 0.1], [0.6, 0.4], [0.8, 0.2]]
    >>> plot_size_reliability(y, sets, proba, ax=Figure().subplots()).get_ylabel()
    'Top-1 accuracy'
    """
    rows = read_outcomes(y, sets, classes, sample_weight, counts, proba, positive)
    error, fitted = rows.fit_target(correct := rows.correct(t), uniform, target, tau, 1)
    ax = _plot_shares(table := rows.by_size(share=correct), ax)
    span = np.geomspace(1, max(table["size"].max(), 2), 200)
    label = (
        f"{target} target, τ = {fitted:.2f} ({'fitted' if tau is None else 'given'})\n"
        f"{'uniform ' if uniform else ''}CP-ECE {error:.1%}"
    )
    ax.plot(span, TARGETS[target].curve(span, np.array(fitted)), color=BEFORE, label=label)
    ax.set_ylabel("Top-1 accuracy" if t == math.inf else f"Sampled accuracy, t = {t:g}")
    ax.legend(loc="best", fontsize="small")
    return ax


def plot_size_coverage(
    y: ArrayLike,
    sets: ArrayLike,
    *,
    alpha: float = 0.1,
    classes: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Coverage at each set size, with 95% intervals. The guarantee is for all sizes together, not each.

    Parameters
    ----------
    y : array-like of shape (n,)
        The true labels.
    sets : array-like of shape (n, K)
        Booleans, as `ConformalClassifier.predict_sets` gives them.
    alpha : float, default=0.1
        A line is drawn at 1 - alpha.
    classes : array-like of shape (K,), default=None
        Each column's label, as in the classifier's ``classes_``, where ``y`` leaves that open.
    sample_weight, counts : array-like of shape (n,), default=None
        Relative weights, and how many rows each row stands for.
    ax : matplotlib Axes, default=None
        By default a new figure is made.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> y, sets = [0, 1, 1], [[1, 0], [1, 1], [1, 0]]
    >>> plot_size_coverage(y, sets, ax=Figure().subplots()).get_ylabel()
    'Coverage'
    """
    check_number("alpha", alpha, 0, 1)
    rows = read_outcomes(y, sets, classes, sample_weight, counts)
    ax = _plot_shares(rows.by_size(share=rows.covered), ax)
    ax.axhline(1 - alpha, color=BEFORE, label=f"overall target, {100 * (1 - alpha):g}%")
    ax.set_ylabel("Coverage")
    ax.legend(loc="best", fontsize="small")
    return ax


def _plot_shares(table: pd.DataFrame, ax: "Axes | None") -> "Axes":
    ax = percent_axes(ax, "y")
    size, rows, share = (table[name].to_numpy() for name in ("size", "rows", "share"))
    low, high = wilson_interval(share, rows)
    solid = rows >= POOLED_ROWS
    if solid.any():
        ax.vlines(size[solid], low[solid], high[solid], color=COLOR, alpha=0.5)
        ax.plot(size[solid], share[solid], "o", color=COLOR, ms=5, label="observed, 95% interval")
    if not solid.all():
        label = f"under {POOLED_ROWS} rows"
        ax.plot(size[~solid], share[~solid], "o", color=COLOR, mfc="none", ms=4, alpha=0.5, label=label)
    ax.set(xlabel="Labels in the set", ylim=(-0.03, 1.03))
    ax.locator_params("x", integer=True, min_n_ticks=1)
    return ax

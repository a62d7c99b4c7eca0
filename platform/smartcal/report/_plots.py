"""Reliability diagrams and the calibration map, drawn on a matplotlib ``ax``."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from smartcal.display import COLOR, GUIDE, percent_axes, quoted
from smartcal.errors import InputError
from smartcal.inputs import Array, check_choice, check_integer, read_sample
from smartcal.metrics.arrays import bin_of, wilson_interval
from smartcal.report._given import Given, is_multi_label, unwrapped

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BEFORE, AFTER, NOTE = "#c2571a", COLOR, "#5b6574"
RARE = 0.05
# A bin with fewer rows than this is drawn hollow, and the line passes it by.
THIN_BIN = 20
_MAP_POINTS = 1_500
_EVENTS_TO_HALVE, _MOST_HALVINGS = 50, 6


def plot_reliability(
    y: ArrayLike,
    proba: ArrayLike,
    *,
    ax: "Axes | None" = None,
    of_class: str | float | bool | None = None,
    sample_weight: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    n_bins: int | None = None,
    scale: Literal["auto", "linear", "log"] = "auto",
    counts: bool = True,
    color: str = AFTER,
    label: str | None = None,
) -> "Axes":
    """Observed frequency against predicted probability, with a 95% band and each bin's rows.

    A bin of under 20 rows is a small hollow point with its interval, apart from the line and the band.

    Parameters
    ----------
    y : array-like of shape (n,)
    proba : array-like of shape (n,) or (n, K)
    ax : matplotlib Axes, default=None
        None makes a new figure.
    of_class : label, default=None
        None is the second of two classes (the first if that one is rare), or the top class of more.
    sample_weight : array-like of shape (n,), default=None
    classes : array-like of shape (K,), default=None
    n_bins : int, default=None
        None is 5 to 10, by the number of rows.
    scale : "auto", "linear" or "log", default="auto"
        "log" means log axes and bins of equal count, of which the top one is split further. "auto" picks it
        for a class with under 5% of the rows.
    counts : bool, default=True
        Whether to write each bin's rows or events.
    color : str, default="#1f6fb2"
    label : str, default=None
        For a legend.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> plot_reliability([0, 1, 1, 0], [0.2, 0.7, 0.9, 0.4], ax=Figure().subplots()).get_ylabel()
    'Observed frequency'
    """
    check_choice("scale", scale, ("auto", "linear", "log"))
    sample, schema = read_sample(proba, y, sample_weight=sample_weight, classes=classes)
    sample, names = sample.take(sample.weight > 0), schema.classes.tolist()
    shares = sample.class_weight / sample.total_weight
    if of_class is not None and of_class not in names:
        raise InputError(f"of_class must be one of the classes {names[:20]}; got {of_class!r}.")
    k = _shown_class(shares) if of_class is None else names.index(of_class)
    column = sample.scores.proba.argmax(axis=1) if k is None else np.full(len(sample), k)
    predicted, happened = sample.scores.proba[np.arange(len(sample)), column], sample.y == column
    log = scale == "log" or (scale == "auto" and k is not None and shares[k] < RARE)
    n_bins = int(np.clip(len(sample) // 50, 5, 10)) if n_bins is None else n_bins
    check_integer("n_bins", n_bins, 1, 1_000)

    if log:
        bins = _rare_event_bins(predicted, sample.weight, n_bins)
    else:
        bins = bin_of(predicted[None], sample.weight, n_bins, "equal_width")[0]
    occupied, bins = np.unique(bins, return_inverse=True)
    rows, mass = np.bincount(bins), np.bincount(bins, sample.weight)
    x, frequency = (np.bincount(bins, sample.weight * values) / mass for values in (predicted, happened))
    effective = mass**2 / np.bincount(bins, sample.weight**2)
    (low, high), full = wilson_interval(frequency, effective), effective > THIN_BIN - 0.5

    floor = max(min(x.min(), high.min()) / 2, _least(len(sample))) if log else 0.0
    ax = _square(ax, floor, min(1.0, 2 * max(x.max(), high.max(), 5 * floor)) if log else 1.0)
    x, edge = np.maximum(x, floor), ax.get_xlim()[0]
    ax.fill_between(x[full], low[full], high[full], color=color, alpha=0.16, lw=0)
    seen = frequency > 0 if log else np.full(len(x), True)
    solid, thin = seen & full, seen & ~full
    ax.plot(x[solid], frequency[solid], "o-", color=color, ms=4.5, lw=1.5, label=label, clip_on=False)
    if thin.any():
        ax.plot(x[thin], frequency[thin], "o", color=color, ms=3.5, mfc="white", alpha=0.8, clip_on=False)
    # A band needs two bins to show.
    barred = thin if full.sum() > 1 else seen
    if barred.any():
        ax.vlines(x[barred], low[barred], high[barred], color=color, lw=0.8, alpha=0.45, zorder=1)
    if not seen.all():
        ax.plot(
            x[~seen], np.full((~seen).sum(), edge), "v", color=color, mfc="white", clip_on=False, zorder=3
        )
    if counts and log:
        _write_event_counts(ax, x, np.maximum(frequency, edge), np.bincount(bins, happened), rows)
    elif counts:
        _draw_row_counts(ax, (occupied + 0.5) / n_bins, rows, 1 / n_bins)
    subject = "the top class" if k is None else quoted(names[k])
    ax.set_xlabel(f"Predicted probability of {subject}", parse_math=False)
    ax.set_ylabel("How often it was right" if k is None else "Observed frequency")
    return ax


def plot_calibration_map(calibrator: BaseEstimator, scores: ArrayLike, *, ax: "Axes | None" = None) -> "Axes":
    """Calibrated against raw probability: a curve for two classes, and for more each row's top class.

    Parameters
    ----------
    calibrator : fitted or loaded calibrator
        With segments, its overall map is drawn.
    scores : array-like of shape (n,) or (n, K)
        Where to draw it. For a `SmartCalClassifier`, the features.
    ax : matplotlib Axes, default=None
        None makes a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from smartcal import make_calibrator
    >>> fitted = make_calibrator("platt").fit([0.2, 0.7, 0.9, 0.4], [0, 1, 1, 0])
    >>> plot_calibration_map(fitted, [0.1, 0.5, 0.9], ax=Figure().subplots()).get_ylabel()
    'Calibrated probability'
    """
    fitted, given = unwrapped(calibrator, Given(scores, None))
    names, many = fitted.calibration_.schema.classes.tolist(), is_multi_label(fitted)
    if many:
        cells = fitted.read_scores(scores)
        labels = np.resize(np.arange(cells.shape[1]), cells.size)
        raw = fitted.calibration_.schema.read_scores(cells.ravel()).with_segments(labels[:, None])
    else:
        raw = fitted.calibration_.schema.read_scores(given.scores)
    return draw_map(
        raw.proba, fitted.calibration_.map.transform(raw), names, None, ax, cloud=many or len(names) > 2
    )


def draw_map(
    raw: Array, calibrated: Array, names: list[Any], shares: Array | None, ax: "Axes | None", *, cloud: bool
) -> "Axes":
    shares = calibrated.mean(axis=0) if shares is None else shares
    k = _shown_class(shares)
    column = raw.argmax(axis=1) if k is None else np.full(len(raw), k)
    before, after = (proba[np.arange(len(raw)), column] for proba in (raw, calibrated))
    order = np.argsort(before)
    ranks = np.linspace(0, len(raw) - 1, _MAP_POINTS).astype(int)
    if not cloud:
        # A rare class has few rows at its high scores, and the curve must pass through them too.
        steps = np.linspace(before.min(), before.max(), _MAP_POINTS // 5)
        ranks = np.concatenate([ranks, np.searchsorted(before[order], steps)])
    rows = order[np.unique(ranks)]
    log = k is not None and shares[k] < RARE
    floor = float(np.clip(min(before.min(), after.min()), _least(len(raw)), 0.01)) if log else 0.0
    ax = _square(ax, floor, 1.0)
    style: dict[str, Any] = (
        {"ls": "", "marker": "o", "ms": 3, "mew": 0, "alpha": 0.35} if cloud else {"lw": 2}
    )
    ax.plot(before[rows], after[rows], color=AFTER, **style)
    subject = "the top class" if k is None else quoted(names[k])
    ax.set_xlabel(f"Raw probability of {subject}", parse_math=False)
    ax.set_ylabel("Calibrated probability")
    return ax


def _shown_class(shares: Array) -> int | None:
    return None if len(shares) > 2 else 0 if shares[0] < RARE else 1


def _least(n_rows: int) -> float:
    """Where a log axis ends: far below one event in the whole sample, nothing can be told apart."""
    return 0.1 / n_rows


def _rare_event_bins(predicted: Array, weight: Array, n_bins: int) -> Array:
    """Bins of equal count. The top one would hide most events, so it is halved while it expects many."""
    values = np.maximum(predicted, _least(len(predicted)))
    bins = bin_of(values[None], weight, n_bins, "equal_count")[0]
    for _ in range(_MOST_HALVINGS):
        top = bins == bins.max()
        if values[top].sum() >= _EVENTS_TO_HALVE:
            bins[top] += values[top] > np.median(values[top])
    return bins


def _square(ax: "Axes | None", low: float, high: float) -> "Axes":
    """Equal axes with the diagonal; logarithmic if they start above 0. They grow to hold an earlier plot."""
    ax = percent_axes(ax, "")
    if low > 0:
        if ax.get_xscale() == "log" and ax.lines:
            low, high = min(low, ax.get_xlim()[0]), max(high, ax.get_xlim()[1])
        ax.set(xscale="log", yscale="log")
    ax.plot([low, high], [low, high], color=GUIDE, lw=1, ls="--", zorder=1)
    ax.set(xlim=(low, high), ylim=(low, high))
    ax.set_box_aspect(1)
    return percent_axes(ax)


def _draw_row_counts(ax: "Axes", centres: Array, rows: Array, width: float) -> None:
    ax.bar(centres, 0.12 * rows / rows.max(), 0.9 * width, color=GUIDE, alpha=0.22, lw=0, zorder=0)
    for centre, count in zip(centres, rows, strict=True):
        text = (
            f"{count / 1e6:.1f}M" if count >= 1e6 else f"{count / 1e3:.0f}k" if count >= 1e4 else str(count)
        )
        ax.text(centre, 0.008, text, ha="center", fontsize=6.5, color=NOTE)


def _write_event_counts(ax: "Axes", x: Array, y: Array, events: Array, rows: Array) -> None:
    for i in np.flatnonzero(events):
        offset, side = ((-3, 5), "right") if i % 2 else ((4, -10), "left")  # alternating, to keep apart
        ax.annotate(f"{events[i]:,.0f}", (x[i], y[i]), offset, textcoords="offset points", ha=side, size=7.5)
    size = f"{rows.min():,}" if np.ptp(rows) <= 1 else f"{rows.min():,} to {rows.max():,}"
    note = f"Events (▽ none) in bins of {size} rows"
    ax.text(0, 1.025, note, transform=ax.transAxes, fontsize=8, color=NOTE)

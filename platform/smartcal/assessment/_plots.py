"""The calibration curve and the decision curve, drawn on a matplotlib ``ax``."""

from typing import TYPE_CHECKING, Literal

import numpy as np

from smartcal.assessment._assessment import Assessment
from smartcal.assessment._axes import probability_axes, write_event_counts
from smartcal.display import BEFORE, COLOR, GUIDE, RARE, percent_axes
from smartcal.errors import InputError
from smartcal.inputs import Array, check_choice
from smartcal.stats import share_below

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: A colour for each compared model. They differ also with the common kinds of colour blindness.
MODEL_COLORS = (COLOR, BEFORE, "#00875f", "#a8508c", "#b38600", "#3d3d3d", "#3fa5dd", "#6a3fb5")
_HISTOGRAM_BINS, _HISTOGRAM_HEIGHT = 40, 0.12
_POINTS, _ROWS_A_POINT = 10, 30
# On log axes the top tenth would hide most events, so it is halved while it expects this many.
_EVENTS_TO_HALVE, _MOST_HALVINGS = 50, 6


def plot_calibration_curve(
    found: Assessment,
    *,
    ax: "Axes | None" = None,
    scale: Literal["auto", "linear", "log"] = "auto",
    details: bool = True,
    color: str = COLOR,
    label: str | None = None,
) -> "Axes":
    """The smooth curve of observed frequency against predicted probability, with its band.

    Parameters
    ----------
    found : Assessment
        For ratings, the curve is against the rating.
    ax : matplotlib Axes, default=None
        None makes a new figure. Several curves can share one.
    scale : "auto", "linear" or "log", default="auto"
        "auto" takes log axes if under 5% of the rows had the event, and keeps the scale of an earlier curve.
        Either way the axes zoom to the probabilities.
    details : bool, default=True
        Also draw the raw frequency in each tenth of the rows, and the histogram of the probabilities. On
        log axes the top tenth is split further, each point has its number of events, and a triangle marks a
        bin with none.
    color, label : str
        Of the line.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from smartcal.assessment import assess
    >>> found = assess([0.1, 0.4, 0.6, 0.9] * 10, [0, 0, 1, 1, 0, 1, 0, 1] * 5)
    >>> plot_calibration_curve(found, ax=Figure().subplots()).get_ylabel()
    'Observed frequency'
    """
    check_choice("scale", scale, ("auto", "linear", "log"))
    if found._measures.rated:
        return _draw_rates(found, percent_axes(ax, "y"), details, color, label)
    curve, counts = found._measures.curve, found.counts
    share, subject = curve["share"], found.subject
    drawn = {"rate": counts["observed"], "n_rows": counts["rows"], "subject": subject, "scale": scale}
    # Log axes would follow the smooth curve far down where it has no events to go by.
    observed = curve["observed"][np.cumsum(curve["events"]) > 0]
    ax = probability_axes(ax, curve["predicted"], observed, **drawn)
    (low, high), log = ax.get_xlim(), ax.get_xscale() == "log"
    x = np.maximum(curve["predicted"], low)
    ax.fill_between(x, curve["low"], curve["high"], color=color, alpha=0.16, lw=0)
    ax.plot(x, curve["observed"], color=color, lw=1.8, label=label)
    if len(x) == 1:
        ax.plot([x[0], x[0]], [curve["low"][0], curve["high"][0]], color=color, lw=6, alpha=0.3)
    if details:
        bins = _equal_bins(share, int(np.clip(counts["rows"] // _ROWS_A_POINT, 2, _POINTS)))
        bins = _top_halved(bins, curve) if log else bins
        points = _draw_frequencies(ax, curve, bins, (low, high), color)
        if log:
            write_event_counts(ax, *points, *(np.bincount(bins, curve[key]) for key in ("events", "rows")))
        n_bins = int(np.clip(counts["rows"] // _ROWS_A_POINT, _POINTS, _HISTOGRAM_BINS))
        edges = (np.geomspace if log else np.linspace)(low, high, n_bins + 1)
        heights = np.histogram(np.minimum(x, high), edges, weights=share)[0]
        heights *= _HISTOGRAM_HEIGHT / heights.max()
        ax.stairs(
            heights, edges, fill=True, color=GUIDE, alpha=0.3, zorder=0, transform=ax.get_xaxis_transform()
        )
    return ax


def _draw_rates(found: Assessment, ax: "Axes", details: bool, color: str, label: str | None) -> "Axes":
    """Ratings have no diagonal to keep to."""
    curve = found._measures.curve
    ax.fill_between(curve["rating"], curve["low"], curve["high"], color=color, alpha=0.16, lw=0)
    ax.plot(curve["rating"], curve["observed"], color=color, lw=1.8, label=label)
    if details:
        bins = _equal_bins(curve["share"], 2 * _POINTS)
        _draw_frequencies(ax, curve | {"predicted": curve["rating"]}, bins, (-np.inf, np.inf), color)
    ax.set(xlabel=found._measures.rated, ylim=(0, min(1.1 * curve["high"].max(), 1)))
    ax.set_ylabel(f"Observed frequency of {found.subject}", parse_math=False)
    ax.set_box_aspect(1)
    return ax


def _equal_bins(share: Array, n_bins: int) -> Array:
    return np.unique_inverse((share_below(np.arange(len(share)), share) * n_bins).astype(int))[1]


def _top_halved(bins: Array, curve: dict[str, Array]) -> Array:
    for _ in range(_MOST_HALVINGS):
        top = bins == bins.max()
        if curve["rows"][top] @ curve["predicted"][top] >= _EVENTS_TO_HALVE:
            bins[top] += _equal_bins(curve["share"][top], 2)
    return bins


def _draw_frequencies(
    ax: "Axes", curve: dict[str, Array], bins: Array, limits: tuple[float, float], color: str
) -> tuple[Array, Array]:
    """A frequency beyond the limits, such as 0 on a log axis, is a triangle at the edge."""
    share = curve["share"]
    x, y = (
        np.bincount(bins, share * curve[key]) / np.bincount(bins, share) for key in ("predicted", "frequency")
    )
    x, shown = x.clip(*limits), y.clip(*limits)
    for marker, own in (("o", y == shown), ("v", y < shown), ("^", y > shown)):
        if own.any():
            ax.plot(x[own], shown[own], marker, color=color, mfc="white", ms=4, clip_on=False)
    return x, shown


def plot_decision_curve(
    found: Assessment, *, ax: "Axes | None" = None, color: str = COLOR, label: str = "The model"
) -> "Axes":
    """Net benefit at each threshold with its band, beside acting on all rows and on none.

    Parameters
    ----------
    found : Assessment
    ax : matplotlib Axes, default=None
        None makes a new figure. Several curves can share one.
    color, label : str
        Of the line.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from smartcal.assessment import assess
    >>> found = assess([0.1, 0.4, 0.6, 0.9] * 10, [0, 0, 1, 1, 0, 1, 0, 1] * 5)
    >>> plot_decision_curve(found, ax=Figure().subplots()).get_ylabel()
    'Net benefit'
    """
    if found._measures.rated:
        raise InputError("A decision curve needs probabilities. Calibrate the ratings, and check those.")
    ax, curve, rate = percent_axes(ax, "x"), found._measures.shown_decision_curve, found.counts["observed"]
    x, top = curve["threshold"], max(1.1 * rate, min(curve["high"].max(initial=0), 1.3 * rate)) or 0.01
    if not ax.lines:
        every = found._measures.decision_curve["threshold"]
        ax.plot(
            every,
            found._measures.decision_curve["act_on_all"],
            color=GUIDE,
            lw=1,
            ls="--",
            label="Act on all",
        )
        ax.axhline(0, color=GUIDE, lw=1, label="Act on none")
        ax.set(
            xlabel="Threshold for acting", ylabel="Net benefit", ylim=(-0.25 * top, top), xlim=(every[0], 1)
        )
        if 0 < rate < RARE:
            ax.set_xscale("log")
            percent_axes(ax, "x")
    ax.fill_between(x, curve["low"], curve["high"], color=color, alpha=0.16, lw=0)
    ax.plot(x, curve["net_benefit"], color=color, lw=1.8, label=label)
    ax.set_ylim(top=max(top, ax.get_ylim()[1]))
    for text in ax.legend(fontsize="small", loc="best").get_texts():
        text.set_parse_math(False)
    return ax

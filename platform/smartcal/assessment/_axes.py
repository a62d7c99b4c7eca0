"""The axes and the counts that every diagram of observed against predicted probability shares."""

from typing import TYPE_CHECKING

import numpy as np

from smartcal.display import GUIDE, RARE, percent_axes
from smartcal.inputs import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NOTE = "#4a5361"
# Linear axes stop short of 100% if every point stays under this.
_ZOOM = 0.6
# Log axes end at this many events in the whole sample. Far below one, nothing can be told apart.
_LEAST_EVENTS = 0.3
# The height of a count and the width of one of its digits, as shares of the axes.
_TEXT_HEIGHT, _DIGIT_WIDTH = 0.05, 0.026


def probability_axes(
    ax: "Axes | None",
    predicted: Array,
    observed: Array,
    *,
    rate: float,
    n_rows: int,
    subject: str,
    scale: str = "auto",
) -> "Axes":
    """Square axes with the diagonal, zoomed to the points that will be drawn on them.

    Parameters
    ----------
    ax : matplotlib Axes or None
        None makes a new figure. Axes that hold an earlier curve keep their scale and grow to hold both.
    predicted, observed : ndarray
        The values to make room for on each axis. Log axes cannot reach 0, so clip what you draw at
        ``ax.get_xlim()[0]``.
    rate : float
        The share of the rows that had the event.
    n_rows : int
    subject : str
        What the probabilities are of, for the axes' titles.
    scale : "auto", "linear" or "log", default="auto"
        "auto" takes log axes if under 5% of the rows had the event.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> points = np.array([0.001, 0.02])
    >>> ax = probability_axes(Figure().subplots(), points, points, rate=0.01, n_rows=9000, subject="fraud")
    >>> ax.get_xscale(), ax.get_xlabel()
    ('log', 'Predicted probability of fraud')
    """
    from matplotlib import ticker

    ax, values = percent_axes(ax, ""), np.concatenate([predicted, observed])
    earlier = ax.get_xscale() if ax.lines else None
    if scale == "auto":
        scale = earlier or ("log" if 0 < rate < RARE else "linear")
    if scale == "log":
        high = float(np.clip(1.5 * values.max(), 10 * _LEAST_EVENTS / max(n_rows, 3), 1))
        least = values[values > 0].min(initial=high) / 1.5
        low = min(max(least, _LEAST_EVENTS / n_rows), high / 10)
    else:
        low, high = 0.0, 1.1 * max(values.max(), 1 / n_rows)
        high = 1.0 if high > _ZOOM else high
    if earlier == scale:
        low, high = min(low, ax.get_xlim()[0]), max(high, ax.get_xlim()[1])
    ax.set(xlim=(low, high), ylim=(low, high), xscale=scale, yscale=scale, box_aspect=1)
    percent_axes(ax)
    if scale == "log":
        steps = (1, 2, 5) if high < 40 * low else (1, 3) if high < 300 * low else (1,)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=7))
    ax.plot([low, high], [low, high], color=GUIDE, lw=1, ls="--", zorder=1)
    ax.set_xlabel(f"Predicted probability of {subject}", parse_math=False)
    ax.set_ylabel("Observed frequency")
    return ax


def write_event_counts(ax: "Axes", x: Array, y: Array, events: Array, rows: Array) -> None:
    """Write each point's number of events beside it, and the sizes of the bins above the axes.

    A number that would cover a point or another number is left out. The largest are written first.

    Parameters
    ----------
    ax : matplotlib Axes
        Its limits must be final.
    x, y : ndarray
        Where the points are drawn.
    events, rows : ndarray
        Each point's counts.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> ax, at = Figure().subplots(), np.array([0.5])
    >>> write_event_counts(ax, at, at, np.array([12]), np.array([25]))
    >>> [text.get_text() for text in ax.texts]
    ['12', 'Numbers: events in bins of 25 rows']
    """
    places = (ax.transScale + ax.transLimits).transform(np.column_stack([x, y]))
    taken = [(across, up, 0.01) for across, up in places]
    for k in np.argsort(-events, kind="stable")[: np.count_nonzero(events)]:
        text = short_count(events[k])
        half = _DIGIT_WIDTH * len(text) / 2
        # Up and to the left of the point, or else down and to the right.
        for side in (1, -1):
            across, up = places[k] + side * np.array([-half - 0.01, 0.7 * _TEXT_HEIGHT])
            free = all(abs(across - a) > half + h or abs(up - u) > 0.65 * _TEXT_HEIGHT for a, u, h in taken)
            if free and half < across < 1 - half and _TEXT_HEIGHT / 2 < up < 1 - _TEXT_HEIGHT / 2:
                taken.append((across, up, half))
                label = ax.text(across, up, text, transform=ax.transAxes, ha="center", va="center", size=8)
                label.set(color=NOTE, bbox={"fc": "white", "ec": "none", "alpha": 0.6, "pad": 0.4})
                break
    least, most = short_count(rows.min()), short_count(rows.max())
    size = least if least == most else f"{least} to {most}"
    ax.text(0, 1.025, f"Numbers: events in bins of {size} rows", transform=ax.transAxes, size=8, color=NOTE)


def short_count(count: float) -> str:
    """A count in at most five characters, such as "1,250" or "48k"."""
    for least, unit, form in (
        (1e9, 1e9, "{:.1f}B"),
        (1e7, 1e6, "{:.0f}M"),
        (1e6, 1e6, "{:.1f}M"),
        (1e4, 1e3, "{:.0f}k"),
    ):
        if count >= least:
            return form.format(count / unit)
    return f"{count:,.0f}"

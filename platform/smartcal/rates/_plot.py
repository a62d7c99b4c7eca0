"""Draws each segment's rate with its interval."""

from typing import TYPE_CHECKING

import numpy as np

from smartcal.display import COLOR, percent_axes, quoted
from smartcal.rates._rate import Rate, segment_name, share_text
from smartcal.stats import confidence_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_rates(found: Rate, *, ax: "Axes | None" = None) -> "Axes":
    """Draw each segment's rate with its interval, and below them the rate of all rows.

    Parameters
    ----------
    found : Rate
        The result of `estimate_rate`.
    ax : matplotlib Axes, default=None
        None makes a new figure, whose height suits the number of segments.

    Returns
    -------
    matplotlib Axes
        Save the picture with ``.figure.savefig("rates.png")``.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from smartcal import estimate_rate
    >>> found = estimate_rate([0.1, 0.9] * 500, [0, 1] * 30 + [None] * 940)
    >>> plot_rates(found, ax=Figure().subplots()).get_xlabel()
    'Share of “1”, with its 95% interval'
    """
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(6.4, 1.3 + 0.35 * len(found.table)), layout="constrained")[1]
    figures = np.vstack([found.table[["value", "low", "high"]], [found.value, found.low, found.high]])
    (value, low, high), places = figures.astype(float).T, np.arange(len(figures))
    known = ~np.isnan(value)
    ax.hlines(places[known], low[known], high[known], color=COLOR, lw=2)
    ax.plot(value[:-1], places[:-1], "o", value[-1], places[-1], "D", color=COLOR, clip_on=False)
    # Users' names are not to be read as mathematics.
    ax.set_yticks(places, [*map(segment_name, found.table.index), "All rows"], parse_math=False)
    beside = ax.secondary_yaxis("right")
    beside.set_yticks(places, [share_text(*figure) for figure in figures])
    for axes in (ax, beside):
        axes.tick_params(axis="y", length=0)
    level = confidence_text(found.confidence)
    ax.set_xlabel(f"Share of {quoted(found.positive)}, with its {level} interval", parse_math=False)
    margin = 0.1 * (high[known].max() - low[known].min())
    ax.set_xlim(max(low[known].min() - margin, 0), min(high[known].max() + margin, 1))
    ax.set_ylim(len(places) - 0.5, -0.5)
    ax.grid(axis="x", alpha=0.3)
    return percent_axes(ax, "x")

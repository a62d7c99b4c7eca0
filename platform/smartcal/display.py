"""How figures and names are written and drawn, for use inside SmartCal."""

import math
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOR, GUIDE = "#1f6fb2", "#7b8494"
#: An event with less than this share of the rows needs finer thresholds, and log axes.
RARE = 0.05


def percent(share: float, digits: int = 2) -> str:
    """With the digits that tell it from 0% and from 100%."""
    edge = float(f"{100 * min(share, 1 - share):.2g}")
    if edge < 1e-4:
        return f"{share:.0%}"
    return f"{share:.{max(digits - 1 - math.floor(math.log10(edge)), 0)}%}"


def points(gap: float) -> str:
    return f"{np.format_float_positional(100 * gap, 2, False, False, '-')} percentage points"


def format_figure(figure: tuple[float, float, float]) -> tuple[str, str]:
    """A value and its interval as text, to the digits that the interval's width supports."""
    value, low, high = figure
    if math.isnan(value):
        return "n/a", ""
    width = high - low if 0 < high - low < math.inf else 1.0
    decimals = int(np.clip(1 - math.floor(math.log10(width)), 2, 7))
    value_text, low_text, high_text = (f"{x:z.{decimals}f}" if abs(x) < 1e6 else f"{x:.2g}" for x in figure)
    return value_text, f"{low_text} to {high_text}"


def with_interval(figure: tuple[float, float, float]) -> str:
    value, interval = format_figure(figure)
    return f"{value} ({interval})" if interval else value


def printable(name: object, most: int = 40) -> str:
    """A user's name for something, on one short line, with control characters spelt out."""
    text = str(name) if str(name).isprintable() else repr(str(name))[1:-1]
    return text if len(text) <= most else text[: most - 1] + "…"


def quoted(name: object) -> str:
    """`printable`, in quotation marks."""
    return f"“{printable(name)}”"


def aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def percent_axes(ax: "Axes | None", which: str = "xy") -> "Axes":
    """The axes, or those of a new figure, with these ticks in per cent."""
    from matplotlib import ticker

    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots()[1]
    for axis in (getattr(ax, f"{name}axis") for name in which):
        if axis.get_scale() == "log":
            axis.set_major_locator(ticker.LogLocator(numticks=5))
        axis.set_major_formatter(lambda value, _: np.format_float_positional(100 * value, 7, trim="-") + "%")
        axis.set_minor_locator(ticker.NullLocator())
    return ax

"""The forest plot: each site's figures, and the pooled ones."""

from typing import TYPE_CHECKING, Any

import numpy as np

from smartcal.assessment._assessment import Assessment
from smartcal.assessment._axes import short_count
from smartcal.assessment._measure import title_of
from smartcal.assessment._pooled import FEWEST_SITES, Pooled
from smartcal.display import COLOR, GUIDE, printable, with_interval
from smartcal.errors import InputError
from smartcal.inputs import check_choice
from smartcal.stats import Figure, confidence_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# In inches: the height of a line, and the room for the titles and ticks.
_LINE, _FRAME = 0.19, 0.75
# In inches: the least height of a line and width of a panel at which 8-point text does not overlap.
_LEAST_LINE, _LEAST_PANEL = 0.125, 1.25
_LONGEST_NAME = 40
# A panel holds the intervals that are at most this many times as wide as the median one.
_WIDE = 4
_LOG_TICKS = np.outer(10.0 ** np.arange(-6, 7), [1, 2, 5]).ravel()


def pooled_column(found: Assessment, column: str | None = None) -> str:
    """The segment column that a forest plot is of."""
    if not found._pooled:
        raise InputError(
            f"A forest plot needs {FEWEST_SITES} or more sites, each with 10 or more independent rows. Name "
            "each row's site in segments=. Numbers may be cut into bands, unless their column's name "
            "ends with _id."
        )
    column = next(iter(found._pooled)) if column is None else column
    check_choice("column", column, tuple(found._pooled))
    return column


def forest_height(found: Assessment, column: str | None = None) -> float:
    """The height in inches that gives each site a line."""
    return _FRAME + _LINE * (len(found.by_segment[pooled_column(found, column)]) + 3)


def least_forest_size(found: Assessment) -> tuple[float, float]:
    """The width and the height in inches below which the texts overlap, in the current font."""
    column = pooled_column(found)
    names, counts = _side_texts(found, column)
    width = _side_width(names, counts) + _LEAST_PANEL * len(found._pooled[column])
    return width, _FRAME + _LEAST_LINE * len(names)


def _side_texts(found: Assessment, column: str) -> tuple[list[str], list[str]]:
    """The two columns of text, each with its title first."""
    sites, level = found.by_segment[column], confidence_text(found.confidence)
    names = [printable(name, _LONGEST_NAME) for name in (column, *sites)]
    counts = [f"{short_count(s.counts['events'])} / {short_count(s.counts['rows'])}" for s in sites.values()]
    return [*names, "", f"Pooled ({level} interval)", "Prediction interval"], ["Events / rows", *counts]


def _side_width(names: list[str], counts: list[str]) -> float:
    # The last names have no counts beside them.
    return max(_widest(names[: len(counts)]) + _widest(counts), 1.15 * _widest(names[-2:])) + _LINE


def plot_forest(found: Assessment, *, column: str | None = None, ax: "Axes | None" = None) -> "Axes":
    """Draw each site's slope, observed over expected and AUC, with the pooled figures below.

    A site is a square with its interval. The diamond is the pooled figure with its interval, and the bar
    below it is the prediction interval for a new site; see `Assessment.pooled`. An arrow marks an interval
    that runs past the panel. The pooled figure and I² are written under each panel.

    Parameters
    ----------
    found : Assessment
        From `assess` with ``segments``.
    column : str, default=None
        The segment column that names the sites. None is the first that was pooled.
    ax : matplotlib Axes, default=None
        The panels are drawn inside it, as its ``child_axes``. None makes a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from smartcal.assessment import assess
    >>> found = assess([0.2, 0.8] * 75, [0, 1, 0, 1, 0, 1, 0, 1, 1, 0] * 15, segments=list("abc") * 50)
    >>> len(plot_forest(found, ax=Figure().subplots()).child_axes)
    3
    """
    column = pooled_column(found, column)
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(9, 1.2 * forest_height(found, column)), layout="constrained")[1]
    sites, pooled = found.by_segment[column], found._pooled[column]
    texts = _side_texts(found, column)
    (title, *names), (counts_title, *counts) = texts
    limits = len(names) - 0.3, -0.7
    ax.set(xlim=(0, 1), ylim=limits)
    ax.set_axis_off()

    figure: Any = ax.get_figure()
    edge = min(_side_width(*texts) / (ax.get_position().width * figure.get_figwidth()), 0.75)
    for row, name in enumerate(names):
        ax.text(0, row, name, va="center", parse_math=False, weight="bold" if row == len(sites) + 1 else None)
    for row, text in enumerate(counts):
        ax.text(edge, row, text, va="center", ha="right")
    above = {"xycoords": "axes fraction", "xytext": (0, 4), "textcoords": "offset points"}
    ax.annotate(title, (0, 1), parse_math=False, **above)  # type: ignore[arg-type]
    ax.annotate(counts_title, (edge, 1), ha="right", **above)  # type: ignore[arg-type]

    step, gap = (1 - edge) / len(pooled), 0.035
    for k, (key, together) in enumerate(pooled.items()):
        panel = ax.inset_axes((edge + k * step + gap, 0, step - gap, 1), ylim=limits, yticks=[])
        _draw_panel(panel, key, [site._measures.figures[key] for site in sites.values()], together)
        panel.set_title(title_of(key, "top_class_auc" in found._measures.figures), size="medium", pad=4)
        panel.set_xlabel(f"{with_interval(together[:3])}\nI² = {together.i_squared:.0%}", size="small")
    return ax


def _widest(texts: list[str]) -> float:
    """In inches, in the current font."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    sizes = (text_to_path.get_text_width_height_descent(text, FontProperties(), False) for text in texts)
    return max(size[0] for size in sizes) / 72


def _draw_panel(ax: "Axes", key: str, figures: list[Figure], pooled: Pooled) -> None:
    from matplotlib import ticker

    log, is_auc = key == "observed_over_expected", key.endswith("auc")
    sites, rows = np.array(figures), np.arange(len(figures))
    ideal, predicted = [] if is_auc else [1.0], (pooled.prediction_low, pooled.prediction_high)
    left, right = _limits(np.vstack([sites, pooled[:3], (pooled.value, *predicted)]), ideal, log)
    ax.set(xscale="log" if log else "linear", xlim=(left, min(right, 1.01) if is_auc else right))
    ax.spines[["left", "right", "top"]].set_visible(False)
    for value in ideal:
        ax.axvline(value, color=GUIDE, lw=0.8, ls="--", zorder=0)

    def span(row: float, low: float, high: float, color: str, width: float) -> None:
        ax.plot(np.clip([low, high], left, right), [row, row], color=color, lw=width, solid_capstyle="butt")
        for end, beyond, marker in ((left, low < left, "<"), (right, high > right, ">")):
            if beyond:
                ax.plot(end, row, marker, color=color, ms=3.5, clip_on=False)

    for row, (value, low, high) in enumerate(sites):
        if np.isnan(value):
            ax.text(0.02, row, "n/a", color=GUIDE, va="center", transform=ax.get_yaxis_transform())
        else:
            span(row, low, high, "#3d3d3d", 0.9)
    shown = (sites[:, 0] >= left) & (sites[:, 0] <= right)
    ax.plot(sites[shown, 0], rows[shown], "s", color="#3d3d3d", ms=3.5)
    row = len(rows) + 1
    corners = [pooled.low, pooled.value, pooled.high, pooled.value]
    ax.fill(corners, row + np.array([0, 0.35, 0, -0.35]), color=COLOR, lw=0)
    span(row + 1, *predicted, COLOR, 2.2)

    ax.xaxis.set_minor_locator(ticker.NullLocator())
    ax.xaxis.set_major_formatter("{x:g}")
    narrow = not log or right < 3 * left
    rounded = _LOG_TICKS[:: 1 if right < 60 * left else 3]
    ticks = ticker.MaxNLocator(4, steps=[1, 2, 5, 10]) if narrow else ticker.FixedLocator(rounded.tolist())
    ax.xaxis.set_major_locator(ticks)


def _limits(figures: np.ndarray, ideal: list[float], log: bool) -> tuple[float, float]:
    with np.errstate(divide="ignore"):  # a ratio of 0
        values, marks = (np.log(figures), np.log(ideal)) if log else (figures, np.array(ideal))
    values = values[np.isfinite(values).all(axis=1)]
    widths = values[:, 2] - values[:, 1]
    widths[-2:] /= _WIDE  # the pooled figure and the prediction matter most
    held = np.concatenate([values[widths <= _WIDE * np.median(widths)].ravel(), values[-2:, 0], marks])
    ends = np.array([held.min(), held.max()]) + np.array([-0.05, 0.05]) * (np.ptp(held) or 1)
    left, right = np.exp(ends) if log else ends
    return float(left), float(right)

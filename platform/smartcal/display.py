"""How figures and names are written and drawn, for use inside SmartCal."""

import html
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import starmap, zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOR, GUIDE = "#1f6fb2", "#7b8494"
BEFORE, AFTER = "#c2571a", COLOR
#: An event with less than this share of the rows needs finer thresholds, and log axes.
RARE = 0.05
#: No name, point or line of a table that leaves a report rests on fewer rows than this.
FEWEST_SHOWN = 10


def percent(share: float, digits: int = 2) -> str:
    """With the digits that tell it from 0% and from 100%."""
    edge = float(f"{100 * min(share, 1 - share):.2g}")
    if edge < 1e-6:
        return f"{share:.0%}"
    return f"{share:.{max(digits - 1 - math.floor(math.log10(edge)), 0)}%}"


def percents(first: float, second: float, *others: float) -> list[str]:
    """With three digits, or as many more as tell the first two apart, which very many rows may call for."""
    digits = next((d for d in range(3, 7) if percent(first, d) != percent(second, d)), 3)
    return [percent(share, digits) for share in (first, second, *others)]


def points(gap: float) -> str:
    return f"{np.format_float_positional(100 * gap, 2, False, False, '-')} percentage points"


def counted(n: float, noun: str) -> str:
    return f"{n:,.0f} {noun}{'s' * (round(n) != 1)}"


def format_figure(figure: tuple[float, float, float], sign: str = "", least: int = 2) -> tuple[str, str]:
    """A value and its interval as text, to the digits that the interval's width supports."""
    value, low, high = figure
    if math.isnan(value):
        return "n/a", ""
    width = high - low if 1e-12 < high - low < math.inf else 1.0
    decimals = int(np.clip(1 - math.floor(math.log10(width)), least, 9))
    value_text, low_text, high_text = (
        f"{x:{sign * bool(round(x, decimals))}z.{decimals}f}" if abs(x) < 1e6 else f"{x:.2g}" for x in figure
    )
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


class Cell(NamedTuple):
    """A table's entry. ``look`` is a class of the page's style sheet, such as "worse"."""

    text: str
    interval: str = ""
    look: str = ""

    @classmethod
    def of(cls, figure: dict[str, Any], sign: str = "", look: str = "", least_decimals: int = 2) -> "Cell":
        """From a figure as JSON holds it."""
        value, low, high = (math.nan if figure[k] is None else figure[k] for k in ("value", "low", "high"))
        return cls(*format_figure((value, low, high), sign, least_decimals), look)


@dataclass(frozen=True)
class Headline:
    """A verdict. Its ``look`` is "good", "warn", "bad" or empty."""

    title: str
    explanation: str
    findings: Sequence[str] = ()
    look: str = ""
    id: str = ""


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str
    id: str = ""
    #: "note" is set off on a page. "help" explains the page, and plain text leaves it out.
    look: str = ""


@dataclass(frozen=True)
class Table:
    """Columns of figures are set right. The first, and those in ``words``, are set left."""

    header: Sequence[str]
    #: Each entry is a `Cell`, or plain text.
    rows: Sequence[Sequence[Any]]
    id: str = ""
    words: Collection[int] = ()
    #: What each row means, which only a page has room for.
    meanings: Sequence[str] = ()

    @property
    def cells(self) -> list[list[Cell]]:
        return [[Cell(cell) if isinstance(cell, str) else cell for cell in row] for row in self.rows]

    @property
    def with_intervals(self) -> set[int]:
        return {k for row in self.cells for k, cell in enumerate(row) if cell.interval}


class Plot(NamedTuple):
    """``draw`` takes an ``ax``. The sizes, and the margins below and above the axes, are in inches."""

    caption: str
    draw: Callable[..., Any]
    size: tuple[float, float] = (4.0, 3.75)
    margins: tuple[float, float] = (0.5, 0.32)


@dataclass(frozen=True)
class Plots:
    plots: Sequence[Plot]
    id: str = ""
    look: str = ""


#: A result is described once, as a list of these. `as_text` and `as_html` both render it.
Block = Headline | Heading | Paragraph | Table | Plots


def text_table(rows: Iterable[Sequence[str]], header: Sequence[str] = (), right: Collection[int] = ()) -> str:
    """Cells in columns, of which those at the positions ``right`` are set right. Nothing is wrapped."""
    from rich.cells import cell_len

    lines = [header, *rows] if header else list(rows)
    widths = [max(map(cell_len, column)) for column in zip_longest(*lines, fillvalue="")]

    def padded(position: int, cell: str) -> str:
        gap = " " * (widths[position] - cell_len(cell))
        return gap + cell if position in right else cell + gap

    return "\n".join("  ".join(starmap(padded, enumerate(line))).rstrip() for line in lines)


def as_text(blocks: Iterable[Block]) -> str:
    """The verdicts, tables and paragraphs of a description, for a terminal."""
    parts = []
    for block in blocks:
        if isinstance(block, Headline):
            findings = (f"- {text}" for text in block.findings)
            parts.append("\n".join([f"{block.title}. {block.explanation}", *findings]))
        elif isinstance(block, Paragraph) and block.look != "help":
            parts.append("Note: " * (block.look == "note") + block.text)
        elif isinstance(block, Table):
            cells = block.cells
            left = {0, *block.words, *block.with_intervals}
            rows = [[f"{c.text} ({c.interval})" if c.interval else c.text for c in row] for row in cells]
            parts.append(text_table(rows, block.header, set(range(len(rows[0]))) - left))
    return "\n\n".join(parts)


def as_html(blocks: Iterable[Block], image: Callable[[Plot], str] | None = None) -> str:
    """A description as HTML, with every value escaped. It sets no colour, so it suits any notebook theme.

    A page passes ``image``, which gives a plot's URL. Without it, this shows what `as_text` prints.
    """
    parts = []
    for block in blocks:
        if isinstance(block, Headline):
            title = _element("strong", block.title, style="display: block")
            findings = _element("ul", [_element("li", text) for text in block.findings]) * bool(
                block.findings
            )
            content = [title, html.escape(block.explanation), findings]
            parts.append(_element("div", content, f"verdict {block.look}", id=block.id))
        elif isinstance(block, Paragraph) and (image or block.look != "help"):
            text = "Note: " * (block.look == "note" and not image) + block.text
            parts.append(_element("p", text, block.look, id=block.id))
        elif isinstance(block, Table):
            parts.append(_element("div", [_html_table(block, on_page=bool(image))], "scroll"))
        elif isinstance(block, Heading) and image:
            parts.append(_element("h2", block.text))
        elif isinstance(block, Plots) and image:
            figures = [_html_figure(plot.caption, image(plot)) for plot in block.plots]
            parts.append(_element("div", figures, f"plots {block.look}", id=block.id))
    return "\n".join(parts)


def _element(tag: str, content: str | list[str], look: str = "", **attributes: str) -> str:
    """``content`` is text, which is escaped, or a list of finished elements."""
    inside = html.escape(content) if isinstance(content, str) else "".join(content)
    given = {"class": look.strip(), **attributes}
    return f"<{tag}{''.join(f' {k}={_in_quotes(v)}' for k, v in given.items() if v)}>{inside}</{tag}>"


def _in_quotes(value: str) -> str:
    return f'"{html.escape(value)}"'


def _html_figure(caption: str, url: str) -> str:
    picture = f"<img src={_in_quotes(url)} alt={_in_quotes(f'Plot: {caption}')}>"
    return _element("figure", [_element("figcaption", [_element("bdi", caption)]), picture])


def _html_table(table: Table, on_page: bool) -> str:
    left, ranged, explained = "text-align: left", table.with_intervals, on_page and bool(table.meanings)
    sides = dict.fromkeys([0, *table.words], left)
    header = [
        _element("th", [_element("bdi", name)], colspan="2", style="text-align: center")
        if k in ranged
        else _element("th", [_element("bdi", name)], style=sides.get(k, ""))
        for k, name in enumerate(table.header)
    ]
    lines = [_element("thead", [_element("tr", header + ["<th></th>"] * explained)])] if header else []
    for number, (first, *others) in enumerate(table.cells):
        cells = [_element("th", [_element("bdi", first.text)], style=left)]
        for k, cell in enumerate(others, 1):
            cells.append(_element("td", cell.text, cell.look, style=sides.get(k, "")))
            # A page's style sheet sets an interval off. A notebook has none, so it gets brackets.
            interval = f"({cell.interval})" if cell.interval and not on_page else cell.interval
            cells += [_element("td", interval, "interval", style=left)] * (k in ranged)
        if explained:
            cells.append(_element("td", table.meanings[number], "help"))
        lines.append(_element("tr", cells) + "\n")
    return _element("table", lines, id=table.id)


class Shown:
    """The base of a result. It defines ``_blocks``, from which its text and its notebook HTML both follow."""

    __slots__ = ()

    def _blocks(self) -> Iterable[Block]:
        raise NotImplementedError

    def __str__(self) -> str:
        return as_text(self._blocks())

    def _repr_html_(self) -> str:
        # The classes stop a notebook from reading the dollar signs in a name as mathematics.
        return _element("div", [as_html(self._blocks())], "smartcal tex2jax_ignore mathjax_ignore")

"""What every HTML page shares: one file that needs no network and holds no script."""

import base64
import io
import warnings
from collections.abc import Sequence

from smartcal.display import Block, Plot, as_html
from smartcal.serialisation import PathLike, atomic_write

_STYLE = {
    "svg.fonttype": "none",  # the browser draws the text, so every script has a font
    "svg.hashsalt": "smartcal",
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#7b8494",
    "legend.frameon": False,
}


def write_page(path: PathLike, title: str, blocks: Sequence[Block]) -> None:
    """Write a description as a page, escaping every value."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("smartcal.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    page = environment.get_template("page.html.jinja").render(title=title, body=as_html(blocks, _image))
    with atomic_write(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="backslashreplace")


def _image(plot: Plot) -> str:
    """A plot as an SVG data URL. Inside an ``img`` element nothing in it can act on the page."""
    from matplotlib import style
    from matplotlib.figure import Figure

    buffer, (width, height), margins = io.BytesIO(), plot.size, plot.margins
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure = Figure(figsize=(width, height))
        plot.draw(
            ax=figure.add_axes(
                (0.86 / width, margins[0] / height, 1 - 1.08 / width, 1 - sum(margins) / height)
            )
        )
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()

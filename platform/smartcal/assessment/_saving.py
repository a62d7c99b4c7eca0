"""Saves a check's plots at the size and resolution that a journal asks for."""

import math
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from smartcal.assessment._assessment import Assessment
from smartcal.assessment._compare import Comparison
from smartcal.assessment._forest import forest_height, least_forest_size, plot_forest
from smartcal.assessment._plots import MODEL_COLORS, plot_calibration_curve, plot_decision_curve
from smartcal.display import printable, quoted
from smartcal.errors import InputError
from smartcal.inputs import check_choice, check_integer, check_number
from smartcal.serialisation import PathLike, atomic_write

PlotName = Literal["calibration", "decision", "forest"]

_MM_PER_INCH = 25.4
# The usual widths of one column of a journal, and of two.
_COLUMN, _PAGE = 85, 175
_MOST_PIXELS = 200_000_000
# Without a date, the same check gives the same file.
_FORMATS: dict[str, dict[str, Any]] = {
    ".pdf": {"metadata": {"CreationDate": None}},
    ".svg": {"metadata": {"Date": None}},
    ".png": {},
    ".tif": {"pil_kwargs": {"compression": "tiff_lzw"}},
    ".tiff": {"pil_kwargs": {"compression": "tiff_lzw"}},
}
_STYLE = {
    "font.size": 8,
    "pdf.fonttype": 42,  # TrueType, since many journals refuse matplotlib's usual Type 3 fonts
    "svg.hashsalt": "smartcal",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def save_figure(
    found: Assessment | Comparison,
    path: PathLike,
    plot: PlotName = "calibration",
    *,
    size: tuple[float, float] | None = None,
    dpi: int = 300,
) -> None:
    """Save a plot of a check for a paper, at an exact size and with 8-point text.

    Parameters
    ----------
    found : Assessment or Comparison
        The curves of compared models share the axes. For a forest plot of one of them, pass
        ``found.assessments[name]``.
    path : str or path
        Its ending sets the format: .pdf, .svg, .png or .tiff. A PDF embeds its fonts as TrueType.
    plot : "calibration", "decision" or "forest", default="calibration"
        See `plot_calibration_curve`, `plot_decision_curve` and `plot_forest`.
    size : (float, float), default=None
        The width and the height in millimetres. None is 85 by 85, which fits one column of a journal. A
        forest plot is 175 wide, or wider for long names, and as high as its sites need. A size at which its
        texts would overlap is refused.
    dpi : int, default=300
        The dots per inch of a PNG or a TIFF.

    Examples
    --------
    >>> import tempfile
    >>> from smartcal.assessment import assess
    >>> found = assess([0.1, 0.4, 0.6, 0.9] * 10, [0, 0, 1, 1, 0, 1, 0, 1] * 5)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_figure(found, f"{folder}/figure-1.pdf", "decision", size=(85, 60))
    """
    from matplotlib import style
    from matplotlib.figure import Figure

    suffix = check_figure(path, plot, size, dpi)
    models = found.assessments if isinstance(found, Comparison) else {"": found}
    if plot == "forest" and len(models) > 1:
        raise InputError("A forest plot is of one model. Check that model by itself.")
    if len(models) > 1 and (rated := [name for name, own in models.items() if own._measures.rated]):
        raise InputError(f"The ratings {rated[0]!r} cannot share axes with another model. Check them alone.")
    first = next(iter(models.values()))
    with style.context(["default", _STYLE]):
        if plot == "forest":
            size = _forest_size(first, size)
        elif size is None:
            size = _COLUMN, _COLUMN
        figure = Figure(figsize=(size[0] / _MM_PER_INCH, size[1] / _MM_PER_INCH), layout="constrained")
        # A forest plot measures its axes, which are about as wide as the figure once it is laid out.
        ax = figure.subplots(gridspec_kw={"left": 0.01, "right": 0.99})
        for (name, model), color in zip(models.items(), MODEL_COLORS, strict=False):
            # A legend leaves out a label that begins with an underscore.
            label = quoted(name) if str(name).startswith("_") else printable(name) or "The model"
            if plot == "forest":
                plot_forest(model, ax=ax)
            elif plot == "decision":
                plot_decision_curve(model, ax=ax, color=color, label=label)
            else:
                plot_calibration_curve(model, ax=ax, color=color, label=label, details=not name)
        if plot == "calibration" and len(models) > 1:
            for text in ax.legend(loc="upper left").get_texts():
                text.set_parse_math(False)
        with atomic_write(path) as temporary:
            figure.savefig(temporary, dpi=dpi, **_FORMATS[suffix])


def _forest_size(found: Assessment, size: tuple[float, float] | None) -> tuple[float, float]:
    width, height = (math.ceil(_MM_PER_INCH * inches) for inches in least_forest_size(found))
    if size is None:
        return max(_PAGE, width), round(_MM_PER_INCH * forest_height(found))
    if size[0] < width or size[1] < height:
        raise InputError(
            f"This forest plot needs at least {width} by {height} millimetres, or its texts overlap. Give it "
            "a larger size=, or leave that out."
        )
    return size


def check_figure(path: PathLike, plot: Any, size: Any, dpi: int) -> str:
    """Refuse bad arguments of `save_figure`, and return the file's ending."""
    check_choice("The plot", plot, get_args(PlotName))
    check_choice(f"The ending of {path}", suffix := Path(path).suffix.lower(), tuple(_FORMATS))
    check_integer("dpi=", dpi, 50, 2400)
    if size is not None:
        if np.shape(size) != (2,):
            raise InputError(f"size= is a width and a height in millimetres; got {size!r}.")
        for side in size:
            check_number("Each side of size=, in millimetres,", side, 40, 1000)
        if size[0] * size[1] * (dpi / _MM_PER_INCH) ** 2 > _MOST_PIXELS:
            raise InputError(f"That is over {_MOST_PIXELS:,} pixels. Lower size= or dpi=.")
    return suffix

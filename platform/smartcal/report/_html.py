"""The report: one HTML file that needs no network and holds no script."""

import base64
import io
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from smartcal.conformal import plot_size_coverage, plot_size_reliability
from smartcal.report._drift import Drift
from smartcal.report._gain import Gain
from smartcal.report._held_out import HeldOut, fitted_schema
from smartcal.report._plots import AFTER, BEFORE, RARE, draw_map, plot_reliability, shown
from smartcal.report._tables import leaderboard_rows, metric_rows, size_rows
from smartcal.serialisation import PathLike, atomic_write

_MOST_CLASS_PLOTS = 100
_STYLE = {
    "svg.fonttype": "none",  # the browser draws the text, so every script has a font
    "svg.hashsalt": "smartcal",
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#7b8494",
    "legend.frameon": False,
}


def write_report(
    path: PathLike,
    calibrator: Any,
    gain: Gain,
    *,
    drift: Drift | None = None,
    per_class: bool = False,
    title: str = "Calibration report",
) -> None:
    """Write the report on a fitted or loaded ``calibrator``, from its ``gain`` and any ``drift`` check.

    ``per_class`` adds a reliability diagram for each class, up to the 100 commonest.
    """
    import jinja2

    fitted_schema(calibrator)
    rows = gain._rows
    sample, names = rows.sample, rows.classes.tolist()
    raw, shares = sample.scores.proba, sample.class_weight / sample.total_weight
    reliability = partial(
        plot_reliability, rows.classes[sample.y], sample_weight=sample.weight, classes=names
    )
    mapped = calibrator.map_.transform(sample.scores)
    context = {
        "title": title,
        "gain": gain,
        "drift": drift,
        "n_rows": len(sample),
        "n_folds": int(rows.folds.max()) + 1,
        "n_groups": None if sample.groups is None else len(np.unique(sample.groups)),
        "weighted": bool(np.ptp(sample.weight)),
        "n_classes": len(names),
        "shares": [(shown(name), share) for name, share in zip(names, shares, strict=True)],
        "rare": RARE,
        "metrics": metric_rows(gain),
        "leaderboard": leaderboard_rows(calibrator),
        "before": _image(partial(reliability, raw, color=BEFORE)),
        "after": _image(partial(reliability, rows.calibrated, color=AFTER)),
        "map": _image(lambda ax: draw_map(raw, mapped, names, shares, ax)),
        "by_class": _class_images(rows, reliability) if per_class else [],
    }
    if rows.sets is not None:
        context |= {"alpha": calibrator.alpha, "sizes": size_rows(rows)}
        given: dict[str, Any] = {"y": sample.y, "sets": rows.sets, "classes": np.arange(len(names))}
        context["coverage"] = _image(partial(plot_size_coverage, **given, alpha=calibrator.alpha))
        context["accuracy"] = _image(partial(plot_size_reliability, **given, proba=rows.calibrated))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("smartcal.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    page = environment.get_template("report.html.jinja").render(context)
    with atomic_write(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="backslashreplace")


def _class_images(rows: HeldOut, reliability: Callable[..., Any]) -> list[tuple[str, int, str]]:
    def draw(k: int, ax: Any) -> None:
        # A class that is rare but well recognised has its rows at high probabilities, not along a log axis.
        recognised = rows.calibrated[rows.sample.y == k, k].mean() > 0.2
        bins = {"scale": "linear", "n_bins": int(np.clip(counts[k] // 50, 4, 10))} if recognised else {}
        for proba, color in ((rows.sample.scores.proba, BEFORE), (rows.calibrated, AFTER)):
            reliability(proba, ax=ax, of_class=names[k], counts=False, color=color, **bins)
        ax.set(xlabel="Predicted", ylabel="Observed")

    counts, names = np.bincount(rows.sample.y, minlength=len(rows.classes)), rows.classes.tolist()
    commonest = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CLASS_PLOTS])
    return [
        (shown(names[k]), int(counts[k]), _image(partial(draw, k), 3.3, 2.95)) for k in commonest if counts[k]
    ]


def _image(draw: Callable[..., Any], width: float = 4.0, height: float = 3.65) -> str:
    """A plot as an SVG data URL. Inside an ``img`` element nothing in it can act on the page."""
    from matplotlib import style
    from matplotlib.figure import Figure

    buffer = io.BytesIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure = Figure(figsize=(width, height))
        draw(ax=figure.add_axes((0.86 / width, 0.5 / height, 1 - 1.08 / width, 1 - 0.72 / height)))
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()

"""The report: one HTML file that needs no network and holds no script."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from smartcal.conformal import plot_size_coverage, plot_size_reliability
from smartcal.report._drift import Drift
from smartcal.report._gain import Gain
from smartcal.report._held_out import HeldOut, fitted_schema
from smartcal.report._page import image, render
from smartcal.report._plots import AFTER, BEFORE, RARE, draw_map, plot_reliability, shown
from smartcal.report._tables import leaderboard_rows, metric_rows, size_rows
from smartcal.serialisation import PathLike

_MOST_CLASS_PLOTS = 100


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
        "before": image(partial(reliability, raw, color=BEFORE)),
        "after": image(partial(reliability, rows.calibrated, color=AFTER)),
        "map": image(lambda ax: draw_map(raw, mapped, names, shares, ax)),
        "by_class": _class_images(rows, reliability) if per_class else [],
    }
    if rows.sets is not None:
        context |= {"alpha": calibrator.alpha, "sizes": size_rows(rows)}
        given: dict[str, Any] = {"y": sample.y, "sets": rows.sets, "classes": np.arange(len(names))}
        context["coverage"] = image(partial(plot_size_coverage, **given, alpha=calibrator.alpha))
        context["accuracy"] = image(partial(plot_size_reliability, **given, proba=rows.calibrated))
    render("report.html.jinja", context, path)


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
        (shown(names[k]), int(counts[k]), image(partial(draw, k), 3.3, 2.95)) for k in commonest if counts[k]
    ]

"""The report on a calibrator: its gain, any check of drift, and what it does."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from smartcal.assessment import FIGURES, assess_sample, plot_calibration_curve, plot_decision_curve
from smartcal.calibration import calibration_table
from smartcal.conformal import plot_size_coverage, plot_size_reliability
from smartcal.decisions import plot_tradeoff
from smartcal.display import format_figure, quoted
from smartcal.errors import InputError
from smartcal.inputs import Scores, draw_rows
from smartcal.report._drift import Drift
from smartcal.report._drift_plots import Figure, draw_score_bins, plot_trend
from smartcal.report._drift_text import base_rate_notes, period_cells, score_lines
from smartcal.report._gain import Gain
from smartcal.report._given import inner_calibrator
from smartcal.report._held_out import HeldOut
from smartcal.report._page import image, render
from smartcal.report._plots import AFTER, BEFORE, RARE, THIN_BIN, draw_map, plot_reliability
from smartcal.report._tables import (
    brier_note,
    changes_in_words,
    leaderboard_rows,
    metric_rows,
    segments_in_words,
    size_rows,
    update_in_words,
    worst_segments,
)
from smartcal.report._words import percent
from smartcal.serialisation import PathLike

_MOST_CLASS_PLOTS = 100
_SHOWN_SEGMENTS = 12
_TABLE_COLUMNS = 12
_MOST_ASSESSED_ROWS = 200_000
# The metrics have the other figures already.
_ASSESSED = [name for name in FIGURES if name not in ("auc", "log_loss")]


def write_report(
    path: PathLike,
    calibrator: BaseEstimator,
    gain: Gain | None,
    *,
    drift: Drift | None = None,
    per_class: bool = False,
    title: str = "Calibration report",
) -> None:
    """Write the report on a calibrator, as one HTML file that needs no network and holds no script.

    Parameters
    ----------
    path : path
    calibrator : fitted or loaded calibrator
    gain : Gain or None
        None, for rows without labels, needs ``drift``.
    drift : Drift, default=None
    per_class : bool, default=False
        Adds a reliability diagram for each class, up to the 100 commonest.
    title : str, default="Calibration report"

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from smartcal import make_calibrator
    >>> from smartcal.report import check_drift
    >>> old, new, chance = np.random.default_rng(0).random((3, 500))
    >>> fitted = make_calibrator("platt").fit(old, chance < old)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_report(f"{folder}/report.html", fitted, None, drift=check_drift(fitted, new, None))
    ...     "No sign of drift" in pathlib.Path(folder, "report.html").read_text("utf-8")
    True
    """
    fitted = inner_calibrator(calibrator)
    if gain is None and drift is None:
        raise InputError("A report needs a gain, a check of drift, or both.")
    context: dict[str, object] = {"title": title, "gain": gain, "drift": drift, "percent": percent}
    notes = [] if drift is None else list(drift.notes)
    if drift is not None:
        context |= _drift_context(drift)
    if gain is not None:
        context |= _gain_context(fitted, gain, per_class)
        notes += gain.notes
    if hasattr(fitted, "decision_"):
        context |= {"rule": fitted.explanation_, "tradeoff": image(partial(plot_tradeoff, fitted), 5.0, 3.6)}
    render("report.html.jinja", {**context, "notes": list(dict.fromkeys(notes))}, path)


def _drift_context(drift: Drift) -> dict[str, object]:
    has_bins = drift.scores is not None and drift.scores.bins is not None
    context: dict[str, object] = {
        "score_lines": score_lines(drift),
        "base_rate_notes": base_rate_notes(drift),
        "score_bins": has_bins and image(partial(draw_score_bins, drift), 5.0, 2.8),
    }
    if drift.periods is not None:
        titles: dict[Figure, str] = {"rate": "Rate", "log_loss": "Log loss"}
        if has_bins:
            titles["psi"] = "Move of the scores"
        context["periods"] = period_cells(drift)
        context["trends"] = [
            (title, image(partial(plot_trend, drift, figure), 4.0, 3.2, margins=(0.72, 0.3)))
            for figure, title in titles.items()
        ]
    return context


def _gain_context(calibrator: Any, gain: Gain, per_class: bool) -> dict[str, object]:
    rows = gain._rows
    sample, names, read = rows.sample, rows.classes.tolist(), rows.read
    raw, shares = sample.scores.proba, sample.class_weight / sample.total_weight
    reliability = partial(
        plot_reliability, rows.classes[sample.y], sample_weight=sample.weight, classes=names
    )
    subject = "a label" if read.multi_label else "being right" if read.schema.confidence else None

    def titled(draw: Callable[..., Any], kind: str) -> str:
        def drawn(ax: Any) -> None:
            draw(ax=ax)
            if subject is not None:
                ax.set_xlabel(f"{kind} probability of {subject}")

        return image(drawn)

    # One curve shows a two-class map, and a cloud of rows any other.
    cloud = len(names) > 2 or read.multi_label
    mapped = calibrator.calibration_.map.transform(
        sample.scores if read.multi_label else sample.scores.with_segments(None)
    )
    units = np.unique(read.positions) if read.multi_label else sample.y
    n_groups = None if sample.groups is None else len(np.unique(sample.groups))
    context: dict[str, object] = {
        "n_rows": len(units),
        "n_folds": int(rows.folds.max()) + 1,
        "n_groups": None if n_groups == len(units) else n_groups,
        "weighted": bool(np.ptp(sample.weight)),
        "n_classes": len(names),
        "n_labels": read.segmentation.columns[0].n_levels if read.multi_label and read.segmentation else 0,
        "shares": [(quoted(name), share) for name, share in zip(names, shares, strict=True)],
        "rare": RARE,
        "thin_bin": THIN_BIN,
        "metrics": metric_rows(gain),
        "brier_note": brier_note(gain),
        "update": update_in_words(gain),
        "changes": changes_in_words(gain),
        "segmented": calibrator.calibration_.schema.segmentation is not None,
        "table": _calibration_table(calibrator) if len(names) == 2 and not read.multi_label else None,
        "segments": worst_segments(gain, _SHOWN_SEGMENTS),
        "segments_in_words": gain.segments is not None and segments_in_words(gain),
        "validation": _validation(rows, subject),
        "leaderboard": leaderboard_rows(calibrator),
        "before": titled(partial(reliability, raw, color=BEFORE), "Predicted"),
        "after": titled(partial(reliability, rows.calibrated, color=AFTER), "Predicted"),
        "map": titled(lambda ax: draw_map(raw, mapped, names, shares, ax, cloud=cloud), "Raw"),
        "by_class": _class_images(rows, reliability) if per_class and subject is None else [],
    }
    if rows.sets is not None:
        context |= {"alpha": calibrator.alpha, "sizes": size_rows(rows)}
        given: dict[str, Any] = {"y": sample.y, "sets": rows.sets, "classes": np.arange(len(names))}
        context["coverage"] = image(partial(plot_size_coverage, **given, alpha=calibrator.alpha))
        context["accuracy"] = image(partial(plot_size_reliability, **given, proba=rows.calibrated))
    return context


def _validation(rows: HeldOut, subject: str | None) -> dict[str, object]:
    """What `assess` says of the held-out rows, before and after."""
    kept, weight = draw_rows(rows.sample.y, rows.sample.weight, _MOST_ASSESSED_ROWS, 0)
    raw = rows.sample.take(kept).with_weight(weight)
    samples = {"Before": raw, "After": raw.with_scores(Scores(rows.calibrated[kept]))}
    sides = {name: assess_sample(sample, rows.read.schema, parts=False) for name, sample in samples.items()}
    tables = [found.table for found in sides.values()]

    def curves(ax: Any) -> None:
        for (name, found), color in zip(sides.items(), (BEFORE, AFTER), strict=True):
            plot_calibration_curve(found, ax=ax, details=False, color=color, label=name)
        if subject is not None:
            ax.set_xlabel(f"Predicted probability of {subject}")
        ax.legend(loc="upper left")

    def decisions(ax: Any) -> None:
        for (name, found), color in zip(sides.items(), (BEFORE, AFTER), strict=True):
            plot_decision_curve(found, ax=ax, color=color, label=name)

    return {
        "subject": "all labels together" if rows.read.multi_label else subject or sides["After"].subject,
        "sampled": len(kept) < len(rows.sample) and len(kept),
        "figures": [
            (*FIGURES[name], [format_figure(tuple(table.loc[name])) for table in tables])
            for name in _ASSESSED
        ],
        "curves": image(curves, 5.0, 4.2),
        "decisions": image(decisions, 5.0, 4.2),
    }


def _calibration_table(calibrator: Any) -> dict[str, object]:
    logits = calibrator.calibration_.schema.input_kind == "logits"

    def probability(value: float) -> str:
        """With two digits that are neither leading zeros nor leading nines."""
        decimals = int(np.clip(1 - np.floor(np.log10(max(100 * min(value, 1 - value), 1e-9))), 1, 6))
        return f"{100 * value:.{decimals}f}%"

    cells = [
        (f"{raw:g}" if logits else f"{100 * raw:.8g}%", probability(calibrated), fitted)
        for raw, calibrated, fitted in calibration_table(calibrator).itertuples(index=False)
    ]
    n_parts = -(-len(cells) // _TABLE_COLUMNS)
    size = -(-len(cells) // n_parts)
    return {
        "raw": "Raw logit" if logits else "Raw",
        "parts": [cells[start : start + size] for start in range(0, len(cells), size)],
        "beyond": not all(fitted for *_, fitted in cells),
    }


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
        (quoted(names[k]), int(counts[k]), image(partial(draw, k), 3.3, 2.95)) for k in commonest if counts[k]
    ]

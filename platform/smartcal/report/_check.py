"""The report of a check: one model's assessment, or several side by side."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from smartcal import __version__
from smartcal.assessment import (
    FIGURES,
    Assessment,
    Comparison,
    plot_calibration_curve,
    plot_decision_curve,
)
from smartcal.display import format_figure, quoted
from smartcal.report._page import image, render
from smartcal.report._plots import AFTER, BEFORE
from smartcal.serialisation import PathLike

# Told apart also with the common kinds of colour blindness.
_COLORS = (AFTER, BEFORE, "#00875f", "#a8508c", "#b38600", "#3d3d3d", "#3fa5dd", "#6a3fb5")
_OF_PARTS = ("slope", "observed_over_expected", "ici", "auc")
_MOST_PLOTS = 12
_MOODS = {"miscalibrated": "bad", "nearly calibrated": "good", "no sign of miscalibration": "good"}


@dataclass(frozen=True)
class _Section:
    """The levels of one segment column, or the classes. Each has an assessment for each model."""

    title: str
    of_classes: bool
    parts: dict[str, list[Assessment]]
    curves: dict[str, str]
    decision_curves: dict[str, str]


def write_check_report(
    path: PathLike, found: Assessment | Comparison, *, title: str = "Calibration check"
) -> None:
    """Write a check as one HTML file that needs no network and holds no script.

    Parameters
    ----------
    path : str or path
    found : Assessment or Comparison
        From `assess` or `compare`.
    title : str, default="Calibration check"

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from smartcal.assessment import assess
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_check_report(page := pathlib.Path(folder, "check.html"), assess([0.2, 0.7], [0, 1]))
    ...     "Cannot tell" in page.read_text(encoding="utf-8")
    True
    """
    models = found.assessments if isinstance(found, Comparison) else {"": found}
    names, each = list(models), list(models.values())
    first = each[0]
    kinds: list[tuple[str, bool, list[dict[Any, Assessment]]]] = [
        (column, False, [model.by_segment[column] for model in each]) for column in first.by_segment
    ]
    kinds += [("class", True, [model.by_class for model in each])] if first.by_class else []
    context = {
        "title": title,
        "version": __version__,
        "names": names,
        "models": each,
        "colors": _COLORS,
        "moods": _MOODS,
        "figures": FIGURES,
        "of_parts": _OF_PARTS,
        "cells": _cells,
        "differences": [_cells(found.differences[name]) for name in names[1:]]
        if isinstance(found, Comparison)
        else [],
        "curve": image(partial(_draw_curves, each), 5.0, 4.65),
        "decision_curve": image(partial(_draw_decisions, each, names), 5.0, 4.65),
        "sections": [_section(*kind) for kind in kinds],
    }
    render("check.html.jinja", context, path)


def _cells(table: Any) -> dict[str, tuple[str, str]]:
    return {name: format_figure(row) for name, row in zip(table.index, table.to_numpy(), strict=True)}


def _section(title: str, of_classes: bool, by_model: list[dict[Any, Assessment]]) -> _Section:
    parts = {
        str(name): [own[name] for own in by_model]
        for name in by_model[0]
        if all(name in own for own in by_model)
    }
    by_concern = sorted(parts, key=lambda n: (min(p.p_value for p in parts[n]), -parts[n][0].counts["rows"]))
    drawn = [name for name in parts if name in by_concern[:_MOST_PLOTS]]

    def small(draw: Callable[..., None]) -> dict[str, str]:
        return {name: image(partial(draw, parts[name], small=True), 3.3, 2.95) for name in drawn}

    decisions = {} if of_classes else small(partial(_draw_decisions, names=[""] * len(by_model)))
    return _Section(title, of_classes, parts, small(_draw_curves), decisions)


def _draw_curves(models: list[Assessment], ax: Any, small: bool = False) -> None:
    for model, color in zip(models, _COLORS, strict=False):
        plot_calibration_curve(model, ax=ax, details=len(models) == 1, color=color)
    if small:
        ax.set(xlabel="Predicted", ylabel="Observed")


def _draw_decisions(models: list[Assessment], names: list[str], ax: Any, small: bool = False) -> None:
    for model, name, color in zip(models, names, _COLORS, strict=False):
        plot_decision_curve(model, ax=ax, color=color, label=quoted(name) if name else "The model")
    ax.set_box_aspect(1)
    if small:
        ax.get_legend().remove()

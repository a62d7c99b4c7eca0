"""The HTML report on a check: what the terminal prints, with its curves."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from smartcal.assessment import (
    MODEL_COLORS,
    Assessment,
    Comparison,
    RowsNeeded,
    describe_check,
    forest_height,
    plot_calibration_curve,
    plot_decision_curve,
    plot_forest,
)
from smartcal.display import (
    Block,
    Heading,
    Paragraph,
    Plot,
    Plots,
    counted,
    percent,
    printable,
    quoted,
)
from smartcal.report._page import write_page
from smartcal.serialisation import PathLike
from smartcal.stats import confidence_text
from smartcal.version import VERSION

SMALL_PLOT = (3.3, 2.95)
_MOST_PARTS = 12
_CURVES = (
    "The probabilities are calibrated where the dashed diagonal runs through the shaded {level} band. Below "
    "the diagonal they are too high, and above it they are too low. The decision curve shows the net benefit "
    "of acting on every row above a threshold: the true positives minus the false positives, per row, with "
    "each false positive weighted by the threshold's odds. A model is useful at the thresholds where its "
    "curve is above both grey lines."
)
_METHODS = (
    f"Made with SmartCal {VERSION}. The figures hold for the population that these rows came from, provided "
    "that the model was not trained on them. The slope is from a logistic regression of the outcome on the "
    "logit of the probability, and the intercept from the same with the slope held at 1. The curve is a "
    "logistic regression on a natural cubic spline of the logit; its band is pointwise, and it gives the "
    "parts of the Brier score. ICI and E90 use a lowess curve (Austin and Steyerberg 2019). Smooth ECE "
    "follows Błasiok and Nakkiran (2024), and net benefit Vickers and Elkin (2006). Intervals are at "
    "{level}, take any groups and not rows as independent, treat any weights as sampling weights, and use "
    "sandwich variances (DeLong's for the AUC); those of ICI, E90, smooth ECE, miscalibration and "
    "discrimination invert a simulated test. The verdict joins tests of the logistic line and of the "
    "spline with a count of near-certain forecasts that failed, at 5% in all: "
)
_RATING_METHODS = (
    f"Made with SmartCal {VERSION}. The curve is a logistic regression on a natural cubic spline of the "
    "rating, with a pointwise band, and it gives the discrimination. Intervals are at {level}, and allow for "
    "any groups and weights. A rank test that the ratings say nothing of the outcome gives "
)


def write_check_report(
    path: PathLike,
    found: Assessment | Comparison,
    *,
    plan: RowsNeeded | None = None,
    title: str = "Calibration check",
) -> None:
    """Write a check as one HTML file that needs no network and holds no script.

    Parameters
    ----------
    path : str or path
    found : Assessment or Comparison
        From `assess` or `compare`.
    plan : RowsNeeded, default=None
        From `rows_needed`. It is shown after the figures.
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
    if isinstance(found, Comparison):
        models, sections = found.assessments, describe_check(**found.to_dict())
    else:
        models, sections = {"": found}, describe_check({"": found.to_dict()})
    first = next(iter(models.values()))
    chances = {name: own for name, own in models.items() if own.counts["expected"] is not None}
    counts, rated = first.counts, not chances
    opening = f"{rows_in_words(counts)} · {'ratings' if rated else 'probabilities'} of {first.subject}"
    if len(models) == 1:
        rates = f"{percent(counts['observed'], 3)} observed"
        rates += "" if rated else f", {percent(counts['expected'], 3)} expected"
        opening += f", which occurred {counted(counts['events'], 'time')} · {rates}"
    blocks = [Paragraph(opening, look="help"), *sections.pop("verdict")]
    if chances:
        blocks += [
            Heading("Do the probabilities match what happened, and are they worth acting on?"),
            *curve_blocks(chances),
        ]
    # Each rating has a scale of its own, so they share no axes.
    if plots := [
        Plot(
            printable(name) or "Frequency by rating",
            partial(_draw_curves, {name: own}, MODEL_COLORS),
            (5.0, 4.65),
        )
        for name, own in models.items()
        if name not in chances
    ]:
        blocks += [Heading("What does each rating mean?"), Plots(plots, look="wide")]
    blocks += sections.pop("figures")
    if plan is not None:
        blocks += [Heading("How many rows would a validation need?"), *plan._blocks()]
    for (column,), section in sections.items():
        parts = {
            name: own.by_class if column is None else own.by_segment[column]
            for name, own in (chances or models).items()
        }
        blocks += [*section, *_forests(models, column)]
        if chances or len(models) == 1:
            blocks += _curves_of_parts(parts, decisions=column is not None and not rated)
    p_values = [
        ("p < 0.001" if own.p_value < 0.001 else f"p = {own.p_value:.2g}")
        + f" for {quoted(name)}" * bool(name)
        for name, own in (chances or models).items()
    ]
    methods = (_RATING_METHODS if rated else _METHODS).format(level=confidence_text(first.confidence))
    blocks += [
        Heading("Methods"),
        Paragraph(f"{methods}{', '.join(p_values)}.", "methods", "help"),
    ]
    write_page(path, title, blocks)


def rows_in_words(counts: dict[str, Any]) -> str:
    groups = f" in {counted(counts['groups'], 'group')}" if counts["groups"] else ""
    return counted(counts["rows"], "weighted row" if counts["weighted"] else "row") + groups


def curve_blocks(models: dict[str, Assessment], colors: Sequence[str] = MODEL_COLORS) -> list[Block]:
    plots = [
        Plot("Smooth calibration curve", partial(_draw_curves, models, colors), (5.0, 4.65)),
        Plot("Decision curve", partial(_draw_decisions, models, colors), (5.0, 4.65)),
    ]
    details = " Circles are the raw frequencies, and grey bars show where the probabilities lie."
    reading = _CURVES.format(level=confidence_text(next(iter(models.values())).confidence))
    return [Plots(plots, look="wide"), Paragraph(reading + details * (len(models) == 1), look="help")]


def _forests(models: dict[str, Assessment], column: str | None) -> Iterator[Block]:
    for name, own in models.items():
        if column in own.pooled:
            draw = partial(_draw_forest, own, column)
            size = (9.6, 1.2 * forest_height(own, column))
            caption = f"Forest plot by {printable(column)}" + f" of {quoted(name)}" * bool(name)
            yield Plots([Plot(caption, draw, size, (0.7, 0.3))], look="full")


def _draw_forest(found: Assessment, column: str | None, ax: Any) -> None:
    # It has no title at its side, so it takes that margin too.
    _, bottom, _, height = ax.get_position().bounds
    ax.set_position((0.01, bottom, 0.96, height))
    plot_forest(found, column=column, ax=ax)


def _curves_of_parts(by_model: dict[str, dict[Any, Assessment]], *, decisions: bool) -> Iterator[Block]:
    """Of the levels or classes with the strongest signs of a fault."""
    levels = [
        level for level in next(iter(by_model.values())) if all(level in own for own in by_model.values())
    ]
    parts = {level: {name: own[level] for name, own in by_model.items()} for level in levels}
    worst = sorted(parts, key=lambda level: min(own.p_value for own in parts[level].values()))[:_MOST_PARTS]
    for draw in (_draw_curves, _draw_decisions)[: 1 + decisions]:
        plots = [
            Plot(printable(k), partial(draw, parts[k], MODEL_COLORS, small=True), SMALL_PLOT)
            for k in parts
            if k in worst
        ]
        yield Plots(plots, look="small")


def _draw_curves(models: dict[str, Assessment], colors: Sequence[str], ax: Any, small: bool = False) -> None:
    for model, color in zip(models.values(), colors, strict=False):
        plot_calibration_curve(model, ax=ax, details=len(models) == 1, color=color)
    if small:
        ax.set(xlabel="Rating" if model.counts["expected"] is None else "Predicted", ylabel="Observed")


def _draw_decisions(
    models: dict[str, Assessment], colors: Sequence[str], ax: Any, small: bool = False
) -> None:
    for (name, model), color in zip(models.items(), colors, strict=False):
        plot_decision_curve(model, ax=ax, color=color, label=quoted(name) if name else "The model")
    ax.set_box_aspect(1)
    if small:
        ax.get_legend().remove()

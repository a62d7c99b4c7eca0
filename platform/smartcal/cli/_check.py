"""``smartcal check``."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from smartcal.cli import _file_options as opt
from smartcal.cli._progress import progress
from smartcal.cli._shares import read_shares
from smartcal.errors import InputError

if TYPE_CHECKING:
    from smartcal.assessment import Comparison
    from smartcal.files import FileOptions, ScoredRows

Period = Annotated[
    str,
    typer.Option(
        metavar="NAME",
        help="The periods that --time is divided into: auto, day, week, month, quarter or year.",
    ),
]


@opt.file_flags("weight", "group", "by", "time", "multi_label")
def check(
    file: opt.File,
    compare: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLS",
            help="Models to check side by side: a,b,c. Each is a column, or a pattern such as 'old_*' for a "
            "column for each class. Or repeat the flag with each model's columns. stars=ratings gives one "
            "model a kind of its own.",
        ),
    ] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write an HTML report.")] = None,
    figure: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PLOT=FILE",
            help="Save a plot for a paper: calibration, decision or forest, as in forest=figure-2.pdf. The "
            "file may be a PDF, SVG, PNG or TIFF. Repeat the flag for several plots.",
        ),
    ] = None,
    size: Annotated[
        str | None,
        typer.Option(metavar="WxH", help="The size of each --figure in millimetres, such as 85x60."),
    ] = None,
    dpi: Annotated[int, typer.Option(help="The dots per inch of a --figure that is a PNG or TIFF.")] = 300,
    width: Annotated[
        str | None,
        typer.Option(
            metavar="WIDTHS",
            help="Plan a sample size: say how many rows like these would give intervals this wide, as in "
            "slope=0.2,observed_over_expected=0.2,auc=0.1.",
        ),
    ] = None,
    period: Period = "auto",
    base_rate: opt.BaseRate = None,
    grades: Annotated[
        str | None,
        typer.Option(
            metavar="COL|BOUNDS",
            help="Rating grades for the Jeffreys test: a column of them, or each grade's highest "
            "probability, as in 0.01,0.05 or A=1%,B=5%,C=100%.",
        ),
    ] = None,
    confidence: Annotated[
        str,
        typer.Option(metavar="LEVEL", help="The confidence level of every interval, such as 0.9 or 90%."),
    ] = "0.95",
    seed: Annotated[int, typer.Option(min=0, help="Seeds the intervals.")] = 0,
    as_json: opt.AsJson = False,
    *,
    options: "FileOptions",
) -> None:
    """Say whether a file's scores are calibrated, what is wrong, and what calibration could gain."""
    from smartcal.assessment import (
        Assessment,
        assess_sample,
        check_figure,
        compare_samples,
        read_grades,
        read_periods,
        rows_needed,
        save_figure,
    )
    from smartcal.display import printable
    from smartcal.stats import read_confidence

    plots, sides = [_read_figure(text) for text in figure or ()], _read_size(size, bool(figure))
    for plot, path in plots:
        check_figure(path, plot, sides, dpi)
    widths: Any = None if width is None else read_shares(width, "--width")
    if widths is not None and compare:
        raise InputError("--width plans the validation of one model. Leave out --compare.")
    if options.group in ",".join(options.by).split(","):
        raise InputError(
            f"--group makes all rows of each {options.group!r} count as one, so --by cannot also check them "
            "one by one. For sites, give only --by. --group is for ids such as the patient's."
        )
    level: Any = read_shares(confidence, "--confidence")
    outputs = [report, *(path for _, path in plots)]
    opt.check_outputs(outputs, inputs=[file, options.labels_from])
    found: Assessment | Comparison
    settings: dict[str, Any] = {
        "base_rate": None if base_rate is None else read_shares(base_rate, "--base-rate"),
        "events": printable(options.events) if options.events and not options.positive else "such rows",
        "confidence": read_confidence(level),
        "seed": seed,
    }
    scale = _read_scale(grades) if grades else None
    # A column of grades is read as the last column of segments, which keeps its cells apart in a large file.
    by = [*options.by, grades] if grades and scale is None else options.by
    segments, options = options.by, replace(options, period=period, by=by)  # type: ignore[arg-type]
    with progress("Checking") as step:
        try:
            models = _read_models(file, options, compare) if compare else {"": opt.read_rows(file, options)}
        except InputError as error:
            if len(by) > len(segments) and f"no column {grades!r}" in str(error):
                raise InputError(str(error).replace("Give --by", "Give --grades")) from error
            raise
        first = next(iter(models.values()))
        settings["times"] = read_periods(first.time, period, first.y, first.counts)  # type: ignore[arg-type]
        column = None
        if len(by) > len(segments):
            column, models = _without_grades(models, str(grades), segments)
        settings["grades"] = read_grades(column if scale is None else scale, first.y)
        settings["notes"] = first.notes
        read = {name: (*rows.gated(), rows.findings) for name, rows in models.items()}
        found = compare_samples(read, **settings) if compare else assess_sample(*read[""], **settings)
        plan = (
            rows_needed(found, width=widths) if width is not None and isinstance(found, Assessment) else None
        )
        # Only a forest plot can be refused for its size, so it goes first and then nothing is half done.
        for plot, path in sorted(plots, key=lambda each: each[0] != "forest"):
            step(f"Drawing {path.name}")
            save_figure(found, path, plot, size=sides, dpi=dpi)
        if report is not None:
            from smartcal.report import write_check_report

            step("Drawing the report")
            write_check_report(report, found, plan=plan, title=f"Calibration check of {file.name}")
    if as_json:
        typer.echo(json.dumps(found.to_dict() | ({"rows_needed": plan.to_dict()} if plan else {}), indent=2))
    else:
        typer.echo(f"{found}\n\n{plan}" if plan else str(found))
    for path in filter(None, outputs):
        typer.echo(f"Wrote {path}.", err=True)


def _read_figure(text: str) -> tuple[Any, Path]:
    plot, named, path = text.partition("=")
    if not named:
        raise InputError(f"--figure takes a plot and a file, as in calibration=figure-1.pdf; got {text!r}.")
    return plot.strip(), Path(path).expanduser()


def _read_size(text: str | None, wanted: bool) -> tuple[float, float] | None:
    if text is None:
        return None
    if not wanted:
        raise InputError("--size is the size of a --figure, so it goes with that flag.")
    if not (sides := re.fullmatch(r"(\d+(?:\.\d+)?) ?[x,] ?(\d+(?:\.\d+)?) ?(?:mm)?", text.strip())):
        raise InputError(f"--size takes a width and a height in millimetres, such as 85x60; got {text!r}.")
    return float(sides[1]), float(sides[2])


def _read_scale(text: str) -> Any:
    """None if the text names a column."""
    if not re.search(r"[,=]|^[\d.]+%?$", text):
        return None
    bounds = read_shares(text, "--grades")
    return [bounds] if isinstance(bounds, float) else bounds


def _without_grades(
    models: dict[str, "ScoredRows"], name: str, by: Sequence[str]
) -> tuple[Any, dict[str, "ScoredRows"]]:
    """The column of grades, and the rows with only the segments that were asked for."""
    segments = next(iter(models.values())).segments
    assert segments is not None
    key = name if name in segments else segments.columns[-1]
    kept = segments if name in ",".join(by).split(",") else segments.drop(columns=key)
    return segments[key], {
        model: replace(rows, segments=kept if len(kept.columns) else None) for model, rows in models.items()
    }


def _read_models(file: Path, options: "FileOptions", values: list[str]) -> dict[str, "ScoredRows"]:
    from smartcal.files import read_compared_rows

    if options.scores:
        raise InputError("--compare names the score columns itself. Leave out --scores.")
    # Given once, it lists the models. Given several times, each lists one model's columns.
    names = [name.strip() for name in values[0].split(",")] if len(values) == 1 else values
    return {
        name: opt.announce(rows, warn=False)
        for name, rows in read_compared_rows(file, options, names).items()
    }


def register(app: typer.Typer) -> None:
    app.command()(check)

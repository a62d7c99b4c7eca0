"""``smartcal rate`` and ``smartcal sample``."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from smartcal.cli import _file_options as opt

if TYPE_CHECKING:
    from smartcal.files import FileOptions, ScoredRows
    from smartcal.rates import Rate

Seed = Annotated[int, typer.Option(min=0, help="Seeds the random draws.")]


@opt.file_flags("combine", "weight", "group", "by")
def rate(
    file: opt.File,
    width: Annotated[
        float | None,
        opt.option(
            "Also say how many labels are needed for an interval of this width, such as 0.04.", "WIDTH"
        ),
    ] = None,
    confidence: Annotated[
        float, typer.Option(metavar="LEVEL", help="The confidence level of the intervals.")
    ] = 0.95,
    plot: Annotated[
        Path | None, opt.option("Also draw each rate with its interval, as .png, .svg or .pdf.", "FILE")
    ] = None,
    seed: Seed = 0,
    as_json: opt.AsJson = False,
    *,
    options: "FileOptions",
) -> None:
    """Estimate a class's true share, from scores on all rows and labels on a few.

    The labelled rows must have been drawn at random, or by `smartcal sample`. Rows without a score still
    count. Rows that --ignore-label leaves out do not.
    """
    from smartcal.display import as_text
    from smartcal.errors import InputError
    from smartcal.rates import estimate_rate

    opt.check_outputs([plot], inputs=[file, options.labels_from])
    if plot is not None and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--plot writes .png, .svg or .pdf; got {plot.name}.")
    rows = _read(file, options)
    if rows.y is None:
        advice = "Fill them in" if options.labels_from else "Choose rows to label with `smartcal sample`"
        raise InputError(
            f"{options.labels_from or file} has no labels. {advice}, or name their column with --label."
        )
    _say_if_taken_as_random(rows)
    found = estimate_rate(**rows.arguments, **rows.reading, confidence=confidence, random_state=seed)
    needed = {} if width is None else {"labels_needed": found.labels_needed(width)}
    typer.echo(json.dumps(found.to_dict() | needed, indent=2) if as_json else as_text(found.describe(width)))
    if plot is not None:
        _draw(found, plot)
        typer.echo(f"Wrote {plot}.", err=True)


def _read(file: Path, options: "FileOptions") -> "ScoredRows":
    """A rate holds whichever class the scores are for, so reversed scores need only be pointed out."""
    from smartcal.files import read_rows

    rows = opt.announce(read_rows(file, options, unlabelled=True, large="load"), warn=False)
    if options.positive is None and any(doubt.kind == "reversed" for doubt in rows.doubts):
        typer.echo(
            "The labels show that high scores mean the other class, so the scores are reversed. For the "
            "rate of that class, name it with --positive.",
            err=True,
        )
    return rows


def _say_if_taken_as_random(rows: "ScoredRows") -> None:
    """Labels that were copied out of a sample look like any others, so the assumption is stated."""
    import pandas as pd

    from smartcal.files import TAKEN_AS_RANDOM

    if rows.y is not None and rows.weight is None and 0 < pd.isna(rows.y).mean() < 1:
        typer.echo(TAKEN_AS_RANDOM, err=True)


def _draw(found: "Rate", path: Path) -> None:
    from matplotlib.figure import Figure

    from smartcal.rates import plot_rates
    from smartcal.serialisation import atomic_write

    figure = Figure((6.4, 1.3 + 0.35 * len(found.table)), layout="constrained")
    plot_rates(found, ax=figure.subplots())
    with atomic_write(path) as temporary:
        figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=150)


@opt.file_flags("combine", "by")
def sample(
    file: opt.File,
    rows: Annotated[int, typer.Option(min=1, metavar="N", help="How many rows to choose.")],
    out: Annotated[
        Path,
        typer.Option(
            metavar="FILE", help="Where to write the chosen rows: .csv, .tsv, .parquet, .xlsx or .jsonl."
        ),
    ],
    seed: Seed = 0,
    *,
    options: "FileOptions",
) -> None:
    """Choose the rows to label next.

    Label them in the file that --out names, and pass that file to `smartcal rate` or `fit` as --labels-from.
    It holds the rows that already have labels, and then the new ones in random order, so you may stop early.
    --label names the column for the labels. A file whose labels would be lost is not overwritten.

    Keep the three added columns. `sampled_row` is the row's line or number in the first file. `sampled_from`
    is a hash of that file; if the file has changed since, pair the rows with --id. `sampling_weight` is the
    row's weight, which every command uses automatically. Without it the results would be biased, so the
    commands stop if they recognise the rows.
    """
    from smartcal.files import without_new_label, write_chosen
    from smartcal.rates import choose_rows

    opt.check_outputs([out], inputs=[file, options.labels_from])
    read = _read(file, without_new_label(file, options))
    _say_if_taken_as_random(read)
    picked = choose_rows(
        read.arguments["scores"], rows, y=read.y, segments=read.segments, **read.reading, random_state=seed
    )
    label = write_chosen(file, options, read, picked, out)
    typer.echo(
        f"Wrote {out}. Fill in {label!r} for its last {rows:,} rows, and pass it as --labels-from to "
        "`rate` or `fit`, or to `sample` for another round. Keep the columns that were added: "
        "without their weights, the results are biased.",
        err=True,
    )


def register(app: typer.Typer) -> None:
    app.command()(rate)
    app.command()(sample)

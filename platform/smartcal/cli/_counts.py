"""``smartcal counts``."""

from pathlib import Path
from typing import Annotated

import typer

from smartcal.cli import _file_options as opt
from smartcal.cli._export import DIALECT_HELP


def counts(
    table: Annotated[str, typer.Option(metavar="NAME", help="The table or view of scores and labels.")],
    dialect: Annotated[str, typer.Option(metavar="NAME", help=f"{DIALECT_HELP}.")] = "postgresql",
    score: Annotated[str, typer.Option("--scores", metavar="COL", help="The one score column.")] = "score",
    label: Annotated[str, typer.Option(metavar="COL", help="The column of true labels.")] = "label",
    by: opt.By = None,
    time: opt.Time = None,
    period: Annotated[
        str, typer.Option(metavar="NAME", help="With --time, count by day or by month.")
    ] = "day",
    weight: opt.Weight = None,
    out: Annotated[Path | None, opt.option("Write the query here, and do not print it.", "FILE")] = None,
) -> None:
    """Print a SQL query that reduces a large table of scores and labels to counts.

    Run the query in your warehouse, and give its result to `smartcal check`, `fit` or `report`.

    The result has a line for each segment, period, bin of scores and label. That is about 2,000 lines without
    segments or periods. Past 100,000 lines the bins widen, down to a few hundred lines for each segment in
    each period. A line holds the label as text, the bin's mean score, `lowest_score`, `highest_score` and
    `rows`, and with --weight also `mean_weight`.

    The bins follow the scores' ranks, and are finest at the two ends. A score that many rows share has its
    own bin, as have 0 and 1. Missing and illegal scores and labels get lines of their own, so every row is
    counted. The query reads the table twice.

    Each value of a --by column gets its own lines, so cut amounts into bands first, in a view. Numbers in the
    --time column stay as they are, so convert seconds since 1970 to dates first.
    """
    from smartcal.export import counts_query, dialect_named
    from smartcal.serialisation import atomic_write

    opt.check_outputs([out], inputs=[])
    segments = [name for item in by or () for name in item.split(",")]
    query = counts_query(
        dialect_named(dialect), table, score, label, by=segments, time=time, period=period, weight=weight
    )
    if out is None:
        typer.echo(query, nl=False)
        return
    with atomic_write(out) as temporary:
        temporary.write_bytes(query.encode())
    typer.echo(f"Wrote {out}.")


def register(app: typer.Typer) -> None:
    app.command()(counts)

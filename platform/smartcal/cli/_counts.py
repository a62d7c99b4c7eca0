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

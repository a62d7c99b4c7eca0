"""``smartcal export``."""

from pathlib import Path
from typing import Annotated

import typer

import smartcal
from smartcal.cli import _file_options as opt


def export(
    calibrator: opt.CalibratorFile,
    out: Annotated[Path, typer.Option(metavar="FILE", help=".onnx, .sql or .py.")],
    dialect: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="For SQL: postgresql (the default), sqlite or duckdb; or, untested, bigquery, snowflake "
            "or spark.",
        ),
    ] = None,
    table: Annotated[
        str | None, typer.Option(metavar="NAME", help="For SQL: the table of scores. Default: scored.")
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="For SQL: a score column, repeated in the order of the classes. Default: the fitted ones.",
        ),
    ] = None,
    draw: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="For SQL of APS or RAPS sets: a column of uniform draws. Default: the query draws its own.",
        ),
    ] = None,
) -> None:
    """Write a calibrator as ONNX, SQL or plain Python, to run without SmartCal."""
    opt.check_outputs([out], inputs=[calibrator])
    smartcal.load(calibrator).export(out, dialect=dialect, table=table, columns=column or None, draw=draw)
    typer.echo(f"Wrote {out}.")


def register(app: typer.Typer) -> None:
    app.command()(export)

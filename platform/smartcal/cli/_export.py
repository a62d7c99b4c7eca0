"""``smartcal export``."""

from pathlib import Path
from typing import Annotated

import typer

from smartcal.cli import _file_options as opt
from smartcal.cli._file_options import option
from smartcal.errors import InputError

DIALECT_HELP = "postgresql, sqlite, duckdb or spark; untested: bigquery, snowflake"


def export(
    calibrator: opt.CalibratorFile,
    out: Annotated[
        Path,
        typer.Option(
            metavar="FILE",
            help="Its ending chooses the form: .onnx, .sql, .py, or .mlflow for an MLflow model.",
        ),
    ],
    dialect: Annotated[str | None, option(f"For SQL: {DIALECT_HELP}. Default: postgresql.", "NAME")] = None,
    table: Annotated[str | None, option("For SQL: the table of scores. Default: scored.", "NAME")] = None,
    column: Annotated[
        list[str] | None,
        option(
            "For SQL: a score column, repeated in the classes' order. Default: the fitted ones. With "
            "--after: the model's output that holds the scores.",
            "NAME",
        ),
    ] = None,
    by: Annotated[
        list[str] | None,
        option("For SQL: a segment column that the table calls something else.", "FITTED=NAME", "--by"),
    ] = None,
    draw: Annotated[
        str | None,
        option("For SQL of APS or RAPS sets: a column of uniform draws. Default: its own.", "NAME"),
    ] = None,
    after: Annotated[
        Path | None, option("For ONNX: the model that makes the scores, to join into one graph.", "FILE")
    ] = None,
) -> None:
    """Write a calibrator as ONNX, SQL, plain Python or an MLflow model, to run without SmartCal."""
    from smartcal.calibration import read_calibration
    from smartcal.export import write_export

    if out.suffix.lower() != ".mlflow":  # that is a folder, whose writer checks it
        opt.check_outputs([out], inputs=[calibrator])
    if wrong := [pair for pair in by or () if "=" not in pair]:
        raise InputError(f"--by takes the fitted name and the table's, as region=REGION; got {wrong[0]!r}.")
    segments = dict(pair.split("=", 1) for pair in by or ())
    write_export(
        read_calibration(calibrator), out, dialect=dialect, table=table, columns=column or None,
        segments=segments or None, draw=draw, after=after,
    )  # fmt: skip
    typer.echo(f"Wrote {out}.")


def register(app: typer.Typer) -> None:
    app.command()(export)

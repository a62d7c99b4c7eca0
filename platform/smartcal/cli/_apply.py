"""``smartcal apply``."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import smartcal
from smartcal.cli import _file_options as opt
from smartcal.cli._progress import progress
from smartcal.cli._shares import with_base_rate

if TYPE_CHECKING:
    from smartcal.files import FileOptions


@opt.file_flags("by", base=opt.SCORE_FLAGS)
def apply(
    calibrator: opt.CalibratorFile,
    file: opt.File,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="The file to write: .csv, .tsv, .parquet, .xlsx or .jsonl. Default: print CSV.",
        ),
    ] = None,
    base_rate: opt.BaseRate = None,
    fitted_base_rate: opt.FittedBaseRate = None,
    without_segments: opt.WithoutSegments = False,
    prefix: Annotated[
        str, typer.Option(help="The text at the start of each added column's name.")
    ] = "calibrated_",
    verbatim: Annotated[
        bool,
        typer.Option(
            "--verbatim",
            help="Write CSV cells exactly as they are. By default, a cell that a spreadsheet would run as a "
            "formula is marked as text.",
        ),
    ] = False,
    *,
    options: "FileOptions",
) -> None:
    """Add calibrated probabilities, and any prediction sets or decisions, to a file of scores."""
    from smartcal.calibration import as_calibration
    from smartcal.files import apply_to_file

    opt.check_outputs([out], inputs=[calibrator, file])
    with _exiting_on_terminate(), progress("Reading"):
        model = with_base_rate(smartcal.load(calibrator), base_rate, fitted_base_rate)
        calibration = as_calibration(model)
        if without_segments:
            calibration = calibration.without_segments()
        description = apply_to_file(
            calibration, file, out or sys.stdout.buffer, options, prefix=prefix, verbatim=verbatim
        )
    typer.echo(description, err=True)


@contextmanager
def _exiting_on_terminate() -> Iterator[None]:
    """Unwind on SIGTERM, which would otherwise leave a partial copy of the rows beside the output."""
    previous = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def register(app: typer.Typer) -> None:
    app.command()(apply)

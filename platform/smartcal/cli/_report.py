"""``smartcal report``."""

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from smartcal.cli import _file_options as opt
from smartcal.cli._check import Period
from smartcal.cli._evidence import findings, read_unseen, worded_for_commands
from smartcal.cli._progress import progress
from smartcal.cli._shares import with_base_rate
from smartcal.errors import InputError

if TYPE_CHECKING:
    from smartcal.files import FileOptions


#: The exit status of --fail-on-drift. Bad input has 2.
_DRIFT_STATUS = 3


@opt.file_flags("weight", "group", "by", "time", base=opt.LATER_FLAGS)
def report(
    calibrator: opt.CalibratorFile,
    file: opt.File,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write an HTML report with plots.")
    ] = None,
    period: Period = "auto",
    fail_on_drift: Annotated[
        bool,
        opt.option(
            f"Exit with status {_DRIFT_STATUS} if the verdict is an alarm: drifted, scores have moved, or "
            "check the input.",
            None,
            "--fail-on-drift",
        ),
    ] = False,
    base_rate: opt.BaseRate = None,
    fitted_base_rate: opt.FittedBaseRate = None,
    without_segments: opt.WithoutSegments = False,
    per_class: opt.PerClass = False,
    seed: opt.Seed = 0,
    as_json: opt.AsJson = False,
    *,
    options: "FileOptions",
) -> None:
    """Check a fitted calibrator on newer rows for drift, with or without their labels.

    Pass all the rows since the fit, and name their date column with --time to see when a change began.
    Leave a label empty until it is known.
    """
    from smartcal.calibration import as_calibration
    from smartcal.report import check_drift, format_gain, write_report

    opt.check_outputs([out], inputs=[calibrator, file, options.labels_from])
    if period != "auto" and options.time is None:
        raise InputError("--period needs the column of dates. Name it with --time.")
    options = replace(options, period=period)  # type: ignore[arg-type]
    with progress("Reading") as step:
        model = with_base_rate(as_calibration(calibrator), base_rate, fitted_base_rate)
        model = model.without_segments() if without_segments else model
        rows = read_unseen(file, options, model, unlabelled=True)
        step("Measuring")
        drift = check_drift(
            model, **rows.arguments, period=period,  # type: ignore[arg-type]
            bounds=rows.ends, doubts=findings(model, rows), notes=rows.notes, random_state=seed,
        )  # fmt: skip
        if out is not None:
            step("Drawing the report")
            title = f"{calibrator.name} on {file.name}"
            write_report(
                out, worded_for_commands(model), drift.gain, drift=drift, per_class=per_class, title=title
            )
    if as_json:
        typer.echo(
            json.dumps({**(drift.gain.to_dict() if drift.gain else {}), "drift": drift.to_dict()}, indent=2)
        )
    else:
        typer.echo("\n\n".join([str(drift), *([format_gain(drift.gain)] if drift.gain else [])]))
    if out is not None:
        typer.echo(f"Wrote {out}.", err=True)
    if fail_on_drift and drift.alarm:
        raise typer.Exit(_DRIFT_STATUS)


def register(app: typer.Typer) -> None:
    app.command()(report)

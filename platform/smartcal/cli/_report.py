"""``smartcal report``."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import smartcal
from smartcal.cli import _file_options as opt
from smartcal.cli._evidence import gain_as_json, read_unseen
from smartcal.cli._progress import progress

if TYPE_CHECKING:
    from smartcal.files import FileOptions


@opt.file_flags("weight", "group", base=opt.LATER_FLAGS)
def report(
    calibrator: opt.CalibratorFile,
    file: opt.File,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="The HTML report to write.")] = None,
    per_class: opt.PerClass = False,
    seed: opt.Seed = 0,
    as_json: opt.AsJson = False,
    *,
    options: "FileOptions",
) -> None:
    """Check a calibrator on newer labelled rows: whether it has drifted, and whether it still helps."""
    from smartcal.report import check_drift, format_gain, measure_gain, write_report

    opt.check_outputs([out], inputs=[calibrator, file])
    with progress("Reading") as step:
        model = smartcal.load(calibrator)
        rows = read_unseen(file, options, model)
        sys.stderr.write(f"{rows.description}\n")
        step("Measuring")
        gain = measure_gain(model, **rows.arguments, random_state=seed)
        drift = check_drift(model, **rows.arguments)
        if out is not None:
            step("Drawing the report")
            title = f"{calibrator.name} on {file.name}"
            write_report(out, model, gain, drift=drift, per_class=per_class, title=title)
    if as_json:
        typer.echo(json.dumps({**gain_as_json(gain), "drift": drift.to_dict()}, indent=2))
    else:
        typer.echo(f"{drift}\n\n{format_gain(gain)}")
    if out is not None:
        typer.echo(f"Wrote {out}.", err=True)


def register(app: typer.Typer) -> None:
    app.command()(report)

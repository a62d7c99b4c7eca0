"""``smartcal check``."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from smartcal.cli import _file_options as opt
from smartcal.cli._progress import progress
from smartcal.errors import InputError

if TYPE_CHECKING:
    from smartcal.assessment import Assessment, Comparison
    from smartcal.files import FileOptions, ScoredRows
    from smartcal.inputs import Sample, Schema


@opt.file_flags("weight", "group", "by")
def check(
    file: opt.File,
    compare: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLS",
            help="Models to check side by side: a,b,c. Each is a column, or a pattern such as 'old_*'.",
        ),
    ] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write an HTML report.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the intervals.")] = 0,
    as_json: opt.AsJson = False,
    *,
    options: "FileOptions",
) -> None:
    """Say whether a file's scores are calibrated, what is wrong, and what calibration could gain."""
    from smartcal.assessment import assess_sample

    opt.check_outputs([report], inputs=[file])
    found: Assessment | Comparison
    with progress("Checking") as step:
        if compare:
            found = _compare(file, options, compare, seed)
        else:
            rows = _read_one_model(file, options)
            found = assess_sample(*_gated(rows), doubts=rows.findings, seed=seed)
        if report is not None:
            from smartcal.report import write_check_report

            step("Drawing the report")
            write_check_report(report, found, title=f"Calibration check of {file.name}")
    typer.echo(json.dumps(found.to_dict(), indent=2) if as_json else str(found))
    if report is not None:
        typer.echo(f"Wrote {report}.", err=True)


def _read_one_model(file: Path, options: "FileOptions") -> "ScoredRows":
    try:
        return opt.read_rows(file, options)
    except InputError as error:
        if "," not in (names := ",".join(options.scores)):
            raise
        raise InputError(f"{error} If each column is a model of its own, use --compare {names}.") from error


def _compare(file: Path, options: "FileOptions", values: list[str], seed: int) -> "Comparison":
    from smartcal.assessment import compare_samples
    from smartcal.files import read_compared_rows

    if options.scores:
        raise InputError("--compare names the score columns itself. Leave out --scores.")
    # Given once, it lists the models. Given several times, each lists one model's columns.
    names = [name.strip() for name in values[0].split(",")] if len(values) == 1 else values
    if len(set(names)) < max(len(names), 2):
        raise InputError("--compare needs two or more different models, such as --compare old,new.")
    models = read_compared_rows(file, options, names)
    for rows in models.values():
        typer.echo(rows.description, err=True)
    return compare_samples({name: (*_gated(rows), rows.findings) for name, rows in models.items()}, seed=seed)


def _gated(rows: "ScoredRows") -> tuple["Sample", "Schema"]:
    from smartcal.inputs import read_sample

    return read_sample(**rows.arguments, input_kind=rows.input_kind, classes=rows.classes)


def register(app: typer.Typer) -> None:
    app.command()(check)

"""``smartcal fit``."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import smartcal
from smartcal.cli import _file_options as opt
from smartcal.cli._evidence import gain_as_json, read_unseen
from smartcal.cli._progress import progress
from smartcal.errors import InputError

if TYPE_CHECKING:
    from smartcal.files import FileOptions


@opt.file_flags("weight", "group")
def fit(
    file: opt.File,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The calibrator file to write.")],
    alpha: Annotated[
        float | None, typer.Option(help="Also fit prediction sets that miss the true label this often.")
    ] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write an HTML report.")] = None,
    per_class: opt.PerClass = False,
    test: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Measure the gain on this file, not by nested folds.")
    ] = None,
    folds: Annotated[int, typer.Option(min=2, max=100, help="Nested folds for estimating the gain.")] = 5,
    metric: opt.Metric = "log_loss",
    budget: Annotated[int | None, typer.Option(help="How many settings to try.")] = None,
    time_limit: Annotated[float | None, typer.Option(metavar="SECONDS", help="For each search.")] = None,
    calibrators: Annotated[str | None, typer.Option(metavar="NAMES", help="Try only these: a,b,c.")] = None,
    classifier: opt.Classifier = None,
    meta_model: opt.MetaModel = None,
    seed: opt.Seed = 0,
    as_json: opt.AsJson = False,
    *,
    options: "FileOptions",
) -> None:
    """Fit a calibrator to a file of scores and labels, and say whether it helps on held-out rows."""
    from smartcal.report import estimate_gain, format_gain, measure_gain, write_report

    opt.check_outputs([out, report], inputs=[file, test])
    if test is not None and not test.is_file():
        raise InputError(f"--test names {test}, which is not a file.")
    with progress("Reading") as step:
        rows = opt.read_rows(file, options)
        reading: dict[str, Any] = {
            "input_kind": rows.input_kind,
            "classes": rows.classes,
            "random_state": seed,
        }
        model: Any = smartcal.SmartCal(
            metric=metric, time_limit=time_limit, classifier=classifier, meta_model=meta_model, **reading
        )
        if budget is not None:
            model.set_params(budget=budget)
        if calibrators is not None:
            model.set_params(calibrators=[name.strip() for name in calibrators.split(",")])
        if alpha is not None:
            if rows.weight is not None and len(set(rows.weight[rows.weight > 0])) > 1:
                raise InputError("Unequal weights void the sets' guarantee. Leave out --weight or --alpha.")
            model = smartcal.conformal.ConformalClassifier(alpha=alpha, calibrator=model, **reading)
        step("Fitting")
        model.fit(**rows.arguments)
        model.about_["rows_digest"] = rows.digest
        step("Estimating the gain")
        if test is None:
            gain = estimate_gain(
                model, **rows.arguments, folds=folds, random_state=seed,
                on_fold=lambda done, total: step(f"Estimating the gain: {done} of {total} folds done"),
            )  # fmt: skip
        else:
            unseen = read_unseen(test, options, model)
            gain = measure_gain(model, **unseen.arguments, random_state=seed)
        model.save(out)
        if report is not None:
            step("Drawing the report")
            write_report(report, model, gain, per_class=per_class, title=f"Calibration of {file.name}")
    typer.echo(json.dumps(gain_as_json(gain), indent=2) if as_json else format_gain(gain))
    typer.echo(f"Wrote {out}{f' and {report}' if report else ''}.", err=True)


def register(app: typer.Typer) -> None:
    app.command()(fit)

"""``smartcal recommend``, ``fit``, ``apply`` and ``report``."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import smartcal
from smartcal.cli import _file_options as opt
from smartcal.cli._progress import progress
from smartcal.errors import InputError

if TYPE_CHECKING:
    from smartcal.files import FileOptions, ScoredRows
    from smartcal.report import Gain


def recommend(
    file: opt.File,
    label: opt.Label = None,
    scores: opt.Scores = None,
    logits: opt.Logits = False,
    metric: opt.Metric = "log_loss",
    top_k: Annotated[int, typer.Option(min=1, help="How many calibrators to list.")] = 5,
    weight: opt.Weight = None,
    positive: opt.Positive = None,
    classes: opt.Classes = None,
    classifier: opt.Classifier = None,
    meta_model: opt.MetaModel = None,
    skip_incomplete: opt.SkipIncomplete = False,
    sheet: opt.Sheet = None,
    encoding: opt.Encoding = None,
    as_json: opt.AsJson = False,
) -> None:
    """List the calibrators most likely to suit a file of scores and labels, without fitting them."""
    from smartcal.files import FileOptions, read_scored_rows

    options = FileOptions(
        label=label, scores=scores or (), weight=weight, positive=positive, classes=classes, logits=logits,
        skip_incomplete=skip_incomplete, sheet=sheet, encoding=encoding,
    )  # fmt: skip
    with progress("Reading"):
        rows = read_scored_rows(file, options)
        sys.stderr.write(f"{rows.description}\n")
        found = smartcal.recommend(
            rows.scores, rows.y, metric=metric, top_k=top_k, sample_weight=rows.weight, classes=rows.classes,
            input_kind=rows.input_kind, classifier=classifier, meta_model=meta_model,
        )  # fmt: skip
    if as_json:
        typer.echo(
            json.dumps([{"name": r.name, "score": r.score, "params": r.params} for r in found], indent=2)
        )
        return
    typer.echo(f"{'calibrator':<22}{'score':>5}  settings")
    for each in found:
        settings = ", ".join(f"{name}={value}" for name, value in each.params.items())
        typer.echo(f"{each.name:<22}{each.score:5.2f}  {settings}".rstrip())


def fit(
    file: opt.File,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The calibrator file to write.")],
    label: opt.Label = None,
    scores: opt.Scores = None,
    logits: opt.Logits = False,
    alpha: Annotated[
        float | None, typer.Option(help="Also fit prediction sets that miss the true label this often.")
    ] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write an HTML report.")] = None,
    per_class: opt.PerClass = False,
    test: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Measure the gain on this file, not by nested folds.")
    ] = None,
    folds: Annotated[int, typer.Option(min=2, max=100, help="Nested folds for estimating the gain.")] = 5,
    weight: opt.Weight = None,
    group: opt.Group = None,
    positive: opt.Positive = None,
    classes: opt.Classes = None,
    metric: opt.Metric = "log_loss",
    budget: Annotated[int | None, typer.Option(help="How many settings to try.")] = None,
    time_limit: Annotated[float | None, typer.Option(metavar="SECONDS", help="For each search.")] = None,
    calibrators: Annotated[str | None, typer.Option(metavar="NAMES", help="Try only these: a,b,c.")] = None,
    classifier: opt.Classifier = None,
    meta_model: opt.MetaModel = None,
    seed: opt.Seed = 0,
    skip_incomplete: opt.SkipIncomplete = False,
    sheet: opt.Sheet = None,
    encoding: opt.Encoding = None,
    as_json: opt.AsJson = False,
) -> None:
    """Fit a calibrator to a file of scores and labels, and say whether it helps on held-out rows."""
    from smartcal.files import FileOptions, read_scored_rows
    from smartcal.report import estimate_gain, format_gain, measure_gain, write_report

    _check_outputs([out, report], inputs=[file, test])
    if test is not None and not test.is_file():
        raise InputError(f"--test names {test}, which is not a file.")
    options = FileOptions(
        label=label, scores=scores or (), weight=weight, group=group, positive=positive, classes=classes,
        logits=logits, skip_incomplete=skip_incomplete, sheet=sheet, encoding=encoding,
    )  # fmt: skip
    with progress("Reading") as step:
        rows = read_scored_rows(file, options)
        sys.stderr.write(f"{rows.description}\n")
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
            unseen = _read_unseen(test, options, model)
            gain = measure_gain(model, **unseen.arguments, random_state=seed)
        model.save(out)
        if report is not None:
            step("Drawing the report")
            write_report(report, model, gain, per_class=per_class, title=f"Calibration of {file.name}")
    typer.echo(json.dumps(_as_json(gain), indent=2) if as_json else format_gain(gain))
    typer.echo(f"Wrote {out}{f' and {report}' if report else ''}.", err=True)


def apply(
    calibrator: opt.CalibratorFile,
    file: opt.File,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help=".csv, .tsv, .parquet, .xlsx or .jsonl. Default: print CSV."),
    ] = None,
    scores: opt.Scores = None,
    prefix: Annotated[str, typer.Option(help="Starts the name of each added column.")] = "calibrated_",
    verbatim: Annotated[
        bool, typer.Option("--verbatim", help="Do not mark CSV cells that look like formulas as text.")
    ] = False,
    skip_incomplete: opt.SkipIncomplete = False,
    sheet: opt.Sheet = None,
    encoding: opt.Encoding = None,
) -> None:
    """Add calibrated probabilities, and any prediction sets, to a file of scores."""
    from smartcal.files import FileOptions, apply_to_file

    _check_outputs([out], inputs=[calibrator, file])
    options = FileOptions(
        scores=scores or (), skip_incomplete=skip_incomplete, sheet=sheet, encoding=encoding
    )
    with progress("Reading") as step:
        description = apply_to_file(
            smartcal.load(calibrator), file, out or sys.stdout.buffer, options, prefix=prefix,
            verbatim=verbatim, on_rows=lambda n_rows: step(f"Calibrated {n_rows:,} rows"),
        )  # fmt: skip
    typer.echo(description, err=True)


def report(
    calibrator: opt.CalibratorFile,
    file: opt.File,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="The HTML report to write.")] = None,
    label: opt.Label = None,
    scores: opt.Scores = None,
    per_class: opt.PerClass = False,
    weight: opt.Weight = None,
    group: opt.Group = None,
    seed: opt.Seed = 0,
    skip_incomplete: opt.SkipIncomplete = False,
    sheet: opt.Sheet = None,
    encoding: opt.Encoding = None,
    as_json: opt.AsJson = False,
) -> None:
    """Check a calibrator on newer labelled rows: whether it has drifted, and whether it still helps."""
    from smartcal.files import FileOptions
    from smartcal.report import check_drift, format_gain, measure_gain, write_report

    _check_outputs([out], inputs=[calibrator, file])
    options = FileOptions(
        label=label, scores=scores or (), weight=weight, group=group, skip_incomplete=skip_incomplete,
        sheet=sheet, encoding=encoding,
    )  # fmt: skip
    with progress("Reading") as step:
        model = smartcal.load(calibrator)
        rows = _read_unseen(file, options, model)
        sys.stderr.write(f"{rows.description}\n")
        step("Measuring")
        gain = measure_gain(model, **rows.arguments, random_state=seed)
        drift = check_drift(model, **rows.arguments)
        if out is not None:
            step("Drawing the report")
            title = f"{calibrator.name} on {file.name}"
            write_report(out, model, gain, drift=drift, per_class=per_class, title=title)
    if as_json:
        typer.echo(json.dumps({**_as_json(gain), "drift": asdict(drift)}, indent=2))
    else:
        typer.echo(f"{drift}\n\n{format_gain(gain)}")
    if out is not None:
        typer.echo(f"Wrote {out}.", err=True)


def _check_outputs(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    """Fail before the work, not after it, and never overwrite an input."""
    used = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in used:
            raise InputError(f"{path} is already in use by this command. Write to another file.")
        if path.is_dir() or not path.resolve().parent.is_dir():
            raise InputError(f"Cannot write {path}: give the name of a file in a folder that exists.")
        used.add(path.resolve())


def _read_unseen(file: Path, options: "FileOptions", model: Any) -> "ScoredRows":
    from smartcal.files import read_scored_rows

    rows = read_scored_rows(file, options, model.schema_)
    if rows.digest == model.about_.get("rows_digest"):
        raise InputError(
            f"{file} holds the very rows that the calibrator was fitted on, which prove nothing. Give other "
            "rows, or use `smartcal fit --report` without --test, which holds rows out in turn."
        )
    return rows


def _as_json(gain: "Gain") -> dict[str, Any]:
    metrics = {name: row.dropna().to_dict() for name, row in gain.table.iterrows()}
    sets = {} if gain.coverage is None else {"coverage": gain.coverage, "set_size": gain.set_size}
    return {"verdict": gain.verdict, "explanation": gain.explanation, "metrics": metrics, **sets}


def register(app: typer.Typer) -> None:
    for command in (recommend, fit, apply, report):
        app.command()(command)

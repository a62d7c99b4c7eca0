"""``smartcal fit``."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from smartcal.cli import _file_options as opt
from smartcal.cli._evidence import findings, read_unseen, worded_for_commands
from smartcal.cli._file_options import option
from smartcal.cli._progress import progress
from smartcal.cli._shares import read_costs, read_shares
from smartcal.deadline import Deadline
from smartcal.errors import InputError

if TYPE_CHECKING:
    from smartcal.calibration import Calibration
    from smartcal.files import FileOptions, ScoredRows
    from smartcal.report import Gain

# Of --time-limit: the share for the fit, and the least for the evidence.
_FIT_SHARE, _LEAST_EVIDENCE_SHARE = 0.4, 0.2
_SECONDS_TO_DRAW = 2.0


@opt.file_flags("weight", "group", "by", "time", "multi_label", "combine")
def fit(
    file: opt.File,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The calibrator file to write.")],
    report: Annotated[Path | None, option("Also write an HTML report.", "FILE")] = None,
    per_class: opt.PerClass = False,
    test: Annotated[
        Path | None,
        option("Measure the gain on the rows of this file, in place of cross-validation.", "FILE"),
    ] = None,
    folds: Annotated[
        int, typer.Option(min=2, max=100, help="How many cross-validation folds estimate the gain.")
    ] = 5,
    on_doubt: Annotated[
        Literal["raise", "warn"],
        typer.Option(
            help="What to do if the rows look misread, as with reversed scores: stop (raise) or go on (warn)."
        ),
    ] = "raise",
    preserve: Annotated[
        Literal["auto", "ranking", "prediction", "none"],
        typer.Option(
            help="What calibration must not change: the order of the scores (ranking), or each row's "
            "predicted class (prediction). auto keeps the order of two-class scores unless the labels "
            "clearly contradict it."
        ),
    ] = "auto",
    no_blend: Annotated[
        bool,
        option("Use the single best calibrator, not an average of the best few.", None, "--no-blend"),
    ] = False,
    base_rate: opt.BaseRate = None,
    start_from: Annotated[
        Path | None,
        option(
            "Update this earlier calibrator with the new rows. Any decision rule or prediction sets are "
            "fitted again.",
            "FILE",
        ),
    ] = None,
    sets: Annotated[
        Literal["aps", "raps", "lac"] | None,
        option("Also fit prediction sets by this method. A set lists the classes that a row may belong to."),
    ] = None,
    alpha: Annotated[
        float | None, option("The share of sets that may miss the true label. Default: 0.1.", "RATE")
    ] = None,
    costs: Annotated[
        str | None,
        option(
            "Choose the class with the lowest expected cost. Give the cost of a false positive and a "
            "false negative (fp=1,fn=20), or a row of costs for each true class ('0,1;20,0').",
            "COSTS",
        ),
    ] = None,
    max_error: Annotated[
        float | None,
        option("Abstain on unsure rows, so that the error rate among the others stays under this.", "RATE"),
    ] = None,
    min_precision: Annotated[
        float | None, option("Set a cut-off with at least this precision.", "RATE")
    ] = None,
    min_recall: Annotated[float | None, option("Set a cut-off with at least this recall.", "RATE")] = None,
    confidence: Annotated[
        float | None,
        option(
            "The chance that the guarantee of --min-precision, --min-recall or --max-error holds. "
            "Default: 0.9.",
            "LEVEL",
        ),
    ] = None,
    metric: Annotated[
        str | None, option(f"{opt.METRIC_HELP} Default: log_loss, or that of --start-from.", "NAME")
    ] = None,
    budget: Annotated[int | None, option("How many calibrator settings to try.")] = None,
    time_limit: Annotated[
        float | None, option("The time allowed for the command, not counting reading the file.", "SECONDS")
    ] = None,
    calibrators: Annotated[
        str | None,
        option(
            "Try only these calibrators, such as beta,isotonic. platt alone gives the classic map "
            "a + b*logit(p), and prints a and b with intervals.",
            "NAMES",
        ),
    ] = None,
    classifier: opt.Classifier = None,
    meta_model: opt.MetaModel = None,
    seed: opt.Seed = 0,
    as_json: opt.AsJson = False,
    *,
    options: "FileOptions",
) -> None:
    """Fit a calibrator to a file of scores and labels, and say whether it helps on held-out rows."""
    from smartcal.calibration import read_calibration
    from smartcal.description import FitDescription
    from smartcal.doubts import stop_at_doubts
    from smartcal.report import estimate_gain, measure_gain

    opt.check_outputs([out, report], inputs=[file, test, options.labels_from])
    opt.check_outputs([report], inputs=[start_from])
    _check_test(test, options)
    if time_limit is not None and not time_limit > 0:
        raise InputError(f"--time-limit must be above 0 seconds; got {time_limit:g}.")
    described = FitDescription(
        multi_label=options.multi_label, combine=bool(options.combine), on_doubt=on_doubt, metric=metric,
        budget=budget, classifier=classifier, meta_model=meta_model, blend=not no_blend, random_state=seed,
        calibrators=None if calibrators is None else [name.strip() for name in calibrators.split(",")],
        preserve=None if preserve == "none" else preserve,
        base_rate=None if base_rate is None else read_shares(base_rate, "--base-rate"),
        start_from=None if start_from is None else read_calibration(start_from),
        max_error=max_error, min_precision=min_precision, min_recall=min_recall, confidence=confidence,
        costs=None if costs is None else read_costs(costs), sets=sets, alpha=alpha,
    )  # fmt: skip
    described.estimator()  # refuses bad flags before the file is read
    with progress("Reading") as step:
        rows = _read(file, options, described.start_from)
        seconds = time_limit and max(time_limit - _SECONDS_TO_DRAW * bool(report), time_limit / 2)
        deadline = Deadline.after(seconds)
        described = replace(described, **rows.reading, combine=bool(rows.combined))
        sample, schema = rows.gated(described.estimator())

        step("Fitting")
        fitted = described.estimator().fit_sample(sample, schema, rows.findings, deadline.share(_FIT_SHARE))
        calibration = rows.noted_in(fitted.calibration_)

        step("Estimating the gain")
        left = seconds and max(deadline.left, seconds * _LEAST_EVIDENCE_SHARE)
        evidence: dict[str, Any] = {"time_limit": left, "random_state": seed}
        cross_validated = partial(
            estimate_gain, fitted, **rows.arguments, **evidence, doubts=calibration.record.doubts,
            folds=folds, bounds=rows.ends, notes=rows.notes,
            on_fold=lambda done, total: step(f"Estimating the gain: {done} of {total} folds done"),
        )  # fmt: skip
        if test is None:
            gain = cross_validated()
        else:
            unseen = read_unseen(test, replace(options, time=None), calibration)
            if on_doubt == "raise":
                stop_at_doubts(unseen.findings)
            doubts = findings(fitted, replace(rows, findings=calibration.record.doubts), unseen)
            evidence |= {"bounds": unseen.ends, "notes": (*rows.notes, *unseen.notes)}
            gain = measure_gain(fitted, **unseen.arguments, **evidence, doubts=doubts)
            if calibration.coefficients is not None and start_from is None:
                gain = replace(gain, against_default=cross_validated().against_default)

        printed = _as_json(calibration, gain) if as_json else _as_text(calibration, gain)
        step("Writing")
        _write(calibration, out, report, gain, per_class=per_class, title=f"Calibration of {file.name}")
    typer.echo(printed)
    typer.echo(f"Wrote {out}{f' and {report}' if report else ''}.", err=True)


def _check_test(test: Path | None, options: "FileOptions") -> None:
    if test is not None and not test.exists():
        raise InputError(f"--test names {test}, which is not a file.")
    if test is not None and options.labels_from is not None and options.id is None:
        raise InputError("With --test, --labels-from must hold both files' labels. Name their id with --id.")


def _read(file: Path, options: "FileOptions", earlier: "Calibration | None") -> "ScoredRows":
    from smartcal.files import read_rows

    if earlier is not None and options.multi_label and not earlier.schema.many_labels:
        raise InputError("The calibrator in --start-from is not multi-label, so leave out --multi-label.")
    label = None if earlier is None else earlier.record.about.get("label_column")
    rows = read_rows(file, options, None if earlier is None else earlier.schema, fitted_label=label)
    if earlier is not None and rows.digest == earlier.record.about.get("rows_digest"):
        raise InputError(
            f"{file} holds the very rows that --start-from was fitted on. Give the new rows alone."
        )
    return opt.announce(rows, warn=False)


def _write(calibration: "Calibration", out: Path, report: Path | None, gain: "Gain", **page: Any) -> None:
    """Both files or neither: the calibrator takes its name only once the report is complete."""
    from smartcal.calibration import write_calibration
    from smartcal.report import write_report
    from smartcal.serialisation import atomic_write

    if report is None:
        write_calibration(out, calibration)
        return
    with atomic_write(out) as staged:
        write_calibration(staged, calibration)
        write_report(report, worded_for_commands(calibration), gain, **page)


def _as_json(calibration: "Calibration", gain: "Gain") -> str:
    from smartcal.description import goals_reached

    return json.dumps(gain.to_dict() | goals_reached(calibration), indent=2)


def _as_text(calibration: "Calibration", gain: "Gain") -> str:
    from smartcal.display import as_text
    from smartcal.report import format_gain

    outputs = as_text(worded_for_commands(calibration).describe_outputs())
    return f"{format_gain(gain).rstrip()}\n\n{outputs}".rstrip()


def register(app: typer.Typer) -> None:
    app.command()(fit)

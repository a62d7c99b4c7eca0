"""``smartcal fit``."""

import json
import time
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import smartcal
from smartcal.cli import _file_options as opt
from smartcal.cli._evidence import findings, read_unseen
from smartcal.cli._file_options import option
from smartcal.cli._plan import Plan
from smartcal.cli._progress import progress
from smartcal.errors import InputError

if TYPE_CHECKING:
    from smartcal.files import FileOptions, ScoredRows

# Of --time-limit: the share for the fit, and the least for the evidence.
_FIT_SHARE, _LEAST_EVIDENCE_SHARE = 0.4, 0.2
_SECONDS_TO_DRAW = 2.0


@opt.file_flags("weight", "group", "by")
def fit(
    file: opt.File,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The calibrator file to write.")],
    report: Annotated[Path | None, option("Also write an HTML report.", "FILE")] = None,
    per_class: opt.PerClass = False,
    test: Annotated[
        Path | None, option("Measure the gain on this file, not by nested folds.", "FILE")
    ] = None,
    folds: Annotated[int, typer.Option(min=2, max=100, help="Nested folds for estimating the gain.")] = 5,
    preserve: Annotated[
        str | None, option("What the map must keep: auto (the default), ranking, prediction or none.", "WHAT")
    ] = None,
    no_blend: Annotated[bool, option("Use the best calibrator alone.", None, "--no-blend")] = False,
    base_rate: opt.BaseRate = None,
    start_from: Annotated[
        Path | None, option("An earlier calibrator to stay near, unless the rows say otherwise.", "FILE")
    ] = None,
    multi_label: Annotated[
        bool, option("A row can have several labels, or none.", None, "--multi-label")
    ] = False,
    alpha: Annotated[
        float | None, option("Also fit prediction sets that miss the true label this often.")
    ] = None,
    costs: Annotated[
        str | None,
        option("Decide by least cost: fp=1,fn=20, or a row for each true class: '0,1;20,0'.", "COSTS"),
    ] = None,
    max_error: Annotated[
        float | None, option("Abstain, so that errors among the rest stay under this.", "RATE")
    ] = None,
    min_precision: Annotated[
        float | None, option("Set a cut-off with at least this precision.", "RATE")
    ] = None,
    min_recall: Annotated[float | None, option("Set a cut-off with at least this recall.", "RATE")] = None,
    confidence: Annotated[
        float | None, option("How sure those three guarantees are. Default: 0.9.", "LEVEL")
    ] = None,
    metric: Annotated[str | None, option(f"{opt.METRIC_HELP} Default: log_loss.", "NAME")] = None,
    budget: Annotated[int | None, option("How many settings to try.")] = None,
    time_limit: Annotated[float | None, option("For the whole command, reading aside.", "SECONDS")] = None,
    calibrators: Annotated[str | None, option("Try only these: a,b,c.", "NAMES")] = None,
    classifier: opt.Classifier = None,
    meta_model: opt.MetaModel = None,
    seed: opt.Seed = 0,
    as_json: opt.AsJson = False,
    *,
    options: "FileOptions",
) -> None:
    """Fit a calibrator to a file of scores and labels, and say whether it helps on held-out rows."""
    from smartcal.doubts import DoubtWarning
    from smartcal.report import estimate_gain, format_gain, measure_gain, write_report

    plan = Plan(
        metric, budget, calibrators, classifier, meta_model, preserve, no_blend, base_rate, start_from, alpha,
        costs, max_error, min_precision, min_recall, confidence,
    )  # fmt: skip
    plan.check(multi_label)
    opt.check_outputs([out, report], inputs=[file, test, options.labels_from])
    if report is not None:
        opt.check_outputs([report], inputs=[start_from])
    _check_test(test, options)
    clock = _Clock(time_limit, reserve=_SECONDS_TO_DRAW if report else 0.0)
    with progress("Reading") as step:
        earlier = None if start_from is None else smartcal.load(start_from)
        rows = _read(file, options, earlier, multi_label)
        digest = rows.digest
        opt.announce(rows)
        clock.start()
        model: Any
        if multi_label:
            kind: Any = rows.input_kind
            model = smartcal.MultiLabelSmartCal(input_kind=kind, labels=rows.classes, random_state=seed)
        else:
            model = plan.estimator(rows, options, earlier, clock.for_fit, seed)
        step("Fitting")
        with warnings.catch_warnings():
            if not multi_label:  # the reader has warned, and knows better what was guessed
                warnings.simplefilter("ignore", DoubtWarning)
            model.fit(rows.scores, rows.y, **rows.keywords)
        model.calibration_.record.about["rows_digest"] = digest
        step("Estimating the gain")
        if test is None:
            gain = estimate_gain(
                model, **rows.arguments, doubts=findings(model, rows), time_limit=clock.left, folds=folds,
                random_state=seed,
                on_fold=lambda done, total: step(f"Estimating the gain: {done} of {total} folds done"),
            )  # fmt: skip
        else:
            left = clock.left
            unseen = read_unseen(test, options, model)
            gain = measure_gain(
                model,
                **unseen.arguments,
                doubts=findings(model, rows, unseen),
                time_limit=left,
                random_state=seed,
            )
        model.save(out)
        if report is not None:
            step("Drawing the report")
            write_report(report, model, gain, per_class=per_class, title=f"Calibration of {file.name}")
    rule = model.calibration_.rule.to_dict() if hasattr(model, "decision_") else None
    if as_json:
        typer.echo(json.dumps({**gain.to_dict(), **({"decision": rule} if rule else {})}, indent=2))
    else:
        typer.echo("\n\n".join([format_gain(gain).rstrip(), *([rule["explanation"]] if rule else [])]))
    typer.echo(f"Wrote {out}{f' and {report}' if report else ''}.", err=True)


class _Clock:
    """Shares a time limit between the fit and the evidence, less a ``reserve`` for what follows them."""

    def __init__(self, limit: float | None, reserve: float) -> None:
        if limit is not None and not limit > 0:
            raise InputError(f"--time-limit must be above 0 seconds; got {limit:g}.")
        self.limit = None if limit is None else max(limit - reserve, limit / 2)

    def start(self) -> None:
        self.started = time.monotonic()

    @property
    def for_fit(self) -> float | None:
        return None if self.limit is None else self.limit * _FIT_SHARE

    @property
    def left(self) -> float | None:
        if self.limit is None:
            return None
        return max(self.limit - (time.monotonic() - self.started), self.limit * _LEAST_EVIDENCE_SHARE)


def _check_test(test: Path | None, options: "FileOptions") -> None:
    if test is not None and not test.exists():
        raise InputError(f"--test names {test}, which is not a file.")
    if test is not None and options.labels_from is not None and options.id is None:
        raise InputError("With --test, --labels-from must hold both files' labels. Name their id with --id.")


def _read(file: Path, options: "FileOptions", earlier: Any, multi_label: bool) -> "ScoredRows":
    from smartcal.files import read_multi_label_rows, read_scored_rows

    if multi_label:
        return read_multi_label_rows(file, options)
    if earlier is None:
        return read_scored_rows(file, options)
    if hasattr(earlier, "label_schema_"):
        raise InputError("A calibrator for many labels cannot be updated. Fit a new one with --multi-label.")
    if options.logits and earlier.calibration_.schema.input_kind != "logits":
        raise InputError("The calibrator in --start-from takes probabilities, so leave out --logits.")
    rows = read_scored_rows(file, options, earlier.calibration_.schema)
    if rows.digest == earlier.calibration_.record.about.get("rows_digest"):
        raise InputError(
            f"{file} holds the very rows that --start-from was fitted on. Give the new rows alone."
        )
    return rows


def register(app: typer.Typer) -> None:
    app.command()(fit)

"""``smartcal recommend``."""

import json
import warnings
from typing import TYPE_CHECKING, Annotated

import typer

import smartcal
from smartcal.cli import _file_options as opt
from smartcal.cli._progress import progress
from smartcal.errors import InputError

if TYPE_CHECKING:
    from smartcal.files import FileOptions


@opt.file_flags("weight", "group")
def recommend(
    file: opt.File,
    metric: opt.Metric = "log_loss",
    top_k: Annotated[int, typer.Option(min=1, help="How many calibrators to list.")] = 5,
    classifier: opt.Classifier = None,
    meta_model: opt.MetaModel = None,
    on_doubt: opt.OnDoubt = "raise",
    as_json: opt.AsJson = False,
    *,
    options: "FileOptions",
) -> None:
    """List the calibrators most likely to suit a file of scores and labels, without fitting them."""
    from smartcal.display import text_table
    from smartcal.doubts import DoubtWarning, stop_at_doubts, warn_of_doubts
    from smartcal.files import read_rows

    with progress("Reading"), warnings.catch_warnings():
        rows = opt.announce(read_rows(file, options), warn=False)
        if rows.input_kind == "confidence":
            raise InputError(
                "There is nothing to recommend when the score is the confidence in a predicted class. "
                "Run `smartcal fit` on this file."
            )
        if on_doubt == "raise":
            stop_at_doubts(rows.findings)
        warn_of_doubts(rows.findings)
        warnings.simplefilter("ignore", DoubtWarning)  # the reader knows better what was guessed
        found = smartcal.recommend(
            **rows.arguments, **rows.reading, on_doubt="warn", metric=metric, top_k=top_k,
            classifier=classifier, meta_model=meta_model,
        )  # fmt: skip
    if as_json:
        typer.echo(json.dumps([{**each._asdict(), "reason": each.reason} for each in found], indent=2))
        return
    lines = [
        (each.name, f"{each.score:.2f}", ", ".join(f"{k}={v}" for k, v in each.params.items()), each.reason)
        for each in found
    ]
    typer.echo(text_table(lines, ("calibrator", "score", "settings", "reason"), right=[1]))


def register(app: typer.Typer) -> None:
    app.command()(recommend)

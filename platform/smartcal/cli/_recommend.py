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


@opt.file_flags("weight")
def recommend(
    file: opt.File,
    metric: opt.Metric = "log_loss",
    top_k: Annotated[int, typer.Option(min=1, help="How many calibrators to list.")] = 5,
    classifier: opt.Classifier = None,
    meta_model: opt.MetaModel = None,
    as_json: opt.AsJson = False,
    *,
    options: "FileOptions",
) -> None:
    """List the calibrators most likely to suit a file of scores and labels, without fitting them."""
    from smartcal.doubts import DoubtWarning

    with progress("Reading"), warnings.catch_warnings():
        rows = opt.read_rows(file, options)
        # The reader has warned, and knows better what was guessed.
        warnings.simplefilter("ignore", DoubtWarning)
        if rows.input_kind == "confidence":
            raise InputError(
                "A confidence alone is calibrated by `smartcal fit`; there is nothing to choose from."
            )
        found = smartcal.recommend(
            rows.scores, rows.y, metric=metric, top_k=top_k, sample_weight=rows.weight, classes=rows.classes,
            input_kind="logits" if rows.input_kind == "logits" else "probabilities", classifier=classifier,
            meta_model=meta_model,
        )  # fmt: skip
    if as_json:
        typer.echo(json.dumps([{**each._asdict(), "reason": each.reason} for each in found], indent=2))
        return
    settings = [", ".join(f"{name}={value}" for name, value in each.params.items()) for each in found]
    width = max(map(len, ["settings", *settings]))
    typer.echo(f"{'calibrator':<22}{'score':>5}  {'settings':<{width}}  reason")
    for each, text in zip(found, settings, strict=True):
        typer.echo(f"{each.name:<22}{each.score:5.2f}  {text:<{width}}  {each.reason}".rstrip())


def register(app: typer.Typer) -> None:
    app.command()(recommend)

"""Arguments and options of the commands that read a file of scores."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _option(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


File = Annotated[Path, typer.Argument(help="CSV, TSV, Parquet, xlsx, JSON Lines or .npz.")]
CalibratorFile = Annotated[Path, typer.Argument(help="A file from `smartcal fit`.")]

Label = Annotated[str | None, _option("The column of true labels. Default: label, target or y.", "COL")]
Scores = Annotated[
    list[str] | None,
    _option(
        "The score columns: a,b,c or a pattern such as 'p_*'. Default: found by name.", "COLS", "--scores"
    ),
]
Weight = Annotated[str | None, _option("A column of row weights.", "COL")]
Group = Annotated[str | None, _option("A column of ids whose rows belong together, such as patients.", "COL")]
Positive = Annotated[str | None, _option("The class that a single score column is for.", "LABEL")]
Classes = Annotated[str | None, _option("The class of each score column, in order: a,b,c.", "LABELS")]
Logits = Annotated[bool, _option("The scores are logits, not probabilities.", None, "--logits")]
SkipIncomplete = Annotated[
    bool, _option("Leave out rows with an empty label or score.", None, "--skip-incomplete")
]
Sheet = Annotated[str | None, _option("The workbook's sheet, if several could be meant.", "NAME")]
Encoding = Annotated[str | None, _option("For text that is not Unicode or Windows-1252.", "NAME")]

Metric = Annotated[
    str, typer.Option(metavar="NAME", help="The loss to lower: log_loss, brier, ece, confidence_ece or mce.")
]
Classifier = Annotated[str | None, _option("What made the scores, such as random_forest: a hint.", "NAME")]
MetaModel = Annotated[str | None, _option("A file from `smartcal train`. Default: the shipped one.", "FILE")]
Seed = Annotated[int, typer.Option(min=0, help="Seeds the folds, the search and the bootstrap.")]
PerClass = Annotated[bool, _option("Add a reliability diagram for each class.", None, "--per-class")]
AsJson = Annotated[bool, _option("Print JSON.", None, "--json")]

"""Arguments and options of the commands that read a file of scores."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from smartcal.errors import InputError

if TYPE_CHECKING:
    from smartcal.files import FileOptions, ScoredRows

Command = Callable[..., None]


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
By = Annotated[
    list[str] | None, _option("Columns that mark segments, such as a region: a,b.", "COLS", "--by")
]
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

#: Each field of ``FileOptions``, with its flag and its default.
_FLAGS: dict[str, tuple[Any, Any]] = {
    "label": (Label, None),
    "scores": (Scores, None),
    "logits": (Logits, False),
    "positive": (Positive, None),
    "classes": (Classes, None),
    "weight": (Weight, None),
    "group": (Group, None),
    "by": (By, None),
    "skip_incomplete": (SkipIncomplete, False),
    "sheet": (Sheet, None),
    "encoding": (Encoding, None),
}
#: For scores that a calibrator already describes: without labels, and with them.
SCORE_FLAGS = ("scores", "skip_incomplete", "sheet", "encoding")
LATER_FLAGS = (*SCORE_FLAGS, "label")
FIRST_FLAGS = (*LATER_FLAGS, "logits", "positive", "classes")


def file_flags(*more: str, base: Sequence[str] = FIRST_FLAGS) -> Callable[[Command], Command]:
    """Give a command the flags that describe a file. It receives them as its argument ``options``."""
    flags = {name: flag for name, flag in _FLAGS.items() if name in (*base, *more)}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            from smartcal.files import FileOptions

            given = {name: arguments.pop(name) for name in flags}
            options = FileOptions(**{name: value for name, value in given.items() if value is not None})
            command(**arguments, options=options)

        own = [each for each in inspect.signature(command).parameters.values() if each.name != "options"]
        parameters = own + [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)
            for name, (annotation, default) in flags.items()
        ]
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def read_rows(file: Path, options: "FileOptions") -> "ScoredRows":
    """Read a file's labelled scores, and say how they were understood."""
    from smartcal.files import read_scored_rows

    rows = read_scored_rows(file, options)
    sys.stderr.write(f"{rows.description}\n")
    return rows


def check_outputs(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    """Fail before the work, not after it, and never overwrite an input."""
    used = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in used:
            raise InputError(f"{path} is already in use by this command. Write to another file.")
        if path.is_dir() or not path.resolve().parent.is_dir():
            raise InputError(f"Cannot write {path}: give the name of a file in a folder that exists.")
        used.add(path.resolve())

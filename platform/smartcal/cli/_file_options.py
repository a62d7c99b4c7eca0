"""Arguments and options of the commands that read a file of scores."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from smartcal.errors import InputError

if TYPE_CHECKING:
    from smartcal.files import FileOptions, ScoredRows

Command = Callable[..., None]


def option(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


File = Annotated[
    Path, typer.Argument(help="The file of scores: CSV, TSV, Parquet, Arrow, xlsx, JSON, .npz or .npy.")
]
CalibratorFile = Annotated[Path, typer.Argument(help="The calibrator file that `smartcal fit` wrote.")]

Label = Annotated[
    str | None,
    option(
        "The column of true labels, or one-hot columns: a,b,c. Default: label, target or y. A calibrator "
        "remembers the column that it was fitted on, and later commands look for that first.",
        "COL",
    ),
]
LabelsFrom = Annotated[
    list[Path] | None, option("A second file that holds the labels.", "FILE", "--labels-from", "--labels")
]
Id = Annotated[
    str | None,
    option(
        "The column that matches rows with those of --labels-from. Write FIRST=SECOND if the two "
        "files name it differently.",
        "COL",
        "--id",
    ),
]
IgnoreLabel = Annotated[
    list[str] | None,
    option(
        "Leave out rows with this label, such as -100. With --multi-label, ignore this value or tag.", "LABEL"
    ),
]
Predicted = Annotated[
    str | None,
    option("The column of predicted classes, if the score is the confidence in that class.", "COL"),
]
Time = Annotated[str | None, option("A column of each row's date or period.", "COL", "--time")]
Scores = Annotated[
    list[str] | None,
    option(
        "The score columns: a,b,c or a pattern such as 'p_*'. Default: found by name.", "COLS", "--scores"
    ),
]
Weight = Annotated[str | None, option("A column of relative weights.", "COL")]
Count = Annotated[
    str | None,
    option(
        "A column that says how many cases each row stands for. Give 1 to state that each row is one case.",
        "COL",
    ),
]
Events = Annotated[
    str | None,
    option(
        "A column that says how many of each row's --count cases had the event. It replaces --label.", "COL"
    ),
]
Blank = Annotated[
    Literal["no", "unknown"] | None,
    option("With several labels for each row: whether an empty cell means no, or unknown.", None, "--blank"),
]
MultiLabel = Annotated[bool, option("A row can have several labels, or none.", None, "--multi-label")]
WithoutSegments = Annotated[
    bool, option("Use the calibrator without its correction for each segment.", None, "--without-segments")
]
Group = Annotated[
    str | None,
    option(
        "A column of ids, such as the patient's. Rows with the same id are not treated as independent.", "COL"
    ),
]
By = Annotated[
    list[str] | None,
    option("Columns that divide the rows into segments, such as the region: a,b.", "COLS", "--by"),
]
Positive = Annotated[
    str | None,
    option(
        "The class of interest, such as fraud. A single score column, a base rate, costs and a "
        "cut-off all refer to it.",
        "LABEL",
    ),
]
Classes = Annotated[str | None, option("The class of each score column, in order: a,b,c.", "LABELS")]
Kind = Annotated[
    Literal["probabilities", "logits", "percentages", "log-probabilities", "ratings"] | None,
    option(
        "What the scores are. Ratings are any numbers, such as stars, that are higher when the class "
        "is more likely.",
        None,
        "--kind",
    ),
]
Logits = Annotated[bool, option("Short for --kind logits.", None, "--logits")]
Normalise = Annotated[
    bool,
    option(
        "Divide each row's scores by their sum, for probabilities that add up to less than 1.",
        None,
        "--normalise",
    ),
]
Combine = Annotated[
    list[str] | None,
    option(
        "Combine these score columns into one probability. A column may have its own kind: "
        "a,b,stars=ratings.",
        "COLS",
    ),
]
SkipIncomplete = Annotated[
    bool, option("Leave out rows with an empty label or score.", None, "--skip-incomplete")
]
Sheet = Annotated[str | None, option("The workbook's sheet, if several could be meant.", "NAME")]
Encoding = Annotated[str | None, option("The text's encoding, if it is not Unicode or Windows-1252.", "NAME")]

METRIC_HELP = "The loss to lower: log_loss, brier, ece, confidence_ece or mce."
Metric = Annotated[str, typer.Option(metavar="NAME", help=METRIC_HELP)]
BaseRate = Annotated[
    str | None,
    option(
        "How common the classes are where the model is used, as after downsampling: 0.02, fraud=2%, "
        "or one share for each class: 0.7,0.2,0.1.",
        "SHARES",
    ),
]
FittedBaseRate = Annotated[
    str | None,
    option(
        "How common the classes were in the rows that the calibrator was fitted on, if its file does "
        "not say.",
        "SHARES",
    ),
]
Classifier = Annotated[
    str | None,
    option(
        "The kind of model that made the scores, such as random_forest. It guides which calibrators "
        "are tried.",
        "NAME",
    ),
]
MetaModel = Annotated[
    str | None,
    option(
        "The model that recommends calibrators, from `smartcal train`. Default: the one that ships "
        "with SmartCal.",
        "FILE",
    ),
]
Seed = Annotated[int, typer.Option(min=0, help="Seeds the folds, the search and the bootstrap.")]
PerClass = Annotated[
    bool, option("Add a reliability diagram for each class to the HTML report.", None, "--per-class")
]
OnDoubt = Annotated[
    Literal["raise", "warn"],
    typer.Option(
        help="What to do if the rows look misread, as with reversed scores: stop (raise) or go on (warn)."
    ),
]
AsJson = Annotated[bool, option("Print the result as JSON.", None, "--json")]

#: Each field of ``FileOptions``, with its flag and its default.
_FLAGS: dict[str, tuple[Any, Any]] = {
    "label": (Label, None),
    "scores": (Scores, None),
    "combine": (Combine, None),
    "kind": (Kind, None),
    "logits": (Logits, False),
    "normalise": (Normalise, False),
    "positive": (Positive, None),
    "classes": (Classes, None),
    "predicted": (Predicted, None),
    "labels_from": (LabelsFrom, None),
    "id": (Id, None),
    "ignore_label": (IgnoreLabel, None),
    "weight": (Weight, None),
    "count": (Count, None),
    "events": (Events, None),
    "multi_label": (MultiLabel, False),
    "blank": (Blank, None),
    "group": (Group, None),
    "by": (By, None),
    "time": (Time, None),
    "skip_incomplete": (SkipIncomplete, False),
    "sheet": (Sheet, None),
    "encoding": (Encoding, None),
}
_ALONG = {"weight": ("count", "events"), "multi_label": ("blank",)}
#: For scores that a calibrator already describes: without labels, and with them.
SCORE_FLAGS = ("scores", "predicted", "skip_incomplete", "sheet", "encoding")
_LABEL_FLAGS = (*SCORE_FLAGS, "label", "labels_from", "id", "ignore_label", "positive", "classes")
LATER_FLAGS = (*_LABEL_FLAGS, "blank")
FIRST_FLAGS = (*_LABEL_FLAGS, "kind", "logits", "normalise")


def file_flags(*more: str, base: Sequence[str] = FIRST_FLAGS) -> Callable[[Command], Command]:
    """Give a command the flags that describe a file. It receives them as its argument ``options``."""
    names = (*base, *more, *(other for name in more for other in _ALONG.get(name, ())))
    flags = {name: flag for name, flag in _FLAGS.items() if name in names}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            from smartcal.files import FileOptions

            given = {name: arguments.pop(name) for name in flags}
            if len(label_files := given.pop("labels_from", None) or []) > 1:
                raise InputError(
                    "--labels-from takes one file, so put all the labels in one. The file of the last round "
                    "of `smartcal sample` already holds the earlier labels."
                )
            given["labels_from"] = next(iter(label_files), None)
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
    from smartcal import files

    return announce(files.read_rows(file, options))


def announce(rows: "ScoredRows", *, warn: bool = True) -> "ScoredRows":
    """Say how the rows were understood, and warn of any doubt about that."""
    from smartcal.doubts import warn_of_doubts

    sys.stderr.write(f"{rows.description}\n")
    warn_of_doubts(rows.findings if warn else ())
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

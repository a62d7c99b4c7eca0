"""``smartcal kb``."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from smartcal.cli import _file_options as file_options
from smartcal.cli import _sql
from smartcal.cli._options import KbOption, open_store
from smartcal.cli._progress import progress
from smartcal.errors import InputError

if TYPE_CHECKING:
    from smartcal.files import FileOptions
    from smartcal.inputs import Array, Sample

_LONGEST_NAME = 200
# The most rows, and the most scores, that are drawn from counts or from a large file.
_MOST_ROWS, _MOST_SCORES = 200_000, 2_000_000


def _warn(text: str) -> None:
    typer.echo(f"warning: {text}", err=True)


def upgrade(kb: KbOption = None) -> None:
    """Create the tables, or upgrade them to what this release needs.

    Stop all builds and services first. The upgrade is one transaction, so it changes everything or nothing.
    Queued jobs are converted, and keep their meaning. From the oldest schema it rewrites the table
    `standings`, which takes time and free disk space in proportion to that table.
    """
    with open_store(kb, create=True, upgrade=True) as store:
        typer.echo(f"{store.label} has schema {store.status()['schema']}.")


def status(kb: KbOption = None, as_json: file_options.AsJson = False) -> None:
    """Show where the knowledge base is and what it holds.

    An evaluation is "not applicable" if its calibrator does not suit the task. `kb seed`, `kb add` and builds
    count those among the evaluations that they add.
    """
    from smartcal.display import text_table

    with open_store(kb) as store:
        facts = store.status()
    rows = [[key.replace("_", " "), "none" if fact is None else str(fact)] for key, fact in facts.items()]
    text = text_table(rows)
    if facts["not_applicable"]:
        text += (
            '\n\nAn evaluation is "not applicable" if its calibrator does not suit the task.\n'
            "`kb seed` and `kb add` count those too, and results that a newer version has since replaced."
        )
    typer.echo(json.dumps(facts, indent=2) if as_json else text)


def list_(
    own: Annotated[bool, typer.Option("--own", help="Leave out the data sets that `kb seed` added.")] = False,
    as_json: file_options.AsJson = False,
    kb: KbOption = None,
) -> None:
    """List the data sets and count their tasks, your own first."""
    from smartcal.display import printable, text_table

    with open_store(kb) as store:
        listed = [each for each in store.datasets() if not own or each.own_tasks or not each.tasks]
    rows = [
        [printable(text, _LONGEST_NAME) for text in each[:3]]
        + ["" if n is None else f"{n:,}" for n in each[3:]]
        for each in listed
    ]
    header = ["data set", "family", "role", "rows", "classes", "classifiers", "tasks", "own tasks"]
    if as_json:
        typer.echo(json.dumps([each._asdict() for each in listed], indent=2))
    elif rows:
        typer.echo(text_table(rows, header, range(3, len(header))))
    else:
        typer.echo("There are none yet. `smartcal kb add` and `smartcal build` add data sets.")


def report(
    out: Annotated[Path, typer.Option(metavar="HTML", help="The page to write.")],
    metric: Annotated[
        str, typer.Option(metavar="NAME", help="The loss to rank by, such as brier, ece or set_size.")
    ] = "log_loss",
    kb: KbOption = None,
) -> None:
    """Write an overview of the knowledge base as one HTML page.

    The page shows the leaderboard, the best calibrators for each classifier and size, your own tasks, the
    builds and the failures. It holds no rows of your data.
    """
    from smartcal.cli._kb_report import describe
    from smartcal.report import write_page

    file_options.check_outputs([out], [])
    with open_store(kb) as store:
        if store.is_kept_in(out):
            raise InputError(f"{out} is the knowledge base itself. Name another file for --out.")
        blocks = describe(store, metric)
    write_page(out, "SmartCal knowledge base", blocks)
    typer.echo(f"Wrote {out}.")


def seed(kb: KbOption = None) -> None:
    """Load the results that ship with SmartCal."""
    _merge(None, kb)


def import_(
    file: Annotated[Path, typer.Argument(help="A snapshot from `kb export`.")], kb: KbOption = None
) -> None:
    """Merge a snapshot into the knowledge base.

    Results that are already there stay, unless they are failures. A damaged file adds nothing. An interrupted
    import carries on when it is run again.
    """
    _merge(file, kb)


def _merge(file: Path | None, kb: str | None) -> None:
    with open_store(kb, create=True, patient=True) as store:
        typer.echo(f"Loading into {store.label} ...", err=True)
        with progress("Checking the snapshot") as say:
            added = store.import_snapshot(file, say)
    typer.echo(f"Added {added:,} evaluations.")


def export(
    file: Annotated[Path, typer.Argument(help="The Parquet file to write.")],
    compact: Annotated[
        bool,
        typer.Option(
            "--compact",
            help="Leave out the rows' scores and labels, and keep only rounded results and meta-features.",
        ),
    ] = False,
    kb: KbOption = None,
) -> None:
    """Write the knowledge base to one Parquet file, called a snapshot.

    Without --compact, the file holds rows: each row's scores and label, for every task that was built, added
    or contributed here. Share it as you would those rows.
    """
    with open_store(kb) as store:
        with_rows = store.export_snapshot(file, compact=compact)
    typer.echo(f"Wrote {file} ({file.stat().st_size / 1e6:.1f} MB).")
    if with_rows:
        typer.echo(
            f"It holds rows: every row's scores and label, for {with_rows:,} of its tasks. Share it as you "
            "would those rows, or export with --compact, which holds none."
        )


@file_options.file_flags("group", "count", "events")
def add(
    file: file_options.File,
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="What to call the data set.")],
    classifier: Annotated[
        str, typer.Option(metavar="NAME", help="What made the scores, such as random_forest.")
    ] = "saved",
    family: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Give data sets that share rows the same family, so that validation keeps them together.",
        ),
    ] = None,
    role: Annotated[
        Literal["knowledge", "benchmark"],
        typer.Option(help="Meta-models learn from knowledge data sets, and never from benchmark ones."),
    ] = "knowledge",
    blend: Annotated[bool, typer.Option("--blend", help="Also score SmartCal's own blend.")] = False,
    ignore_doubts: Annotated[
        bool, typer.Option("--ignore-doubts", help="Add the rows even if they look misread.")
    ] = False,
    kb: KbOption = None,
    *,
    options: "FileOptions",
) -> None:
    """Try every calibrator on a table of scores and labels, and store the results as one task.

    Half of the rows fit the calibrators, and the other half test them. Each half needs 20 rows. Rows of one
    --group stay in the same half. From counts or a large file, up to 200,000 rows are drawn at random, or
    fewer with over ten classes. Adding the same rows again changes nothing. It needs no Ray.

    If the rows look misread, nothing is added. Labels that run against the scores are refused even if flags
    name every column.
    """
    from smartcal.records import role_change, scored_records
    from smartcal_kb import DatasetRecord, EvaluationRecord

    for flag, text in {"--name": name, "--classifier": classifier, "--family": family}.items():
        if text is not None and not (text.strip() and text.isprintable() and len(text) <= _LONGEST_NAME):
            raise InputError(f"{flag} needs 1 to {_LONGEST_NAME} printable characters.")
    sample, scores, kind = _read_trusted(file, options, ignore_doubts)
    described: dict[str, Any] = {"classifier": classifier, "family": family, "role": role}
    with open_store(kb, create=True, patient=True) as store:
        with progress("Scoring every calibrator"):
            dataset, *records = scored_records(
                name, sample, scores, kind, source=file.name, blend=blend, **described
            )
        assert isinstance(dataset, DatasetRecord)
        note = role_change(name, store.roles().get((name, dataset.content_hash)), role)
        added = store.write([dataset, *records])
    if note:
        _warn(note)
    for record in records:
        if isinstance(record, EvaluationRecord) and record.status == "failed":
            _warn(f"{record.setting.calibrator}: {record.error}")
    if added:
        typer.echo(f"Added {added:,} evaluations of {name}. `smartcal train` learns from them.")
    else:
        typer.echo(f"These rows of {name} are in the knowledge base already.")


def _read_trusted(file: Path, options: "FileOptions", ignore_doubts: bool) -> tuple["Sample", "Array", str]:
    """A file's rows, scores and kind. Others learn from them, so this refuses more than ``fit`` does."""
    import numpy as np

    from smartcal.doubts import doubts_about, warn_of_doubts
    from smartcal.files import read_rows
    from smartcal.records import contradictions

    rows = file_options.announce(read_rows(file, options, large="sample"), warn=False)
    sample, schema = rows.gated()
    doubts = list(rows.doubts)
    if not ignore_doubts and (
        doubts := doubts or contradictions(doubts_about(sample, schema, rows.scores, ()))
    ):
        doubt = doubts[0].for_commands()
        raise InputError(f"Nothing was added. {doubt} If the rows are right, pass --ignore-doubts.")
    warn_of_doubts(rows.findings)
    if rows.counts is not None or rows.weight is not None or rows.notes:
        sample = _plain_rows(sample)
    # A knowledge base holds probabilities or logits, which is what the gate makes of every other kind.
    kind = "logits" if schema.kind.from_logits else "probabilities"
    if rows.input_kind == kind and not schema.normalise:
        return sample, np.asarray(rows.scores)[sample.positions], kind
    return sample, sample.scores.log_proba if schema.kind.from_logits else sample.scores.proba, kind


def _plain_rows(sample: "Sample") -> "Sample":
    """Single rows of equal weight, in random order. A row's chance to be kept follows its weight."""
    import numpy as np

    rng, most = np.random.default_rng(0), min(_MOST_ROWS, _MOST_SCORES // sample.n_classes)
    chance = sample.row_weight / max(sample.row_weight.max(), sample.weight.sum() / most)
    drawn = sample.repeated(rng.binomial(sample.row_counts.astype(np.int64), chance))
    if len(drawn) < sample.n_rows:
        typer.echo(f"The task is a random draw of {len(drawn):,} rows.", err=True)
    return drawn.take(rng.permutation(len(drawn))).with_weight(np.ones(len(drawn)))


def remove(
    name: Annotated[str, typer.Argument(help="A data set, as in the views' column `dataset`.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    kb: KbOption = None,
) -> None:
    """Delete every version of a data set, with its tasks, predictions and results.

    A meta-model keeps what it learnt from the data set until it is trained again.
    """
    with open_store(kb, patient=True) as store:
        counts = store.count_dataset(name)
        held = ", ".join(f"{kind}: {counts[kind]:,}" for kind in ("versions", "tasks", "evaluations"))
        what = f"{name} ({held})"
        if counts["benchmarks"]:
            _warn(
                f"{name} is a benchmark. Once it is gone, meta-models may learn from its family and copies."
            )
        if not yes:
            typer.confirm(f"Remove {what} from {store.label}?", abort=True, err=True)
        store.remove_dataset(name)
        typer.echo(f"Removed {what}.")
        if store.meta_models.active_version() is not None:
            typer.echo("The active meta-model keeps what it learnt from it, until it is trained again.")


def prune(
    older_than: Annotated[
        int, typer.Option(metavar="DAYS", min=0, max=36500, help="How long ago a job must have ended.")
    ],
    kb: KbOption = None,
) -> None:
    """Delete the service's old jobs, with their calibrators and Optuna studies.

    Published calibrators stay.
    """
    with open_store(kb, patient=True) as store:
        removed = store.jobs.prune(datetime.now(UTC) - timedelta(days=older_than))
    typer.echo(f"Removed {removed:,} {'job' if removed == 1 else 'jobs'}.")


def register(app: typer.Typer) -> None:
    group = typer.Typer(
        help="Set up, browse, look after and move the knowledge base.",
        no_args_is_help=True,
        rich_markup_mode=None,
    )
    for command in (upgrade, seed, status, list_, report, add, remove, prune, export, import_):
        group.command(command.__name__.rstrip("_"))(command)
    app.add_typer(group, name="kb")
    app.command()(_sql.sql)

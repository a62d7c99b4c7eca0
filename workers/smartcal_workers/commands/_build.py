"""``smartcal build``."""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from smartcal.cli import KbOption
from smartcal.errors import SmartCalError

if TYPE_CHECKING:
    from smartcal_workers.build import Recipe

# These options list their values with commas.
_LISTS = ("only", "classifiers", "calibrators", "seeds", "variants", "calibration_sizes")


def _option(help_text: str, metavar: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help_text, metavar=metavar, show_default=False, **more)


def build(
    context: typer.Context,
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            help="sklearn:wine, openml:31, openml-suite:99, a table, a folder, or predictions (.npz).",
            metavar="[SOURCE]...",
        ),
    ] = None,
    recipe: Annotated[
        Path | None, _option("A TOML file of these options. Flags on the command line override it.", "FILE")
    ] = None,
    manifests: Annotated[
        list[Path] | None, _option("A list of data sets; may be repeated.", "CSV", "--manifest")
    ] = None,
    role: Annotated[
        str | None,
        _option(
            "knowledge or benchmark. It selects a manifest's data sets, and is the role of each SOURCE.",
            "ROLE",
            "--role",
        ),
    ] = None,
    target: Annotated[str | None, _option("The label column. Default: target.", "COL")] = None,
    skip_incomplete: Annotated[
        bool, typer.Option("--skip-incomplete", help="Leave out rows without a label.")
    ] = False,
    only: Annotated[
        str | None, _option("Only data sets with these names; * matches anything.", "A,B")
    ] = None,
    limit: Annotated[int | None, _option("Only the first N data sets.", "N")] = None,
    classifiers: Annotated[
        str | None, _option("The classifiers to train. Default: a set that suits each data set.", "A,B")
    ] = None,
    calibrators: Annotated[str | None, _option("The calibrators to score. Default: all.", "A,B")] = None,
    blend: Annotated[
        bool, typer.Option("--blend", help="Also score SmartCal's own blend on each task's test rows.")
    ] = False,
    seeds: Annotated[
        str | None, _option("Split each data set once for each of these seeds. Default: 0.", "0,1")
    ] = None,
    variants: Annotated[str | None, _option("Perturbations, such as clean,typo:0.2,blur:5.", "A,B")] = None,
    small_calibration: Annotated[
        bool | None,
        typer.Option(help="Also run each task with fewer calibration rows.", show_default=False),
    ] = None,
    calibration_sizes: Annotated[
        str | None, _option("Also run each task with each of these numbers of calibration rows.", "50,200")
    ] = None,
    max_rows: Annotated[int | None, _option("Sample larger data sets down to N rows.", "N")] = None,
    image_size: Annotated[
        int | None, _option("The size of the images that image models are given. Default: 224.", "PIXELS")
    ] = None,
    next_token: Annotated[
        int | None, _option("Predict a text set's next token, among its N commonest.", "N")
    ] = None,
    language_model: Annotated[str | None, _option("For --next-token. Default: distilgpt2.", "MODEL")] = None,
    folds: Annotated[int | None, _option("Folds of the calibration rows. Default: 3.", "N")] = None,
    time_limit: Annotated[
        float | None, _option("The time allowed for scoring one calibrator setting. Default: 300.", "SECONDS")
    ] = None,
    training_time_limit: Annotated[
        float | None, _option("The time allowed for training one classifier. Default: 3600.", "SECONDS")
    ] = None,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Run the work that failed in earlier builds again.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, and change nothing.")] = False,
    address: Annotated[
        str | None,
        _option(
            "The Ray cluster to run on. Default: start Ray on this machine.",
            "HOST:PORT",
            envvar="RAY_ADDRESS",
        ),
    ] = None,
    cpus: Annotated[
        int | None, _option("How many cores to use, without --address. Default: all.", "N", min=1)
    ] = None,
    writers: Annotated[
        int | None,
        _option("The most Ray tasks that write to PostgreSQL. Default: 16, above 8 CPUs.", "N", min=0),
    ] = None,
    kb: KbOption = None,
) -> None:
    """Train classifiers, try every calibrator on their scores, and store the results.

    Only what the knowledge base lacks is computed. A data set, classifier or calibrator that fails becomes a
    row in the view `failures`, and the build goes on.

    The exit status is 0 if at least one evaluation is done, now or earlier. It is 2 if none is, or if the
    input is bad. It is 130 after Ctrl-C, and 143 after SIGTERM.

    --kb, --address, --cpus and --writers say where a build runs, and cannot be set in a recipe.
    """
    from smartcal_workers.build import Recipe, read_recipe, run_build

    # Only what is on the command line replaces a recipe's value.
    given = {
        name: _items(value) if name in _LISTS else value
        for name, value in context.params.items()
        if name in Recipe.model_fields and context.get_parameter_source(name).name == "COMMANDLINE"  # type: ignore[union-attr]
    }
    chosen = read_recipe(recipe, **given) if recipe else Recipe(**given)
    if dry_run:
        _print_plan(chosen, kb)
        return
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(number))
    try:
        summary = run_build(chosen, kb, address=address, cpus=cpus, writers=writers, show_progress=True)
    except (KeyboardInterrupt, SystemExit) as stop:
        typer.echo("Stopped. Finished work is saved, and the same command carries on from there.", err=True)
        raise typer.Exit(
            128 + (signal.SIGINT if isinstance(stop, KeyboardInterrupt) else signal.SIGTERM)
        ) from None
    if not summary.evaluations + summary.done_before:
        problem = (
            summary.first_problem or "All of it failed in an earlier build; --retry-failed runs it again."
        )
        raise SmartCalError(f"Nothing could be built. {problem}")
    typer.echo(f"Built in {summary.seconds:,.0f} s: {summary}.")
    if summary.failures or summary.failed_before:
        typer.echo('See `smartcal sql "SELECT * FROM failures"`; --retry-failed runs those again.', err=True)


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _print_plan(recipe: "Recipe", kb: str | None) -> None:
    from smartcal.display import text_table
    from smartcal_workers.build import plan_build

    rows, totals = [], [0] * 5
    for plan in plan_build(recipe, kb):
        for note in plan.notes:
            typer.echo(f"warning: {note}", err=True)
        if plan.dataset is None:
            typer.echo(f"warning: {plan.source.name} cannot be read: {plan.error}", err=True)
            continue
        to_train = sum(
            len(keys) for job, stored in plan.train_jobs(recipe) if not stored for keys in job.runs
        )
        counts = [len(plan.tasks), to_train, plan.n_missing, plan.done, plan.failed]
        totals = [total + count for total, count in zip(totals, counts, strict=True)]
        dataset = plan.dataset
        rows.append([dataset.name, dataset.modality, len(dataset.y), len(dataset.classes), *counts])
    header = ["data set", "kind", "rows", "classes", "tasks", "to train", "to evaluate", "done", "failed"]
    rows.append(["total", "", "", "", *totals])
    typer.echo(text_table([list(map(str, row)) for row in rows], header, right=range(2, len(header))))
    if not totals[0]:
        raise SmartCalError(
            "Nothing could be built: no data set can be read and has a classifier that suits it."
        )

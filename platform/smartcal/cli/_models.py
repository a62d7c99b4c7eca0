"""``smartcal train`` and ``smartcal models``: versions of the meta-model, and of published calibrators."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from smartcal.cli._file_options import CalibratorFile, check_outputs
from smartcal.cli._options import KbOption, open_store
from smartcal.cli._progress import progress
from smartcal.errors import InputError
from smartcal.serialisation import atomic_write

Version = Annotated[
    int, typer.Argument(min=0, metavar="VERSION", help="The version's number, from `smartcal models list`.")
]
Name = Annotated[
    str | None,
    typer.Option(
        "--name",
        metavar="NAME",
        help="Work on the published calibrator with this name, and not on the meta-model.",
    ),
]
_EXPLANATION = """\
It was tested on families of data sets that were left out of its training. The test compares trying only its
top three recommendations with trying every calibrator and setting. "As good" is the share of tasks on which
the three came within 1% (or 0.005) of trying everything. "Extra loss", also called regret, is how much higher
their loss was on average. Below zero, the three did better. Each family counts equally."""


def list_versions(name: Name = None, kb: KbOption = None) -> None:
    """List the versions, and mark the active one.

    A meta-model's regret is the extra loss from trying only its top three recommendations, averaged over log
    loss and Brier score on data sets that it was not trained on. Lower is better, and 0.01 is about 1%.
    """
    from smartcal.display import text_table
    from smartcal.service.models import list_meta_models

    with open_store(kb) as store:
        if name is None:
            rows = [(info, info.validation.get("regret")) for info in list_meta_models(store)]
        else:
            rows = [(info, info.job) for info in store.published.versions(name)]  # type: ignore[misc]
        names = store.published.versions() if name is None else []
    cells = [
        [
            str(info.version),
            "yes" if info.active else "",
            "shipped" if info.created_at is None else f"{info.created_at:%Y-%m-%d %H:%M}",
            "-" if detail is None else str(detail),
        ]
        for info, detail in rows
    ]
    typer.echo(text_table(cells, ["version", "active", "created (UTC)", "job" if name else "regret"], [0]))
    if name is None:
        typer.echo("Regret is the extra loss from trying only three recommendations. Lower is better.")
    if names:
        listed = ", ".join(f"{info.name}@{info.version}" for info in names)
        typer.echo(f"Published calibrators, which --name chooses: {listed}")


def activate(version: Version, name: Name = None, kb: KbOption = None) -> None:
    """Roll back, or forward, to a version. Running services follow within about a second."""
    from smartcal.service.models import activate_meta_model

    with open_store(kb) as store:
        if name is None:
            activate_meta_model(store, version)
        else:
            store.published.activate(name, version)
    typer.echo(f"Version {version} of {name or 'the meta-model'} is active.")


def publish(
    file: CalibratorFile,
    name: Annotated[
        str,
        typer.Option(
            "--name",
            metavar="NAME",
            help="The name by which the service's callers will ask for the calibrator.",
        ),
    ],
    kb: KbOption = None,
) -> None:
    """Publish a calibrator file under a name, as that name's new active version.

    It is refused if it reads scores differently from the active version, for example as logits in place of
    probabilities. Publish that one under another name.
    """
    from smartcal.calibration import read_calibration
    from smartcal.service import check_name
    from smartcal.service.models import publish_calibrator

    check_name(name)
    schema = read_calibration(file).schema
    with open_store(kb, create=True) as store:
        version = publish_calibrator(store, name, file.read_text(encoding="utf-8-sig")).version
    typer.echo(f"Published {file} as {name}@{version}, which is now the active version.")
    if not schema.scores and schema.input_kind != "probabilities":
        typer.echo(f"Callers must send it {schema.input_kind}, as at the fit, and not probabilities.")


def download(
    version: Version,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")],
    name: Name = None,
    kb: KbOption = None,
) -> None:
    """Write a version to a file, for SmartCal(meta_model=FILE) or, with --name, smartcal.load."""
    from smartcal.service.models import open_meta_model

    with open_store(kb) as store:
        if name is None:
            open_meta_model(store, version).save(out)
        else:
            text = store.published.document(name, version)
            with atomic_write(out) as temporary:
                temporary.write_text(text, encoding="utf-8")
    typer.echo(f"Wrote {out}.")


def train(
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the model to this file.")
    ] = None,
    kind: Annotated[
        str, typer.Option(help="regret is SmartCal's own kind of model, and paper is the SmartCal paper's.")
    ] = "regret",
    validate: Annotated[
        bool,
        typer.Option(
            help="Test the model on families of data sets that it was not trained on. This takes most of the "
            "time."
        ),
    ] = True,
    prior_steps: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="N", help="Training steps for each network of the prior; 0 keeps the shipped ones."
        ),
    ] = None,
    kb: KbOption = None,
) -> None:
    """Train a meta-model on the knowledge base, and keep it there as a new version.

    A meta-model recommends calibrators. It learns from every task, except those of a family that contains a
    benchmark. All tasks that did not come from `smartcal kb seed` are your own. Together they weigh a quarter
    as much as the shipped tasks, but each weighs between 1 and 20 times as much as a shipped one. The model
    is tested by cross-validation over five folds of families.

    It also keeps the calibrations of your own tasks as past maps, from which later fits can borrow. It does
    so if they lower the log loss by 0.5% on a task that was left out and given only 50 labels.

    With stored predictions from 30 families or more, and the torch extra, it retrains the two networks of the
    prior. That takes minutes, and uses a GPU if there is one. Each network replaces the shipped one, unless
    it does worse on a fifth of the families that was left out.
    """
    from smartcal.display import counted
    from smartcal.meta import train_meta_model
    from smartcal.meta.prior import DEFAULT_STEPS

    check_outputs([out], [])
    with open_store(kb) as store:
        if out is not None and store.is_kept_in(out):
            raise InputError(f"{out} is the knowledge base itself. Name another file for --out.")
        typer.echo(f"Training on {store.label} ...", err=True)
        with progress("Reading the results") as say:
            trained = train_meta_model(
                store.training_tables(),
                kind,
                validate=validate,
                predictions=store.training_predictions,
                prior_steps=DEFAULT_STEPS if prior_steps is None else prior_steps,
                say=say,
            )
        if out is not None:
            trained.model.save(out)
        version = store.meta_models.add(trained.model.to_document(), trained.validation, activate=False)
    source = trained.model.content["trained_on"]
    learnt = f"{counted(source['tasks'], 'task')} of {counted(source['datasets'], 'data set')}"
    uses = [
        f"Version {version} is not active yet. `smartcal models activate {version}` makes the service use it."
    ]
    if out is not None:
        uses.append(f"Wrote {out}; use it as SmartCal(meta_model={str(out)!r}).")
    parts = [
        f"Meta-model version {version} ({kind}) has learnt from {learnt}.",
        *(_validation_parts(trained.validation) if validate else ()),
        "\n".join(_prior_lines(trained.validation["prior"])),
        "\n".join(uses),
    ]
    typer.echo("\n\n".join(parts))


def _validation_parts(validation: dict[str, Any]) -> Iterator[str]:
    if not (table := _score_table(validation)):
        yield "It could not be tested. That needs two families of data sets, so that one can be left out."
        return
    yield _EXPLANATION
    yield table
    if table := _score_table(validation.get("own_tasks", {})):
        yield f"The same, on your own tasks alone:\n{table}"


def _score_table(scores: dict[str, Any]) -> str:
    from smartcal.display import text_table
    from smartcal.meta import OBJECTIVES

    rows = [
        [name, f"{row['tasks']:,}", f"{row['top3_near']:.0%}", f"{math.expm1(row['top3_regret']):+z.1%}"]
        for name in OBJECTIVES
        if (row := scores.get(name))
    ]
    return text_table(rows, ["loss", "tasks", "as good", "extra loss"], [1, 2, 3]) if rows else ""


def _prior_lines(report: dict[str, Any]) -> list[str]:
    from smartcal.display import counted
    from smartcal.meta.prior import VALIDATION_ROWS

    lines = [report["note"]] if "note" in report else []
    for name, found in report["networks"].items():
        outcome = "retrained" if found["used"] else "the shipped one was kept"
        if (ratio := found["loss_ratio"]) is not None:
            change = f"{abs(ratio - 1):.1%} {'lower' if ratio <= 1 else 'higher'}"
            outcome += f"; on unseen families a retrained one's loss is {change} than the shipped one's"
        lines.append(f"Prior for {name.replace('_', ' ')}: {outcome}.")
    for n_classes, found in report["past"].items():
        lines.append(
            f"The prior remembers {found['tasks']} of your tasks with {n_classes} classes. On a task left "
            f"out, with {VALIDATION_ROWS} labels, that lowers the log loss by {1 - found['loss_ratio']:.1%}."
        )
    own = counted(report["tasks"], "task")
    kept = f"The shipped prior was kept, because nothing was learnt from your {own} that improves it."
    return [
        "The prior is what the calibrator `learned` expects before it sees your labels.",
        *(lines or [kept]),
    ]


def register(app: typer.Typer) -> None:
    app.command()(train)
    models = typer.Typer(
        help="List, activate and download meta-models, and publish calibrators.", no_args_is_help=True
    )
    models.command("list")(list_versions)
    models.command()(publish)
    models.command()(activate)
    models.command()(download)
    app.add_typer(models, name="models")

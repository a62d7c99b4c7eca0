"""``smartcal train`` and ``smartcal models``: versions of the meta-model, and of published calibrators."""

from pathlib import Path
from typing import Annotated, Any

import typer

from smartcal.cli._options import KbOption, open_store
from smartcal.serialisation import atomic_write

Version = Annotated[int, typer.Argument(min=0, metavar="VERSION", help="As `smartcal models list` shows it.")]
Name = Annotated[
    str | None,
    typer.Option("--name", metavar="NAME", help="A published calibrator, in place of the meta-model."),
]


def list_versions(name: Name = None, kb: KbOption = None) -> None:
    """List the versions, and mark the active one."""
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
    kind: Annotated[str, typer.Option(help="regret (the default) or paper (one-vs-all).")] = "regret",
    validate: Annotated[
        bool, typer.Option(help="Cross-validate by family, which takes most of the time.")
    ] = True,
    prior_steps: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="N", help="Training steps for each network of the prior; 0 keeps the shipped ones."
        ),
    ] = None,
    kb: KbOption = None,
) -> None:
    """Train a meta-model on the knowledge base, and keep it there as a new version."""
    from smartcal.meta import train_meta_model
    from smartcal.meta.prior import DEFAULT_STEPS

    with open_store(kb) as store:
        typer.echo(f"Training on {store.label} ...", err=True)
        trained = train_meta_model(
            store.training_tables(),
            kind,
            validate=validate,
            predictions=store.training_predictions,
            prior_steps=DEFAULT_STEPS if prior_steps is None else prior_steps,
        )
        if out is not None:
            trained.model.save(out)
        version = store.meta_models.add(trained.model.to_document(), trained.validation, activate=False)
    source = trained.model.content["trained_on"]
    typer.echo(
        f"Meta-model version {version} ({kind}): {source['tasks']} tasks of {source['datasets']} data sets."
    )
    _print_scores(
        "On unseen families, the best of its top 3 against the best of the whole grid:", trained.validation
    )
    _print_scores("The same, on your own tasks alone:", trained.validation.get("own_tasks", {}))
    for line in _prior_lines(trained.validation["prior"]):
        typer.echo(line)
    if out is not None:
        typer.echo(f"Wrote {out}; use it as SmartCal(meta_model={str(out)!r}).")


def _print_scores(title: str, scores: dict[str, Any]) -> None:
    from smartcal.display import text_table
    from smartcal.meta import OBJECTIVES

    rows = [
        [name, str(row["tasks"]), f"{row['top3_near']:.1%}", f"{row['top3_regret']:+.4f}"]
        for name in OBJECTIVES
        if (row := scores.get(name))
    ]
    if rows:
        typer.echo(f"{title}\n{text_table(rows, ['objective', 'tasks', 'within 1%', 'regret'], [1, 2, 3])}")


def _prior_lines(report: dict[str, Any]) -> list[str]:
    from smartcal.meta.prior import VALIDATION_ROWS

    lines = [report["note"]] if "note" in report else []
    for name, found in report["networks"].items():
        outcome = "retrained" if found["used"] else "the shipped one was kept"
        if (ratio := found["loss_ratio"]) is not None:
            outcome += f"; on unseen families a retrained one has {ratio:.3f} times the shipped one's loss"
        lines.append(f"Prior for {name.replace('_', ' ')}: {outcome}.")
    for n_classes, found in report["past"].items():
        lines.append(
            f"The prior remembers {found['tasks']} of your tasks with {n_classes} classes. On a task left "
            f"out, with {VALIDATION_ROWS} labels, that lowers the log loss by {1 - found['loss_ratio']:.1%}."
        )
    return lines or [f"The shipped prior was kept ({report['tasks']} tasks have stored predictions)."]


def register(app: typer.Typer) -> None:
    app.command()(train)
    models = typer.Typer(
        help="List, activate and download meta-models and published calibrators.", no_args_is_help=True
    )
    models.command("list")(list_versions)
    models.command()(activate)
    models.command()(download)
    app.add_typer(models, name="models")

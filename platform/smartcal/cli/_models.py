"""``smartcal models``: the versions of the meta-model, and of calibrators published under a name."""

from pathlib import Path
from typing import Annotated

import typer

from smartcal.cli._options import KbOption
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
    from smartcal_kb import Store

    with Store(kb, create=False) as store:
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
    from smartcal_kb import Store

    with Store(kb, create=False) as store:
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
    from smartcal_kb import Store

    with Store(kb, create=False) as store:
        if name is None:
            open_meta_model(store, version).save(out)
        else:
            text = store.published.document(name, version)
            with atomic_write(out) as temporary:
                temporary.write_text(text, encoding="utf-8")
    typer.echo(f"Wrote {out}.")


def register(app: typer.Typer) -> None:
    models = typer.Typer(
        help="List, activate and download meta-models and published calibrators.", no_args_is_help=True
    )
    models.command("list")(list_versions)
    models.command()(activate)
    models.command()(download)
    app.add_typer(models, name="models")

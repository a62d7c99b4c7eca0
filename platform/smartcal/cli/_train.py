"""``smartcal train``."""

from pathlib import Path
from typing import Annotated

import typer

from smartcal.cli._options import KbOption


def train(
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the model to this file.")
    ] = None,
    kind: Annotated[str, typer.Option(help="regret (the default) or paper (one-vs-all).")] = "regret",
    validate: Annotated[
        bool, typer.Option(help="Cross-validate by family, which takes most of the time.")
    ] = True,
    kb: KbOption = None,
) -> None:
    """Train a meta-model on the knowledge base, and keep it there as a new version."""
    from smartcal.meta import OBJECTIVES, train_meta_model
    from smartcal_kb import Store

    with Store(kb, create=False) as store:
        typer.echo(f"Training on {store.label} ...", err=True)
        trained = train_meta_model(store.training_tables(), kind, validate=validate)
        if out is not None:
            trained.model.save(out)
        version = store.meta_models.add(trained.model.to_document(), trained.validation, activate=False)
    source = trained.model.content["trained_on"]
    typer.echo(
        f"Meta-model version {version} ({kind}): {source['tasks']} tasks of {source['datasets']} data sets."
    )
    scored = [name for name in OBJECTIVES if name in trained.validation]
    if scored:
        typer.echo("On unseen families, the best of its top 3 against the best of the whole grid:")
        typer.echo(f"{'objective':<16}{'tasks':>7}{'within 1%':>11}{'regret':>9}")
    for name in scored:
        row = trained.validation[name]
        typer.echo(f"{name:<16}{row['tasks']:>7}{row['top3_near']:>11.1%}{row['top3_regret']:>+9.4f}")
    if out is not None:
        typer.echo(f"Wrote {out}; use it as SmartCal(meta_model={str(out)!r}).")


def register(app: typer.Typer) -> None:
    app.command()(train)

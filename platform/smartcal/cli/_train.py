"""``smartcal train``."""

from pathlib import Path
from typing import Annotated, Any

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
    from smartcal_kb import Store

    with Store(kb, create=False) as store:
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

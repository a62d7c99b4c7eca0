"""``smartcal evaluate``."""

from pathlib import Path
from typing import Annotated

import typer

from smartcal.cli import KbOption


def evaluate(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the tables and pictures go.")] = Path(
        "evaluation"
    ),
    meta_model: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="The model to judge. Default: one trained on --kb."),
    ] = None,
    end_to_end: Annotated[
        bool, typer.Option(help="Run SmartCal and the baselines on stored predictions.")
    ] = True,
    cpus: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="How many cores to use. Default: all.")
    ] = None,
    kb: KbOption = None,
) -> None:
    """Reproduce the SmartCal paper's evaluation, with more baselines, from a knowledge base."""
    from smartcal_workers.evaluation import run_evaluation

    report = run_evaluation(
        kb,
        out,
        meta_model=meta_model,
        end_to_end=end_to_end,
        cpus=cpus,
        say=lambda t: typer.echo(t, err=True),
    )
    typer.echo(report.read_text(encoding="utf-8"))
    typer.echo(f"Wrote {report} and its pictures.", err=True)

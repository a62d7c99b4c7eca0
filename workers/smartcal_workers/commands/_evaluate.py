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
    """Repeat the SmartCal paper's evaluation on a knowledge base, with more baselines.

    It writes evaluation.md and its pictures. The meta-model learns from the knowledge tasks, and is tested on
    the benchmark tasks. If there are none, it is tested on a fifth of the families.

    The end-to-end table needs stored predictions, which the shipped tasks lack. It takes about one processor
    second for each task, and resumes if it is stopped. The package probmetrics takes part if it is installed.
    """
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

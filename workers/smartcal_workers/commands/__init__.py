"""The commands that the workers add to ``smartcal``."""

import typer

from smartcal_workers.commands import _build, _demo, _evaluate


def register(app: typer.Typer) -> None:
    """Add the workers' commands; called through the ``smartcal.commands`` entry point."""
    for command in (_demo.demo, _build.build, _evaluate.evaluate):
        app.command()(command)

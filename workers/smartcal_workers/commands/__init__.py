"""The commands that the workers add to ``smartcal``."""

import typer

from smartcal_workers.commands import _build


def register(app: typer.Typer) -> None:
    """Add the workers' commands; called through the ``smartcal.commands`` entry point."""
    _build.register(app)

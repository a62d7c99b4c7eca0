"""The commands that the workers add to ``smartcal``."""

import typer


def register(app: typer.Typer) -> None:
    """Add the workers' commands; called through the ``smartcal.commands`` entry point."""

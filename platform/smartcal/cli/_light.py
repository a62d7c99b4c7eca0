"""Stands in for the commands that the light install lacks."""

from collections.abc import Callable

import typer

from smartcal.errors import needs_full_install

FULL_COMMANDS = ("kb", "sql", "train", "models", "serve", "demo", "build", "evaluate")


def _refusal(name: str) -> Callable[[], None]:
    def refuse() -> None:
        raise needs_full_install(f"`smartcal {name}`")

    return refuse


def register(app: typer.Typer) -> None:
    takes_anything = {"allow_extra_args": True, "ignore_unknown_options": True}
    for name in FULL_COMMANDS:
        app.command(
            name, help="Needs the full install.", add_help_option=False, context_settings=takes_anything
        )(_refusal(name))

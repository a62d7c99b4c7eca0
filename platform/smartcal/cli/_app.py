"""Assembles the commands, and turns errors and warnings into one-line messages."""

import io
import sys
import warnings
from importlib.metadata import entry_points
from typing import Any

import typer

from smartcal.cli import _calibrate, _kb, _serve, _train
from smartcal.errors import SmartCalError
from smartcal_kb.errors import KnowledgeBaseError


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Pick, tune and prove a probability calibrator.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    _calibrate.register(app)
    _kb.register(app)
    _train.register(app)
    _serve.register(app)
    for entry_point in entry_points(group="smartcal.commands"):
        entry_point.load()(app)
    return app


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    # Not typer.echo, which would write past a progress display that has taken over the stream.
    sys.stderr.write(f"warning: {message}\n")


def main() -> None:
    warnings.showwarning = _show_warning
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output on Windows has a code page, which a class's name may not fit.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app()()
    except (SmartCalError, KnowledgeBaseError) as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(2)

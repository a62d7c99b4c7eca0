"""Assembles the commands, and turns errors and warnings into one-line messages."""

import errno
import io
import os
import re
import sys
import warnings
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Annotated, Any, NoReturn

import typer

from smartcal.cli import (
    _apply,
    _check,
    _counts,
    _export,
    _fit,
    _kb,
    _models,
    _rate,
    _recommend,
    _report,
    _serve,
)
from smartcal.cli._flags import with_flags
from smartcal.cli._help import GroupedCommands, group_help
from smartcal.errors import SmartCalError, needs_full_install
from smartcal.version import VERSION

FULL_INSTALL = find_spec("smartcal_kb") is not None
_FULL_COMMANDS = ("kb", "sql", "train", "models", "serve", "demo", "build", "evaluate")
_OUT_OF_MEMORY = (
    "Memory ran out. Allow the command more, or give it fewer rows or columns. CSV, JSON Lines and Parquet "
    "need the least, since they are read piece by piece."
)
_EXPLAINED: tuple[type[Exception], ...] = (SmartCalError,)
if FULL_INSTALL:
    from smartcal_kb import redact
    from smartcal_kb.errors import KnowledgeBaseError

    _EXPLAINED += (KnowledgeBaseError,)


def _without_passwords(text: str) -> str:
    """No command of the light install takes a password."""
    return redact(text) if FULL_INSTALL else text


class _Commands(GroupedCommands):
    """A usage error quotes the misplaced argument, which may be a URL with a password."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            if isinstance(message := getattr(error, "message", None), str):
                vars(error)["message"] = _without_passwords(message)
            raise


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"smartcal {VERSION}")
        raise typer.Exit


def _root(
    _: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Turn a classifier's scores into calibrated probabilities, which match how often the outcome happens.

    Start with `smartcal check FILE`, where FILE has a column of scores and a column of true labels.
    `smartcal COMMAND --help` explains a command.
    """


def _refuse(context: typer.Context) -> None:
    """Needs the full install."""
    raise needs_full_install(f"`smartcal {context.info_name}`")


def build_app() -> typer.Typer:
    app = typer.Typer(
        cls=_Commands,
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for module in (_check, _recommend, _fit, _apply, _report, _rate, _export, _counts):
        module.register(app)
    if not FULL_INSTALL:
        takes_anything = {"allow_extra_args": True, "ignore_unknown_options": True}
        for name in _FULL_COMMANDS:
            app.command(name, add_help_option=False, context_settings=takes_anything)(_refuse)
        return group_help(app)
    for module in (_kb, _models, _serve):
        module.register(app)
    for entry_point in entry_points(group="smartcal.commands"):
        entry_point.load()(app)
    return group_help(app)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    # Not typer.echo, which would write past a progress display that has taken over the stream.
    sys.stderr.write(f"warning: {with_flags(str(message), sys.argv[1:])}\n")


def _fail(message: str) -> NoReturn:
    typer.echo(f"error: {message}", err=True)
    sys.exit(2)


def main() -> None:
    warnings.showwarning = _show_warning
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output on Windows has a code page, which a class's name may not fit.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app()()
    except _EXPLAINED as error:
        _fail(with_flags(str(error), sys.argv[1:]))
    except MemoryError:
        _fail(_OUT_OF_MEMORY)
    except OSError as error:
        if error.errno == errno.ENOMEM:
            _fail(_OUT_OF_MEMORY)
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        # Python would fail again at exit, when it flushes what is left.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        _fail(f"Cannot write {error.filename or 'the output'}: {error.strerror}.")
    except UnicodeEncodeError:
        # Python passes on an argument's undecodable bytes as these surrogates.
        if not (garbled := [text for text in sys.argv[1:] if re.search("[\udc80-\udcff]", text)]):
            raise
        shown = _without_passwords(ascii(garbled[0]))
        _fail(f"The argument {shown} is not UTF-8. Retype it, or rename the file.")

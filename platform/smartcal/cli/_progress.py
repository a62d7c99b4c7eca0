"""Tells on standard error what a long command is doing."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer

_SECONDS_BETWEEN_LINES = 5.0


@contextmanager
def progress(first: str) -> Iterator[Callable[[str], None]]:
    """Yield a function that takes the current step: a spinner in a terminal, an occasional line in a log."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status(Text(first)) as status:
            yield lambda step: status.update(Text(step))
        return
    last = time.monotonic()

    def log(step: str) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            typer.echo(step, err=True)
            last = time.monotonic()

    yield log

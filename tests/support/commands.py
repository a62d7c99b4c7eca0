"""Runs the ``smartcal`` command in this process, through its real entry point."""

import sys
import warnings
from dataclasses import dataclass

import pytest

from smartcal.cli import main


@dataclass
class Result:
    code: int
    out: str
    err: str


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["smartcal", *map(str, arguments)])
        with warnings.catch_warnings(), pytest.raises(SystemExit) as stop:
            warnings.simplefilter("always")
            main()
        result = Result(stop.value.code, *capsys.readouterr())
        assert result.code == code, result.err
        return result

    return run

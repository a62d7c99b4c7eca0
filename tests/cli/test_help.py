"""``--help`` lists every command and flag once, under a heading."""

import re

import pytest
import typer

from smartcal.cli._app import build_app
from smartcal.cli._help import MOST_UNGROUPED, OTHER

ROOT = typer.main.get_command(build_app())


def below(command, path=()):
    for name, each in getattr(command, "commands", {}).items():
        yield (*path, name), each
        yield from below(each, (*path, name))


COMMANDS = dict(below(ROOT))


def sections(text):
    """Each heading, with the first word of each of its entries."""
    parts = re.findall(r"^(\S.*):\n((?:  .*\n)+)", text, re.MULTILINE)
    return {heading: re.findall(r"^  ([^\s,]+)", body, re.MULTILINE) for heading, body in parts}


def test_every_command_has_a_group_and_a_whole_summary(command):
    text = command("--help").out
    found = sections(text)
    assert OTHER not in found, "give these a heading in cli/_help.py"
    assert found.pop("Options") == ["--version", "--help"]
    assert sorted(name for names in found.values() for name in names) == sorted(ROOT.commands)
    assert next(iter(found.values()))[:2] == ["check", "fit"] and "...\n\n" not in text.split("Options:")[1]


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_every_flag_of_a_long_command_has_a_group(command, path):
    flags = [p.opts[0] for p in COMMANDS[path].params if p.param_type_name == "option" and not p.hidden]
    found = sections(command(*path, "--help").out)
    assert OTHER not in found, f"give {found[OTHER]} a heading in cli/_help.py"
    listed = [name for names in found.values() for name in names if name.startswith("--")]
    assert sorted(set(listed) - {"--help"}) == sorted(flags) and len(set(listed)) == len(listed)
    assert ("Options" in found) == (len(flags) <= MOST_UNGROUPED)


def test_a_flag_that_two_commands_use_differently_has_each_one_s_heading(command):
    fit, build = (sections(command(name, "--help").out) for name in ("fit", "build"))
    assert "--time-limit" in fit["Choosing the calibrator"] and "--time-limit" in build["Calibrators"]

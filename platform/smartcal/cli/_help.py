"""The headings under which ``--help`` lists the commands, and the flags of each long command."""

from collections.abc import Mapping
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

#: A command with more flags than this has them grouped.
MOST_UNGROUPED = 8
#: The heading of whatever the tables below leave out.
OTHER = "Other"

_COMMANDS = {
    "Check and calibrate a model": "check fit recommend",
    "Use a calibrator": "apply export report",
    "Work with few labels, or with a warehouse table": "rate sample counts",
    "Collect experiments in a knowledge base": "demo build kb sql evaluate",
    "Train meta-models and run the service": "train models serve",
}
#: The flags mean the same in every command that reads a file of scores.
_SHARED = {
    "Output": "out report plot per-class json prefix verbatim fail-on-drift",
    "Labels": "label positive labels-from id ignore-label multi-label blank",
    "Scores": "scores classes kind logits normalise predicted combine",
    "Other columns": "by grades group time period weight count events",
    "The population that the model is used on": "base-rate fitted-base-rate without-segments",
    "Decisions and prediction sets": "costs min-precision min-recall max-error sets alpha",
    "Choosing the calibrator": "top-k preserve calibrators start-from metric budget time-limit no-blend "
    "classifier meta-model",
    "Intervals and the verdict": "test folds confidence width seed",
    "Reading the file": "skip-incomplete on-doubt ignore-doubts sheet encoding",
}
#: By command. A flag here overrides its shared heading, and a new heading comes before the shared ones.
_OWN = {
    "check": {"Output": "report json figure size dpi", "Scores": "compare"},
    "fit": {"Decisions and prediction sets": "costs min-precision min-recall max-error confidence"},
    "sample": {"Choosing the rows": "rows seed"},
    "export": {"Output": "", "For SQL": "dialect table column by draw"},
    "counts": {"The query": "table dialect"},
    "add": {"What to store": "name classifier family role blend kb"},
    "serve": {
        "The server": "host port workers kb",
        "Limits on a request": "max-body-mb max-rows max-classes stall-seconds",
        "Limits on jobs": "max-budget max-queue max-job-seconds lease-seconds",
    },
    "build": {
        "The build": "kb recipe dry-run retry-failed",
        "Data sets": "manifest role only limit target skip-incomplete max-rows",
        "Classifiers": "classifiers variants image-size next-token language-model training-time-limit",
        "Splits of the rows": "seeds folds small-calibration calibration-sizes",
        "Calibrators": "calibrators blend time-limit",
        "Where it runs": "address cpus writers",
    },
}


def _write_groups(formatter: Any, entries: dict[str, tuple[str, str]], *tables: Mapping[str, str]) -> None:
    """Each entry goes under the first heading that names it. The last table orders the headings it has."""
    headings = [h for table in tables for h in table if table is tables[-1] or h not in tables[-1]]
    groups: dict[str, list[tuple[str, str]]] = {heading: [] for heading in headings}
    for table in tables:
        for heading, names in table.items():
            groups[heading] += [entries.pop(name) for name in names.split() if name in entries]
    for heading, rows in {**groups, OTHER: list(entries.values())}.items():
        if rows:
            with formatter.section(heading):
                formatter.write_dl(rows)


class GroupedFlags(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        shown = [(param, record) for param in self.params if (record := param.get_help_record(ctx))]
        flags = {p.opts[0].lstrip("-"): record for p, record in shown if p.param_type_name == "option"}
        if len(flags) <= MOST_UNGROUPED:
            super().format_options(ctx, formatter)
            return
        arguments = {p.opts[0]: record for p, record in shown if p.param_type_name == "argument"}
        _write_groups(formatter, arguments, {"Arguments": " ".join(arguments)})
        _write_groups(formatter, flags, _OWN.get(self.name or "", {}), _SHARED)


class GroupedCommands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        # Typer would cut each summary off at the end of its line.
        rows = {name: (name, each.get_short_help_str(limit=1000)) for name, each in self.commands.items()}
        _write_groups(formatter, rows, {"Commands": " ".join(rows)} if ctx.parent else _COMMANDS)


def group_help(app: typer.Typer) -> typer.Typer:
    """Give every command that is registered, at any depth, its grouped help."""
    for command in app.registered_commands:
        command.cls = GroupedFlags
    for group in app.registered_groups:
        assert group.typer_instance is not None
        group.cls = GroupedCommands
        group_help(group.typer_instance)
    return app

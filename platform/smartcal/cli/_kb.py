"""``smartcal kb`` and ``smartcal sql``."""

import csv
import json
import math
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from smartcal.cli._options import KbOption


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def upgrade(kb: KbOption = None) -> None:
    """Create the schema, or migrate it to this version's."""
    from smartcal_kb import Store

    with Store(kb, upgrade=True) as store:
        typer.echo(f"{store.label} has schema {store.status()['schema']}.")


def status(
    kb: KbOption = None, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False
) -> None:
    """Show where the knowledge base is and what it holds."""
    from smartcal_kb import Store

    with Store(kb, create=False) as store:
        facts = store.status()
    if as_json:
        typer.echo(json.dumps(facts, indent=2))
        return
    for name, value in facts.items():
        typer.echo(f"{name.replace('_', ' '):<24}{'none' if value is None else value}")


def seed(kb: KbOption = None) -> None:
    """Add the scores and meta-features that ship with SmartCal."""
    _merge(None, kb)


def import_(
    file: Annotated[Path, typer.Argument(help="A snapshot from `kb export`.")], kb: KbOption = None
) -> None:
    """Merge a snapshot into the knowledge base. What is already there stays."""
    _merge(file, kb)


def _merge(file: Path | None, kb: str | None) -> None:
    from smartcal_kb import Store

    with Store(kb, patience=60) as store:
        typer.echo(f"Loading into {store.label} ...", err=True)
        typer.echo(f"Added {store.import_snapshot(file):,} evaluations.")


def export(
    file: Annotated[Path, typer.Argument(help="The Parquet file to write.")],
    compact: Annotated[
        bool, typer.Option("--compact", help="Rounded scores and meta-features only.")
    ] = False,
    kb: KbOption = None,
) -> None:
    """Write the knowledge base to one Parquet file."""
    from smartcal_kb import Store

    with Store(kb, create=False) as store:
        store.export_snapshot(file, compact=compact)
    typer.echo(f"Wrote {file} ({file.stat().st_size / 1e6:.1f} MB).")


def sql(
    query: Annotated[str, typer.Argument(help="One SELECT statement, or - to read it from standard input.")],
    output: Annotated[Format, typer.Option("--format", help="How to print the rows.")] = Format.table,
    kb: KbOption = None,
) -> None:
    """Query the knowledge base, read-only. Views: results, winners, meta_features, leaderboard, failures."""
    from smartcal_kb import Store

    with Store(kb, create=False) as store:
        columns, rows = store.query(sys.stdin.read() if query == "-" else query)
    printer = {Format.table: _print_table, Format.csv: _print_csv, Format.json: _print_json}[output]
    printer(columns, [[_plain(value) for value in row] for row in rows])


def _plain(value: Any) -> Any:
    if isinstance(value, bytes | memoryview):
        return f"<{len(value)} bytes>"
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON has no such numbers
    return value if isinstance(value, int | float | str | list | dict | None) else str(value)


def _print_table(columns: list[str], rows: list[list[Any]]) -> None:
    def shown(value: Any) -> str:
        text = "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
        return text if text.isprintable() else repr(text)[1:-1]

    cells = [[shown(value) for value in row] for row in [columns, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = [
        ">" if any(isinstance(row[i], int | float) for row in rows) else "<" for i in range(len(columns))
    ]
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        line = "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)
        )
        sys.stdout.write(line.rstrip() + "\n")


def _print_csv(columns: list[str], rows: list[list[Any]]) -> None:
    def as_text(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{value}" if is_formula else value

    csv.writer(sys.stdout, lineterminator="\n").writerows(map(as_text, row) for row in [columns, *rows])


def _print_json(columns: list[str], rows: list[list[Any]]) -> None:
    if repeated := sorted({name for name in columns if columns.count(name) > 1}):
        raise typer.BadParameter(
            f"JSON needs distinct column names, and {repeated} repeat. Rename them with AS."
        )
    typer.echo(json.dumps([dict(zip(columns, row, strict=True)) for row in rows], indent=2))


def register(app: typer.Typer) -> None:
    group = typer.Typer(
        help="Set up, inspect and move the knowledge base.", no_args_is_help=True, rich_markup_mode=None
    )
    for command in (upgrade, seed, status, export, import_):
        group.command(command.__name__.rstrip("_"))(command)
    app.add_typer(group, name="kb")
    app.command()(sql)

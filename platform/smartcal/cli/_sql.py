"""``smartcal sql``, which passes an answer on batch by batch, so that its size does not matter."""

import csv
import json
import math
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from enum import StrEnum
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from smartcal.cli._options import KbOption
from smartcal.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

Rows = Sequence[Sequence[Any]]

_ROWS_THAT_SET_WIDTHS = 10_000
_ROWS_PER_PARQUET_GROUP = 50_000
_BYTES_PER_PARQUET_GROUP = 32 * 2**20


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    parquet = "parquet"


def sql(
    query: Annotated[str, typer.Argument(help="One SELECT statement, or - to read it from standard input.")],
    output: Annotated[
        Format | None, typer.Option("--format", help="Default: as --out ends, or else a table.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a .parquet, .csv or .json file.")
    ] = None,
    kb: KbOption = None,
) -> None:
    """Query the knowledge base, read-only.

    Views: results, winners, best_settings, meta_features, leaderboard, failures, builds.
    """
    from smartcal.serialisation import atomic_write
    from smartcal_kb import Store

    output = output or (_format_of(out) if out else Format.table)
    if output is Format.parquet and out is None:
        raise InputError("Parquet needs a file: give --out FILE.")
    text = sys.stdin.read() if query == "-" else query
    with Store(kb, create=False) as store, closing(store.query_batches(text)) as answer:
        if out and store.is_kept_in(out):
            raise InputError(f"{out} is the knowledge base itself. Name another file for --out.")
        columns, first = next(answer)
        batches = chain([first], (batch.rows for batch in answer))
        if output in (Format.json, Format.parquet):
            _check_distinct(columns, output)
        if out is None:
            _WRITERS[output](columns, batches, sys.stdout)
            return
        with atomic_write(out) as path:
            if output is Format.parquet:
                _write_parquet(columns, batches, path)
            else:
                with path.open("w", encoding="utf-8", newline="") as stream:
                    _WRITERS[output](columns, batches, stream)
    typer.echo(f"Wrote {out}.", err=True)


def _format_of(path: Path) -> Format:
    if (name := path.suffix.lower().removeprefix(".")) not in tuple(Format):
        raise InputError(
            f"Cannot tell a format from {path}: end it in .parquet, .csv or .json, or give --format."
        )
    return Format(name)


def _check_distinct(columns: list[str], output: Format) -> None:
    if repeated := sorted({name for name in columns if columns.count(name) > 1}):
        raise InputError(f"The format {output} needs distinct column names, and {repeated} repeat. Use AS.")


def _plain(value: Any) -> Any:
    if isinstance(value, bytes | memoryview):
        return f"<{len(value)} bytes>"
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON has no such numbers
    return value if isinstance(value, int | float | str | list | dict | None) else str(value)


def _write_table(columns: list[str], batches: Iterable[Rows], stream: TextIO) -> None:
    def shown(value: Any) -> str:
        text = "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
        return text if text.isprintable() else repr(text)[1:-1]

    rows = ([_plain(value) for value in row] for row in chain.from_iterable(batches))
    head = list(islice(rows, _ROWS_THAT_SET_WIDTHS))
    widths = [max(len(shown(value)) for value in column) for column in zip(columns, *head, strict=True)]
    sides = [
        ">" if any(isinstance(row[i], int | float) for row in head) else "<" for i in range(len(columns))
    ]
    line = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True)).format
    for row in chain([columns, ["-" * width for width in widths]], head, rows):
        stream.write(line(*map(shown, row)).rstrip() + "\n")


def _csv_cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value if isinstance(value, float) else _plain(value)
    return f"'{value}" if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def _csv_column(values: Sequence[Any]) -> Iterable[Any]:
    """`_csv_cell` for each, called as seldom as may be: most columns hold numbers or a few names."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {int, float}:
        return values
    cell = {value: _csv_cell(value) for value in set(values)}.__getitem__ if kinds == {str} else _csv_cell
    return map(cell, values)


def _write_csv(columns: list[str], batches: Iterable[Rows], stream: TextIO) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    for rows in chain([[columns]], batches):
        writer.writerows(zip(*map(_csv_column, zip(*rows, strict=True)), strict=True))


def _write_json(columns: list[str], batches: Iterable[Rows], stream: TextIO) -> None:
    separator = "[\n"
    for row in chain.from_iterable(batches):
        stream.write(
            f"{separator}  {json.dumps(dict(zip(columns, map(_plain, row), strict=True)), default=str)}"
        )
        separator = ",\n"
    stream.write("[]\n" if separator == "[\n" else "\n]\n")


_WRITERS: dict[Format, Callable[[list[str], Iterable[Rows], TextIO], None]] = {
    Format.table: _write_table,
    Format.csv: _write_csv,
    Format.json: _write_json,
}


def _arrow_column(values: Sequence[Any]) -> "pa.Array":
    """Text, where the values have no one simple type."""
    import pyarrow as pa

    kinds = set(map(type, values)) - {type(None)}
    if not kinds & {dict, list} and (len(kinds) <= 1 or kinds == {int, float}):
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError):  # such as a UUID, or a whole number of over 64 bits
            pass
    texts = [
        json.dumps(v, default=str) if isinstance(v, dict | list) else v if v is None else str(v)
        for v in values
    ]
    return pa.array(texts, pa.string())


def _common_type(types: set["pa.DataType"]) -> "pa.DataType":
    import pyarrow as pa

    types = types - {pa.null()}
    if len(types) == 1:
        return types.pop()
    return pa.float64() if types == {pa.int64(), pa.float64()} else pa.string()


def _groups(tables: Iterable["pa.Table"]) -> Iterator[list["pa.Table"]]:
    group: list[pa.Table] = []
    rows = size = 0
    for table in tables:
        group.append(table)
        rows, size = rows + len(table), size + table.nbytes
        if rows >= _ROWS_PER_PARQUET_GROUP or size >= _BYTES_PER_PARQUET_GROUP:
            yield group
            group, rows, size = [], 0, 0
    if group:
        yield group


def _write_parquet(columns: list[str], batches: Iterable[Rows], path: Path) -> None:
    """A column's type is known only at the end, as it may start with NULLs, so batches wait on disk."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    types: list[set[pa.DataType]] = [set() for _ in columns]
    sizes = []
    with tempfile.TemporaryFile(dir=path.parent) as spool:
        for rows in filter(None, batches):
            table = pa.table([_arrow_column(values) for values in zip(*rows, strict=True)], columns)
            for seen, field in zip(types, table.schema, strict=True):
                seen.add(field.type)
            buffer = pa.BufferOutputStream()
            with pa.ipc.new_stream(
                buffer, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")
            ) as ipc:
                ipc.write_table(table)
            sizes.append(spool.write(buffer.getvalue()))
        spool.seek(0)
        schema = pa.schema(zip(columns, map(_common_type, types), strict=True))
        tables = (pa.ipc.open_stream(spool.read(size)).read_all().cast(schema, safe=False) for size in sizes)
        with pq.ParquetWriter(path, schema, compression="zstd") as writer:
            for group in _groups(tables):
                writer.write_table(pa.concat_tables(group))

"""``smartcal sql``, which passes an answer on batch by batch, so that its size does not matter."""

import json
import math
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from enum import StrEnum
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from smartcal.cli._options import KbOption, open_store
from smartcal.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

Rows = Sequence[Sequence[Any]]

_ROWS_PER_TABLE = 1000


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
    verbatim: Annotated[
        bool, typer.Option("--verbatim", help="Do not mark CSV cells that look like formulas as text.")
    ] = False,
    kb: KbOption = None,
) -> None:
    """Run a SQL query on the knowledge base. Statements that write are refused.

    The views are leaderboard, winners, best_settings, results, meta_features, failures and builds.
    The column `metric` names a loss, such as log_loss, brier or ece. In a view of tasks, `WHERE NOT shipped`
    picks your own.

    The answer may be of any size, because only 10,000 rows are in memory at a time. A printed table is
    aligned 1,000 rows at a time. --out replaces its file only once the answer is complete. In Parquet, a
    column of mixed types, or with no values at all, becomes text. In CSV, text that a spreadsheet would run
    as a formula gets a leading apostrophe, unless you pass --verbatim.
    """
    import pandas as pd

    from smartcal.files import write_batches
    from smartcal.serialisation import atomic_write

    output = output or (_format_of(out) if out else Format.table)
    if output is Format.parquet and out is None:
        raise InputError("Parquet needs a file: give --out FILE.")
    text = sys.stdin.read() if query == "-" else query
    with open_store(kb) as store, closing(store.query_batches(text)) as answer:
        if out and store.is_kept_in(out):
            raise InputError(f"{out} is the knowledge base itself. Name another file for --out.")
        columns, first = next(answer)
        batches = chain([first], (batch.rows for batch in answer))
        repeated = sorted({name for name in columns if columns.count(name) > 1})
        if repeated and output in (Format.json, Format.parquet):
            raise InputError(f"{output} needs distinct column names, and {repeated} repeat. Use AS.")
        with ExitStack() as stack:
            path = out and stack.enter_context(atomic_write(out))
            stream = stack.enter_context(path.open("w", encoding="utf-8", newline="")) if path else sys.stdout
            if output is Format.csv:
                tables = (_arrow_table(columns, rows, blobs=False) for rows in batches)
                frames = (table.to_pandas(types_mapper=pd.ArrowDtype) for table in tables)
                write_batches(frames, stream.buffer, verbatim=verbatim)
            elif output is Format.parquet:
                _write_parquet(columns, batches, stream)
            else:
                (_write_json if output is Format.json else _write_table)(columns, batches, stream)
    if out is not None:
        typer.echo(f"Wrote {out}.", err=True)


def _format_of(path: Path) -> Format:
    if (name := path.suffix.lower().removeprefix(".")) not in tuple(Format):
        raise InputError(
            f"Cannot tell a format from {path}: end it in .parquet, .csv or .json, or give --format."
        )
    return Format(name)


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return f"<{len(value)} bytes>"
    if isinstance(value, tuple):  # a record
        return list(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON has no such numbers
    return value if isinstance(value, int | float | str | list | dict | None) else str(value)


def _write_table(columns: list[str], batches: Iterable[Rows], stream: TextIO) -> None:
    from smartcal.display import printable, text_table

    def shown(value: Any) -> str:
        text = "" if value is None else f"{value:.6g}" if isinstance(value, float) else _plain(value)
        return printable(text, sys.maxsize)

    rows, header = chain.from_iterable(batches), list(map(shown, columns))
    while (page := list(islice(rows, _ROWS_PER_TABLE))) or header:
        numbers = {k for row in page for k, value in enumerate(row) if isinstance(value, int | float)}
        stream.write(text_table([list(map(shown, row)) for row in page], header, numbers) + "\n")
        header = []


def _write_json(columns: list[str], batches: Iterable[Rows], stream: TextIO) -> None:
    separator = "[\n"
    for row in chain.from_iterable(batches):
        stream.write(
            f"{separator}  {json.dumps(dict(zip(columns, map(_plain, row), strict=True)), default=str)}"
        )
        separator = ",\n"
    stream.write("[]\n" if separator == "[\n" else "\n]\n")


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


def _arrow_table(columns: list[str], rows: Rows, *, blobs: bool = True) -> "pa.Table":
    import pyarrow as pa

    arrays = [_arrow_column([row[k] for row in rows]) for k in range(len(columns))]
    return pa.table(
        [a if blobs or a.type != pa.binary() else pa.array(map(_plain, a.to_pylist())) for a in arrays],
        columns,
    )


def _common_type(types: set["pa.DataType"]) -> "pa.DataType":
    import pyarrow as pa

    types = types - {pa.null()}
    if len(types) == 1:
        return types.pop()
    return pa.float64() if types == {pa.int64(), pa.float64()} else pa.string()


def _write_parquet(columns: list[str], batches: Iterable[Rows], stream: TextIO) -> None:
    """A column's type is known only at the end, as it may start with NULLs, so batches wait on disk."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    types: list[set[pa.DataType]] = [set() for _ in columns]
    with tempfile.TemporaryDirectory(dir=Path(stream.name).parent) as folder:
        parts: list[Path] = []
        for table in (_arrow_table(columns, rows) for rows in batches if rows):
            for seen, field in zip(types, table.schema, strict=True):
                seen.add(field.type)
            parts.append(Path(folder, str(len(parts))))
            pq.write_table(table, parts[-1])
        schema = pa.schema(zip(columns, map(_common_type, types), strict=True))
        with pq.ParquetWriter(stream.buffer, schema, compression="zstd") as writer:
            for part in parts:
                writer.write_table(pq.read_table(part, partitioning=None).cast(schema, safe=False))

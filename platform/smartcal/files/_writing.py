"""Writes batches of rows as CSV, TSV, Parquet, xlsx or JSON Lines: all of them, or nothing."""

import datetime
import gzip
import io
import json
import math
import re
import shutil
import tempfile
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from smartcal.errors import InputError, SmartCalWarning
from smartcal.files._cells import as_cells, as_text
from smartcal.serialisation import atomic_write

_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_CELL_CHARACTERS = 1_048_576, 16_384, 32_767
# After a sign, only a function call or a link can act. Ids such as -aB3 and +44 20 are left alone.
_FORMULA = r"(?s)^\s*(=|[+\-@].*([A-Za-z]\w*\(|\|))"


def write_batches(
    batches: Iterable[pd.DataFrame],
    out: Path | IO[bytes],
    *,
    verbatim: bool = False,
    names: Collection[Any] = (),
) -> None:
    """Write all the rows, or nothing.

    Parameters
    ----------
    batches : iterable of DataFrame
        The first gives the header, and may have no rows. In Parquet, a column of objects is text.
    out : Path or binary stream
        A path's suffix picks the format. A stream gets CSV.
    verbatim : bool, default=False
        Do not put an apostrophe before CSV cells that a spreadsheet would run as formulas.
    names : collection, default=()
        Cells, such as the class ``-ve``, that also get the apostrophe if a sign and a letter start them.

    Examples
    --------
    >>> write_batches([pd.DataFrame({"id": ["007"], "p": [0.5]})], stream := io.BytesIO())
    >>> stream.getvalue()
    b'id,p\\n007,0.5\\n'
    """
    signed = None if verbatim else [name for name in map(str, names) if re.match(r"[+@-][^\W\d]", name)]
    writers: dict[str, Callable[[Any], None]] = {
        ".csv": lambda stream: _write_delimited(batches, stream, ",", signed),
        ".tsv": lambda stream: _write_delimited(batches, stream, "\t", signed),
        ".jsonl": lambda stream: _write_json_lines(batches, stream),
        ".parquet": lambda stream: _write_parquet(batches, stream),
        ".xlsx": lambda stream: _write_workbook(batches, stream),
    }
    if not isinstance(out, Path):
        # A stream cannot take back what it was given, so it gets nothing until every row is done.
        with _writing_to(_temporary_folder()), tempfile.TemporaryFile() as spool:
            writers[".csv"](spool)
            spool.seek(0)
            with _writing_to("the output"):
                shutil.copyfileobj(spool, out)
        return
    name = out.name.lower()
    if (suffix := Path(name.removesuffix(".gz")).suffix) not in writers:
        raise InputError(
            f"Cannot tell which format to write to {out}. End it in one of: {', '.join(writers)}."
        )
    opener = partial(gzip.open, compresslevel=6) if name.endswith(".gz") else open
    with _writing_to(out), atomic_write(out) as temporary, opener(temporary, "wb") as stream:
        writers[suffix](stream)


@contextmanager
def _writing_to(place: object) -> Iterator[None]:
    try:
        yield
    except (BrokenPipeError, InputError):
        raise
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot write {place}: {getattr(error, 'strerror', None) or error}.") from error


def _temporary_folder() -> str:
    return f"to the temporary folder {tempfile.gettempdir()} (TMPDIR names another)"


def _holds_any(texts: pa.Array, characters: str) -> bool:
    """Whether any cell has one of these ASCII characters: far quicker than a search of each cell."""
    content = pa.concat_arrays([texts]).buffers()[2].to_pybytes()
    return any(character in content for character in characters.encode())


def _numbers_or_texts(column: pd.Series) -> pa.Array:
    if column.dtype != object:
        cells = pa.chunked_array(pa.array(column)).combine_chunks()
        if pa.types.is_integer(cells.type) or cells.type in ("float", "double", "string"):
            return cells
    return pa.array([as_text(cell) for cell in as_cells(column)], pa.string())


def _write_delimited(
    batches: Iterable[pd.DataFrame], stream: IO[bytes], separator: str, signed: list[str] | None
) -> None:
    def write(columns: list[pa.Array]) -> int:
        texts, n_marked = [k for k, cells in enumerate(columns) if cells.type == "string"], 0
        for k in (k for k in texts if signed is not None and _holds_any(columns[k], "=+-@")):
            named = pc.is_in(columns[k], pa.array(signed, pa.string()))
            marked = pc.or_(pc.match_substring_regex(columns[k], _FORMULA), named)
            columns[k] = pc.if_else(marked, pc.binary_join_element_wise("'", columns[k], ""), columns[k])
            n_marked += marked.true_count
        # Arrow quotes all text or none. Semicolons count, since some spreadsheets start a cell there.
        quote = any(_holds_any(columns[k], f'"\r\n;{separator}') for k in texts)
        for k in texts if quote else ():
            columns[k] = pc.if_else(pc.equal(columns[k], ""), None, columns[k])  # an empty cell stays bare
        options = pyarrow.csv.WriteOptions(
            include_header=False, delimiter=separator, quoting_style="needed" if quote else "none"
        )
        pyarrow.csv.write_csv(pa.table(columns, names=[""] * len(columns)), stream, options)
        return n_marked

    n_marked = 0
    for position, batch in enumerate(batches):
        n_marked += write([pa.array([name]) for name in batch.columns]) if position == 0 else 0
        n_marked += write([_numbers_or_texts(cells) for _, cells in batch.items()])
    if n_marked:
        warnings.warn(
            f"{n_marked:,} cells that a spreadsheet would run as formulas now start with an apostrophe. "
            "To keep them as they are, pass --verbatim or write another format.",
            SmartCalWarning,
            stacklevel=2,
        )


def _write_json_lines(batches: Iterable[pd.DataFrame], stream: IO[bytes]) -> None:
    encoder = json.JSONEncoder(ensure_ascii=False, default=as_text)
    for batch in batches:
        names = list(batch.columns)
        for cells in zip(*(as_cells(batch[name]) for name in names), strict=True):
            record = dict(zip(names, map(_finite, cells), strict=True))
            stream.write(f"{encoder.encode(record)}\n".encode())


def _finite(cell: Any) -> Any:
    """Neither JSON nor a workbook has NaN or infinity, so they become empty and text."""
    if isinstance(cell, list):
        return [_finite(item) for item in cell]
    return (as_text(cell) or None) if isinstance(cell, float) and not math.isfinite(cell) else cell


def _write_parquet(batches: Iterable[pd.DataFrame], stream: IO[bytes]) -> None:
    def typed(column: pd.Series) -> pa.Array:
        if column.dtype != object:
            return pa.array(column)
        return pa.array([None if cell is None else as_text(cell) for cell in column], pa.string())

    with ExitStack() as stack:
        writer = None
        for batch in batches:
            data = pa.table({name: typed(batch[name]) for name in batch})
            writer = writer or stack.enter_context(pq.ParquetWriter(stream, data.schema))
            if data.schema != writer.schema:
                raise InputError("The parts of the folder differ in their columns' types. Write CSV instead.")
            writer.write_table(data)


def _write_workbook(batches: Iterable[pd.DataFrame], stream: IO[bytes]) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    n_rows = 1
    with _writing_to(_temporary_folder()), closing(book.create_sheet("calibrated")) as sheet:
        for position, batch in enumerate(batches):
            n_rows += len(batch)
            if n_rows > _SHEET_ROWS or batch.shape[1] > _SHEET_COLUMNS:
                raise InputError(
                    f"A workbook holds at most {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns. "
                    "Write CSV or Parquet instead."
                )
            if position == 0:
                sheet.append([_sheet_cell(sheet, name) for name in batch.columns])
            for cells in zip(*(as_cells(batch[name]) for name in batch), strict=True):
                sheet.append([_sheet_cell(sheet, cell) for cell in cells])
    # Through memory, since openpyxl leaves its archive open if the disk fills.
    book.save(packed := io.BytesIO())
    stream.write(packed.getbuffer())


def _sheet_cell(sheet: Any, value: Any) -> Any:
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    value = _finite(value)
    if (
        value is None
        or isinstance(value, float)
        or (isinstance(value, int) and abs(value) < 10**15)  # a spreadsheet keeps 15 digits
        or (isinstance(value, datetime.date | datetime.time) and getattr(value, "tzinfo", None) is None)
    ):
        return value
    text = as_text(value)
    if len(text) > _SHEET_CELL_CHARACTERS or ILLEGAL_CHARACTERS_RE.search(text):
        raise InputError(
            f"A workbook cannot hold the cell {text[:40]!r}: it is too long or has control characters. "
            "Write CSV or Parquet instead."
        )
    cell = WriteOnlyCell(sheet, text)
    cell.data_type = "s"  # or openpyxl would store =1+1 as a formula
    return cell

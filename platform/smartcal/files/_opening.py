"""Tells a file's format by its content, and opens it as a table."""

import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa

from smartcal.errors import InputError
from smartcal.files._arrays import open_arrow, open_npy, open_npz, open_parquet
from smartcal.files._delimited import open_delimited
from smartcal.files._folder import open_folder
from smartcal.files._json import is_json, open_json
from smartcal.files._table import Table, listed
from smartcal.files._text import UNPACKERS, Opener, TextFile, zip_member
from smartcal.files._workbook import open_workbook

TABLE_SUFFIXES = (
    *(".csv", ".tsv", ".csv.gz", ".tsv.gz", ".csv.zip", ".parquet", ".feather", ".arrow", ".xlsx"),
    *(".jsonl", ".ndjson", ".jsonl.gz"),
)

_DAMAGE = (
    *(OSError, EOFError, UnicodeError, NotImplementedError),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, pa.ArrowException),
)


def open_table(
    path: str | os.PathLike[str],
    *,
    expected: Sequence[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
) -> Table:
    """Open a table of any format. ``expected`` column names help to find the header and the sheet."""
    path = Path(path)

    def open_file(file: Path) -> Table:
        return _open(file, expected, sheet, encoding)

    with readable(path):
        table = open_folder(path, open_file) if path.is_dir() else open_file(path)

    def batches() -> Iterator[pd.DataFrame]:
        with readable(path):
            yield from table.batches()

    return replace(table, batches=batches)


@contextmanager
def readable(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or of another format ({error})"
        raise InputError(f"Cannot read {path}: {cause}.") from error


def _open(path: Path, expected: Sequence[str], sheet: str | None, encoding: str | None) -> Table:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a pipe or a device; expected a file.")
    with path.open("rb") as stream:
        magic = stream.read(8)
    if magic.startswith(b"PAR1") and path.suffix.lower() not in (".csv", ".tsv"):
        return open_parquet(path)
    if magic.startswith((b"ARROW1\0", b"\xff\xff\xff\xff")):
        return open_arrow(path, stream=not magic.startswith(b"ARROW1"))
    if magic.startswith(b"\x93NUMPY"):
        return open_npy(path)
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old or password-protected workbook. Save it as plain .xlsx or CSV.")
    unpacker: Opener | None = next((UNPACKERS[start] for start in UNPACKERS if magic.startswith(start)), None)
    if magic.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        with zipfile.ZipFile(path) as archive:
            members = [
                name for name in archive.namelist() if not name.startswith("__MACOSX") and name[-1:] != "/"
            ]
        if all(name.endswith(".npy") for name in members):
            return open_npz(path)
        if any(name.startswith("xl/") for name in members):
            return open_workbook(path, sheet, expected)
        if len(members) > 1 or members[0].endswith((".parquet", ".xlsx", ".npz", ".feather", ".gz")):
            raise InputError(
                f"{path} is a zip archive of {listed(members, 4)}. Unpack it, and give one file."
            )
        unpacker = zip_member(members[0])
    text = TextFile.open(path, encoding, unpacker)
    return replace(
        open_json(text) if is_json(text) else open_delimited(text, expected), encoding=text.encoding
    )

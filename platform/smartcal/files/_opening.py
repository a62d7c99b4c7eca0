"""Tells a file's format by its content, and opens it, or a folder of part files, as a table."""

import bz2
import gzip
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from smartcal.errors import InputError
from smartcal.files import _limits
from smartcal.files._arrays import open_arrow, open_npy, open_npz, open_parquet
from smartcal.files._delimited import open_delimited
from smartcal.files._json import is_json, open_json
from smartcal.files._table import Source, Table
from smartcal.files._text import Opener, TextFile
from smartcal.files._workbook import open_workbook
from smartcal.inputs import listing, natural_key

TABLE_SUFFIXES = (
    *(".csv", ".tsv", ".csv.gz", ".tsv.gz", ".csv.zip", ".parquet", ".feather", ".arrow", ".xlsx"),
    *(".jsonl", ".ndjson", ".jsonl.gz"),
)

_DAMAGE = (
    *(OSError, EOFError, UnicodeError, NotImplementedError),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, pa.ArrowException),
)
_UNPACKERS: dict[bytes, Opener] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_OTHER_FORMATS = {
    "a Stata file": ".dta",
    "an SPSS file": ".sav .zsav",
    "a SAS file": ".sas7bdat .xpt",
    "an R data file": ".rds .rda .rdata",
    "a pickle": ".pkl .pickle .joblib .pt .pth",
    "an HDF5 or MATLAB file": ".h5 .hdf5 .mat",
    "an ORC or Avro file": ".orc .avro",
    "a database": ".db .sqlite .duckdb",
    "a workbook of another kind than xlsx": ".ods .xlsb .numbers",
}
_PART_PATTERNS = ("*.parquet", "*.arrow", "part[-._]*", "*.part")


def open_table(
    path: str | os.PathLike[str],
    *,
    expected: Sequence[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
) -> Table:
    """Open a table of any format. ``expected`` column names help to find the header and the sheet."""
    path = Path(path)
    open_file = partial(_open, expected=expected, sheet=sheet, encoding=encoding)
    with readable(path):
        table = _open_folder(path, open_file) if path.is_dir() else open_file(path)

    def batches(wanted: Sequence[str] | None) -> Iterator[pd.DataFrame]:
        with readable(path):
            yield from table.source.read(wanted)

    return replace(table, batches=Source(batches))


@contextmanager
def readable(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:  # Arrow's is also one of its own exceptions
        raise
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or of another format ({error})"
        raise InputError(f"Cannot read {path}: {cause}.") from error


def _open(path: Path, expected: Sequence[str], sheet: str | None, encoding: str | None) -> Table:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a pipe or a device; expected a file.")
    with path.open("rb") as stream:
        magic = stream.read(8)
    for kind, suffixes in _OTHER_FORMATS.items():
        if path.suffix.lower() in suffixes.split():
            advice = "Save it as CSV or Parquet."
            if path.suffix.lower() in (".pt", ".pth"):
                advice = 'Save the tensors with numpy.savez("val.npz", logits=logits, labels=labels).'
            raise InputError(f"{path} is {kind}, which SmartCal does not read. {advice}")
    if magic.startswith(b"PAR1") and path.suffix.lower() not in (".csv", ".tsv"):
        return open_parquet(path)
    if magic.startswith((b"ARROW1\0", b"\xff\xff\xff\xff")):
        return open_arrow(path, stream=not magic.startswith(b"ARROW1"))
    if magic.startswith(b"\x93NUMPY"):
        return open_npy(path)
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old or password-protected workbook. Save it as plain .xlsx or CSV.")
    unpacker = next((_UNPACKERS[start] for start in _UNPACKERS if magic.startswith(start)), None)
    if magic.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        with zipfile.ZipFile(path) as archive:
            if any(member.flag_bits & 1 for member in archive.infolist()):
                raise InputError(f"{path} has a password, or is damaged. Unpack it first.")
            names = [name for name in archive.namelist() if name[:8] != "__MACOSX" and name[-1:] != "/"]
        if all(name.endswith(".npy") for name in names):
            return open_npz(path)
        if any(name.startswith("xl/") for name in names):
            return open_workbook(path, sheet, expected)
        if len(names) > 1 or names[0].endswith((".parquet", ".xlsx", ".npz", ".feather", ".gz")):
            raise InputError(f"{path} is a zip archive of {listing(names, 4)}. Unpack it, and give one file.")
        unpacker = lambda path: zipfile.Path(path, names[0]).open("rb")  # noqa: E731
    if unpacker:
        _limits.check_packing(path, unpacker)
    text = TextFile.open(path, encoding, unpacker or (lambda path: path.open("rb")))
    table = open_json(text) if is_json(text) else open_delimited(text, expected)
    if encoding is None and "1252" in text.encoding:
        return table.noting("The text is not UTF-8, and was taken for Windows-1252 (--encoding).")
    return table


def part_files(folder: Path) -> list[Path]:
    """The parts of a table as Spark, Dask and ``datasets`` save it, in order: 2 comes before 10."""
    for pattern in _PART_PATTERNS:
        # Markers, checksums and logs start with _ or a dot, and other folders hold other tables.
        parts = [
            file
            for file in folder.rglob(pattern)
            if file.is_file()
            and file.stat().st_size
            and not file.name.startswith(("_", ".", "cache-"))
            and all("=" in name for name in file.relative_to(folder).parts[:-1])
        ]
        if parts:
            return sorted(parts, key=lambda file: natural_key(str(file)))
    raise InputError(f"{folder} is a folder with no part files ({', '.join(_PART_PATTERNS)}). Give a file.")


def _open_folder(folder: Path, open_part: Callable[[Path], Table]) -> Table:
    if (folder / "_delta_log").exists():
        raise InputError(f"{folder} is a Delta table, whose folder keeps deleted rows. Save it as Parquet.")
    parts = [(open_part(file), _partition(file.relative_to(folder))) for file in part_files(folder)]
    first, keys = parts[0]
    columns = list(dict.fromkeys([*first.columns, *keys]))
    for part, values in parts:
        if {*part.columns, *values} != set(columns):
            raise InputError(
                f"{folder} is a folder of different tables: {first.path.name} has the columns "
                f"{listing(columns)}, and {part.path.name} has {listing(part.columns)}. Give one file."
            )

    def batches(wanted: Sequence[str] | None) -> Iterator[pd.DataFrame]:
        done, chosen = 0, list(wanted or columns)
        for part, values in parts:
            added = {name: value for name, value in values.items() if name not in part.columns}
            for batch in part.source.read([name for name in chosen if name not in added] or part.columns[:1]):
                whole = batch.assign(**added).astype(dict.fromkeys(added, pd.ArrowDtype(pa.string())))
                yield whole[chosen].set_axis(pd.RangeIndex(done + 1, (done := done + len(batch)) + 1))

    n_rows = sum(part.n_rows or 0 for part, _ in parts) or None
    whole = replace(first, path=folder, columns=columns, batches=Source(batches), n_rows=n_rows)
    return replace(whole, unit="row", in_order=not keys)


def _partition(file: Path) -> dict[str, str | None]:
    """The columns that folders such as ``region=north`` stand for."""
    pairs = (map(unquote, name.split("=", 1)) for name in file.parts[:-1])
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}

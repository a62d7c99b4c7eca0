"""The one reader: tells a file's format by its content, and opens it as a table."""

import os
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from smartcal.errors import InputError, SmartCalWarning
from smartcal.files._arrays import open_npz, open_parquet, read_arrays
from smartcal.files._cells import as_cells, as_text, is_number, merge_letter_case, parse_label, tidy
from smartcal.files._delimited import open_delimited
from smartcal.files._json_lines import open_json_lines
from smartcal.files._table import Table, listed
from smartcal.files._text import TextFile
from smartcal.files._workbook import open_workbook

TABLE_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx", ".jsonl", ".ndjson", ".jsonl.gz")

_DAMAGE = (
    OSError,
    EOFError,
    UnicodeError,
    NotImplementedError,
    zipfile.BadZipFile,
    zlib.error,
    pa.ArrowException,
)


@dataclass(frozen=True)
class Predictions:
    """A model's saved outputs, and the true labels of the same rows."""

    scores: np.ndarray
    labels: np.ndarray
    input_kind: Literal["probabilities", "logits"]


def open_table(
    path: str | os.PathLike[str],
    *,
    expected: Sequence[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
) -> Table:
    """Open a table of any format. ``expected`` column names help to find the header and the sheet."""
    path = Path(path)
    with _readable(path):
        table = _open(path, expected, sheet, encoding)

    def batches() -> Iterator[pd.DataFrame]:
        with _readable(path):
            yield from table.batches()

    return replace(table, batches=batches)


def read_table(
    path: str | os.PathLike[str],
    *,
    target: str | None = None,
    skip_incomplete: bool = False,
    text: bool = False,
) -> pd.DataFrame:
    """Read a whole table with its columns typed: numbers as numbers, the rest as text or bytes.

    Empty cells are missing, and a pandas index column is left out. The ``target`` column comes back
    under exactly that name, as integers or as text in which ``NA`` and ``None`` are classes. A row
    without a target is an error that names it, or is left out with a warning if ``skip_incomplete``.
    """
    table = open_table(path, expected=[target] if target else [])
    label = table.column(target, "--target") if target is not None else None
    kept = {*table.data_columns, label}
    cells = table.load([name for name in table.columns if name in kept])
    if text:
        return pd.DataFrame(
            {name: [as_text(c).strip() for c in as_cells(cells[name])] for name in cells}, cells.index
        )
    if label is None:
        return pd.DataFrame({name: _feature(table, cells[name]) for name in cells})
    labels = read_labels(cells[label])
    complete = np.array([value is not None for value in labels])
    if not complete.any():
        raise InputError(f"{table.path}: the column {label!r} is empty.")
    check_complete(table, cells.index[~complete], f"{label!r}", skip_incomplete)
    cells, labels = cells[complete], [value for value in labels if value is not None]
    if not table.typed and len(set(merged := merge_letter_case(labels))) < len(set(labels)):
        spellings = listed(sorted(set(labels) - set(merged)))
        message = f"{table.path}: the labels {spellings} were merged with those that differ only in case."
        warnings.warn(message, SmartCalWarning, stacklevel=2)
        labels = merged
    columns = {name: _feature(table, cells[name]) for name in cells if name != label}
    frame = pd.DataFrame(columns, index=range(len(labels)))
    declared_text = table.typed and isinstance(cells[label].iloc[0], str)
    whole = not declared_text and all(isinstance(value, int) for value in labels)
    frame.insert(cells.columns.get_loc(label), target, labels if whole else list(map(str, labels)))
    return frame


def read_predictions(path: str | os.PathLike[str]) -> Predictions:
    """Read an ``.npz`` file that holds ``labels``, and ``logits`` or ``probs``."""
    path = Path(path)
    with _readable(path):
        arrays = read_arrays(path)
    name = "logits" if "logits" in arrays else "probs"
    if "labels" not in arrays or name not in arrays:
        raise InputError(
            f"{path} holds the arrays {listed(list(arrays))}; expected 'labels', and 'logits' or 'probs'."
        )
    return Predictions(arrays[name], arrays["labels"], "logits" if name == "logits" else "probabilities")


def read_labels(column: pd.Series) -> list[int | str | None]:
    """A column's labels, with None for empty cells. Each distinct cell is interpreted once."""
    texts = [as_text(cell) for cell in as_cells(column)]
    meanings = {text: parse_label(text) for text in set(texts)}
    return [meanings[text] for text in texts]


def check_complete(table: Table, empty_rows: Collection[int], what: str, skip: bool) -> None:
    """Name the rows with an empty cell: in an error, or in a warning if the user asked to skip them."""
    if not len(empty_rows):
        return
    problem = f"{table.locate(empty_rows)}: no value for {what}."
    if not skip:
        raise InputError(f"{problem} Fill it in, or leave such rows out with --skip-incomplete.")
    warnings.warn(f"{problem} Left out.", SmartCalWarning, stacklevel=3)


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or of another format ({error})"
        raise InputError(f"Cannot read {path}: {cause}.") from error


def _open(path: Path, expected: Sequence[str], sheet: str | None, encoding: str | None) -> Table:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a pipe; expected a file.")
    with path.open("rb") as stream:
        magic = stream.read(4)
    if magic == b"PAR1" and path.suffix.lower() not in (".csv", ".tsv"):
        return open_parquet(path)
    if magic in (b"PK\x03\x04", b"PK\x05\x06"):
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
        if all(name.endswith(".npy") for name in members):
            return open_npz(path)
        if not any(name.startswith("xl/") for name in members):
            raise InputError(f"{path} is a zip archive, not an xlsx workbook. Unpack it, or save it as CSV.")
        return open_workbook(path, sheet, expected)
    if magic == b"\x93NUM":
        raise InputError(f"{path} is a single .npy array. Use numpy.savez(file, probs=..., labels=...).")
    if magic == b"\xd0\xcf\x11\xe0":
        raise InputError(f"{path} is an old or password-protected workbook. Save it as plain .xlsx or CSV.")
    text = TextFile.open(path, encoding)
    first = next((line.strip() for line in text.lines() if line.strip()), "")
    if {".jsonl", ".ndjson", ".json"}.intersection(map(str.lower, path.suffixes[-2:])) or first[:2] == '{"':
        return open_json_lines(text)
    return open_delimited(text, expected)


def _feature(table: Table, column: pd.Series) -> pd.Series:
    if table.typed:
        values = pa.array(column)
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        return pd.Series(table.numbers(column)) if pa.types.is_decimal(values.type) else values.to_pandas()
    texts = [as_text(cell) for cell in as_cells(column)]
    codes = any(len(text) > 1 and text[0] == "0" and text.isdigit() for text in map(str.strip, texts))
    try:
        return pd.Series(table.numbers(column)) if not codes else _text_feature(texts)
    except InputError as error:
        filled = [text for text in texts[:200] if text.strip()]
        if sum(map(is_number, filled)) > 0.9 * len(filled):
            warnings.warn(f"{error} The whole column was read as text.", SmartCalWarning, stacklevel=3)
        return _text_feature(texts)


def _text_feature(texts: list[str]) -> pd.Series:
    return pd.Series([text.strip() if tidy(text) else None for text in texts])

"""Reads an ARFF file a few rows at a time, since its parser makes a Python object of every cell."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import arff
import pandas as pd
import pyarrow as pa

_CELLS_PER_BATCH = 500_000
_MAX_SPARSE_COLUMNS = 2000
_DATE_ATTRIBUTE = re.compile(r"""\s*@attribute\s+("[^"]*"|'[^']*'|\S+)\s+date\b(.*)""", re.IGNORECASE)
# ARFF writes date formats in the notation of Java's SimpleDateFormat.
_DATE_FIELDS = {
    "yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d", "d": "%d",
    "HH": "%H", "H": "%H", "hh": "%I", "h": "%I", "mm": "%M", "ss": "%S", "SSS": "%f", "a": "%p",
    "EEEE": "%A", "EEE": "%a", "Z": "%z", "X": "%z", "XXX": "%z", "z": "%Z",
}  # fmt: skip


def read_arff(path: Path, sparse: bool, dropped: Collection[str], target: str | None) -> Iterator[pa.Table]:
    """Batches of rows, at least one. A sparse set keeps its fullest columns and its ``target``."""
    with _parsed(path, sparse) as (attributes, rows, _):
        kept = [i for i, (name, _) in enumerate(attributes) if name not in dropped]
        if sparse:
            filled = Counter(i for row in rows for i in row)
            fullest = set(sorted(kept, key=lambda i: -filled[i])[:_MAX_SPARSE_COLUMNS])
            kept = [i for i in kept if i in fullest or attributes[i][0] == target]
    with _parsed(path, sparse) as (attributes, rows, date_formats):
        size = max(1, _CELLS_PER_BATCH // (len(kept) if sparse else len(attributes)))
        while True:
            batch, columns = list(islice(rows, size)), {}
            for i in kept:
                name, kind = attributes[i]
                values = [row.get(i, 0) for row in batch] if sparse else [row[i] for row in batch]
                columns[name] = _column(name, values, kind, date_formats.get(name))
            yield pa.table(columns)
            if len(batch) < size:
                return


@contextmanager
def _parsed(path: Path, sparse: bool) -> Iterator[tuple[list, Iterator[Any], dict[str, str]]]:
    """The attributes, the rows and the formats of dates, which the parser is told are text."""
    date_formats, lines_read = {}, 0

    def without_dates(line: str) -> str:
        nonlocal lines_read
        lines_read += 1
        if not (found := _DATE_ATTRIBUTE.match(line)):
            return line
        date_formats[found[1].strip("\"'")] = _date_format(found[2].strip())
        return f"@attribute {found[1]} string"

    # Text serves only as categories, and these stay distinct when bytes of another encoding are escaped.
    with path.open(encoding="utf-8-sig", errors="backslashreplace") as stream:
        layout = arff.LOD_GEN if sparse else arff.DENSE_GEN
        content = arff.load(map(without_dates, stream), encode_nominal=True, return_type=layout)
        try:
            yield content["attributes"], content["data"], date_formats
        except arff.ArffException as error:
            error.line = lines_read  # the parser sets it only for errors in the header
            raise


def _date_format(declared: str) -> str:
    if declared.startswith(("'", '"')):
        declared = declared[1:-1].replace("\\'", "'")

    def translate(part: re.Match[str]) -> str:
        return part[1] if part[1] is not None else _DATE_FIELDS.get(part[0], part[0])

    return re.sub(r"'([^']*)'|([a-zA-Z])\2*", translate, declared) or "ISO8601"


def _column(name: str, values: list, kind: str | list[str], date_format: str | None) -> pa.Array:
    if isinstance(kind, list):
        return pa.array(kind, pa.string()).take(pa.array(values, pa.int32()))
    if kind != "STRING":
        return pa.array(pd.Series(values, dtype="float64"))
    texts = pd.Series(values, dtype="string")
    if date_format is None:
        return pa.array(texts, pa.string())
    dates = pd.to_datetime(texts, format=date_format, utc=True, errors="coerce")
    if (unread := texts[dates.isna() & texts.notna()]).size:
        raise ValueError(f"the date {unread.iloc[0]!r} of {name!r} is not in the format {date_format}")
    return pa.array(dates).cast(pa.timestamp("us", "UTC"), safe=False)

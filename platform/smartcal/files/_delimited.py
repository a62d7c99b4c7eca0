"""CSV, TSV and their relatives."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from smartcal.errors import InputError
from smartcal.files import _limits
from smartcal.files._cells import is_number
from smartcal.files._header import HEAD_ROWS, Layout, find_layout, is_blank
from smartcal.files._table import NumberedRow, Table, batch_of_arrow, batches_of_rows
from smartcal.files._text import TextFile, lines_of

# Commas come last because they also turn up inside the numbers of files separated by the others.
_DELIMITERS = "\t;|,"
_ONE_COLUMN = "\x1f"
_HEAD_CHARACTERS = 2**20
_CELL_CHARACTERS = 8


@dataclass(frozen=True)
class _Dialect:
    path: Path
    delimiter: str
    #: Whether spaces set off the cells, as in ``a, "b"``. Otherwise a cell's spaces are its own.
    padded: bool
    quoted: bool

    def rows(self, lines: Iterable[str], before: int) -> Iterator[NumberedRow]:
        """Rows of any length, each with the line that it starts on."""
        if self.padded and self.delimiter != " ":
            after_quote = re.compile(rf'(?<=") +(?={re.escape(self.delimiter)}|\r?$)')
            lines = (after_quote.sub("", line) for line in lines)
        # Strict, or a stray quote would swallow the rows after it without a word.
        reader = csv.reader(
            map(str.strip, lines) if self.delimiter == " " else lines,
            delimiter=self.delimiter,
            quotechar='"' if self.quoted else None,
            skipinitialspace=self.padded,
            strict=True,
        )
        number = before + 1
        try:
            for cells in reader:
                yield number, cells
                number = before + reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{self.path}, line {number}: a quoted cell does not end properly ({error}). "
                'Close the quote, and write a quote inside a cell as "".'
            ) from None

    def rectangle(self, block: str, layout: Layout) -> pa.Table | None:
        """The block's rows, if each line is a full one. Arrow splits these six times as fast as `csv`."""
        if self.padded or not self.quoted or layout.margin or not self.delimiter.isascii():
            return None
        mark = rf"\x{ord(self.delimiter):02x}"
        well_quoted = rf'^(("([^"\r\n]|"")*"|[^"{mark}\r\n]*)([{mark}\r\n]|$))*$'
        if '"' in block and not pc.match_substring_regex(block, well_quoted).as_py():
            return None
        content = block.encode()
        try:
            data = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(
                    column_names=layout.columns, use_threads=False, block_size=len(content)
                ),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(layout.columns, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        # One column with a value in every row shows that no row is blank, or the header again.
        header = pa.array(["", *(name.strip() for name in layout.header)])
        filled = (
            not pc.any(pc.is_in(pc.utf8_trim_whitespace(cells), header)).as_py() for cells in data.columns
        )
        return data if any(filled) else None


def open_delimited(text: TextFile, expected: Sequence[str]) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), _limits.MAX_LINE_CHARACTERS))
    sample = _first_lines(text)
    declared = re.fullmatch(r'"?sep=([^"\r\n])"?\s*', sample[0], re.IGNORECASE) if sample else None
    delimiter = declared[1] if declared else _find_delimiter(sample)
    # Many writers of TSV quote nothing, so a cell may open with a quotation of its own.
    literal = delimiter == "\t" and any(re.search(r'(^|\t)"[^"\t]+" *[^"\s]', line) for line in sample)
    dialect = _Dialect(text.path, delimiter, delimiter == " " or _is_padded(sample, delimiter), not literal)

    skip = int(bool(declared))
    head = list(islice(dialect.rows(islice(text.lines(), skip, None), skip), len(sample) + 1))
    layout = find_layout(text.path, "line", head, expected)
    first = next((number for number, _ in head if number > layout.header_row), None)
    width = len(layout.columns)

    def batches() -> Iterator[pd.DataFrame]:
        if first is None:
            return
        before = first - 1
        blocks = text.blocks(_limits.batch_rows(width) * width * _CELL_CHARACTERS, skip=before)
        for block in filter(None, blocks):
            if (data := dialect.rectangle(block, layout)) is None:
                rows = layout.body(dialect.rows(lines_of(chain([block], blocks)), before), empty="")
                yield from batches_of_rows(rows, dict.fromkeys(layout.columns, pa.string()))
                return
            yield batch_of_arrow(data, before)
            before += len(data)

    return Table(
        text.path,
        layout.columns,
        batches,
        unit="line",
        delimiter="" if delimiter == _ONE_COLUMN else delimiter,
    )


def _first_lines(text: TextFile) -> list[str]:
    lines, filled, size = [], 0, 0
    for line in islice(text.lines(), 100 * HEAD_ROWS):
        lines.append(line)
        filled += bool(line.strip())
        size += len(line)
        if filled >= HEAD_ROWS or (size > _HEAD_CHARACTERS and filled >= 10):
            break
    return lines


def _split(lines: Iterable[str], delimiter: str) -> list[list[str]]:
    return [row for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if not is_blank(row)]


def _find_delimiter(lines: list[str]) -> str:
    """The separator that cuts the rows evenly and, among those that do, leaves most numbers whole."""
    merits = {}
    for delimiter in _DELIMITERS:
        rows = _split(lines, delimiter)
        body = rows[len(rows) // 2 :]
        widths = Counter(len(row) for row in body if len(row) > 1)
        if 2 * widths.total() >= len(body) > 0:
            width, even = widths.most_common(1)[0]
            numbers = sum(is_number(cell) for row in body for cell in row[:50])
            lists_whole = all(cell.count("[") == cell.count("]") for row in body for cell in row[:50])
            headed = sum(len(row) == width for row in rows)
            merits[delimiter] = (2 * even > len(body), lists_whole, numbers, headed)
    if not merits:
        return " " if _is_spaced(lines) else _ONE_COLUMN
    best = max(merits, key=lambda delimiter: merits[delimiter])
    rows = _split(lines, best)
    cut = [row for row in rows if len(row) > 1]
    if best == "," and len(rows[0]) == 1 and all(is_number(",".join(row)) for row in cut):
        return _ONE_COLUMN  # of numbers with decimal commas
    if len(rows[0]) == 1 and all(row[0].startswith("[") and row[-1].endswith("]") for row in cut):
        return _ONE_COLUMN  # of lists
    return best


def _is_spaced(lines: list[str]) -> bool:
    """Whether spaces separate columns of numbers, and are not merely inside the cells of one column."""
    rows = _split(map(str.strip, lines), " ")
    body = rows[(len(rows) + 1) // 2 :]
    even = len({len(row) for row in body}) == 1 and len(body[0]) > 1 and len(rows[0]) > 1
    return even and all(any(map(is_number, row)) and not is_number(" ".join(row)) for row in body)


def _is_padded(lines: list[str], delimiter: str) -> bool:
    mark = re.escape(delimiter)
    unquoted = re.split(r"[\r\n]+", re.sub(r'"[^"]*"', '""', "".join(lines)))
    bare = [line for line in unquoted if delimiter in line and line.strip(f"{delimiter} ")]
    spaced = sum(not re.search(rf"{mark}[^ {mark}\r\n]", line) for line in bare)
    around_quotes = any(re.search(rf'(^|{mark}) +"|" +({mark}|\r?$)', line) for line in bare)
    return around_quotes or 0 < spaced == len(bare)

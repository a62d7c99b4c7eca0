"""CSV, TSV and their relatives."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import pyarrow as pa

from smartcal.errors import InputError
from smartcal.files import _limits
from smartcal.files._cells import is_number
from smartcal.files._layout import HEAD_ROWS, find_layout, is_blank
from smartcal.files._table import NumberedRow, Table, batches_of_rows
from smartcal.files._text import TextFile

# Commas come last because they also turn up inside the numbers of files separated by the others.
_DELIMITERS = "\t;|,"
_ONE_COLUMN = "\x1f"
_HEAD_CHARACTERS = 2**20


def open_delimited(text: TextFile, expected: Sequence[str]) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), _limits.MAX_LINE_CHARACTERS))
    sample = _first_lines(text)
    declared = re.fullmatch(r'"?sep=([^"\r\n])"?\s*', sample[0], re.IGNORECASE) if sample else None
    delimiter = declared[1] if declared else _find_delimiter(sample)
    padded = _is_padded(sample, delimiter)

    # Many writers of TSV quote nothing, so a cell may open with a quotation of its own.
    literal = delimiter == "\t" and any(re.search(r'(^|\t)"[^"\t]+" *[^"\s]', line) for line in sample)

    def rows() -> Iterator[NumberedRow]:
        return _parse(text, delimiter, padded, literal, skip=int(bool(declared)))

    head = list(islice(rows(), max(len(sample), 1)))
    layout = find_layout(text.path, "line", head, expected)
    types = dict.fromkeys(layout.columns, pa.string())
    return Table(
        text.path,
        layout.columns,
        lambda: batches_of_rows(layout.body(rows(), empty=""), types),
        unit="line",
        delimiter=None if delimiter == _ONE_COLUMN else delimiter,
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
            merits[delimiter] = (2 * even > len(body), numbers, sum(len(row) == width for row in rows))
    if not merits:
        return _ONE_COLUMN
    best = max(merits, key=lambda delimiter: merits[delimiter])
    rows = _split(lines, best)
    cut = [row for row in rows if len(row) > 1]
    if best == "," and len(rows[0]) == 1 and all(is_number(",".join(row)) for row in cut):
        return _ONE_COLUMN  # of numbers with decimal commas
    return best


def _is_padded(lines: list[str], delimiter: str) -> bool:
    """Whether spaces set off the cells, as in ``a, "b"``. Otherwise a cell's spaces are its own."""
    mark = re.escape(delimiter)
    unquoted = re.split(r"[\r\n]+", re.sub(r'"[^"]*"', '""', "".join(lines)))
    bare = [line for line in unquoted if delimiter in line and line.strip(f"{delimiter} ")]
    spaced = sum(not re.search(rf"{mark}[^ {mark}\r\n]", line) for line in bare)
    around_quotes = any(re.search(rf'(^|{mark}) +"|" +({mark}|\r?$)', line) for line in bare)
    return around_quotes or 0 < spaced == len(bare)


def _parse(text: TextFile, delimiter: str, padded: bool, literal: bool, skip: int) -> Iterator[NumberedRow]:
    lines: Iterable[str] = islice(text.lines(), skip, None)
    if padded:
        after_quote = re.compile(rf'(?<=") +(?={re.escape(delimiter)}|\r?$)')
        lines = (after_quote.sub("", line) for line in lines)
    # Strict, or a stray quote would swallow the rows after it without a word.
    quote = None if literal else '"'
    reader = csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=padded, strict=True)
    number = skip + 1
    try:
        for cells in reader:
            yield number, cells
            number = skip + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{text.path}, line {number}: a quoted cell does not end properly ({error}). "
            'Close the quote, and write a quote inside a cell as "".'
        ) from None

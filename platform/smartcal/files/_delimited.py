"""CSV and its relatives, and the header of any sheet of cells: past titles, blank rows and empty margins."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa

from smartcal.errors import InputError
from smartcal.files import _limits
from smartcal.files._cells import as_text, is_blank, is_error, is_no_number, is_number, parse_label, tidy
from smartcal.files._table import NumberedRow, Table, batches_of_rows, loose_name, unique_names
from smartcal.files._text import TextFile

HEAD_ROWS = 100
_COLUMNS_INSPECTED = 50
# Commas and spaces come last, because they also turn up inside the cells of files separated by the others.
_SEPARATORS = "\t;|, "
_ONE_COLUMN = "\x1f"
_FRACTION = re.compile(r"(?<![\w.])\d+\.\d|\b0,\d\d")


def open_delimited(text: TextFile, expected: Sequence[str]) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), _limits.MAX_LINE_CHARACTERS))
    start = "".join(islice(filter(str.strip, text.lines()), 2 * HEAD_ROWS))
    declared = re.match(r'"?sep=([^"\r\n])"?\s*[\r\n]', start, re.IGNORECASE)
    separator = declared[1] if declared else _separator(start)
    mark = re.escape(separator)
    # Many writers of TSV quote nothing, so a cell may open with a quotation of its own.
    unquoted = separator == "\t" and re.search(r'(?m)(^|\t)"[^"\t\n]+(?<!\\)" *[^"\s]', start)
    backslashes = not unquoted and re.search(rf'\\"[^"{mark}\r\n]', start)
    padded = separator == " " or re.search(rf'(?m)(^|{mark}) +"|" +({mark}|\r?$)', _blanked(start, '""'))

    def rows() -> Iterator[NumberedRow]:
        lines: Iterator[str] = islice(text.lines(), bool(declared), None)
        if backslashes:  # as Spark writes a quote
            lines = (_doubling_quotes(line) if '"' in line else line for line in lines)
        if padded:
            spaces = re.compile(r"^ +|\s+$" if separator == " " else rf'(?<=") +(?={mark}|\r?$)')
            lines = (spaces.sub("", line) for line in lines)
        # Strict, or a stray quote would swallow the rows after it without a word.
        quote = None if unquoted else '"'
        reader = csv.reader(
            lines, delimiter=separator, quotechar=quote, skipinitialspace=bool(padded), strict=True
        )
        number = first = 1 + bool(declared)
        try:
            for cells in reader:
                yield number, cells
                number = first + reader.line_num
        except csv.Error as error:
            raise InputError(
                f"{text.path}, line {number}: a quoted cell does not end properly ({error}). Close the "
                """quote, and write a quote inside a cell as "". Spark does with option("escape", '"')."""
            ) from None

    header = find_header(text.path, "line", rows(), expected)
    types = dict.fromkeys(header.columns, pa.string())
    return Table(
        text.path, header.columns, lambda: batches_of_rows(header.body(rows(), ""), types), "line", separator
    )


def _blanked(text: str, filler: str) -> str:
    """Without what stands in quotes and in lists, which may hold any separator."""
    return re.sub(r'"[^"]*"|\[[^\]\r\n]*\]', filler, text)


def _doubling_quotes(line: str) -> str:
    return re.sub(r'\\([\\"])', lambda found: '""' if found[1] == '"' else "\\", line)


def _separator(start: str) -> str:
    """The separator of a typical row, since titles and short rows mislead. The header must hold it too."""
    lines = _blanked(start, "x").replace("'", "").splitlines() or [""]
    body = sorted(lines[len(lines) // 2 :], key=len)
    words = "".join(line for line in lines if not (is_number(line) or _FRACTION.search(line))) or lines[0]
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        allowed = "".join(each for each in _SEPARATORS if each in words)
        return sniffer.sniff(body[len(body) * 3 // 4].strip(" "), allowed).delimiter
    except csv.Error:
        return _ONE_COLUMN


@dataclass(frozen=True)
class Header:
    path: Path
    unit: str
    number: int
    cells: Sequence[Any]
    margin: int
    columns: list[str]

    def body(self, rows: Iterable[NumberedRow], empty: Any) -> Iterator[NumberedRow]:
        """The rows under the header, each cut or padded to the table's width."""
        start, width = self.margin, len(self.columns)
        repeated = None if any(map(is_number, self.columns)) else self.cells  # where files were joined
        for number, cells in rows:
            # A lone "" is how writers mark an empty cell in a table of one column.
            if (
                number <= self.number
                or cells == repeated
                or (is_blank(cells) and cells != [""] * (width == 1))
            ):
                continue
            if start or len(cells) != width:
                if not cells:
                    continue
                if not is_blank([*cells[:start], *cells[start + width :]]):
                    raise InputError(
                        f"{self.path}, {self.unit} {number}: there are more cells than the header's {width} "
                        f"({self.unit} {self.number}). Name every column, and quote cells that hold the "
                        "separator."
                    )
                cells = [*cells[start : start + width]]
                cells += [empty] * (width - len(cells))
            yield number, cells


def find_header(path: Path, unit: str, rows: Iterable[NumberedRow], expected: Sequence[str]) -> Header:
    """Find the header among the first rows. A row that holds an ``expected`` name is preferred."""
    head, texts = [], []
    for number, cells in islice((row for row in rows if not is_blank(row[1])), 2 * HEAD_ROWS):
        _limits.check_columns(path, len(cells))
        head.append((number, cells))
        texts.append([tidy(as_text(cell)) for cell in cells])
        if len(head) >= max(10, _limits.batch_rows(10 * len(cells))):
            break
    if not head:
        raise InputError(f"{path} is empty.")
    position = _header_position(texts, expected)
    names = _aligned(texts[position], texts[position + 1 :]) if unit == "line" else texts[position]
    if any(is_number(name) and not isinstance(parse_label(name), int) for name in names):
        raise InputError(
            f"{path}, {unit} {head[position][0]}: expected column names but found numbers. Add a header row."
        )
    used = {column for row in texts[position:] for column, cell in enumerate(row[: len(names)]) if cell}
    return Header(path, unit, *head[position], min(used), unique_names(names[min(used) : max(used) + 1]))


def _aligned(names: list[str], body: list[list[str]]) -> list[str]:
    """A header that is one cell off its rows, as R's ``write.table`` and ``numpy.savetxt`` write it."""
    if not names[-1] and not any(row[-1] for row in body):  # each line ends in a separator
        names, body = names[:-1], [row[:-1] for row in body]
    widths = {len(row) for row in body}
    if names[0] == "#" and widths == {len(names) - 1}:
        return names[1:]
    if widths == {len(names) + 1} and len({row[0] for row in body}) == len(body):
        cut_numbers = all(row[-2] in ("0", "1") and row[-1].isdigit() for row in body)  # by a decimal comma
        if any(row[-1] for row in body) and not cut_numbers:
            return ["", *names]
    return names


def _header_position(rows: list[list[str]], expected: Sequence[str]) -> int:
    body = [{k: cell for k, cell in enumerate(row) if cell} for row in rows[len(rows) // 2 :]]
    usual = sorted(k for k, n in Counter(k for row in body for k in row).items() if 2 * n >= len(body))
    inspected = usual[:_COLUMNS_INSPECTED]
    numeric = [k for k in inspected if 2 * sum(is_number(row.get(k, "")) for row in body) > len(body)]
    wanted = {loose_name(name) for name in expected if not is_number(name)}
    recurring = Counter((k, row.get(k)) for row in body for k in inspected)

    def spans(row: list[str]) -> bool:
        named = [k for k in usual if k < len(row) and row[k]]
        return 2 * len(named) > len(usual) or (bool(named) and named == usual[1:])

    def is_words(row: list[str]) -> bool:
        """Whether a row has words above the numbers, and is not a row of data with a faulty number."""
        cells = [row[k] for k in numeric if k < len(row) and row[k]]
        is_data = any(is_number(cell) or is_no_number(cell) or is_error(cell) for cell in cells)
        is_new = wanted.intersection(map(loose_name, row)) or all(recurring[at] < 2 for at in enumerate(row))
        return bool(cells and is_new and not is_data)

    # A title can be as wide as the table. The header is then the last row of words above the numbers.
    candidates = [position for position, row in enumerate(rows) if spans(row)] or [0]
    for position, following in pairwise(candidates):
        if wanted.intersection(map(loose_name, rows[position])) or not is_words(rows[following]):
            return position
    return candidates[-1]

"""CSV and its relatives, which Arrow parses a block of whole rows at a time."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from smartcal.errors import InputError
from smartcal.files import _limits
from smartcal.files._cells import is_number
from smartcal.files._header import HEAD_ROWS, find_header
from smartcal.files._table import NumberedRow, Table
from smartcal.files._text import TextFile
from smartcal.inputs import Array

# Commas and spaces come last, because they also turn up inside the cells of files separated by the others.
_SEPARATORS = "\t;|, "
_ONE_COLUMN = "\x1f"
_FRACTION = re.compile(r"(?<![\w.])\d+\.\d|\b0,\d\d")
_QUOTED = r'"(?:[^"]|"")*"'
_CELL_CHARACTERS = 8

#: Rows of one length: the line on which each starts, and their columns.
_Rectangle = tuple[Array, list[pa.Array]]


def open_delimited(text: TextFile, expected: Sequence[str]) -> Table:
    start = "".join(islice(filter(str.strip, text.lines()), 2 * HEAD_ROWS))
    dialect = _Dialect.of(text, start)
    header = find_header(text.path, "line", dialect.rows(min(len(start), 2**19)), expected)
    span = header.span

    def frame(lines: Array, texts: list[pa.Array]) -> pd.DataFrame:
        keep = header.marks_body(lines, texts)
        cells = [*texts, *[pa.nulls(len(lines), pa.string())] * (span.stop - len(texts))]
        filled = [cells[k].fill_null("") if cells[k].null_count else cells[k] for k in span]
        data = pa.table(filled, header.columns)
        data = data if keep.all() else data.filter(keep)
        return data.to_pandas(types_mapper=pd.ArrowDtype).set_axis(lines[keep])

    def batches() -> Iterator[pd.DataFrame]:
        size = _limits.batch_rows(len(span)) * len(span) * _CELL_CHARACTERS
        for rectangles in dialect.blocks(size, span.stop):
            if parts := [part for each in rectangles if len(part := frame(*each))]:
                yield pd.concat(parts).sort_index() if parts[1:] else parts[0]

    return Table(text.path, header.columns, batches, "line", dialect.separator)


@dataclass(frozen=True)
class _Dialect:
    text: TextFile
    separator: str
    quoted: bool
    #: Whether a backslash escapes a quote, as Spark writes it.
    backslashes: bool
    #: Whether spaces set off the cells, as in ``a, "b"``. Otherwise a cell's spaces are its own.
    padded: bool

    @classmethod
    def of(cls, text: TextFile, start: str) -> "_Dialect":
        declared = re.match(r'"?sep=([\t !#-~])"?\s*[\r\n]', start, re.IGNORECASE)
        separator = declared[1] if declared else _separator(start)
        mark = re.escape(separator)
        # Many writers of TSV quote nothing, so a cell may open with a quotation of its own.
        quoted = separator != "\t" or not re.search(r'(?m)(^|\t)"[^"\t\n]+(?<!\\)" *[^"\s]', start)
        backslashes = quoted and re.search(rf'\\"[^"{mark}\r\n]', start)
        padded = separator == " " or re.search(rf'(?m)(^|{mark}) +"|" +({mark}|\r?$)', _blanked(start, '""'))
        return cls(text, separator, quoted, bool(backslashes), bool(padded))

    def rows(self, size: int) -> Iterator[NumberedRow]:
        for rectangles in self.blocks(size + 1, 1):
            for line, *cells in sorted(
                row
                for lines, texts in rectangles
                for row in zip(lines.tolist(), *(column.to_pylist() for column in texts), strict=True)
            ):
                if line > 1 or not re.fullmatch("(?i)sep=.?", cells[0] or ""):
                    yield line, cells

    def blocks(self, size: int, width: int) -> Iterator[list[_Rectangle]]:
        """The rows in about ``size`` characters at a time. Most are expected to have ``width`` cells."""
        line, rest = 1, ""
        for block in self.text.blocks(size):
            if self.backslashes:
                block = re.sub(r'\\([\\"])', lambda found: '""' if found[1] == '"' else "\\", block)
            block = rest + block + "\n" * (not block.endswith(("\n", "\r")))
            rest = self._after_whole_rows(block)
            if whole := block[: len(block) - len(rest)]:
                n_lines = whole.count("\n") + (
                    whole.count("\r") - whole.count("\r\n") if "\r" in whole else 0
                )
                yield self._rectangles(self._unpadded(whole), width, line, n_lines)
                line += n_lines
            if len(rest) > _limits.MAX_LINE_CHARACTERS:
                break
        if rest:
            raise InputError(
                f"{self.text.path}, line {line}: a quoted cell does not end properly. Close the quote, and "
                """write a quote inside a cell as "". Spark does with option("escape", '"')."""
            )

    def _after_whole_rows(self, block: str) -> str:
        """From the first row with an unfinished quote, which Arrow would let swallow the rows after it."""
        if not self.quoted or '"' not in block:
            return ""
        mark, space = rf"\x{ord(self.separator):02x}", " " * self.padded
        pad = " *" * self.padded
        cell = rf'{pad}(?:{_QUOTED}{pad}|[^"{space}{mark}\r\n][^{mark}\r\n]*)?'
        return str(pc.replace_substring_regex(block, rf"^(?:{cell}(?:{mark}{cell})*[\r\n])*", ""))

    def _unpadded(self, block: str) -> str:
        if not self.padded:
            return block
        mark = re.escape(self.separator)
        after = r"[ \t]+(?![^\r\n])" if self.separator == " " else rf'(?<=") +(?![^{mark}\r\n])'
        return re.sub(rf"((?<![^ {mark}\r\n]){_QUOTED})|{after}|(?<![^{mark}\r\n]) +", r"\1", block)

    def _rectangles(self, block: str, width: int, first_line: int, n_lines: int) -> list[_Rectangle]:
        """Arrow takes rows of one length at a time, and hands back the others."""
        others: dict[int, dict[int, str]] = {}

        def set_aside(row: Any) -> str:
            others.setdefault(row.actual_columns, {})[row.number - 1] = row.text
            return "skip"

        def parse(text: str, n_columns: int) -> list[pa.Array]:
            _limits.check_columns(self.text.path, n_columns)
            names, content = [*map(str, range(n_columns))], text.encode()
            data = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content)),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator, quote_char=self.quoted and '"', newlines_in_values=True,
                    ignore_empty_lines=False, invalid_row_handler=set_aside,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), null_values=[""],
                    strings_can_be_null=True, quoted_strings_can_be_null=False,
                ),
            )  # fmt: skip
            return list(data.columns)

        usual = parse(block, width)
        parts = [(np.array([*rows]), parse("\n".join([*rows.values(), ""]), n)) for n, rows in others.items()]
        heights = np.ones(len(usual[0]) + sum(map(len, others.values())), dtype=int)
        parts.append(
            (np.delete(np.arange(len(heights)), [k for rows in others.values() for k in rows]), usual)
        )
        for rows, texts in parts if len(heights) < n_lines else ():
            for cells in texts:
                heights[rows] += pc.count_substring_regex(cells, r"\r\n|[\r\n]").fill_null(0).to_numpy()
        lines = first_line + heights.cumsum() - heights
        return [(lines[rows], texts) for rows, texts in parts]


def _blanked(text: str, filler: str) -> str:
    """Without what stands in quotes and in lists, which may hold any separator."""
    return re.sub(r'"[^"]*"|\[[^\]\r\n]*\]', filler, text)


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

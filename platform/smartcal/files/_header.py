"""Finds the table in a sheet of cells: past titles, blank rows and empty margins."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, pairwise
from pathlib import Path
from typing import Any

from smartcal.errors import InputError
from smartcal.files import _limits
from smartcal.files._cells import as_text, is_no_number, is_number, parse_label, tidy
from smartcal.files._table import NumberedRow, loose_name

HEAD_ROWS = 100
_COLUMNS_INSPECTED = 50


@dataclass(frozen=True)
class Layout:
    path: Path
    unit: str
    header_row: int
    header: Sequence[Any]
    margin: int
    columns: list[str]

    def body(self, rows: Iterable[NumberedRow], empty: Any) -> Iterator[NumberedRow]:
        """The rows under the header, each cut or padded to the table's width."""
        start, width = self.margin, len(self.columns)
        for number, cells in rows:
            # A lone "" is how writers mark an empty cell in a table of one column.
            if number <= self.header_row or (is_blank(cells) and not (width == 1 and cells == [""])):
                continue
            if cells == self.header and not any(map(is_number, self.columns)):
                continue  # repeated where files were joined
            if start or len(cells) != width:
                if not is_blank([*cells[:start], *cells[start + width :]]):
                    raise InputError(
                        f"{self.path}, {self.unit} {number}: there are more cells than the header's {width} "
                        f"({self.unit} {self.header_row}). Name every column, and quote cells that hold the "
                        "separator."
                    )
                cells = [*cells[start : start + width]]
                cells += [empty] * (width - len(cells))
            yield number, cells


def is_blank(cells: Sequence[Any]) -> bool:
    for cell in cells:  # noqa: SIM110 (runs once a row, and a generator takes three times as long)
        if cell is not None and (not isinstance(cell, str) or cell.strip()):
            return False
    return True


def find_layout(path: Path, unit: str, head: Sequence[NumberedRow], expected: Sequence[str]) -> Layout:
    """Find the header among the first rows. A row that holds an ``expected`` name is preferred."""
    head = [row for row in head if not is_blank(row[1])]
    if not head:
        raise InputError(f"{path} is empty.")
    rows = []
    for _, cells in head:
        _limits.check_columns(path, len(cells))
        rows.append([tidy(as_text(cell)) for cell in cells])
    position = _header_position(rows, expected)
    names = rows[position]
    if unit == "line":
        names = _aligned(names, rows[position + 1 :])
    used = {column for row in rows[position:] for column, cell in enumerate(row[: len(names)]) if cell}
    columns = [names[i] or _unnamed(i - min(used), names) for i in range(min(used), max(used) + 1)]
    if any(is_number(name) and not isinstance(parse_label(name), int) for name in names):
        raise InputError(
            f"{path}, {unit} {head[position][0]}: expected column names but found numbers. Add a header row."
        )
    return Layout(path, unit, head[position][0], head[position][1], min(used), columns)


def _unnamed(position: int, names: list[str]) -> str:
    """As pandas names it. A table that pandas saved twice already has the plain name."""
    name = f"Unnamed: {position}"
    return next(each for each in chain([name], (f"{name}.{k}" for k in count(1))) if each not in names)


def _aligned(names: list[str], body: list[list[str]]) -> list[str]:
    """A header that is one cell off its rows, as R's ``write.table`` and ``numpy.savetxt`` write it."""
    widths = {len(row) for row in body}
    if names[0] == "#" and widths == {len(names) - 1}:
        return names[1:]
    if widths == {len(names) + 1} and len({row[0] for row in body}) == len(body):
        cut_numbers = all(row[-2] in ("0", "1") and row[-1].isdigit() for row in body)  # by a decimal comma
        if any(row[-1] for row in body) and not cut_numbers:
            return ["", *names]
    return names


def _header_position(rows: list[list[str]], expected: Sequence[str]) -> int:
    body = rows[len(rows) // 2 :]
    filled = Counter(column for row in body for column, cell in enumerate(row) if cell)
    usual = sorted(column for column, n_cells in filled.items() if 2 * n_cells >= len(body))

    def spans(row: list[str]) -> bool:
        named = [column for column in usual if column < len(row) and row[column]]
        return 2 * len(named) > len(usual) or (bool(named) and named == usual[1:])

    candidates = [position for position, row in enumerate(rows) if spans(row)] or [0]
    wanted = {loose_name(name) for name in expected if not is_number(name)}
    numeric = [
        column
        for column in usual[:_COLUMNS_INSPECTED]
        if 2 * sum(column < len(row) and is_number(row[column]) for row in body) > len(body)
    ]

    def heads_numbers(row: list[str]) -> bool:
        cells = [row[column] for column in numeric if column < len(row) and row[column]]
        return bool(cells) and not any(is_number(cell) or is_no_number(cell) for cell in cells)

    # A title can be as wide as the table. The header is then the last row of words above the numbers.
    for position, following in pairwise(candidates):
        if wanted.intersection(map(loose_name, rows[position])) or not heads_numbers(rows[following]):
            return position
    return candidates[-1]

"""An opened file of any format: its columns, its rows in batches, and its cells as numbers."""

import fnmatch
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from smartcal.errors import InputError, SmartCalWarning
from smartcal.files import _limits
from smartcal.files._cells import (
    AmbiguousNumberError,
    as_cells,
    as_list,
    as_text,
    decimal_mark,
    first_filled,
    name_key,
    parse_number,
)
from smartcal.inputs import COLUMN_SPELLINGS, listing, were_chosen

NumberedRow = tuple[int, Sequence[Any]]

#: The names under which a file of arrays lists the class of each score column.
CLASS_LISTS = ("classes", "classes_", "class_names", "class_labels", "label_names", "target_names")

#: Of the rows that a pass leaves out, only so many are remembered for the warning.
LINES_NAMED = 10

_HEAD_ROWS, _HEAD_BYTES = 200, 32 * 2**20
_NUMBERED = re.compile(r"(\D*)(\d{1,18})(\D*)")
_INDEX_NAME = re.compile(r"unnamed: \d+(\.\d+| \(again\))*|__index_level_\d+__|")
# About what a cell costs while it is a Python object.
_OBJECT_BYTES = 64
TAKEN_AS_RANDOM = (
    "The labelled rows are taken for a random draw. If `smartcal sample` chose them, that biases the "
    "results: give the file that it wrote as --labels-from, with the three columns that it added."
)
_AGAIN = " (again)"
_EMPTY, _NULL = pa.scalar(""), pa.scalar(None, pa.string())

#: A name as the gate compares it: in any letter case and spacing.
loose_name = lru_cache(maxsize=2**16, typed=True)(COLUMN_SPELLINGS[1])


@dataclass
class Source:
    """A table's batches. Some formats save work by leaving out the columns that nobody asks for."""

    #: The batches, with at least these columns; None stands for all.
    read: Callable[[Sequence[str] | None], Iterator[pd.DataFrame]]
    #: If these rows were drawn from a file's: where all of them come from.
    whole: "Source | None" = None

    def __call__(self) -> Iterator[pd.DataFrame]:
        return self.read(None)

    @cached_property
    def first(self) -> list[pd.DataFrame]:
        """The file's first rows."""
        if self.whole is not None:
            return self.whole.first
        parts: list[pd.DataFrame] = []
        for batch in self():
            parts.append(batch.head(_HEAD_ROWS - sum(map(len, parts))))
            if sum(map(len, parts)) == _HEAD_ROWS or sum(map(bytes_of, parts)) > _HEAD_BYTES:
                break
        return parts


@dataclass
class Table:
    """A table that can be read many times, a batch at a time.

    A batch is a DataFrame of the cells as the file holds them, indexed by the line or row number that
    the file's owner would look for. Its columns are Arrow-backed, or ``object`` where types are mixed.
    """

    path: Path
    columns: list[str]
    batches: Callable[[], Iterator[pd.DataFrame]]
    unit: str = "row"
    #: None unless the file is delimited text, where a cell of digits has no type.
    separator: str | None = None
    n_rows: int | None = None
    #: Whether the format declares its columns' types, so that text is text even if it is all digits.
    typed: bool = False
    #: False for a partitioned folder, which has lost the order in which its rows were made.
    in_order: bool = True
    #: The class of each score column, where the file lists them apart from its rows.
    classes: list[Any] | None = None
    #: Further columns, each made from a batch: from inside its cells, or from a second file.
    derived: dict[str, Callable[[pd.DataFrame], pd.Series]] = field(default_factory=dict)
    #: The derived columns that hold one number for each class, by the name of what they came from.
    families: dict[str, tuple[str, ...]] = field(default_factory=dict)
    #: The columns whose content has gone into derived ones.
    spent: frozenset[str] = frozenset()
    #: What the user should hear about how it was read.
    notes: tuple[str, ...] = ()
    #: If the labels are in a second file: names the places there of these rows' labels.
    locate_labels: Callable[[Collection[int]], str] | None = None
    #: The columns of labels from a second file that has no sampling weights.
    unweighted_labels: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _limits.check_columns(self.path, len(self.columns))
        if not isinstance(every_column := self.batches, Source):
            self.batches = Source(lambda _: every_column())

    @property
    def source(self) -> Source:
        assert isinstance(self.batches, Source)
        return self.batches

    @property
    def is_part(self) -> bool:
        """Whether the rows, once loaded, are only a draw from those of the file."""
        return self.source.whole is not None

    @property
    def whole(self) -> "Table":
        return replace(self, batches=self.source.whole or self.source)

    def needed_for(self, columns: Sequence[str]) -> Sequence[str] | None:
        """The file's own columns behind these; None for all, from any of which a derived one may be made."""
        return list(dict.fromkeys(columns)) if self.derived.keys().isdisjoint(columns) else None

    def read(self, columns: Sequence[str]) -> Iterator[pd.DataFrame]:
        """Some columns of each batch."""
        columns = list(dict.fromkeys(columns))
        return (self.select(batch, columns) for batch in self.source.read(self.needed_for(columns)))

    @property
    def all_columns(self) -> list[str]:
        return list(dict.fromkeys([*self.columns, *self.derived]))

    @property
    def data_columns(self) -> list[str]:
        """The columns, less those that are spent or have no name, such as a pandas index."""
        return [name for name in self.all_columns if name not in self.spent and not is_unnamed(name)]

    @cached_property
    def head(self) -> pd.DataFrame:
        """The first rows, by which columns are recognised."""
        parts = [self.select(batch, self.all_columns) for batch in self.source.first]
        if not sum(map(len, parts)):
            raise InputError(f"{self.path} has a header but no rows.")
        return joined_batches(parts)

    def select(self, batch: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
        """Some columns of a batch, derived ones included."""
        if self.derived.keys().isdisjoint(columns):
            return batch if batch.columns.tolist() == list(columns) else batch[list(columns)]
        cells = {name: self.derived[name](batch) if name in self.derived else batch[name] for name in columns}
        return pd.DataFrame(cells, index=batch.index)

    def noting(self, note: str) -> "Table":
        return replace(self, notes=(*self.notes, note))

    def matches(self, name: str) -> list[str]:
        """The column called ``name``, or else those that differ from it only in case and spacing."""
        if name in self.derived or name in self.columns:
            return [name]
        return self._by_loose_name.get(loose_name(name), [])

    def column(self, name: str, flag: str) -> str:
        found = self.matches(name)
        if len(found) != 1:
            problem = "several columns like" if found else "no column"
            raise InputError(
                f"{self.path} has {problem} {name!r}. Give {flag} one of: "
                f"{listing(found or self.all_columns, 30)}."
            )
        return found[0]

    def column_or_number(self, count: str | None) -> str | int | None:
        """What ``--count`` gives."""
        if count is None or (count.isdecimal() and not self.matches(count)):
            return None if count is None else int(count)
        return self.column(count, "--count")

    def listed_columns(self, given: Sequence[str], flag: str, taken: Collection[str] = ()) -> list[str]:
        """The columns that a flag names: one by one, separated by commas, or as a pattern: ``p_*``."""
        columns: list[str] = []
        for name in (part for item in given for part in ([item] if self.matches(item) else item.split(","))):
            found = []
            if "*" in name and not self.matches(name):
                free = (column for column in self.data_columns if column not in taken)
                found = [c for c in free if fnmatch.fnmatchcase(loose_name(c), loose_name(name))]
            columns += in_number_order(found) or [self.column(name, flag)]
        return columns

    def check_single(self, columns: Iterable[str]) -> None:
        """Refuse to use one of several columns that the file gives one name."""
        known = set(self.columns)
        for name in (column.removesuffix(_AGAIN) for column in columns):
            if name + _AGAIN in known and not is_unnamed(name):
                raise InputError(f"{self.path} has 2 columns named {name!r}, or more. Rename all but one.")

    def check_not_sampled(self, labelled: np.ndarray) -> None:
        """Refuse this table's labels, which have no weights, if ``smartcal sample`` chose their rows."""
        if were_chosen(labelled):
            raise InputError(
                f"`smartcal sample` chose the labelled rows of {self.path}, and without their weights the "
                "results would be biased. Copy the labels into the file that it wrote, and give that as "
                "--labels-from, beside the scores as they were before any of these labels. On those scores, "
                "the same `sample` command writes that file again."
            )

    def check_complete(self, empty_rows: Collection[int], what: str, skip: bool, more: int = 0) -> None:
        """Name the rows with an empty cell: in an error, or in a warning if the user asked to skip them."""
        if len(empty_rows) and not (skip and self.is_part):  # the pass over all rows will name them
            empty_rows = (
                [*empty_rows][:LINES_NAMED] if self.is_part else empty_rows
            )  # their number is unknown
            problem = f"{self.locate(empty_rows)}{f' and {more:,} more' * bool(more)}: no value for {what}."
            assumed = f" {TAKEN_AS_RANDOM}" * any(repr(name) in what for name in self.unweighted_labels)
            if not skip:
                raise InputError(
                    f"{problem} Fill it in, or leave such rows out with --skip-incomplete.{assumed}"
                )
            warnings.warn(f"{problem} Left out.{assumed}", SmartCalWarning, stacklevel=3)

    def load(self, columns: Sequence[str]) -> pd.DataFrame:
        """All rows of some columns."""
        # Scores and labels are loaded apart, so a lone column counts as two.
        remedy, width = "Use a sample of its rows.", max(2, len(set(columns)))

        def check(rows: int, size: int) -> None:
            _limits.check_bytes(self.path, size, _limits.MAX_LOADED_BYTES, remedy)
            if rows * width > _limits.MAX_LOADED_CELLS:
                raise InputError(f"{self.path} has over {_limits.MAX_LOADED_CELLS:,} cells. {remedy}")

        check(0 if self.is_part else self.n_rows or 0, 0)
        parts, rows, size = [], 0, 0
        for cells in self.read(columns):
            parts.append(cells)
            check(rows := rows + len(cells), size := size + bytes_of(cells))
        return joined_batches(parts) if rows else self.head

    def numbers(self, column: pd.Series) -> np.ndarray:
        """A column of a batch as float64, with NaN for empty cells."""
        plain = self._plain_numbers(column)
        if plain is not None:
            return plain
        mark = self.decimal_mark(column.name)
        values = np.empty(len(column))
        for position, cell in enumerate(as_cells(column)):
            try:
                values[position] = parse_number(cell, mark)
            except ValueError as error:
                problem = (
                    "could have a decimal comma or a thousands separator. Write it with neither"
                    if isinstance(error, AmbiguousNumberError)
                    else "is not a number. Correct it, or empty the cell"
                )
                where = self.locate([column.index[position]])
                raise InputError(
                    f"{where}: {str(cell)[:60]!r} in column {column.name!r} {problem}."
                ) from None
        return values

    def list_width(self, name: str) -> int:
        """The length of the lists that a column holds, or 0 if it holds none."""
        if (column := self.head[name]).dtype.kind in "fiub":
            return 0
        return len(as_list(first_filled(as_cells(column))))

    def matrix(self, cells: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
        """The numbers in these columns of a batch, or in one column of lists."""
        if len(columns) > 1 or not (width := self.list_width(columns[0])):
            return np.column_stack([self.numbers(cells[name]) for name in columns])
        _limits.check_list(self.path, columns[0], width)
        column = cells[columns[0]]
        if column.dtype != object and not column.hasnans:
            with suppress(pa.ArrowException):  # which names no row
                lists = pa.chunked_array(pa.array(column)).cast(pa.list_(pa.float64(), width))
                return np.array(pc.list_flatten(lists)).reshape(-1, width)
        values = np.full((len(column), width), np.nan)
        for position, cell in enumerate(as_cells(column)):
            if cell is None or cell == "":
                continue
            try:
                if len(items := as_list(cell)) != width:
                    raise ValueError(as_text(cell))
                values[position] = [x if type(x) is float else parse_number(x, ".") for x in items]
            except ValueError as error:
                remedy = " Convert the array with .tolist() before saving it." if "np." in str(error) else ""
                raise InputError(
                    f"{self.locate([column.index[position]])}: {column.name!r} should be a list of {width} "
                    f"numbers, but holds {str(error)[:60]!r}.{remedy}"
                ) from None
        return values

    def locate(self, rows: Collection[int]) -> str:
        """Name rows for a message, as in ``scores.csv, lines 4, 9``."""
        return f"{self.path}, {self.unit}{'s' * (len(rows) > 1)} {listing([int(row) for row in rows])}"

    def _plain_numbers(self, column: pd.Series) -> np.ndarray | None:
        """The fast way, for numeric columns and for text that needs no interpreting."""
        if column.dtype.kind == "f":
            return column.array.to_numpy(dtype=float, na_value=np.nan)
        try:
            cells = pa.array(column)
            if pa.types.is_string(cells.type):
                cells = pc.utf8_trim_whitespace(cells)
                cells = pc.if_else(pc.equal(cells, _EMPTY), _NULL, cells)
            if column.dtype == object and not pa.types.is_floating(cells.type):
                return None
            values = pc.cast(cells, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        except (pa.ArrowException, OverflowError):
            return None
        if pa.types.is_string(cells.type) and self._table_mark == "," == self.decimal_mark(column.name):
            return None  # 1.234 is over a thousand here
        return values

    def decimal_mark(self, name: str) -> str | None:
        """The decimal mark that a column shows, or else the one that the table shows."""
        cells = as_cells(self.head[name])
        likely = "," if self.separator == ";" and any("," in str(cell) for cell in cells) else None
        return decimal_mark(cells) or self._table_mark or likely

    @cached_property
    def _table_mark(self) -> str | None:
        sample = self.head.iloc[:50, :100]
        return decimal_mark(cell for name in sample for cell in as_cells(sample[name]))

    @cached_property
    def _by_loose_name(self) -> dict[str, list[str]]:
        columns: dict[str, list[str]] = {}
        for name in self.all_columns:
            columns.setdefault(loose_name(name), []).append(name)
        for name in self.columns[:1]:
            columns.setdefault(loose_name(name.removeprefix("#")), [name])  # a header written as a comment
        return columns


def bytes_of(batch: pd.DataFrame) -> int:
    return sum(column.nbytes for _, column in batch.items())


def joined_batches(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(parts) if len(parts) > 1 else parts[0]


def is_unnamed(column: str) -> bool:
    return bool(_INDEX_NAME.fullmatch(name_key(column)))


def unique_names(names: Iterable[str]) -> list[str]:
    """A name for every column. An empty one is named as pandas does, and a repeated one is marked."""
    found: dict[str, None] = {}
    for position, given in enumerate(names):
        name = given or f"Unnamed: {position}"
        while name in found:
            name += _AGAIN
        found[name] = None
    return list(found)


def in_number_order(columns: list[str]) -> list[str]:
    numbers = {column: int(found[2]) for column in columns if (found := _NUMBERED.fullmatch(column))}
    return sorted(columns, key=numbers.__getitem__) if len(numbers) == len(columns) else columns


def numbered_groups(columns: Iterable[str]) -> list[tuple[str, ...]]:
    """Columns whose names differ only in a number, such as ``p0`` and ``p1``."""
    groups: dict[tuple[str, str], list[str]] = {}
    for column in columns:
        if found := _NUMBERED.fullmatch(loose_name(column)):
            groups.setdefault((found[1], found[3]), []).append(column)
    return [tuple(in_number_order(group)) for group in groups.values() if len(group) > 1]


def batches_of_rows(
    rows: Iterable[NumberedRow], types: dict[str, pa.DataType | None]
) -> Iterator[pd.DataFrame]:
    """Gather rows of equal length into batches. A column whose type is None keeps Python objects."""
    rows = iter(rows)
    while batch := list(islice(rows, _limits.batch_rows(len(types), _OBJECT_BYTES * len(types)))):
        numbers, cells = zip(*batch, strict=True)
        index = pd.Index(np.array(numbers))
        columns = {
            name: pd.Series(own, index, object if kind is None else pd.ArrowDtype(kind))
            for (name, kind), own in zip(types.items(), map(list, zip(*cells, strict=True)), strict=True)
        }
        yield pd.DataFrame(columns, index=index)


def column_types(path: Path, rows: Iterable[Iterable[tuple[str, Any]]]) -> dict[str, pa.DataType | None]:
    """Each column's type in formats where every cell has a type of its own. None stands for a mixture."""
    seen: dict[str, set[type]] = {}
    for row in rows:
        for name, cell in row:
            seen.setdefault(name, set()).add(
                object if type(cell) is int and abs(cell) > 2**53 else type(cell)
            )
        _limits.check_columns(path, len(seen))
    fitting = ({str}, pa.string()), ({bool}, pa.bool_()), ({int}, pa.int64()), ({int, float}, pa.float64())
    return {
        name: next((arrow for fits, arrow in fitting if kinds - {type(None)} <= fits), None)
        for name, kinds in seen.items()
    }

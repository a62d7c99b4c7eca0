"""JSON Lines, and JSON documents that hold a table."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from smartcal.errors import InputError
from smartcal.files import _limits
from smartcal.files._cells import tidy
from smartcal.files._table import CLASS_LISTS, Table, batches_of_rows, column_types, unique_names
from smartcal.files._text import TextFile


def is_json(text: TextFile) -> bool:
    named = {".jsonl", ".ndjson", ".json"}.intersection(map(str.lower, text.path.suffixes[-2:]))
    return bool(named or re.match(r'\s*(\[\s*)?\{\s*"', text.start(4096)))


def open_json(text: TextFile) -> Table:
    start = text.start(_limits.MAX_LINE_CHARACTERS)
    first_line_is_a_record = re.match(r"\s*\{[^\r\n]*\}[ \t]*(?=[\r\n]|$)(\s*\S)?", start)
    if first_line_is_a_record and (first_line_is_a_record[1] or ".jsonl" in text.path.suffixes):
        return _table(text.path, lambda: _lines(text), "line")
    content = text.start(_limits.MAX_JSON_CHARACTERS + 1)
    _limits.check_bytes(text.path, len(content), _limits.MAX_JSON_CHARACTERS, "Save it as JSON Lines.")
    records, classes = _records(text.path, _parse(text.path, content.rstrip() or "[]", 1, "JSON"))
    return _table(text.path, lambda: enumerate(records, start=1), "row", classes)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys)


def _parse(path: Path, content: str, line: int, expected: str) -> Any:
    try:
        return _DECODER.decode(content)
    except (ValueError, RecursionError) as error:
        line += getattr(error, "lineno", 1) - 1
        raise InputError(
            f"{path}, line {line}: expected {expected} ({getattr(error, 'msg', error)})."
        ) from None


def _lines(text: TextFile) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(text.lines(), start=1):
        if line.strip():
            yield number, _parse(text.path, line.strip(), number, "one JSON object on each line")


def _records(path: Path, document: Any) -> tuple[list[Any], list[Any] | None]:
    """The rows, and any list of the classes. An object's lists and objects are pandas' to make a table of."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document], None
    parts = {name: part for name, part in document.items() if isinstance(part, list | dict) and part}
    lists = {name: part for name, part in parts.items() if isinstance(part, list)}
    nested = [name for name in lists if isinstance(lists[name][0], list | dict)]
    named = next((name for name in CLASS_LISTS if nested and name in lists and name not in nested), None)
    classes = lists.pop(named) if named else None
    if len(lists) == 1 and nested and isinstance(lists[nested[0]][0], dict):
        return lists[nested[0]], classes
    if len(parts) < min(2, len(document)) or not parts:
        return [document], None
    try:
        if {"data", "columns"} <= set(lists):
            frame = pd.DataFrame(lists["data"], columns=lists["columns"], dtype=object)
        else:
            frame = pd.DataFrame(lists or parts, dtype=object)
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: each list needs one entry for each row ({error}).") from None
    # Of two levels of keys, the rows are the numbered ones, or else the more numerous.
    rows, columns = ((all(str(key).isdigit() for key in keys), len(keys)) for keys in frame.axes)
    by_row = not lists and columns > rows
    return (frame.T if by_row else frame).rename(columns=str).to_dict("records"), classes


def _table(
    path: Path, records: Callable[[], Iterable[tuple[int, Any]]], unit: str, classes: list[Any] | None = None
) -> Table:
    def cells() -> Iterator[Iterable[tuple[str, Any]]]:
        for number, record in records():
            if not isinstance(record, dict):
                raise InputError(
                    f"{path}, {unit} {number}: expected one JSON object for each row, with the columns' "
                    f"names as its keys, but found a {type(record).__name__}."
                )
            yield record.items()

    # Any record may bring a new key or type, so the columns are known only after a pass over them all.
    if not (found := column_types(path, cells())):
        raise InputError(f"{path} is empty.")
    types = dict(zip(unique_names(map(tidy, found)), found.values(), strict=True))

    def batches() -> Iterator[pd.DataFrame]:
        return batches_of_rows(((number, [*map(row.get, found)]) for number, row in records()), types)

    return Table(path, list(types), batches, unit, classes=classes)

"""JSON Lines, and JSON documents that hold a table."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from smartcal.errors import InputError
from smartcal.files import _limits
from smartcal.files._cells import as_text, tidy
from smartcal.files._table import CLASS_LISTS, ColumnTypes, Table, batches_of_rows
from smartcal.files._text import TextFile

Record = dict[str, Any]


def is_json(text: TextFile) -> bool:
    named = {".jsonl", ".ndjson", ".json"}.intersection(map(str.lower, text.path.suffixes[-2:]))
    return bool(named or re.match(r'\s*(\[\s*)?\{\s*"', text.start(4096)))


def open_json(text: TextFile) -> Table:
    if _has_a_record_on_each_line(text):
        return _table(text.path, lambda: _lines(text), "line")
    content = text.start(_limits.MAX_JSON_CHARACTERS + 1)
    _limits.check_bytes(text.path, len(content), _limits.MAX_JSON_CHARACTERS, "Save it as JSON Lines.")
    document = _parse(text.path, content, 1, "JSON") if content.strip() else []
    classes = _take_classes(document)
    records = _records(text.path, document)
    return _table(text.path, lambda: enumerate(records, start=1), "row", classes)


def _has_a_record_on_each_line(text: TextFile) -> bool:
    lines = list(islice(filter(str.strip, text.start(_limits.MAX_LINE_CHARACTERS).split("\n", 100)), 2))
    if ".jsonl" in text.path.suffixes:
        return bool(lines) and not re.match(r"\s*(\[|\{\s*$)", lines[0])
    return len(lines) == 2 and lines[0].lstrip().startswith("{") and lines[0].rstrip().endswith("}")


def _unique_keys(pairs: list[tuple[str, Any]]) -> Record:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError("a key is repeated")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys)


def _parse(path: Path, content: str, line: int, expected: str) -> Any:
    try:
        value = _DECODER.decode(content)
        if "\\ud" in content or "\\uD" in content:
            json.dumps(value, ensure_ascii=False).encode()  # fails on half a surrogate pair
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {line + error.lineno - 1}: expected {expected} ({error.msg})."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}, line {line}: expected {expected} ({error}).") from None
    return value


def _lines(text: TextFile) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(text.lines(), start=1):
        if line.strip():
            yield number, _parse(text.path, line.strip(), number, "one JSON object on each line")


def _take_classes(document: Any) -> list[Any] | None:
    """Remove and return the list of classes from a document that has a list of rows of scores."""
    if isinstance(document, dict) and any(_is_list_of(value, list | dict) for value in document.values()):
        for name in CLASS_LISTS:
            if _is_list_of(document.get(name), str | int):
                return document.pop(name)
    return None


def _is_list_of(value: Any, kind: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], kind)


def _records(path: Path, document: Any) -> list[Any]:
    """The rows of a list of records, of an object around one, or of any orientation that pandas writes."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    values = list(document.values())
    if _is_list_of(document.get("columns"), str | int) and _is_list_of(document.get("data"), list):
        names = list(map(as_text, document["columns"]))
        if any(not isinstance(row, list) or len(row) != len(names) for row in document["data"]):
            raise InputError(f"{path}: each row of 'data' needs one value for each of the 'columns'.")
        return [dict(zip(names, row, strict=True)) for row in document["data"]]
    if values and all(isinstance(value, dict) for value in values):
        by_row = all(key.isdigit() for key in document) or len(values) > len(values[0]) > 0
        if by_row and not all(key.isdigit() for key in values[0]):
            return values
        rows = dict.fromkeys(key for column in values for key in column)
        return [{name: column.get(row) for name, column in document.items()} for row in rows]
    lists = {name: value for name, value in document.items() if isinstance(value, list)}
    if len(lists) == 1 and _is_list_of(only := next(iter(lists.values())), dict):
        return only
    if not lists or (len(lists) < len(values) and len(lists) < 2):
        return [document]
    if len({len(value) for value in lists.values()}) > 1:
        sizes = ", ".join(f"{name!r} has {len(value):,}" for name, value in islice(lists.items(), 10))
        raise InputError(f"{path}: each list needs one entry for each row, but {sizes}.")
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def _table(
    path: Path, records: Callable[[], Iterable[tuple[int, Any]]], unit: str, classes: list[Any] | None = None
) -> Table:
    # Any record may bring a new key or type, so the columns are known only after a pass over them all.
    found = ColumnTypes()
    for number, record in records():
        if not isinstance(record, dict):
            raise InputError(
                f"{path}, {unit} {number}: expected one JSON object for each row, with the columns' names as "
                f"its keys, but found a {type(record).__name__}."
            )
        found.add(record.items())
        _limits.check_columns(path, len(found.seen))
    if not found.seen:
        raise InputError(f"{path} is empty.")
    keys = list(found.seen)
    columns = [tidy(key) for key in keys]
    types = dict(zip(columns, found.arrow().values(), strict=True))  # Table refuses repeated names

    def batches() -> Iterator[Any]:
        rows = ((number, [record.get(key) for key in keys]) for number, record in records())
        return batches_of_rows(rows, types)

    return Table(path, columns, batches, unit=unit, classes=classes)

"""JSON Lines: one object to a line."""

import json
from collections.abc import Iterator
from typing import Any

from smartcal.errors import InputError
from smartcal.files import _limits
from smartcal.files._cells import tidy
from smartcal.files._table import ColumnTypes, Table, batches_of_rows
from smartcal.files._text import TextFile


def open_json_lines(text: TextFile) -> Table:
    # Any line may bring a new key or type, so the columns are known only after a pass over the file.
    found = ColumnTypes()
    for _, record in _records(text):
        found.add(record.items())
        _limits.check_columns(text.path, len(found.seen))
    if not found.seen:
        raise InputError(f"{text.path} is empty.")
    keys = list(found.seen)
    columns = [tidy(key) for key in keys]
    types = dict(zip(columns, found.arrow().values(), strict=True))  # Table refuses repeated names

    def batches() -> Iterator[Any]:
        rows = ((number, [record.get(key) for key in keys]) for number, record in _records(text))
        return batches_of_rows(rows, types)

    return Table(text.path, columns, batches, unit="line")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError("a key is repeated")
    return record


def _records(text: TextFile) -> Iterator[tuple[int, dict[str, Any]]]:
    decoder = json.JSONDecoder(object_pairs_hook=_unique_keys)
    for number, line in enumerate(text.lines(), start=1):
        if not line.strip():
            continue
        try:
            record = decoder.decode(line.strip())
            if not isinstance(record, dict):
                raise ValueError(f"found a {type(record).__name__}")
            if "\\ud" in line or "\\uD" in line:
                json.dumps(record, ensure_ascii=False).encode()  # fails on half a surrogate pair
        except (ValueError, RecursionError) as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else error
            raise InputError(
                f"{text.path}, line {number}: expected one JSON object on each line ({cause})."
            ) from None
        yield number, record

"""The one writer of a build, which commits records in batches."""

import time
from collections.abc import Iterable

from smartcal_kb import Record, Store, TaskRecord

_SECONDS = 2
_RECORDS = 5000
_BYTES = 64 * 2**20


class BatchWriter:
    def __init__(self, store: Store, build: str) -> None:
        self._store = store
        self._build = build
        self._batch: list[Record] = []
        self._bytes = 0
        self._written_at = time.monotonic()

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            self._batch.append(record)
            if isinstance(record, TaskRecord):
                self._bytes += len(record.predictions or b"")

    def flush_if_due(self) -> None:
        full = len(self._batch) >= _RECORDS or self._bytes >= _BYTES
        if full or time.monotonic() >= self._written_at + _SECONDS:
            self.flush()

    def flush(self) -> None:
        """The batch is dropped only once committed, so an interrupted flush can be repeated."""
        if self._batch:
            self._store.write(self._batch, self._build)
        self._batch, self._bytes, self._written_at = [], 0, time.monotonic()

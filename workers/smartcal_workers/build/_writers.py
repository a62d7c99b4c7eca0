"""Commits a build's results in batches, without ever making the driver's loop wait."""

import time
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

from smartcal_kb import Store
from smartcal_workers.build._parcel import Parcel

if TYPE_CHECKING:
    from smartcal_workers.build._write_tasks import WriteTasks

_BATCH_SECONDS = 2
_BATCH_RECORDS = 5000
_BATCH_BYTES = 64 * 2**20
# Beyond either of these the build starts no new work, until the database has caught up.
_BACKLOG_BATCHES_PER_WRITER = 3
_BACKLOG_BYTES = 512 * 2**20


@dataclass(eq=False)
class Ticket:
    """A parcel's place in the queue. It is committed after, or with, the one that it refers to."""

    parcel: Parcel | None  # None once it is committed
    after: "Ticket | None"
    n_records: int
    n_bytes: int


class Writers:
    """Holds each parcel until it is committed: by a Ray task where that works, or else by a thread here.

    Writing twice is harmless, so a batch whose fate is unknown is simply written again.
    """

    def __init__(self, store: Store, build: str) -> None:
        self.tasks: WriteTasks | None = None
        self._store, self._build = store, build
        self._thread = ThreadPoolExecutor(1, "smartcal-writer")
        self._uncommitted: dict[Ticket, None] = {}
        self._records = self._bytes = 0
        self._under_way: dict[Future[bool], list[Ticket]] = {}
        self._own: Future[bool] | None = None
        self._sent_at = time.monotonic()

    @property
    def has_room(self) -> bool:
        writers = self.tasks.most if self.tasks else 1
        most_records = _BACKLOG_BATCHES_PER_WRITER * writers * _BATCH_RECORDS
        return self._records < most_records and self._bytes < _BACKLOG_BYTES

    def add(self, parcel: Parcel, after: Ticket | None = None) -> Ticket:
        ticket = Ticket(parcel, after, len(parcel.heads) + parcel.n_evaluations, parcel.n_bytes)
        self._uncommitted[ticket] = None
        self._records += ticket.n_records
        self._bytes += ticket.n_bytes
        return ticket

    def advance(self, *, hurry: bool = False) -> None:
        """Note what has been committed, and send off the batches that are due."""
        self._settle()
        while self._is_due(hurry):
            on_ray = self.tasks is not None and self.tasks.has_room
            if not on_ray and (self._own or (self.tasks and self.tasks.work)):
                return
            if not (batch := self._batch(skip=set(chain(*self._under_way.values())))):
                return
            if self.tasks and on_ray:
                future = self.tasks.submit(_parcels(batch))
            else:
                future = self._own = self._thread.submit(self._write, _parcels(batch))
            self._under_way[future] = batch
            self._sent_at = time.monotonic()

    def wait(self, timeout: float) -> None:
        """Hurry, and wait until a batch ends."""
        self.advance(hurry=True)
        if self._own:
            wait([self._own], timeout)
        elif self.tasks:
            self.tasks.settle(timeout)
        self._settle()

    def flush(self) -> None:
        while self._uncommitted:
            self.wait(0.5)

    def rescue(self) -> None:
        """Commit all that is left in this thread, relying on neither Ray nor the state of any batch."""
        while batch := self._batch(skip=set()):
            self._write(_parcels(batch))
            self._mark_committed(batch)
            for future, others in self._under_way.items():
                if future.done() and not future.exception() and future.result():
                    self._mark_committed(others)

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _write(self, parcels: list[Parcel]) -> bool:
        self._store.write((record for parcel in parcels for record in parcel.records()), self._build)
        return True

    def _settle(self) -> None:
        if self.tasks:
            self.tasks.settle()
        for future in [future for future in self._under_way if future.done()]:
            batch, is_own = self._under_way.pop(future), future is self._own
            if is_own:
                self._own = None
            if future.result():
                self._mark_committed(batch)
                if is_own and self.tasks:
                    self.tasks.explain_absence()

    def _mark_committed(self, batch: list[Ticket]) -> None:
        for ticket in batch:
            if ticket in self._uncommitted:
                del self._uncommitted[ticket]
                ticket.parcel = ticket.after = None
                self._records -= ticket.n_records
                self._bytes -= ticket.n_bytes

    def _is_due(self, hurry: bool) -> bool:
        if not self._under_way and time.monotonic() >= self._sent_at + _BATCH_SECONDS:
            return bool(self._uncommitted)
        sent = list(chain(*self._under_way.values()))
        records = self._records - sum(ticket.n_records for ticket in sent)
        size = self._bytes - sum(ticket.n_bytes for ticket in sent)
        return (hurry and len(sent) < len(self._uncommitted)) or _is_full(records, size)

    def _batch(self, skip: set[Ticket]) -> list[Ticket]:
        """The oldest tickets that wait for no other batch."""
        batch: dict[Ticket, None] = {}
        records = size = 0
        for ticket in self._uncommitted:
            if ticket not in skip and (ticket.after not in self._uncommitted or ticket.after in batch):
                batch[ticket] = None
                records, size = records + ticket.n_records, size + ticket.n_bytes
                if _is_full(records, size):
                    break
        return list(batch)


def _is_full(records: int, size: int) -> bool:
    return records >= _BATCH_RECORDS or size >= _BATCH_BYTES


def _parcels(batch: Iterable[Ticket]) -> list[Parcel]:
    return [ticket.parcel for ticket in batch if ticket.parcel]

"""Commits a build's results in transactions, without ever making the driver's loop wait."""

import time
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

from smartcal_kb import Store
from smartcal_workers.build._result_batch import ResultBatch, records_of

if TYPE_CHECKING:
    from smartcal_workers.build._write_tasks import WriteTasks

_COMMIT_SECONDS = 2
_COMMIT_RECORDS = 5000
_COMMIT_BYTES = 64 * 2**20
# Beyond either of these the build starts no new work, until the database has caught up.
_BACKLOG_TRANSACTIONS_PER_WRITER = 3
_BACKLOG_BYTES = 512 * 2**20


@dataclass(eq=False)
class Ticket:
    """A batch's place in the queue. It is committed after, or with, the one that it refers to."""

    batch: ResultBatch | None  # None once it is committed
    after: "Ticket | None"
    n_records: int
    n_bytes: int


class Writers:
    """Holds each batch until it is committed: by a Ray task where that works, or else by a thread here.

    Writing twice is harmless, so a transaction whose fate is unknown is simply written again.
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
        most_records = _BACKLOG_TRANSACTIONS_PER_WRITER * writers * _COMMIT_RECORDS
        return self._records < most_records and self._bytes < _BACKLOG_BYTES

    def add(self, batch: ResultBatch, after: Ticket | None = None) -> Ticket:
        ticket = Ticket(batch, after, len(batch.heads) + batch.n_evaluations, batch.n_bytes)
        self._uncommitted[ticket] = None
        self._records += ticket.n_records
        self._bytes += ticket.n_bytes
        return ticket

    def advance(self, *, hurry: bool = False) -> None:
        """Note what has been committed, and send off the transactions that are due."""
        self._settle()
        while self._is_due(hurry):
            on_ray = self.tasks is not None and self.tasks.has_room
            if not on_ray and (self._own or (self.tasks and self.tasks.work)):
                return
            if not (transaction := self._transaction(skip=set(chain(*self._under_way.values())))):
                return
            if self.tasks and on_ray:
                future = self.tasks.submit(_batches(transaction))
            else:
                future = self._own = self._thread.submit(self._write, _batches(transaction))
            self._under_way[future] = transaction
            self._sent_at = time.monotonic()

    def wait(self, timeout: float) -> None:
        """Hurry, and wait until a transaction ends."""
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
        """Commit all that is left in this thread, relying on neither Ray nor the state of any transaction."""
        while transaction := self._transaction(skip=set()):
            self._write(_batches(transaction))
            self._mark_committed(transaction)
            for future, others in self._under_way.items():
                if future.done() and not future.exception() and future.result():
                    self._mark_committed(others)

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _write(self, batches: list[ResultBatch]) -> bool:
        self._store.write(records_of(batches), self._build)
        return True

    def _settle(self) -> None:
        if self.tasks:
            self.tasks.settle()
        for future in [future for future in self._under_way if future.done()]:
            transaction, is_own = self._under_way.pop(future), future is self._own
            if is_own:
                self._own = None
            if future.result():
                self._mark_committed(transaction)
                if is_own and self.tasks:
                    self.tasks.explain_absence()

    def _mark_committed(self, transaction: list[Ticket]) -> None:
        for ticket in transaction:
            if ticket in self._uncommitted:
                del self._uncommitted[ticket]
                ticket.batch = ticket.after = None
                self._records -= ticket.n_records
                self._bytes -= ticket.n_bytes

    def _is_due(self, hurry: bool) -> bool:
        if not self._under_way and time.monotonic() >= self._sent_at + _COMMIT_SECONDS:
            return bool(self._uncommitted)
        sent = list(chain(*self._under_way.values()))
        records = self._records - sum(ticket.n_records for ticket in sent)
        size = self._bytes - sum(ticket.n_bytes for ticket in sent)
        return (hurry and len(sent) < len(self._uncommitted)) or _is_full(records, size)

    def _transaction(self, skip: set[Ticket]) -> list[Ticket]:
        """The oldest tickets that wait for no other transaction."""
        transaction: dict[Ticket, None] = {}
        records = size = 0
        for ticket in self._uncommitted:
            if ticket not in skip and (ticket.after not in self._uncommitted or ticket.after in transaction):
                transaction[ticket] = None
                records, size = records + ticket.n_records, size + ticket.n_bytes
                if _is_full(records, size):
                    break
        return list(transaction)


def _is_full(records: int, size: int) -> bool:
    return records >= _COMMIT_RECORDS or size >= _COMMIT_BYTES


def _batches(transaction: Iterable[Ticket]) -> list[ResultBatch]:
    return [ticket.batch for ticket in transaction if ticket.batch]

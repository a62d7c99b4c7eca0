"""The service's queue. A runner holds a job for as long as it keeps renewing the lease."""

import json
import os
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Row, Update, delete, func, insert, select, tuple_, update

from smartcal_kb._database import Database, in_utc
from smartcal_kb._schema import jobs, upload_parts
from smartcal_kb.errors import NotFoundError, QueueFullError

MAX_ATTEMPTS = 3

# The driver copies a value about six times on its way, and a connection keeps its largest buffer.
_PART_BYTES = 2**22
_UNFINISHED = jobs.c.status.in_(("queued", "running"))
_SUMMARY = select(*jobs.c["id", "kind", "status", "attempts", "created_at", "finished_at", "result"])


@dataclass(frozen=True, slots=True)
class StoredJob:
    """A job without its upload and its calibrator."""

    id: str
    kind: str  # tune or train
    status: str  # queued, running, done, failed or cancelled
    attempts: int
    created_at: datetime
    finished_at: datetime | None
    result: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Claim:
    """The right to run a job. It ends for good once another attempt has begun."""

    id: str
    kind: str
    attempt: int


def _now(connection: Connection) -> float:
    """Replicas' clocks may differ, so leases go by the database's."""
    if connection.dialect.name == "sqlite":
        return time.time()
    return float(connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one())


def _end(
    connection: Connection,
    change: Update,
    status: str,
    result: Mapping[str, Any],
    calibrator: str | None = None,
) -> bool:
    outcome = {"status": status, "result": json.dumps(result), "calibrator": calibrator}
    change = change.values(**outcome, finished_at=datetime.now(UTC), leased_until=None, upload=None)
    ended = connection.execute(change).rowcount > 0
    if ended:
        needed = select(jobs.c.id).where(_UNFINISHED)
        connection.execute(delete(upload_parts).where(upload_parts.c.job.not_in(needed)))
    return ended


def _held(claim: Claim) -> Update:
    return update(jobs).filter_by(id=claim.id, attempts=claim.attempt, status="running")


def _stored(row: Row) -> StoredJob:
    times = in_utc(row.created_at), row.finished_at and in_utc(row.finished_at)
    return StoredJob(row.id, row.kind, row.status, row.attempts, *times, json.loads(row.result or "{}"))


def _find(connection: Connection, job: str) -> StoredJob:
    row = connection.execute(_SUMMARY.filter_by(id=job)).first() if job.isalnum() else None
    if row is None:
        raise NotFoundError(f"There is no job {job!r}.")
    return _stored(row)


def _insert(connection: Connection, job: str, kind: str, upload: bytes) -> None:
    row = {"id": job, "kind": kind, "status": "queued", "attempts": 0, "upload": upload[:_PART_BYTES]}
    connection.execute(insert(jobs), row | {"created_at": datetime.now(UTC)})
    for part, start in enumerate(range(_PART_BYTES, len(upload), _PART_BYTES), 1):
        content = upload[start : start + _PART_BYTES]
        connection.execute(insert(upload_parts), {"job": job, "part": part, "content": content})


class Jobs:
    """``Store.jobs``. However a job ends, its upload is deleted in the same transaction."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def submit(self, kind: str, upload: bytes, *, limit: int) -> StoredJob:
        """Queue a job, unless ``limit`` are queued or running. Training takes no place from tuning."""
        job = uuid.uuid4().hex
        others = select(func.count()).where(_UNFINISHED, jobs.c.id != job)
        if kind != "train":
            others = others.where(jobs.c.kind != "train")

        def work(connection: Connection) -> StoredJob:
            if connection.execute(others).scalar_one() >= limit:
                raise QueueFullError(
                    f"The queue is at its limit of {limit} jobs. Try again when one has ended."
                )
            if connection.scalar(select(jobs.c.id).filter_by(id=job)) is None:
                _insert(connection, job, kind, upload)
            return _find(connection, job)

        return self._database.write(work, "jobs")

    def try_writing(self, n_bytes: int) -> None:
        """Queue and delete a job of this size in one transaction, which fails when `submit` would."""
        job = uuid.uuid4().hex

        def work(connection: Connection) -> None:
            _insert(connection, job, "tune", os.urandom(n_bytes))  # random, so that it is not compressed
            connection.execute(delete(jobs).filter_by(id=job))

        self._database.write(work, "jobs")

    def get(self, job: str) -> StoredJob:
        """The job as it is now."""
        return self._database.read(lambda connection: _find(connection, job))

    def newest(
        self, limit: int, *, status: str | None = None, kind: str | None = None, before: str | None = None
    ) -> list[StoredJob]:
        """Up to ``limit`` jobs, newest first, starting after the job whose id is ``before``."""

        def work(connection: Connection) -> list[StoredJob]:
            wanted = {name: value for name, value in (("status", status), ("kind", kind)) if value}
            query = _SUMMARY.filter_by(**wanted).order_by(jobs.c.created_at.desc(), jobs.c.id.desc())
            if before is not None:
                last = _find(connection, before)
                query = query.where(tuple_(jobs.c.created_at, jobs.c.id) < (last.created_at, last.id))
            return [_stored(row) for row in connection.execute(query.limit(limit))]

        return self._database.read(work)

    def upload(self, job: str) -> bytes:
        """What was submitted with a job that has not ended."""

        def work(connection: Connection) -> bytes:
            first = connection.scalar(select(jobs.c.upload).filter_by(id=job))
            if first is None:
                raise NotFoundError(f"The job {job} has ended, and its upload is deleted.")
            parts, query = [first], select(upload_parts.c.content).filter_by(job=job)
            while (part := connection.scalar(query.filter_by(part=len(parts)))) is not None:
                parts.append(part)
            return b"".join(parts)

        return self._database.read(work)

    def calibrator(self, job: str) -> str:
        """The text of the calibrator file that a job made."""

        def work(connection: Connection) -> str:
            found = _find(connection, job)
            text = connection.scalar(select(jobs.c.calibrator).filter_by(id=job))
            if text is None:
                raise NotFoundError(f"The {found.kind} job {job} is {found.status}, and has no calibrator.")
            return text

        return self._database.read(work)

    def cancel(self, job: str) -> StoredJob:
        """Cancel a job that has not ended. Its runner finds out when it next renews the lease."""

        def work(connection: Connection) -> StoredJob:
            _find(connection, job)
            _end(connection, update(jobs).where(jobs.c.id == job, _UNFINISHED), "cancelled", {})
            return _find(connection, job)

        return self._database.write(work, "jobs")

    def prune(self, before: datetime) -> int:
        """Delete the jobs that ended before a moment, with their studies, and return how many."""
        from smartcal_kb._studies import delete_studies

        old = jobs.c.finished_at < in_utc(before)
        found = self._database.read(lambda connection: connection.scalars(select(jobs.c.id).where(old)).all())
        # Studies go first: only its job shows that a study is ours.
        delete_studies(self._database, found)
        self._database.execute(delete(jobs).where(old), "jobs")
        return len(found)

    def counts(self, *statuses: str) -> dict[str, int]:
        """How many jobs have each of these statuses."""
        query = select(jobs.c.status, func.count()).where(jobs.c.status.in_(statuses)).group_by(jobs.c.status)
        rows = self._database.rows(query)
        return dict.fromkeys(statuses, 0) | {row[0]: row[1] for row in rows}

    def queue_age(self) -> float:
        """Seconds since the oldest queued job was submitted; 0 if none is queued."""
        query = select(func.min(jobs.c.created_at)).where(jobs.c.status == "queued")
        oldest = self._database.scalar(query)
        return 0.0 if oldest is None else max((datetime.now(UTC) - in_utc(oldest)).total_seconds(), 0.0)

    def claim(self, lease: float, kind: str | None = None) -> Claim | None:
        """Take the oldest free job, of one kind if given, for ``lease`` seconds. One trains at a time."""

        def work(connection: Connection) -> Claim | None:
            now = _now(connection)
            lapsed = update(jobs).where(jobs.c.status == "running", jobs.c.leased_until < now)
            lost = {"error": f"The job's process was lost {MAX_ATTEMPTS} times; it may need more memory."}
            _end(connection, lapsed.where(jobs.c.attempts >= MAX_ATTEMPTS), "failed", lost)
            connection.execute(lapsed.values(status="queued", leased_until=None))
            free = select(*jobs.c["id", "kind", "attempts"]).filter_by(status="queued")
            if kind is not None:
                free = free.filter_by(kind=kind)
            if connection.scalar(select(jobs.c.id).filter_by(kind="train", status="running")):
                free = free.where(jobs.c.kind != "train")
            row = connection.execute(free.order_by(jobs.c.created_at).limit(1)).first()
            if row is None:
                return None
            taken = {"status": "running", "attempts": row.attempts + 1, "leased_until": now + lease}
            connection.execute(update(jobs).filter_by(id=row.id), taken)
            return Claim(row.id, row.kind, row.attempts + 1)

        # An idle runner takes no lock, so it does not hold up a build that shares its SQLite file.
        is_idle = self._database.scalar(select(jobs.c.id).where(_UNFINISHED).limit(1)) is None
        return None if is_idle else self._database.write(work, "jobs")

    def renew(self, claim: Claim, lease: float) -> bool:
        """Hold the job for ``lease`` seconds from now; false if it was cancelled or taken over."""

        def work(connection: Connection) -> bool:
            change = _held(claim).values(leased_until=_now(connection) + lease)
            return connection.execute(change).rowcount == 1

        return self._database.write(work, "jobs")

    def release(self, claim: Claim) -> None:
        """Hand back a job that was stopped through no fault of its own, without counting the attempt."""
        change = _held(claim).values(status="queued", attempts=claim.attempt - 1, leased_until=None)
        self._database.execute(change, "jobs")

    def finish(self, claim: Claim, result: Mapping[str, Any], calibrator: str | None = None) -> bool:
        """End the job, as failed if ``result`` has an ``error``; false if the claim no longer holds."""
        status = "done"
        if "error" in result:
            status, calibrator = "failed", None
            result = {**result, "error": self._database.clean(result["error"])}
        return self._database.write(
            lambda connection: _end(connection, _held(claim), status, result, calibrator), "jobs"
        )

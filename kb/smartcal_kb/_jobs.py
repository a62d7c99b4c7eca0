"""The service's queue. A runner holds a job for as long as it keeps renewing the lease."""

import json
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Update, func, insert, select, update

from smartcal_kb._database import Database, in_utc
from smartcal_kb._schema import jobs
from smartcal_kb.errors import NotFoundError, QueueFullError

MAX_ATTEMPTS = 3

_UNFINISHED = jobs.c.status.in_(("queued", "running"))


@dataclass(frozen=True, slots=True)
class StoredJob:
    id: str
    kind: str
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
    upload: bytes


def _now(connection: Connection) -> float:
    """Replicas' clocks may differ, so leases go by the database's."""
    if connection.dialect.name == "sqlite":
        return time.time()
    return float(connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one())


def _end(change: Update, status: str, result: Mapping[str, Any], calibrator: str | None = None) -> Update:
    outcome = {"status": status, "result": json.dumps(result), "calibrator": calibrator}
    return change.values(**outcome, finished_at=datetime.now(UTC), leased_until=None, upload=None)


def _held(claim: Claim) -> Update:
    return update(jobs).filter_by(id=claim.id, attempts=claim.attempt, status="running")


def _find(connection: Connection, job: str) -> StoredJob:
    columns = jobs.c["id", "kind", "status", "attempts", "created_at", "finished_at", "result"]
    row = connection.execute(select(*columns).filter_by(id=job)).first() if job.isalnum() else None
    if row is None:
        raise NotFoundError(f"There is no job {job!r}.")
    times = in_utc(row.created_at), row.finished_at and in_utc(row.finished_at)
    return StoredJob(row.id, row.kind, row.status, row.attempts, *times, json.loads(row.result or "{}"))


class Jobs:
    """``Store.jobs``. However a job ends, its upload is deleted in the same transaction."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def _change(self, change: Update) -> bool:
        return self._database.write(lambda connection: connection.execute(change).rowcount == 1, "jobs")

    def submit(self, kind: str, upload: bytes, *, limit: int) -> StoredJob:
        """Queue a job, unless ``limit`` jobs are queued or running already."""
        job = uuid.uuid4().hex

        def work(connection: Connection) -> StoredJob:
            others = select(func.count()).where(_UNFINISHED, jobs.c.id != job)
            if connection.execute(others).scalar_one() >= limit:
                raise QueueFullError(
                    f"The queue is at its limit of {limit} jobs. Try again when one has ended."
                )
            if connection.scalar(select(jobs.c.id).filter_by(id=job)) is None:
                row = {"id": job, "kind": kind, "status": "queued", "attempts": 0, "upload": upload}
                connection.execute(insert(jobs), row | {"created_at": datetime.now(UTC)})
            return _find(connection, job)

        return self._database.write(work, "jobs")

    def get(self, job: str) -> StoredJob:
        return self._database.read(lambda connection: _find(connection, job))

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
            connection.execute(_end(update(jobs).where(jobs.c.id == job, _UNFINISHED), "cancelled", {}))
            return _find(connection, job)

        return self._database.write(work, "jobs")

    def unfinished(self) -> dict[str, int]:
        """How many jobs are queued and running."""
        query = select(jobs.c.status, func.count()).where(_UNFINISHED).group_by(jobs.c.status)
        rows = self._database.read(lambda connection: connection.execute(query).all())
        return {"queued": 0, "running": 0} | {row[0]: row[1] for row in rows}

    def claim(self, lease: float) -> Claim | None:
        """Take the oldest free job for ``lease`` seconds. Only one job of kind ``train`` runs at a time."""

        def work(connection: Connection) -> Claim | None:
            now = _now(connection)
            lapsed = update(jobs).where(jobs.c.status == "running", jobs.c.leased_until < now)
            lost = {"error": f"The job's process was lost {MAX_ATTEMPTS} times; it may need more memory."}
            connection.execute(_end(lapsed.where(jobs.c.attempts >= MAX_ATTEMPTS), "failed", lost))
            connection.execute(lapsed.values(status="queued", leased_until=None))
            free = select(*jobs.c["id", "kind", "attempts", "upload"]).filter_by(status="queued")
            if connection.scalar(select(jobs.c.id).filter_by(kind="train", status="running")):
                free = free.where(jobs.c.kind != "train")
            row = connection.execute(free.order_by(jobs.c.created_at).limit(1)).first()
            if row is None:
                return None
            taken = {"status": "running", "attempts": row.attempts + 1, "leased_until": now + lease}
            connection.execute(update(jobs).filter_by(id=row.id), taken)
            return Claim(row.id, row.kind, row.attempts + 1, row.upload)

        # An idle service only reads, so it does not hold up a build that shares its SQLite file.
        return self._database.write(work, "jobs") if any(self.unfinished().values()) else None

    def renew(self, claim: Claim, lease: float) -> bool:
        """Hold the job for ``lease`` seconds from now; false if it was cancelled or taken over."""

        def work(connection: Connection) -> bool:
            return (
                connection.execute(_held(claim).values(leased_until=_now(connection) + lease)).rowcount == 1
            )

        return self._database.write(work, "jobs")

    def release(self, claim: Claim) -> None:
        """Hand back a job that was stopped through no fault of its own, without counting the attempt."""
        self._change(_held(claim).values(status="queued", attempts=claim.attempt - 1, leased_until=None))

    def finish(self, claim: Claim, result: Mapping[str, Any], calibrator: str | None = None) -> bool:
        """End the job, as failed if ``result`` has an ``error``; false if the claim no longer holds."""
        if "error" in result:
            cleaned = {**result, "error": self._database.clean(result["error"])}
            return self._change(_end(_held(claim), "failed", cleaned))
        return self._change(_end(_held(claim), "done", result, calibrator))

"""Calibrators that are published under a name. Each name has numbered versions, of which one is active."""

from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import Connection, func, insert, select, update

from smartcal_kb._database import Database, in_utc
from smartcal_kb._schema import LARGEST_VERSION, published
from smartcal_kb.errors import NotFoundError

_SUMMARY = select(*published.c["name", "version", "created_at", "active", "job"])


@dataclass(frozen=True, slots=True)
class PublishedVersion:
    """One version of a name. ``job`` made it, or is ``None`` for a file that was uploaded."""

    name: str
    version: int
    created_at: datetime
    active: bool
    job: str | None


def _find(connection: Connection, name: str, version: int | None) -> PublishedVersion:
    row = None
    if name.isprintable() and (version is None or 0 < version <= LARGEST_VERSION):
        which = published.c.active if version is None else published.c.version == version
        row = connection.execute(_SUMMARY.where(published.c.name == name, which)).first()
    if row is None:
        what = "calibrator" if version is None else f"version {version}"
        raise NotFoundError(f"No {what} is published under the name {name!r}.")
    return PublishedVersion(name, row.version, in_utc(row.created_at), row.active, row.job)


def _set_active(connection: Connection, name: str, version: int) -> None:
    change = update(published).filter_by(name=name)
    connection.execute(change.filter_by(active=True).values(active=False))
    connection.execute(change.filter_by(version=version).values(active=True))


class Published:
    """``Store.published``. A version never changes, and outlives the job that made it."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, name: str, document: str, job: str | None = None) -> PublishedVersion:
        """Store a calibrator file's text as the name's next version, and make that the active one."""
        key = {"name": name, "created_at": datetime.now(UTC)}

        def work(connection: Connection) -> PublishedVersion:
            version = connection.scalar(select(published.c.version).filter_by(**key))
            if version is None:  # otherwise this repeats a commit whose answer was lost
                latest = connection.scalar(select(func.max(published.c.version)).filter_by(name=name))
                version = (latest or 0) + 1
                row = {"version": version, "active": False, "job": job, "document": document}
                connection.execute(insert(published), key | row)
                _set_active(connection, name, version)
            return _find(connection, name, version)

        return self._database.write(work, "meta_models")

    def get(self, name: str, version: int | None = None) -> PublishedVersion:
        """One version, by default the active one."""
        return self._database.read(lambda connection: _find(connection, name, version))

    def document(self, name: str, version: int | None = None) -> str:
        """The text of a version's calibrator file, by default the active one's."""

        def work(connection: Connection) -> str:
            query = select(published.c.document).filter_by(name=name)
            found = _find(connection, name, version)
            return connection.execute(query.filter_by(version=found.version)).scalar_one()

        return self._database.read(work)

    def versions(self, name: str | None = None) -> list[PublishedVersion]:
        """Every version of one name; without a name, the active version of each."""

        def work(connection: Connection) -> list[PublishedVersion]:
            if name is None:
                query = _SUMMARY.where(published.c.active)
            else:
                query = _SUMMARY.filter_by(name=_find(connection, name, None).name)
            rows = connection.execute(query.order_by("name", "version"))
            return [PublishedVersion(r.name, r.version, in_utc(r.created_at), r.active, r.job) for r in rows]

        return self._database.read(work)

    def activate(self, name: str, version: int) -> PublishedVersion:
        """Roll a name back, or forward, to one of its versions."""

        def work(connection: Connection) -> PublishedVersion:
            _set_active(connection, name, _find(connection, name, version).version)
            return _find(connection, name, version)

        return self._database.write(work, "meta_models")

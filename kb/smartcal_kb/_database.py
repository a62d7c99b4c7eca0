"""Connections and transactions: URLs, the writers' lock, outages, and errors without passwords."""

import logging
import os
import re
import sqlite3
import time
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import platformdirs
import psycopg
from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Executable,
    NullPool,
    Row,
    Select,
    create_engine,
    event,
    make_url,
)
from sqlalchemy.exc import ArgumentError, DBAPIError
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential

from smartcal_kb._redaction import redact
from smartcal_kb.errors import KnowledgeBaseError, UnavailableError

T = TypeVar("T")

_log = logging.getLogger("smartcal_kb")
_URL_FORMS = "Write postgresql://user:password@host/database, sqlite:///file.db or a file's path."
# Text with = or @ may be a mistyped address, password included, unless it starts as only a path does.
_PATH_START = r"~|[A-Za-z]:\\|\.{0,2}[/\\](?!/)"
_MISTYPED_URL = re.compile(rf"postgres:|postgresql:|sqlite:|(?!{_PATH_START})[^=@]*[=@]")
_LOCAL_HOST = re.compile(r"$|[/@]|(localhost|127(\.\d+){3}|::1)(:\d+)?$", re.IGNORECASE)
_POSTGRES_DEFAULTS = {
    "application_name": "smartcal",
    "connect_timeout": "10",
    # Notice a server that vanished without closing its sockets.
    "keepalives_idle": "20",
    "keepalives_interval": "5",
    "keepalives_count": "4",
}
# A prepared statement would stay behind on a connection that PgBouncer lends to others.
_NO_SERVER_STATE = {"cursor_factory": psycopg.ClientCursor, "prepare_threshold": None}
# The driver reads times in these styles only, and a server may have others as its default.
_STYLES = "SET LOCAL DateStyle = 'ISO'; SET LOCAL IntervalStyle = 'postgres'"
# Lost connections, shutdowns, a full disk, too many clients, and transactions that must be repeated.
_POSTGRES_TRANSIENT = ("08", "57P0", "53100", "53300", "40", "25P03")
_POSTGRES_READ_ONLY = "25006"
_SQLITE_TRANSIENT = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL")
_DRIVER_ERRORS = (DBAPIError, psycopg.Error, sqlite3.Error)
_SQLITE_BUSY_SECONDS = 30
# The first halves of our advisory locks' keys: for the locks named below, for data sets, and for tasks.
_NAMED_LOCKS, _DATASET_LOCKS, _TASK_LOCKS = 1396916556, 1396916557, 1396916558
# Each lock's number, and the idle seconds after which the server ends a holder that would stop all others.
_LOCKS = {
    "results": (1, 300),
    "meta_models": (2, 300),
    "jobs": (3, 10),
    "studies": (4, 300),
    "settings": (5, 300),
    "builds": (6, 10),
    "statistics": (7, 300),
}
# The server has room for a few thousand locks in all.
_MOST_LOCKS = 256


def _lock_statement(lock: str, mode: str = "") -> str:
    number, seconds = _LOCKS[lock]
    return (
        f"SET LOCAL idle_in_transaction_session_timeout = '{seconds}s'; "
        f"SELECT pg_advisory_xact_lock{mode}({_NAMED_LOCKS}, {number})"
    )


def _lock_numbers(names: Iterable[str]) -> set[int]:
    return {zlib.crc32(name.encode(errors="replace")) >> 1 for name in names}


def take_lock(connection: Connection, lock: str) -> None:
    """Take one more lock, to the end of a writing transaction. SQLite's one writer has them all."""
    if connection.dialect.name != "sqlite":
        connection.exec_driver_sql(_lock_statement(lock))


def in_utc(moment: datetime) -> datetime:
    """SQLite forgets the time zone, and PostgreSQL answers in the session's."""
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def default_path() -> Path:
    return platformdirs.user_data_path("smartcal") / "knowledge.db"


def resolve_url(location: str | Path | None) -> URL:
    """Read a URL in any usual spelling, or a path. ``None`` is ``SMARTCAL_KB``, or the default file."""
    text = str(location or os.environ.get("SMARTCAL_KB", "")).strip() or str(default_path())
    if "://" not in text:
        if not isinstance(location, Path) and _MISTYPED_URL.match(text):
            raise KnowledgeBaseError(
                f"The knowledge base's address is not a URL. {_URL_FORMS} "
                "Put ./ before a relative path that holds = or @."
            )
        return _sqlite_url(text)
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise KnowledgeBaseError(f"The knowledge base's URL cannot be read. {_URL_FORMS}") from None
    backend = url.get_backend_name().lower()
    if backend == "sqlite":
        if url.database in (None, "", ":memory:"):
            raise KnowledgeBaseError("A SQLite knowledge base needs a file, as in sqlite:///file.db.")
        return _sqlite_url(str(url.database))
    if backend not in ("postgres", "postgresql"):
        raise KnowledgeBaseError(
            f"A knowledge base lives in PostgreSQL or SQLite, not {backend}. {_URL_FORMS}"
        )
    if text.count("@") > 1:
        # Part of the password would be taken for the host, and then shown in errors.
        raise KnowledgeBaseError("The knowledge base's URL holds two @ signs. Write the first as %40.")
    return url.set(drivername="postgresql")


def _sqlite_url(path: str) -> URL:
    expanded = os.path.expanduser(path)  # noqa: PTH111 - pathlib's raises if ~name names no user
    return URL.create("sqlite", database=str(Path(expanded).absolute()))


def _is_read_only(path: Path) -> bool:
    return os.access(path, os.F_OK) and not (
        os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK)
    )


class _ImmutableConnection(sqlite3.Connection):
    """Reads without locks, so at the end it checks that the file's owner has not written to it meanwhile."""

    path: Path
    modified: int

    def commit(self) -> None:
        super().commit()
        if self.path.stat().st_mtime_ns != self.modified:
            raise UnavailableError(f"{self.path} was written to while it was being read. Try again.")


def _open_read_only(path: Path) -> sqlite3.Connection:
    """A reader of a file in WAL mode must make two files beside it, unless a writer has them there."""
    path, modified = path.resolve(), path.stat().st_mtime_ns
    options: dict[str, Any] = {"uri": True, "isolation_level": None, "timeout": _SQLITE_BUSY_SECONDS}
    if path.with_name(f"{path.name}-wal").exists():
        return sqlite3.connect(f"{path.as_uri()}?mode=ro", **options)
    connection = sqlite3.connect(
        f"{path.as_uri()}?mode=ro&immutable=1", factory=_ImmutableConnection, **options
    )
    connection.path, connection.modified = path, modified
    return connection


def _create_engine(url: URL) -> Engine:
    if url.drivername != "sqlite":
        options = {name: value for name, value in _POSTGRES_DEFAULTS.items() if name not in url.query}
        try:
            # The driver looks names up in Python, which fails outside its own errors on one such as a..b.
            for host in url.normalized_query.get("host") or [url.host or ""]:
                if not host.startswith(("/", "@")):
                    host.encode("idna")
            return create_engine(
                url,
                connect_args=options | _NO_SERVER_STATE | {"client_encoding": "utf8"},
                pool_pre_ping=True,
                hide_parameters=True,
                max_overflow=-1,
                use_native_hstore=False,
            )
        except (ArgumentError, UnicodeError):
            raise KnowledgeBaseError(
                f"The hosts and ports in the knowledge base's URL cannot be read. {_URL_FORMS}"
            ) from None
    if _is_read_only(path := Path(str(url.database))):
        return create_engine(
            url, creator=partial(_open_read_only, path), poolclass=NullPool, hide_parameters=True
        )
    engine = create_engine(
        url, connect_args={"timeout": _SQLITE_BUSY_SECONDS}, hide_parameters=True, max_overflow=-1
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        # Database begins transactions itself, so that schema changes roll back too.
        connection.isolation_level = None
        for pragma in ("journal_mode=WAL", "synchronous=NORMAL", "foreign_keys=ON", "secure_delete=ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorname", "").startswith(_SQLITE_TRANSIENT)
    code = getattr(error, "sqlstate", None)
    if code is None:
        return isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
    return bool(code.startswith(_POSTGRES_TRANSIENT))


class Database:
    """Runs functions in transactions, again and again for ``patience`` seconds while the database is away."""

    def __init__(self, location: str | Path | None) -> None:
        self.url = resolve_url(location)
        self.is_sqlite = self.url.drivername == "sqlite"
        self.label = redact(str(self.url))
        # SQLite does not wait by itself when two processes set up a new file at the same moment.
        self.patience = 5.0 if self.is_sqlite else 0.0
        self.engine = _create_engine(self.url)

    @property
    def is_local(self) -> bool:
        """Whether the URL means "this machine", and so another server wherever else it is used."""
        hosts = self.url.normalized_query.get("host") or [self.url.host or os.environ.get("PGHOST", "")]
        return any(map(_LOCAL_HOST.match, hosts))

    def clean(self, text: str) -> str:
        """Make foreign text fit to show and to store: no password, NUL or lone surrogate."""
        text = redact(text, self.url.password, *self.url.normalized_query.get("password", ()))
        return text.replace("\0", "\\0").encode("utf-8", "backslashreplace").decode()

    def read(self, work: Callable[[Connection], T]) -> T:
        """Run ``work`` on one consistent view of the database."""
        return self._run(work, self._begin_reading)

    def rows(self, query: Select) -> Sequence[Row]:
        return self.read(lambda connection: connection.execute(query).all())

    def scalar(self, query: Select) -> Any:
        return self.read(lambda connection: connection.scalar(query))

    def execute(self, statement: Executable, lock: str) -> None:
        """`write`, for one statement."""
        self.write(lambda connection: connection.execute(statement), lock)

    def stream(self, work: Callable[[Connection], Iterator[T]]) -> Iterator[T]:
        """Like `read`, for a generator. It waits out no outage, since it cannot take back what it gave."""
        try:
            with self.engine.begin() as connection:
                connection.exec_driver_sql(self._begin_reading)
                yield from work(connection)
            return
        except _DRIVER_ERRORS as error:
            failure = self._explain(error)
        raise failure

    @property
    def _begin_reading(self) -> str:
        opening = f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; {_STYLES}"
        return "BEGIN" if self.is_sqlite else opening

    def write(self, work: Callable[[Connection], T], lock: str = "results") -> T:
        """Run ``work`` alone among the writers of ``lock``, so that it may read and then write.

        A commit whose answer was lost is run again, so ``work`` must be harmless to repeat.
        """
        return self._write(work, _lock_statement(lock))

    def write_results(
        self, work: Callable[[Connection], T], datasets: Iterable[str], tasks: Collection[tuple] = ()
    ) -> T:
        """Like `write`, but alone only among the writers of the same data sets or tasks.

        ``datasets`` are locked whole, by name. Each of ``tasks`` is a tuple that starts with its data set's
        name; other tasks of that data set can be written meanwhile.
        """
        whole, shared = _lock_numbers(datasets), _lock_numbers(task[0] for task in tasks)
        single = _lock_numbers("/".join(map(str, task)) for task in tasks)
        if len(whole | shared) > _MOST_LOCKS:
            return self.write(work)
        if len(single) > _MOST_LOCKS:
            whole, single = whole | shared, set()
        # Taken in one order by everyone, so that no two writers wait for each other.
        locks = [
            f"SELECT pg_advisory_xact_lock{'' if number in whole else '_shared'}({_DATASET_LOCKS}, {number})"
            for number in sorted(whole | shared)
        ]
        locks += [f"SELECT pg_advisory_xact_lock({_TASK_LOCKS}, {number})" for number in sorted(single)]
        return self._write(work, "; ".join([_lock_statement("results", "_shared"), *locks]))

    def _write(self, work: Callable[[Connection], T], locks: str) -> T:
        # At a stricter level, which a server may have as its default, a writer would go on seeing the
        # database as it was before it got its lock.
        opening = f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {_STYLES}; {locks}"
        return self._run(work, "BEGIN IMMEDIATE" if self.is_sqlite else opening)

    def _run(self, work: Callable[[Connection], T], opening: str) -> T:
        away_since = 0.0

        def attempt() -> T:
            try:
                with self.engine.begin() as connection:
                    connection.exec_driver_sql(opening)
                    return work(connection)
            except _DRIVER_ERRORS as error:
                failure = self._explain(error)
            raise failure  # outside the handler, since the driver's exception may quote the password

        def out_of_patience(state: RetryCallState) -> bool:
            """Counts from the first failure, since the work may have run for long before it."""
            nonlocal away_since
            if state.attempt_number == 1:
                away_since = time.monotonic()
                if self.patience and state.outcome:
                    _log.warning("Waiting up to %g s. %s", self.patience, state.outcome.exception())
            return time.monotonic() - away_since >= self.patience

        away, pause = retry_if_exception_type(UnavailableError), wait_exponential(0.1, max=2)
        return Retrying(retry=away, wait=pause, stop=out_of_patience, reraise=True)(attempt)

    def _explain(self, error: Exception) -> KnowledgeBaseError:
        cause = getattr(error, "orig", error)
        # Of several hosts, one that answered says more than the last one, which the first line names.
        lines = str(cause).strip().split("\n")
        reason = self.clean(next((line for line in lines if " failed: FATAL: " in line), lines[0]))
        if getattr(cause, "sqlstate", None) == _POSTGRES_READ_ONLY:
            self.engine.dispose()  # after a failover, only new connections reach the new primary
        elif not _is_transient(cause):
            return KnowledgeBaseError(f"The knowledge base at {self.label} answered: {reason}")
        return UnavailableError(f"The knowledge base at {self.label} is not available: {reason}")

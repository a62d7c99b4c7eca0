"""Runs a user's SQL so that it can only read. The database enforces this; the text is never parsed here."""

import re
import sqlite3
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import psycopg
from psycopg.adapt import Buffer, Loader
from sqlalchemy import Connection

from smartcal_kb.errors import KnowledgeBaseError
from smartcal_kb.reference import TASK_COLUMNS, VIEWS

if TYPE_CHECKING:
    import pandas as pd

_MOST_SHOWN = 60
# These classes stop a notebook from reading the dollar signs in a name as mathematics.
_NO_MATHS = "tex2jax_ignore mathjax_ignore"
_READ_ONLY = "The knowledge base is read-only here: give one SELECT statement."
_SQLITE_READS = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}
_BATCH_ROWS = 10_000
# The first batch is small, and so are the rest if it holds blobs, each of which may be megabytes.
_FEW_ROWS = 8
_SQLITE_PRAGMAS = {"table_info", "table_list", "table_xinfo", "index_list"}
# A cursor takes exactly one statement, so no COMMIT can slip in and end the read-only transaction.
_OPEN_CURSOR = """
SELECT set_config('smartcal.query', %s, true), set_config('cursor_tuple_fraction', '1', true);
DO $$ DECLARE answer refcursor := 'answer';
BEGIN OPEN answer FOR EXECUTE current_setting('smartcal.query'); END $$
"""
_POSTGRES_REFUSALS = ("42P11", "25006")  # not one query; a write in a read-only transaction
_POSTGRES_SLIPS = ("42601", "42703", "42P01")  # bad syntax; an unknown column; an unknown table
_SQLITE_SLIPS = ("syntax error", "no such column", "no such table")


class _DecimalAsNumber(Loader):
    """SQLite gives integers and floats where PostgreSQL gives decimals."""

    def load(self, data: Buffer) -> int | float:
        text = bytes(data)
        return int(text) if text.lstrip(b"-").isdigit() else float(text)


class QueryResult(NamedTuple):
    """The answer to a query. It prints as a table.

    Attributes
    ----------
    columns : list of str
        The names of the columns.
    rows : list of tuple

    Examples
    --------
    >>> print(QueryResult(["calibrator", "wins"], [("beta", 12)]))
    calibrator  wins
          beta    12
    """

    columns: list[str]
    rows: list[tuple[Any, ...]]

    def _frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.rows, columns=self.columns)

    def __str__(self) -> str:
        return str(self._frame().to_string(index=False, max_rows=_MOST_SHOWN))

    def _repr_html_(self) -> str:
        return str(self._frame().to_html(index=False, max_rows=_MOST_SHOWN, border=0, classes=_NO_MATHS))


def _only_reads(action: int, subject: str | None) -> bool:
    return (
        action in _SQLITE_READS
        or (action == sqlite3.SQLITE_PRAGMA and subject in _SQLITE_PRAGMAS)
        # SQLite asks this when it sets up json_each and its like; it never lets a statement do it.
        or (action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master")
    )


def _batches(cursor: Any, fetch: Callable[[int], list[tuple[Any, ...]]]) -> Iterator[QueryResult]:
    rows = fetch(_FEW_ROWS)
    if cursor.description is None:
        raise KnowledgeBaseError(_READ_ONLY)
    columns = [column[0] for column in cursor.description]
    has_blobs = any(isinstance(value, bytes) for row in rows for value in row)
    yield QueryResult(columns, rows)
    while rows := fetch(_FEW_ROWS if has_blobs else _BATCH_ROWS):
        yield QueryResult(columns, rows)


def _with_names(error: Exception, sql: str) -> KnowledgeBaseError:
    """The database's complaint, and the names that the query could have used."""
    words = set(re.findall(r"\w+", sql.lower()))
    hints = []
    for view in filter(words.__contains__, VIEWS):
        columns = re.sub(r"\btask\b", TASK_COLUMNS, VIEWS[view][1]).split()
        hints.append(f"The columns of {view} are {', '.join(columns)}.")
    reason = str(error).strip().partition("\n")[0]
    hint = " ".join(hints) or f"The views are {', '.join(VIEWS)}."
    return KnowledgeBaseError(f"The query failed: {reason}. {hint}")


def _query_sqlite(driver: sqlite3.Connection, sql: str) -> Iterator[QueryResult]:
    refused = []

    def authorise(action: int, subject: str | None, *_: str | None) -> int:
        if not _only_reads(action, subject):
            refused.append(action)
        return sqlite3.SQLITE_DENY if refused else sqlite3.SQLITE_OK

    driver.set_authorizer(authorise)
    cursor = driver.cursor()
    try:
        yield from _batches(cursor.execute(sql), cursor.fetchmany)
    except sqlite3.DatabaseError as error:
        # SQLite has one code for a write to a view, VACUUM and a typing error, so only its words tell.
        if refused or any(
            words in str(error) for words in ("one statement", "modif", "within a transaction")
        ):
            raise KnowledgeBaseError(_READ_ONLY) from error
        if any(words in str(error) for words in _SQLITE_SLIPS):
            raise _with_names(error, sql) from error
        raise
    finally:
        cursor.close()
        driver.set_authorizer(None)


def _query_postgres(driver: Any, sql: str) -> Iterator[QueryResult]:
    cursor = driver.cursor()
    cursor.adapters.register_loader("numeric", _DecimalAsNumber)

    def fetch(n_rows: int) -> list[tuple[Any, ...]]:
        cursor.execute(f"FETCH {n_rows} FROM answer")
        return cursor.fetchall()

    try:
        cursor.execute(_OPEN_CURSOR, (sql,))
        yield from _batches(cursor, fetch)
        # A query may call set_config, and a commit would leave that setting to the connection's next user.
        driver.rollback()
    except psycopg.Error as error:
        if error.sqlstate in _POSTGRES_REFUSALS:
            raise KnowledgeBaseError(_READ_ONLY) from error
        if error.sqlstate in _POSTGRES_SLIPS:
            raise _with_names(error, sql) from error
        raise


def stream_query(connection: Connection, sql: str) -> Iterator[QueryResult]:
    """The answer in batches, of which there is at least one."""
    driver: Any = connection.connection.driver_connection
    return (_query_sqlite if connection.dialect.name == "sqlite" else _query_postgres)(driver, sql)


def run_query(connection: Connection, sql: str) -> QueryResult:
    whole, *others = stream_query(connection, sql)
    for batch in others:
        whole.rows.extend(batch.rows)
    return whole

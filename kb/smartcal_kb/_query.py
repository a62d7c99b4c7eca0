"""Runs a user's SQL so that it can only read. The database enforces this; the text is never parsed here."""

import sqlite3
from typing import Any, NamedTuple

import psycopg2
from sqlalchemy import Connection

from smartcal_kb.errors import KnowledgeBaseError

_READ_ONLY = "The knowledge base is read-only here: give one SELECT statement."
_SQLITE_READS = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}
_SQLITE_PRAGMAS = {"table_info", "table_list", "table_xinfo", "index_list"}
# A cursor takes exactly one statement, so no COMMIT can slip in and end the read-only transaction.
_OPEN_CURSOR = """
SELECT set_config('smartcal.query', %s, true), set_config('cursor_tuple_fraction', '1', true);
DO $$ DECLARE answer refcursor := 'answer';
BEGIN OPEN answer FOR EXECUTE current_setting('smartcal.query'); END $$
"""
_POSTGRES_REFUSALS = ("42P11", "25006")  # not one query; a write in a read-only transaction
_DECIMAL_AS_NUMBER = psycopg2.extensions.new_type(
    psycopg2.extensions.DECIMAL.values,
    "DECIMAL_AS_NUMBER",
    lambda text, _: text and (int(text) if text.lstrip("-").isdigit() else float(text)),
)


class QueryResult(NamedTuple):
    columns: list[str]
    rows: list[tuple[Any, ...]]


def _authorise(action: int, subject: str | None, *_: str | None) -> int:
    allowed = (
        action in _SQLITE_READS
        or (action == sqlite3.SQLITE_PRAGMA and subject in _SQLITE_PRAGMAS)
        # SQLite asks this when it sets up json_each and its like; it never lets a statement do it.
        or (action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master")
    )
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def _fetch(cursor: Any) -> QueryResult:
    if cursor.description is None:
        raise KnowledgeBaseError(_READ_ONLY)
    return QueryResult([column[0] for column in cursor.description], cursor.fetchall())


def _query_sqlite(driver: sqlite3.Connection, sql: str) -> QueryResult:
    driver.set_authorizer(_authorise)
    try:
        return _fetch(driver.execute(sql))
    except sqlite3.DatabaseError as error:
        if any(
            words in str(error) for words in ("authoriz", "one statement", "modif", "within a transaction")
        ):
            raise KnowledgeBaseError(_READ_ONLY) from error
        raise
    finally:
        driver.set_authorizer(None)


def _query_postgres(driver: Any, sql: str) -> QueryResult:
    cursor = driver.cursor()
    psycopg2.extensions.register_type(_DECIMAL_AS_NUMBER, cursor)
    try:
        cursor.execute(_OPEN_CURSOR, (sql,))
        cursor.execute("FETCH ALL FROM answer")
    except psycopg2.Error as error:
        if error.pgcode in _POSTGRES_REFUSALS:
            raise KnowledgeBaseError(_READ_ONLY) from error
        raise
    return _fetch(cursor)


def run_query(connection: Connection, sql: str) -> QueryResult:
    driver: Any = connection.connection.driver_connection
    return (_query_sqlite if connection.dialect.name == "sqlite" else _query_postgres)(driver, sql)

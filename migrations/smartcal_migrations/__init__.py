"""Alembic environment and revisions of the knowledge base.

A revision is a file ``versions/NNNN_what_it_does.py`` whose id is ``NNNN``.
"""

import threading
from pathlib import Path

from sqlalchemy import Connection, inspect

__all__ = ["VERSION_TABLE", "current_revision", "revisions", "upgrade"]

# Optuna keeps its studies in the same database, and its own revision in Alembic's default table.
VERSION_TABLE = "smartcal_version"

_FOLDER = Path(__file__).parent
_ALEMBIC_GLOBALS = threading.Lock()


def revisions() -> list[str]:
    """The ids of all revisions, oldest first."""
    return sorted(path.name[:4] for path in _FOLDER.glob("versions/[0-9]*.py"))


def current_revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()


def upgrade(connection: Connection, revision: str = "head") -> None:
    """Migrate inside the caller's transaction, which must keep other processes out."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "smartcal_migrations:")
    with _ALEMBIC_GLOBALS:
        command.upgrade(config, revision)

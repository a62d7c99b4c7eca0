"""Versions of the meta-model, of which at most one is active."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, func, insert, select, update

from smartcal_kb._database import Database, in_utc
from smartcal_kb._records import MetaModelVersion
from smartcal_kb._schema import meta_models
from smartcal_kb.errors import NotFoundError

_LARGEST_VERSION = 2**31 - 1


def add_meta_model(connection: Connection, created_at: datetime, validation: str, document: str) -> int:
    """Return the version of the meta-model made at this moment, adding it if it is not there."""
    version = connection.scalar(select(meta_models.c.version).filter_by(created_at=created_at))
    if version is None:
        version = (connection.scalar(select(func.max(meta_models.c.version))) or 0) + 1
        row = {"version": version, "created_at": created_at, "active": False}
        connection.execute(insert(meta_models), row | {"validation": validation, "document": document})
    return version


def set_active(connection: Connection, version: int | None) -> None:
    connection.execute(update(meta_models).filter_by(active=True).values(active=False))
    connection.execute(update(meta_models).filter_by(version=version).values(active=True))


def _find(connection: Connection, column: Any, version: int) -> Any:
    found = None
    if 0 < version <= _LARGEST_VERSION:
        found = connection.scalar(select(column).filter_by(version=version))
    if found is None:
        raise NotFoundError(f"The knowledge base has no meta-model of version {version}.")
    return found


class MetaModels:
    """``Store.meta_models``: JSON documents, numbered from 1, each with its validation scores."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, document: Mapping[str, Any], validation: Mapping[str, Any], *, activate: bool) -> int:
        row = (datetime.now(UTC), json.dumps(validation), json.dumps(document))

        def work(connection: Connection) -> int:
            version = add_meta_model(connection, *row)
            if activate:
                set_active(connection, version)
            return version

        return self._database.write(work, lock="meta_models")

    def versions(self) -> list[MetaModelVersion]:
        query = select(*meta_models.c["version", "created_at", "active", "validation"]).order_by("version")
        rows = self._database.read(lambda connection: connection.execute(query).all())
        return [MetaModelVersion(v, in_utc(at), active, json.loads(scores)) for v, at, active, scores in rows]

    def active_version(self) -> int | None:
        query = select(meta_models.c.version).filter_by(active=True)
        return self._database.read(lambda connection: connection.scalar(query))

    def document(self, version: int) -> dict[str, Any]:
        text = self._database.read(lambda connection: _find(connection, meta_models.c.document, version))
        return json.loads(text)

    def activate(self, version: int | None) -> None:
        """Make one version the active one; ``None`` leaves none active."""

        def work(connection: Connection) -> None:
            if version is not None:
                _find(connection, meta_models.c.version, version)
            set_active(connection, version)

        self._database.write(work, lock="meta_models")

"""Versions of the meta-model, of which at most one is active."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, func, insert, select, update

from smartcal_kb._database import Database, in_utc
from smartcal_kb._records import MetaModelVersion
from smartcal_kb._schema import LARGEST_VERSION, activations, meta_models
from smartcal_kb.errors import NotFoundError

_ACTIVE = select(meta_models.c.version).filter_by(active=True)
_CHOICES = select(func.count()).select_from(activations)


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
    if 0 < version <= LARGEST_VERSION:
        found = connection.scalar(select(column).filter_by(version=version))
    if found is None:
        raise NotFoundError(f"The knowledge base has no meta-model of version {version}.")
    return found


class MetaModels:
    """``Store.meta_models``: JSON documents, numbered from 1, each with its validation scores."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, document: Mapping[str, Any], validation: Mapping[str, Any], *, activate: bool) -> int:
        """Store a new version, and return its number."""
        row = (datetime.now(UTC), json.dumps(validation), json.dumps(document))

        def work(connection: Connection) -> int:
            version = add_meta_model(connection, *row)
            if activate:
                set_active(connection, version)
            return version

        return self._database.write(work, lock="meta_models")

    def versions(self) -> list[MetaModelVersion]:
        """Every version, oldest first."""
        query = select(*meta_models.c["version", "created_at", "active", "validation"]).order_by("version")
        rows = self._database.rows(query)
        return [MetaModelVersion(v, in_utc(at), active, json.loads(scores)) for v, at, active, scores in rows]

    def active_version(self) -> int | None:
        """The active version, or ``None`` while the shipped meta-model is in use."""
        return self._database.scalar(_ACTIVE)

    def document(self, version: int) -> dict[str, Any]:
        """A version's file, parsed."""
        text = self._database.read(lambda connection: _find(connection, meta_models.c.document, version))
        return json.loads(text)

    def activate(self, version: int | None) -> None:
        """Make one version the active one; ``None`` leaves none active."""
        now = datetime.now(UTC)

        def work(connection: Connection) -> None:
            if version is not None:
                _find(connection, meta_models.c.version, version)
            if not connection.scalar(_CHOICES.filter_by(activated_at=now)):
                connection.execute(insert(activations), {"activated_at": now, "version": version})
                set_active(connection, version)

        self._database.write(work, lock="meta_models")

    def choices(self) -> int:
        """How often `activate` has been called, for `promote` to compare with."""
        return self._database.scalar(_CHOICES)

    def promote(self, version: int, *, over: int | None, choices: int) -> bool:
        """Activate ``version`` only if ``over`` is still active and nobody has chosen a version since.

        ``choices`` is what `choices` returned when the training was asked for. The active version alone
        would not show a rollback to the very version that the new one was compared with.
        """

        def work(connection: Connection) -> bool:
            if connection.scalar(_ACTIVE) == over and connection.scalar(_CHOICES) == choices:
                set_active(connection, version)
            return connection.scalar(_ACTIVE) == version

        return self._database.write(work, lock="meta_models")

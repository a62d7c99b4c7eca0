"""Keeps finished studies in Optuna's own tables, beside ours."""

from collections.abc import Callable, Collection
from typing import Any

import optuna
from sqlalchemy import Connection, inspect
from sqlalchemy.exc import DBAPIError

from smartcal_kb._database import Database


def _hide_alembic_version(connection: Any, _: Any) -> None:
    """Optuna would read and stamp ``alembic_version``, which may belong to another application.

    It has no option against that, but a temporary table hides the real one from this connection alone.
    """
    cursor = connection.cursor()
    cursor.execute(
        "CREATE TEMPORARY TABLE IF NOT EXISTS alembic_version AS SELECT CAST('hidden' AS TEXT) AS version_num"
    )
    cursor.close()
    connection.commit()


def _change_studies(database: Database, change: Callable[[optuna.storages.BaseStorage], None]) -> None:
    options: dict[str, Any] = {"pool_events": [(_hide_alembic_version, "connect")]}
    if not database.is_sqlite:
        options["isolation_level"] = "READ COMMITTED"

    def work(_: Connection) -> None:
        url = database.url.render_as_string(hide_password=False)
        try:
            storage = optuna.storages.RDBStorage(url, engine_kwargs=options, skip_compatibility_check=True)
            try:
                change(storage)
            finally:
                storage.engine.dispose()
        except optuna.exceptions.StorageInternalError as error:
            raise error.__cause__ if isinstance(error.__cause__, DBAPIError) else error from None

    # Optuna makes its tables on connections of its own, and takes no lock for that. On SQLite our
    # lock would shut those connections out too.
    if database.is_sqlite:
        database.read(work)
    else:
        database.write(work, "studies")


def save_study(database: Database, name: str, study: optuna.Study) -> None:
    """Copy a study, replacing any of this name."""

    def change(storage: optuna.storages.BaseStorage) -> None:
        try:
            copy = optuna.create_study(storage=storage, study_name=name, directions=study.directions)
        except optuna.exceptions.DuplicatedStudyError:  # left by an attempt that was cut short
            optuna.delete_study(study_name=name, storage=storage)
            copy = optuna.create_study(storage=storage, study_name=name, directions=study.directions)
        for key, value in study.user_attrs.items():
            copy.set_user_attr(key, value)
        copy.add_trials(study.trials)

    _change_studies(database, change)


def delete_studies(database: Database, names: Collection[str]) -> None:
    """Delete those of the named studies that exist."""

    def change(storage: optuna.storages.BaseStorage) -> None:
        for name in set(optuna.get_all_study_names(storage)).intersection(names):
            optuna.delete_study(study_name=name, storage=storage)

    exist = database.read(lambda connection: inspect(connection).has_table("study_directions"))
    if names and exist:
        _change_studies(database, change)

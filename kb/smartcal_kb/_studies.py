"""Keeps finished studies in Optuna's own tables, beside ours."""

import optuna
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from smartcal_kb._database import Database


def save_study(database: Database, name: str, study: optuna.Study) -> None:
    def work(_: Connection) -> None:
        storage = optuna.storages.RDBStorage(database.url.render_as_string(hide_password=False))
        try:
            try:
                copy = optuna.create_study(storage=storage, study_name=name, directions=study.directions)
            except optuna.exceptions.DuplicatedStudyError:  # left by an attempt that was cut short
                optuna.delete_study(study_name=name, storage=storage)
                copy = optuna.create_study(storage=storage, study_name=name, directions=study.directions)
            for key, value in study.user_attrs.items():
                copy.set_user_attr(key, value)
            copy.add_trials(study.trials)
        except optuna.exceptions.StorageInternalError as error:
            raise error.__cause__ if isinstance(error.__cause__, DBAPIError) else error from None
        finally:
            storage.engine.dispose()

    # Optuna makes its tables on connections of its own, and takes no lock for that. On SQLite our
    # lock would shut those connections out too.
    if database.is_sqlite:
        database.read(work)
    else:
        database.write(work, "studies")

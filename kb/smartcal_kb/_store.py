"""The store: the one way into a knowledge base."""

import json
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sqlalchemy import Connection, func, insert, select, update

import smartcal_migrations as migrations
from smartcal_kb._arrays import unpack_arrays
from smartcal_kb._database import Database, default_path
from smartcal_kb._datasets import ListedDataset, count_dataset, list_datasets, read_progress, remove_dataset
from smartcal_kb._jobs import Jobs
from smartcal_kb._meta_models import MetaModels
from smartcal_kb._predictions import in_runs, read_predictions, stored_bytes
from smartcal_kb._published import Published
from smartcal_kb._query import QueryResult, run_query, stream_query
from smartcal_kb._records import Record, SettingKey, TaskKey, TaskProgress
from smartcal_kb._schema import build_log, builds, datasets, evaluations, meta_models, predictions, tasks
from smartcal_kb._writer import Writer, write_records
from smartcal_kb.errors import KnowledgeBaseError, NotFoundError

if TYPE_CHECKING:
    import optuna
    import pandas as pd

    from smartcal_kb._training import TrainingTables

_TASKS_PER_READ = 500
_BYTES_PER_READ = 32 * 2**20


class Store:
    """A knowledge base in PostgreSQL or SQLite. Threads may share one store, and processes one database.

    Parameters
    ----------
    url : str or Path, default=None
        A ``postgresql://``, ``postgres://`` or ``sqlite:///`` URL, or the path of a SQLite file. None takes
        the environment variable ``SMARTCAL_KB``, or else a file in the user's data folder. Write an ``@`` in
        a password as ``%40``. Put ``./`` before a relative path that contains ``=`` or ``@``.
    create : bool, default=True
        Whether to set up a database that holds no knowledge base yet.
    upgrade : bool, default=False
        Whether to migrate an older schema, which is otherwise refused.
    patience : float, default=0
        The seconds for which each call keeps trying while the server is down, read-only, full or out of
        connections. Opening the store does not wait, so that a wrong address is reported at once.

    Notes
    -----
    The store works behind PgBouncer's transaction pooling, because it keeps nothing on a connection between
    transactions. A SQLite file that you may only read, or that is in a read-only folder, can still be
    queried, exported and trained on.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder, Store(f"{folder}/team.db") as store:
    ...     store.query("SELECT COUNT(*) FROM winners").rows
    [(0,)]
    """

    def __init__(
        self,
        url: str | Path | None = None,
        *,
        create: bool = True,
        upgrade: bool = False,
        patience: float = 0,
    ) -> None:
        self._database = Database(url)
        self.jobs = Jobs(self._database)
        self.meta_models = MetaModels(self._database)
        self.published = Published(self._database)
        try:
            self._prepare_schema(create, upgrade)
        except BaseException:
            self.close()
            raise
        self.patience = patience

    def _prepare_schema(self, create: bool, upgrade: bool) -> None:
        absent = f"There is no knowledge base at {self.label}. Run `smartcal kb seed` or `smartcal build`."
        if self._database.is_sqlite:
            path = Path(str(self._database.url.database))
            if not (create or path.exists()):
                raise NotFoundError(absent)
            try:
                # The default folder is private, since the knowledge base holds rows.
                path.parent.mkdir(0o700 if path == default_path() else 0o777, parents=True, exist_ok=True)
            except OSError as error:
                raise KnowledgeBaseError(
                    f"The folder for {path} cannot be made: {error.strerror}."
                ) from error
        found, known = self._database.read(migrations.current_revision), migrations.revisions()
        if found == known[-1]:
            return
        if found is None and not create:
            raise NotFoundError(absent)
        if found not in (None, *known):
            raise KnowledgeBaseError(
                f"The knowledge base at {self.label} has schema {found}, which is newer than this "
                f"SmartCal's {known[-1]}. Upgrade SmartCal."
            )
        if found is not None and not upgrade:
            raise KnowledgeBaseError(
                f"The knowledge base at {self.label} has schema {found}, and this SmartCal needs "
                f"{known[-1]}. Run `smartcal kb upgrade`."
            )
        self._database.write(migrations.upgrade)

    @property
    def label(self) -> str:
        """The URL without its password."""
        return self._database.label

    @property
    def patience(self) -> float:
        """May be changed at any time; calls that are waiting go by the new value."""
        return self._database.patience

    @patience.setter
    def patience(self, seconds: float) -> None:
        self._database.patience = seconds

    def is_kept_in(self, path: str | Path) -> bool:
        """Whether this is the store's own SQLite file, which an export must not overwrite."""
        return (
            self._database.is_sqlite
            and Path(path).resolve() == Path(str(self._database.url.database)).resolve()
        )

    def __repr__(self) -> str:
        return f"Store({self.label!r})"

    def close(self) -> None:
        """Close the connections, as leaving a ``with`` block does."""
        self._database.engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start_build(self, recipe: Mapping[str, Any], versions: Mapping[str, str]) -> str:
        """Record what a build was asked to do and with which packages; return its id for ``write``."""
        build = uuid.uuid4().hex[:12]
        row = {"id": build, "started_at": datetime.now(UTC), "status": "running"}
        row |= {"recipe": json.dumps(self._cleaned(recipe)), "versions": json.dumps(self._cleaned(versions))}

        def work(connection: Connection) -> None:
            if connection.scalar(select(builds.c.id).filter_by(id=build)) is None:
                connection.execute(insert(build_log).values(seen_at=self._now()), row)

        self._database.write(work, "builds")
        return build

    def renew_build(self, build: str) -> None:
        """Say that a build is alive. The view ``builds`` shows one as lost after 30 seconds of silence."""
        change = update(build_log).filter_by(id=build)
        self._database.execute(change.values(seen_at=self._now()), "builds")

    def has_build(self, build: str) -> bool:
        query = select(build_log.c.id).filter_by(id=build)
        return self._database.scalar(query) is not None

    def url_for_workers(self, *, same_machine: bool) -> str | None:
        """The URL, password included, at which other processes can write side by side, if they can."""
        if self._database.is_sqlite or (self._database.is_local and not same_machine):
            return None
        url = self._database.url
        named = url.set(query={"application_name": "smartcal writer", **url.query})
        return named.render_as_string(hide_password=False)

    def roles(self) -> dict[tuple[str, str], str]:
        """Each data set's role, by its name and content hash."""
        query = select(*datasets.c["name", "content_hash", "role"])
        rows = self._database.rows(query)
        return {(name, content_hash): role for name, content_hash, role in rows}

    def _now(self) -> Any:
        """The database's clock, which is the one that the view ``builds`` goes by."""
        return datetime.now(UTC) if self._database.is_sqlite else func.now()

    def _cleaned(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {str(name): self._cleaned(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._cleaned(item) for item in value]
        return value if isinstance(value, int | float | None) else self._database.clean(str(value))

    def finish_build(self, build: str, status: str = "finished") -> None:
        change = update(build_log).filter_by(id=build).values(status=status, finished_at=datetime.now(UTC))
        self._database.execute(change, "builds")

    def write(self, records: Iterable[Record], build: str | None = None) -> int:
        """Commit records of any kind in one transaction, and return how many evaluations were new.

        A data set comes with or before its tasks, and a task with or before its evaluations. Writing
        again changes nothing, except that a failure gives way to a later outcome. It is cheapest to
        write all of a task's evaluations in one call.
        """
        return write_records(self._database, records, build)

    def add_settings(self, settings: Iterable[SettingKey]) -> None:
        """Optional. A write that brings a new setting holds up other such writes until its batch is done."""
        wanted, clean = list(settings), self._database.clean
        self._database.write_results(lambda connection: Writer(connection, clean).setting_ids(wanted), [])

    def progress(self, dataset: str, content_hash: str) -> dict[TaskKey, TaskProgress]:
        """What is already there of one data set's tasks."""
        return self._database.read(lambda connection: read_progress(connection, dataset, content_hash))

    def predictions(self, task: TaskKey) -> dict[str, np.ndarray]:
        """The arrays that were packed into the task's record.

        Parameters
        ----------
        task : TaskKey
        """
        for _, packed in self.packed_predictions([task]):
            return unpack_arrays(packed)
        raise NotFoundError(f"The knowledge base keeps no predictions for the task {tuple(task)}.")

    def packed_predictions(self, keys: Iterable[TaskKey]) -> Iterator[tuple[TaskKey, bytes]]:
        """The key and packed arrays of each of these tasks that has predictions, read a few at a time."""
        wanted = dict.fromkeys(keys)
        query = (
            select(
                tasks.c.id, stored_bytes(), *datasets.c["name", "content_hash"], *tasks.c[TaskKey._fields[2:]]
            )
            .select_from(predictions.join(tasks).join(datasets))
            .where(datasets.c.name.in_({key.dataset for key in wanted}))
        )
        rows = self._database.rows(query)
        stored = {TaskKey(*row[2:]): row[:2] for row in rows}
        found = {stored[key][0]: key for key in wanted if key in stored}
        for run in in_runs([stored[key] for key in found.values()], _TASKS_PER_READ, _BYTES_PER_READ):
            packed = self._database.read(partial(read_predictions, task_ids=run))
            yield from ((found[task], packed.pop(task)) for task in run if task in packed)

    def training_predictions(self, tasks: "pd.DataFrame") -> Iterator[tuple[int, dict[str, np.ndarray]]]:
        """Yield the ``task_id`` and the stored scores and labels of each of these tasks that has them.

        Only a few tasks' arrays are in memory at a time.

        Parameters
        ----------
        tasks : DataFrame
            Rows of ``training_tables().tasks``.
        """
        keys = map(TaskKey._make, tasks[list(TaskKey._fields)].itertuples(index=False))
        ids = dict(zip(keys, tasks.index.tolist(), strict=True))
        for key, packed in self.packed_predictions(ids):
            yield ids[key], unpack_arrays(packed)

    def training_tables(self, *, without_benchmarks: bool = True) -> "TrainingTables":
        """Read all tasks, meta-features and scores.

        Parameters
        ----------
        without_benchmarks : bool, default=True
            Whether to leave out every family that holds a benchmark, or a copy of one.

        Returns
        -------
        TrainingTables
        """
        from smartcal_kb._training import read_training_tables

        return self._database.read(lambda connection: read_training_tables(connection, without_benchmarks))

    def export_snapshot(self, path: str | Path, *, compact: bool = False) -> int:
        """Write the knowledge base to one Parquet file. Unless compact, it holds rows' scores and labels.

        Parameters
        ----------
        path : str or Path
        compact : bool, default=False
            Whether to leave out the predictions, builds, node names and meta-models, and round the values
            to about five significant digits. A compact snapshot keeps a sample of row hashes for each
            benchmark, so that its copies are still recognised. The shipped snapshot is of this form.

        Returns
        -------
        int
            How many tasks' rows the file holds.

        Notes
        -----
        The file has one row for each task. The service's jobs, their Optuna studies and the published
        calibrators are not exported.
        """
        from smartcal_kb._snapshot import export_snapshot

        if self.is_kept_in(path):
            raise KnowledgeBaseError(
                f"{path} is the knowledge base itself. Name another file for the snapshot."
            )
        return self._database.read(lambda connection: export_snapshot(connection, Path(path), compact))

    def import_snapshot(
        self, path: str | Path | None = None, say: Callable[[str], None] = lambda _: None
    ) -> int:
        """Merge a snapshot into the knowledge base. What is already there stays.

        Parameters
        ----------
        path : str or Path, default=None
            None is the snapshot that ships with SmartCal.
        say : callable, optional
            A function that is called with a line of progress from time to time.

        Returns
        -------
        int
            The number of evaluations that were new.

        Notes
        -----
        Where both sides have an evaluation, the database keeps its own, unless that is a failure. Imported
        meta-models are numbered after those already there, and do not displace them. A damaged file adds
        nothing. An interrupted import carries on when it is run again.
        """
        from smartcal_kb._snapshot import SEEDS, import_snapshot

        return sum(
            import_snapshot(self._database, one, say) for one in (SEEDS if path is None else [Path(path)])
        )

    def save_study(self, name: str, study: "optuna.Study") -> None:
        """Copy a study to where ``optuna.load_study`` finds it, replacing any of this name."""
        from smartcal_kb._studies import save_study

        save_study(self._database, name, study)

    def query(self, sql: str) -> QueryResult:
        """Run one statement that only reads.

        Parameters
        ----------
        sql : str

        Returns
        -------
        QueryResult
            A named tuple of ``columns`` and ``rows``.
        """
        return self._database.read(lambda connection: run_query(connection, sql))

    def query_batches(self, sql: str) -> Generator[QueryResult, None, None]:
        """Like `query`, for an answer that may not fit in memory.

        Parameters
        ----------
        sql : str

        Yields
        ------
        QueryResult
            Up to 10,000 rows at a time, all from one state of the database. An empty answer is one batch.
        """
        yield from self._database.stream(lambda connection: stream_query(connection, sql))

    def datasets(self) -> list[ListedDataset]:
        """Each data set as its latest version describes it, by name, with the shipped ones last."""
        return self._database.read(list_datasets)

    def count_dataset(self, name: str) -> dict[str, int]:
        """What `remove_dataset` would remove: ``versions``, ``benchmarks``, ``tasks`` and ``evaluations``."""
        return self._database.read(lambda connection: count_dataset(connection, name))

    def remove_dataset(self, name: str) -> None:
        """Delete every version of a data set, with its tasks, predictions and scores.

        Parameters
        ----------
        name : str
            As in the views' column ``dataset``. An unknown name raises ``NotFoundError``.
        """
        self.count_dataset(name)
        self._database.write_results(lambda connection: remove_dataset(connection, name), [name])

    def status(self) -> dict[str, Any]:
        """Say where the knowledge base is and what it holds.

        Returns
        -------
        dict
            ``url`` without its password, the ``schema``'s version, and counts of what is stored.
            A data set counts once, however many versions it has. An evaluation is ``not_applicable`` if
            its setting does not suit the task; imports and builds count those with the others.
        """

        def work(connection: Connection) -> dict[str, Any]:
            def count(table: Any, *conditions: Any) -> int:
                return connection.scalar(select(func.count()).select_from(table).where(*conditions)) or 0

            current = select(evaluations.c.status, func.count()).where(~evaluations.c.superseded)
            names = select(func.count(datasets.c.name.distinct())).where(datasets.c.content_hash != "")
            outcomes = {row[0]: row[1] for row in connection.execute(current.group_by(evaluations.c.status))}
            return {
                "url": self.label,
                "schema": migrations.current_revision(connection),
                "datasets": connection.scalar(names),
                "tasks": count(tasks, tasks.c.error.is_(None)),
                "tasks_with_predictions": count(predictions),
                "evaluations": outcomes.get("ok", 0),
                "not_applicable": outcomes.get("skipped", 0),
                "failures": outcomes.get("failed", 0) + count(tasks, tasks.c.error.is_not(None)),
                "builds": count(builds),
                "running_builds": count(builds, builds.c.status == "running"),
                "meta_models": count(meta_models),
                "active_meta_model": connection.scalar(select(meta_models.c.version).filter_by(active=True)),
            }

        return self._database.read(work)

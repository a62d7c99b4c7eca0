"""Data sets: their families, what is stored of them, what is kept out of training, and their removal."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, NamedTuple

from sqlalchemy import Connection, RowMapping, bindparam, delete, func, insert, select, update

from smartcal_kb._bulk import plain_integers
from smartcal_kb._fingerprints import read_hashes, share_rows
from smartcal_kb._records import DatasetRecord, SettingKey, TaskKey, TaskProgress
from smartcal_kb._schema import TASK_TABLES, datasets, evaluations, predictions, settings, tasks
from smartcal_kb.errors import KnowledgeBaseError, NotFoundError

_ROLES = ("knowledge", "benchmark")
_SHAPE = ("modality", "n_features", "n_classes")
_CHOSEN = datasets.c.name == bindparam("name"), datasets.c.content_hash == bindparam("content_hash")
_TASKS = (
    select(*tasks.c["id", "error", "feature_version"], predictions.c.task_id, *tasks.c[TaskKey._fields[2:]])
    .select_from(tasks.join(datasets).outerjoin(predictions))
    .where(*_CHOSEN)
)
_OUTCOMES = (
    select(*evaluations.c["task_id", "setting_id", "status"])
    .select_from(tasks.join(datasets))
    .where(evaluations.c.task_id == tasks.c.id, *_CHOSEN)
)


def write_dataset(connection: Connection, record: DatasetRecord, clean: Callable[[str], str]) -> None:
    """Needs the lock on the data set's name."""
    if record.role not in _ROLES:
        raise KnowledgeBaseError(f"The role of {record.name!r} is {record.role!r}, not one of {_ROLES}.")
    given = plain_integers({name: value for name, value in asdict(record).items() if value is not None})
    given |= {name: clean(given[name]) for name in ("origin", "source", "licence") if name in given}
    query = select(datasets).filter_by(name=record.name).order_by(datasets.c.id)
    namesakes = {row["content_hash"]: row for row in connection.execute(query).mappings()}
    unloaded = namesakes.pop("", None) if record.content_hash else None
    if (stored := namesakes.get(record.content_hash)) is None:
        connection.execute(insert(datasets), {"family": _family(record, [*namesakes.values()])} | given)
    else:
        if stored["role"] == "benchmark":
            del given["role"]
        if changed := {name: value for name, value in given.items() if stored[name] != value}:
            connection.execute(update(datasets).filter_by(id=stored["id"]), changed)
    if unloaded is not None:  # it stood for this data set while the source could not be read
        its_tasks = tasks.c.dataset_id == unloaded["id"]
        connection.execute(delete(tasks).where(its_tasks, tasks.c.error.is_not(None)))
        in_use = select(tasks.c.id).where(its_tasks).exists()
        connection.execute(delete(datasets).where(datasets.c.id == unloaded["id"], ~in_use))


def _family(record: DatasetRecord, namesakes: list[RowMapping]) -> str:
    """The family of an earlier version of the same data, or else a new one."""
    for other in namesakes:
        if _related(record, other):
            return str(other["family"])
    return f"{record.name}-{record.content_hash[:8]}" if namesakes else record.name


def _related(record: DatasetRecord, other: RowMapping) -> bool:
    if record.fingerprint and other["fingerprint"]:
        return share_rows(read_hashes(record.fingerprint), read_hashes(other["fingerprint"]))
    # Without rows to compare, only another shape shows that two data sets are unrelated.
    pairs = [(getattr(record, name), other[name]) for name in _SHAPE]
    return all(ours == theirs for ours, theirs in pairs if None not in (ours, theirs))


def held_out_families(connection: Connection) -> set[str]:
    """The families that hold a benchmark, or a copy of one: the same content, OpenML id or rows."""
    columns = datasets.c["family", "role", "content_hash", "openml_id", "fingerprint"]
    rows = connection.execute(select(*columns)).all()
    benchmarks = [row for row in rows if row.role == "benchmark"]
    families = {row.family for row in benchmarks}
    contents = {row.content_hash for row in benchmarks} - {""}
    openml_ids = {row.openml_id for row in benchmarks} - {None}
    sketches = [read_hashes(row.fingerprint) for row in benchmarks if row.fingerprint]
    every_hash = {value for sketch in sketches for value in sketch.tolist()}

    def is_copy(row: Any) -> bool:
        if row.content_hash in contents or row.openml_id in openml_ids:
            return True
        own = read_hashes(row.fingerprint or "")
        return not every_hash.isdisjoint(own.tolist()) and any(share_rows(own, other) for other in sketches)

    return families | {row.family for row in rows if row.family not in families and is_copy(row)}


def count_dataset(connection: Connection, name: str) -> dict[str, int]:
    def count(rows: Any) -> int:
        return connection.execute(select(func.count()).select_from(rows.subquery())).scalar_one()

    versions = select(datasets.c.id).filter_by(name=name)
    its_tasks = select(tasks.c.id).where(tasks.c.dataset_id.in_(versions))
    counts = {
        "versions": count(versions),
        "benchmarks": count(versions.filter_by(role="benchmark")),
        "tasks": count(its_tasks),
        "evaluations": count(select(evaluations.c.task_id).where(evaluations.c.task_id.in_(its_tasks))),
    }
    if not counts["versions"]:
        raise NotFoundError(f"The knowledge base has no data set {name!r}. `smartcal kb list` lists them.")
    return counts


def remove_dataset(connection: Connection, name: str) -> None:
    """Needs the lock on the data set's name."""
    versions = select(datasets.c.id).filter_by(name=name)
    its_tasks = select(tasks.c.id).where(tasks.c.dataset_id.in_(versions))
    for table in TASK_TABLES:
        connection.execute(delete(table).where(table.c.task_id.in_(its_tasks)))
    connection.execute(delete(tasks).where(tasks.c.dataset_id.in_(versions)))
    connection.execute(delete(datasets).filter_by(name=name))


def read_progress(connection: Connection, dataset: str, content_hash: str) -> dict[TaskKey, TaskProgress]:
    chosen = {"name": dataset, "content_hash": content_hash}
    if not (rows := connection.execute(_TASKS, chosen).all()):
        return {}
    keys = {row[0]: SettingKey(*row[1:]) for row in connection.execute(select(settings))}
    done: defaultdict[int, set[SettingKey]] = defaultdict(set)
    failed: defaultdict[int, set[SettingKey]] = defaultdict(set)
    for task, setting, status in connection.execute(_OUTCOMES, chosen).all():
        (failed if status == "failed" else done)[task].add(keys[setting])
    return {
        TaskKey(dataset, content_hash, *key): TaskProgress(
            error, kept is not None, frozenset(done[task]), frozenset(failed[task]), version
        )
        for task, error, version, kept, *key in rows
    }


class ListedDataset(NamedTuple):
    """All versions of a data set. ``own_tasks`` are those of its ``tasks`` that were not shipped."""

    name: str
    family: str
    role: str
    n_rows: int | None
    n_classes: int | None
    classifiers: int
    tasks: int
    own_tasks: int


def list_datasets(connection: Connection) -> list[ListedDataset]:
    done = (tasks.c.dataset_id == datasets.c.id) & tasks.c.error.is_(None)
    counts = func.count(tasks.c.classifier.distinct()), func.count(tasks.c.id)
    counted = select(datasets.c.name, *counts, func.count(tasks.c.id).filter(~tasks.c.shipped))
    described = select(*datasets.c[ListedDataset._fields[:5]]).order_by(datasets.c.id)
    latest = {row.name: row for row in connection.execute(described)}
    rows = connection.execute(counted.outerjoin_from(datasets, tasks, done).group_by(datasets.c.name))
    listed = [ListedDataset(*latest[name], *figures) for name, *figures in rows]
    return sorted(listed, key=lambda each: (each.own_tasks == 0 < each.tasks, each.name))

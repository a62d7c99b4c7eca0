"""Writes records inside one transaction. What is stored stays; only a failure gives way."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from numbers import Integral
from typing import Any

from sqlalchemy import Connection, delete, insert, select, update

from smartcal_kb._bulk import insert_rows
from smartcal_kb._records import DatasetRecord, EvaluationRecord, Record, SettingKey, TaskKey, TaskRecord
from smartcal_kb._schema import (
    datasets,
    evaluations,
    features,
    predictions,
    scores,
    settings,
    standings,
    tasks,
)
from smartcal_kb._standings import ScoreRow, StandingRow, rank_task
from smartcal_kb.errors import KnowledgeBaseError

_ROLES = ("knowledge", "benchmark")


def _plain(values: Mapping[str, Any]) -> dict[str, Any]:
    """The drivers refuse NumPy's integers, or store them as blobs."""
    return {name: int(value) if isinstance(value, Integral) else value for name, value in values.items()}


def _number(value: float | None) -> float | None:
    """NaN is stored as NULL: PostgreSQL would keep it, and SQLite would not."""
    return None if value is None or value != value else float(value)


def _score_rows(task: int, setting: int, values: Mapping[tuple[str, str], float]) -> list[ScoreRow]:
    splits: dict[str, dict[str, float]] = {"cv": {}, "test": {}}
    try:
        for (split, metric), value in values.items():
            if value == value:
                splits[split][metric] = float(value)
    except KeyError as error:
        raise KnowledgeBaseError(f"A score's split is 'cv' or 'test', not {error}.") from error
    cv, test = splits.values()
    return [(task, setting, metric, cv.get(metric), test.get(metric)) for metric in sorted(cv | test)]


class Writer:
    """Needs the writers' lock: it looks at what is there, and then adds what is not."""

    def __init__(self, connection: Connection, clean: Callable[[str], str], build: str | None = None) -> None:
        self._connection = connection
        self._clean = clean
        self._build = build
        self._dataset_ids: dict[tuple[str, str], int] = {}
        self._task_ids: dict[TaskKey, int] = {}
        self._new_tasks: set[int] = set()
        self._keys = {row[0]: SettingKey(*row[1:]) for row in connection.execute(select(settings))}
        self._setting_ids = {key: number for number, key in self._keys.items()}

    def write(self, records: Iterable[Record]) -> int:
        """Return the number of evaluations that were new."""
        kinds: dict[type, list[Any]] = {DatasetRecord: [], TaskRecord: [], EvaluationRecord: []}
        for record in records:
            kinds[type(record)].append(record)
        for dataset in kinds[DatasetRecord]:
            self._write_dataset(dataset)
        for task in kinds[TaskRecord]:
            self._write_task(task)
        if kinds[TaskRecord]:
            self._drop_unsized_failures(kinds[TaskRecord])
        return self._write_evaluations(kinds[EvaluationRecord])

    def _error(self, text: str | None) -> str | None:
        return None if text is None else self._clean(text)

    def _write_dataset(self, record: DatasetRecord) -> None:
        if record.role not in _ROLES:
            raise KnowledgeBaseError(f"The role of {record.name!r} is {record.role!r}, not one of {_ROLES}.")
        given = _plain({name: value for name, value in asdict(record).items() if value is not None})
        given |= {name: self._clean(given[name]) for name in ("origin", "source", "licence") if name in given}
        same = (datasets.c.name == record.name, datasets.c.content_hash == record.content_hash)
        stored = self._connection.execute(select(datasets).where(*same)).mappings().first()
        if stored is None:
            self._connection.execute(insert(datasets), {"family": record.name} | given)
        else:
            if stored["role"] == "benchmark":
                del given["role"]
            if changed := {name: value for name, value in given.items() if stored[name] != value}:
                self._connection.execute(update(datasets).where(*same), changed)
        if record.content_hash:
            unloaded = select(datasets.c.id).where(
                datasets.c.name == record.name, datasets.c.content_hash == ""
            )
            if (number := self._connection.scalar(unloaded)) is not None:
                self._drop_failed_tasks(tasks.c.dataset_id == number)
                in_use = select(tasks.c.id).where(tasks.c.dataset_id == number).exists()
                self._connection.execute(delete(datasets).where(datasets.c.id == number, ~in_use))

    def _drop_failed_tasks(self, *conditions: Any) -> None:
        self._connection.execute(delete(tasks).where(tasks.c.error.is_not(None), *conditions))

    def _drop_unsized_failures(self, records: list[TaskRecord]) -> None:
        """Remove failures from before the rows were split, where one of these records has got further."""
        succeeded = {record.key[:-1] for record in records if record.error is None}
        key = (*datasets.c["name", "content_hash"], *tasks.c["classifier", "seed", "variant"])
        query = select(tasks.c.id, *key).join_from(tasks, datasets).where(tasks.c.n_calibration == 0)
        names = {record.key.dataset for record in records}
        for row in self._connection.execute(query.where(datasets.c.name.in_(names))).all():
            if row[1:] in succeeded:
                self._drop_failed_tasks(tasks.c.id == row.id)

    def _task_columns(self, key: TaskKey) -> dict[str, Any]:
        if key[:2] not in self._dataset_ids:
            query = select(datasets.c.id).filter_by(name=key.dataset, content_hash=key.content_hash)
            if (number := self._connection.scalar(query)) is None:
                raise KnowledgeBaseError(f"The data set {key.dataset!r} must be written before its tasks.")
            self._dataset_ids[key[:2]] = number
        return {
            "dataset_id": self._dataset_ids[key[:2]],
            "classifier": key.classifier,
            "seed": int(key.seed),
            "variant": key.variant,
            "n_calibration": int(key.n_calibration),
        }

    def _write_task(self, record: TaskRecord) -> None:
        if not record.key.content_hash and record.error is not None:
            self._write_dataset(DatasetRecord(record.key.dataset, ""))
        execute = self._connection.execute
        key = self._task_columns(record.key)
        details = _plain({"n_classes": record.n_classes, "n_test": record.n_test}) | {
            "error": self._error(record.error),
            "seconds": _number(record.seconds),
            "node": record.node,
            "device": record.device,
            "build": record.build or self._build,
        }
        stored = execute(select(tasks.c.id, tasks.c.error).filter_by(**key)).first()
        if stored is None:
            task = execute(insert(tasks).returning(tasks.c.id), key | details).scalar_one()
            self._new_tasks.add(task)
        else:
            task = stored.id
            if stored.error not in (None, details["error"]):
                execute(update(tasks).filter_by(id=task), details)
        self._task_ids[record.key] = task
        if record.error is not None:
            return

        # A task from a compact snapshot gains its predictions, and an old one gains new meta-features.
        known = set(execute(select(features.c.feature).filter_by(task_id=task)).scalars()) if stored else ()
        new = [(task, name, _number(value)) for name, value in record.features.items() if name not in known]
        insert_rows(self._connection, features, new)
        if record.predictions is not None and not (
            stored and execute(select(predictions.c.task_id).filter_by(task_id=task)).first()
        ):
            execute(insert(predictions), {"task_id": task, "arrays": record.predictions})

    def _task_id(self, key: TaskKey) -> int:
        if key not in self._task_ids:
            number = self._connection.scalar(select(tasks.c.id).filter_by(**self._task_columns(key)))
            if number is None:
                raise KnowledgeBaseError(f"The task {tuple(key)} must be written before its evaluations.")
            self._task_ids[key] = number
        return self._task_ids[key]

    def _setting_id(self, key: SettingKey) -> int:
        if key not in self._setting_ids:
            added = self._connection.execute(insert(settings).returning(settings.c.id), _plain(key._asdict()))
            self._setting_ids[key] = number = added.scalar_one()
            self._keys[number] = key
        return self._setting_ids[key]

    def _write_evaluations(self, records: list[EvaluationRecord]) -> int:
        by_task: defaultdict[int, dict[int, EvaluationRecord]] = defaultdict(dict)
        for record in records:
            arrived, setting = by_task[self._task_id(record.task)], self._setting_id(record.setting)
            if setting not in arrived or arrived[setting].status == "failed":
                arrived[setting] = record
        evaluation_rows: list[tuple] = []
        score_rows: list[ScoreRow] = []
        standing_rows: list[StandingRow] = []
        for task, arrived in by_task.items():
            stored = set() if task in self._new_tasks else self._stored_evaluations(task, arrived)
            new = {setting: record for setting, record in arrived.items() if setting not in stored}
            if not new:
                continue
            outdated = self._outdated([*stored, *new])
            added: list[ScoreRow] = []
            for setting, record in new.items():
                outcome = (record.status, setting in outdated, self._error(record.error))
                provenance = (_number(record.seconds), record.node, record.build or self._build)
                evaluation_rows.append((task, setting, *outcome, *provenance))
                if record.status == "ok":
                    added += _score_rows(task, setting, record.scores)
            score_rows += added
            everything = added + self._reopen(task, outdated) if stored else added
            standing_rows += rank_task(
                task, (row for row in everything if row[1] not in outdated), self._keys
            )
        insert_rows(self._connection, evaluations, evaluation_rows)
        insert_rows(self._connection, scores, score_rows)
        insert_rows(self._connection, standings, standing_rows)
        return len(evaluation_rows)

    def _stored_evaluations(self, task: int, arrived: Mapping[int, EvaluationRecord]) -> set[int]:
        """The task's settings, after deleting the failures that have a new outcome."""
        query = select(evaluations.c.setting_id, evaluations.c.status, evaluations.c.error)
        rows = self._connection.execute(query.filter_by(task_id=task)).all()
        retried = {
            setting
            for setting, status, error in rows
            if status == "failed"
            and setting in arrived
            and (arrived[setting].status, self._error(arrived[setting].error)) != (status, error)
        }
        if retried:
            gone = delete(evaluations).filter_by(task_id=task).where(evaluations.c.setting_id.in_(retried))
            self._connection.execute(gone)
        return {row.setting_id for row in rows} - retried

    def _outdated(self, task_settings: list[int]) -> set[int]:
        keys = {setting: self._keys[setting] for setting in task_settings}
        latest = {key.calibrator: key.version for key in sorted(keys.values())}
        return {setting for setting, key in keys.items() if key.version < latest[key.calibrator]}

    def _reopen(self, task: int, outdated: set[int]) -> list[ScoreRow]:
        """Clear the standings of a task that is gaining evaluations, and return its scores so far."""
        execute = self._connection.execute
        if outdated:
            older = update(evaluations).filter_by(task_id=task).where(evaluations.c.setting_id.in_(outdated))
            execute(older, {"superseded": True})
        execute(delete(standings).filter_by(task_id=task))
        return [tuple(row) for row in execute(select(scores).filter_by(task_id=task)).all()]

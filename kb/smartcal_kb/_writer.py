"""Writes records inside one transaction. What is stored stays; only a failure gives way."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from sqlalchemy import Connection, and_, delete, insert, select, update

from smartcal_kb._bulk import insert_rows, plain_integers
from smartcal_kb._database import Database, take_lock
from smartcal_kb._datasets import write_dataset
from smartcal_kb._predictions import write_predictions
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
from smartcal_kb._standings import ScoreRow, rank_task
from smartcal_kb.errors import KnowledgeBaseError

_Provenance = tuple[float | None, str | None]  # an evaluation's seconds and build


def write_records(database: Database, records: Iterable[Record], build: str | None = None) -> int:
    """Commit records, holding up only the writers of the same tasks. Count the new evaluations."""
    batch = list(records)
    keys = {r.key if isinstance(r, TaskRecord) else r.task for r in batch if not isinstance(r, DatasetRecord)}
    whole = {r.name for r in batch if isinstance(r, DatasetRecord)}
    whole |= {key.dataset for key in keys if not key.content_hash}
    # Tasks that differ only in their calibration rows share a lock, since one may remove another's failure.
    runs = {key[:-1] for key in keys}
    return database.write_results(lambda c: Writer(c, database.clean, build).write(batch), whole, runs)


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
    """Needs the locks on its records: it looks at what is there, and then adds what is not."""

    def __init__(self, connection: Connection, clean: Callable[[str], str], build: str | None = None) -> None:
        self._connection = connection
        self._clean = clean
        self._build = build
        self._dataset_ids: dict[tuple[str, str], int] = {}
        self._tasks: dict[TaskKey, dict[str, Any]] = {}
        self._new_tasks: set[int] = set()

    def write(self, records: Iterable[Record]) -> int:
        """Return the number of evaluations that were new."""
        kinds: dict[type, list[Any]] = {DatasetRecord: [], TaskRecord: [], EvaluationRecord: []}
        for record in records:
            kinds[type(record)].append(record)
        unloaded = [
            DatasetRecord(task.key.dataset, "")
            for task in kinds[TaskRecord]
            if not task.key.content_hash and task.error is not None
        ]
        for dataset in kinds[DatasetRecord] + unloaded:
            write_dataset(self._connection, dataset, self._clean)
        if keys := {r.key for r in kinds[TaskRecord]} | {r.task for r in kinds[EvaluationRecord]}:
            self._read_tasks(keys)
            self._write_tasks(kinds[TaskRecord])
        return self._write_evaluations(kinds[EvaluationRecord]) if kinds[EvaluationRecord] else 0

    def _error(self, text: str | None) -> str | None:
        return None if text is None else self._clean(text)

    def _read_tasks(self, keys: set[TaskKey]) -> None:
        key = (*datasets.c["name", "content_hash"], *tasks.c[TaskKey._fields[2:]])
        state = (*tasks.c["id", "error", "feature_version", "shipped"], predictions.c.task_id.label("kept"))
        wanted = and_(
            tasks.c.dataset_id == datasets.c.id,
            tasks.c.classifier.in_({key.classifier for key in keys}),
            tasks.c.seed.in_({int(key.seed) for key in keys}),
        )
        query = (
            select(*key, *state, datasets.c.id.label("dataset_id"))
            .select_from(datasets.outerjoin(tasks, wanted).outerjoin(predictions))
            .where(datasets.c.name.in_({key.dataset for key in keys}))
        )
        for row in self._connection.execute(query):
            self._dataset_ids[row.name, row.content_hash] = row.dataset_id
            if row.id is not None:
                self._tasks[TaskKey(*row[: len(key)])] = row._asdict()

    def _write_tasks(self, records: list[TaskRecord]) -> None:
        feature_values: dict[int, dict[str, float]] = {}
        packed: dict[int, bytes] = {}
        for record in records:
            stored = self._write_task(record)
            if record.error is None:
                task = stored["id"]
                feature_values[task] = self._new_features(record, stored, feature_values.get(task, {}))
                # A task from a compact snapshot gains its predictions.
                if record.predictions is not None and not stored.get("kept"):
                    packed.setdefault(task, record.predictions)
        rows = [(task, name, _number(v)) for task, new in feature_values.items() for name, v in new.items()]
        insert_rows(self._connection, features, rows)
        write_predictions(self._connection, packed)

        # Failures from before the rows were split go, where one of these records has got further.
        for unsized in {record.key._replace(n_calibration=0) for record in records if record.error is None}:
            if self._tasks.get(unsized, {}).get("error") is not None:
                self._connection.execute(delete(tasks).filter_by(id=self._tasks.pop(unsized)["id"]))

    def _write_task(self, record: TaskRecord) -> dict[str, Any]:
        key = record.key
        details = plain_integers({"n_classes": record.n_classes, "n_test": record.n_test}) | {
            "error": self._error(record.error),
            "seconds": _number(record.seconds),
            "node": record.node,
            "device": record.device,
            "build": record.build or self._build,
            "feature_version": record.feature_version,
            "shipped": record.shipped,
        }
        if (stored := self._tasks.get(key)) is None:
            if key[:2] not in self._dataset_ids:
                raise KnowledgeBaseError(f"The data set {key.dataset!r} must be written before its tasks.")
            row = plain_integers(dict(zip(key._fields[2:], key[2:], strict=True)))
            row |= details | {"dataset_id": self._dataset_ids[key[:2]]}
            row["id"] = self._connection.execute(insert(tasks).returning(tasks.c.id), row).scalar_one()
            self._new_tasks.add(row["id"])
            stored = self._tasks[key] = row
        elif stored["error"] not in (None, details["error"]):
            self._update_task(stored, details)
        elif record.shipped and not stored["shipped"]:
            self._update_task(stored, {"shipped": True})
        return stored

    def _update_task(self, stored: dict[str, Any], changes: dict[str, Any]) -> None:
        self._connection.execute(update(tasks).filter_by(id=stored["id"]), changes)
        stored.update(changes)

    def _new_features(
        self, record: TaskRecord, stored: dict[str, Any], unwritten: dict[str, float]
    ) -> dict[str, float]:
        """A task's meta-features are all of one version, the latest that was written."""
        if record.feature_version < stored["feature_version"] or not record.features:
            return unwritten
        if record.feature_version > stored["feature_version"]:
            self._connection.execute(delete(features).filter_by(task_id=stored["id"]))
            self._update_task(stored, {"feature_version": record.feature_version})
            return dict(record.features)
        known: set[str] = set()
        if stored["id"] not in self._new_tasks:
            known.update(self._connection.scalars(select(features.c.feature).filter_by(task_id=stored["id"])))
        return {name: value for name, value in record.features.items() if name not in known} | unwritten

    def setting_ids(self, wanted: Iterable[SettingKey]) -> dict[SettingKey, int]:
        def read() -> dict[SettingKey, int]:
            return {SettingKey(*row[1:]): row[0] for row in self._connection.execute(select(settings))}

        known = read()
        if missing := [key for key in dict.fromkeys(wanted) if key not in known]:
            take_lock(self._connection, "settings")
            known = read()  # another writer may have added them meanwhile
            if rows := [plain_integers(key._asdict()) for key in missing if key not in known]:
                self._connection.execute(insert(settings).values(rows))
                known = read()
        return known

    def _write_evaluations(self, records: list[EvaluationRecord]) -> int:
        setting_ids = self.setting_ids(record.setting for record in records)
        keys = {number: key for key, number in setting_ids.items()}
        by_task: defaultdict[int, dict[int, EvaluationRecord]] = defaultdict(dict)
        for record in records:
            if record.task not in self._tasks:
                raise KnowledgeBaseError(
                    f"The task {tuple(record.task)} must be written before its evaluations."
                )
            arrived, setting = by_task[self._tasks[record.task]["id"]], setting_ids[record.setting]
            if setting not in arrived or arrived[setting].status == "failed":
                arrived[setting] = record
        evaluation_rows: list[tuple] = []
        score_rows: list[ScoreRow] = []
        standing_rows: list[tuple] = []
        for task, arrived in by_task.items():
            stored = {} if task in self._new_tasks else self._stored_evaluations(task, arrived)
            new = {setting: record for setting, record in arrived.items() if setting not in stored}
            if not new:
                continue
            outdated = _outdated({setting: keys[setting] for setting in (*stored, *new)})
            provenance = dict(stored)
            added: list[ScoreRow] = []
            for setting, record in new.items():
                provenance[setting] = seconds, build = _number(record.seconds), record.build or self._build
                outcome = (record.status, setting in outdated, self._error(record.error))
                evaluation_rows.append((task, setting, *outcome, seconds, record.node, build))
                if record.status == "ok":
                    added += _score_rows(task, setting, record.scores)
            score_rows += added
            everything = added + self._reopen(task, outdated) if stored else added
            ranked = rank_task(task, (row for row in everything if row[1] not in outdated), keys)
            standing_rows += [row + provenance[row[1]] for row in ranked]
        insert_rows(self._connection, evaluations, evaluation_rows)
        insert_rows(self._connection, scores, score_rows)
        insert_rows(self._connection, standings, standing_rows)
        return len(evaluation_rows)

    def _stored_evaluations(
        self, task: int, arrived: Mapping[int, EvaluationRecord]
    ) -> dict[int, _Provenance]:
        """The task's settings, after deleting the failures that have a new outcome."""
        query = select(*evaluations.c["setting_id", "status", "error", "seconds", "build"])
        rows = self._connection.execute(query.filter_by(task_id=task)).all()
        retried = {
            setting
            for setting, status, error, *_ in rows
            if status == "failed"
            and setting in arrived
            and (arrived[setting].status, self._error(arrived[setting].error)) != (status, error)
        }
        if retried:
            gone = delete(evaluations).filter_by(task_id=task).where(evaluations.c.setting_id.in_(retried))
            self._connection.execute(gone)
        return {row.setting_id: (row.seconds, row.build) for row in rows if row.setting_id not in retried}

    def _reopen(self, task: int, outdated: set[int]) -> list[ScoreRow]:
        """Clear the standings of a task that is gaining evaluations, and return its scores so far."""
        execute = self._connection.execute
        if outdated:
            older = update(evaluations).filter_by(task_id=task).where(evaluations.c.setting_id.in_(outdated))
            execute(older, {"superseded": True})
        execute(delete(standings).filter_by(task_id=task))
        return [tuple(row) for row in execute(select(scores).filter_by(task_id=task)).all()]


def _outdated(keys: Mapping[int, SettingKey]) -> set[int]:
    """Of one task's settings, those of a calibrator that also has a later version among them."""
    latest = {key.calibrator: key.version for key in sorted(keys.values())}
    return {setting for setting, key in keys.items() if key.version < latest[key.calibrator]}

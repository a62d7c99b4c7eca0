"""What is already stored of a data set, which a build asks before it starts on one."""

from collections import defaultdict

from sqlalchemy import Connection, bindparam, select

from smartcal_kb._records import SettingKey, TaskKey, TaskProgress
from smartcal_kb._schema import datasets, evaluations, predictions, settings, tasks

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

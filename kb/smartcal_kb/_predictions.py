"""Stored predictions. A long value is kept in parts, since PostgreSQL cannot be sent one over 512 MiB."""

from collections.abc import Mapping, Sequence

from sqlalchemy import ColumnElement, Connection, func, insert, select

from smartcal_kb._schema import prediction_parts, predictions

_PART_BYTES = 32 * 2**20


def write_predictions(connection: Connection, packed: Mapping[int, bytes]) -> None:
    for task, whole in packed.items():
        connection.execute(insert(predictions), {"task_id": task, "arrays": whole[:_PART_BYTES]})
        for part, start in enumerate(range(_PART_BYTES, len(whole), _PART_BYTES), 1):
            row = {"task_id": task, "part": part, "arrays": whole[start : start + _PART_BYTES]}
            connection.execute(insert(prediction_parts), row)


def read_predictions(connection: Connection, task_ids: Sequence[int]) -> dict[int, bytes]:
    found = connection.execute(select(predictions).where(predictions.c.task_id.in_(task_ids)))
    parts = {task: [first] for task, first in found}
    if long := [task for task, (first,) in parts.items() if len(first) >= _PART_BYTES]:
        numbers = select(*prediction_parts.primary_key).where(prediction_parts.c.task_id.in_(long))
        for row in connection.execute(numbers.order_by("part")).all():
            query = select(prediction_parts.c.arrays).filter_by(task_id=row.task_id, part=row.part)
            parts[row.task_id].append(connection.scalar(query))
    return {task: b"".join(pieces) for task, pieces in parts.items()}


def stored_bytes() -> ColumnElement[int]:
    """The size of a row of ``predictions`` together with its further parts."""
    rest = select(func.sum(func.length(prediction_parts.c.arrays)))
    rest = rest.where(prediction_parts.c.task_id == predictions.c.task_id)
    return func.length(predictions.c.arrays) + func.coalesce(rest.scalar_subquery(), 0)


def in_runs(sizes: Sequence[Sequence[int]], most_tasks: int, most_bytes: int) -> list[list[int]]:
    """Split (task id, bytes) pairs into runs of ids that fit in memory: at least one, perhaps empty."""
    runs: list[list[int]] = [[]]
    held = 0
    for task, size in sizes:
        if len(runs[-1]) == most_tasks or held > most_bytes:
            runs.append([])
            held = 0
        runs[-1].append(task)
        held += size or 0
    return runs

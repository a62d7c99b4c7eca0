"""A job's records on their way to the database, in a form that costs the driver little."""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from smartcal_kb import DatasetRecord, EvaluationRecord, Record, TaskKey, TaskRecord


@dataclass(frozen=True, eq=False)
class ResultBatch:
    """The evaluations stay pickled from the worker that made them to the one that writes them.

    The driver reads only their number, the tasks that they are of, and the failures among them.
    """

    heads: list[DatasetRecord | TaskRecord]
    pickled: bytes
    n_evaluations: int
    evaluated: set[TaskKey]
    failures: list[EvaluationRecord]

    @classmethod
    def of(cls, records: Iterable[Record]) -> Self:
        heads, evaluations = [], []
        for record in records:
            if isinstance(record, EvaluationRecord):
                evaluations.append(record)
            else:
                heads.append(record)
        failures = [record for record in evaluations if record.status == "failed"]
        evaluated = {record.task for record in evaluations}
        return cls(heads, pickle.dumps(evaluations), len(evaluations), evaluated, failures)

    @property
    def tasks(self) -> list[TaskRecord]:
        return [record for record in self.heads if isinstance(record, TaskRecord)]

    @property
    def n_bytes(self) -> int:
        return len(self.pickled) + sum(len(task.predictions or b"") for task in self.tasks)


def records_of(batches: Iterable[ResultBatch]) -> Iterator[Record]:
    return (record for batch in batches for record in (*batch.heads, *pickle.loads(batch.pickled)))

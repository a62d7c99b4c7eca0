"""Jobs that compute nothing: each gives, under its own keys, the records of one real task."""

from dataclasses import replace
from functools import cache

from smartcal.grid import grid_settings
from smartcal_kb import EvaluationRecord, TaskKey, TaskRecord
from smartcal_workers.jobs import EvaluateJob, TrainJob
from smartcal_workers.sources import load_dataset


@cache
def _real() -> tuple[TaskRecord, list[EvaluationRecord]]:
    key = TaskKey("wine", "", "naive_bayes", 0, "clean", 36)
    scoring = EvaluateJob(key, tuple(grid_settings()), 3, 300)
    task, *evaluations = TrainJob(((key,),), 300, (scoring,)).run(load_dataset("sklearn:wine"), "node", False)
    return task, evaluations


class NoOpTrainJob(TrainJob):
    def _make_tasks(self, data, node, gpu):
        return [replace(_real()[0], key=key) for keys in self.runs for key in keys]


class NoOpEvaluateJob(EvaluateJob):
    def run(self, data, node, gpu):
        return [
            EvaluationRecord(self.task, real.setting, real.scores, None, real.skipped, real.seconds, node)
            for real in _real()[1]
        ]

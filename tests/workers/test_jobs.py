"""What workers run, in this process."""

import subprocess
import sys
import time

import pytest

from smartcal.grid import Setting
from smartcal_kb import TaskKey
from smartcal_workers.classifiers import Trainer
from smartcal_workers.jobs import EvaluateJob, TrainJob
from smartcal_workers.sources import load_dataset

KEY = TaskKey("iris", "hash", "knn", 0, "clean", 30)


class Endless(Setting):
    def make(self):
        time.sleep(600)


class Broken(Setting):
    def make(self):
        raise ZeroDivisionError("oops")


@pytest.mark.slow
def test_a_slow_or_broken_setting_fails_alone_and_changes_no_other():
    (task,) = TrainJob(((KEY,),), 600).run(load_dataset("sklearn:iris"), "here", gpu=False)
    good = Setting.of("temperature")
    (alone,) = EvaluateJob(KEY, (good,), 3, 600).run(task.predictions, "here", gpu=False)
    settings = (Endless("beta", "{}"), Broken("platt", "{}"), good)
    slow, broken, after = EvaluateJob(KEY, settings, 3, 2).run(task.predictions, "here", gpu=False)
    assert slow.error == "TimeLimitExceeded: stopped at the time limit of 2 s"
    assert broken.error == "ZeroDivisionError: oops"
    assert (after.status, after.node, after.scores) == ("ok", "here", alone.scores)


def test_training_has_a_time_limit_too(monkeypatch):
    monkeypatch.setattr(Trainer, "predict", lambda *_: time.sleep(600))
    keys = (KEY, KEY._replace(n_calibration=20))
    records = TrainJob((keys,), 0.05).run(load_dataset("sklearn:iris"), "here", gpu=False)
    assert [(record.key, record.error[:17]) for record in records] == [(k, "TimeLimitExceeded") for k in keys]


@pytest.mark.parametrize(("block", "status"), [("sum(range(10**14))", 1), ("pass", 0)])
def test_only_code_that_cannot_be_interrupted_ends_its_process(block, status):
    script = (
        "import time\nfrom smartcal_workers.time_limit import TimeLimit\n"
        f"with TimeLimit(0.3, grace=0.3) as limit, limit.step(): {block}\ntime.sleep(0.8)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr.startswith("Timeout")) == (status, bool(status))

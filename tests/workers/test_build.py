"""Builds on one embedded Ray, which these tests share."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pytest
from sklearn.metrics import log_loss

from smartcal.grid import grid_settings
from smartcal_kb import Store
from smartcal_workers.build import Recipe, _runner, connect_ray, run_build
from smartcal_workers.classifiers import Trainer
from smartcal_workers.sources import load_dataset
from tests.support.datasets import mixed_table, write_predictions
from tests.support.manual import run_page
from tests.support.postgres import PASSWORD

SMALL = {"sources": ["sklearn:breast_cancer"], "classifiers": ["naive_bayes", "decision_tree"]}


@pytest.fixture(scope="module", autouse=True)
def ray():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1}')
        with connect_ray(cpus=2):
            import ray

            yield ray


def rows(kb, sql):
    with Store(kb) as store:
        return [tuple(row) for row in store.query(sql).rows]


def results(kb):
    key = "dataset, classifier, seed, n_calibration, calibrator, params, split, metric"
    return {row[:-1]: row[-1] for row in rows(kb, f"SELECT {key}, value FROM results")}


def test_a_build_stores_true_scores_and_a_rerun_starts_nothing(kb_url, monkeypatch):
    recipe = Recipe(sources=["sklearn:wine"], classifiers=["logistic_regression"], seeds=[0, 1])
    summary = run_build(recipe, kb_url)
    assert (summary.tasks, summary.evaluations, summary.failures) == (2, 2 * len(grid_settings()), 0)
    task = Trainer(load_dataset("sklearn:wine")).predict("logistic_regression", seed=1)
    stored = results(kb_url)
    identity = ("wine", "logistic_regression", 1, 36, "identity", "{}")
    assert stored[*identity, "test", "log_loss"] == pytest.approx(
        log_loss(task.test_labels, task.test_scores)
    )
    assert stored[*identity, "cv", "log_loss"] == pytest.approx(
        log_loss(task.calibration_labels, task.calibration_scores)
    )
    assert rows(kb_url, "SELECT count(*) FROM winners WHERE metric = 'log_loss'") == [(2,)]

    monkeypatch.setattr(_runner, "connect_ray", None)
    again = run_build(recipe, kb_url)
    assert (again.evaluations, again.done_before) == (0, summary.evaluations)
    assert rows(kb_url, "SELECT status FROM builds") == [("finished",)] * 2


def test_a_build_in_parts_trains_once_and_equals_a_whole_one(tmp_path, monkeypatch):
    full = Recipe(**SMALL, calibrators=["identity", "beta", "link"], small_calibration=True)
    run_build(full, tmp_path / "whole.db")
    run_build(Recipe(**SMALL, calibrators=["identity"]), tmp_path / "parts.db")

    # With its rows withheld, only stored predictions can serve. One setting a job changes nothing either.
    dataset = load_dataset("sklearn:breast_cancer")
    hollow = replace(dataset, inputs=np.zeros((0, 30)))
    vars(hollow)["content_hash"] = dataset.content_hash
    monkeypatch.setattr("smartcal_workers.build._plan.load_dataset", lambda *_, **__: hollow)
    monkeypatch.setattr("smartcal_workers.build._plan._CELLS_PER_JOB", 1)
    summary = run_build(full, tmp_path / "parts.db")
    assert (summary.tasks, summary.done_before, summary.failures) == (2, 2, 0)
    assert results(tmp_path / "parts.db") == results(tmp_path / "whole.db")
    sizes = sorted(n for (n,) in rows(tmp_path / "parts.db", "SELECT n_calibration FROM tasks"))
    assert 50 <= sizes[0] <= sizes[1] <= 57
    assert sizes[2:] == [114, 114]


def test_failures_are_rows_until_they_are_retried(command, postgres_url, tmp_path):
    folder = tmp_path / "tables"
    folder.mkdir()
    write_predictions(folder / "mine.npz")
    (folder / "table.csv").write_text("x,y\n1,2\n")
    build = [
        "build",
        folder,
        "sklearn:iris",
        "--classifiers=knn",
        "--calibrators=identity",
        "--kb",
        postgres_url,
    ]
    first = command(*build, "--training-time-limit=0.00001", code=2)
    assert "Nothing could be built" in first.err
    failures = dict(rows(postgres_url, "SELECT dataset, error FROM failures"))
    assert "--target" in failures["table"]
    assert "time limit" in failures["iris"]

    mixed_table().to_csv(folder / "table.csv", index=False)
    second = command(*build)
    assert "1 new evaluation," in second.out
    assert "--retry-failed" in second.err
    assert sorted(rows(postgres_url, "SELECT dataset FROM failures")) == [("iris",), ("mine",)]

    third = command(*build, "--retry-failed")
    assert "2 new evaluations, 1 already done, 0 failures" in third.out
    assert rows(postgres_url, "SELECT * FROM failures") == []
    assert PASSWORD not in repr([first, second, third, rows(postgres_url, "SELECT * FROM builds")])


def test_two_builds_share_an_empty_database(postgres_url, tmp_path):
    recipe = Recipe(**SMALL, calibrators=["identity", "temperature"], seeds=range(5))
    with ThreadPoolExecutor() as threads:
        list(
            threads.map(lambda kb: run_build(recipe, kb), [postgres_url, postgres_url, tmp_path / "alone.db"])
        )
    alone = results(tmp_path / "alone.db")
    assert results(postgres_url) == pytest.approx(alone)
    assert rows(postgres_url, "SELECT count(*) FROM results") == [(len(alone),)]


def test_jobs_in_flight_are_bounded(monkeypatch, tmp_path):
    from smartcal_workers.build._scheduler import JOBS_PER_CPU, Scheduler

    held, add = [], Scheduler.add

    def spy(self, work):
        add(self, work)
        held.append((len(self._in_flight), len(self._waiting)))

    monkeypatch.setattr(Scheduler, "add", spy)
    assert (
        run_build(Recipe(**SMALL, calibrators=["identity"], seeds=range(30)), tmp_path / "k.db").tasks == 60
    )
    assert np.max(held, axis=0)[0] == 2 * JOBS_PER_CPU
    assert np.max(held, axis=0)[1] <= 2 * JOBS_PER_CPU


def run_jobs(parts, log, needs_torch=False):
    """Send the scheduler a job that needs no imports, so that replacing a dead worker is quick."""
    from smartcal_workers.build._scheduler import Scheduler, Work

    @dataclass
    class Job:
        parts: tuple
        needs_torch: bool
        seconds = 0.01

        def run(self, path, node, gpu):
            if "crash" in self.parts:
                with open(path, "a") as stream:  # noqa: PTH123
                    stream.write(f"{len(self.parts)}")
                os._exit(1)
            return [(part, "gpu" if gpu else "cpu") for part in self.parts]

        def split(self):
            return [type(self)((part,), self.needs_torch) for part in self.parts]

        def failed(self, error):
            return [(part, error) for part in self.parts]

    scheduler, records, deadline = Scheduler(), [], time.monotonic() + 600
    scheduler.add(Work(Job(parts, needs_torch), str(log), None))
    while not scheduler.is_idle:
        assert time.monotonic() < deadline
        records += [record for _, found in scheduler.collect(0.1) for record in found]
    return sorted(records)


def test_a_part_that_kills_its_worker_fails_alone_after_bounded_retries(tmp_path):
    a, crash, z = run_jobs(("a", "crash", "z"), tmp_path / "log")
    assert (a, z) == (("a", "cpu"), ("z", "cpu"))
    assert crash[1].startswith("WorkerCrashedError")
    assert (tmp_path / "log").read_text() == "33111"


def test_a_torch_job_takes_a_free_gpu_and_gives_up_on_one_held_for_good(ray, monkeypatch):
    assert run_jobs(("a",), None, needs_torch=True) == [("a", "gpu")]
    holder = ray.remote(num_gpus=1)(type("Holder", (), {})).options(num_cpus=0).remote()
    ray.get(holder.__ray_ready__.remote())
    monkeypatch.setattr("smartcal_workers.build._scheduler._GPU_MARGIN_SECONDS", 0)
    monkeypatch.setattr("smartcal_workers.build._scheduler._SURVEY_SECONDS", 0)
    assert run_jobs(("a",), None, needs_torch=True) == [("a", "cpu")]
    ray.kill(holder)


def test_the_examples_in_the_manual_run(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, printed = run_page("docs/builds.md", command)
    assert "random_forest" in printed and "to evaluate" in printed

"""Builds on one embedded Ray, which these tests share."""

import os
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import log_loss

from smartcal import SmartCal, SmartCalWarning
from smartcal.grid import grid_settings
from smartcal_kb import Store
from smartcal_workers.build import Recipe, _plan, _runner, connect_ray, run_build
from smartcal_workers.classifiers import Trainer
from smartcal_workers.sources import load_dataset
from tests.support.datasets import mixed_table, write_predictions
from tests.support.manual import run_page
from tests.support.postgres import PASSWORD, free_port

pytestmark = pytest.mark.slow
SMALL = {"sources": ["sklearn:breast_cancer"], "classifiers": ["naive_bayes", "decision_tree"]}


@pytest.fixture(scope="module", autouse=True)
def ray():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1}')
        with connect_ray(cpus=2):
            import ray

            yield ray


def run_clock(monkeypatch, module, speed):
    """Make time pass faster for a part of the build, or so slowly that a busy machine misses no deadline."""
    clock = SimpleNamespace(monotonic=lambda: speed * time.monotonic())
    monkeypatch.setattr(f"smartcal_workers.build.{module}.time", clock)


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

    # With its rows withheld, only stored predictions can serve.
    dataset = load_dataset("sklearn:breast_cancer")
    hollow = replace(dataset, inputs=np.zeros((0, 30)))
    vars(hollow)["content_hash"] = dataset.content_hash
    monkeypatch.setattr("smartcal_workers.build._plan.load_dataset", lambda *_, **__: hollow)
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


@pytest.fixture
def driver_writes(monkeypatch):
    """The batches that this process commits."""
    batches, write = [], Store.write

    def spy(self, records, build=None):
        batches.append((list(records), threading.current_thread()))
        return write(self, batches[-1][0], build)

    monkeypatch.setattr(Store, "write", spy)
    return batches


def test_tasks_read_and_write_and_give_what_the_driver_alone_gives(
    postgres_url, tmp_path, driver_writes, monkeypatch
):
    for number in range(4):
        mixed_table().iloc[number:].to_csv(tmp_path / f"t{number}.csv", index=False)
    recipe = Recipe(sources=[tmp_path], classifiers=["knn", "naive_bayes"], calibrators=["identity", "beta"])
    read_here = []
    monkeypatch.setattr(
        _plan,
        "load_dataset",
        lambda source, **how: read_here.append(source.name) or load_dataset(source, **how),
    )
    run_clock(monkeypatch, "_write_tasks", speed=0.03)
    run_build(recipe, postgres_url, writers=3)
    assert (read_here, driver_writes) == (["t0"], [])

    run_build(recipe, tmp_path / "alone.db")
    assert threading.current_thread() not in {thread for _, thread in driver_writes}
    assert results(postgres_url) == results(tmp_path / "alone.db") != {}


@pytest.mark.parametrize("elsewhere", ["nothing", "another database"])
def test_the_driver_writes_what_the_workers_cannot(postgres, postgres_url, monkeypatch, elsewhere):
    other = postgres.create_database()
    Store(other).close()
    seen = other if elsewhere == "another database" else other.replace(str(postgres.port), str(free_port()))
    monkeypatch.setattr(Store, "url_for_workers", lambda *_, **__: seen)
    run_clock(monkeypatch, "_write_tasks", speed=0.03)
    with pytest.warns(SmartCalWarning, match="workers cannot write.*(refused|another database)") as caught:
        summary = run_build(
            Recipe(**SMALL, calibrators=["identity"], seeds=range(3)), postgres_url, writers=2
        )
    assert rows(postgres_url, "SELECT count(*) FROM evaluations") == [(summary.evaluations,)] == [(6,)]
    assert rows(other, "SELECT count(*) FROM datasets") == [(0,)]
    assert PASSWORD not in str(caught[0].message)


def test_the_driver_writes_a_batch_whose_task_gets_no_cpu(postgres_url, monkeypatch, driver_writes):
    from smartcal_workers.build import _remote, _write_tasks

    monkeypatch.setattr(_write_tasks, "Remote", lambda name: _remote.Remote(name, num_cpus=99))
    run_clock(monkeypatch, "_write_tasks", speed=200)
    run_build(Recipe(**SMALL, calibrators=["identity"]), postgres_url, writers=2)
    assert rows(postgres_url, "SELECT count(*) FROM evaluations") == [(2,)]
    assert driver_writes


@pytest.mark.parametrize(("cpus", "by_driver"), [(8, True), (9, False)])
def test_by_default_tasks_write_only_on_a_larger_cluster(
    ray, postgres_url, monkeypatch, driver_writes, cpus, by_driver
):
    nodes = [node | {"Resources": {"CPU": cpus}} for node in ray.nodes()]
    monkeypatch.setattr(ray, "nodes", lambda: nodes)
    run_clock(monkeypatch, "_write_tasks", speed=0.03)
    run_build(Recipe(**SMALL, calibrators=["identity"]), postgres_url)
    assert rows(postgres_url, "SELECT count(*) FROM evaluations") == [(2,)]
    assert bool(driver_writes) == by_driver


def test_the_blend_is_scored_on_request_and_wins_nothing(tmp_path):
    kb, asked = tmp_path / "k.db", {"sources": ["sklearn:breast_cancer"], "classifiers": ["naive_bayes"]}
    run_build(Recipe(**asked, calibrators=["identity"]), kb)
    summary = run_build(Recipe(**asked, calibrators=["identity"], blend=True), kb)
    assert (summary.tasks, summary.evaluations, summary.failures) == (0, 1, 0)
    task = Trainer(load_dataset("sklearn:breast_cancer")).predict("naive_bayes")
    fitted = SmartCal().fit(task.calibration_scores, task.calibration_labels)
    expected = log_loss(task.test_labels, fitted.predict_proba(task.test_scores))
    blend = "SELECT split, value FROM results WHERE calibrator = 'smartcal' AND metric = 'log_loss'"
    assert rows(kb, blend) == [("test", pytest.approx(expected))]
    assert rows(kb, "SELECT DISTINCT calibrator FROM best_settings") == [("identity",)]


def test_a_rerun_brings_old_meta_features_up_to_date(tmp_path):
    kb, recipe = tmp_path / "k.db", Recipe(**SMALL, calibrators=["identity"])
    run_build(recipe, kb)
    features = "SELECT classifier, feature, value FROM meta_features ORDER BY 1, 2"
    current = rows(kb, features)
    with closing(sqlite3.connect(kb)) as database:
        database.executescript("UPDATE tasks SET feature_version = 0; UPDATE features SET value = -1")
    summary = run_build(recipe, kb)
    assert (summary.datasets, summary.tasks, summary.evaluations) == (1, 0, 0)
    assert rows(kb, features) == current


def test_a_changed_role_takes_effect_or_is_explained(command, tmp_path):
    build = [
        "build",
        "sklearn:iris",
        "--classifiers=knn",
        "--calibrators=identity",
        "--kb",
        tmp_path / "k.db",
    ]
    assert "warning" not in command(*build).err
    assert "iris becomes a benchmark" in command(*build, "--role=benchmark").err
    assert (
        "stays one. To learn from it, first run `smartcal kb remove iris`"
        in command(*build, "--role=knowledge").err
    )
    assert rows(tmp_path / "k.db", "SELECT role FROM datasets") == [("benchmark",)]


def test_a_gpu_that_torch_cannot_use_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr("smartcal_workers.jobs.TrainJob.needs_torch", True)
    recipe = Recipe(sources=["sklearn:iris"], classifiers=["knn"], calibrators=["identity"])
    with pytest.warns(SmartCalWarning, match="granted a GPU.*trains on the CPU"):
        run_build(recipe, tmp_path / "k.db")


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

    scheduler, records, deadline = Scheduler(list), [], time.monotonic() + 600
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
    run_clock(monkeypatch, "_scheduler", speed=1000)
    assert run_jobs(("a",), None, needs_torch=True) == [("a", "cpu")]
    ray.kill(holder)


def test_the_examples_in_the_manual_run(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, printed = run_page("docs/builds.md", command)
    assert "random_forest" in printed and "to evaluate" in printed

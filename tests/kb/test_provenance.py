"""Families, copies of benchmarks, whose tasks are whose, and the life of a build."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from sqlalchemy import update

from smartcal_kb import DatasetRecord, Store, TaskRecord, fingerprint, pack_arrays
from smartcal_kb._schema import build_log
from smartcal_workers.build import Recipe, plan_build
from tests.support.records import KEY, task_key, task_records


def table(seed, n_rows=3000):
    generator = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "size": generator.normal(size=n_rows).round(4),
            "age": generator.integers(90, size=n_rows),
            "town": generator.choice([f"t{i}" for i in range(300)], n_rows),
            "target": generator.integers(2, size=n_rows),
        }
    )


def register(store, path, **how):
    """Write a file's data set and one task, as a build would."""
    (plan,) = plan_build(Recipe(sources=[path], classifiers=["knn"], **how), store.label)
    store.write([plan.record(), TaskRecord(plan.tasks[0])])


def test_copies_of_a_benchmark_are_kept_out_and_namesakes_are_not(tmp_path):
    held_out = table(0)
    files = {
        "exam.csv": held_out,
        "renamed.csv": held_out.rename(columns={"size": "x"}).sample(frac=1, random_state=0),
        "first rows.csv": held_out[:100],
        "capped.parquet": held_out,
        "other.csv": table(1),
        "unrelated/exam.csv": table(2),
        "longer/other.csv": pd.concat([table(1), table(3, 500)]),
    }
    with Store(tmp_path / "k.db") as store:
        for name, rows in files.items():
            path = tmp_path / name
            path.parent.mkdir(exist_ok=True)
            rows.to_parquet(path) if path.suffix == ".parquet" else rows.to_csv(path, index=False)
            how = {"exam.csv": {"role": "benchmark", "max_rows": 200}, "capped.parquet": {"max_rows": 60}}
            register(store, path, **how.get(name, {}))
        store.export_snapshot(tmp_path / "all.parquet")
    with Store(tmp_path / "copy.db") as copy:
        copy.import_snapshot(tmp_path / "all.parquet")
        tasks = copy.training_tables().tasks
    unrelated = f"exam-{tasks['content_hash'].iloc[0][:8]}"
    assert tasks[["dataset", "family"]].to_numpy().tolist() == [
        ["exam", unrelated],
        *[["other", "other"]] * 2,
    ]


def test_coarse_tables_are_not_taken_for_copies_of_each_other(store):
    generator = np.random.default_rng(0)
    exam, other = generator.integers(2, size=(2, 500, 4))
    for name, rows in {"exam": exam, "other": other, "copy": exam[::-1]}.items():
        dataset, task = task_records(task_key(name), role="benchmark" if name == "exam" else "knowledge")
        store.write([replace(dataset, fingerprint=fingerprint(rows)), task])
    assert list(store.training_tables().tasks["dataset"]) == ["other"]


def test_the_fingerprint_never_changes():
    rows = pd.DataFrame({"a": [1.5, None], "b": ["é", None]})
    assert fingerprint(rows) == "HrEXR465Olm9idYMJvn4vw=="


@pytest.mark.parametrize(
    ("columns", "named", "outcome"),
    [
        (["p"], False, "refused"),
        (["q", "p"], False, "refused"),
        (["p"], True, "warned"),
        (["id", "p"], False, "warned"),
        (["p", "noise"], False, "built"),
    ],
)
def test_a_table_of_scores_is_not_silently_trained_on(tmp_path, columns, named, outcome):
    p, noise = np.random.default_rng(0).random((2, 100))
    rows = pd.DataFrame({"id": range(100), "p": p, "q": 1 - p, "noise": noise, "target": noise < p})
    rows[[*columns, "target"]].to_csv(tmp_path / "t.csv", index=False)
    recipe = Recipe(sources=[tmp_path / "t.csv"], classifiers=["knn"] if named else None)
    (plan,) = plan_build(recipe, tmp_path / "k.db")
    assert outcome == ("refused" if plan.error else "warned" if plan.notes else "built")
    assert outcome == "built" or "smartcal kb add" in (plan.error or plan.notes[0])


def test_saved_predictions_with_flipped_labels_are_refused(tmp_path):
    p, draw = np.random.default_rng(0).random((2, 200))
    np.savez(tmp_path / "flipped.npz", probs=p, labels=(draw > p).astype(int))
    np.savez(tmp_path / "right.npz", probs=p, labels=(draw < p).astype(int))
    flipped, right = plan_build(Recipe(sources=[tmp_path]), tmp_path / "k.db")
    assert "run against its scores" in flipped.error
    assert (right.error, right.notes) == (None, [])


def test_only_the_seeds_tasks_are_shipped_and_snapshots_remember_it(store, tmp_path, monkeypatch):
    with Store(tmp_path / "makers.db") as makers:
        makers.write(task_records(task_key("iris"), features={"entropy": 1}, feature_version=3))
        makers.export_snapshot(tmp_path / "seed.parquet", compact=True)
    monkeypatch.setattr("smartcal_kb._snapshot.SEEDS", [tmp_path / "seed.parquet"])
    store.import_snapshot()
    store.write(task_records())
    store.export_snapshot(tmp_path / "all.parquet", compact=True)
    with Store(tmp_path / "copy.db") as copy:
        copy.import_snapshot(tmp_path / "all.parquet")
        tasks = copy.training_tables().tasks[["dataset", "shipped", "feature_version"]]
    assert tasks.to_numpy().tolist() == [["iris", True, 3], ["wine", False, 1]]


def test_meta_features_of_a_later_version_replace_the_earlier(store):
    for version, features in [(1, {"old": 1, "both": 1}), (2, {"both": 2}), (1, {"old": 1})]:
        store.write(task_records(features=features, feature_version=version))
    assert store.query("SELECT feature, value FROM meta_features").rows == [("both", 2)]
    assert store.progress(*KEY[:2])[KEY].feature_version == 2


def test_training_predictions_come_in_the_order_of_the_tasks(store, monkeypatch):
    monkeypatch.setattr("smartcal_kb._store._TASKS_PER_READ", 2)
    store.write([DatasetRecord(*KEY[:2]), TaskRecord(task_key(seed=2))])
    store.write([TaskRecord(task_key(seed=s), predictions=pack_arrays({"seed": s})) for s in (3, 0, 1)])
    tasks = store.training_tables().tasks
    found = [(tasks["seed"][task], arrays["seed"]) for task, arrays in store.training_predictions(tasks)]
    assert found == [(0, 0), (1, 1), (3, 3)]


def test_a_silent_build_is_lost_until_it_is_heard_from(store):
    build = store.start_build({}, {})
    statuses = []
    for silence in (20, 40):
        change = update(build_log).values(seen_at=datetime.now(UTC) - timedelta(seconds=silence))
        store._database.write(lambda connection, change=change: connection.execute(change))
        statuses += store.query("SELECT status FROM builds").rows[0]
    assert statuses == ["running", "lost"]
    store.renew_build(build)
    assert store.status()["running_builds"] == 1

"""Writing and reading back, on both databases."""

import io
import json
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from smartcal_kb import (
    DatasetRecord,
    EvaluationRecord,
    Store,
    TaskKey,
    TaskProgress,
    TaskRecord,
    pack_arrays,
    unpack_arrays,
)
from smartcal_kb.errors import KnowledgeBaseError, NotFoundError
from tests.support.records import KEY, scored, setting, task_key, task_records, view_contents


def test_a_repeated_write_changes_nothing(store):
    records = [
        *task_records(features={"entropy": 0.5}, predictions=pack_arrays({"y": [1]})),
        scored("beta", brier=(0.1, 0.2)),
        EvaluationRecord(KEY, setting("platt"), error="diverged"),
    ]
    assert store.write(records + records) == 2
    before = view_contents(store)
    assert store.write([*records, scored("beta", brier=0.9)]) == 0
    assert store.write([scored("beta", brier=0.9), *task_records(features={"entropy": 0.9})]) == 0
    assert view_contents(store) == before
    assert store.query("SELECT split, value FROM results ORDER BY split").rows == [("cv", 0.1), ("test", 0.2)]


def test_progress_tells_done_from_failed_and_a_skip_is_in_no_view(store):
    broken = task_key(classifier="svm")
    store.write(
        [
            *task_records(predictions=pack_arrays({"y": [1]})),
            *task_records(task_key("iris")),
            TaskRecord(broken, error="out of memory"),
            scored("beta", brier=0.1),
            EvaluationRecord(KEY, setting("quadratic"), skipped=True),
            EvaluationRecord(KEY, setting("platt"), error="diverged"),
        ]
    )
    assert store.progress(KEY.dataset, KEY.content_hash) == {
        KEY: TaskProgress(None, True, {setting("beta"), setting("quadratic")}, {setting("platt")}),
        broken: TaskProgress("out of memory", False, set(), set()),
    }
    assert store.progress(KEY.dataset, "other content") == {}
    assert store.query("SELECT DISTINCT calibrator FROM results").rows == [("beta",)]
    failures = store.query("SELECT classifier, calibrator, error FROM failures ORDER BY classifier").rows
    assert failures == [("forest", "platt", "diverged"), ("svm", None, "out of memory")]
    counts = store.status()
    assert [counts[name] for name in ("tasks", "evaluations", "not_applicable", "failures")] == [2, 1, 1, 2]


def test_a_success_replaces_a_failure_and_never_the_reverse(store):
    failed_task, failed = (
        task_records(error="crashed"),
        EvaluationRecord(KEY, setting("beta"), error="timed out"),
    )
    store.write(failed_task)
    store.write([*task_records(features={"entropy": 0.5}), failed])
    assert store.query("SELECT error FROM failures").rows == [("timed out",)]
    store.write([scored("beta", brier=0.1)])
    store.write([*failed_task, failed])
    assert store.query("SELECT * FROM failures").rows == []
    assert store.query("SELECT calibrator, value FROM winners").rows == [("beta", 0.1)]


def test_failures_with_part_of_a_key_go_when_the_work_succeeds(store):
    store.write([TaskRecord(TaskKey("wine", "", "", 0, "clean", 0), error="no such file")])
    assert store.query("SELECT dataset, error FROM failures").rows == [("wine", "no such file")]
    for classifier in ("forest", "svm"):
        store.write(task_records(task_key(classifier=classifier, n_calibration=0), error="crashed"))
    store.write(task_records())
    assert store.query("SELECT classifier FROM failures").rows == [("svm",)]
    assert store.query("SELECT content_hash FROM datasets").rows == [(KEY.content_hash,)]


def test_a_bad_batch_is_rolled_back_whole(store):
    with pytest.raises(KnowledgeBaseError, match="'svm'.* must be written before its evaluations"):
        store.write([*task_records(), scored("beta", task_key(classifier="svm"), brier=0.1)])
    with pytest.raises(KnowledgeBaseError, match="not 'train'"):
        store.write([*task_records(), EvaluationRecord(KEY, setting("beta"), {("train", "brier"): 0.1})])
    with pytest.raises(KnowledgeBaseError, match="role of 'wine' is 'test'"):
        store.write(task_records(role="test"))
    assert store.status()["datasets"] == 0


def test_awkward_values_are_stored_alike_on_both_databases(store):
    name = 'Zürich\'s "data", 100%\n\\.\n:x'
    key = task_key(name, seed=np.int64(2**32 - 1), n_calibration=np.int32(7))
    store.write(
        [
            *task_records(key, features={name: np.float32(0.5), "undefined": math.nan, "": 0}),
            scored("beta", key, brier=(np.float64(1 / 3), math.nan), log_loss=(math.inf, 5e-324)),
            EvaluationRecord(key, setting("platt"), error="nul \0, surrogate \udc80"),
            EvaluationRecord(key, setting("spline"), error=""),
        ]
    )
    assert store.query("SELECT DISTINCT dataset, seed, n_calibration FROM results").rows == [
        (name, 2**32 - 1, 7)
    ]
    assert store.query("SELECT value FROM results ORDER BY value").rows == [(5e-324,), (1 / 3,), (math.inf,)]
    assert dict(store.query("SELECT feature, value FROM meta_features").rows) == {
        name: 0.5,
        "undefined": None,
        "": 0,
    }
    assert store.query("SELECT error FROM failures ORDER BY error").rows == [
        ("",),
        (r"nul \0, surrogate \udc80",),
    ]
    assert list(store.training_tables().tasks["dataset"]) == [name]


def test_predictions_come_back_exactly_and_can_be_added_later(store):
    arrays = {"scores": np.full((2000, 3), 1 / 3, np.float16), "y": np.arange(9), "kind": np.array("logits")}
    store.write(task_records())
    with pytest.raises(NotFoundError, match="no predictions"):
        store.predictions(KEY)
    packed = pack_arrays(arrays)
    assert len(packed) < arrays["scores"].nbytes / 5
    store.write(task_records(predictions=packed))
    for name, array in store.predictions(KEY).items():
        np.testing.assert_array_equal(array, arrays.pop(name), strict=True)
    assert not arrays


def test_pickles_are_neither_written_nor_read():
    objects = np.array([{}], dtype=object)
    with pytest.raises(ValueError, match="allow_pickle"):
        pack_arrays({"x": objects})
    np.savez(pickled := io.BytesIO(), x=objects)
    with pytest.raises(KnowledgeBaseError, match="cannot be read"):
        unpack_arrays(pickled.getvalue())


def test_a_data_set_keeps_its_credits_and_stays_a_benchmark(store):
    store.write([DatasetRecord("wine", "1"), DatasetRecord("wine", "1", "wines", "benchmark", licence="CC0")])
    store.write([DatasetRecord("wine", "1"), DatasetRecord("wine", "2")])
    assert store.query("SELECT content_hash, family, role, licence FROM datasets ORDER BY 1").rows == [
        ("1", "wines", "benchmark", "CC0"),
        ("2", "wines", "knowledge", None),
    ]


def test_provenance(store):
    build = store.start_build({"seeds": [0, 1]}, {"numpy": "2.4"})
    store.write(
        [*task_records(node="a"), EvaluationRecord(KEY, setting("beta"), seconds=0.5, node="b")], build
    )
    store.finish_build(build, "stopped")
    [(*row, recipe)] = store.query(
        "SELECT t.node, e.node, e.seconds, b.status, b.recipe FROM evaluations e "
        "JOIN tasks t ON t.id = e.task_id JOIN builds b ON b.id = e.build AND b.id = t.build"
    ).rows
    assert (row, json.loads(recipe)) == (["a", "b", 0.5, "stopped"], {"seeds": [0, 1]})


def test_training_leaves_out_benchmark_families_and_renamed_copies(store):
    assert store.training_tables().scores.empty
    renamed = task_key("wine")._replace(dataset="copy")
    members = [
        (task_key("zoo"), None, "knowledge"),
        (task_key("wine"), "wines", "benchmark"),
        (task_key("red wine"), "wines", "knowledge"),
        (renamed, None, "knowledge"),
        (task_key("iris"), None, "knowledge"),
    ]
    for number, (key, family, role) in enumerate(members):
        store.write(task_records(key, family, role, features={"entropy": number}))
        store.write([scored(setting("beta", version), key, brier=(number, version)) for version in (1, 2)])
    store.write(task_records(task_key("iris", "svm"), error="crashed"))

    tables = store.training_tables()
    assert list(tables.tasks["dataset"]) == ["iris", "zoo"]
    pd.testing.assert_series_equal(
        tables.features["entropy"], pd.Series([4.0, 0.0], tables.tasks.index, name="entropy")
    )
    iris, zoo = tables.tasks.index
    assert tables.scores.to_numpy().tolist() == [
        [iris, "beta", "{}", "brier", 4, 2],
        [zoo, "beta", "{}", "brier", 0, 2],
    ]
    assert len(store.training_tables(without_benchmarks=False).tasks) == 5


def test_meta_model_versions_and_roll_back(store):
    models = store.meta_models
    assert models.active_version() is None
    added = [models.add({"weights": [n, 1e22]}, {"regret": n}, activate=n < 3) for n in (1, 2, 3)]
    assert (added, models.active_version()) == ([1, 2, 3], 2)
    models.activate(1)
    for missing in (4, 10**30):
        with pytest.raises(NotFoundError, match=f"version {missing}"):
            models.activate(missing)
    assert [(v.active, v.validation["regret"]) for v in models.versions()] == [
        (True, 1),
        (False, 2),
        (False, 3),
    ]
    assert models.document(3) == {"weights": [3, 1e22]}


def test_builds_that_share_a_new_database_double_nothing(kb_url):
    keys = [task_key(f"data {number}") for number in range(3)]
    work = [(key, f"calibrator {number}", number) for key in keys for number in range(4)]

    def build(seed):
        with Store(kb_url) as store:
            order = (work[i] for i in np.random.default_rng(seed).permutation(len(work)))
            return sum(
                store.write([*task_records(key), scored(name, key, brier=loss)]) for key, name, loss in order
            )

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(build, range(3))) == len(work)
    with Store(kb_url) as store:
        leaderboard = store.query("SELECT tasks, wins, mean_rank FROM leaderboard ORDER BY calibrator").rows
    assert leaderboard == [(3, 3, 1), (3, 0, 2), (3, 0, 3), (3, 0, 4)]

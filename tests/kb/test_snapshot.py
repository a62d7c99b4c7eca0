"""Moving and merging knowledge bases."""

import json
import math

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from smartcal_kb import DatasetRecord, EvaluationRecord, Store, TaskKey, TaskRecord, pack_arrays
from smartcal_kb.errors import KnowledgeBaseError
from tests.support.records import KEY, scored, setting, task_key, task_records, view_contents


def fill(store):
    build = store.start_build({"seeds": [0]}, {"numpy": "2"})
    details = {"features": {"entropy": 1 / 3, "undefined": math.nan}, "node": "a", "seconds": 1.5}
    store.write(
        [
            DatasetRecord("wine", KEY.content_hash, origin="Forina et al.", licence="CC BY", openml_id=187),
            *task_records(predictions=pack_arrays({"y": [0, 2]}), **details),
            *task_records(task_key("iris"), "irises", "benchmark"),
            TaskRecord(TaskKey("lost", "", "", 0, "clean", 0), error="no such file"),
            scored("beta", brier=0.01),
            scored(setting("beta", 2), brier=(2 / 3, 1e-9 / 3), log_loss=(math.inf, math.nan), ece=0.0),
            scored("platt", task_key("iris"), brier=0.25),
            EvaluationRecord(KEY, setting("platt"), error='two\n"lines"', node="b", seconds=0.5),
            EvaluationRecord(KEY, setting("quadratic"), skipped=True),
        ],
        build,
    )
    store.finish_build(build)
    for number in (1, 2):
        store.meta_models.add({"weights": [number]}, {"regret": number}, activate=number == 1)


@pytest.fixture
def source(tmp_path):
    with Store(tmp_path / "source.db") as store:
        fill(store)
        yield store


def test_a_knowledge_base_moves_there_and_back_whole(source, store, tmp_path, monkeypatch):
    monkeypatch.setattr("smartcal_kb._snapshot._TASKS_PER_GROUP", 2)
    source.export_snapshot(tmp_path / "there.parquet")
    assert [store.import_snapshot(tmp_path / "there.parquet") for _ in range(2)] == [5, 0]
    store.export_snapshot(tmp_path / "back.parquet")
    with Store(tmp_path / "back.db") as back:
        back.import_snapshot(tmp_path / "back.parquet")
        for table in ("builds", "tasks", "predictions", "evaluations", "meta_models"):
            columns = "*" if table != "tasks" else "id, n_classes, n_test, error, seconds, node, build"
            assert back.query(f"SELECT {columns} FROM {table}") == source.query(
                f"SELECT {columns} FROM {table}"
            )
    assert view_contents(store) == view_contents(source)
    assert store.meta_models.versions() == source.meta_models.versions()
    assert store.query("SELECT origin, licence, openml_id FROM datasets WHERE name = 'wine'").rows == [
        ("Forina et al.", "CC BY", 187)
    ]
    assert list(pd.read_parquet(tmp_path / "there.parquet")["dataset"]) == ["wine", "iris", "lost"]


def test_merging_keeps_what_is_there_and_names_new_winners(source, store, tmp_path):
    store.write([*task_records(task_key("zoo")), *task_records(), *task_records(task_key("iris"))])
    store.write([scored("platt", brier=0.9), scored("platt", task_key("iris"), brier=0.5)])
    store.meta_models.add({"own": True}, {}, activate=True)
    source.export_snapshot(tmp_path / "other.parquet")
    assert store.import_snapshot(tmp_path / "other.parquet") == 3
    winners = store.query(
        "SELECT dataset, calibrator, cv_value FROM winners WHERE metric = 'brier' ORDER BY 1"
    )
    assert winners.rows == [("iris", "platt", 0.5), ("wine", "beta", 2 / 3)]
    assert [version.active for version in store.meta_models.versions()] == [True, False, False]


def test_a_compact_snapshot_is_rounded_and_leaves_private_things_out(source, store, tmp_path):
    source.export_snapshot(tmp_path / "compact.parquet", compact=True)
    store.import_snapshot(tmp_path / "compact.parquet")
    values = store.query("SELECT value FROM results WHERE dataset = 'wine' ORDER BY value").rows
    np.testing.assert_allclose(np.ravel(values), [0, 0, 1e-9 / 3, 2 / 3, math.inf], rtol=3e-5)
    assert values[3][0] == round(values[3][0], 5)
    assert store.query("SELECT node FROM evaluations UNION SELECT node FROM tasks").rows == [(None,)]
    status = store.status()
    assert status["tasks_with_predictions"] == status["builds"] == status["meta_models"] == 0
    assert store.query("SELECT licence FROM datasets WHERE name = 'wine'").rows == [("CC BY",)]


def test_an_empty_knowledge_base_makes_a_snapshot_too(store, tmp_path):
    store.export_snapshot(tmp_path / "empty.parquet")
    assert store.import_snapshot(tmp_path / "empty.parquet") == 0


def test_files_that_are_not_sound_snapshots_add_nothing(source, tmp_path):
    source.export_snapshot(good := tmp_path / "good.parquet")
    content = good.read_bytes()
    chunk = pq.read_metadata(good).row_group(0).column(0)
    damaged = bytearray(content)
    damaged[chunk.data_page_offset - 1] ^= 1
    (tmp_path / "damaged").write_bytes(damaged)
    (tmp_path / "cut").write_bytes(content[:-100])
    pd.DataFrame({"x": [1]}).to_parquet(tmp_path / "table")
    newer = pq.read_table(good).replace_schema_metadata({"smartcal.snapshot": json.dumps({"version": 3})})
    pq.write_table(newer, tmp_path / "newer")
    reasons = {
        "damaged": "checksum",
        "cut": "cannot be read as a snapshot",
        "absent": "No such file",
        "table": "not one from `smartcal kb export`",
        "newer": "version 3.*Upgrade SmartCal",
    }
    with Store(tmp_path / "target.db") as store:
        for name, reason in reasons.items():
            with pytest.raises(KnowledgeBaseError, match=reason):
                store.import_snapshot(tmp_path / name)
        assert store.status()["datasets"] == 0


def test_a_failed_export_overwrites_nothing(source, tmp_path):
    (tmp_path / "folder").mkdir()
    for name, reason in [
        ("source.db", "knowledge base itself"),
        ("folder", "is a folder"),
        ("/", "is a folder"),
        ("a" * 300, "cannot be written"),
        ("a/b", "No such"),
    ]:
        with pytest.raises(KnowledgeBaseError, match=reason):
            source.export_snapshot(tmp_path / name)
    assert not list(tmp_path.glob(".*"))
    assert source.status()["tasks"] == 2

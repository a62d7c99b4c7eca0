"""The examples of docs/knowledge-base.md, run as written."""

import itertools

import numpy as np
import pytest

from smartcal_kb import EvaluationRecord, Store
from tests.support import manual
from tests.support.records import KEY, scored, setting, task_key, task_records

PAGE = (manual.ROOT / "docs" / "knowledge-base.md").read_text()


def blocks(language):
    return [code for _, code in manual.blocks("docs/knowledge-base.md", language)]


def fill(store):
    generator = np.random.default_rng(0)
    records = []
    for data, classifier, rows in itertools.product(["wine", "iris"], ["forest", "svm"], [100, 400]):
        key = task_key(data, classifier, n_calibration=rows)
        records += task_records(key, features={"entropy": generator.random()})
        for name in ("identity", "temperature", "beta"):
            values = {
                metric: tuple(generator.random(2)) for metric in ("log_loss", "brier", "set_size", "coverage")
            }
            records.append(scored(name, key, **values))
    store.write([*records, EvaluationRecord(KEY, setting("platt"), error="diverged", seconds=1.0)])


def test_the_ten_queries_answer_alike_on_both_databases(postgres_url, tmp_path):
    assert len(blocks("sql")) == 10
    with Store(postgres_url) as postgres, Store(tmp_path / "kb.db") as sqlite:
        fill(postgres)
        fill(sqlite)
        for query in blocks("sql"):
            found, expected = (
                sorted(store.query(query).rows, key=lambda row: repr(row[:2])) for store in (postgres, sqlite)
            )
            assert expected, query
            assert found == [pytest.approx(row) for row in expected], query


def test_the_python_example(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("platformdirs.user_data_path", lambda name: tmp_path / name)
    with Store() as store:
        fill(store)
    [example] = blocks("python")
    exec(example, {})
    assert "temperature" in capsys.readouterr().out

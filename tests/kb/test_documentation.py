"""The examples of docs/knowledge-base.md, run as written."""

import itertools
import re

import numpy as np
import pytest

from smartcal_kb import EvaluationRecord, QueryResult, Store
from smartcal_kb.reference import schema_page
from tests.support import manual
from tests.support.records import KEY, scored, setting, task_key, task_records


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


def test_the_queries_answer_alike_on_both_databases(postgres_url, tmp_path):
    queries = blocks("sql") + re.findall(r"```sql\n(.*?)```", schema_page(), re.DOTALL)
    queries += re.findall(r'smartcal sql "(.*)"', "".join(blocks("sh")))
    assert len(queries) == 10
    with Store(postgres_url) as postgres, Store(tmp_path / "kb.db") as sqlite:
        fill(postgres)
        fill(sqlite)
        for query in queries:
            found, expected = (
                sorted(store.query(query).rows, key=lambda row: repr(row[:2])) for store in (postgres, sqlite)
            )
            assert expected, query
            assert found == [pytest.approx(row) for row in expected], query


def test_the_python_example(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SMARTCAL_KB", str(tmp_path / "team.db"))
    with Store(tmp_path / "team.db") as store:
        fill(store)
    [example] = blocks("python")
    exec(example, {})
    header, *rows = capsys.readouterr().out.splitlines()
    assert header.split() == ["dataset", "classifier", "calibrator"] and len(rows) == 5


def test_results_show_themselves_and_names_stay_text(tmp_path):
    answer = QueryResult(["<b>"], [("<script>",)])
    assert "&lt;b&gt;" in answer._repr_html_() and "&lt;script&gt;" in answer._repr_html_()
    with Store(tmp_path / "kb.db") as store:
        fill(store)
        tables = store.training_tables()
    assert str(tables).splitlines()[1].split()[:2] == ["tasks", "8"] and "<td>8</td>" in tables._repr_html_()

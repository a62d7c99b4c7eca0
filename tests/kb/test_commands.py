"""``smartcal kb`` and ``smartcal sql``."""

import csv
import io
import json
import math
import sys

import pytest

from smartcal.cli import main
from tests.support.records import scored, task_key, task_records


@pytest.fixture
def smartcal(monkeypatch, capsys):
    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["smartcal", *map(str, arguments)])
        monkeypatch.setattr("warnings.showwarning", None)
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed.err if status else printed.out

    return run


def test_upgrade_status_export_import(smartcal, kb_url, tmp_path, monkeypatch, store):
    store.write([*task_records(), scored("beta", brier=0.1)])
    monkeypatch.setenv("SMARTCAL_KB", str(tmp_path / "new" / "kb.db"))
    assert "no knowledge base" in smartcal("kb", "status", status=2)
    assert "has schema" in smartcal("kb", "upgrade")
    smartcal("kb", "export", tmp_path / "kb.parquet", "--kb", kb_url)
    assert smartcal("kb", "import", tmp_path / "kb.parquet") == "Added 1 evaluations.\n"
    assert json.loads(smartcal("kb", "status", "--json"))["evaluations"] == 1
    assert ["tasks", "1"] in [line.split() for line in smartcal("kb", "status").splitlines()]


def test_sql_formats(smartcal, store, kb_url, monkeypatch):
    key = task_key("=SUM(A1)\n[red]")
    store.write([*task_records(key), scored("beta", key, brier=(-1 / 3, math.inf))])
    query = ("sql", "SELECT dataset, value, NULL AS empty FROM results ORDER BY split", "--kb", kb_url)
    assert smartcal(*query).splitlines() == [
        "dataset              value  empty",
        "---------------  ---------  -----",
        r"=SUM(A1)\n[red]  -0.333333",
        r"=SUM(A1)\n[red]        inf",
    ]
    assert json.loads(smartcal(*query, "--format", "json"))[0] == {
        "dataset": key.dataset,
        "value": -1 / 3,
        "empty": None,
    }
    rows = list(csv.reader(io.StringIO(smartcal(*query, "--format", "csv"))))
    assert rows[:2] == [["dataset", "value", "empty"], [f"'{key.dataset}", repr(-1 / 3), ""]]
    monkeypatch.setattr(sys, "stdin", io.StringIO("SELECT error FROM failures"))
    assert smartcal("sql", "-", "--kb", kb_url) == "error\n-----\n"
    assert "read-only" in smartcal("sql", "DELETE FROM tasks", "--kb", kb_url, status=2)
    assert "AS" in smartcal("sql", "SELECT 1 AS a, 2 AS a", "--format", "json", "--kb", kb_url, status=2)


@pytest.mark.parametrize("before", [(), ("kb",), ("kb", "status"), ("sql", "SELECT 1", "--format")])
def test_a_misplaced_url_keeps_its_password(smartcal, before):
    printed = smartcal(*before, "postgresql://team:hunter2@127.0.0.1:1/kb", status=2)
    assert "team:***@" in printed and "hunter2" not in printed


def test_an_argument_that_is_not_utf8_is_named(smartcal, store, kb_url, tmp_path):
    latin = b"caf\xe9".decode(errors="surrogateescape")
    assert "is not UTF-8" in smartcal("sql", f"SELECT '{latin}'", "--kb", kb_url, status=2)
    assert "is not UTF-8" in smartcal("kb", "upgrade", "--kb", tmp_path / f"{latin}.db", status=2)


def test_seed_loads_the_packages_snapshot_once(smartcal, store, tmp_path, monkeypatch):
    store.write([*task_records(), scored("beta", brier=0.1)])
    store.export_snapshot(tmp_path / "seed.parquet", compact=True)
    monkeypatch.setattr("smartcal_kb._snapshot.SEED", tmp_path / "seed.parquet")
    monkeypatch.setenv("SMARTCAL_KB", str(tmp_path / "seeded.db"))
    assert [smartcal("kb", "seed") for _ in range(2)] == ["Added 1 evaluations.\n", "Added 0 evaluations.\n"]
    assert smartcal("sql", "SELECT value FROM winners", "--format", "csv") == "value\n0.1\n"

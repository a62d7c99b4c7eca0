"""``smartcal kb`` and ``smartcal sql``."""

import csv
import dataclasses
import io
import json
import math
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import log_loss

from smartcal.cli import main
from smartcal_kb import Store, pack_arrays
from tests.support.records import KEY, scored, task_key, task_records, view_contents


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


def test_an_export_says_when_it_holds_rows(smartcal, tmp_path):
    export = "kb", "export", tmp_path / "all.parquet", "--kb", tmp_path / "kb.db"
    with Store(tmp_path / "kb.db") as store:
        store.write(task_records(task_key("without rows")))
        assert "holds rows" not in smartcal(*export)
        store.write(task_records(predictions=pack_arrays({"y": [1, 0]})))
    assert "holds rows: every row's scores and label, for 1 of" in smartcal(*export)
    assert "holds rows" not in smartcal(*export, "--compact")
    assert "holds rows" in " ".join(smartcal("kb", "export", "--help").split())


def test_sql_formats(smartcal, store, kb_url, monkeypatch):
    key = task_key("=SUM(A1)\n[red]")
    store.write([*task_records(key), scored("beta", key, brier=(-1 / 3, math.inf))])
    query = ("sql", "SELECT dataset, value, NULL AS empty FROM results ORDER BY split", "--kb", kb_url)
    assert smartcal(*query).splitlines() == [
        "dataset              value  empty",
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
    assert smartcal("sql", "-", "--kb", kb_url) == "error\n"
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
    monkeypatch.setattr("smartcal_kb._snapshot.SEEDS", [tmp_path / "seed.parquet"])
    monkeypatch.setenv("SMARTCAL_KB", str(tmp_path / "seeded.db"))
    assert [smartcal("kb", "seed") for _ in range(2)] == ["Added 1 evaluations.\n", "Added 0 evaluations.\n"]
    assert smartcal("sql", "SELECT value FROM winners", "--format", "csv") == "value\n0.1\n"


COUNT_TO_30 = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 30)"


def test_sql_writes_files_whole_from_many_batches(smartcal, store, kb_url, tmp_path, monkeypatch):
    monkeypatch.setattr("smartcal_kb._query._BATCH_ROWS", 10)
    query = f"""{COUNT_TO_30} SELECT i, CASE WHEN i > 20 THEN 'é' END AS late,
        CASE WHEN i > 20 THEN 0.5 ELSE 1 END AS share FROM n ORDER BY i"""
    assert [len(batch.rows) for batch in store.query_batches(query)] == [8, 10, 10, 2]
    expected = pd.DataFrame(
        {"i": range(1, 31), "late": [None] * 20 + ["é"] * 10, "share": [1] * 20 + [0.5] * 10}
    )
    for suffix, read in {"parquet": pd.read_parquet, "csv": pd.read_csv, "json": pd.read_json}.items():
        assert smartcal("sql", query, "--out", tmp_path / f"a.{suffix}", "--kb", kb_url) == ""
        pd.testing.assert_frame_equal(read(tmp_path / f"a.{suffix}"), expected)
    assert len(smartcal("sql", query, "--kb", kb_url).splitlines()) == 31

    smartcal("sql", "SELECT * FROM winners", "--out", tmp_path / "none.parquet", "--kb", kb_url)
    assert pq.read_schema(tmp_path / "none.parquet").names == store.query("SELECT * FROM winners").columns
    assert smartcal("sql", "SELECT * FROM winners", "--format=json", "--kb", kb_url) == "[]\n"
    assert "--out" in smartcal("sql", query, "--format=parquet", "--kb", kb_url, status=2)
    assert "--format" in smartcal("sql", query, "--out", tmp_path / "a.xlsx", "--kb", kb_url, status=2)


def test_sql_destroys_no_file(smartcal, tmp_path):
    kb, out = tmp_path / "k.db", tmp_path / "a.csv"
    smartcal("kb", "upgrade", "--kb", kb)
    assert "itself" in smartcal("sql", "SELECT 1", "--format=csv", "--out", kb, "--kb", kb, status=2)
    out.write_text("earlier")
    fails_late = f"{COUNT_TO_30} SELECT json(CASE WHEN i < 30 THEN i ELSE '{{' END) FROM n"
    assert "malformed JSON" in smartcal("sql", fails_late, "--out", out, "--kb", kb, status=2)
    assert out.read_text() == "earlier"


def test_values_of_any_type_reach_parquet(smartcal, postgres_url, tmp_path):
    smartcal("kb", "upgrade", "--kb", postgres_url)
    query = """SELECT '{"a": [1]}'::json AS j, 'ab'::bytea AS b, 1e30::numeric AS n, TRUE AS t,
        TIMESTAMPTZ '2020-01-02 03:00+01' AS at"""
    smartcal("sql", query, "--out", tmp_path / "a.parquet", "--kb", postgres_url)
    assert pq.read_table(tmp_path / "a.parquet").to_pylist() == [
        {"j": '{"a": [1]}', "b": b"ab", "n": str(10**30), "t": True, "at": pd.Timestamp("2020-01-02 02:00Z")}
    ]


READ_ONLY_READER = """
import os, sys
from smartcal_kb import Store
from smartcal_kb.errors import KnowledgeBaseError
for path in sys.argv[1:]:
    with Store(path, create=False) as store:
        print(store.query("SELECT calibrator FROM winners").rows)
        try:
            store.remove_dataset("wine")
        except KnowledgeBaseError as error:
            print(str(error).rpartition(": ")[2])
answer = Store(path).query_batches("SELECT * FROM results")
next(answer), os.utime(path, (0, 0))
try:
    list(answer)
except KnowledgeBaseError as error:
    print(str(error).removeprefix(path))
"""


def test_a_read_only_file_opens_whether_or_not_its_owner_has_it_open(tmp_path):
    paths = [tmp_path / name / "k #1?.db" for name in ("open", "closed")]
    owners = [Store(path) for path in paths]
    for owner in owners:
        owner.write([*task_records(), scored("beta", brier=0.1)])
    owners[1].close()
    for path in paths:
        for file in (*path.parent.iterdir(), path.parent):
            file.chmod(0o555)
    without_roots_rights = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []
    done = subprocess.run(
        [*without_roots_rights, sys.executable, "-c", READ_ONLY_READER, *paths],
        capture_output=True,
        text=True,
    )
    owners[0].close()
    assert done.stdout.splitlines() == [
        *["[('beta',)]", "attempt to write a readonly database"] * 2,
        " was written to while it was being read. Try again.",
    ], done.stderr
    assert list(paths[1].parent.iterdir()) == [paths[1]]


@pytest.fixture
def scores():
    generator = np.random.default_rng(0)
    score = generator.random(200).round(6)
    return pd.DataFrame({"score": score, "label": (generator.random(200) < score**2).astype(int)})


@pytest.fixture
def few_settings(monkeypatch):
    from smartcal.grid import grid_settings

    monkeypatch.setattr("smartcal.records.grid_settings", lambda _: grid_settings(["identity", "platt"]))


def test_add_stores_a_table_of_scores_once(smartcal, store, kb_url, tmp_path, scores, few_settings):
    scores.to_csv(tmp_path / "a.csv", index=False)
    scores.set_axis(["risk", "churned"], axis=1).to_parquet(tmp_path / "b.parquet")
    add = ("kb", "add", "--name", "churn", "--kb", kb_url)
    assert "Added" in smartcal(*add, tmp_path / "a.csv")
    assert "already" in smartcal(*add, tmp_path / "b.parquet", "--label=churned", "--scores=risk")
    identity = "SELECT AVG(value) FROM results WHERE calibrator = 'identity' AND metric = 'log_loss'"
    assert store.query(identity).rows[0][0] == pytest.approx(
        log_loss(scores["label"], scores["score"]), rel=0.01
    )
    tasks = store.training_tables().tasks
    assert tasks[["dataset", "shipped", "has_predictions"]].to_numpy().tolist() == [["churn", False, True]]


def test_train_explains_its_figures_or_why_it_has_none(command, tmp_path, scores, few_settings):
    kb = "--kb", tmp_path / "k.db"
    printed = []
    for name, rows in {"first": scores[:100], "second": scores[100:]}.items():
        rows.to_csv(tmp_path / "a.csv", index=False)
        command("kb", "add", tmp_path / "a.csv", "--name", name, *kb)
        printed.append(command("train", *kb).out)
    assert "from 1 task of 1 data set" in printed[0] and "could not be tested" in printed[0]
    # Its top three are then all the calibrators that there are.
    assert ["log_loss", "2", "100%"] in [line.split()[:3] for line in printed[1].splitlines()]
    assert '"As good" is' in printed[1] and "models activate 2" in printed[1]


def test_add_refuses_rows_that_look_misread(smartcal, tmp_path, scores, few_settings):
    kb, path = tmp_path / "k.db", tmp_path / "flipped.csv"
    scores.assign(label=1 - scores["label"]).to_csv(path, index=False)
    add = ("kb", "add", path, "--kb", kb, "--name")
    for flags in ([], ["--positive=1", "--label=label", "--scores=score"]):
        refusal = smartcal(*add, "churn", *flags, status=2)
        assert "Nothing was added" in refusal and "warning:" not in refusal
    assert "--name needs" in smartcal(*add, " ", status=2)
    assert not kb.exists()
    assert "Added" in smartcal(*add, "churn", "--positive=0")
    assert "Added" in smartcal(*add, "contrary", "--ignore-doubts")
    scores[:30].to_csv(path, index=False)
    assert "at least 20 rows" in smartcal(*add, "tiny", status=2)


def test_remove_asks_first_and_leaves_no_row_behind(smartcal, store, kb_url, monkeypatch):
    monkeypatch.setattr("smartcal_kb._predictions._PART_BYTES", 2)
    store.write([*task_records(task_key("iris")), scored("beta", task_key("iris"), brier=0.2)])
    tables = (
        "datasets",
        "tasks",
        "features",
        "predictions",
        "prediction_parts",
        "evaluations",
        "scores",
        "standings",
    )

    def everything():
        return view_contents(store), [store.query(f"SELECT COUNT(*) FROM {table}") for table in tables]

    before = everything()
    for key in (KEY, KEY._replace(content_hash="later")):
        store.write(
            [*task_records(key, features={"a": 1}, predictions=b"12345"), scored("beta", key, brier=0.1)]
        )
    monkeypatch.setattr(sys, "stdin", io.StringIO("n\n"))
    assert "versions: 2, tasks: 2, evaluations: 2" in smartcal(
        "kb", "remove", "wine", "--kb", kb_url, status=1
    )
    assert store.status()["tasks"] == 3
    assert "Removed wine" in smartcal("kb", "remove", "wine", "--yes", "--kb", kb_url)
    assert everything() == before
    assert "no data set 'wine'" in smartcal("kb", "remove", "wine", "--yes", "--kb", kb_url, status=2)


def test_prune_removes_only_jobs_that_ended_long_enough_ago(smartcal, tmp_path):
    with Store(tmp_path / "k.db") as store:
        ended, queued = (store.jobs.submit("tune", b"", limit=9) for _ in range(2))
        store.jobs.cancel(ended.id)
        prune = ("kb", "prune", "--kb", tmp_path / "k.db", "--older-than")
        assert [smartcal(*prune, days) for days in (1, 0)] == ["Removed 0 jobs.\n", "Removed 1 job.\n"]
        assert store.query("SELECT id FROM jobs").rows == [(queued.id,)]


def stored_rows(kb):
    with Store(kb) as store:
        [(_, arrays)] = store.training_predictions(store.training_tables().tasks)
    return (
        np.concatenate([arrays[f"calibration_{what}"], arrays[f"test_{what}"]])
        for what in ("scores", "labels")
    )


@pytest.mark.parametrize("loans", [50, 10**9])
def test_add_turns_counts_into_single_rows(smartcal, tmp_path, few_settings, monkeypatch, loans):
    monkeypatch.setattr("smartcal.cli._kb._MOST_ROWS", 4000)
    grades = pd.DataFrame({"score": [0.1, 0.3, 0.6], "loans": np.array([6, 3, 1]) * loans})
    grades.assign(bad=grades["loans"] // [5, 3, 2]).to_csv(tmp_path / "a.csv", index=False)
    flags = "--name=loans", "--count=loans", "--events=bad", "--kb", tmp_path / "k.db"
    smartcal("kb", "add", tmp_path / "a.csv", *flags)
    assert "already" in smartcal("kb", "add", tmp_path / "a.csv", *flags)
    scores, y = stored_rows(tmp_path / "k.db")
    found = pd.Series(y).groupby(scores.ravel()).agg(["size", "mean"])
    assert found["size"].tolist() == pytest.approx(
        np.array([6, 3, 1]) * min(loans, 400), rel=0.15 * (loans > 50)
    )
    assert found["mean"].tolist() == pytest.approx([1 / 5, 1 / 3, 1 / 2], abs=0.06)


def test_add_draws_from_a_large_file_without_favouring_rare_labels(
    smartcal, tmp_path, few_settings, monkeypatch
):
    monkeypatch.setattr("smartcal.files._limits.HELD_ROWS", 4000)
    generator = np.random.default_rng(0)
    score = np.sort(generator.beta(1, 49, 40_000))
    pd.DataFrame({"score": score, "label": generator.binomial(1, score)}).to_parquet(tmp_path / "a.parquet")
    smartcal("kb", "add", tmp_path / "a.parquet", "--name=fraud", "--kb", tmp_path / "k.db")
    scores, y = stored_rows(tmp_path / "k.db")
    assert 3000 < len(y) < 5000
    assert np.isin(scores, score).all()
    assert (scores.mean(), y.mean()) == pytest.approx((0.02, 0.02), abs=0.007)


def test_add_refuses_probabilities_that_are_called_logits(smartcal, tmp_path, scores):
    scores.to_csv(tmp_path / "a.csv", index=False)
    flags = "--name=churn", "--logits", "--scores=score", "--kb", tmp_path / "k.db"
    assert "Nothing was added. The scores are read as logits" in smartcal(
        "kb", "add", tmp_path / "a.csv", *flags, status=2
    )


def test_a_slip_in_a_query_is_answered_with_the_right_names(smartcal, kb_url, store):
    for query in ("SELECT * FROM leaderbord", "list the tables"):
        assert "The views are results, winners" in smartcal("sql", query, "--kb", kb_url, status=2)
    for view in ("winners", "leaderboard"):
        error = smartcal("sql", f"SELECT model FROM {view}", "--kb", kb_url, status=2)
        reason, _, listed = error.strip().partition(f"The columns of {view} are ")
        assert "model" in reason
        assert sorted(listed.rstrip(".").split(", ")) == sorted(store.query(f"SELECT * FROM {view}").columns)


def test_status_counts_a_data_set_once_as_the_list_does(store):
    first = task_records()[0]
    store.write([first, dataclasses.replace(first, content_hash="f" * 64)])
    assert store.status()["datasets"] == len(store.datasets()) == 1


def test_status_explains_the_count_that_an_import_gave(smartcal, store, tmp_path, monkeypatch):
    skipped = replace(scored("platt"), skipped=True)
    store.write([*task_records(), scored("beta", brier=0.1), skipped])
    store.export_snapshot(tmp_path / "both.parquet")
    monkeypatch.setenv("SMARTCAL_KB", str(tmp_path / "both.db"))
    assert smartcal("kb", "import", tmp_path / "both.parquet") == "Added 2 evaluations.\n"
    assert "count those too" in smartcal("kb", "status")

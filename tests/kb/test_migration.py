"""Knowledge bases that release 0.1.0 wrote, dumped as SQL."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import optuna
import psycopg
import pytest
from sqlalchemy import inspect, text

import smartcal_migrations
from smartcal import SmartCal
from smartcal._loading import load_document
from smartcal.service._tuning import tune
from smartcal.service._wire import from_npz, to_npz
from smartcal_kb import Store
from smartcal_kb._database import Database
from smartcal_kb.errors import KnowledgeBaseError
from tests.support.records import KEY, scored
from tests.support.service import overconfident

DUMPS = Path(__file__).parent / "release-0.1.0"


def run_script(url, script):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(script)
    else:
        with psycopg.connect(url) as connection:
            connection.cursor().execute(script)


def restore(url):
    run_script(url, (DUMPS / f"{url.partition(':')[0]}.sql").read_text())


def contents(url, columns=None):
    """The rows of every table and view, in the given columns or else in all."""

    def read(connection):
        names = inspect(connection).get_table_names() + inspect(connection).get_view_names()
        found = {}
        for name in columns or names:
            result = connection.exec_driver_sql(f"SELECT * FROM {name}")
            keys = list(result.keys())[: len(columns[name]) if columns else None]
            rows = [
                [bytes(v) if isinstance(v, memoryview) else v for v in row[: len(keys)]] for row in result
            ]
            found[name] = keys, sorted(rows, key=repr)
        return found

    database = Database(url)
    with closing(database.engine.connect()) as connection:
        found = read(connection)
    database.engine.dispose()
    return found


def test_every_row_survives_and_the_store_carries_on(kb_url):
    restore(kb_url)
    before = contents(kb_url)
    assert before.pop("smartcal_version")[1] == [["0002"]]
    assert all(before[name][1] for name in ("jobs", "meta_models", "studies", "predictions", "failures"))
    with pytest.raises(KnowledgeBaseError, match="schema 0002.*smartcal kb upgrade"):
        Store(kb_url)

    with Store(kb_url, upgrade=True) as store:
        for row in before["builds"][1]:
            row[3] = row[3].replace("running", "lost")
        board = "SELECT metric, calibrator, tasks, wins, mean_rank_where_run FROM leaderboard ORDER BY 1, 2"
        assert list(map(list, store.query(board).rows)) == before.pop("leaderboard")[1]
        assert contents(kb_url, {name: keys for name, (keys, _) in before.items()}) == before

        best = (
            "SELECT calibrator, cv_value, value, seconds FROM best_settings WHERE dataset = 'wine' ORDER BY 2"
        )
        expected = [("beta", 0.1, 0.2, 1.5), ("identity", 0.2, 0.3, None), ("identity", 0.6, None, None)]
        assert store.query(best).rows == expected
        tasks = store.training_tables(without_benchmarks=False).tasks
        assert tasks[["dataset", "shipped", "feature_version"]].to_numpy().tolist() == [
            ["iris", True, 1],
            ["wine", False, 1],
        ]
        assert store.predictions(KEY)["y"].tolist() == [1, 0]
        assert store.meta_models.document(store.meta_models.active_version()) == {"weights": [1]}
        [(done,)] = store.query("SELECT id FROM jobs WHERE status = 'done'").rows
        assert store.jobs.calibrator(done) == '{"a": "calibrator"}'
        assert store.jobs.upload(store.jobs.claim(60).id) == b"second upload"
        storage = optuna.storages.RDBStorage(kb_url)
        assert optuna.load_study(study_name=done, storage=storage).best_value == 0.25
        storage.engine.dispose()

        store.write([scored("spline", brier=0.05)], store.start_build({}, {}))
        assert store.query(best).rows == [("spline", 0.05, 0.05, None), *expected]


def queue(url, revision, uploads):
    """Jobs by id, in a database at this revision, in parts of 4 MiB as the service stored them."""
    job = text(
        "INSERT INTO jobs (id, kind, status, attempts, created_at, upload) "
        "VALUES (:id, :kind, 'queued', 0, '2026-01-01 00:00:00.000000', :upload)"
    )

    def write(connection):
        smartcal_migrations.upgrade(connection, revision)
        for name, upload in uploads.items():
            connection.execute(
                job, {"id": name, "kind": "tune" if upload else "train", "upload": upload[: 2**22]}
            )
            if rest := upload[2**22 :]:
                connection.execute(
                    text("INSERT INTO upload_parts VALUES (:id, 1, :rest)"), {"id": name, "rest": rest}
                )

    database = Database(url)
    database.write(write)
    database.engine.dispose()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::smartcal.SmartCalWarning")
def test_queued_jobs_keep_their_meaning(kb_url):
    (scores, y), weight = overconfident(120, 2), 1.0 + np.arange(120) % 4
    rows, big = {"scores": scores, "y": y, "budget": 1}, np.random.default_rng(0).random(600_000)
    restore(kb_url)
    queue(kb_url, "0002", {"train": b"", "first": to_npz(rows | {"sample_weight": weight})})
    second = {
        "listed": rows | {"sample_weight": weight.tolist()},
        "reversed": rows | {"y": 1 - y},
        "rate": rows | {"y": np.where(y, "b", "a").tolist(), "base_rate": 0.1},
        "rule": rows | {"sample_weight": weight, "min_recall": 0.5, "classes": [0, 1]},
        "large": {"scores": big, "y": big > 0.5, "sample_weight": np.full(len(big), 2.5, np.float32)},
    }
    queue(kb_url, "0004", {name: to_npz(fields) for name, fields in second.items()})

    with Store(kb_url, upgrade=True) as store:
        store.meta_models.activate(None)  # the dump's is a placeholder

        def fitted(job):
            return load_document(json.loads(tune(store, job)[1]))

        assert json.loads(store.jobs.upload("train")) == {"choices": 0}
        repeated = SmartCal(budget=1).fit(scores, y, counts=weight).predict_proba(scores)
        for job in ("first", "listed"):
            np.testing.assert_allclose(fitted(job).predict_proba(scores), repeated)
        assert fitted("reversed").doubts_
        assert fitted("rate").base_rate_.tolist() == [0.9, 0.1]
        assert fitted("rule").guarantee_.rows < y.sum()
        large = from_npz(store.jobs.upload("large"))[1]
        assert (large["scores"] == big).all()
        np.testing.assert_allclose(large["counts"] * large["sample_weight"], 2.5)


def test_grants_and_a_users_own_views_survive(postgres_url):
    restore(postgres_url)
    run_script(
        postgres_url,
        """CREATE ROLE "Old Reader"; GRANT SELECT ON builds, winners TO "Old Reader";
        CREATE VIEW mine AS SELECT calibrator FROM winners WHERE dataset = 'iris'""",
    )
    with Store(postgres_url, upgrade=True) as store:
        assert store.query("SELECT * FROM mine").rows == [("beta",)]
        may = [
            f"has_table_privilege('Old Reader', '{name}', 'SELECT')" for name in ("builds", "winners", "jobs")
        ]
        assert store.query(f"SELECT {', '.join(may)}").rows == [(True, True, False)]

"""Knowledge bases that release 0.1.0 wrote, dumped as SQL."""

import sqlite3
from contextlib import closing
from pathlib import Path

import optuna
import psycopg2
import pytest
from sqlalchemy import inspect

from smartcal_kb import Store
from smartcal_kb._database import Database
from smartcal_kb.errors import KnowledgeBaseError
from tests.support.records import KEY, scored

DUMPS = Path(__file__).parent / "release-0.1.0"


def run_script(url, script):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(script)
    else:
        with closing(psycopg2.connect(url)) as connection, connection:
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
        storage = optuna.storages.RDBStorage(kb_url.replace("postgresql", "postgresql+psycopg2"))
        assert optuna.load_study(study_name=done, storage=storage).best_value == 0.25
        storage.engine.dispose()

        store.write([scored("spline", brier=0.05)], store.start_build({}, {}))
        assert store.query(best).rows == [("spline", 0.05, 0.05, None), *expected]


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

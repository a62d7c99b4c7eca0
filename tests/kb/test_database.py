"""Addresses, migrations, outages and passwords."""

import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import smartcal_migrations
from smartcal_kb import EvaluationRecord, Store, redact
from smartcal_kb._database import Database
from smartcal_kb._schema import metadata
from smartcal_kb._writer import Writer
from smartcal_kb.errors import KnowledgeBaseError, NotFoundError, UnavailableError
from tests.support.postgres import PASSWORD
from tests.support.records import KEY, scored, setting, task_records


@pytest.fixture
def database(kb_url):
    opened = Database(kb_url)
    yield opened
    opened.engine.dispose()


def test_the_migrations_build_the_schema_that_the_code_expects(store, database):
    options = {"version_table": smartcal_migrations.VERSION_TABLE}
    assert (
        database.read(lambda c: compare_metadata(MigrationContext.configure(c, opts=options), metadata)) == []
    )


def test_an_old_schema_is_refused_until_upgraded_and_keeps_its_rows(kb_url, database):
    database.write(lambda connection: smartcal_migrations.upgrade(connection, "0001"))
    row = "INSERT INTO datasets (name, content_hash, family, role) VALUES ('wine', '1', 'wine', 'knowledge')"
    database.write(lambda connection: connection.exec_driver_sql(row))
    with pytest.raises(KnowledgeBaseError, match="schema 0001.*smartcal kb upgrade"):
        Store(kb_url)
    with Store(kb_url, upgrade=True) as store:
        assert store.query("SELECT name FROM datasets").rows == [("wine",)]
        assert store.status()["schema"] == smartcal_migrations.revisions()[-1]


def test_a_newer_schema_is_refused(store, kb_url, database):
    database.write(
        lambda connection: connection.exec_driver_sql("UPDATE smartcal_version SET version_num = '9999'")
    )
    with pytest.raises(KnowledgeBaseError, match="9999.*newer.*Upgrade SmartCal"):
        Store(kb_url, upgrade=True)


def test_a_failed_migration_leaves_nothing_behind(kb_url, database):
    database.write(lambda connection: connection.exec_driver_sql("CREATE TABLE scores (mine INTEGER)"))
    with pytest.raises(KnowledgeBaseError, match="scores.* already exists"):
        Store(kb_url)
    database.write(lambda connection: connection.exec_driver_sql("DROP TABLE scores"))
    with Store(kb_url) as store:
        assert store.status()["tasks"] == 0


def test_every_spelling_of_an_address_opens_the_same_database(postgres_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "a b%"))
    schemes = [postgres_url.replace("postgresql", scheme) for scheme in ("postgres", "postgresql+psycopg2")]
    path = tmp_path / "a b%" / "smartcal" / "knowledge.db"
    for spellings in ([postgres_url, *schemes], [path, "a b%/smartcal/knowledge.db", f"sqlite:///{path}"]):
        for number, spelling in enumerate(spellings):
            with Store(spelling) as store:
                assert store.meta_models.add({}, {}, activate=False) == number + 1


def test_a_path_may_hold_the_signs_of_an_address(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "~nobody-here/ann@corp/run=1/knowledge.db"
    monkeypatch.setattr("platformdirs.user_data_path", lambda _: (tmp_path / name).parent)
    for number, spelling in enumerate([None, name, f"./{name}", Path(name), str(tmp_path / name)]):
        with Store(spelling) as store:
            assert store.meta_models.add({}, {}, activate=False) == number + 1
    Store(Path("run=2/kb.db")).close()
    with pytest.raises(KnowledgeBaseError, match=r"Put \./ before"):
        Store("run=2/kb.db")


def test_looking_at_an_absent_knowledge_base_makes_none(kb_url, tmp_path):
    for _ in range(2):
        with pytest.raises(NotFoundError, match="no knowledge base.*smartcal kb seed"):
            Store(kb_url, create=False)
    assert list(tmp_path.iterdir()) == []


def test_a_file_of_another_kind_is_left_alone(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("a,b\n" * 500)
    with pytest.raises(KnowledgeBaseError, match="not a database"):
        Store(path)
    assert path.read_text() == "a,b\n" * 500


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("postgresql://smartcal:hunter2@127.0.0.1:{port}/postgres", "authentication failed"),
        ("postgresql://smartcal@127.0.0.1:{port}/postgres?password=hunter2", "authentication failed"),
        ("postgresql://smartcal:x@hunter2@127.0.0.1:{port}/postgres", "%40"),
        ("postgresql://smartcal:hunter2/postgres", "cannot be read"),
        ("postgresql:/smartcal:hunter2@127.0.0.1/postgres", "not a URL"),
        ("//smartcal:hunter2@127.0.0.1/postgres", "not a URL"),
        ("postgresql://smartcal:hunter2@127.0.0.1/postgres?port=x", "ports .* cannot be read"),
        ("host=127.0.0.1 password=hunter2", "not a URL"),
        ("mysql://smartcal:hunter2@127.0.0.1/x", "not mysql"),
        ("sqlite://", "needs a file"),
    ],
)
def test_a_bad_address_is_explained_without_its_password(postgres, url, reason):
    with pytest.raises(KnowledgeBaseError, match=reason) as caught:
        Store(url.format(port=postgres.port), patience=600)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_passwords_reach_no_row(postgres_url):
    with Store(postgres_url) as store:
        build = store.start_build({"arguments": ["--kb", postgres_url]}, {})
        failure = EvaluationRecord(KEY, setting("beta"), error=f"bad key {PASSWORD!r}")
        store.write([*task_records(), failure], build)
        stored = repr([store, store.query("SELECT * FROM builds"), store.query("SELECT * FROM failures")])
    assert PASSWORD not in stored
    assert stored.count("***") == 3


def test_redaction_leaves_the_rest_of_the_text():
    text = "postgres://me:p@ss/w@db:5432/kb and http://db:80/x and dbname=kb password='a b' user=me"
    assert (
        redact(text) == "postgres://me:***@db:5432/kb and http://db:80/x and dbname=kb password=*** user=me"
    )


def test_an_outage_is_waited_out_or_reported(postgres, postgres_url, caplog, monkeypatch):
    waiting = threading.Event()
    monkeypatch.setattr(caplog.handler, "flush", waiting.set)
    with (
        Store(postgres_url, patience=300) as patient,
        Store(postgres_url) as hasty,
        ThreadPoolExecutor() as pool,
    ):
        patient.write(task_records())
        postgres.stop("immediate")
        try:
            written = pool.submit(patient.write, [scored("beta", brier=0.1)])
            with pytest.raises(UnavailableError, match="not available"):
                hasty.status()
            assert waiting.wait(60)
        finally:
            postgres.start()
        assert written.result() == hasty.status()["evaluations"] == 1
    assert "Waiting up to 300 s" in caplog.text
    assert PASSWORD not in caplog.text


def test_a_connection_lost_in_mid_transaction_repeats_the_transaction(postgres_url):
    Store(postgres_url).close()
    database = Database(postgres_url)
    database.patience = 60
    attempts = []

    def work(connection):
        attempts.append(Writer(connection, str).write([*task_records(), scored("beta", brier=0.1)]))
        if len(attempts) == 1:  # on the driver's own cursor, as bulk writes are
            connection.connection.cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")

    database.write(work)
    assert attempts == [1, 1]
    assert (
        database.read(lambda connection: connection.exec_driver_sql("SELECT COUNT(*) FROM winners").scalar())
        == 1
    )
    database.engine.dispose()

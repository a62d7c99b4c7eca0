"""What writers assume of PostgreSQL: its locks, its limits, and settings other than its defaults."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import numpy as np
import psycopg
import pytest

from smartcal_kb import DatasetRecord, Store, TaskRecord
from smartcal_kb._database import Database
from smartcal_kb.errors import KnowledgeBaseError, UnavailableError
from tests.support.namespaces import wait_for
from tests.support.records import KEY, scored, task_key, task_records


def set_default(postgres, url, setting):
    with psycopg.connect(postgres.url("postgres")) as connection:
        connection.cursor().execute(f"ALTER DATABASE {url.rpartition('/')[2]} SET {setting}")


def waiting_for_a_lock(store):
    query = (
        "SELECT COUNT(*) FROM pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()"
    )
    return store.query(query).rows[0][0]


@pytest.mark.parametrize("level", ["read committed", "repeatable read", "serializable"])
def test_a_writer_holds_up_only_its_own_task_and_the_next_sees_its_rows(postgres, postgres_url, level):
    set_default(postgres, postgres_url, f"default_transaction_isolation = '{level}'")
    other = task_key(classifier="svm")
    holding, release = threading.Event(), threading.Event()
    with Store(postgres_url) as store, ThreadPoolExecutor() as pool:
        store.write([*task_records(), *task_records(other), scored("beta", other, brier=0.3)])
        store.write([scored("platt", other, brier=0.3)])

        class Slow(dict):
            def items(self):  # called inside the transaction
                holding.set()
                release.wait(60)
                return super().items()

        better = scored("beta", brier=0.1)
        first = pool.submit(store.write, [type(better)(KEY, better.setting, Slow(better.scores))])
        assert holding.wait(60)
        try:
            assert store.write([scored("beta", other, brier=0.2), *task_records(task_key("iris"))]) == 0
            second = pool.submit(store.write, [scored("platt", brier=0.2), scored("beta", brier=0.9)])
            wait_for(lambda: waiting_for_a_lock(store), "the second writer to wait", 60)
        finally:
            release.set()
        assert (first.result(), second.result()) == (1, 1)
        won = "SELECT calibrator, value FROM winners WHERE classifier = 'forest'"
        assert store.query(won).rows == [("beta", 0.1)]


def test_times_are_read_whatever_style_the_server_writes_them_in(postgres, postgres_url):
    set_default(postgres, postgres_url, "DateStyle = 'German'")
    set_default(postgres, postgres_url, "IntervalStyle = 'iso_8601'")
    with Store(postgres_url) as store:
        asked = "SELECT timestamptz '2024-03-01 05:30+05:30', interval '36 hours', '100%'"
        assert store.query(asked).rows == [(datetime(2024, 3, 1, tzinfo=UTC), timedelta(hours=36), "100%")]


def test_a_batch_of_more_tasks_than_there_are_locks(postgres_url, monkeypatch):
    monkeypatch.setattr("smartcal_kb._database._MOST_LOCKS", 2)
    database = Database(postgres_url)
    held = "SELECT mode FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid() ORDER BY classid"

    def locks(*tasks):
        return database.write_results(
            lambda connection: connection.exec_driver_sql(held).scalars().all(), [], tasks
        )

    assert locks(("a", 1), ("a", 2)) == ["ShareLock", "ShareLock", "ExclusiveLock", "ExclusiveLock"]
    assert locks(("a", 1), ("a", 2), ("a", 3)) == ["ShareLock", "ExclusiveLock"]
    assert locks(("a", 1), ("b", 1), ("c", 1)) == ["ExclusiveLock"]
    database.engine.dispose()


def test_a_primary_that_is_read_only_for_a_while_is_waited_out(postgres, postgres_url, caplog):
    Store(postgres_url).close()
    set_default(postgres, postgres_url, "default_transaction_read_only = on")
    with Store(postgres_url) as store, ThreadPoolExecutor() as pool:
        with pytest.raises(UnavailableError, match="read-only"):
            store.write(task_records())
        store.patience = 60
        written = pool.submit(store.write, [*task_records(), scored("beta", brier=0.1)])
        wait_for(lambda: "Waiting up to" in caplog.text, "the writer to wait", 60)
        set_default(postgres, postgres_url, "default_transaction_read_only = off")  # for new connections only
        assert written.result() == 1


@pytest.mark.parametrize("size", [1000, 3500])
def test_long_predictions_go_in_parts_and_come_back_whole(store, tmp_path, monkeypatch, size):
    monkeypatch.setattr("smartcal_kb._predictions._PART_BYTES", 1000)
    packed = np.random.default_rng(0).bytes(size)
    store.write([DatasetRecord(*KEY[:2]), TaskRecord(KEY, predictions=packed)])
    longest = "SELECT MAX(length(arrays)) FROM (SELECT arrays FROM predictions UNION ALL SELECT arrays FROM prediction_parts) AS p"  # noqa: E501
    assert store.query(longest).rows == [(min(size, 1000),)]
    store.export_snapshot(tmp_path / "all.parquet")
    with Store(tmp_path / "copy.db") as copy:
        copy.import_snapshot(tmp_path / "all.parquet")
        assert list(copy.packed_predictions([KEY])) == [(KEY, packed)]


@pytest.mark.parametrize(
    ("address", "elsewhere"),
    [("db.internal/kb", True), ("10.0.0.7:5432/kb", True), ("localhost/kb", False), ("127.0.0.1/kb", False),
     ("[::1]/kb", False), ("/kb?host=/run/postgresql", False), ("/kb", False)],
)  # fmt: skip
def test_an_address_of_this_machine_is_known_as_one(address, elsewhere, monkeypatch):
    monkeypatch.delenv("PGHOST", raising=False)
    assert Database(f"postgresql://me@{address}").is_local != elsewhere  # which connects to nothing


def test_a_wrong_password_is_named_although_a_later_host_is_down(postgres):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        down = unused.getsockname()[1]
    with pytest.raises(UnavailableError, match="password authentication failed") as caught:
        Store(f"postgresql://tester:mistaken@/kb?host=127.0.0.1:{postgres.port}&host=127.0.0.1:{down}")
    assert "mistaken" not in str(caught.value)


def test_a_mistyped_host_is_refused():
    with pytest.raises(KnowledgeBaseError, match="hosts and ports"):
        Store("postgresql://tester@127.0.0..1/kb")

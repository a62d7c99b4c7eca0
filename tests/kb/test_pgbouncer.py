"""Under transaction pooling, the next client gets a server connection as the last one left it."""

import os
import shutil
import subprocess
from datetime import UTC, datetime

import optuna
import psycopg
import pytest
from tenacity import Retrying, stop_after_delay, wait_fixed

from smartcal_kb import Store, pack_arrays
from tests.support.postgres import PASSWORD, free_port, skip_or_fail
from tests.support.records import scored, task_records

# PgBouncer sets application_name itself. The process shows that the connection is still the same one.
SESSION_STATE = """
    SELECT 'table', relname::text FROM pg_class WHERE relpersistence = 't'
    UNION ALL SELECT 'lock', objid::text FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    UNION ALL SELECT 'statement', name FROM pg_prepared_statements
    UNION ALL SELECT 'cursor', name FROM pg_cursors
    UNION ALL SELECT 'channel', name FROM pg_listening_channels() name
    UNION ALL SELECT name, setting FROM pg_settings WHERE setting <> reset_val AND name <> 'application_name'
    UNION ALL SELECT 'process', pg_backend_pid()::text
    UNION ALL SELECT 'alembic', version_num FROM alembic_version ORDER BY 1, 2"""


@pytest.fixture
def pooled_url(postgres, postgres_url):
    """All clients share one server connection, so work that needs two at once fails."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        skip_or_fail("PgBouncer is not installed")
    port, users, settings = free_port(), postgres.folder / "users.txt", postgres.folder / "pgbouncer.ini"
    users.write_text(f'"tester" "{PASSWORD}"\n')
    settings.write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = scram-sha-256\nauth_file = {users}\n"
        "pool_mode = transaction\ndefault_pool_size = 1\nquery_wait_timeout = 20\n"
    )
    url = postgres_url.replace(f":{postgres.port}/", f":{port}/")
    with subprocess.Popen([program, *["--user=nobody"] * (os.geteuid() == 0), settings]) as server:
        try:
            Retrying(stop=stop_after_delay(60), wait=wait_fixed(0.1))(psycopg.connect, url).close()
            yield url
        finally:
            server.kill()


def as_another_client(url, sql):
    with psycopg.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.set_result(-1).fetchall()


def test_nothing_is_left_on_a_shared_connection(pooled_url, tmp_path):
    theirs = "CREATE TABLE alembic_version AS SELECT 'theirs'::text AS version_num"
    before = as_another_client(pooled_url, f"{theirs}; {SESSION_STATE}")
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=2)
    with Store(pooled_url) as store:
        build = store.start_build({}, {})
        store.write([*task_records(predictions=pack_arrays({"y": [1]})), scored("beta", brier=0.1)], build)
        store.finish_build(build)
        store.export_snapshot(tmp_path / "all.parquet")
        store.remove_dataset("wine")
        assert store.import_snapshot(tmp_path / "all.parquet") == 1
        assert len(list(store.training_predictions(store.training_tables().tasks))) == 1
        store.meta_models.add({}, {}, activate=True)
        store.published.add("churn", "{}")
        job = store.jobs.submit("tune", b"rows", limit=1)
        store.jobs.finish(store.jobs.claim(60), {}, "{}")
        for name in (job.id, "kept", "kept"):
            store.save_study(name, study)
        assert store.jobs.prune(datetime.now(UTC)) == 1
        assert store.query("SELECT COUNT(*) FROM trials").rows == [(2,)]
        store.query("SELECT set_config('work_mem', '1MB', false)")
        next(answer := store.query_batches("SELECT generate_series(1, 99)"))
        answer.close()
    assert as_another_client(pooled_url, SESSION_STATE) == before

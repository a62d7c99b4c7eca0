"""A database that is away at the start, hung, or full."""

import os
import signal
import subprocess
from contextlib import closing

import psycopg
import pytest

import smartcal
from smartcal.service import ServiceError
from tests.support.postgres import PASSWORD
from tests.support.service import SMARTCAL, Server, overconfident, until

SMALL = overconfident(100, 3)


@pytest.fixture(scope="module")
def late(postgres):
    """A replica that started before its database did."""
    url = postgres.create_database()
    postgres.stop()
    try:
        server = Server(url, status="degraded", workers=0).__enter__()
        health, answer = server.health, server.client.recommend(*SMALL)
    finally:
        postgres.start()
    try:
        until(lambda: server.health["status"] == "ok")
        yield server, health, answer
    finally:
        server.__exit__()


def refused(call):
    with pytest.raises(ServiceError, match="not available") as caught:
        call()
    return caught.value.status


def test_a_replica_starts_without_its_database_and_finds_it_later(late):
    server, health, answer = late
    assert (health["database"], answer) == ("unreachable", smartcal.recommend(*SMALL))
    assert server.client.submit(*SMALL).status == "queued"
    assert PASSWORD not in server.log


def test_a_hung_database_is_noticed_and_published_calibrators_go_on(late, postgres):
    server = late[0]
    calibrator = smartcal.make_calibrator("temperature").fit(*SMALL)
    server.client.publish("risk", calibrator)
    before = server.client.predict_proba("risk", SMALL[0])
    with closing(psycopg.connect(server.kb)) as connection, connection.cursor() as cursor:
        cursor.execute(
            "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
        frozen = [int((postgres.folder / "data" / "postmaster.pid").read_text().split()[0])]
        frozen += [pid for (pid,) in cursor]
    for pid in frozen:
        os.kill(pid, signal.SIGSTOP)
    try:
        until(lambda: server.health["database"] == "unreachable")
        assert (server.health["status"], server.metric("smartcal_database_up")) == ("degraded", 0)
        assert refused(server.client.jobs) == 503
        assert server.client.recommend(*SMALL)
        assert (server.client.predict_proba("risk", SMALL[0]) == before).all()
    finally:
        for pid in frozen:
            os.kill(pid, signal.SIGCONT)
    until(lambda: server.health["status"] == "ok")


def test_a_full_database_is_noticed_without_any_request(late):
    server = late[0]
    with closing(psycopg.connect(server.kb)) as connection, connection.cursor() as cursor:
        connection.autocommit = True
        # The error that a full disk gives, without needing a disk to fill.
        cursor.execute(
            """CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql
                AS $$ BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END $$;
            CREATE TRIGGER full_disk BEFORE INSERT ON jobs EXECUTE FUNCTION full_disk()"""
        )
        until(lambda: server.health["database"] == "unwritable")
        assert server.health["status"] == "degraded"
        assert refused(lambda: server.client.submit(*SMALL)) == 503
        assert server.client.meta_models()[0].active
        cursor.execute("DROP FUNCTION full_disk CASCADE")
    until(lambda: server.health["status"] == "ok")
    assert "No space left on device" in server.log


def test_a_malformed_address_stops_the_start():
    done = subprocess.run([SMARTCAL, "serve", "--port=0", "--kb=unknown://"], capture_output=True, text=True)
    assert (done.returncode, "PostgreSQL or SQLite" in done.stderr) == (2, True)

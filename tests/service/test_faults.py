"""Kills, frozen replicas and database restarts."""

import os
import signal
from datetime import UTC, datetime

import numpy as np
import pytest

from smartcal import SmartCal
from smartcal.service import ServiceError
from smartcal_kb import Store
from tests.support.postgres import PASSWORD
from tests.support.service import Server, is_running, overconfident, until

SMALL = overconfident(200, 3)
LEASE = 4


def test_every_accepted_job_ends_after_a_kill_in_mid_job(kb_url):
    data = overconfident(6000, 10)
    with Server(kb_url, lease_seconds=LEASE) as first:
        first.client.fit(*SMALL, budget=1)  # so that the kill finds the worker fitting, not starting
        cut_short, waiting = first.client.submit(*data, budget=15), first.client.submit(*SMALL, budget=1)
        worker = first.worker_of(cut_short)
        first.process.kill()
        until(lambda: not is_running(worker))
    with Server(kb_url) as second:
        assert [second.client.wait(job).attempts for job in (cut_short, waiting)] == [2, 1]
        remote = second.client.predict_proba(cut_short, data[0])
    np.testing.assert_allclose(
        remote, SmartCal(budget=15).fit(*data).predict_proba(data[0]), rtol=0, atol=1e-9
    )


def test_two_replicas_never_run_a_job_at_once(postgres_url, submit_long):
    with Server(postgres_url, lease_seconds=LEASE) as first:
        job = submit_long(first)
        worker = first.worker_of(job)
        with Server(postgres_url, lease_seconds=LEASE) as second, Store(postgres_url) as store:

            def lease():
                return store.query(f"SELECT leased_until FROM jobs WHERE id = '{job.id}'").rows[0][0]

            then = lease()
            until(lambda: lease() > then + LEASE)
            assert second.client.job(job).attempts == 1

            # A frozen replica is the hard case: its worker is alive, and nobody is there to stop it.
            until(lambda: freeze_between_transactions(first, store))
            until(lambda: second.client.job(job).attempts == 2)
            assert not is_running(worker)
            first.process.send_signal(signal.SIGCONT)

            # A replica that is asked to stop hands its job back, at no cost to the job.
            worker = second.worker_of(job, attempt=2)
            second.process.terminate()
            second.process.wait()
            assert not is_running(worker)

        for attempt in (2, 3):
            os.kill(first.worker_of(job, attempt), signal.SIGKILL)
        with pytest.raises(ServiceError, match="lost 3 times"):
            first.client.wait(job)


def freeze_between_transactions(server, store):
    server.process.send_signal(signal.SIGSTOP)
    others = "datname = current_database() AND pid <> pg_backend_pid() AND state <> 'idle'"
    if store.query(f"SELECT pid FROM pg_stat_activity WHERE {others}").rows:
        server.process.send_signal(signal.SIGCONT)
        return False
    return True


def test_a_database_restart_loses_no_job_and_stops_no_recommendation(postgres, postgresql_server):
    server, client = postgresql_server, postgresql_server.client
    before = client.recommend(*SMALL)
    running, waiting = client.submit(*overconfident(3000, 10), budget=15), client.submit(*SMALL, budget=1)
    worker = server.worker_of(running)
    os.kill(worker, signal.SIGSTOP)  # so that the job cannot end before the database does
    postgres.stop("immediate")
    stopped_at = datetime.now(UTC)
    os.kill(worker, signal.SIGCONT)
    try:
        until(lambda: server.http.get("/healthz").json()["status"] == "degraded")
        assert client.recommend(*SMALL) == before
        with pytest.raises(ServiceError, match="not available") as caught:
            client.submit(*SMALL)
        assert caught.value.status == 503
    finally:
        postgres.start()
    assert all(client.wait(job).finished_at > stopped_at for job in (running, waiting))
    until(lambda: server.http.get("/healthz").json()["status"] == "ok")
    assert PASSWORD not in server.log


def test_a_job_over_the_time_limit_fails(tmp_path, submit_long):
    with Server(str(tmp_path / "kb.db"), max_job_seconds=1) as server:
        job = submit_long(server)
        with pytest.raises(ServiceError, match="limit of 1 seconds"):
            server.client.wait(job)
        assert not is_running(server.worker_of(job))

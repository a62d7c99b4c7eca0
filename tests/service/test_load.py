"""Many uploads at once, stalled callers, and large bodies. benchmarks/service_load.py measures the memory."""

import io
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import numpy as np
import pytest

import smartcal
from smartcal.doubts import DoubtWarning
from smartcal.service import ServiceError
from smartcal.service._wire import NPZ, to_npz
from smartcal_kb import Store
from tests.support.service import Server, overconfident, status_on, until

MIB = 2**20
SMALL = overconfident(100, 3)


@pytest.fixture(scope="module")
def small_server(tmp_path_factory):
    kb = str(tmp_path_factory.mktemp("load") / "kb.db")
    with Server(kb, max_body_mb=8, stall_seconds=6, workers=0) as server:
        yield server


def test_the_excess_is_turned_away_before_its_body_is_read_and_stalls_time_out(small_server):
    server, length = small_server, 8 * MIB
    with ExitStack() as stack:

        def start(*arguments, **options):
            return stack.enter_context(server.start_upload("/v1/recommend", length, *arguments, **options))

        stalled = [start(bytes(length - 1)) for _ in range(3)]
        server.health  # noqa: B018 - by its answer, the server has seen all three
        silent = stack.enter_context(socket.create_connection(stalled[0].getpeername(), timeout=240))
        excess = start()
        assert server.client.recommend(*SMALL) == smartcal.recommend(*SMALL)
        # A proxy sends the whole body before it reads, and would get a reset in place of the answer.
        proxied = start(bytes(length), headers="Connection: close\r\n")
        assert [status_on(connection) for connection in (excess, proxied)] == [503, 503]
        excess.sendall(b"some more")
        assert [status_on(connection) for connection in stalled] == [408] * 3
        for connection in (*stalled, excess, silent):
            with suppress(ConnectionResetError):
                until(lambda connection=connection: not connection.recv(MIB))


def test_uploads_that_stall_at_once_keep_nobody_out(small_server):
    data = overconfident(20_000, 10)
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(small_server.start_upload("/v1/recommend", 8 * MIB, b"PK"))
        body = to_npz({"scores": data[0], "y": data[1]})
        answer = small_server.http.post("/v1/recommend", content=body, headers={"Content-Type": NPZ})
    assert answer.json()["recommendations"][0]["name"] == smartcal.recommend(*data)[0].name


def test_float32_counts_as_four_bytes_and_clients_wait_their_turn(small_server):
    scores, y = overconfident(36_000, 50)
    scores = scores.astype(np.float32)
    assert 4 * MIB < scores.nbytes < 8 * MIB
    with ThreadPoolExecutor(5) as pool:
        answers = list(pool.map(lambda _: small_server.client.recommend(scores, y), range(5)))
    assert answers == [smartcal.recommend(scores, y)] * 5


def test_a_small_archive_that_unpacks_to_a_large_one_is_answered(small_server):
    scores, y = (np.tile(array.T, 1000).T for array in SMALL)
    np.savez_compressed(body := io.BytesIO(), scores=scores, y=y, on_doubt="warn")  # the rows repeat
    assert body.tell() < MIB < scores.nbytes
    answer = small_server.http.post("/v1/recommend", content=body.getvalue(), headers={"Content-Type": NPZ})
    with pytest.warns(DoubtWarning):
        best = smartcal.recommend(scores, y, on_doubt="warn")[0]
    assert answer.json()["recommendations"][0]["name"] == best.name


def test_jobs_are_listed_and_measured(small_server):
    client = small_server.client
    assert small_server.metric("smartcal_queue_age_seconds") == 0
    failed, cancelled, queued = (client.submit(*SMALL) for _ in range(3))
    training = client.retrain()
    client.cancel(cancelled)
    with Store(small_server.kb) as store:
        store.jobs.finish(store.jobs.claim(60), {"error": "It broke."})

    def ids(*arguments, **options):
        return [job.id for job in client.jobs(*arguments, **options)]

    assert ids() == [training.id, queued.id, cancelled.id, failed.id]
    assert ids("queued", "tune") == [queued.id]
    assert ids(limit=1, before=queued) == [cancelled.id]
    assert [job.error for job in client.jobs("failed")] == ["It broke."]
    with pytest.raises(smartcal.InputError, match="status: Input should be 'queued'"):
        client.jobs("finished")
    with pytest.raises(ServiceError, match="no job") as caught:
        client.jobs(before="nothing")
    assert caught.value.status == httpx.codes.NOT_FOUND
    until(lambda: small_server.metric('smartcal_jobs{status="failed"}') == 1)
    until(lambda: small_server.metric("smartcal_queue_age_seconds") > 1)

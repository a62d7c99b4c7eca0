"""64 of the largest legal uploads at once, beside 16 stalled ones: ``python -m benchmarks.service_load``.

The server has its default limits. The callers run in this process, on the same cores. It needs Linux.
"""

import argparse
import json
import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import smartcal
from smartcal.service._wire import JSON, NPZ, to_npz
from tests.support.postgres import Postgres
from tests.support.service import Server, overconfident, status_on

RESULTS = Path(__file__).parent / "results" / "service_load.md"
LIMIT = 64 * 2**20
UPLOADS, STALLED = 64, 16
SMALL = overconfident(1000, 10)


class Case(NamedTuple):
    path: str
    n_classes: int
    media_type: str = NPZ
    workers: int = 0


APPLY = "/v1/calibrators/model/apply"
CASES = {
    "`recommend`, 1,000 classes": Case("/v1/recommend", 1000),
    "`recommend`, 7 classes in JSON": Case("/v1/recommend", 7, JSON),
    "`apply`, 16 classes": Case(APPLY, 16),
    "`apply`, 8 classes in JSON": Case(APPLY, 8, JSON),
    "`assess`, 16 classes": Case("/v1/assess", 16),
    "`jobs`, 16 classes": Case("/v1/jobs", 16),
    "The same, with the process that tunes them": Case("/v1/jobs", 16, workers=1),
}


def largest_archive(n_classes: int, labelled: bool) -> bytes:
    """float32, which holds the most values that a body may."""
    n_rows = min((LIMIT - 1024) // (4 * n_classes + 4), 1_000_000)
    scores, y = overconfident(n_rows, n_classes)
    return to_npz({"scores": scores.astype(np.float32)} | ({"y": y.astype(np.int32)} if labelled else {}))


def largest_json(n_classes: int, labelled: bool) -> bytes:
    """A million rows, with as many values as JSON may hold, padded with spaces to the limit."""
    scores, y = overconfident(1_000_000, n_classes)
    fields = {"scores": scores.round(4).tolist()} | ({"y": y.tolist()} if labelled else {})
    return json.dumps(fields, separators=(",", ":")).encode().ljust(LIMIT)


def resident_bytes(pid: int) -> list[int]:
    """Of a process and then of its descendants. Pages that they share count once for each."""
    try:
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        children = [path.read_text().split() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    except (FileNotFoundError, ProcessLookupError):  # it has just ended
        return [0]
    return [own, *(size for some in children for child in some for size in resident_bytes(int(child)))]


def under_load(server: Server, case: Case, body: bytes) -> list[str]:
    begin = partial(server.start_upload, case.path, len(body), media_type=case.media_type)
    uploaded = threading.Event()
    ended, memory, waits = threading.Event(), [resident_bytes(server.process.pid)], []

    def watch_memory() -> None:
        while not ended.wait(0.02):
            memory.append(resident_bytes(server.process.pid))

    def ask_small() -> None:
        while not uploaded.wait(0.1):
            started = time.perf_counter()
            assert server.client.recommend(*SMALL)
            waits.append(time.perf_counter() - started)

    def upload(_: int) -> int:
        with begin(headers=f"Accept: {case.media_type}\r\nConnection: close\r\n") as connection:
            connection.settimeout(None)
            connection.sendall(body)
            status = status_on(connection)
            while connection.recv(2**20):
                pass
        return status

    with ThreadPoolExecutor(UPLOADS + 2) as pool, ExitStack() as stack:
        watchers = [pool.submit(watch_memory), pool.submit(ask_small)]
        stack.callback(ended.set)
        stack.callback(uploaded.set)
        stalled = [stack.enter_context(begin(body[: 2**14])) for _ in range(STALLED)]
        statuses = Counter(pool.map(upload, range(UPLOADS)))
        dropped = Counter(map(status_on, stalled))
        uploaded.set()
        if case.workers:
            server.client.wait(server.client.jobs()[-1])
    for watcher in watchers:
        watcher.result()
    assert statuses.keys() <= {200, 202, 429, 503} and statuses.keys() & {200, 202}, statuses
    assert dropped.keys() <= {408, 503}, dropped
    peaks = max(map(sum, memory)), max(sizes[0] for sizes in memory)
    tallies = [", ".join(f"{n} × {status}" for status, n in sorted(c.items())) for c in (statuses, dropped)]
    seconds = np.median(waits), max(waits)
    return [*(f"{peak / 1e9:.2f}" for peak in peaks), *tallies, *(f"{wait:.2f}" for wait in seconds)]


def measure(case: Case) -> list[str]:
    body = (largest_json if case.media_type == JSON else largest_archive)(case.n_classes, case.path != APPLY)
    with Postgres() as postgres, Server(postgres.create_database(), workers=case.workers) as server:
        if case.path == APPLY:
            data = overconfident(1000, case.n_classes)
            server.client.publish("model", smartcal.make_calibrator("temperature").fit(*data))
        server.client.recommend(*SMALL)
        return under_load(server, case, body)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="Run the cases whose name holds this text.")
    parser.add_argument("--out", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    lines = [
        "# The service under the largest uploads\n",
        "| Uploads to | Peak memory, GB | Of the server process alone | The 64 got | The 16 stalled got "
        "| Small request: median, s | Slowest, s |",
        "|---|---|---|---|---|---|---|",
    ]
    for name, case in CASES.items():
        if arguments.only in name:
            lines.append(f"| {' | '.join([name, *measure(case)])} |")
            print(lines[-1], flush=True)
    lines += [
        "",
        "`python -m benchmarks.service_load`: one replica with default limits, on PostgreSQL and loopback.",
        "Each body is as large as the limits on bytes, rows and values allow. Peak memory is the resident",
        "size of the server and its child processes together, sampled every 20 ms. Only the last row runs",
        "jobs, and lasts until the first has ended. The small request is a recommendation for 1,000 × 10",
        "scores, repeated while the uploads last.",
    ]
    arguments.out.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()

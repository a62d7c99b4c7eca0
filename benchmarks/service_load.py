"""64 of the largest legal uploads at once, beside 16 stalled ones: ``python -m benchmarks.service_load``.

The server has its default limits. The callers run in this process, on the same cores. It needs Linux.
"""

import argparse
import json
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import smartcal
from smartcal.service._wire import JSON, NPZ, to_npz
from tests.support.postgres import Postgres
from tests.support.service import Server, overconfident, status_on

RESULTS = Path(__file__).parent / "results" / "service_load.md"
LIMIT = 64 * 2**20
UPLOADS, STALLED = 64, 16
SMALL = overconfident(1000, 10)


def largest_archive(n_classes: int, *, labelled: bool = True) -> bytes:
    """float32, which holds the most values that a body may."""
    n_rows = min((LIMIT - 1024) // (4 * n_classes + 4), 1_000_000)
    scores, y = overconfident(n_rows, n_classes)
    return to_npz({"scores": scores.astype(np.float32)} | ({"y": y.astype(np.int32)} if labelled else {}))


def largest_json() -> bytes:
    """A million rows, with as many values as JSON may hold, padded with spaces to the limit."""
    scores, y = overconfident(1_000_000, 7)
    text = json.dumps({"scores": scores.round(5).tolist(), "y": y.tolist()}, separators=(",", ":"))
    return text.encode().ljust(LIMIT)


def resident_bytes(pid: int) -> int:
    """Of a process and all its descendants. Pages that they share count once for each."""
    try:
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096
        children = [path.read_text().split() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    except (FileNotFoundError, ProcessLookupError):  # it has just ended
        return 0
    return own + sum(resident_bytes(int(child)) for some in children for child in some)


def under_load(server: Server, path: str, media_type: str, body: bytes) -> list[str]:
    ended, memory, waits = threading.Event(), [resident_bytes(server.process.pid)], []

    def watch_memory() -> None:
        while not ended.wait(0.01):
            memory.append(resident_bytes(server.process.pid))

    def ask_small() -> None:
        while not ended.wait(0.1):
            started = time.perf_counter()
            assert server.client.recommend(*SMALL)
            waits.append(time.perf_counter() - started)

    def upload(_: int) -> int:
        with server.start_upload(path, len(body), media_type=media_type) as connection:
            connection.sendall(body)
            status = status_on(connection)
            connection.shutdown(1)
            while connection.recv(2**20):
                pass
        return status

    with ThreadPoolExecutor(UPLOADS + 2) as pool, ExitStack() as stack:
        watchers = [pool.submit(watch_memory), pool.submit(ask_small)]
        stack.callback(ended.set)
        start = body[: 2**14]
        stalled = [
            stack.enter_context(server.start_upload(path, len(body), start, media_type=media_type))
            for _ in range(STALLED)
        ]
        statuses = Counter(pool.map(upload, range(UPLOADS)))
        dropped = Counter(map(status_on, stalled))
    for watcher in watchers:
        watcher.result()
    assert statuses.keys() <= {200, 202, 429, 503} and statuses.keys() & {200, 202}, statuses
    assert dropped.keys() <= {408, 503}, dropped
    tallies = [", ".join(f"{n} × {status}" for status, n in sorted(c.items())) for c in (statuses, dropped)]
    return [f"{max(memory) / 1e9:.2f}", *tallies, f"{np.median(waits):.2f}", f"{max(waits):.2f}"]


def main() -> None:
    cases = {
        "`recommend`, 1,000 classes": ("/v1/recommend", NPZ, lambda: largest_archive(1000)),
        "`recommend`, 16 classes": ("/v1/recommend", NPZ, lambda: largest_archive(16)),
        "`recommend`, 7 classes as JSON": ("/v1/recommend", JSON, largest_json),
        "`jobs`, 16 classes": ("/v1/jobs", NPZ, lambda: largest_archive(16)),
        "`apply`, 16 classes, answered as JSON": (
            "/v1/calibrators/model/apply",
            NPZ,
            lambda: largest_archive(16, labelled=False),
        ),
        "`assess`, 16 classes": ("/v1/assess", NPZ, lambda: largest_archive(16)),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="Run the cases whose name holds this text.")
    parser.add_argument("--sqlite", action="store_true", help="In place of PostgreSQL.")
    parser.add_argument("--out", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    lines = [
        "| Uploads to | Peak memory, GB | The 64 got | The 16 stalled got "
        "| Small request: median, s | Slowest, s |",
        "|---|---|---|---|---|---|",
    ]
    for name, (path, media_type, make_body) in cases.items():
        if arguments.only not in name:
            continue
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            kb = f"{folder}/kb.db" if arguments.sqlite else stack.enter_context(Postgres()).create_database()
            server = stack.enter_context(Server(kb, workers=0))
            server.client.publish(
                "model", smartcal.make_calibrator("temperature").fit(*overconfident(999, 16))
            )
            server.client.recommend(*SMALL)
            lines.append(f"| {' | '.join([name, *under_load(server, path, media_type, make_body())])} |")
        print(lines[-1], flush=True)
    lines += [
        "",
        f"`python -m benchmarks.service_load`: one replica with the default limits, `--workers 0` and "
        f"{'SQLite' if arguments.sqlite else 'PostgreSQL'}, on loopback.",
        "Each body is as large as the limits on bytes, rows and values allow. Memory is the resident size of "
        "the server and its child processes together, sampled every 10 ms.",
        "The small request is a recommendation for 1,000 × 10 scores, repeated while the load lasts.",
    ]
    arguments.out.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()

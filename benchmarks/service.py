"""Recommendations over loopback, idle and beside a tuning job: ``python -m benchmarks.service``.

The callers run in this process, on the same cores as the server. Reading its memory needs Linux.
"""

import argparse
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from smartcal.service import Client
from tests.support.service import TOKEN, Server, overconfident

RESULTS = Path(__file__).parent / "results" / "service.md"
SAMPLES = [overconfident(1000, 10, seed) for seed in range(50)]


def run(server: Server, n_requests: int, callers: int = 1, binary: bool = True) -> tuple[float, float, float]:
    """Requests a second, and the median and 95th percentile in ms. Any error ends the benchmark."""

    def call(_: int) -> list[float]:
        with Client(server.url, TOKEN, binary=binary) as client:
            moments = [time.perf_counter()]
            for number in range(n_requests // callers):
                assert client.recommend(*SAMPLES[number % len(SAMPLES)])
                moments.append(time.perf_counter())
        return moments

    with ThreadPoolExecutor(callers) as pool:
        moments = np.array(list(pool.map(call, range(callers))))
    return n_requests / np.ptp(moments), *np.percentile(1000 * np.diff(moments), [50, 95])


def resident_mb(server: Server) -> float:
    [resident] = re.findall(
        r"^process_resident_memory_bytes (\S+)", server.http.get("/metrics").text, re.MULTILINE
    )
    return float(resident) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=4_000)
    parser.add_argument("--out", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    part = arguments.requests // 10
    with tempfile.TemporaryDirectory() as folder, Server(f"{folder}/kb.db") as server:
        run(server, 100, callers=4)
        rows = {
            "One caller": run(server, part),
            "One caller, JSON": run(server, part, binary=False),
            "Four callers": run(server, part, callers=4),
        }
        server.client.fit(*SAMPLES[0], budget=1)
        job = server.client.submit(*overconfident(100_000, 50), budget=200)
        server.worker_of(job)
        rows["One caller, while a job tunes 100,000 × 50"] = run(server, part)
        rows["Four callers, while it tunes"] = run(server, part, callers=4)
        assert server.client.cancel(job).status == "cancelled", "the job ended before the measurement did"
        memory = [resident_mb(server)]
        for _ in range(5):
            run(server, arguments.requests // 5, callers=4)
            memory.append(resident_mb(server))

    lines = [
        "# The service's speed\n",
        "`python -m benchmarks.service`. The callers run on the same cores as the server.\n",
        "| Recommendations at 1,000 × 10 | A second | Median, ms | 95th percentile, ms |",
        "|---|---|---|---|",
    ]
    lines += [
        f"| {name} | {rate:.0f} | {median:.1f} | {high:.1f} |" for name, (rate, median, high) in rows.items()
    ]
    lines += ["", "| Further requests | Server's resident memory, MB |", "|---|---|"]
    lines += [f"| {step * arguments.requests // 5:,} | {mb:.1f} |" for step, mb in enumerate(memory)]
    lines += ["", f"Each rate is over {part:,} requests. No request failed."]
    arguments.out.write_text("\n".join(lines) + "\n")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()

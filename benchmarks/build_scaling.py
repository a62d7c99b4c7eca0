"""What limits a build once computing does not: ``python -m benchmarks.build_scaling``.

A whole build runs on Ray into a durable PostgreSQL, with eight writers, but its jobs compute nothing. The
lock's figure is wall-clock time, found by sampling; the other stages' are processor time.
"""

import argparse
import os
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import psycopg
from sklearn.datasets import load_wine

from benchmarks._no_op_jobs import NoOpEvaluateJob, NoOpTrainJob
from smartcal_kb import Store
from smartcal_kb._database import _LOCKS, _NAMED_LOCKS
from smartcal_workers.build import Recipe, _plan, connect_ray, plan_build, run_build
from tests.support.namespaces import children, descendants
from tests.support.postgres import Postgres

RESULTS = Path(__file__).parent / "results" / "build_scaling.md"
WRITERS = 8
SAMPLE = f"""
    SELECT coalesce(wait_event_type || ': ' || wait_event, 'running') FROM pg_stat_activity
    WHERE application_name = 'smartcal writer' AND xact_start IS NOT NULL
    UNION ALL SELECT 'shared lock' FROM pg_locks
    WHERE locktype = 'advisory' AND classid = {_NAMED_LOCKS} AND mode = 'ExclusiveLock' AND granted
        AND objid <> {_LOCKS["builds"][0]}"""


class Sampler(threading.Thread):
    """Looks at what the writers' transactions are doing, and at who holds a lock that all of them share."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self.url, self.ended = url, threading.Event()
        self.states: Counter[str] = Counter()
        self.samples = self.most_writers = 0
        self.seconds = self.server_seconds = 0.0

    def run(self) -> None:
        with closing(psycopg.connect(self.url)) as connection:
            connection.autocommit = True
            cursor = connection.cursor()
            while not self.ended.wait(0.05):
                cursor.execute(SAMPLE)
                states = [state for (state,) in cursor]
                self.states.update(states)
                self.samples += 1
                self.most_writers = max(self.most_writers, len(states) - states.count("shared lock"))
            self.server_seconds = process_seconds(connection.get_backend_pid())[0]
        self.seconds = time.thread_time()


def process_seconds(pid: int) -> tuple[float, float]:
    """The processor time of a process, and that of its children that have ended."""
    try:
        ticks = [
            int(field) for field in Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
        ]
    except (FileNotFoundError, ProcessLookupError):  # it has just ended
        return 0, 0
    return sum(ticks[:2]) / os.sysconf("SC_CLK_TCK"), sum(ticks[2:]) / os.sysconf("SC_CLK_TCK")


def processor_seconds(server: Postgres) -> Counter[str]:
    """By role, so far."""
    postmaster = int((server.folder / "data" / "postmaster.pid").read_text().split()[0])
    used = Counter({"driver": time.process_time()})
    used["postgres"] = sum(sum(process_seconds(pid)) for pid in [postmaster, *children(postmaster)])
    workers = descendants(os.getpid(), "ray::")
    for pid in descendants(os.getpid(), ""):
        own, ended = process_seconds(pid)
        used["workers" if pid in workers else "ray"] += own
        used["workers"] += ended
    return used


def real_milliseconds(table: Path) -> float:
    """The processor time of a real evaluation on this table, with its share of the training."""
    recipe = Recipe(sources=[table])
    (plan,) = plan_build(recipe, table.with_suffix(".db"))
    for _ in range(2):  # the first round imports
        started = time.process_time()
        for job, _ in plan.train_jobs(recipe):
            job.run(plan.dataset, "node", False)
        seconds = time.process_time() - started
    return 1e3 * seconds / plan.n_missing


def measure(folder: Path, n_tables: int) -> list[str]:
    wine = load_wine(as_frame=True).frame
    for number in range(n_tables):
        wine.assign(alcohol=wine["alcohol"] + number).to_parquet(folder / f"t{number:04}.parquet")
    real = real_milliseconds(folder / "t0000.parquet")
    with (
        Postgres(durable=True) as server,
        connect_ray(cpus=WRITERS + 1),
        patch.multiple(_plan, TrainJob=NoOpTrainJob, EvaluateJob=NoOpEvaluateJob),
    ):
        run_build(Recipe(sources=[folder], limit=40), server.create_database(), writers=WRITERS)  # warms up
        url = server.create_database()
        Store(url).close()
        sampler, before, started = Sampler(url), processor_seconds(server), time.perf_counter()
        sampler.start()
        count = run_build(Recipe(sources=[folder]), url, writers=WRITERS).evaluations
        sampler.ended.set()
        sampler.join()
        wall = time.perf_counter() - started
        time.sleep(1)  # until the server has reaped the build's connections
        used = processor_seconds(server) - before
        used.subtract(driver=sampler.seconds, postgres=sampler.server_seconds)
        with Store(url) as store:
            assert store.query("SELECT COUNT(*) FROM evaluations").rows == [(count,)]
    used["lock"] = wall * sampler.states.pop("shared lock", 0) / sampler.samples
    used["serial"] = used["driver"] + used["lock"]
    each = {role: 1e3 * seconds / count for role, seconds in used.items()}
    stages = {
        "driver": "The driver's processor time, all threads",
        "lock": "Time under a lock that all writers share",
        "serial": "**The serial part: these two together**",
        "ray": "Ray's own servers",
        "workers": "Workers: Ray's overhead, reading tables and preparing rows",
        "postgres": "PostgreSQL, all processes",
    }
    total = sampler.states.total()
    return [
        f"{count:,} no-op evaluations on {n_tables} tables of {len(wine)} rows and 3 classes, with up to "
        f"{sampler.most_writers} writers seen in a transaction at once. A real evaluation on such a table "
        f"takes {real:.2f} ms, training included.",
        "",
        "| Stage | ms an evaluation | Cores of real work that keep one core of it busy |",
        "|---|---|---|",
        *(
            f"| {name} | {each[r]:.4f} | {f'{real / each[r]:.0f}' if each[r] else ''} |"
            for r, name in stages.items()
        ),
        "",
        "| What the writers' transactions were doing | Share of samples |",
        "|---|---|",
        *(f"| {state} | {n / total:.1%} |" for state, n in sampler.states.most_common(8)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=200)
    parser.add_argument("--out", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        lines = measure(Path(folder), arguments.tables)
    method = " ".join(__doc__.split("\n\n")[1].split())
    machine = f"{os.cpu_count()} cores, at a load average of {os.getloadavg()[0]:.0f}"
    command = f"`python -m benchmarks.build_scaling --tables {arguments.tables}`, on {machine}."
    arguments.out.write_text("\n".join(["# What limits a build", "", command, method, "", *lines]) + "\n")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()

"""Views on millions of evaluations, and an export's memory: ``python -m benchmarks.knowledge_base_scale``.

The shipped seed is loaded into PostgreSQL at its default settings, and all of its `results` exported by
`smartcal sql`. Its tasks are then copied under other seeds, in SQL, up to the wanted size. Each query's
rows are all fetched into Python. Processor time is the client's and the server's together.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import psycopg
import pyarrow.parquet as pq

from benchmarks.build_scaling import processor_seconds
from smartcal_kb import Store
from smartcal_kb._schema import evaluations, scores, standings, tasks
from tests.support.postgres import Postgres

RESULTS = Path(__file__).parent / "results" / "knowledge_base_scale.md"
QUERIES = (
    "SELECT * FROM leaderboard",
    "SELECT * FROM winners WHERE metric = 'log_loss'",
    "SELECT * FROM best_settings WHERE metric = 'log_loss'",
    "SELECT calibrator, AVG(value) FROM best_settings WHERE metric = 'log_loss' GROUP BY 1",
)
# The process's own peak: the figure from wait() would include this one's, from before the exec.
COMMAND = """
import atexit, pathlib, sys
from smartcal.cli import main
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]))
main()
"""


def exports(url: str, n_rows: int, folder: Path) -> Iterator[str]:
    yield from [f"| Exporting {n_rows:,} rows of `results` | Peak memory | File |", "|---|---|---|"]
    for path in (folder / "results.parquet", folder / "results.csv"):
        arguments = ["sql", "SELECT * FROM results", "--out", str(path), "--kb", url]
        peak = int(subprocess.check_output([sys.executable, "-c", COMMAND, *arguments])) * 1024
        if path.suffix == ".csv":
            with path.open("rb") as lines:
                assert sum(1 for _ in lines) == n_rows + 1
        else:
            assert pq.read_metadata(path).num_rows == n_rows
        yield f"| `--out {path.name}` | {peak / 1e6:.0f} MB | {path.stat().st_size / 1e6:,.0f} MB |"
        path.unlink()


def multiply(url: str, n_evaluations: int) -> None:
    with closing(psycopg.connect(url)) as connection:
        connection.autocommit = True
        cursor = connection.cursor()
        cursor.execute("SELECT (SELECT MAX(id) FROM tasks), COUNT(*) FROM evaluations WHERE status = 'ok'")
        last, have = cursor.fetchone()
        for table in (tasks, evaluations, scores, standings):
            key = table.c[0].name
            moved = {key: f"{key} + copy * {last}", "seed": "seed + copy * 1000"}
            values = ", ".join(moved.get(column.name, column.name) for column in table.c)
            for copy in range(1, -(-n_evaluations // have)):
                source = f"{table.name}, (SELECT {copy} AS copy) AS c WHERE {key} <= {last}"
                cursor.execute(f"INSERT INTO {table.name} SELECT {values} FROM {source}")
        cursor.execute("VACUUM ANALYZE")  # as autovacuum would have, while they were being written


def queries(server: Postgres, store: Store) -> Iterator[str]:
    size = store.status()["evaluations"]
    yield from [f"| On {size:,} evaluations | Rows | Wall clock | Processor time |", "|---|---|---|---|"]
    for query in QUERIES:
        before, started = processor_seconds(server), time.perf_counter()
        n_rows = sum(len(batch.rows) for batch in store.query_batches(query))
        wall, used = time.perf_counter() - started, processor_seconds(server) - before
        yield f"| `{query}` | {n_rows:,} | {wall:.1f} s | {used['driver'] + used['postgres']:.1f} s |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--evaluations", type=int, default=3_000_000)
    parser.add_argument("--out", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Postgres(durable=True) as server,
        Store(url := server.create_database()) as store,
    ):
        store.import_snapshot()
        lines = [*exports(url, store.query("SELECT COUNT(*) FROM results").rows[0][0], Path(folder)), ""]
        multiply(url, arguments.evaluations)
        lines += queries(server, store)
    machine = f"{os.cpu_count()} cores, at a load average of {os.getloadavg()[0]:.1f}"
    command = f"`python -m benchmarks.knowledge_base_scale`, on {machine}."
    method = " ".join(__doc__.split("\n\n")[1].split())
    arguments.out.write_text(
        "\n".join(["# The knowledge base at scale", "", command, method, "", *lines]) + "\n"
    )
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()

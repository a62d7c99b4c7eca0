"""How fast the knowledge base writes, answers and moves: ``python -m benchmarks.knowledge_base``.

The scores are simulated, with ten metrics on both splits for every evaluation. They are drawn
independently, so they compress worse than real ones.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from smartcal_kb import DatasetRecord, EvaluationRecord, Record, SettingKey, Store, TaskKey, TaskRecord
from tests.support.postgres import Postgres

METRICS = [
    *("log_loss", "brier", "ece", "confidence_ece", "mce"),
    *("accuracy", "coverage", "set_size", "cp_ece", "uniform_cp_ece"),
]
SCORES = [(split, metric) for split in ("cv", "test") for metric in METRICS]
SETTINGS = [
    SettingKey(name, 1, f'{{"penalty": {penalty}}}')
    for name in ["temperature", *(f"calibrator_{number}" for number in range(19))]
    for penalty in (0, 1, 10)
]
RESULTS = Path(__file__).parent / "results" / "knowledge_base.md"


def simulated_tasks(n_evaluations: int) -> Iterator[list[Record]]:
    generator = np.random.default_rng(0)
    for number in range(-(-n_evaluations // len(SETTINGS))):
        key = TaskKey(f"data_{number // 20}", f"{number // 20:016x}", f"model_{number % 20}", 0, "clean", 500)
        features = {f"feature_{i}": value for i, value in enumerate(generator.normal(size=50))}
        level = generator.lognormal(-2, 1, len(SCORES))
        values = level * generator.lognormal(0, 0.1, (len(SETTINGS), len(SCORES)))
        yield [
            DatasetRecord(key.dataset, key.content_hash),
            TaskRecord(key, 10, 500, features),
            *(
                EvaluationRecord(
                    key, setting, dict(zip(SCORES, row, strict=True)), seconds=row[0], node="node"
                )
                for setting, row in zip(SETTINGS, values.tolist(), strict=True)
            ),
        ]


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def measure(url: str, empty_url: str, n_evaluations: int, folder: Path) -> dict[str, str]:
    snapshot = folder / "snapshot.parquet"
    with Store(url) as store, Store(empty_url) as empty:
        writing = sum(seconds(lambda task=task: store.write(task)) for task in simulated_tasks(n_evaluations))
        figures = {"Write, one task a commit": f"{n_evaluations / writing:,.0f} evaluations/s"}
        actions = {
            "`SELECT * FROM winners`": lambda: store.query("SELECT * FROM winners"),
            "`SELECT * FROM leaderboard`": lambda: store.query("SELECT * FROM leaderboard"),
            "Mean test log loss by calibrator, from `results`": lambda: store.query(
                "SELECT calibrator, AVG(value) FROM results "
                "WHERE metric = 'log_loss' AND split = 'test' GROUP BY calibrator"
            ),
            "Read everything for training": store.training_tables,
            "Export a compact snapshot": lambda: store.export_snapshot(snapshot, compact=True),
            "Import it": lambda: empty.import_snapshot(snapshot),
        }
        figures |= {name: f"{seconds(action):.2f} s" for name, action in actions.items()}
        assert empty.status()["evaluations"] == store.status()["evaluations"] >= n_evaluations
    return figures | {"Its size": f"{snapshot.stat().st_size / 1e6:.1f} MB"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--evaluations", type=int, default=100_000)
    parser.add_argument("--out", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with Postgres(durable=True) as server:
            postgres = measure(
                server.create_database(), server.create_database(), arguments.evaluations, folder
            )
        sqlite = measure(str(folder / "a.db"), str(folder / "b.db"), arguments.evaluations, folder)
    lines = [
        "# The knowledge base's speed\n",
        "`python -m benchmarks.knowledge_base`, on simulated scores.\n",
    ]
    lines += [
        f"| {arguments.evaluations:,} evaluations of 20 values | PostgreSQL | SQLite |",
        "|---|---|---|",
    ]
    lines += [f"| {name} | {postgres[name]} | {sqlite[name]} |" for name in postgres]
    arguments.out.parent.mkdir(exist_ok=True)
    arguments.out.write_text("\n".join(lines) + "\n")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()

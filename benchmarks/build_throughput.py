"""A build's throughput against a bare process pool: ``python -m benchmarks.build_throughput --data DIR``.

Both sides do the same work on two cores, with their workers started and warm. The build also plans, goes
through Ray and writes to a durable PostgreSQL on the same two cores; the pool keeps nothing.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache
from itertools import product
from pathlib import Path

from smartcal.grid import TaskScores, grid_settings, score_grid, task_features
from smartcal_kb import Store
from smartcal_workers.build import Recipe, connect_ray, run_build
from smartcal_workers.classifiers import Trainer, default_classifiers
from smartcal_workers.sources import Dataset, Source, load_dataset, read_manifest
from tests.support.postgres import Postgres

RESULTS = Path(__file__).parent / "results" / "build_throughput.md"
MAX_ROWS = 5000


@lru_cache(maxsize=2)
def load(source: Source) -> Dataset:
    return load_dataset(source, max_rows=MAX_ROWS)


def train(source: Source, classifier: str) -> TaskScores:
    return Trainer(load(source)).predict(classifier)


def evaluate(scores: TaskScores) -> int:
    return sum(1 for _ in score_grid(scores, grid_settings()))


def train_and_evaluate(source: Source, classifier: str) -> int:
    scores = train(source, classifier)
    task_features(scores)
    return evaluate(scores)


def rate(count_evaluations: Callable[[], int]) -> tuple[int, float, float]:
    """Evaluations, their number a second, and this process's CPU seconds for each."""
    wall, cpu = time.perf_counter(), time.process_time()
    count = count_evaluations()
    return count, count / (time.perf_counter() - wall), (time.process_time() - cpu) / count


def measure(manifest: Path, sources: list[Source], repeats: int) -> list[str]:
    runs = list(zip(*product(sources, default_classifiers("tabular")), strict=True))
    recipe = Recipe(manifests=[manifest], only=[source.name for source in sources], max_rows=MAX_ROWS)
    figures = defaultdict(list)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        stored = list(pool.map(train, *runs))
        list(pool.map(evaluate, stored[:10]))
        for _ in range(repeats):
            figures["pool", "whole"].append(rate(lambda: sum(pool.map(train_and_evaluate, *runs))))
            figures["pool", "stored"].append(rate(lambda: sum(pool.map(evaluate, stored))))
    with Postgres(durable=True) as server, connect_ray(cpus=2):

        def build_on(url: str) -> tuple[int, float, float]:
            Store(url).close()  # makes the schema
            return rate(lambda: run_build(recipe, url).evaluations)

        for _ in range(repeats):
            url = server.create_database()
            run_build(recipe.model_copy(update={"calibrators": ("identity",)}), url)
            figures["build", "stored"].append(build_on(url))
            figures["build", "whole"].append(build_on(server.create_database()))
    assert figures["build", "whole"][0][0] == figures["pool", "whole"][0][0]
    lines = [
        f"| {len(sources)} tables, {len(stored)} tasks, median of {repeats} | Evaluations "
        "| Bare pool, a second | Build, a second | Build / pool | Driver's CPU for each |",
        "|---|---|---|---|---|---|",
    ]
    for case, title in {"whole": "Train and evaluate", "stored": "Evaluate stored predictions"}.items():
        (_, bare, _), (count, built, cpu) = (
            map(statistics.median, zip(*figures[side, case], strict=True)) for side in ("pool", "build")
        )
        ratios = [b[1] / p[1] for p, b in zip(figures["pool", case], figures["build", case], strict=True)]
        rates = f"{bare:.0f} | {built:.0f} | {built / bare:.1%} ({min(ratios):.1%} to {max(ratios):.1%})"
        lines.append(f"| {title} | {count:,.0f} | {rates} | {cpu * 1e3:.3f} ms |")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with the manifest tabular.csv")
    parser.add_argument("--datasets", type=int, default=8, help="how many, evenly spaced in the manifest")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--out", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    manifest = arguments.data / "tabular.csv"
    listed = read_manifest(manifest, role="knowledge")
    sources = [
        listed[(2 * i + 1) * len(listed) // (2 * arguments.datasets)] for i in range(arguments.datasets)
    ]
    lines = measure(manifest, sources, arguments.repeats)
    options = f"--data DIR --datasets {arguments.datasets} --repeats {arguments.repeats}"
    command = f"`python -m benchmarks.build_throughput {options}`, on {os.cpu_count()} cores."
    method = " ".join(__doc__.split("\n\n")[1].split())
    arguments.out.write_text(
        "\n".join(["# A build against a bare pool", "", command, method, "", *lines]) + "\n"
    )
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()

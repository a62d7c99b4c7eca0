"""The exports against the library on real tasks, and the time for one two-class row against release 0.1.0.

python -m benchmarks.exports --tasks DIR --data DIR --release PYTHON [--only agreement|speed]

``--release`` is a Python that has release 0.1.0. Finished tasks are kept in ``--cache``, so a run resumes.
"""

import argparse
import json
import runpy
import subprocess
import tempfile
import time
import warnings
from contextlib import closing
from itertools import chain
from pathlib import Path

import numpy as np

import smartcal
from benchmarks._real_data import RESULTS, add_arguments, deployed_tasks, stored_tasks

COMPARED_ROWS = 200
TIMED_ROWS, REPEATS = 40, 5
TITLES = {
    "onnx": "ONNX Runtime",
    "torch": "torch",
    "python": "`python -S`",
    "postgresql": "PostgreSQL",
    "sqlite": "SQLite",
    "duckdb": "DuckDB",
}


def all_tasks(given):
    """The deployed files, and the stored tasks less every ``given.skip``-th."""
    stored = enumerate(stored_tasks(given.tasks), start=1)
    kept = (task for number, task in stored if not given.skip or number % given.skip)
    return chain(deployed_tasks(given.data, "knowledge"), kept)


def resumed(path, tasks, measure):
    """``measure`` of each task, less those that the file holds already."""
    done = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    names = {record["name"] for record in done}
    for task in (task for task in tasks if task.name not in names):
        done.append({"name": task.name, "domain": task.domain, "classes": task.n_classes, **measure(task)})
        with path.open("a") as file:
            file.write(json.dumps(done[-1]) + "\n")
    return done


def agreement(given):
    import pandas as pd

    from tests.support.exports import Targets
    from tests.support.postgres import Postgres

    def measure(task):
        # Fitted rows lie on the knots and edges, where a rounding error would matter most.
        half = COMPARED_ROWS // 2
        rows, segments = np.vstack([task.test_scores[:half], task.scores[:half]]), None
        if task.segments is not None:
            segments = pd.DataFrame({"segment": np.append(task.test_segments[:half], task.segments[:half])})
        calibrator = smartcal.SmartCal(**task.reading).fit(task.scores, task.y, segments=task.segments)
        expected = calibrator.predict_proba(rows, segments)
        record = {"segments": segments is not None}
        for target in TITLES:
            try:
                found = targets.run(target, calibrator, rows, segments)["probabilities"]
            except smartcal.InputError as error:
                record[target] = {"refused": str(error)}
                continue
            size = 0 if target == "torch" else targets.last_file.stat().st_size
            record[target] = {"gap": float(np.abs(found - expected).max()), "bytes": size}
        return record

    with (
        Postgres() as server,
        tempfile.TemporaryDirectory() as folder,
        closing(Targets(folder, server.create_database())) as targets,
    ):
        return resumed(given.cache / "agreement.jsonl", all_tasks(given), measure)


def microseconds(function, rows):
    """Processor time for a call: the least of a few passes, after one that warms up."""
    passes = []
    for _ in range(REPEATS + 1):
        started = time.process_time()
        for row in rows:
            function(row)
        passes.append(time.process_time() - started)
    return 1e6 * min(passes[1:]) / len(rows)


def row_times(given):
    """The times of whichever release runs this."""

    def measure(task):
        calibrator = smartcal.SmartCal(**task.reading).fit(task.scores, task.y)
        rows = np.resize(task.test_scores, (TIMED_ROWS, 1, 2))
        times = {"library": microseconds(calibrator.predict_proba, list(rows))}
        if hasattr(calibrator, "export"):
            import onnxruntime

            calibrator.export(given.cache / "c.py")
            calibrator.export(given.cache / "c.onnx")
            times["python"] = microseconds(
                runpy.run_path(given.cache / "c.py")["predict_proba"], rows[:, 0].tolist()
            )
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1
            session = onnxruntime.InferenceSession(given.cache / "c.onnx", options, ["CPUExecutionProvider"])
            times["onnx"] = microseconds(lambda row: session.run(None, {"scores": row}), list(rows))
        return times

    tasks = (task for task in all_tasks(given) if task.n_classes == 2)
    return resumed(given.cache / f"speed-{smartcal.__version__}.jsonl", tasks, measure)


def speed(given):
    options = [f"--{name}={getattr(given, name)}" for name in ("tasks", "data", "cache", "skip")]
    command = [given.release, "-m", "benchmarks.exports", "--print-row-times", *options]
    before = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return {record["name"]: record["library"] for record in before}, row_times(given)


def counted(records):
    stored = sum(record["domain"] == "classical" for record in records)
    return f"{stored} `knowledge` tasks and {len(records) - stored} `knowledge` files of `deployed.csv`"


def agreement_table(records):
    classes = [record["classes"] for record in records]
    lines = [
        "# Exports against the library\n",
        f"The default `SmartCal` on {counted(records)}, with {min(classes)} to {max(classes)} classes; "
        f"{sum(record['segments'] for record in records)} are fitted with their segments. Each export is run "
        f"on up to {COMPARED_ROWS // 2} test rows and as many fitted rows. The target is 1e-6.\n",
        "| Run under | Largest difference | Over 1e-6 | Refused | Median KB, K = 2 | K > 2 | Largest KB |",
        "|---|---|---|---|---|---|---|",
    ]
    for target, title in TITLES.items():
        run = [record for record in records if "refused" not in record[target]]
        gaps, sizes = (np.array([record[target][key] for record in run]) for key in ("gap", "bytes"))
        two = np.array([record["classes"] == 2 for record in run])
        shown = [
            f"{size / 1e3:,.0f}" if size else ""
            for size in (np.median(sizes[two]), np.median(sizes[~two]), sizes.max())
        ]
        counts = f"{(~(gaps <= 1e-6)).sum()} | {len(records) - len(run)}"
        lines.append(f"| {title} | {gaps.max():.1e} | {counts} | {' | '.join(shown)} |")
    return lines


def speed_table(before, records):
    old = np.array([before[record["name"]] for record in records])
    lines = [
        "# One two-class row\n",
        f"Each release's default `SmartCal` on the two-class tasks: {counted(records)}. A time is the "
        f"processor time of one call on one thread, the least of {REPEATS} passes over {TIMED_ROWS} rows. "
        "The library and ONNX Runtime get a (1, 2) array, and the Python export a list. The targets are "
        "5 times faster in the library, and 15 times exported.\n",
        "| | Median µs | Times faster than 0.1.0: median | Tenth percentile | Least |",
        "|---|---|---|---|---|",
        f"| 0.1.0 `predict_proba` | {np.median(old):.1f} | | | |",
    ]
    titles = {"library": "`predict_proba`", "python": "Exported to Python", "onnx": "Exported to ONNX"}
    for key, title in titles.items():
        new = np.array([record[key] for record in records])
        ratios = " | ".join(f"{ratio:.1f}" for ratio in np.quantile(old / new, [0.5, 0.1, 0]))
        lines.append(f"| {title} | {np.median(new):.1f} | {ratios} |")
    return lines


def write(name, lines, options):
    command = f"python -m benchmarks.exports --tasks DIR --data DIR {options}"
    text = "\n".join([*lines, f"\n`{command}`\n"])
    (RESULTS / name).write_text(text, encoding="utf-8")
    print(text)


def main():
    parser = add_arguments(argparse.ArgumentParser(description=__doc__))
    parser.add_argument("--release", help="A Python with release 0.1.0; needed for the speed")
    parser.add_argument("--only", choices=["agreement", "speed"])
    parser.add_argument("--skip", type=int, default=0, metavar="N", help="Leave out every Nth stored task")
    parser.add_argument("--cache", type=Path, default=Path(__file__).parent / "cache" / "exports")
    parser.add_argument("--print-row-times", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if not (
        given.tasks and given.data and (given.release or given.only == "agreement" or given.print_row_times)
    ):
        parser.error("give --tasks, --data and, for the speed, --release")
    given.cache.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", smartcal.SmartCalWarning)
    if given.print_row_times:
        print(json.dumps(row_times(given)))
        return
    skip = f" --skip {given.skip}" if given.skip else ""
    if given.only != "speed":
        write("exports.md", agreement_table(agreement(given)), f"--only agreement{skip}")
    if given.only != "agreement":
        write("one_row.md", speed_table(*speed(given)), f"--only speed --release PYTHON{skip}")


if __name__ == "__main__":
    main()

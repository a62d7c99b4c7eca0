"""The exports against the library on real tasks, and the time for one two-class row.

python -m benchmarks.exports agreement|speed --tasks DIR --data DIR
"""

import argparse
import runpy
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
    return chain(deployed_tasks(given.data, "knowledge"), stored_tasks(given.tasks))


def measured(tasks, measure):
    return [{"domain": task.domain, "classes": task.n_classes, **measure(task)} for task in tasks]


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
        calibrator = smartcal.SmartCal(**task.reading, on_doubt="warn").fit(
            task.scores, task.y, segments=task.segments
        )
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
        return measured(all_tasks(given), measure)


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
    import onnxruntime

    def measure(task):
        calibrator = smartcal.SmartCal(**task.reading, on_doubt="warn").fit(task.scores, task.y)
        rows = np.resize(task.test_scores, (TIMED_ROWS, 1, 2))
        calibrator.export(python := Path(folder, "c.py"))
        calibrator.export(graph := Path(folder, "c.onnx"))
        session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        return {
            "library": microseconds(calibrator.predict_proba, list(rows)),
            "python": microseconds(runpy.run_path(python)["predict_proba"], rows[:, 0].tolist()),
            "onnx": microseconds(lambda row: session.run(None, {"scores": row}), list(rows)),
        }

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        return measured((task for task in all_tasks(given) if task.n_classes == 2), measure)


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


def speed_table(records):
    lines = [
        "# One two-class row\n",
        f"The default `SmartCal` on the two-class tasks: {counted(records)}. A time is the "
        f"processor time of one call on one thread, the least of {REPEATS} passes over {TIMED_ROWS} rows. "
        "The library and ONNX Runtime get a (1, 2) array, and the Python export a list.\n",
        "| | Median µs | 90th percentile | Slowest task |",
        "|---|---|---|---|",
    ]
    titles = {"library": "`predict_proba`", "python": "Exported to Python", "onnx": "Exported to ONNX"}
    for key, title in titles.items():
        times = np.quantile([record[key] for record in records], [0.5, 0.9, 1])
        lines.append(f"| {title} | {' | '.join(f'{each:.1f}' for each in times)} |")
    return lines


def main():
    parser = add_arguments(argparse.ArgumentParser(description=__doc__))
    parser.add_argument("part", choices=["agreement", "speed"])
    given = parser.parse_args()
    warnings.simplefilter("ignore", smartcal.SmartCalWarning)
    if given.part == "agreement":
        name, lines = "exports.md", agreement_table(agreement(given))
    else:
        name, lines = "one_row.md", speed_table(row_times(given))
    text = "\n".join([*lines, f"\n`python -m benchmarks.exports {given.part} --tasks DIR --data DIR`\n"])
    (RESULTS / name).write_text(text, encoding="utf-8")
    print(text)


if __name__ == "__main__":
    main()

"""The commands on large Parquet files, and the speed of reading wide Parquet and CSV.

python -m benchmarks.large_files rows [--rows 10000000 100000000]
python -m benchmarks.large_files reading
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.commands import SMARTCAL, measure

RESULTS = Path(__file__).parent / "results"

# Run apart, because a child's peak memory starts from its parent's.
WRITE_ROWS = """
import sys, numpy as np, pyarrow as pa, pyarrow.csv, pyarrow.parquet
from scipy.special import expit
n, name = int(sys.argv[1]), sys.argv[2]
rng, writer = np.random.default_rng(n), None
for start in range(0, n, 1_000_000):
    row = np.arange(start, min(start + 1_000_000, n))
    true, day = rng.normal(-1, 1.5, len(row)), pa.array((20_089 + row * 365 // n).astype("i4"), pa.date32())
    label = (rng.random(len(row)) < expit(true)).astype(int)
    table = pa.table({"id": row, "day": day, "score": expit(2 * true), "label": label})
    kind = pyarrow.csv.CSVWriter if name.endswith(".csv") else pyarrow.parquet.ParquetWriter
    (writer := writer or kind(name, table.schema)).write_table(table)
writer.close()
"""
WRITE_CLASSES = """
import sys, numpy as np, pyarrow as pa, pyarrow.parquet
from scipy.special import softmax
k, rng = int(sys.argv[1]), np.random.default_rng(0)
logits = rng.normal(0, 3, (k, 5_000))
label = (logits + rng.gumbel(size=logits.shape)).argmax(axis=0)
scores = {f"p{j}": column for j, column in enumerate(softmax(logits, axis=0).astype("f4"))}
pyarrow.parquet.write_table(pa.table({"label": label, **scores}), sys.argv[2], use_dictionary=False)
"""
BASELINE = "import smartcal.cli, smartcal.files, smartcal.report, pandas; pandas.read_parquet('rows.parquet')"
READ = """
import sys, time, pathlib, smartcal.files as files
seconds = []
for _ in range(int(sys.argv[2])):
    start = time.process_time()
    files.read_rows(pathlib.Path(sys.argv[1]), files.FileOptions())
    seconds.append(time.process_time() - start)
print(min(seconds))
"""
COMMANDS = (
    "fit rows.parquet --out c.json",
    "check rows.parquet",
    "report small.json rows.parquet --time day",
)


def run(program: str, *arguments: object, folder: str) -> str:
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def on_many_rows(sizes: list[int], folder: str) -> list[str]:
    lines = [
        "# The commands on many rows",
        "",
        "`python -m benchmarks.large_files rows`. The Parquet file holds an id, one of 365 days, a score and "
        "a label. The baseline imports SmartCal and calls `pandas.read_parquet`.",
        "",
        "| Rows | Command | Processor seconds | Over the baseline | Peak memory, MB |",
        "|---|---|---|---|---|",
    ]
    run(WRITE_ROWS, 20_000, "small.parquet", folder=folder)
    measure([SMARTCAL, "fit", "small.parquet", "--out", "small.json"], folder)
    for n_rows in sizes:
        run(WRITE_ROWS, n_rows, "rows.parquet", folder=folder)
        baseline = None
        if n_rows == min(sizes):
            _, baseline, memory = measure([sys.executable, "-c", BASELINE], folder)
            lines.append(f"| {n_rows:,} | The baseline | {baseline:.1f} | 1.0 | {memory:.0f} |")
        for command in COMMANDS:
            _, busy, memory = measure([SMARTCAL, *command.split()], folder)
            ratio = f"{busy / baseline:.1f}" if baseline else ""
            lines.append(f"| {n_rows:,} | `smartcal {command}` | {busy:.1f} | {ratio} | {memory:.0f} |")
            print(lines[-1], flush=True)
    return lines


def reading(folder: str) -> list[str]:
    lines = [
        "# The speed of reading",
        "",
        "`python -m benchmarks.large_files reading`: processor seconds from a file to checked rows.",
        "",
        "| Parquet of 5,000 rows | Seconds | Over 1,000 classes |",
        "|---|---|---|",
    ]
    seconds = []
    for n_classes in (1_000, 10_000):
        run(WRITE_CLASSES, n_classes, "wide.parquet", folder=folder)
        seconds.append(float(run(READ, "wide.parquet", 1, folder=folder)))
        lines.append(f"| {n_classes:,} classes | {seconds[-1]:.1f} | {seconds[-1] / seconds[0]:.1f} |")
    lines += [
        "",
        "| CSV of two classes, best of three | Seconds |",
        "|---|---|",
    ]
    for n_rows in (10_000, 100_000, 1_000_000):
        run(WRITE_ROWS, n_rows, "rows.csv", folder=folder)
        lines.append(f"| {n_rows:,} rows | {float(run(READ, 'rows.csv', 3, folder=folder)):.3f} |")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["rows", "reading"])
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000_000, 100_000_000])
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.part == "rows":
            lines, name = on_many_rows(arguments.rows, folder), "many_rows.md"
        else:
            lines, name = reading(folder), "reading_speed.md"
    (arguments.out or RESULTS / name).write_text(text := "\n".join(lines) + "\n", encoding="utf-8")
    print(text)


if __name__ == "__main__":
    main()

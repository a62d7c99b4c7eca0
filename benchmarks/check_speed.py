"""Time and peak memory of ``smartcal check`` on a million rows, each run in a process of its own.

python -m benchmarks.check_speed [--rows 1000000]
"""

import argparse
import os
import subprocess
import sys
import tempfile

from benchmarks._real_data import RESULTS
from benchmarks.commands import SMARTCAL, measure

# Run apart, because a child's peak memory starts from its parent's.
WRITE_FILES = """
import sys, numpy as np, pyarrow as pa, pyarrow.csv
from scipy.special import expit, softmax
rng, n = np.random.default_rng(0), int(sys.argv[1])
logit = rng.normal(-1, 1.5, n)
columns = {"score": expit(1.3 * logit), "label": (rng.random(n) < expit(logit)).astype(int)}
more = {"region": rng.choice(list("abcdefgh"), n), "user": rng.integers(n // 5, size=n), "w": rng.random(n)}
pyarrow.csv.write_csv(pa.table(columns | more), "two.csv")
logits = rng.normal(0, 2, (n, 10))
scores = {f"p_{k}": column for k, column in enumerate(softmax(1.3 * logits, axis=1).T.round(6))}
label = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
pyarrow.csv.write_csv(pa.table(scores | {"label": label}), "ten.csv")
"""
COMMANDS = (
    "check two.csv",
    "check two.csv --by region --group user --weight w --report check.html",
    "check ten.csv",
)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    lines = [
        "# Time and memory of `smartcal check`\n",
        f"`python -m benchmarks.check_speed` on {os.cpu_count()} cores, with {rows:,} rows in each file.",
        "`two.csv` has two classes and 8 regions; `ten.csv` has ten classes.\n",
        "| Command | Seconds | Processor seconds | Peak memory, MB |",
        "|---|---|---|---|",
    ]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-c", WRITE_FILES, str(rows)], cwd=folder, check=True)
        for command in COMMANDS:
            seconds, busy, memory = measure([SMARTCAL, *command.split()], folder)
            lines.append(f"| `smartcal {command}` | {seconds:.1f} | {busy:.1f} | {memory:.0f} |")
            print(lines[-1], flush=True)
    load = os.getloadavg()[1]
    lines.append(
        f"\nThe load average was {load:.1f}. Above the number of cores, go by the processor seconds.\n"
    )
    (RESULTS / "check_speed.md").write_text("\n".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()

"""How closely `estimate_gain` keeps to a time limit on large input.

python -m benchmarks.gain_time
"""

import os
import time

import numpy as np

import smartcal
from benchmarks._real_data import RESULTS
from smartcal.report import estimate_gain


def main():
    lines = [
        "# The gain under a time limit",
        "",
        f"`estimate_gain(SmartCal(time_limit=...), ...)` on simulated logits, on {os.cpu_count()} cores. The",
        "target is that a limit of 5 seconds or more is overrun by at most half.",
        "",
        "| Scores | Limit | Seconds | Notes |",
        "|---|---|---|---|",
    ]
    for shape in ((5_000_000, 2), (50_000, 100)):
        rng = np.random.default_rng(0)
        logits = 3 * rng.normal(size=shape)
        y = (logits / 1.5 + rng.gumbel(size=shape)).argmax(axis=1)
        for limit in (5, 20):
            start = time.perf_counter()
            gain = estimate_gain(smartcal.SmartCal(input_kind="logits", time_limit=limit), logits, y)
            seconds = time.perf_counter() - start
            lines.append(f"| {shape[0]:,} x {shape[1]} | {limit} | {seconds:.1f} | {' '.join(gain.notes)} |")
    lines += ["", "Command: `python -m benchmarks.gain_time`"]
    (RESULTS / "gain_time.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()

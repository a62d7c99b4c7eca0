"""Time and memory of a fit with many segments, and of one with many labels, each in a fresh process.

python -m benchmarks.populations_scale
"""

import multiprocessing
import os
import platform
import resource
import time

import numpy as np
from scipy.special import expit

from benchmarks._real_data import RESULTS
from smartcal import MultiLabelSmartCal, SmartCal


def segments(rng):
    level, logit = rng.integers(1000, size=1_000_000), rng.normal(-1, 1.5, 1_000_000)
    truth = expit(logit * rng.normal(0.7, 0.1, 1000)[level] + rng.normal(0, 0.4, 1000)[level])
    names = np.array([f"shop {number}" for number in range(1000)], dtype=object)[level]
    return SmartCal(), expit(logit), truth, {"segments": names}


def labels(rng):
    logit = rng.normal(rng.uniform(-7, -1, 1000), 1.5, (20_000, 1000))
    truth = expit(logit * rng.normal(0.8, 0.1, 1000) + rng.normal(-1, 0.4, 1000))
    return MultiLabelSmartCal(), expit(logit), truth, {}


def measure(make):
    rng = np.random.default_rng(0)
    estimator, scores, truth, columns = make(rng)
    y = rng.random(truth.shape) < truth
    started, used = time.perf_counter(), time.process_time()
    estimator.fit(scores, y, **columns)
    fitted, used = time.perf_counter(), time.process_time() - used
    proba = estimator.predict_proba(scores, **columns)
    applied = time.perf_counter()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    errors = (
        np.abs(p - truth).mean() for p in (scores, proba if proba.shape == truth.shape else proba[:, 1])
    )
    figures = f"{fitted - started:.1f} | {used:.1f} | {applied - fitted:.1f} | {peak:.2f}"
    return f"{figures} | {' to '.join(f'{error:.4f}' for error in errors)}"


if __name__ == "__main__":
    lines = [
        "# Populations at scale",
        "",
        f"`python -m benchmarks.populations_scale`, on {os.cpu_count()} {platform.machine()} cores at "
        f"a load of {os.getloadavg()[0]:.1f}. The scores are simulated.",
        "Memory is the whole process's peak, with the input.",
        "",
        "| Case | Fit, s | Fit, processor s | Apply, s | Memory, GB | Mean error, raw to fitted |",
        "|---|---|---|---|---|---|",
    ]
    for name, case in (("1,000,000 rows, 1,000 segments", segments), ("20,000 rows × 1,000 labels", labels)):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            lines.append(f"| {name} | {pool.apply(measure, (case,))} |")
    (RESULTS / "populations_scale.md").write_text("\n".join(lines) + "\n")
    print("\n".join(lines))

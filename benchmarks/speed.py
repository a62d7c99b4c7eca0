"""Fit times against the peers, and at scale: python -m benchmarks.speed --help."""

import multiprocessing
import os
import re
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import smartcal
from benchmarks import _fits, _real_data
from benchmarks.large_inputs import planted
from smartcal import SmartCal
from smartcal_workers.evaluation import markdown_table

SIZES = ((100_000, 2), (1_000_000, 2), (2_500, 1_000), (25_000, 1_000))
AT_SCALE = "The scores are off by a temperature of 2 and by class offsets. Peak memory includes the imports."


def ours(scores, y):
    return SmartCal(classes=range(scores.shape[1])).fit(scores, y)


def timed(function, *arguments):
    """The result, and the processor seconds that it took."""
    started = time.process_time()
    return function(*arguments), time.process_time() - started


def fit_times(arguments):
    names = (_fits.DEFAULT, "learned", *(name for name in _fits.PEERS if name != _fits.RAW))
    found = {name: _fits.results(name, arguments, "timed") for name in names}
    finished = np.all([table["loss"].notna() for table in found.values()], axis=0)
    times = {name: table["seconds"].to_numpy()[finished] for name, table in found.items()}
    binary = found[_fits.DEFAULT]["classes"].to_numpy()[finished] == 2
    rows = [
        [
            name,
            *(f"{np.median(part) * 1e3:.1f}" for part in (own, own[binary], own[~binary])),
            f"{np.median(times[_fits.DEFAULT]) / np.median(own):.2f}×",
            f"{np.median(times[_fits.DEFAULT] / own):.2f}×",
        ]
        for name, own in times.items()
    ]
    header = ["Method", "Median ms", f"Two classes ({binary.sum()})", f"More ({(~binary).sum()})"]
    return markdown_table([*header, "SmartCal's median over it", "Median of the ratios"], rows)


def recommendation():
    scores, y, _ = planted(2_000, 10, 0)
    seconds = [timed(smartcal.recommend, scores, y)[1] for _ in range(51)][1:]
    return f"`recommend` at 2,000 × 10, once loaded: a median of {np.median(seconds) * 1e3:.1f} ms."


def fit_in_fresh_process(folder):
    warnings.simplefilter("ignore")
    scores, y = np.load(folder / "scores.npy"), np.load(folder / "y.npy")
    ours(*planted(200, 2, 0)[:2])
    started = time.perf_counter()
    fitted, cpu = timed(ours, scores, y)
    wall = time.perf_counter() - started
    peak = int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    return fitted, wall, cpu, peak


def at_scale():
    # The fresh processes get both cores, whatever this one has.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.pop(name, None)
    rows = []
    for n, k in SIZES:
        with tempfile.TemporaryDirectory() as name:
            for file, array in zip(("scores.npy", "y.npy"), planted(n, k, 0), strict=False):
                np.save(Path(name) / file, array)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                fitted, wall, cpu, peak = pool.submit(fit_in_fresh_process, Path(name)).result()
        scores, _, truth = planted(min(n, 10_000_000 // k), k, 1)
        before, after = (
            (truth * np.log(truth / q)).sum(axis=1).mean() for q in (scores, fitted.predict_proba(scores))
        )
        limit = 8 * 8 * n * k + 500e6
        rows.append(
            [
                f"{n:,} × {k:,}",
                f"{wall:.1f}",
                f"{cpu:.1f}",
                f"{1 - after / before:.2%}",
                f"{peak / 1e6:,.0f}",
                f"{limit / 1e6:,.0f}",
            ]
        )
    return markdown_table(
        [
            "Rows × classes",
            "Seconds",
            "Processor seconds",
            "Excess loss removed",
            "Peak MB",
            "8 × input + 500 MB",
        ],
        rows,
    )


def main():
    import torch

    arguments = _fits.parser(__doc__).parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with threadpool_limits(1):
        sections = [
            "# Speed\n\n[Method](../../docs/benchmarks.md).",
            "## One fit, one thread",
            fit_times(arguments),
            recommendation(),
        ]
    text = "\n\n".join([*sections, "## `SmartCal().fit` at scale, two cores", AT_SCALE, at_scale()]) + "\n"
    (_real_data.RESULTS / "speed.md").write_text(text)
    print(text)


if __name__ == "__main__":
    main()

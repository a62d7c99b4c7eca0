"""Fit times against the peers, and at scale: python -m benchmarks.speed --kb URL [--authors PYTHON]."""

import multiprocessing
import re
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from scipy.special import softmax
from threadpoolctl import threadpool_limits

import smartcal
from benchmarks import tasks as shared
from smartcal import SmartCal, make_calibrator, metrics
from smartcal_workers.evaluation import markdown_table

N_TIMED_TASKS = 300
SIZES = ((100_000, 2), (1_000_000, 2), (2_500, 1_000), (25_000, 1_000))


def planted(n, k, seed):
    """Scores off by a temperature of 2 and by class offsets; their labels; the truth."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 1.5 if k == 2 else 3.0, (n, k))
    truth = softmax(logits, axis=1)
    y = (rng.random((n, 1)) > truth.cumsum(axis=1)[:, :-1]).sum(axis=1)
    return softmax(2 * (logits + np.linspace(-0.4, 0.4, k)), axis=1), y, truth


def ours(scores, y):
    return SmartCal(classes=range(scores.shape[1])).fit(scores, y)


def fit_times(tasks, authors):
    methods = {
        "SmartCal": ours,
        **{f"probmetrics {name}": shared.probmetrics(name) for name in ("logistic", "ts-mix")},
        **{
            f"scikit-learn {name}": shared.scikit_learn(name)
            for name in ("sigmoid", "isotonic", "temperature")
        },
    }

    def seconds(fit, task):
        return shared.timed(
            fit, task.scores.calibration_scores.astype(float), task.scores.calibration_labels
        )[1]

    def has_every_class(task):
        return len(set(task.scores.calibration_labels)) == task.scores.calibration_scores.shape[1]

    sample = shared.spread_out([task for task in tasks if has_every_class(task)], N_TIMED_TASKS)
    times = {name: np.array([seconds(fit, task) for task in sample]) for name, fit in methods.items()}
    binary = np.array([task.scores.test_scores.shape[1] == 2 for task in sample])
    rows = [
        [
            name,
            *(f"{np.median(part) * 1e3:.1f}" for part in (own, own[binary], own[~binary])),
            f"{np.median(times['SmartCal']) / np.median(own):.1f}×",
            f"{np.median(times['SmartCal'] / own):.1f}×",
        ]
        for name, own in times.items()
    ]
    header = ["Method", "Median ms", f"Two classes ({binary.sum()})", f"More ({(~binary).sum()})"]
    text = markdown_table([*header, "SmartCal's median over it", "Median of the ratios"], rows)
    if authors:
        few = shared.spread_out(tasks, shared.N_AUTHORS_TASKS)
        theirs = np.median([shared.run_authors(authors, task)[1] for task in few])
        mine = np.median([seconds(ours, task) for task in few])
        text += (
            f"\n\nOn {len(few)} tasks the authors' package takes a median of {theirs:.1f} s and SmartCal "
            f"{mine * 1e3:.0f} ms: {theirs / mine:.0f}× faster."
        )
    return text


def solvers():
    scores, y, _ = planted(5_000, 100, 0)
    pairs = {"temperature": "temp-scaling", "structured_vector": "svs", "structured_matrix": "sms"}
    rows = []
    for name, theirs in pairs.items():
        cells = []
        for fit in (make_calibrator(name).fit, shared.probmetrics(theirs)):
            fitted, seconds = min((shared.timed(fit, scores, y) for _ in range(9)), key=lambda run: run[1])
            cells.append((seconds, metrics.log_loss(y, fitted.predict_proba(scores))))
        (mine, my_loss), (rival, rival_loss) = cells
        rows.append(
            [
                name,
                f"{mine * 1e3:.0f}",
                f"{rival * 1e3:.0f}",
                f"{rival / mine:.1f}×",
                f"{my_loss:.5f}",
                f"{rival_loss:.5f}",
            ]
        )
    return markdown_table(
        ["Calibrator", "Ours, ms", "probmetrics, ms", "Faster by", "Our training loss", "Theirs"], rows
    )


def recommendation():
    scores, y, _ = planted(2_000, 10, 0)
    seconds = [shared.timed(smartcal.recommend, scores, y)[1] for _ in range(51)][1:]
    return f"`recommend` at 2,000 × 10, once loaded: a median of {np.median(seconds) * 1e3:.1f} ms."


def fit_in_fresh_process(folder):
    warnings.simplefilter("ignore")
    scores, y = np.load(folder / "scores.npy"), np.load(folder / "y.npy")
    ours(*planted(200, 2, 0)[:2])
    started = time.perf_counter()
    fitted, cpu = shared.timed(ours, scores, y)
    wall = time.perf_counter() - started
    peak = int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    return fitted, wall, cpu, peak


def at_scale():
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

    arguments = shared.parser(__doc__).parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with threadpool_limits(1):
        sections = [
            "# Speed\n\n[Method](../../docs/benchmarks.md).",
            "## One fit, one thread",
            fit_times(shared.read_tasks(arguments.kb, "knowledge"), arguments.authors),
            recommendation(),
            "## Solvers at 5,000 × 100, one thread, best of nine",
            solvers(),
        ]
    text = "\n\n".join([*sections, "## `SmartCal().fit` at scale, two cores", at_scale()]) + "\n"
    (shared.HERE / "results" / "speed.md").write_text(text)
    print(text)


if __name__ == "__main__":
    main()

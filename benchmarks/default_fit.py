"""The default fit's time beside the peer's: python -m benchmarks.default_fit --tasks DIR --data DIR."""

import argparse
import time
import warnings

import numpy as np
from scipy.special import expit, softmax
from threadpoolctl import threadpool_limits

import smartcal
from benchmarks import _real_data
from benchmarks._real_data import RealTask
from smartcal_workers.evaluation import markdown_table

SIZES = {2_000: 4.0, 100_000: 1.0, 1_000_000: 0.33}
LABEL_SHAPES = ((2_000, 20), (50_000, 20), (5_000, 300))
# Each shape is the scores' distribution of logits, what is done to the scores, and the true log-odds.
SHAPES = {
    "overconfident": ((0.0, 4.0), lambda p: p, lambda z: z / 2 - 0.8),
    "bent": ((0.0, 2.0), lambda p: p, lambda z: z / 2 + np.tanh(4 * z) / 2),
    "one event in 2,000": ((-7.0, 1.5), lambda p: p, lambda z: z - 1.7),
    "two decimals": ((-2.0, 2.5), lambda p: p.round(2), lambda z: z / 1.5),
}


def seconds(function, *arguments, repeats=1):
    """The median processor time."""
    times = []
    for _ in range(repeats):
        started = time.process_time()
        function(*arguments)
        times.append(time.process_time() - started)
    return float(np.median(times))


def ours(task):
    return smartcal.SmartCal(**task.reading, on_doubt="warn").fit(task.scores, task.y)


def peer(task):
    from probmetrics.calibrators import get_calibrator

    scores = softmax(task.scores, axis=1) if task.input_kind == "logits" else task.scores
    return get_calibrator("logistic").fit(scores, task.y)


def simulated(shape, n_rows, seed, n_test=1):
    (mean, spread), shown, log_odds = SHAPES[shape]
    rng = np.random.default_rng([seed, 24])
    z = rng.normal(mean, spread, n_rows + n_test)
    second, y = shown(expit(z)), (rng.random(len(z)) < expit(log_odds(z))).astype(np.intp)
    scores = np.column_stack([1 - second, second])
    parts = scores[:n_rows], y[:n_rows], scores[n_rows:], y[n_rows:]
    return RealTask(f"{shape} {seed}", shape, "simulated", "probabilities", *parts)


def real_tasks(arguments):
    files = _real_data.deployed_tasks(arguments.data, "knowledge")
    return [*_real_data.stored_tasks(arguments.tasks), *(task for task in files if task.n_classes <= 100)]


def many_labels(n_rows, n_labels):
    rng = np.random.default_rng(0)
    z = rng.normal(-3, 1.5, (n_rows, n_labels))
    scores, marked = expit(1.5 * z + 1), (rng.random(z.shape) < expit(z)).astype(int)
    return seconds(smartcal.MultiLabelSmartCal().fit, scores, marked, repeats=3)


def time_rows(tasks):
    groups = {
        "Two classes": [task for task in tasks if task.n_classes == 2],
        "More classes": [task for task in tasks if task.n_classes > 2],
    }
    ours(simulated("bent", 300, 0))
    rows = []
    for n_rows, target in SIZES.items():
        cells = []
        for shape in SHAPES:
            tasks = [simulated(shape, n_rows, seed) for seed in range(9 if n_rows < 10_000 else 3)]
            peer(tasks[0].with_rows(20_000))
            cells.append(np.median([seconds(ours, task) / seconds(peer, task) for task in tasks]))
        rows.append([f"{n_rows:,}", *(f"{cell:.2f}" for cell in cells), target])
    real = []
    for name, target in (("Two classes", ""), ("More classes", 2.0)):
        tasks = groups[name]
        peer(tasks[0])
        own, theirs = np.array([(seconds(ours, task), seconds(peer, task)) for task in tasks]).T
        sizes = f"{np.median([len(task.y) for task in tasks]):,.0f}"
        times = (f"{1e3 * np.median(each):.1f}" for each in (own, theirs))
        real.append([name, len(tasks), sizes, *times, f"{np.median(own / theirs):.2f}", target])
    tasks = [task.with_rows(2_000) for task in groups["Two classes"] if len(task.y) >= 2_000]
    own, theirs = np.array([(seconds(ours, task), seconds(peer, task)) for task in tasks]).T
    times = (f"{1e3 * np.median(each):.1f}" for each in (own, theirs))
    real.append(
        ["Two classes, cut to 2,000", len(tasks), "2,000", *times, f"{np.median(own / theirs):.2f}", 4.0]
    )
    return rows, real


def report(tasks):
    by_size, real = time_rows(tasks)
    labels = [[f"{n:,} × {k}", f"{1e3 * many_labels(n, k):.0f}"] for n, k in LABEL_SHAPES]
    header = ["Tasks", "How many", "Median rows", "Ours, ms", "The peer, ms", "Median ratio", "Target"]
    sections = [
        "# The default fit",
        "`python -m benchmarks.default_fit`: processor time on one thread, input checks included. The real "
        "tasks have the role `knowledge`.",
        "## Time over one probmetrics `logistic` fit",
        "Two simulated classes, the median over draws:",
        markdown_table(["Rows", *(shape.capitalize() for shape in SHAPES), "Target"], by_size),
        markdown_table(header, real),
        "## Many labels",
        markdown_table(["Rows × labels", "`MultiLabelSmartCal`, ms"], labels),
    ]
    return "\n\n".join(sections) + "\n"


def main():
    parser = _real_data.add_arguments(argparse.ArgumentParser(description=__doc__))
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        text = report(real_tasks(parser.parse_args()))
    (_real_data.RESULTS / "default_fit.md").write_text(text)
    print(text)


if __name__ == "__main__":
    main()

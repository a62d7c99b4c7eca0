"""What ``time=`` gains on the next period: python -m benchmarks.following_time --help."""

import argparse
import csv
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from benchmarks._real_data import RESULTS
from smartcal import SmartCal
from smartcal.errors import SmartCalWarning
from smartcal.report import estimate_gain
from smartcal_workers.evaluation import markdown_table

PERIODS = 12
# The shift and the log of the slope of the true logits, at times in periods. The fit ends at PERIODS.
DRIFTS = {
    "None": lambda t, rng: (0 * t, 0),
    "Slow trend (0.5 in all)": lambda t, rng: (0.5 * t / PERIODS, 0),
    "Fast trend (2 in all)": lambda t, rng: (2 * t / PERIODS, 0),
    "Step of 0.4, 3 periods ago": lambda t, rng: (0.4 * (t >= PERIODS - 3), 0),
    "Step of 1.5, 9 periods ago": lambda t, rng: (1.5 * (t >= PERIODS - 9), 0),
    "Step of 1.5, 6 periods ago": lambda t, rng: (1.5 * (t >= PERIODS - 6), 0),
    "Step of 1.5, 1 period ago": lambda t, rng: (1.5 * (t >= PERIODS - 1), 0),
    "Slope falls to a third, 3 periods ago": lambda t, rng: (0, -1.1 * (t >= PERIODS - 3)),
    "Random walk (0.3 a period)": lambda t, rng: (
        np.cumsum(rng.normal(0, 0.3, PERIODS + 1))[t.astype(int)],
        0,
    ),
    "Independent offsets (0.4)": lambda t, rng: (rng.normal(0, 0.4, PERIODS + 1)[t.astype(int)], 0),
}
TEST_ROWS = 5000
# Drift is large where the last period alone has at most this share of the loss of all rows.
LARGE = 0.93


def planted(drift, rows, n_classes, seed):
    """Overconfident scores in order of time, and the next period's with their true probabilities."""
    rng, n = np.random.default_rng([seed, rows, n_classes]), rows * PERIODS
    time = np.r_[np.sort(rng.uniform(0, PERIODS, n)), rng.uniform(PERIODS, PERIODS + 1, TEST_ROWS)]
    shift, log_slope = (np.broadcast_to(each, time.shape)[:, None] for each in DRIFTS[drift](time, rng))
    if n_classes == 2:
        logits = np.outer(rng.normal(-1, 1.5, len(time)), [0, 1])
    else:
        logits = rng.normal(0, 1.5, (len(time), n_classes))
    truth = softmax(np.exp(log_slope) * logits + shift * (np.arange(n_classes) % 2), axis=1)
    y, scores = (np.log(truth) + rng.gumbel(size=truth.shape)).argmax(axis=1), softmax(2 * logits, axis=1)
    return scores[:n], y[:n], time[:n], time[:n] >= PERIODS - 1, scores[n:], truth[n:]


def real(data, role):
    """Each task's name and cases. A series is cut into periods, and each of the last four is predicted."""

    def read(entry):
        with np.load(data / entry["file"]) as arrays:
            scores = arrays["probs"].astype(float).reshape(len(arrays["labels"]), -1)
            scores = np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores
            return (
                scores / scores.sum(axis=1, keepdims=True),
                arrays["labels"].astype(int),
                arrays.get("time"),
            )

    def entries(manifest, column, value):
        with (data / manifest).open(encoding="utf-8", newline="") as lines:
            return [e for e in csv.DictReader(lines) if e["role"] == role and e[column] == value]

    def case(scores, y, time, last, end, test):
        past = np.arange(end)
        return scores[past], y[past], time[past], past >= last, scores[test], np.eye(scores.shape[1])[y[test]]

    for entry in entries("extra.csv", "use", "time"):
        scores, y, time = read(entry)
        order, cuts = np.argsort(time, kind="stable"), np.linspace(0, len(y), PERIODS + 1).astype(int)
        ends = zip(cuts[-6:], cuts[-5:], cuts[-4:], strict=False)
        yield (
            entry["name"],
            [case(scores[order], y[order], time[order], a, b, slice(b, c)) for a, b, c in ends],
        )
    pairs = entries("deployed.csv", "domain", "shift")
    for before, after in zip(pairs[::2], pairs[1::2], strict=True):
        (scores, y, _), (later_scores, later_y, _) = read(before), read(after)
        # Only some files are in order of time. The others' order may be by label.
        in_order = "in order" in after["origin"]
        order = np.arange(len(later_y)) if in_order else np.random.default_rng(0).permutation(len(later_y))
        n, quarter = len(y), len(later_y) // 4
        scores, y = np.vstack([scores, later_scores[order]]), np.r_[y, later_y[order]]
        time = np.arange(len(y)) if in_order else 1 * (np.arange(len(y)) >= n)
        ends = [n + k * quarter for k in (1, 2, 3)]
        yield (
            after["name"],
            [
                case(scores, y, time, end - quarter if in_order else n, end, slice(end, end + quarter))
                for end in ends
            ],
        )


def measured(scores, y, time, last, test_scores, truth):
    def fit(rows=slice(None), **more):
        return SmartCal(classes=range(scores.shape[1]), on_doubt="warn").fit(scores[rows], y[rows], **more)

    fits = {"all": fit(), "last": fit(last), "time": fit(time=time)}
    loss = {name: -(truth * np.log(each.predict_proba(test_scores))).sum() for name, each in fits.items()}
    forgot = fits["time"].calibration_.record.about["half_life"] is not None
    return {"last": loss["last"] / loss["all"], "time": loss["time"] / loss["all"], "forgot": forgot}


def summarised(cases):
    found = pd.DataFrame([measured(*case) for case in cases])
    last, time = np.exp(np.log(found[["last", "time"]]).mean())
    counts = {"above": (found["time"] > 1.01).sum(), "forgot": found["forgot"].sum(), "runs": len(found)}
    return {"last": last, "time": time, "over": time / min(last, 1), "worst": found["time"].max(), **counts}


def table(found, first):
    header = [
        first,
        "The last period",
        "`time=`",
        "Over the better",
        "Worst run",
        "Runs above 1.01",
        "Runs that forgot",
    ]
    rows = [
        [name, *(f"{row[key]:.3f}" for key in ("last", "time", "over", "worst")),
         *(f"{row[key]:.0f} of {row['runs']:.0f}" for key in ("above", "forgot"))]
        for name, row in found.iterrows()
    ]  # fmt: skip
    large = found[found["last"] <= LARGE]
    return markdown_table(header, rows) + (
        f"\n\nOver the better of the two, `time=` has {np.exp(np.log(found['over']).mean()):.4f} on average. "
        f"Its highest mean over all rows is {found['time'].max():.3f}"
        + (f", and {large['time'].max():.3f} where the drift is large." if len(large) else ".")
    )


def false_helps(runs):
    """Calibrated scores with an independent offset in each of six months, which no calibrator can learn."""
    counts = {"Random folds": 0, "`time=`": 0}
    for seed in range(runs):
        rng, month = np.random.default_rng(seed), np.repeat(np.arange(6), 500)
        logit = rng.normal(-1, 1.5, len(month))
        y, scores = (
            rng.logistic(size=len(month)) < logit + rng.normal(0, 0.4, 6)[month],
            1 / (1 + np.exp(-logit)),
        )
        for name, time in zip(counts, (None, month), strict=True):
            counts[name] += estimate_gain(SmartCal(budget=2), scores, y, time=time).verdict == "helps"
    return markdown_table(["Judged in", '"Helps"'], [[name, f"{n} of {runs}"] for name, n in counts.items()])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="The folder of deployed.csv and extra.csv")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--roles", nargs="+", default=["knowledge"], choices=["knowledge", "benchmark"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", SmartCalWarning)
    made_up = {
        f"{drift}; {rows:,} rows, {k} classes": summarised(
            planted(drift, rows, k, seed) for seed in range(arguments.runs)
        )
        for drift in DRIFTS
        for rows, k in ((100, 2), (1000, 2), (500, 4))
    }
    files = {
        f"{name} (`{role}`)": summarised(cases)
        for role in arguments.roles
        for name, cases in real(arguments.data, role)
    }
    sections = [
        "# Following time",
        "The default's log loss on the next period, over that of a fit on all earlier rows (geometric "
        'means). "The last period" is a fit on that period alone. "Over the better" divides `time=` by '
        "whichever of those two did better in that row. Drift counts as large where the last period has at"
        f" most {LARGE}. Made by `python -m benchmarks.following_time`.",
        "## Planted drifts",
        f"{PERIODS} periods of overconfident scores, with the given rows in each. Steps and trends are in "
        "log-odds. The loss is taken against the true probabilities. The method was developed on two-class"
        " drifts of these kinds, with other seeds.",
        table(pd.DataFrame(made_up).T, "Drift"),
        "A jump in the last period may last or come back, and no later row tells which. Following it is "
        "the cause of runs above 1.01 under independent offsets or a random walk. Not following it is the "
        'cause of a row well above 1 in "Over the better".',
        "## Real files",
        f"A series is cut into {PERIODS} periods of equal size, and each of the last four is predicted. Of "
        "a pair, the later file is cut into quarters, and each of the last three is predicted; where it is"
        " in no order, its rows share one time and are together the last period. The method was developed "
        "on the `knowledge` files. The `benchmark` files played no part in that.",
        table(pd.DataFrame(files).T, "File"),
        "## The verdict",
        false_helps.__doc__ + " Each month has 500 rows, and the offsets a standard deviation of 0.4.",
        false_helps(6 * arguments.runs),
    ]
    text = "\n\n".join(sections) + "\n"
    (RESULTS / "following_time.md").write_text(text)
    print(text)


if __name__ == "__main__":
    main()

"""Base rates, segments, updates and many labels, on real scores.

    python -m benchmarks.populations --role benchmark --tasks DIR --data DIR [PART ...]

Each part rewrites its own section of results/populations-ROLE.md. The comparison with MCGrad needs the
package ``mcgrad``. ``benchmarks.populations_scale`` measures time and memory.
"""

import argparse
import csv
import logging
import re
import time
import warnings
import zlib
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import softmax

from benchmarks._real_data import RESULTS, add_arguments, deployed_tasks, log_loss, loss_ratio, stored_tasks
from smartcal import MultiLabelSmartCal, SmartCal, SmartCalWarning
from smartcal.calibration import ShiftError

N_TASKS = 100


def rng_for(name, *more):
    return np.random.default_rng([zlib.crc32(name.encode()), *more])


def fit(task, rows=slice(None), segments=None, sample_weight=None, **options):
    return SmartCal(**task.reading, on_doubt="warn", **options).fit(
        task.scores[rows], task.y[rows], sample_weight, None, segments
    )


def moved(scores, input_kind, slope, bias):
    logits = scores if input_kind == "logits" else np.log(np.maximum(scores, 1e-15))
    return logits * slope + bias if input_kind == "logits" else softmax(logits * slope + bias, axis=1)


def some_tasks(given, least_rows):
    """Up to `N_TASKS` at random, of those with at most ten classes and five rows of each."""
    tasks = [*stored_tasks(given.tasks), *deployed_tasks(given.data, given.role)]
    tasks = [
        task.with_rows(5000)
        for task in tasks
        if len(task.y) >= least_rows
        and task.n_classes <= 10
        and min(np.bincount(y, minlength=task.n_classes).min() for y in (task.y, task.test_y)) >= 5
    ]
    return [tasks[i] for i in np.random.default_rng(0).permutation(len(tasks))[: given.most]]


def table(header, rows):
    return "\n".join(
        "| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows]
    )


def base_rate(given):
    found, tasks = defaultdict(lambda: defaultdict(list)), some_tasks(given, 200)
    for task in tasks:
        shares = np.bincount(np.append(task.y, task.test_y)) / (len(task.y) + len(task.test_y))
        common = shares.argmax()
        own = rng_for(task.name).permutation(np.flatnonzero(task.y == common))
        rows = np.union1d(np.flatnonzero(task.y != common), own[: round(len(own) / 10)])
        bias = np.log(0.1) * (np.arange(task.n_classes) == common)
        as_if_thinned = replace(
            task,
            scores=moved(task.scores, task.input_kind, 1, bias),
            test_scores=moved(task.test_scores, task.input_kind, 1, bias),
        )
        weight = np.where(task.y[rows] == common, 10.0, 1.0)
        for scores, case in (("as they are", task), ("as if trained on thinned rows", as_if_thinned)):
            fits = {
                "`base_rate`": fit(case, rows, base_rate=shares),
                "inverse weights": fit(case, rows, sample_weight=weight),
                "no correction": (plain := fit(case, rows)),
                "`with_base_rate` afterwards": plain.with_base_rate(shares),
            }
            for name, cal in fits.items():
                proba = cal.predict_proba(case.test_scores)
                rate = (1 - proba[:, common].mean()) / (case.test_y != common).mean()
                found[scores][name].append((rate, log_loss(case.test_y, proba)))
    lines = []
    for scores, methods in found.items():
        reference = np.array(methods["inverse weights"])[:, 1]
        for name, values in methods.items():
            rates, losses = np.array(values).T
            figures = np.median(rates), np.median(np.abs(rates - 1)), loss_ratio(losses, reference)
            lines.append([scores, name, *(f"{figure:.3f}" for figure in figures)])
    header = [
        "Scores",
        "Fit",
        "Median predicted / true rate",
        "Median relative error",
        "Log loss / inverse weights",
    ]
    return (
        f"In {len(tasks)} tasks the commonest class keeps a tenth of its calibration rows, and "
        "the stated shares are "
        "those of the whole task. The rate is that of all other classes together, on the "
        "untouched test rows. "
        f"For the second kind of scores, log 0.1 is added to that class's logit.\n\n{table(header, lines)}"
    )


def planted_rows(task, rng):
    """Other class shares, and as many distinct test rows as can be drawn at them."""
    counts = np.bincount(task.test_y, minlength=task.n_classes)
    shares = softmax(np.log(counts) + rng.normal(size=task.n_classes))
    drawn = np.minimum(rng.multinomial(int(min(2000, 0.8 * (counts / shares).min())), shares), counts)
    return shares, np.concatenate(
        [rng.permutation(np.flatnonzero(task.test_y == k))[:n] for k, n in enumerate(drawn)]
    )


def losses_under(cal, scores, y, estimate, truth):
    return [
        log_loss(y, c.predict_proba(scores))
        for c in (cal, cal.with_base_rate(estimate), cal.with_base_rate(truth))
    ]


def estimated(cal, scores, level=0.95):
    """The estimate of the class shares, or None where it stops because more has moved."""
    try:
        return cal.estimate_base_rate(scores, return_interval=True, confidence=level)
    except ShiftError:
        return None


def estimate(given):
    covered, losses, alarms, caught = defaultdict(list), [], [], []
    tasks = some_tasks(given, 400)
    for task in tasks:
        cal = fit(task)
        for seed in range(5):
            shares, rows = planted_rows(task, rng_for(task.name, seed))
            if len(rows) < 100:
                continue
            scores, y = task.test_scores[rows], task.test_y[rows]
            alarms.append(estimated(cal, scores) is None)
            caught.append(estimated(cal, moved(scores, task.input_kind, 0.5, 0)) is None)
            if alarms[-1]:
                continue
            for level in (0.8, 0.95):
                found = estimated(cal, scores, level)
                covered[level].append(np.mean((found.low <= shares) & (shares <= found.high)))
            losses.append(losses_under(cal, scores, y, found.shares, shares))
    none, guessed, true = np.mean(losses, axis=0)
    lines = [
        *(
            [f"Coverage of the {level:.0%} interval", f"{np.mean(hits):.1%}"]
            for level, hits in covered.items()
        ),
        [
            "Mean log loss: uncorrected, estimated shares, true shares",
            f"{none:.4f}, {guessed:.4f}, {true:.4f}",
        ],
        [
            "Share of the true shares' gain that the estimate recovers",
            f"{(none - guessed) / (none - true):.1%}",
        ],
        ["Stops because more has moved, when only the shares have", f"{np.mean(alarms):.1%}"],
        ["The same, when the logits are also halved", f"{np.mean(caught):.1%}"],
    ]
    return (
        f"{len(alarms)} draws from {len(tasks)} tasks. Each class's share is multiplied by a "
        "standard log-normal "
        "factor, and 100 to 2,000 test rows are drawn at those shares without replacement.\n\n"
        f"{table(['Measure', 'Result'], lines)}\n\n{real_shifts(given)}"
    )


def real_shifts(given):
    files = [
        t
        for role in dict.fromkeys(("knowledge", given.role))
        for t in deployed_tasks(given.data, role)
        if t.domain == "shift"
    ]
    whole = [
        replace(t, scores=np.vstack([t.scores, t.test_scores]), y=np.append(t.y, t.test_y)) for t in files
    ]
    lines = []
    for before, after in zip(whole[::2], whole[1::2], strict=True):
        cal, truth = fit(before), np.bincount(after.y, minlength=after.n_classes) / len(after.y)
        found = estimated(cal, after.scores)
        k = 1 if len(truth) == 2 else np.abs(truth - cal.fitted_base_rate_).argmax()
        # An estimate that stops leaves the calibrator as it is.
        shares = cal.fitted_base_rate_ if found is None else found.shares
        lines.append(
            [
                f"{after.name}, class {k}",
                f"{cal.fitted_base_rate_[k]:.3f}",
                f"{truth[k]:.3f}",
                "stops" if found is None else f"{shares[k]:.3f} ({found.low[k]:.3f} to {found.high[k]:.3f})",
                ", ".join(f"{loss:.4f}" for loss in losses_under(cal, after.scores, after.y, shares, truth)),
            ]
        )
    header = [
        "Later rows",
        "Fitted share",
        "True share",
        "Estimate",
        "Log loss: uncorrected, estimated, true",
    ]
    return f"Real shifts, each fitted on the whole earlier file:\n\n{table(header, lines)}"


def separate_fits(task, overall):
    """A default fit for each segment; one with too few rows to hold any out keeps the overall map."""
    proba = overall.copy()
    levels, counts = np.unique(task.segments, return_counts=True)
    for level in levels[counts > 1]:
        if (rows := task.test_segments == level).any():
            proba[rows] = fit(task, task.segments == level).predict_proba(task.test_scores[rows])
    return proba


def mcgrad(task):
    """MCGrad's probabilities. Its scores are clipped, since some files hold exact zeros and ones."""
    from mcgrad.methods import MCGrad

    logging.getLogger("mcgrad").setLevel(logging.ERROR)

    def frame(scores, segments):
        proba = softmax(scores, axis=1) if task.input_kind == "logits" else scores
        return pd.DataFrame({"p": proba[:, 1].clip(0.001, 0.999), "segment": segments.astype(str)})

    named = {"categorical_feature_column_names": ["segment"]}
    model = MCGrad(lightgbm_params={"n_jobs": 1}).fit(
        frame(task.scores, task.segments).assign(y=task.y), "p", "y", **named
    )
    second = model.predict(frame(task.test_scores, task.test_segments), "p", **named)
    return np.column_stack([1 - second, second])


def segments(given):
    lines, losses = [], []
    for task in deployed_tasks(given.data, given.role):
        if task.segments is None:
            continue
        overall = fit(task).predict_proba(task.test_scores)
        ours = fit(task, segments=task.segments).predict_proba(task.test_scores, task.test_segments)
        rivals = [overall, separate_fits(task, overall), *([mcgrad(task)] if task.n_classes == 2 else [])]
        own, *others = (log_loss(task.test_y, proba) for proba in (ours, *rivals))
        losses.append([own / other for other in others] + [np.nan] * (3 - len(others)))
        lines.append(
            [task.name, len(task.y), len(set(task.segments))]
            + [f"{r:.3f}".replace("nan", "") for r in losses[-1]]
        )
    lines.append(
        ["Geometric mean", "", "", *(f"{r:.4f}" for r in np.exp(np.nanmean(np.log(losses), axis=0)))]
    )
    header = ["File", "Rows", "Segments", "/ no segments", "/ a fit for each", "/ MCGrad"]
    return (
        "Test log loss with `segments`, over that of each alternative. Each file is split in half at random. "
        f"MCGrad gets scores clipped at 0.001, and takes two classes only.\n\n{table(header, lines)}"
    )


def idle_segments(given):
    lines = []
    for n_rows in (200, 5000):
        ours, plain = [], []
        for task in some_tasks(given, 200):
            task, rng = task.with_rows(n_rows), rng_for(task.name)
            cal = fit(task, segments=rng.integers(20, size=len(task.y)))
            ours.append(
                log_loss(
                    task.test_y, cal.predict_proba(task.test_scores, rng.integers(20, size=len(task.test_y)))
                )
            )
            plain.append(log_loss(task.test_y, fit(task).predict_proba(task.test_scores)))
        worst = max(loss_ratio([a], [b]) for a, b in zip(ours, plain, strict=True))
        lines.append([f"up to {n_rows:,}", len(ours), f"{loss_ratio(ours, plain):.4f}", f"{worst:.4f}"])
    header = ["Calibration rows", "Tasks", "Log loss / no segments", "Worst task"]
    return f"Each row gets one of 20 segments at random.\n\n{table(header, lines)}"


def updates(given):
    found, tasks = defaultdict(list), some_tasks(given, 400)
    for task in tasks:
        old, rng = fit(task), rng_for(task.name)
        moves = {
            "nothing": (1.0, 0.0),
            "logits doubled or halved": (rng.choice([0.5, 2.0]), 0.0),
            "a bias for each class": (1.0, rng.normal(size=task.n_classes)),
            "both, at random": (np.exp(rng.normal(0, 0.5)), rng.normal(size=task.n_classes)),
        }
        for name, (slope, bias) in moves.items():
            scores = (
                task.test_scores
                if name == "nothing"
                else moved(task.test_scores, task.input_kind, slope, bias)
            )
            later = replace(task, scores=scores, y=task.test_y)
            new, rest = np.split(rng.permutation(len(scores)), [50])
            fits = fit(later, new, start_from=old), old, fit(later, new)
            found[name].append([log_loss(later.y[rest], cal.predict_proba(scores[rest])) for cal in fits])
    found["the three moves together"] = [row for name in list(found)[1:] for row in found[name]]
    lines = []
    for name, rows in found.items():
        ours, old, fresh = np.array(rows).T
        lines.append(
            [name, *(f"{loss_ratio(ours, other):.4f}" for other in (old, fresh, np.minimum(old, fresh)))]
        )
    header = ["What moved", "/ the old", "/ a fresh fit", "/ the better of the two, task by task"]
    return (
        f"In {len(tasks)} tasks the old calibrator is fitted on the calibration rows, and "
        "updated with 50 test rows "
        "after their scores have moved. Biases are standard normal. The figures are ratios of "
        "log loss on the other "
        f"test rows.\n\n{table(header, lines)}"
    )


def multi_label(given):
    with (given.data / "multilabel.csv").open(encoding="utf-8", newline="") as text:
        entries = [entry for entry in csv.DictReader(text) if entry["role"] == given.role]
    lines, ratios = [], []
    for entry in entries:
        with np.load(given.data / entry["file"]) as arrays:
            scores, Y = arrays["probs"].astype(np.float64), arrays["labels"].astype(np.intp)
        # A small file's test half is noisy, so it is split more often.
        n_splits = 5 if len(Y) < 1000 else 1
        losses, seconds = np.zeros((2, 2)), np.zeros(2)
        for seed in range(n_splits):
            half, test = np.array_split(rng_for(entry["name"], seed).permutation(len(Y)), 2)
            for size, rows in enumerate((half[:200], half)):
                started = time.process_time()
                together = MultiLabelSmartCal(on_doubt="warn").fit(scores[rows], Y[rows])
                between = time.process_time()
                each = [
                    SmartCal(classes=[0, 1], on_doubt="warn").fit(s, y)
                    for s, y in zip(scores[rows].T, Y[rows].T, strict=True)
                ]
                seconds += between - started, time.process_time() - between
                apart = np.column_stack(
                    [c.predict_proba(s)[:, 1] for c, s in zip(each, scores[test].T, strict=True)]
                )
                for method, proba in enumerate((together.predict_proba(scores[test]).ravel(), apart.ravel())):
                    losses[size, method] += log_loss(Y[test].ravel(), np.column_stack([1 - proba, proba]))
        ratios.append(losses[:, 0] / losses[:, 1])
        lines.append(
            [entry["name"], Y.shape[1], *(f"{r:.3f}" for r in ratios[-1]), f"{seconds[1] / seconds[0]:.0f}×"]
        )
    lines.append(["Geometric mean", "", *(f"{r:.4f}" for r in np.exp(np.log(ratios).mean(axis=0))), ""])
    header = ["File", "Labels", "200 rows", "Half of the rows", "Faster, in processor time"]
    return (
        "Test log loss of `MultiLabelSmartCal` over that of one `SmartCal` for each label. "
        "Each file is split in "
        f"half at random, five times if it has under 1,000 rows.\n\n{table(header, lines)}"
    )


PARTS = {
    "base-rate": ("A thinned class", base_rate),
    "estimate": ("Estimating the base rate", estimate),
    "segments": ("Segments", segments),
    "idle": ("Idle segments", idle_segments),
    "updates": ("Updates from 50 rows", updates),
    "multi-label": ("Many labels", multi_label),
}


def write_section(role, title, text):
    path = RESULTS / f"populations-{role}.md"
    sections = dict(
        re.findall(
            r"^## (.*?)\n\n(.*?)\n(?=\n## |\Z)", path.read_text() if path.exists() else "", re.M | re.S
        )
    )
    sections[title] = text
    head = (
        f"# Populations, on `{role}` data\n\n`python -m benchmarks.populations --role {role} "
        "--tasks DIR --data DIR`\n\n"
        "Tasks are stored predictions of classical models and files of deployed ones, with at "
        "most ten classes and "
        "5,000 calibration rows. A ratio over tasks is a geometric mean, with 0.01 added to each loss.\n"
        "`--most` sets the number of tasks, which each section states.\n"
    )
    path.write_text(
        head + "".join(f"\n## {t}\n\n{sections[t]}\n" for t, _ in PARTS.values() if t in sections)
    )


if __name__ == "__main__":
    parser = add_arguments(argparse.ArgumentParser(description=__doc__))
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Of {', '.join(PARTS)}; all by default")
    parser.add_argument("--role", choices=["knowledge", "benchmark"], default="knowledge")
    parser.add_argument("--most", type=int, default=N_TASKS, help="The number of tasks")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", SmartCalWarning)
    for part in arguments.parts or PARTS:
        heading, measure = PARTS[part]
        write_section(arguments.role, heading, measured := measure(arguments))
        print(f"## {heading}\n\n{measured}\n", flush=True)

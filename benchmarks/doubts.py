"""How often a fit stops on real scores as they are, and on the same scores misread.

python -m benchmarks.doubts --data DIR --tasks DIR

``--tasks`` holds the tasks of the kind ``quick``.
"""

import argparse
from collections import Counter, defaultdict
from itertools import chain

import numpy as np
import pandas as pd

from benchmarks._real_data import (
    MOST_FEATURES,
    MOST_TABLE_ROWS,
    RESULTS,
    add_arguments,
    deployed_tasks,
    stored_tasks,
)
from smartcal.doubts import find_doubts
from smartcal.inputs import read_sample
from smartcal.stats import auc_by_row

SIZES = (50, 200, None)
USEFUL_AUC, WEAK_AUC = 0.7, 0.6
NOTES = f"""\
Each cell is the share of tasks on which a doubt stops the fit. For scores as they are, the target is 0.5% at
most. Their stops were: {{causes}}.

The tasks are every `knowledge` file of `deployed.csv`, `predictions.csv` and `multilabel.csv`, and the
held-out rows of five classical learners on each `knowledge` table with up to {MOST_FEATURES} features, cut to
{MOST_TABLE_ROWS:,} rows. The order of the columns is treated as a guess. The mistakes are made on tasks whose
AUC is above {USEFUL_AUC}, and the copies on up to 2,000 rows. The exchanged columns are those of the two
commonest classes. With more than two classes, the AUC is the mean over the classes of each against the rest.
Scores count as distinct if over 90% of the rows have their own; trees and votes give tied ones. The limits
of the checks were chosen with these tasks in view.

Command: `python -m benchmarks.doubts --data DIR --tasks DIR`"""


def knowledge_files(data, manifest):
    entries = pd.read_csv(data / manifest)
    return entries[entries.role == "knowledge"]


def tasks(given):
    """Each task's name, held-out scores and labels, and how they are read."""
    files = (deployed_tasks(given.data, "knowledge", name) for name in ("deployed.csv", "predictions.csv"))
    for task in chain(stored_tasks(given.tasks), *files):
        scores, y = np.vstack([task.scores, task.test_scores]), np.append(task.y, task.test_y)
        yield task.name, scores, y, task.reading
    for entry in knowledge_files(given.data, "multilabel.csv").itertuples():
        with np.load(given.data / entry.file) as arrays:
            kind = "logits" if entry.kind == "logits" else "probabilities"
            yield entry.name, arrays[entry.kind], arrays["labels"], {"input_kind": kind, "multi_label": True}


def mean_auc(scores, y, reading):
    proba = read_sample(scores, y, **reading)[0].scores.proba
    marks = y == 1 if y.ndim == 2 else y[:, None] == np.arange(proba.shape[1])
    share = np.full(len(y), 1 / len(y))
    pairs = zip(proba.T, marks.T, strict=True)
    return np.mean([auc_by_row(column, own, share).mean() for column, own in pairs if np.ptp(own * 1)])


def readings(scores, y):
    """The rows as they are, and as each mistake leaves them."""
    counts = (y == 1).sum(axis=0) if y.ndim == 2 else np.bincount(y, minlength=scores.shape[1])
    pair, exchanged = np.argsort(counts)[-2:], np.arange(scores.shape[1])
    exchanged[pair] = pair[::-1]
    found = {"As they are": (scores, y), "Columns reversed": (scores[:, ::-1], y)}
    found["Two columns exchanged"] = scores[:, exchanged], y
    if len(y) <= 2000:
        rows, shuffled = np.arange(len(y)), np.random.default_rng(0).permutation
        ties = "distinct" if len(np.unique(scores, axis=0)) > 0.9 * len(y) else "tied"
        copies = {
            "Ten copies of each row": rows.repeat(10),
            f"Ten copies of each row, shuffled; {ties} scores": shuffled(rows.repeat(10)),
            f"Ten copies of every fourth row; {ties} scores": shuffled(np.append(rows, rows[::4].repeat(9))),
        }
        found |= {name: (scores[copied], y[copied]) for name, copied in copies.items()}
    return found


def main(given):
    stopped, kinds = defaultdict(lambda: defaultdict(list)), Counter()
    for number, (task, scores, y, reading) in enumerate(tasks(given)):
        auc, order = mean_auc(scores, y, reading), np.random.default_rng(number).permutation(len(y))
        for size in SIZES:
            for name, rows in readings(scores[order[:size]], y[order[:size]]).items():
                right = name == "As they are"
                if not right and (given.right_only or auc <= USEFUL_AUC):
                    continue
                found = [d.kind for d in find_doubts(*rows, **reading, guesses=["class_order"]) if d.stops]
                stopped[name][size].append(bool(found))
                if right and auc < WEAK_AUC:
                    stopped[f"As they are, AUC under {WEAK_AUC}"][size].append(bool(found))
                if right and found:
                    kinds.update(found)
                    print(task, rows[0].shape, f"AUC {auc:.2f}", found)
    lines = [
        "# Stops on real scores",
        "",
        "| Input | 50 rows | 200 rows | All rows | Together |",
        "|---" * 5 + "|",
    ]
    for name, by_size in sorted(stopped.items()):
        columns = [*(by_size[size] for size in SIZES), list(chain(*by_size.values()))]
        cells = (f"{np.mean(each):.1%} ({sum(each):,} of {len(each):,})" for each in columns)
        lines.append(f"| {name} | {' | '.join(cells)} |")
    causes = ", ".join(f"{kind} {count}" for kind, count in kinds.most_common())
    lines += ["", NOTES.format(causes=causes)]
    if not given.right_only:
        (RESULTS / "doubts.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    print(*lines, sep="\n")


if __name__ == "__main__":
    parser = add_arguments(argparse.ArgumentParser(description=__doc__))
    parser.add_argument("--right-only", action="store_true", help="Skip the mistakes, and write nothing")
    main(parser.parse_args())

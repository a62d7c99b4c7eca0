"""How often real scores are doubted as they are, and with their class columns swapped.

python -m benchmarks.doubts --tasks DIR --data DIR
"""

import argparse
import time
from collections import Counter
from itertools import chain

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks._real_data import RESULTS, add_arguments, deployed_tasks, stored_tasks
from smartcal.doubts import GUESSES, doubts_about, find_doubts
from smartcal.inputs import read_sample


def mean_auc(task):
    proba = read_sample(task.scores, task.y, **task.reading)[0].scores.proba
    return np.mean([roc_auc_score(task.y == k, proba[:, k]) for k in np.unique(task.y)])


def open_kinds(task, order):
    found = find_doubts(task.scores[:, order], task.y, **task.reading, guesses=["class_order"])
    return [doubt.kind for doubt in found if not doubt.settled]


def orders(task):
    """The true order, the reverse of it, and the true one with the two commonest classes exchanged."""
    true = np.arange(task.n_classes)
    pair, exchanged = np.argsort(np.bincount(task.y, minlength=task.n_classes))[-2:], true.copy()
    exchanged[pair] = pair[::-1]
    return {"As they are": true, "Columns reversed": true[::-1], "Two columns exchanged": exchanged}


def seconds_on(n_rows, n_classes):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(n_rows, n_classes)) * 2
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    rows = read_sample(logits, y, input_kind="logits")
    start = time.process_time()
    doubts_about(*rows, logits, GUESSES)
    return time.process_time() - start


def main(given):
    found = {}
    for task in chain(stored_tasks(given.tasks), deployed_tasks(given.data, "knowledge")):
        if len(np.unique(task.y)) < 2:
            continue
        auc = mean_auc(task)
        for name, order in orders(task).items():
            as_given = name == "As they are"
            if auc > (0.6 if as_given else 0.7):
                kinds = open_kinds(task, order)
                found.setdefault(name, []).append(kinds)
                if bool(kinds) == as_given:
                    print(name, task.name, task.scores.shape, f"AUC {auc:.2f}", kinds)
    lines = [
        "# Doubts on real scores",
        "",
        "| Scores | AUC above | Tasks | Doubted | Target | Doubts |",
        "|---|---|---|---|---|---|",
    ]
    for name, each in found.items():
        least, target = ("0.6", "under 2%") if name == "As they are" else ("0.7", "over 95%")
        kinds = ", ".join(f"{kind} {count}" for kind, count in Counter(chain(*each)).most_common())
        share = np.mean([bool(kinds) for kinds in each])
        lines.append(f"| {name} | {least} | {len(each)} | {share:.1%} | {target} | {kinds} |")
    lines += [
        "",
        "The tasks are the calibration rows of the `knowledge` tasks of a knowledge base, and half of each",
        "`knowledge` file of `deployed.csv`. The columns have no names, so their order is a guess. The",
        "exchanged columns are those of the two commonest classes. With more than two classes, the AUC is",
        "the mean over the classes of each against the rest.",
        "",
        f"The check takes {seconds_on(5_000_000, 2):.1f} processor seconds on 5,000,000 x 2 scores, and "
        f"{seconds_on(50_000, 100):.1f} on 50,000 x 100.",
        "",
        "Command: `python -m benchmarks.doubts --tasks DIR --data DIR`",
    ]
    (RESULTS / "doubts.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main(add_arguments(argparse.ArgumentParser(description=__doc__)).parse_args())

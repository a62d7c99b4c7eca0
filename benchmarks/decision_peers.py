"""Rows accepted by `DecisionRule` and by MAPIE's risk control, given the same rows and guarantee.

python -m benchmarks.decision_peers --data FOLDER [--role knowledge]
"""

import argparse
import warnings
from importlib.metadata import version
from pathlib import Path

import numpy as np
from mapie.risk_control import BinaryClassificationController
from scipy.special import softmax

from benchmarks._real_data import RESULTS, deployed_tasks
from smartcal.decisions import DecisionRule

METHOD = """
Each LLM file is halved at random. Both get one half and the same guarantee, and are scored on the other
half. MAPIE spends all its rows on the threshold; SmartCal, with its defaults, spends 30% of them on a
calibrator. "MAPIE" is its default, Holm's method on 100 thresholds. "Finer" puts half of those above 0.99.
A test half can exceed the level by its own chance.
"""

LEVELS = (0.05, 0.1, 0.2)
CONFIDENCE = 0.9
# MAPIE's default thresholds end at 0.99, and most of an LLM's confidences can lie above that.
MAPIES = {
    "MAPIE": {},
    "MAPIE, finer": {
        "list_predict_params": np.append(np.linspace(0, 0.98, 50), 1 - np.geomspace(0.01, 1e-7, 50))
    },
    "MAPIE, fixed sequence": {"fwer_method": "fixed_sequence"},
}


def answers(task, scores, y):
    """Each answer's confidence, and whether it is right. A file named *_correct holds just these."""
    proba = softmax(scores, axis=1) if task.input_kind == "logits" else scores
    return (
        (proba[:, 1], y == 1)
        if task.name.endswith("_correct")
        else (proba.max(axis=1), proba.argmax(axis=1) == y)
    )


def by_mapie(task, level, options):
    """Which test rows it accepts, and which are right. Precision of "right" is 1 less the error."""
    controller = BinaryClassificationController(
        lambda x: np.c_[1 - x, x], "precision", 1 - level, CONFIDENCE, **options
    )
    confidence, right = answers(task, task.scores, task.y)
    controller.calibrate(confidence, right.astype(int))
    confidence, right = answers(task, task.test_scores, task.test_y)
    if controller.best_predict_param is None:
        return np.zeros(len(right), dtype=bool), right
    return controller.predict(confidence).astype(bool), right


def by_smartcal(task, level, **options):
    if task.name.endswith("_correct"):
        rule = DecisionRule(min_precision=1 - level, confidence=CONFIDENCE, **task.reading, **options)
        return rule.fit(task.scores, task.y).predict(task.test_scores) == 1, task.test_y == 1
    rule = DecisionRule(max_error=level, confidence=CONFIDENCE, **task.reading, **options)
    rule.fit(task.scores, task.y)
    return rule.accepts(task.test_scores), rule.predict(task.test_scores) == task.test_y


def llm_tasks(data, role):
    # The rubric's rows are not independent, so neither guarantee would hold on them.
    tasks = deployed_tasks(data, role)
    return [task for task in tasks if task.domain.startswith("llm") and task.family != "llm_rubric"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="The folder of deployed.csv")
    parser.add_argument("--role", default="benchmark", choices=("knowledge", "benchmark"))
    given = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    names, shares, over, details = ["SmartCal", *MAPIES], [], [], []
    for task in llm_tasks(given.data, given.role):
        for level in LEVELS:
            found = [
                by_smartcal(task, level),
                *(by_mapie(task, level, options) for options in MAPIES.values()),
            ]
            shares.append([accepted.mean() for accepted, _ in found])
            over.append([np.sum(accepted & ~right) > level * accepted.sum() for accepted, right in found])
        cells = (" / ".join(f"{100 * share:.0f}" for share in row) for row in shares[-len(LEVELS) :])
        details.append(f"| {task.name} | {len(task.y):,} | {' | '.join(cells)} |")
    shares, over = np.array(shares), np.array(over)
    lines = [
        f"# Rows accepted, against MAPIE ({given.role} files)\n",
        f"`python -m benchmarks.decision_peers --data FOLDER --role {given.role}`, "
        f"with MAPIE {version('mapie')}, at {CONFIDENCE:.0%} confidence.",
        METHOD,
        "| | Mean share accepted | SmartCal accepts more / as many / fewer | Test half over the level |",
        "|---" * 4 + "|",
    ]
    for k, name in enumerate(names):
        record = " / ".join(str(np.sum(np.sign(shares[:, 0] - shares[:, k]) == sign)) for sign in (1, 0, -1))
        lines.append(
            f"| {name} | {shares[:, k].mean():.1%} | {record * bool(k)} | {over[:, k].sum()} of {len(over)} |"
        )
    lines += [
        f"\nPer cent accepted, in the order {'; '.join(names)}:\n",
        f"| File | Rows given | {' | '.join(f'Error under {level:.0%}' for level in LEVELS)} |",
        "|---" * (len(LEVELS) + 2) + "|",
        *details,
    ]
    (path := RESULTS / f"decision_peers-{given.role}.md").write_text(
        "\n".join(lines) + "\n", encoding="utf-8"
    )
    print(path.read_text(encoding="utf-8"))


if __name__ == "__main__":
    main()

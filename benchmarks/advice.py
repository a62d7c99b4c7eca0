"""What following `gain.recommended` costs on real scores, and how often calibrated ones are told "helps".

python -m benchmarks.advice --data DIR [--tasks DIR] [--rows 400] [--draws 2]
"""

import argparse
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import softmax

from benchmarks._real_data import RESULTS, add_arguments, deployed_tasks, log_loss, loss_ratio, stored_tasks
from smartcal import SmartCal, SmartCalWarning, assess, estimate_gain

OFF = ("miscalibrated", "nearly calibrated")


def probabilities(scores, input_kind):
    return softmax(scores, axis=1) if input_kind == "logits" else scores / scores.sum(axis=1, keepdims=True)


def with_calibrated_labels(task, seed):
    """The same scores, with labels drawn from them."""
    chances = probabilities(task.scores, task.input_kind).cumsum(axis=1)
    drawn = np.random.default_rng(seed).random((len(chances), 1)) * chances[:, -1:]
    return replace(task, y=(chances > drawn).argmax(axis=1))


def advice(task):
    """What `fit` and `check` say of the task's calibration rows."""
    gain = estimate_gain(SmartCal(**task.reading), task.scores, task.y, doubts=())
    check = assess(task.scores, task.y, **task.reading, doubts=())
    return {"verdict": gain.verdict, "recommended": gain.recommended, "faulty": check.verdict in OFF}


def losses(task):
    """On the rows that took no part in the fit or the advice."""
    fitted = SmartCal(**task.reading, on_doubt="warn").fit(task.scores, task.y)
    return {
        "raw": log_loss(task.test_y, probabilities(task.test_scores, task.input_kind)),
        "calibrated": log_loss(task.test_y, fitted.predict_proba(task.test_scores)),
    }


def page(real, calibrated, command, n_tasks):
    policies = {
        "`recommended`": real["recommended"] == "calibrated",
        'Calibrate only on "helps"': real["verdict"] == "helps",
        "Never calibrate": pd.Series(False, real.index),
    }
    lines = ["| Policy | Keeps the raw scores | Log loss | Costs over 1% | Saves over 1% |", "|---" * 5 + "|"]
    for name, calibrates in policies.items():
        loss = real["calibrated"].where(calibrates, real["raw"])
        ratio, change = loss / real["calibrated"], loss_ratio(loss, real["calibrated"]) - 1
        cells = (~calibrates).sum(), f"{change:+.3%}", (ratio > 1.01).sum(), (ratio < 0.99).sum()
        lines.append(f"| {name} | {' | '.join(map(str, cells))} |")
    both = pd.concat([real, calibrated])
    counts = {
        'Calibrated scores: "helps"': calibrated["verdict"] == "helps",
        "Calibrated scores: the check finds a fault": calibrated["faulty"],
        'Calibrated scores: "raw" is recommended': calibrated["recommended"] == "raw",
        'All runs: "helps", though the check finds no fault': (both["verdict"] == "helps") & ~both["faulty"],
        'All runs: "raw", though the check finds a fault': (both["recommended"] == "raw") & both["faulty"],
    }
    return "\n\n".join(
        [
            "# Following the advice",
            f"`{command}`: the default `SmartCal()` on {n_tasks} `knowledge` tasks. Each task is split in "
            "half. The rows that are fitted and give the advice are drawn from one half, and the other half "
            "judges them. Doubts are not looked for.",
            "## Against always calibrating",
            f"Of {len(real)} runs. The log loss is the geometric mean of the ratios, with 0.01 added to each "
            "loss. The rule behind `recommended` was chosen on other draws from these same tasks.",
            "\n".join(lines),
            "## False gains and contradictions",
            "Calibrated scores are the same scores with labels drawn from them.",
            "\n".join(
                ["| | Runs |", "|---|---|", *(f"| {k} | {v.sum()} of {len(v)} |" for k, v in counts.items())]
            ),
        ]
    )


def main():
    parser = add_arguments(argparse.ArgumentParser(description=__doc__.splitlines()[0]))
    parser.add_argument("--rows", type=int, default=400)
    parser.add_argument("--draws", type=int, default=2)
    given = parser.parse_args()
    warnings.simplefilter("ignore", SmartCalWarning)
    tasks = [
        task
        for name in ("deployed.csv", "predictions.csv")
        for task in deployed_tasks(given.data, "knowledge", name)
    ]
    tasks += stored_tasks(given.tasks) if given.tasks else []
    real, calibrated = [], []
    for number, task in enumerate(tasks):
        for draw in range(given.draws):
            part = task.with_rows(given.rows, 20 + draw)
            real.append(advice(part) | losses(part))
            calibrated.append(advice(with_calibrated_labels(part, [number, draw])))
        print(task.name, real[-given.draws :], flush=True)
    command = f"python -m benchmarks.advice --data DIR --rows {given.rows} --draws {given.draws}"
    text = page(pd.DataFrame(real), pd.DataFrame(calibrated), command, len(tasks))
    (RESULTS / "advice.md").write_text(text + "\n", encoding="utf-8")
    print(text)


if __name__ == "__main__":
    main()

"""What a team's own past tasks are worth: python -m benchmarks.team --data DIR."""

import argparse
import shutil
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from benchmarks import _real_data
from smartcal import SmartCal
from smartcal.cli._app import build_app
from smartcal.meta import read_meta_model
from smartcal_workers.evaluation import markdown_table

N_PAST, PAST_ROWS, N_LABELS, N_NEW = 20, 500, 50, 100
#: What each team's model does to the logits of a real, well-calibrated one.
DISTORTIONS = {
    "too sure and too high": lambda z: 2.2 * z + 1.2,
    "too timid and too low": lambda z: 0.5 * z - 0.8,
    "bent": lambda z: z + np.sin(1.2 * z) * 0.7 + 1.0,
}


def smartcal(*arguments):
    build_app()(list(map(str, arguments)), standalone_mode=False)


def team_model(scores, y, folder):
    """Every past task goes in as users would add it, beside the shipped ones."""
    kb = f"--kb={folder / 'kb.db'}"
    if not (folder / "seed.db").exists():
        smartcal("kb", "seed", f"--kb={folder / 'seed.db'}")
    shutil.copy(folder / "seed.db", folder / "kb.db")
    for month in range(N_PAST):
        rows = slice(month * PAST_ROWS, (month + 1) * PAST_ROWS)
        pd.DataFrame({"score": scores[rows], "label": y[rows]}).to_csv(folder / "past.csv", index=False)
        smartcal("kb", "add", folder / "past.csv", f"--name=month{month}", kb)
    smartcal("train", "--no-validate", "--out", folder / "team.json", kb)
    return read_meta_model(folder / "team.json")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="The folder of deployed.csv")
    tasks = [
        task
        for task in _real_data.deployed_tasks(parser.parse_args().data, "benchmark")
        if task.n_classes == 2
    ]
    large = [task for task in tasks if len(task.y) >= N_PAST * PAST_ROWS and 0.1 < task.y.mean() < 0.9]
    large = list({task.family: task for task in large if task.input_kind == "probabilities"}.values())
    warnings.simplefilter("ignore")
    rows, rng, scratch = [], np.random.default_rng(0), tempfile.TemporaryDirectory()
    for number, (name, distort) in enumerate(DISTORTIONS.items()):
        task = large[number % len(large)]
        past, new = (
            expit(distort(logit(part[:, 1].clip(1e-6, 1 - 1e-6)))) for part in (task.scores, task.test_scores)
        )
        model = team_model(past, task.y, Path(scratch.name))
        cells = []
        for scores in (new, task.test_scores[:, 1]):
            losses = []
            for _ in range(N_NEW):
                fit, test = np.split(rng.permutation(len(scores)), [N_LABELS])
                fits = (SmartCal(meta_model=one).fit(scores[fit], task.test_y[fit]) for one in (model, None))
                losses.append(
                    [_real_data.log_loss(task.test_y[test], one.predict_proba(scores[test])) for one in fits]
                )
            logs = np.log(np.divide(*np.transpose(losses)))
            cells.append(f"{np.exp(logs.mean()):.3f} ± {1.96 * logs.std() / np.sqrt(N_NEW):.3f}")
        rows.append([f"`{task.name}`, {name}", *cells])
    scratch.cleanup()
    text = (
        f"# A team's own tasks\n\nA real model's scores are distorted. {N_PAST} tables of {PAST_ROWS} of its "
        "rows are added to the shipped knowledge base with `smartcal kb add`, and `smartcal train` is run. "
        f"The default is then fitted to {N_LABELS} other rows, {N_NEW} times. Each figure is the test log "
        "loss with the team's meta-model over that with the shipped one, with a 95% interval.\n\n"
        + markdown_table(["Model", "The same model's next task", "The model without its distortion"], rows)
        + "\n"
    )
    (_real_data.RESULTS / "team.md").write_text(text)
    print(text)


if __name__ == "__main__":
    main()

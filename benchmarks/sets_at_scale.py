"""PS, PS-Full, CPAC, size matching and `auto` at 1,000 classes with 10,000 calibration rows.

python -m benchmarks.sets_at_scale predict --texts DATA/text/sst5.parquet --cache DIR
python -m benchmarks.sets_at_scale ablate --cache DIR
python -m benchmarks.sets_at_scale compare --cache DIR [--device cuda]
python -m benchmarks.sets_at_scale write --cache DIR

Each step keeps its records in DIR, and skips those that are there. Those of `compare` hold for one commit.
"""

import argparse
import json
import time
import warnings
from collections import Counter
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks._real_data import commit
from benchmarks.set_measures import markdown, mean_and_spread, measures, sets_at_equal_coverage
from benchmarks.set_tokens import CALIBRATION_ROWS, CLASSES, TASKS, predict, shuffled
from smartcal import SmartCalWarning
from smartcal.conformal import CPAC, ConformalClassifier

RESULTS = Path(__file__).parent / "results" / "sets_at_scale.md"
SEEDS = range(3)
METHODS = ("PS", "PS-Full", "CPAC", "CPAC, Adam", "size matching", "auto")
# On the real tasks, `ablate` shows that the setting for Adam ruins accuracy.
PLANNED = [(t, m) for t, m in product(TASKS, METHODS) if m != "CPAC, Adam" or t == "sharpened"]
ADAM = {"optimiser": "adam", "learning_rates": (1e-3,), "taus": (0.3,)}


def measure(task: str, seed: int, method: str, cache: Path, device: str) -> list[dict[str, Any]]:
    """One fit's measures on the test rows, under its own threshold and at equal coverage."""
    params: dict[str, Any] = {
        "PS": {"calibrator": "temperature"},
        "PS-Full": {"calibrator": CPAC(loss="cross_entropy", device=device)},
        "CPAC": {"calibrator": CPAC(device=device)},
        "CPAC, Adam": {"calibrator": CPAC(**ADAM, device=device), "reuse_rows": True},
        "size matching": {"calibrator": "size_matched"},
        "auto": {"calibrator": "auto"},
    }[method]
    logits, y = shuffled(task, cache, seed)
    model = ConformalClassifier(input_kind="logits", classes=range(CLASSES), random_state=seed, **params)
    started = time.process_time()
    with warnings.catch_warnings(action="ignore", category=SmartCalWarning):  # of classes with few rows
        model.fit(logits[:CALIBRATION_ROWS], y[:CALIBRATION_ROWS])
    chosen = {name: model.calibration_.record.about.get(name) for name in ("calibrator", "params")}
    key = {"Task": task, "Method": method, "seed": seed, "seconds": time.process_time() - started}
    key["chosen"] = chosen | {"matched": model.calibration_.sets.rule.match is not None}
    logits, y = logits[CALIBRATION_ROWS:], y[CALIBRATION_ROWS:]
    proba = model.predict_proba(logits)
    return [
        key | {"threshold": "own"} | measures(y, model.predict_sets(logits), proba),
        key | {"threshold": "equal"} | measures(y, sets_at_equal_coverage(model, y, proba), proba),
    ]


def record_path(cache: Path, *key: object) -> Path:
    return cache / ("-".join(map(str, key)).replace(",", "").replace(" ", "_") + ".jsonl")


def keep(path: Path, records: list[dict[str, Any]]) -> None:
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    print(f"{path.stem}: done after {time.process_time():.0f} s", flush=True)


def read(paths: list[Path]) -> pd.DataFrame:
    lines = [line for path in paths if path.exists() for line in path.read_text().splitlines()]
    return pd.DataFrame(map(json.loads, lines))


def choices(fits: pd.DataFrame) -> str:
    def name(chosen: dict[str, Any]) -> str:
        if "learning_rate" in (params := chosen["params"] or {}):
            return f"{chosen['calibrator']} at rate {params['learning_rate']:g}"
        return chosen["calibrator"] + " with size matching" * chosen["matched"]

    rows = [
        {
            "Task": task,
            "Method": method,
            "Chosen (seeds)": ", ".join(f"{k} ({n})" for k, n in Counter(map(name, part.chosen)).items()),
            "Processor seconds a fit": f"{part.seconds.median():.0f}",
        }
        for (task, method), part in fits.groupby(["Task", "Method"], sort=False)
    ]
    return markdown(pd.DataFrame(rows))


def ablation_table(records: pd.DataFrame) -> str:
    rows = []
    for (task, reading, rate, tau), part in records.groupby(["task", "reading", "rate", "tau"], sort=False):
        row = {"Task": task, "Training": reading, "Rate, τ": f"{rate:g}, {tau:g}" if rate else ""}
        row["Accuracy"] = f"{part.accuracy.mean():.1f}"
        for threshold, seeds in part.groupby("threshold", sort=False):
            cells = (f"{seeds[name].mean():.1f}" for name in ("standard", "uniform", "coverage", "size"))
            row[threshold.capitalize()] = " / ".join(cells)
        rows.append(row)
    return markdown(pd.DataFrame(rows))


def write(cache: Path) -> None:
    fits = read(
        [record_path(cache, "compare", commit(), t, s, m) for t, m, s in product(TASKS, METHODS, SEEDS)]
    )
    own, equal = (fits[fits.threshold == name] for name in ("own", "equal"))
    seeds = own.groupby(["Task", "Method"]).size()
    short = [f"{m} on {t} ({seeds.get((t, m), 0)})" for t, m in PLANNED if seeds.get((t, m), 0) < len(SEEDS)]
    extra = ["seed", "seconds", "chosen", "threshold"]
    parts = [
        "# Prediction sets at 1,000 classes",
        "Made by the steps of `python -m benchmarks.sets_at_scale`: `predict`, `compare` and "
        "`write`. [Prediction sets](../../docs/prediction-sets.md) says what follows from the tables.",
        "The task is distilgpt2's next token, among the 1,000 commonest that start a word in the Stanford "
        "Sentiment Treebank (Socher et al. 2013): 30,000 positions in 2,132 sentences. `typos` mistypes a "
        "fifth of the words before. `sharpened` is partly simulated: noisy evidence of the true label is "
        "added to the clean logits, to reach the accuracy of the paper's ImageNet networks.",
        "Randomised APS at α = 0.1. Each of three seeds gives 10,000 rows to `fit` and tests on the other "
        "20,000. Cells are percentages, size apart: mean (standard deviation) over seeds. CP-ECE is for "
        'top-1 accuracy and the power target, with τ fitted on the test rows. "Uni, pooled" joins sizes with '
        'under 20 rows. CPAC and PS-Full choose from the paper\'s whole grid. "CPAC, Adam" is one setting '
        "(rate 0.001, τ = 0.3) with the rows reused for the threshold, as in the paper. That setting was "
        "picked on the first seed's test rows, among those of [the ablation](set_ablation.md).",
        "## The methods",
        *([f"Run on fewer seeds, or none: {'; '.join(short)}."] if short else []),
        mean_and_spread(own.drop(columns=extra)),
        "## At equal coverage",
        "The threshold is set on the test labels.",
        mean_and_spread(equal.drop(columns=extra)),
        "## What was chosen",
        "A rate of 0 means that every setting cost too much accuracy or set size, which leaves PS.",
        choices(own),
    ]
    RESULTS.write_text("\n\n".join(parts) + "\n", encoding="utf-8")


def write_ablation(cache: Path) -> None:
    parts = [
        "# The choices that CPAC's paper leaves open",
        "`python -m benchmarks.sets_at_scale predict ablate`, on the tasks at "
        "[1,000 classes](sets_at_scale.md).",
        "Means over three seeds of a separate implementation, trained on 10,000 rows and tested on 15,000. "
        "Logits "
        "are centred, and scaled by a fitted temperature unless called raw. Without Adam the steps are "
        "plain. The threshold comes from the training rows, from 5,000 separate ones, or from the test "
        "labels. Cells are standard CP-ECE / uniform CP-ECE / coverage / size. Uniform CP-ECE moves by a "
        "point or two with the threshold alone.",
        ablation_table(read([record_path(cache, "ablation", *key) for key in product(TASKS, SEEDS)])),
    ]
    RESULTS.with_name("set_ablation.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("steps", nargs="+", choices=["predict", "ablate", "compare", "write"])
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--texts", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    args = parser.parse_args()
    if "predict" in args.steps and not (args.cache / "typos.npz").exists():
        predict(args.texts, args.cache)
    if "ablate" in args.steps:
        from benchmarks.set_ablation import RUNS, ablate

        for task, seed in product(RUNS, SEEDS):
            if not (path := record_path(args.cache, "ablation", task, seed)).exists():
                keep(path, list(ablate(task, seed, args.cache, args.device)))
        write_ablation(args.cache)
    if "compare" in args.steps:
        for (task, method), seed in product(PLANNED, SEEDS):
            if method not in args.methods:
                continue
            if not (path := record_path(args.cache, "compare", commit(), task, seed, method)).exists():
                keep(path, measure(task, seed, method, args.cache, args.device))
    if "write" in args.steps:
        write(args.cache)


if __name__ == "__main__":
    main()

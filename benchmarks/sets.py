"""The tables of "Is the Prediction Set Size Well-Calibrated?", with SmartCal's `auto` beside CPAC.

python -m benchmarks.sets --data DIR --cache DIR
"""

import argparse
import math
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.set_measures import (
    POOLED,
    STANDARD,
    UNIFORM,
    markdown,
    mean_and_spread,
    measures,
    sets_at_equal_coverage,
)
from benchmarks.set_predictions import COMPARED, PRETRAINING, Model, held_out
from smartcal import SmartCalWarning
from smartcal.conformal import ConformalClassifier, cp_ece
from smartcal.conformal._metrics import read_outcomes

RESULTS = Path(__file__).parent / "results" / "sets.md"
CALIBRATION_SHARE = 0.2
METHODS: dict[str, dict[str, Any]] = {
    "PS": {"calibrator": "temperature"},
    "PS-Full": {"calibrator": "ps_full"},
    "CPAC": {"calibrator": "cpac"},
    "CPAC, rows reused": {"calibrator": "cpac", "reuse_rows": True},
    "auto": {"calibrator": "auto"},
}
SAMPLING = {"uniform": 0, "multinomial": 1, "top-1": math.inf}


def fits(
    model: Model, methods: list[str], args: argparse.Namespace
) -> Iterator[tuple[str, ConformalClassifier, np.ndarray, np.ndarray, np.ndarray]]:
    """Each method fitted for each seed, with the test rows' labels, sets and probabilities."""
    scores, y, kind = held_out(model, args.data, args.cache)
    for seed in range(args.seeds):
        order = np.random.default_rng(seed).permutation(len(y))
        calibration, test = np.split(order, [round(CALIBRATION_SHARE * len(y))])
        for method in methods:
            fitted = ConformalClassifier(
                input_kind=kind, classes=range(scores.shape[1]), random_state=seed, **METHODS[method]
            ).fit(scores[calibration], y[calibration])
            yield (
                method,
                fitted,
                y[test],
                fitted.predict_sets(scores[test]),
                fitted.predict_proba(scores[test]),
            )
    print(f"{model.name}: done after {time.process_time():.0f} s", flush=True)


def compare(args: argparse.Namespace) -> tuple[pd.DataFrame, ...]:
    main, equal, targets, winners = [], [], [], []
    for model in COMPARED:
        for method, fitted, y, sets, proba in fits(model, list(METHODS), args):
            key = {"Model": model.name, "Method": method}
            main.append(key | measures(y, sets, proba))
            equal.append(key | measures(y, sets_at_equal_coverage(fitted, y, proba), proba))
            if method == "auto":
                best = fitted.leaderboard_.iloc[0]
                winners.append("size matching" if best.size_match else best.calibrator)
            for sampling, t in SAMPLING.items() if method == "PS" else ():
                errors = {
                    target: 100 * cp_ece(y, sets, proba, uniform=True, target=target, t=t, random_state=0)
                    for target in ("power", "exponential", "logarithmic")
                }
                targets.append({"Model": model.name, "Sampling": sampling, **errors})
    return tuple(map(pd.DataFrame, (main, equal, targets, {"Winner": winners})))


def pretraining(args: argparse.Namespace) -> pd.DataFrame:
    records = []
    for model in PRETRAINING:
        for _, _, y, sets, proba in fits(model, ["PS"], args):
            rows = read_outcomes(y, sets, range(sets.shape[1]), None, None)
            _, tau = rows.fit_target(proba.argmax(axis=1) == y, False, "power", None, 1)
            key = {"Model": model.name.removesuffix(" clean"), "Training rows": f"{model.train_fraction:.0%}"}
            records.append(key | measures(y, sets, proba) | {"τ": tau})
    return pd.DataFrame(records)


def against_ps(records: pd.DataFrame) -> str:
    means = records.groupby(["Method", "Model"], sort=False).mean()
    rows = []
    for method in METHODS:
        ours, ps = means.loc[method], means.loc["PS"]
        ratio, gap = ours / ps, ours.Accuracy - ps.Accuracy
        met = (ratio[UNIFORM] <= 0.85) & (ratio.Size <= 1.1) & (gap >= -1)
        changes = np.exp(np.log(ratio[[STANDARD, UNIFORM, POOLED, "Size"]]).mean()) - 1
        rows.append(
            {
                "Method": method,
                **changes.map("{:+.0%}".format),
                "Worst accuracy change": f"{gap.min():+.2f}",
                "Mean coverage": f"{ours.Coverage.mean():.1f}",
                "Lowest coverage": f"{ours.Coverage.min():.1f}",
                "Aim met": f"{met.sum()} of {len(met)}",
            }
        )
    return markdown(pd.DataFrame(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds predictions/, text/ and image/")
    parser.add_argument(
        "--cache", type=Path, required=True, help="where trained models' predictions are kept"
    )
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--out", type=Path, default=RESULTS)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "The calibration data has", SmartCalWarning)
    table, equal, targets, winners = compare(args)
    chosen = ", ".join(f"{name} {count}" for name, count in winners.Winner.value_counts().items())
    parts = [
        "# Prediction sets",
        f"`python -m benchmarks.sets --data DIR --cache DIR`. Randomised APS at α = 0.1. "
        f"Each of {args.seeds} seeds gives 20% of a model's held-out rows to `fit` and "
        "tests on the rest; CIFAR-100 has 10,000 such rows and clinc150 9,000. "
        "Cells are percentages, size and τ apart: mean (standard deviation) over seeds. "
        "CP-ECE is for top-1 accuracy and the power target, with τ fitted on the test rows. "
        '"Uni, pooled" joins sizes with under 20 rows.',
        "## Change against PS",
        "Geometric means over the models. The aim is a uniform CP-ECE at least 15% lower, with sets at most "
        "1.1 times as large and accuracy within one point.",
        against_ps(table),
        f"What `auto` chose: {chosen}.",
        "At equal coverage:",
        against_ps(equal),
        "## Every model (the paper's Tables 1 and 2)",
        mean_and_spread(table),
        "## Uniform CP-ECE of PS by target curve (Table 3)",
        "One label is drawn for each row, as in the paper.",
        mean_and_spread(targets),
        "## At equal coverage (Table 4)",
        "The threshold is set on the test labels. Where the top label alone is right more than 90% of the "
        "time, every set holds just that label.",
        mean_and_spread(equal),
        "## Pretrained against from scratch, with PS (section 5.3)",
        "`minilm` and `resnet50` are linear heads on frozen pretrained backbones; `fasttext` and `cnn` are "
        "trained from scratch. All training rows are 13,500 for clinc150 and 6,000 for cifar100, "
        "which has 4,000 held-out rows here.",
        mean_and_spread(pretraining(args)),
    ]
    args.out.write_text("\n\n".join(parts) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()

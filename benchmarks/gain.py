"""How often the gain's intervals hold the truth, and how often each verdict is given, on simulated scores.

python -m benchmarks.gain [--runs 120] [--calibrator NAME]
"""

import argparse
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

import smartcal
from smartcal.report import check_drift, estimate_gain, measure_gain

POPULATION = 20_000


@dataclass
class World:
    """A population whose true class probabilities are known, and a model that is off by a temperature."""

    n_classes: int
    temperature: float
    n_rows: int = 2_000
    rare: bool = False

    @cached_property
    def logits(self) -> np.ndarray:
        logits = np.random.default_rng(0).normal(
            0, 1.2 if self.n_classes == 2 else 2, (POPULATION, self.n_classes)
        )
        return logits + np.eye(self.n_classes)[0] * 5.2 * self.rare

    @cached_property
    def truth(self) -> np.ndarray:
        return softmax(self.logits, axis=1)

    @cached_property
    def scores(self) -> np.ndarray:
        return softmax(self.logits * self.temperature, axis=1)

    def draw(
        self, rng: np.random.Generator, truth: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        rows = rng.integers(POPULATION, size=self.n_rows)
        chances = (self.truth if truth is None else truth)[rows]
        return self.scores[rows], (chances.cumsum(axis=1) > rng.random((self.n_rows, 1))).argmax(axis=1)

    def true_metrics(self, proba: np.ndarray) -> pd.Series:
        """Each metric over the whole population, with labels averaged out."""
        truth, top = self.truth, proba.argmax(axis=1)
        right = truth[np.arange(POPULATION), top]
        columns = [1] if self.n_classes == 2 else range(self.n_classes)

        def ece(stated: np.ndarray, real: np.ndarray) -> float:
            return (
                np.abs(np.bincount(np.minimum(stated * 15, 14).astype(int), stated - real)).sum() / POPULATION
            )

        metrics = {
            "log_loss": -(truth * np.log(np.maximum(proba, 1e-15))).sum(axis=1).mean(),
            "brier": (1 - 2 * (truth * proba).sum(axis=1) + (proba**2).sum(axis=1)).mean()
            / (2 if self.n_classes == 2 else 1),
            "ece": np.mean([ece(proba[:, k], truth[:, k]) for k in columns]),
            "accuracy": right.mean(),
        }
        if self.n_classes > 2:
            return pd.Series({**metrics, "confidence_ece": ece(proba.max(axis=1), right)})
        both = np.repeat([0, 1], POPULATION)
        return pd.Series(
            {**metrics, "auc": roc_auc_score(both, np.tile(proba[:, 1], 2), sample_weight=truth.T.ravel())}
        )


def simulate(world: World, calibrator: object, runs: int) -> pd.DataFrame:
    """A row for each run and way of measuring. The truth is that of the calibrator fitted on all rows."""
    before, records = world.true_metrics(world.scores), []
    # Twice the odds for the last class, with the scores unchanged.
    shifted = softmax(world.logits + np.log(2) * np.eye(world.n_classes)[-1], axis=1)
    for run in range(runs):
        rng = np.random.default_rng([run, world.n_classes, round(10 * world.temperature), world.rare])
        scores, y = world.draw(rng)
        fitted = (
            clone(calibrator).set_params(classes=list(range(world.n_classes)), on_doubt="warn").fit(scores, y)
        )
        after = world.true_metrics(fitted.predict_proba(world.scores))
        later = world.draw(rng)
        drift = {
            "false_alarm": check_drift(fitted, *later).verdict == "drifted",
            "shift_found": check_drift(fitted, *world.draw(rng, shifted)).verdict == "drifted",
        }
        gains = {
            "nested folds": estimate_gain(fitted, scores, y, random_state=run),
            "test file": measure_gain(fitted, *later, random_state=run),
        }
        for way, gain in gains.items():
            record = {"way": way, "helps": gain.verdict == "helps", **drift}
            for column, truth in (("before", before), ("after", after), ("change", after - before)):
                low, high = (gain.table.loc[truth.index, f"{column}_{end}"] for end in ("low", "high"))
                record |= ((low - 1e-9 <= truth) & (truth <= high + 1e-9)).add_prefix(f"{column} ").to_dict()
            records.append(record)
    return pd.DataFrame(records)


WORLDS = {
    "2 classes, calibrated": World(2, 1),
    "2 classes, overconfident by 2": World(2, 2),
    "2 classes, timid by 2": World(2, 0.5),
    "2% events, overconfident by 2": World(2, 2, rare=True),
    "5 classes, calibrated": World(5, 1),
    "5 classes, overconfident by 2": World(5, 2),
}


def table(frame: pd.DataFrame) -> str:
    lines = [[*frame.index.names, *frame.columns], ["---"] * (frame.index.nlevels + frame.shape[1])]
    for names, row in frame.iterrows():
        cells = ["" if pd.isna(share) else f"{share:.1%}" for share in row]
        lines.append([*np.atleast_1d(names), *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=120)
    parser.add_argument("--calibrator", help="One calibrator, which is quicker than the default search")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results" / "gain.md")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", smartcal.SmartCalWarning)
    runs, name = {}, arguments.calibrator
    model = smartcal.make_calibrator(name) if name else smartcal.SmartCal()
    command = (
        f"--runs {arguments.runs} --calibrator {name}`:"
        if name
        else f"--runs {arguments.runs}`: the default `SmartCal()` on"
    )
    for name, world in WORLDS.items():
        runs[name] = simulate(world, model, arguments.runs).set_index("way").astype(float)
        print(f"done: {name}", flush=True)
    runs["All"] = pd.concat(runs.values()).drop(columns="helps")
    rates = pd.concat(runs, names=["Scores", "Measured by"]).groupby(level=[0, 1], sort=False).mean()

    def columns(prefix: str) -> pd.DataFrame:
        return rates.filter(like=prefix).rename(columns=lambda name: name.removeprefix(prefix))

    drift = rates.xs("test file", level=1)[["false_alarm", "shift_found"]]
    text = "\n\n".join(
        [
            "# Verdicts and intervals on simulated scores",
            f"`python -m benchmarks.gain {command} "
            "2,000 rows. A rate near 95% "
            f"has a standard error of {np.sqrt(0.95 * 0.05 / arguments.runs):.1%} for one kind of scores.",
            '## The verdict "helps", and how often the 95% interval of the change holds the truth',
            table(columns("change ").assign(helps=rates["helps"])[["helps", *columns("change ")]]),
            "## How often the interval of the value before calibration holds the truth",
            table(columns("before ")),
            "## How often the interval of the value after calibration holds the truth",
            table(columns("after ")),
            '## The verdict "drifted" on 2,000 newer rows',
            table(drift.set_axis(["Nothing changed", "One class's odds doubled"], axis=1)),
        ]
    )
    arguments.out.write_text(text + "\n", encoding="utf-8")
    print(text)


if __name__ == "__main__":
    main()

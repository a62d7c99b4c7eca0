"""Time and memory of randomised APS against MAPIE's.

python -m benchmarks.sets_speed
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Self

import numpy as np
from mapie.classification import SplitConformalClassifier
from sklearn.base import BaseEstimator, ClassifierMixin

from smartcal.conformal import ConformalClassifier

RESULTS = Path(__file__).parent / "results" / "sets_speed.md"


class GivenScores(ClassifierMixin, BaseEstimator):
    """MAPIE wants a classifier; this one's predictions cost nothing."""

    def fit(self, proba: np.ndarray, y: np.ndarray) -> Self:
        self.classes_ = np.arange(proba.shape[1])
        return self

    def predict_proba(self, proba: np.ndarray) -> np.ndarray:
        return proba

    def predict(self, proba: np.ndarray) -> np.ndarray:
        return proba.argmax(axis=1)


def simulate(rows: int, classes: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Calibrated probabilities, made in place so that making them sets no memory peak."""
    rng = np.random.default_rng(seed)
    proba = rng.standard_normal((rows, classes))
    proba *= 5
    np.exp(proba, out=proba)
    proba /= proba.sum(axis=1, keepdims=True)
    return proba, np.array([np.searchsorted(row.cumsum()[:-1], rng.random()) for row in proba])


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(library: str, rows: int, classes: int) -> list[float]:
    (proba, y), (new, truth) = simulate(rows, classes, 0), simulate(rows, classes, 1)
    before, start = peak_megabytes(), time.perf_counter()
    if library != "SmartCal":
        model = SplitConformalClassifier(GivenScores().fit(proba, y), 0.9, "aps", random_state=0)
        model.conformalize(proba, y)
        fitted = time.perf_counter()
        sets = model.predict_set(new, conformity_score_params={"include_last_label": "randomized"})[1][..., 0]
    else:
        model = ConformalClassifier(calibrator=None, allow_empty=True).fit(proba, y)
        fitted = time.perf_counter()
        sets = model.predict_sets(new)
    end, memory = time.perf_counter(), peak_megabytes() - before
    return [fitted - start, end - fitted, memory, sets[np.arange(rows), truth].mean(), sets.sum() / rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--out", type=Path, default=RESULTS)
    args = parser.parse_args()
    lines = [
        "# Speed of randomised APS\n",
        f"`python -m benchmarks.sets_speed`. {args.rows:,} rows × "
        f"{args.classes:,} classes set the threshold and as many get sets, at α = 0.1 with no calibrator. "
        "Memory is the peak "
        f"beyond the inputs, which take {args.rows * args.classes * 8 / 2**20:.0f} MiB each.\n",
        "| Library | Threshold, s | Sets, s | Memory, MiB | Coverage | Size |",
        "|---|---|---|---|---|---|",
    ]
    totals = []
    for library in (f"MAPIE {version('mapie')}", "SmartCal"):
        # A process of its own gives each library its own memory peak.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            fit, predict, memory, covered, size = pool.submit(
                measure, library, args.rows, args.classes
            ).result()
        totals.append(fit + predict)
        cells = f"{fit:.2f} | {predict:.2f} | {memory:.0f} | {covered:.1%} | {size:.2f}"
        lines.append(f"| {library} | {cells} |")
    lines.append(f"\nSmartCal is {totals[0] / totals[1]:.1f} times as fast in all.")
    args.out.write_text("\n".join(lines) + "\n", encoding="utf-8")
    print("\n".join(lines))


if __name__ == "__main__":
    main()

"""Real tasks for the benchmarks: stored predictions of classical learners, and files of deployed models.

To train and store the predictions: ``python -m benchmarks._real_data --data DIR --kind KIND --out DIR``.
"""

import argparse
import csv
import itertools
import subprocess
import warnings
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

RESULTS = Path(__file__).parent / "results"
QUICK_LEARNERS = ("decision_tree", "naive_bayes", "logistic_regression", "knn", "random_forest")
MOST_TABLE_ROWS, MOST_FEATURES = 3000, 120


@dataclass(frozen=True)
class RealTask:
    """Scores are (n, K); labels are column numbers."""

    name: str
    family: str
    domain: str
    input_kind: str
    scores: np.ndarray
    y: np.ndarray
    test_scores: np.ndarray
    test_y: np.ndarray
    segments: np.ndarray | None = None
    test_segments: np.ndarray | None = None

    @property
    def n_classes(self):
        return self.scores.shape[1]

    @property
    def reading(self):
        """The arguments that tell an estimator how to read the scores."""
        return {"input_kind": self.input_kind, "classes": list(range(self.n_classes))}

    def with_rows(self, n_rows, seed=0):
        """The task with at most this many calibration rows."""
        rows = np.random.default_rng([zlib.crc32(self.name.encode()), seed]).permutation(len(self.y))[:n_rows]
        segments = None if self.segments is None else self.segments[rows]
        return replace(self, scores=self.scores[rows], y=self.y[rows], segments=segments)


def commit():
    command = ["git", "rev-parse", "--short", "HEAD"]
    return subprocess.run(command, cwd=RESULTS, capture_output=True, text=True).stdout.strip() or "unknown"


def add_arguments(parser):
    parser.add_argument("--tasks", type=Path, help="A folder written by benchmarks._real_data")
    parser.add_argument("--data", type=Path, help="The folder of deployed.csv")
    return parser


def _two_columns(scores, input_kind):
    scores = scores.astype(np.float64).reshape(len(scores), -1)
    if scores.shape[1] > 1:
        return scores
    return np.hstack([np.zeros_like(scores) if input_kind == "logits" else 1 - scores, scores])


def stored_tasks(folder):
    for path in sorted(Path(folder).glob("*.npz")):
        with np.load(path) as task:
            kind = str(task["input_kind"])
            parts = [
                (_two_columns(task[f"{part}_scores"], kind), task[f"{part}_labels"].astype(np.intp))
                for part in ("calibration", "test")
            ]
            yield RealTask(path.stem, str(task["family"]), "classical", kind, *parts[0], *parts[1])


def deployed_tasks(data, role, manifest="deployed.csv"):
    """Each file of the role, split in half at random."""
    with (Path(data) / manifest).open(encoding="utf-8", newline="") as lines:
        entries = [entry for entry in csv.DictReader(lines) if entry["role"] == role]
    for entry in entries:
        with np.load(Path(data) / entry["file"]) as arrays:
            kind = "logits" if "logits" in arrays else "probabilities"
            scores = _two_columns(arrays["logits" if kind == "logits" else "probs"], kind)
            y, segments = arrays["labels"].astype(np.intp), arrays.get("segments")
        fit, test = np.array_split(
            np.random.default_rng(zlib.crc32(entry["name"].encode())).permutation(len(y)), 2
        )
        yield RealTask(
            entry["name"], entry["family"], entry.get("domain", "network"), kind, scores[fit], y[fit],
            scores[test], y[test], *(() if segments is None else (segments[fit], segments[test])),
        )  # fmt: skip


def log_loss(y, proba):
    return float(-np.log(np.maximum(proba[np.arange(len(y)), y], 1e-15)).mean())


def loss_ratio(losses, references):
    """The geometric mean of the ratios. A hundredth is added to each, or losses near 0 would decide it."""
    return float(np.exp(np.mean(np.log((np.asarray(losses) + 0.01) / (np.asarray(references) + 0.01)))))


def train_tasks(data, kind, folder):
    """Stores the held-out predictions of classical learners on the tables of ``tabular.csv``."""
    from smartcal_workers.classifiers import Trainer, default_classifiers
    from smartcal_workers.sources import load_dataset

    with (data / "tabular.csv").open(encoding="utf-8", newline="") as lines:
        tables = [e for e in csv.DictReader(lines) if (e["role"] == "benchmark") == (kind == "benchmark")]
    if kind != "benchmark":
        tables = [entry for entry in tables if int(entry["features"]) <= MOST_FEATURES]
    learners = default_classifiers("tabular")
    # A folder that exists is taken as complete.
    unfinished = folder.with_name(f"{folder.name}.unfinished")
    unfinished.mkdir(parents=True, exist_ok=True)
    for entry, in_turn in zip(tables, itertools.cycle(learners)):
        most_rows = MOST_TABLE_ROWS if kind == "quick" else 5000
        trainer = Trainer(load_dataset(data / entry["file"], max_rows=most_rows))
        for learner in {"benchmark": learners, "knowledge": [in_turn], "quick": QUICK_LEARNERS}[kind]:
            with warnings.catch_warnings(action="ignore"):
                scores = trainer.predict(learner)
            np.savez(unfinished / f"{entry['name']}__{learner}.npz", **vars(scores), family=entry["family"])
    unfinished.rename(folder)


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=train_tasks.__doc__)
    arguments.add_argument("--data", type=Path, required=True, help="The folder of tabular.csv")
    arguments.add_argument(
        "--kind",
        choices=["benchmark", "knowledge", "quick"],
        required=True,
        help="Ten learners a benchmark table, one of them a knowledge table, or five quick ones",
    )
    arguments.add_argument("--out", type=Path, required=True)
    given = arguments.parse_args()
    train_tasks(given.data, given.kind, given.out)

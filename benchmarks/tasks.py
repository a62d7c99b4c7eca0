"""The tasks and the peers that the quality and the speed benchmark share."""

import argparse
import hashlib
import json
import subprocess
import time
import warnings
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator

from smartcal.grid import TaskScores
from smartcal.records import unpack_scores
from smartcal_kb import Store, TaskKey

HERE = Path(__file__).parent
N_AUTHORS_TASKS = 20


@dataclass(frozen=True)
class Task:
    key: TaskKey
    family: str
    scores: TaskScores


def parser(description):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--kb", required=True, help="A knowledge base built from knowledge_base.toml")
    arguments.add_argument("--authors", type=Path, help="The Python of an environment with smartcal==0.1.16")
    return arguments


def guided_the_design(family):
    """The calibrators and the blend were designed on this half of the knowledge families."""
    return zlib.crc32(family.encode()) % 2 == 0


def read_tasks(kb, role):
    """The tabular tasks of a role, with all their calibration rows."""
    with Store(kb, create=False) as store:
        rows = store.query(
            "SELECT d.name, d.content_hash, t.classifier, t.seed, t.variant, max(t.n_calibration), "
            "d.family, d.role FROM tasks t JOIN datasets d ON d.id = t.dataset_id "
            "WHERE d.modality = 'tabular' AND t.error IS NULL GROUP BY 1, 2, 3, 4, 5, 7, 8"
        ).rows
        return [
            Task(TaskKey(*key), family, unpack_scores(store.predictions(TaskKey(*key))))
            for *key, family, its_role in sorted(map(tuple, rows))
            if its_role == role and not (role == "knowledge" and guided_the_design(family))
        ]


def spread_out(tasks, n):
    return [tasks[index] for index in sorted(np.random.default_rng(0).permutation(len(tasks))[:n])]


def timed(function, *arguments):
    """The result, and the processor seconds that it took."""
    started = time.process_time()
    return function(*arguments), time.process_time() - started


class _Given(ClassifierMixin, BaseEstimator):
    """A classifier whose input is already its probabilities."""

    def fit(self, X, y):
        self.classes_ = np.arange(X.shape[1])
        return self

    def predict_proba(self, X):
        return X

    def predict(self, X):
        return X.argmax(axis=1)


def scikit_learn(method):
    def fit(scores, y):
        rows = np.arange(len(y))
        given = FrozenEstimator(_Given().fit(scores, y))
        return CalibratedClassifierCV(given, method=method, cv=[(rows, rows)]).fit(scores, y)

    return fit


def probmetrics(method):
    from probmetrics.calibrators import get_calibrator

    def fit(scores, y):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return get_calibrator(method).fit(scores, y)

    return fit


def run_authors(python, task):
    """The authors' package on one task, in its own environment: probabilities or an error, and seconds."""
    scores = task.scores
    name = hashlib.sha256(scores.calibration_scores.tobytes() + json.dumps(task.key).encode()).hexdigest()[
        :20
    ]
    folder = HERE / "cache" / "authors" / name
    if not (folder / "out.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(
            folder / "in.npz",
            p=scores.calibration_scores,
            y=scores.calibration_labels,
            test=scores.test_scores,
        )
        command = [python.absolute(), "-I", HERE.absolute() / "authors.py"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    with np.load(folder / "out.npz") as result:
        return (result["proba"] if "proba" in result else str(result["error"])), float(result["seconds"])

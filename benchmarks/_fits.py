"""Fits each method to each real task, and scores it on the test rows."""

import argparse
import itertools
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from threadpoolctl import threadpool_limits

import smartcal
from benchmarks import _real_data

DEFAULT, RAW, RIVAL = "SmartCal", "uncalibrated", "probmetrics logistic"
ALL_ROWS = 0
# How often a task's few rows are drawn. A deployed model's domain has few tasks, so each needs more draws.
DRAWS = {"classical": 3, "network": 3}
DEPLOYED_DRAWS = 10
#: Each is also a method: the default, tuned for that metric.
OTHER_METRICS = ("brier", "ece", "confidence_ece", "mce")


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
    def fit(scores, y):
        from probmetrics.calibrators import get_calibrator

        return get_calibrator(method).fit(scores, y)

    return fit


class _Probcal:
    """It takes two classes only."""

    def __init__(self, scores, y):
        from probcal import CalibratorSelector

        self.selector = CalibratorSelector().fit(scores[:, 1], y)

    def predict_proba(self, scores):
        second = self.selector.predict_proba(scores[:, 1])
        return np.c_[1 - second, second]


#: These take probabilities and labels.
PEERS = {
    RAW: lambda scores, y: _Given(),
    RIVAL: probmetrics("logistic"),
    "probmetrics ts-mix": probmetrics("ts-mix"),
    **{f"scikit-learn {name}": scikit_learn(name) for name in ("sigmoid", "isotonic", "temperature")},
}

TWO_CLASS_PEERS = {"probcal": _Probcal}


def estimator(method, task):
    if method == "learned":
        return smartcal.make_calibrator("learned", **task.reading)
    options = {
        DEFAULT: {},
        "no knowledge": {"meta_model": "portfolio"},
        "free": {"preserve": None},
        "ranking": {"preserve": "ranking"},
        "prediction": {"preserve": "prediction"},
        **{metric: {"metric": metric} for metric in OTHER_METRICS},
    }
    return smartcal.SmartCal(**options[method], **task.reading)


def probabilities(task, scores):
    return softmax(scores, axis=1) if task.input_kind == "logits" else scores


def measure(method, task, described=True):
    """Test scores and processor seconds; nothing but the error if a peer crashes.

    To be ``described`` a fit is saved to disk, which slows the next fit, and a peer's never is.
    """
    started = time.process_time()
    if peer := (PEERS | TWO_CLASS_PEERS).get(method):
        try:
            fitted = peer(probabilities(task, task.scores), task.y)
            seconds = time.process_time() - started
            proba = np.asarray(fitted.predict_proba(probabilities(task, task.test_scores)), float)
            if proba.shape != task.test_scores.shape or not np.isfinite(proba).all():
                raise ValueError("not one finite column for each class")
        except Exception as error:  # noqa: BLE001 - a crash is a result
            return {"error": repr(error)[:200]}
    else:
        fitted = estimator(method, task).fit(task.scores, task.y)
        seconds = time.process_time() - started
        proba = fitted.predict_proba(task.test_scores)
    extra = {}
    if described and not peer:
        extra = order_kept(task, proba) | {
            "noted": any("breaks the order" in note for note in getattr(fitted, "notes_", [])),
            "bytes": file_size(fitted),
            "members": int((fitted.leaderboard_["weight"] > 0).sum()) if method != "learned" else 0,
        }
    classes = list(range(task.n_classes))
    for name in OTHER_METRICS[1:] if method in (DEFAULT, *OTHER_METRICS) else ():
        extra[name] = float(getattr(smartcal.metrics, name)(task.test_y, proba, classes=classes))
    brier = float(((proba - np.eye(task.n_classes)[task.test_y]) ** 2).sum(axis=1).mean())
    return {"loss": _real_data.log_loss(task.test_y, proba), "brier": brier, "seconds": seconds, **extra}


def file_size(fitted):
    with tempfile.TemporaryDirectory() as folder:
        fitted.save(path := Path(folder) / "calibrator.json")
        return path.stat().st_size


def order_kept(task, proba):
    """On the test rows: top classes changed, pairs reversed, and pairs of different scores that now tie."""
    scores = task.test_scores
    if task.n_classes == 2:
        lead = scores[:, 1] - scores[:, 0] if task.input_kind == "logits" else scores[:, 1]
        order = np.argsort(lead, kind="stable")
        before, after = lead[order], proba[order, 1]
    else:
        order = np.argsort(scores, axis=1, kind="stable")
        before, after = (np.take_along_axis(part, order, axis=1) for part in (scores, proba))
    # Scores that agree to seven digits are the same but for their own rounding.
    apart, steps = np.diff(before) > 1e-7 * np.abs(before[..., 1:]), np.diff(after)
    leads = np.sort(scores, axis=1)[:, -2] < scores.max(axis=1)
    return {
        "changed": float(((proba.argmax(axis=1) != scores.argmax(axis=1)) & leads).mean()),
        "reversed": int((apart & (steps < 0)).sum()),
        "tied": int((apart & (steps == 0)).sum()),
    }


def read_tasks(arguments, role):
    """Besides the roles: "timed" is the stored tasks, "networks" the knowledge files of predictions.csv."""
    if role == "timed":
        return list(_real_data.stored_tasks(arguments.tasks))
    if role == "networks":
        return list(_real_data.deployed_tasks(arguments.data, "knowledge", "predictions.csv"))
    manifests = ("deployed.csv", "predictions.csv") if role == "benchmark" else ("deployed.csv",)
    files = [task for name in manifests for task in _real_data.deployed_tasks(arguments.data, role, name)]
    return [*_real_data.stored_tasks(arguments.tasks), *files]


def _rows(method, arguments, role, sizes):
    tasks = [t for t in read_tasks(arguments, role) if t.n_classes == 2 or method not in TWO_CLASS_PEERS]
    described = role in ("knowledge", "networks")
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        # Imports and compilation stay out of the times.
        for task in {task.n_classes == 2: task for task in tasks[::-1]}.values():
            measure(method, task.with_rows(300), described)
        for task, size in itertools.product(tasks, sizes):
            for draw in range(DRAWS.get(task.domain, DEPLOYED_DRAWS) if 0 < size < len(task.y) else 1):
                row = {"task": task.name, "size": size, "draw": draw, "family": task.family}
                row |= {"domain": task.domain, "classes": task.n_classes}
                yield row | measure(method, task.with_rows(size, draw) if size else task, described)


def results(method, arguments, role, sizes=(ALL_ROWS,), cache=None):
    """A row for each task, size and draw. A peer's are kept in ``cache``; SmartCal's are always measured."""
    path = cache and method in PEERS | TWO_CLASS_PEERS and cache / f"{role}-{method.replace(' ', '-')}.jsonl"
    if path and path.exists():
        table = pd.read_json(path, lines=True, dtype={"task": str, "family": str})
    else:
        table = pd.DataFrame(_rows(method, arguments, role, sizes))
        if path:
            cache.mkdir(parents=True, exist_ok=True)
            table.to_json(path, orient="records", lines=True, double_precision=15)
    return table[table["size"].isin(sizes)].set_index(["task", "size", "draw"]).sort_index()


def parser(description):
    return _real_data.add_arguments(argparse.ArgumentParser(description=description))


def ratio(ours, theirs, measure="loss"):
    """The geometric mean over families of the loss ratio, and a 95% bootstrap interval over families."""
    logs = np.log((ours[measure] + 0.01) / (theirs[measure].reindex(ours.index) + 0.01)).dropna()
    return np.exp(by_family(logs, ours["family"]))


def by_family(values, families):
    """The mean over families, and a 95% bootstrap interval over them."""
    each = values.groupby(families).mean().to_numpy()
    means = np.random.default_rng(0).choice(each, (4000, len(each))).mean(axis=1)
    return np.array([each.mean(), *np.quantile(means, [0.025, 0.975])])


def shown(found):
    return f"{found[0]:.4f} ({found[1]:.3f} to {found[2]:.3f})" if found[1] < found[2] else f"{found[0]:.4f}"


def harmed(ours, raw):
    """The share of tasks whose Brier score is over 2%, and over 0.001, above the uncalibrated one."""
    before = raw["brier"].reindex(ours.index)
    worse = (ours["brier"] > before + np.maximum(0.02 * before, 0.001))[ours["brier"].notna()]
    return by_family(worse, ours["family"])

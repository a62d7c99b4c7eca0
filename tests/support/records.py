"""Small knowledge-base records for tests."""

import json

from smartcal_kb import DatasetRecord, EvaluationRecord, SettingKey, TaskKey, TaskRecord

VIEWS = ("results", "winners", "best_settings", "meta_features", "leaderboard", "failures")


def task_key(dataset="wine", classifier="forest", seed=0, n_calibration=100):
    return TaskKey(dataset, f"hash of {dataset}", classifier, seed, "clean", n_calibration)


KEY = task_key()


def task_records(key=KEY, family=None, role="knowledge", **details):
    return [DatasetRecord(key.dataset, key.content_hash, family, role), TaskRecord(key, 3, 50, **details)]


def setting(calibrator, version=1, **params):
    return SettingKey(calibrator, version, json.dumps(params))


def scored(calibrator, key=KEY, **metrics):
    """Each metric is a (cv, test) pair, or one value for both."""
    pairs = {name: value if isinstance(value, tuple) else (value, value) for name, value in metrics.items()}
    scores = {
        (split, name): pair[i] for name, pair in pairs.items() for i, split in enumerate(["cv", "test"])
    }
    return EvaluationRecord(key, setting(calibrator) if isinstance(calibrator, str) else calibrator, scores)


def view_contents(store):
    """Every view's rows, without the ids that depend on the order of writing."""
    contents = {}
    for view in VIEWS:
        columns, rows = store.query(f"SELECT * FROM {view}")
        start = 1 if columns[0] == "task_id" else 0
        contents[view] = sorted((row[start:] for row in rows), key=repr)
    return contents

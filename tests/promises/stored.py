"""What each stored example must go on giving."""

import warnings

import numpy as np

import smartcal
from smartcal_kb import Store, TaskKey

QUERIES = {
    "results": "SELECT dataset, classifier, calibrator, params, split, metric, value FROM results",
    "winners": "SELECT dataset, classifier, metric, calibrator, params, value FROM winners",
    "meta_features": "SELECT dataset, classifier, feature, value FROM meta_features",
    "leaderboard": "SELECT metric, calibrator, tasks, wins, mean_rank FROM leaderboard",
    "failures": "SELECT dataset, classifier, calibrator, error FROM failures",
}
TASK = TaskKey("first", "hash-first", "forest", 0, "clean", 60)
SCORES = [[0.7, 0.2, 0.1], [0.0, 1.0, 0.0], [0.34, 0.33, 0.33], [0.02, 0.08, 0.9]]


def calibrator_output(path):
    loaded = smartcal.load(path)
    scores = np.array(SCORES)[:, 0] if len(loaded.classes_) == 2 else SCORES
    output = {"classes": loaded.classes_.tolist(), "proba": loaded.predict_proba(scores).tolist()}
    if hasattr(loaded, "predict_sets"):
        output["sets"] = loaded.predict_sets(scores, row_ids=[1, 2, 3, 4]).tolist()
    return output


def meta_model_output(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", smartcal.SmartCalWarning)
        found = smartcal.recommend(SCORES * 15, [0, 1, 2] * 20, top_k=2, meta_model=path)
    return [list(item) for item in found]


def store_output(store: Store):
    output = {name: sorted(map(list, store.query(sql).rows), key=repr) for name, sql in QUERIES.items()}
    output["predictions"] = store.predictions(TASK)["test_scores"][:3].tolist()
    return output

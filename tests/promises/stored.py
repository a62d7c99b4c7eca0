"""What each stored example must go on giving."""

import json
import warnings

import numpy as np

import smartcal
from smartcal.inputs import Scores
from smartcal.meta import read_meta_model
from smartcal_kb import Store, TaskKey

QUERIES = {
    "results": "SELECT dataset, classifier, calibrator, params, split, metric, value FROM results",
    "winners": "SELECT dataset, classifier, metric, calibrator, params, value FROM winners",
    "meta_features": "SELECT dataset, classifier, feature, value FROM meta_features",
    "leaderboard": "SELECT metric, calibrator, tasks, wins, mean_rank FROM leaderboard",
    "failures": "SELECT dataset, classifier, calibrator, error FROM failures",
}
TASK = TaskKey("first", "hash-first", "forest", 0, "clean", 60)
SEGMENTS = ["north", "south", "north", "elsewhere"]
SCORES = [[0.7, 0.2, 0.1], [0.0, 1.0, 0.0], [0.34, 0.33, 0.33], [0.02, 0.08, 0.9]]
#: Scores of each other kind, from three classes' probabilities.
OF_KIND = {
    "percentages": lambda p: 100 * p,
    "log_probabilities": lambda p: np.log(p[:, 0] + 1e-9).clip(max=0),
    "ratings": lambda p: np.ceil(5 * p[:, 0]),
    "normalise": lambda p: p / 2,
    "stack": lambda p: {"judge": p[:, 0], "stars": np.where(p[:, 1] < 0.9, np.ceil(5 - 5 * p[:, 1]), np.nan)},
}


def calibrator_output(path):
    loaded = smartcal.load(path)
    scores = np.array(SCORES)[:, 0] if len(loaded.classes_) == 2 else SCORES
    by = {} if loaded.calibration_.schema.segmentation is None else {"segments": SEGMENTS}
    output = {"classes": loaded.classes_.tolist(), "proba": loaded.predict_proba(scores, **by).tolist()}
    if hasattr(loaded, "predict_sets"):
        output["sets"] = loaded.predict_sets(scores, row_ids=[1, 2, 3, 4], **by).tolist()
    return output


def meta_model_output(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", smartcal.SmartCalWarning)
        found = smartcal.recommend(SCORES * 15, [0, 1, 2] * 20, top_k=2, meta_model=path)
    return [list(item) for item in found]


def multi_label_output(path):
    return smartcal.load(path).predict_proba(SCORES).tolist()


def kind_output(path):
    loaded = smartcal.load(path)
    return loaded.predict_proba(OF_KIND[path.stem.removeprefix("kind-")](np.array(SCORES))).tolist()


def rule_output(path):
    rule = smartcal.load(path)
    return {"decisions": rule.predict(SCORES).tolist(), "accepted": rule.accepts(SCORES).tolist()}


PAST_SCORES = Scores.softmax(np.sin(np.arange(600.0) ** 2).reshape(3, -1))


def prior_output(path):
    """What the prior says, apart from any fit."""
    prior = read_meta_model(path).prior
    stored, outputs = json.loads(path.read_text(encoding="utf-8"))["prior"], []
    for name in ("two_classes", "more_classes"):
        # Opening an older prior adds outputs, after those that it stored.
        network = getattr(prior, name)
        outputs.append(network(network.middle + 1)[: len(stored[name]["biases"][-1])].tolist())
    assert prior.for_new(PAST_SCORES).past == {}
    return [*outputs, prior.past[3].maps[0].transform(Scores(np.array(SCORES))).tolist()]


OUTPUTS = {
    "calibrator-*": calibrator_output,
    "meta-model-*": meta_model_output,
    "multi-label*": multi_label_output,
    "kind-*": kind_output,
    "rule-*": rule_output,
    "prior*": prior_output,
}


def store_output(store: Store):
    output = {name: sorted(map(list, store.query(sql).rows), key=repr) for name, sql in QUERIES.items()}
    output["predictions"] = store.predictions(TASK)["test_scores"][:3].tolist()
    return output

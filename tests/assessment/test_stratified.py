"""A sample that thins the low scores has heavy rows with few events. Its intervals must hold too."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtri, rel_entr, softmax
from sklearn.metrics import roc_auc_score

from smartcal import assess, compare

pytestmark = pytest.mark.slow

RUNS = 100
GRID = -4 + 1.5 * ndtri((np.arange(10_000) + 0.5) / 10_000)


def stratified(seed):
    """The logits, labels and weights of a calibrated model."""
    rng = np.random.default_rng(seed)
    logit = rng.normal(-4, 1.5, 30_000)
    weight = np.array([300.0, 30, 5, 1])[np.digitize(logit, [-4, -2.7, -1.5])]
    kept = rng.random(len(logit)) < 1 / weight
    return logit[kept], rng.random(kept.sum()) < expit(logit[kept]), weight[kept]


def test_a_calibrated_model_passes_and_its_intervals_hold():
    truth = {"slope": 1, "intercept": 0, "observed_over_expected": 1, "ici": 0, "smooth_ece": 0}
    both, mass = np.repeat([0, 1], len(GRID)), np.append(expit(-GRID), expit(GRID))
    truth["auc"] = roc_auc_score(both, np.tile(GRID, 2), sample_weight=mass)
    misses, alarms = dict.fromkeys(truth, 0), 0
    for logit, y, weight in map(stratified, range(RUNS)):
        found = assess(expit(logit), y, sample_weight=weight)
        alarms += found.verdict == "miscalibrated"
        for name, value in truth.items():
            misses[name] += not found.table.loc[name, "low"] <= value <= found.table.loc[name, "high"]
    assert max(alarms, *misses.values()) <= 10, (alarms, misses)


def test_odds_that_are_half_too_low_are_still_found():
    found = [assess(expit(z - np.log(2)), y, sample_weight=w) for z, y, w in map(stratified, range(20))]
    assert sum(each.verdict == "miscalibrated" for each in found) >= 18


def test_the_paired_loss_holds_its_true_value():
    right, rival = expit(GRID), expit(1.15 * GRID + 0.5)
    truth, misses = np.mean(rel_entr(right, rival) + rel_entr(1 - right, 1 - rival)), 0
    for logit, y, weight in map(stratified, range(RUNS)):
        models = {"right": expit(logit), "rival": expit(1.15 * logit + 0.5)}
        change = compare(models, y, sample_weight=weight).differences["rival"].loc["log_loss"]
        misses += not change["low"] <= truth <= change["high"]
    assert misses <= 10


def three_classes(seed, n_rows=30_000):
    """A calibrated model with two rare classes, a rival, the labels, which rows are kept, and weights."""
    rng = np.random.default_rng(seed)
    logits = rng.normal([0, -4.5, -4], [0, 1.5, 1.5], (n_rows, 3))
    right, rival = softmax(logits, axis=1), softmax(1.15 * logits + [0, 0.5, 0], axis=1)
    y = (rng.random((n_rows, 1)) > right.cumsum(axis=1)).sum(axis=1)
    weight = np.array([300.0, 30, 5, 1])[np.digitize(1 - right[:, 0], [0.04, 0.1, 0.25])]
    return right, rival, y, rng.random(n_rows) < 1 / weight, weight


def test_figures_over_all_classes_hold_their_true_values():
    right, rival, *_ = three_classes(RUNS, 200_000)
    both = np.repeat([0, 1], len(right))
    auc = np.mean([roc_auc_score(both, np.tile(p, 2), sample_weight=np.append(1 - p, p)) for p in right.T])
    truth = pd.Series({"auc": auc, "gain": rel_entr(right, rival).sum(axis=1).mean()})
    misses = 0
    for right, rival, y, kept, weight in map(three_classes, range(RUNS // 2)):
        found = compare({"right": right[kept], "rival": rival[kept]}, y[kept], sample_weight=weight[kept])
        figures = pd.DataFrame(
            {
                "auc": found.assessments["right"].table.loc["auc"],
                "gain": found.differences["rival"].loc["log_loss"],
            }
        )
        misses += (truth < figures.loc["low"]) | (figures.loc["high"] < truth)
    assert misses.max() <= 6, misses


def test_a_paired_interval_does_not_depend_on_the_order_of_the_classes():
    *models, y, kept, weight = three_classes(0)
    right, rival = (pd.DataFrame(each[kept], columns=["a", "b", "c"]) for each in models)
    labels = np.array(["a", "b", "c"])[y[kept]]
    same, turned = (
        compare({"right": right, "rival": each}, labels, sample_weight=weight[kept]).differences["rival"]
        for each in (rival, rival[["c", "a", "b"]])
    )
    pd.testing.assert_frame_equal(same, turned)

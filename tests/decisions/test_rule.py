import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit
from scipy.stats import beta
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

import smartcal
from benchmarks.decision_guarantees import CASES, trial
from smartcal import InputError, SmartCal, SmartCalWarning, make_calibrator
from smartcal.decisions import DecisionRule, plot_tradeoff
from tests.support.manual import run_page
from tests.support.scores import distorted

GOALS = [{"costs": [[0, 1], [20, 0]]}, {"max_error": 0.1}, {"min_precision": 0.85}, {"min_recall": 0.9}]


def rows(n=2000, seed=0, mean=0.0):
    rng = np.random.default_rng(seed)
    logits = rng.normal(mean, 2.5, n)
    return expit(1.6 * logits), (rng.random(n) < expit(logits)).astype(int)


def test_costs_flag_from_the_break_even_probability():
    rule = DecisionRule(costs=[[0, 1], [19, 0]], calibrator=None).fit(*rows())
    assert rule.predict([0.049, 0.051]).tolist() == [0, 1] and rule.accepts([0.5]).all()
    assert "above a probability of 5.0%" in rule.explanation_
    scores, y = rows()
    at_rule = rule.tradeoff_.set_index("threshold").loc[0.05]
    assert at_rule.cost == pytest.approx(np.mean((scores >= 0.05) * (1 - y) + 19 * (scores < 0.05) * y), 1e-5)


def test_costs_for_more_classes_and_by_label():
    scores, y, truth = distorted(3000, 3)
    names, costs = np.array(["a", "b", "c"]), np.array([[0, 1, 5], [9, 0, 1], [2, 2, -1]])
    frame = pd.DataFrame(costs, names, names).iloc[::-1, [1, 2, 0]]
    for given in (costs, frame, frame.to_dict("index")):
        rule = DecisionRule(costs=given, calibrator="temperature").fit(scores, names[y])
        assert np.mean(rule.predict(scores) == names[(truth @ costs).argmin(axis=1)]) > 0.98
    assert rule.tradeoff_.recall[1] == pytest.approx(np.mean(rule.predict(scores)[y == 1] == "b"), 1e-5)
    assert len(plot_tradeoff(rule, ax=Figure().subplots()).texts) == 3


@pytest.mark.parametrize(
    ("case", "goal"),
    [
        ("six tied scores", "min_precision"),
        ("surest rows wrong", "max_error"),
        ("just out of reach", "max_error"),
        ("groups of unequal size", "max_error"),
        ("weights", "min_precision"),
        ("groups of unequal size", "min_recall"),
    ],
)
@pytest.mark.slow
def test_guarantees_hold(case, goal):
    failed, met, _ = trial(CASES[case], goal, runs=80, seed=0, confidence=0.8)
    assert failed <= 0.25 and (met > 0.6 or case == "just out of reach")


def test_recall_takes_the_highest_order_statistic_that_is_safe():
    scores, y = rows(400)
    rule = DecisionRule(min_recall=0.9, calibrator=None).fit(scores, y)
    missed, positives = np.sum(rule.predict(scores)[y == 1] == 0), y.sum()
    chance = [beta.sf(0.1, k + 1, positives - k) for k in (missed, missed + 1)]
    assert chance[0] <= 0.1 < chance[1]


def test_the_guarantees_rows_fit_nothing():
    scores, y = rows(60)
    rule = DecisionRule(min_recall=0.5, calibrator="platt")
    fitted = rule.fit(scores, y).predict_proba(scores)
    changes = [
        not np.array_equal(clone(rule).fit(scores, y ^ (np.arange(60) == row)).predict_proba(scores), fitted)
        for row in range(60)
    ]
    assert sum(changes) == 18 and rule.guarantee_.rows == y[~np.array(changes)].sum()


@pytest.mark.parametrize(
    ("goal", "level", "passes"),
    [("max_error", 0.01, 0), ("min_precision", 0.99, 0), ("min_recall", 0.995, 1)],
)
def test_an_unmet_goal_fails_safe_and_says_what_would_do(goal, level, passes):
    scores, y = rows(400)
    with pytest.warns(SmartCalWarning, match=f"cannot show.*best level that they meet is {goal}="):
        rule = DecisionRule(**{goal: level}, calibrator="platt").fit(scores, y)
    passed = rule.accepts([0, 0.5, 1]) if goal == "max_error" else rule.predict([0, 0.5, 1])
    assert not rule.guarantee_.met and (passed == passes).all()
    assert clone(rule).set_params(**{goal: rule.guarantee_.best_level}).fit(scores, y).guarantee_.met
    assert plot_tradeoff(rule, ax=Figure().subplots()).get_legend_handles_labels()[1] == ["Not met"]


def test_the_rows_needed():
    scores, y = rows(100)
    with pytest.warns(SmartCalWarning, match="rows would be needed"):
        rule = DecisionRule(min_recall=0.99, calibrator=None).fit(scores, y)
    assert rule.guarantee_.rows_needed == pytest.approx(230 / y.mean(), rel=0.03)
    with pytest.warns(SmartCalWarning, match="no threshold looks good enough"):
        rule = DecisionRule(max_error=0.01, calibrator=None, classes=[0, 1]).fit(
            [0.3, 0.7] * 200, [0, 1, 0, 1, 0, 0, 1, 1] * 50
        )
    assert rule.guarantee_.rows_needed is None


@pytest.mark.parametrize("goal", GOALS, ids=lambda goal: next(iter(goal)))
def test_a_rule_survives_its_file(goal, tmp_path):
    (scores, y), (new, _) = rows(), rows(seed=1)
    rule = DecisionRule(**goal, calibrator="beta", positive="spam").fit(scores, np.array(["ham", "spam"])[y])
    rule.save(path := tmp_path / "rule.json")
    loaded = smartcal.load(path)
    for method in ("predict", "accepts", "predict_proba"):
        np.testing.assert_array_equal(getattr(loaded, method)(new), getattr(rule, method)(new))
    assert loaded.explanation_ == rule.explanation_ and loaded.guarantee_ == rule.guarantee_
    assert "The rule" in plot_tradeoff(loaded, ax=Figure().subplots()).get_legend_handles_labels()[1]
    document = json.loads(path.read_text())
    document["decision"]["rule"] = {"kind": "cutoff", "threshold": 0.5}
    path.write_text(json.dumps(document))
    with pytest.raises(InputError, match="checksum"):
        smartcal.load(path)


def test_the_default_calibrator_uses_segments_and_a_stated_base_rate():
    (scores, y), (new, new_y) = rows(6000), rows(100_000, seed=1)
    site = np.arange(6000) % 2
    rule = DecisionRule(min_precision=0.5, calibrator=SmartCal(base_rate=0.1, budget=2))
    rule.fit(scores, y, segments=site)
    flagged, weight = rule.predict(new, np.arange(len(new)) % 2) == 1, np.where(new_y, 0.1, 0.9)
    assert 0.5 < np.average(new_y[flagged], weights=weight[flagged]) < 0.8
    with pytest.raises(InputError, match="void the guarantee"):
        rule.with_base_rate(0.3)


def test_costs_follow_a_new_base_rate():
    rule = DecisionRule(costs=[[0, 1], [1, 0]], calibrator=None).fit([0.2, 0.8] * 5, [0, 1] * 5)
    assert rule.with_base_rate(0.1).predict([0.85, 0.95]).tolist() == [0, 1]


def test_a_frozen_calibrator_is_kept_and_leaves_more_rows():
    fitted = make_calibrator("platt").fit(*rows(seed=1))
    rule = DecisionRule(max_error=0.1, calibrator=FrozenEstimator(fitted)).fit(*rows())
    assert rule.calibration_.map is fitted.calibration_.map and rule.guarantee_.rows == 1800
    with pytest.raises(InputError, match="already fitted"):
        DecisionRule(max_error=0.1, calibrator=fitted).fit(*rows())


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({}, "exactly one.*got none"),
        ({"max_error": 0.1, "min_recall": 0.9}, "max_error and min_recall"),
        ({"max_error": 5}, "max_error must be a number"),
        ({"max_error": 0.1, "confidence": 90}, "confidence must be"),
        ({"min_recall": 0.9}, "Name it with positive="),
        ({"costs": [[0, 1], [1, 0]]}, "a row for each true class"),
        ({"costs": np.full((3, 3), np.nan)}, "finite"),
        ({"costs": {"x": {"x": 0, "y": 1}, "y": {"x": 1, "y": 0}}}, "but the classes are 0, 1, 2"),
        ({"max_error": 0.1, "calibrator": "plat"}, "calibrator must be one of"),
    ],
)
def test_bad_arguments(params, message):
    with pytest.raises(InputError, match=message):
        DecisionRule(**params).fit(*distorted(100, 3)[:2])


def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, _ = run_page("docs/decisions.md")
    wrong = (names["chosen"] != names["new_y"])[names["accepted"]]
    assert wrong.mean() < 0.055 and names["accepted"].mean() > 0.5
    assert not names["strict"].guarantee_.met

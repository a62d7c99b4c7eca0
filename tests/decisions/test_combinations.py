"""Rules beside sets, for each of many labels, and about any class."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.frozen import FrozenEstimator

import smartcal
from smartcal import InputError, MultiLabelSmartCal, SmartCal, SmartCalWarning
from smartcal.conformal import ConformalClassifier, coverage
from smartcal.decisions import DecisionRule, plot_tradeoff
from tests.support.set_simulations import smooth

GOALS = [{"costs": [[0, 1], [20, 0]]}, {"max_error": 0.2}, {"min_precision": 0.7}, {"min_recall": 0.9}]
NAMES = np.array(["ant", "bee", "cat", "dog"])


def reloaded(fitted, tmp_path):
    fitted.save(tmp_path / "fitted.json")
    return smartcal.load(tmp_path / "fitted.json")


@pytest.mark.parametrize("calibrator", [None, "temperature"])
@pytest.mark.parametrize("outer", ["sets", "rule"])
def test_a_rule_and_sets_both_hold_whichever_is_inside(calibrator, outer, tmp_path):
    rng = np.random.default_rng(0)
    (proba, y), (new, new_y) = smooth(rng, 4000), smooth(rng, 20_000)
    if outer == "sets":
        both = ConformalClassifier(calibrator=DecisionRule(max_error=0.15, calibrator=calibrator))
    else:
        both = DecisionRule(max_error=0.15, calibrator=ConformalClassifier(calibrator=calibrator))
    loaded = reloaded(both.fit(proba, y), tmp_path)
    assert 0.1 < np.mean((loaded.predict(new) != new_y)[loaded.accepts(new)]) < 0.16
    assert 0.89 < coverage(new_y, loaded.predict_sets(new)) < 0.97


def test_a_rule_around_size_matched_sets_keeps_their_shape():
    rule = DecisionRule(max_error=0.2, calibrator=ConformalClassifier(calibrator="size_matched"))
    assert rule.fit(*smooth(np.random.default_rng(3), 2000, 12)).calibration_.sets.rule.match is not None


@pytest.mark.parametrize("inner", [None, "temperature", "auto", SmartCal(budget=2)])
def test_a_base_rate_of_the_sets_reaches_the_rule_inside(inner):
    rng, live = np.random.default_rng(0), np.array([0.85, 0.15])
    (proba, y), (new, new_y) = smooth(rng, 6000, 2), smooth(rng, 40_000, 2)
    both = ConformalClassifier(base_rate=0.15, calibrator=DecisionRule(min_precision=0.6, calibrator=inner))
    flagged = both.fit(proba, y).predict(new) == 1
    np.testing.assert_allclose(both.base_rate_, live)
    assert 0.58 < np.average(new_y[flagged], weights=live[new_y[flagged]]) < 0.8


def test_frozen_sets_by_segment_take_a_new_base_rate_from_new_rows():
    rng, site = np.random.default_rng(0), np.arange(2000) % 2
    first = ConformalClassifier().fit(*smooth(rng, 2000, 2), segments=site)
    again = ConformalClassifier(calibrator=FrozenEstimator(first), base_rate=0.2)
    assert again.fit(*smooth(rng, 2000, 2), segments=site).base_rate_[1] == pytest.approx(0.2)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(("goal", "level"), [("min_recall", 0.9), ("min_precision", 0.8)])
def test_a_cut_off_is_about_the_positive_class_also_after_an_update(n_classes, goal, level, tmp_path):
    rng = np.random.default_rng(0)
    (proba, y), (later, later_y), (new, new_y) = (smooth(rng, n, n_classes) for n in (4000, 4000, 20_000))
    rule = DecisionRule(**{goal: level}, positive="ant", calibrator="temperature").fit(proba, NAMES[y])
    updated = SmartCal(start_from=reloaded(rule, tmp_path)).fit(later, NAMES[later_y])
    for fitted in (rule, updated):
        flagged, truly = fitted.predict(new) == "ant", new_y == 0
        found = {"recall": flagged[truly].mean(), "precision": truly[flagged].mean()}
        assert level - 0.01 < found[goal[4:]] < level + 0.06
        own = fitted.tradeoff_.set_index("threshold").loc[fitted.decision_.threshold]
        assert own[list(found)].to_dict() == pytest.approx(found, abs=0.05)


def test_the_trade_off_of_costs_is_about_the_positive_class():
    proba, y = smooth(np.random.default_rng(0), 1000, 2)
    costs = np.array([[0, 9], [1, 0]])
    rule = DecisionRule(costs=costs, positive="ant", calibrator=None).fit(proba, NAMES[y])
    own, chosen = rule.tradeoff_.set_index("threshold").loc[0.1], 1 * (rule.predict(proba) == "bee")
    assert (own.share, own.cost) == pytest.approx((np.mean(chosen == 0), costs[y, chosen].mean()))
    assert "ant" in plot_tradeoff(rule, ax=Figure().subplots()).get_xlabel()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("goal", GOALS, ids=lambda goal: next(iter(goal)))
def test_a_label_with_no_positives_or_no_known_rows_fails_safe_alone(goal, tmp_path):
    rng = np.random.default_rng(0)
    scores = rng.beta(0.5, 0.5, (1500, 4))
    y = 1.0 * (rng.random(scores.shape) < scores)
    y[:, 1], y[:, 2], y[1:, 3] = 0, np.nan, np.nan
    with pytest.warns(SmartCalWarning):
        rule = DecisionRule(**goal, calibrator=MultiLabelSmartCal(labels=NAMES)).fit(
            scores, y, rng.random(1500)
        )
    loaded = reloaded(rule, tmp_path)
    if "costs" not in goal:
        met = [each.met for each in loaded.guarantee_.values()]
        assert met == [True, "max_error" in goal, False, False]
        passed = loaded.accepts(scores) if "max_error" in goal else loaded.predict(scores)
        assert (passed[:, 2:] == ("min_recall" in goal)).all()
    for label in NAMES:
        assert plot_tradeoff(loaded, label=label, ax=Figure().subplots()).lines
    with pytest.raises(InputError, match="label="):
        plot_tradeoff(loaded)

"""`calibrators="platt"` gives logit(q) = a + b * logit(p), with intervals for a and b."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit

import smartcal
from smartcal import InputError, SmartCal, SmartCalWarning
from smartcal.decisions import DecisionRule

GRID = np.array([0.001, 0.05, 0.3, 0.9])


def rows(n, seed=0, a=-1.0, b=0.7, spread=2.0):
    rng = np.random.default_rng(seed)
    z = rng.normal(-1, spread, n)
    return expit(z), 1 * (rng.random(n) < expit(a + b * z))


def classic(**options):
    return SmartCal(calibrators="platt", **options)


def table(fitted):
    return np.array([fitted.coefficients_[name] for name in "ab"])


def regression(scores, y, weights=None, **covariance):
    """Its intervals use the normal distribution, so they are a little narrower than ours, which use t."""
    model = sm.GLM(y, sm.add_constant(logit(scores)), sm.families.Binomial(), var_weights=weights)
    found = model.fit(**covariance or {"cov_type": "HC0"})
    return np.column_stack([found.params, found.conf_int()])


def assert_is_its_formula(fitted):
    a, b = table(fitted)[:, 0]
    np.testing.assert_allclose(fitted.predict_proba(GRID)[:, 1], expit(a + b * logit(GRID)), rtol=1e-9)


@pytest.mark.parametrize("spread", [2.0, 8.0])
def test_it_is_the_logistic_regression_on_the_logit(spread):
    scores, y = rows(1500, spread=spread)
    fitted, expected = classic().fit(scores, y), regression(scores, y)
    np.testing.assert_allclose(table(fitted)[:, 0], expected[:, 0], rtol=1e-6)
    np.testing.assert_allclose(table(fitted), expected, atol=1e-3)
    assert_is_its_formula(fitted)
    assert fitted.coefficients_["b"] == pytest.approx(
        tuple(smartcal.assess(scores, y).table.loc["slope"])[:3], abs=5e-4
    )


def test_it_stays_the_same_form_where_another_would_win():
    rng = np.random.default_rng(0)
    scores = rng.random(3000)
    for truth in (scores, expit(8 * scores - 4), np.where(scores < 0.5, 0.1, 0.9)):
        fitted = classic().fit(scores, rng.random(3000) < truth)
        assert_is_its_formula(fitted)
        assert list(fitted.leaderboard_["calibrator"]) == ["platt"]
        assert len(fitted.study_.trials) == 1


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
def test_intervals_under_weights_counts_and_groups():
    scores, y = rows(1200)
    rng = np.random.default_rng(1)
    weights = rng.lognormal(0, 0.7, 1200)
    found = table(classic().fit(scores, y, weights))
    np.testing.assert_allclose(found, regression(scores, y, weights), atol=2e-3)

    counts = rng.integers(1, 6, 1200)
    found = table(classic().fit(scores, y, counts=counts))
    np.testing.assert_allclose(found, regression(scores.repeat(counts), y.repeat(counts)), atol=1e-3)

    groups = np.arange(1200).repeat(counts)
    scores, y = scores[groups], y[groups]
    found = table(classic().fit(scores, y, groups=groups))
    expected = regression(scores, y, cov_type="cluster", cov_kwds={"groups": groups})
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_many_rows_in_bins_give_the_same_regression():
    scores, y = rows(60_000)
    np.testing.assert_allclose(table(classic().fit(scores, y)), regression(scores, y), atol=5e-4)


@pytest.mark.slow
def test_intervals_at_a_base_rate_hold_the_truth_and_are_no_wider_than_needed():
    nodes, mass = np.polynomial.hermite_e.hermegauss(60)
    rate = mass @ expit(-3 + 0.7 * (2 * nodes - 1)) / mass.sum()
    found = []
    for seed in range(200):
        scores, y = rows(4000, seed, a=-3.0)
        kept = (y == 1) | (np.random.default_rng([seed, 1]).random(4000) < 0.1)
        found.append(table(classic(base_rate=rate).fit(scores[kept], y[kept])))
    value, low, high = np.transpose(found)
    truth = np.array([[-3.0], [0.7]])
    assert ((low < truth) & (truth < high)).mean(axis=1) == pytest.approx([0.95, 0.95], abs=0.04)
    assert (high - value).mean(axis=1) == pytest.approx(1.96 * value.std(axis=1), rel=0.15)


def test_a_base_rate_given_later_is_the_same_as_one_given_to_the_fit(tmp_path):
    scores, y = rows(1000)
    classic().fit(scores, y).save(tmp_path / "c.json")
    later = smartcal.load(tmp_path / "c.json").with_base_rate(0.02)
    np.testing.assert_allclose(table(later), table(classic(base_rate=0.02).fit(scores, y)), atol=1e-9)
    assert_is_its_formula(later)


def test_the_formula_is_for_the_positive_class():
    scores, y = rows(1000)
    frame = pd.DataFrame({"bad": scores, "good": 1 - scores})
    fitted = classic(positive="bad").fit(frame, np.where(y, "bad", "good"))
    np.testing.assert_allclose(table(fitted), regression(scores, y), atol=2e-3)
    assert "probability of “bad”" in str(fitted)


@pytest.mark.parametrize("scores", [np.linspace(0.1, 0.9, 40), np.full(40, 0.3)])
def test_rows_that_put_no_bound_on_the_slope_get_a_finite_map_and_no_intervals(scores):
    fitted = classic().fit(scores, np.arange(40) >= 20)
    assert_is_its_formula(fitted)
    assert np.isnan(table(fitted)[:, 1:]).all() and "no intervals" in str(fitted)


def test_a_falling_slope_is_noted_or_refused():
    scores, y = rows(300, 1, b=-0.1, spread=0.5)
    with pytest.warns(SmartCalWarning, match="reverses the order"):
        classic().fit(scores, y)
    with pytest.raises(InputError, match="slope"):
        classic(preserve="ranking").fit(scores, y)


def test_certain_scores_that_are_wrong_get_a_note():
    scores, y = rows(500)
    assert classic().fit(np.append(scores, 0.0), np.append(y, 0)).notes_ == []
    with pytest.warns(SmartCalWarning, match="In 2 rows the score is exactly 0 or 1"):
        classic().fit(np.append(scores, [0.0, 1.0]), np.append(y, [1, 0]))


def test_an_update_keeps_the_form():
    earlier = classic().fit(*rows(3000))
    same = SmartCal(start_from=earlier).fit(*rows(200, 1))
    np.testing.assert_array_equal(table(same), table(earlier))
    moved = SmartCal(start_from=earlier).fit(*rows(200, 1, a=0.3))
    assert_is_its_formula(moved)
    assert moved.coefficients_["a"].value == pytest.approx(0.3, abs=0.4)
    assert "no intervals, because the update" in str(moved)
    curve = smartcal.make_calibrator("isotonic").fit(*rows(3000))
    with pytest.warns(SmartCalWarning, match="only the new rows"):
        assert_is_its_formula(classic(start_from=curve).fit(*rows(200, 1)))


def test_segments_time_and_a_rule_leave_the_formula_in_place():
    scores, y = rows(2000)
    region = np.where((y == 1) ^ (np.arange(2000) % 3 == 0), "north", "south")
    fitted = classic().fit(scores, y, segments=region)
    assert_is_its_formula(fitted.without_segments())
    assert "segment may add" in str(fitted)
    assert_is_its_formula(classic().fit(scores, y, time=np.arange(2000) // 100))
    assert_is_its_formula(DecisionRule(min_recall=0.8, calibrator=classic()).fit(scores, y))
    assert SmartCal().fit(scores, y).coefficients_ is None


def test_the_command_prints_what_python_gives(command, tmp_path):
    scores, y = rows(600)
    pd.DataFrame({"score": scores, "bad": y}).to_csv(tmp_path / "a.csv", index=False)
    flags = tmp_path / "a.csv", "--label", "bad", "--calibrators", "platt", "--out", tmp_path / "c.json"
    fitted = classic().fit(scores, y)
    assert str(fitted).split("\n\n", 1)[1] in command("fit", *flags, "--folds", 2).out
    printed = json.loads(command("fit", *flags, "--folds", 2, "--json").out)
    assert printed["coefficients"]["a"] == pytest.approx(fitted.coefficients_["a"]._asdict())


@pytest.mark.parametrize("scored", ["Bad", "Good"])
def test_the_printed_formula_of_ratings_gives_the_probabilities(scored):
    scores, y = rows(1000)
    points = 600 + (30 if scored == "Bad" else -30) * logit(scores)
    classes = ["Good", "Bad"] if scored == "Bad" else ["Bad", "Good"]
    fitted = classic(input_kind="ratings", classes=classes, positive="Bad")
    fitted.fit(points, np.where(y, "Bad", "Good"))
    formula = re.search(r"z = (.*\))\.", str(fitted))[1].replace("·", "*")
    a, b = table(fitted)[:, 0]
    z = eval(formula, {"asinh": np.arcsinh, "rating": points})
    assert expit(a + b * z) == pytest.approx(fitted.predict_proba(points)[:, classes.index("Bad")], abs=1e-5)


@pytest.mark.parametrize("goal", [{"costs": [[0, 1], [3, 0]]}, {"min_recall": 0.8}], ids=str)
@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("kind", ["probabilities", "percentages", "logits", "ratings"])
def test_the_printed_raw_cut_off_makes_the_same_decisions(kind, positive, goal):
    p, y = rows(1000)
    raw = {"probabilities": p, "percentages": 100 * p, "logits": logit(p), "ratings": 600 + 30 * logit(p)}
    scores = pd.Series(raw[kind], name="p_1")
    rule = DecisionRule(**goal, calibrator=classic(input_kind=kind, positive=positive)).fit(scores, y)
    side, cutoff = re.search(r"raw score.* is (above|below) (\S+)\.", str(rule)).groups()
    flagged = scores > float(cutoff) if side == "above" else scores < float(cutoff)
    assert ((rule.predict(scores) == positive) == flagged).all()


@pytest.mark.parametrize("calibrators", ["platt", ["beta"]])
def test_an_update_has_the_stated_base_rate_as_its_mean(calibrators):
    earlier = SmartCal(calibrators=calibrators, base_rate=0.2).fit(*rows(3000))
    for seed in range(1, 4):
        scores, y = rows(3000, seed, a=-0.6, b=0.5)
        update = SmartCal(calibrators=calibrators, start_from=earlier, base_rate=y.mean()).fit(scores, y)
        assert update.predict_proba(scores)[:, 1].mean() == pytest.approx(y.mean(), rel=0.01)

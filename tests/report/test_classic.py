"""What the classic map gives up against the default calibrator."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from smartcal import SmartCal, check_drift, estimate_gain, metrics
from smartcal.decisions import DecisionRule


def rows(n, seed, bend):
    rng = np.random.default_rng(seed)
    z = rng.normal(0, 2, n)
    return expit(z), 1 * (rng.random(n) < expit(0.7 * z - 1 + bend * np.abs(z)))


@pytest.mark.parametrize("bend", [0.0, 0.7])
def test_the_interval_holds_the_difference_on_many_new_rows(bend):
    fitted, (scores, y) = rows(4000, 0, bend), rows(200_000, 1, bend)
    classic, default = (SmartCal(calibrators=name).fit(*fitted) for name in ("platt", None))
    losses = [metrics.log_loss(y, each.predict_proba(scores)) for each in (classic, default)]
    gain = estimate_gain(classic, *fitted)
    assert gain.against_default.low < losses[0] - losses[1] < gain.against_default.high
    assert ("is worse than the default" in str(gain)) == bool(bend)


def test_a_rule_of_costs_promises_nothing_in_the_monitor():
    for goal, promises in (({"costs": [[0, 1], [3, 0]]}, False), ({"min_recall": 0.8}, True)):
        rule = DecisionRule(**goal, calibrator="platt").fit(*rows(1000, 0, 0.0))
        text = str(check_drift(rule, rows(1000, 1, 0.0)[0], None))
        assert ("Promised" in text) == promises and "Share flagged" in text


def test_it_is_the_difference_of_two_gains_also_at_a_base_rate_and_under_a_rule():
    scores, y = rows(1000, 0, 0.7)
    rules = (
        DecisionRule(min_recall=0.8, calibrator=SmartCal(calibrators=name, base_rate=0.05))
        for name in ("platt", None)
    )
    classic, default = (estimate_gain(rule, scores, y, folds=2) for rule in rules)
    difference = (classic.table - default.table).loc["log_loss", "after"]
    assert classic.against_default.value == pytest.approx(difference)
    assert default.against_default is None


@pytest.mark.slow
def test_the_command_and_its_report_show_it_beside_the_coefficients(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("a.csv", "b.csv")):
        pd.DataFrame(dict(zip(("score", "label"), rows(600, seed, 0.0), strict=True))).to_csv(
            name, index=False
        )
    flags = "--calibrators", "platt", "--test", "b.csv", "--folds", 2, "--report", "r.html"
    printed = command("fit", "a.csv", "--out", "c.json", *flags).out
    for text in (printed, (tmp_path / "r.html").read_text("utf-8")):
        assert "the default calibrator" in text and "a + b·logit(p)" in text


@pytest.mark.parametrize("classes", [["Bad", "Good"], ["Good", "Bad"]])
def test_costs_of_the_two_mistakes_follow_the_positive_class_in_either_order(classes):
    scores, y = rows(1000, 0, 0.0)
    columns = np.column_stack([scores if name == "Bad" else 1 - scores for name in classes])
    rule = DecisionRule(costs={"fp": 1, "fn": 3}, calibrator="platt", classes=classes, positive="Bad")
    rule.fit(columns, np.where(y, "Bad", "Good"))
    risk = rule.predict_proba(columns)[:, classes.index("Bad")]
    assert ((rule.predict(columns) == "Bad") == (risk > 0.25)).all()

"""Exports of calibrators that take segments or many labels, and of decision rules."""

import runpy

import numpy as np
import pandas as pd
import pytest
import torch

import smartcal
from smartcal import SmartCal, maps
from smartcal.decisions import DecisionRule
from tests.support.exports import DATABASES, TARGETS
from tests.support.manual import run_page
from tests.support.scores import distorted

RNG = np.random.default_rng(0)
RISK = RNG.uniform(0.02, 0.98, 1200)
P2 = np.column_stack([1 - RISK, RISK])
SHOWN = 60


def outcomes(shift):
    odds = RISK / (1 - RISK) * np.exp(shift)
    return RNG.random(len(RISK)) < odds / (1 + odds)


def assert_exports_agree(targets, calibrator, scores, segments=None):
    scores, segments = scores[:SHOWN], None if segments is None else segments[:SHOWN]
    expected = calibrator.predict_proba(scores, *([] if segments is None else [segments]))
    for target in TARGETS:
        found = targets.run(target, calibrator, scores, segments)["probabilities"]
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9, err_msg=target)


def test_segments_of_every_type_in_other_spellings(targets, tmp_path):
    n, texts = len(RISK), ["o'clock\\", "北", "None"]
    segments = pd.DataFrame(
        {
            'the "region"': RNG.choice(texts, n),
            "store": RNG.choice([7, -12], n),
            "new": RNG.random(n) < 0.5,
            "age": RNG.normal(size=n),
        }
    )
    parts = [segments.iloc[:, 0] == texts[0], segments["store"] == 7, segments["new"], segments["age"] > 0]
    calibrator = SmartCal(budget=2).fit(P2, outcomes(2 * sum(map(np.float64, parts)) - 4), segments=segments)
    [by_segment] = [part for part in calibrator.calibration_.map.walk() if isinstance(part, maps.Segmented)]
    assert all(np.ptp(bias) > 0.5 for bias in by_segment.biases)

    later = segments.astype({"store": float})
    later.iloc[:4, 0], later.iloc[2:6, 1], later.iloc[5:8, 3] = ["unseen", None] * 2, np.nan, np.nan
    assert_exports_agree(targets, calibrator.with_base_rate(0.1), P2, later)

    calibrator.export(tmp_path / "c.py")
    predict_proba = runpy.run_path(tmp_path / "c.py")["predict_proba"]
    by_name = segments.iloc[:1, ::-1].to_dict("records")[0]
    np.testing.assert_allclose(
        [predict_proba(P2[0], by_name)], calibrator.predict_proba(P2[:1], segments[:1])
    )
    with pytest.warns(UserWarning, match="overall map") as caught:
        overall = [[predict_proba(P2[0])], calibrator.to_torch()(torch.tensor(P2[:1]))]
        expected = calibrator.predict_proba(P2[:1])
    assert len(caught) == 3
    np.testing.assert_allclose(np.vstack(overall), np.vstack([expected] * 2))


def test_a_base_rate_and_an_update(targets):
    scores, y, _ = distorted(300, 3)
    earlier = SmartCal(budget=2, base_rate=[0.8, 0.1, 0.1]).fit(scores[:200], y[:200])
    assert_exports_agree(targets, SmartCal(budget=2, start_from=earlier).fit(scores[200:], y[200:]), scores)


def test_confidence_alone(targets, tmp_path):
    predicted = pd.DataFrame({"predicted": RNG.choice(["cat", "dog"], len(RISK))})
    right = outcomes(np.where(predicted["predicted"] == "cat", 1.0, -1.0))
    calibrator = SmartCal(budget=2, input_kind="confidence")
    calibrator.fit(RISK, np.where(right, predicted["predicted"], "bird"), segments=predicted)
    assert_exports_agree(targets, calibrator, P2, predicted)
    calibrator.export(tmp_path / "c.sql", dialect="duckdb")
    found = targets.query("duckdb", tmp_path / "c.sql", predicted.assign(confidence=RISK))
    expected = calibrator.predict_proba(RISK, predicted)[:, 1]
    np.testing.assert_allclose(found["calibrated_p_right"].to_numpy(float), expected)


@pytest.mark.parametrize("kind", ["probabilities", "logits"])
def test_many_labels(targets, tmp_path, kind):
    scores = np.column_stack([RISK] * 3)
    scores = pd.DataFrame(np.log(scores / (1 - scores)) if kind == "logits" else scores, columns=list("cab"))
    labels = pd.DataFrame({name: outcomes(shift) for name, shift in zip("cab", (-2, 0, 1), strict=True)})
    smartcal.MultiLabelSmartCal(input_kind=kind).fit(scores, labels).save(tmp_path / "c.json")
    calibrator, rows = smartcal.load(tmp_path / "c.json"), RNG.permuted(scores.to_numpy(), axis=0)
    assert_exports_agree(targets, calibrator, rows)
    calibrator.export(tmp_path / "c.sql", dialect="sqlite")
    found = targets.query("sqlite", tmp_path / "c.sql", scores[:2][list("abc")])
    added = found[[f"calibrated_p_{name}" for name in "cab"]].to_numpy(float)
    np.testing.assert_allclose(added, calibrator.predict_proba(scores[:2]))


@pytest.mark.parametrize(
    ("k", "goal"),
    [(3, {"costs": [[0, 1, 1], [9, 0, 1], [1, 4, 0]]}), (3, {"max_error": 0.2}), (2, {"min_recall": 0.8})],
)
def test_a_decision_rule(targets, tmp_path, k, goal):
    scores, y, _ = distorted(1500, k)
    names = np.array(["it's", "no\\", "yes"] if k == 3 else [-1, 1])
    DecisionRule(**goal, calibrator="temperature").fit(scores, names[y]).save(tmp_path / "c.json")
    rule, scores = smartcal.load(tmp_path / "c.json"), scores[:SHOWN]
    choices, accepted = rule.predict(scores).tolist(), rule.accepts(scores).tolist()
    assert len(set(choices)) == k and len(set(accepted)) == 1 + ("max_error" in goal)
    for target in TARGETS:
        found = targets.run(target, rule, np.vstack([scores, np.full(k, np.nan)]))
        # A query leaves the choice empty where the rule abstains.
        shown = accepted if target in DATABASES else [True] * SHOWN
        assert found["decision"] == [c if s else None for c, s in zip(choices, shown, strict=True)] + [None]
        if "max_error" in goal:
            assert list(map(bool, found["accepted"])) == [*accepted, False], target


def test_the_manual(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, _ = run_page("docs/exporting.md")
    expected = names["cal"].predict_proba([0.5])
    assert expected[0, 1] == pytest.approx(0.25, abs=0.04)
    assert names["rows"] == [(1, pytest.approx(expected[0, 1])), (2, None)]
    np.testing.assert_allclose(names["proba"], expected)
    assert "Wrote calibrate.sql" in run_page("docs/exporting.md", command)[1]

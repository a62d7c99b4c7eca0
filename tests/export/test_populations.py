"""Exports of calibrators that take segments or many labels, and of decision rules."""

import runpy
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from scipy.special import expit, logit

import smartcal
from smartcal import SmartCal, maps
from smartcal.decisions import DecisionRule
from smartcal.estimator import LoadedCalibrator
from smartcal.inputs import Layout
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
    with pytest.raises(ValueError, match="needs the row's.*store"):
        predict_proba(P2[0])
    with pytest.raises(smartcal.InputError, match="needs each row's"):
        calibrator.to_torch()(torch.tensor(P2[:1]))
    with pytest.raises(smartcal.InputError, match="find no level"):
        calibrator.to_torch()(torch.tensor(P2), segments.assign(store=8))


@pytest.mark.parametrize("effect", [0, 3])
def test_columns_that_the_fit_found_no_use_for_may_still_be_given(targets, tmp_path, effect):
    rng = np.random.default_rng(1)
    site, age = rng.choice(["a", "b"], len(RISK)), rng.normal(size=len(RISK))
    y = rng.random(len(RISK)) < expit(logit(RISK) + effect * (site == "a"))
    segments = pd.DataFrame({"age": age, "site": site})
    calibrator = SmartCal(budget=2).fit(P2, y, segments=segments)
    assert calibrator.calibration_.schema.segmentation.names == (("site",) if effect else ())
    assert_exports_agree(targets, calibrator, P2, segments)
    calibrator.export(tmp_path / "c.onnx")
    feed = {"scores": P2, "segment_0": age, "segment_1": site.astype(object)}
    [found] = onnxruntime.InferenceSession(tmp_path / "c.onnx").run(None, feed)
    np.testing.assert_allclose(found, calibrator.predict_proba(P2, segments))


def test_a_lone_score_of_the_first_class(targets):
    plain = smartcal.make_calibrator("platt").fit(RISK, outcomes(1)).calibration_
    first = LoadedCalibrator().holding(
        replace(plain, schema=replace(plain.schema, layout=Layout(lone_class=0)))
    )
    expected = LoadedCalibrator().holding(plain).predict_proba(1 - RISK[:SHOWN])
    np.testing.assert_allclose(first.predict_proba(RISK[:1]), expected[:1])
    for target in TARGETS:
        scores = P2[:SHOWN, ::-1] if target == "onnx" else RISK[:SHOWN, None]
        np.testing.assert_allclose(
            targets.run(target, first, scores)["probabilities"], expected, err_msg=target
        )


def test_a_query_believes_the_name_of_a_lone_column(targets, tmp_path):
    frame = pd.DataFrame(P2, columns=["p_no", "p_yes"])
    calibrator = smartcal.make_calibrator("platt").fit(frame, np.where(outcomes(1), "yes", "no"))
    for name in frame:
        calibrator.export(tmp_path / "c.sql", dialect="sqlite", columns=[name])
        found = targets.query("sqlite", tmp_path / "c.sql", frame[[name]][:5])["calibrated_p_yes"]
        np.testing.assert_allclose(found.to_numpy(float), calibrator.predict_proba(frame[:5])[:, 1])


@pytest.mark.parametrize("by_site", [False, True])
def test_a_predicted_class_and_its_confidence(targets, by_site):
    given = pd.DataFrame(
        {"guess": np.where(RISK > 0.5, "SPAM", "ham"), "site": RNG.choice(["a", "b"], len(RISK))}
    )
    y, sites = (
        np.where(outcomes(3 * (given["site"] == "a")), "spam", "ham"),
        given[["site"]] if by_site else None,
    )
    plain = SmartCal(budget=2).fit(P2, y, segments=sites)
    schema = replace(plain.calibration_.schema, layout=Layout(("confidence",), "guess"))
    rebuilt, expected = replace(plain.calibration_, schema=schema), plain.predict_proba(P2, sites)
    for target in TARGETS:
        for scores in (P2.max(axis=1, keepdims=True), P2):
            found = targets.run(target, rebuilt, scores, given)["probabilities"]
            np.testing.assert_allclose(found, expected, atol=1e-9, err_msg=target)
    for target in set(TARGETS) - {"torch"}:
        unknown = given[:2].assign(guess=["eggs", None])
        assert np.isnan(targets.run(target, rebuilt, [[0.9], [0.9]], unknown)["probabilities"]).all()
    assert np.isnan(targets.run("onnx", rebuilt, [[0.9]], given[["site"]][:1])["probabilities"]).all()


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


def many_labels(n_labels):
    rng = np.random.default_rng(0)
    logits, site = (
        rng.normal(0, 2, (len(RISK), n_labels)),
        pd.DataFrame({"site": rng.choice(["a", "b"], len(RISK))}),
    )
    truth = expit(logits * rng.uniform(0.5, 2, n_labels) + 2 * (site.to_numpy() == "a") - 1)
    return expit(logits), rng.random(logits.shape) < truth, site


@pytest.mark.parametrize("goal", [{"min_recall": 0.8}, {"max_error": 0.1}, {"costs": [[0, 1], [4, 0]]}])
def test_many_labels_with_segments_base_rates_and_a_rule_for_each(targets, goal):
    scores, labels, site = many_labels(3)
    rule = DecisionRule(**goal, calibrator=smartcal.MultiLabelSmartCal(base_rate=[0.4, 0.5, 0.3]))
    rule.fit(scores, labels, segments=site)
    assert rule.calibration_.schema.segmentation.names == ("site",)
    assert_exports_agree(targets, rule, scores, site)
    given = scores[:SHOWN], site[:SHOWN]
    choices, accepted = rule.predict(*given), rule.accepts(*given)
    assert 0 < choices.mean() < 1 and accepted.all() == ("max_error" not in goal)
    for target in TARGETS:
        found = targets.run(target, rule, *given)
        assert found["decision"] == np.where(accepted | (target not in DATABASES), choices, None).tolist(), (
            target
        )
        if "max_error" in goal:
            np.testing.assert_array_equal(found["accepted"], accepted)


def test_a_model_does_not_grow_with_the_number_of_labels(targets):
    sizes = []
    for n_labels in (4, 40):
        scores, labels, site = many_labels(n_labels)
        calibrator = smartcal.MultiLabelSmartCal().fit(scores, labels, segments=site)
        found = targets.run("onnx", calibrator, scores, site)["probabilities"]
        np.testing.assert_allclose(found, calibrator.predict_proba(scores, site), atol=1e-9)
        sizes.append(len(onnx.load(targets.last_file).graph.node))
    assert sizes[1] < 2 * sizes[0]


@pytest.mark.parametrize(
    ("k", "goal"),
    [
        (3, {"costs": [[0, 1, 1], [9, 0, 1], [1, 4, 0]]}),
        (3, {"max_error": 0.2}),
        (2, {"min_recall": 0.8}),
        (2, {"min_recall": 0.8, "positive": -1}),
        (3, {"min_recall": 0.6, "positive": "no\\"}),
    ],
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


@pytest.mark.slow
def test_the_manual(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, printed = run_page("docs/exporting.md", command)
    expected = names["cal"].predict_proba([0.5])
    assert expected[0, 1] == pytest.approx(0.25, abs=0.04)
    assert names["rows"] == [(1, pytest.approx(expected[0, 1])), (2, None)]
    np.testing.assert_allclose(names["proba"], expected)
    assert names["labels"] == ["no", "yes"]
    assert "Wrote calibrate.sql" in printed
    model = names["model"].predict_proba(names["X"][:5])
    np.testing.assert_allclose(names["joined"], names["for_model"].predict_proba(model), atol=1e-5)
    assert (names["scores"].grad > 0).all()
    np.testing.assert_allclose(names["program"].module()(torch.tensor([0.5])), expected)

"""The evidence under a base rate, by segment, for many labels, for a confidence and for an update."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics as reference

import smartcal
from smartcal import SmartCal, make_calibrator
from smartcal.report import check_drift, estimate_gain, format_gain, measure_gain, write_report


def draw(n_rows, seed=0, bias=0.0, offsets=0.0):
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=n_rows) * 1.5 + bias
    return expit(logits), (rng.random(n_rows) < expit(logits + offsets)).astype(int)


def test_the_verdict_is_for_the_stated_base_rate():
    live, live_y = draw(100_000, bias=-4)
    kept = np.flatnonzero((live_y == 1) | (np.arange(len(live)) % 10 == 0))[:3000]
    # A model that was trained on the thinned rows is calibrated for them.
    thinned = 10 * live / (1 + 9 * live)
    blind = estimate_gain(SmartCal(budget=2), thinned[kept], live_y[kept])
    assert blind.verdict == "no clear gain" and "state a base rate" in blind.population
    gain = estimate_gain(SmartCal(budget=2, base_rate=live_y.mean()), thinned[kept], live_y[kept])
    assert gain.verdict == "helps" and f"stated base rate ({live_y.mean():.2%} of class 1" in format_gain(
        gain
    )
    loss = gain.table.loc["log_loss"]
    for side, proba in (("before", thinned), ("after", live)):
        three_errors = 0.75 * (loss[f"{side}_high"] - loss[f"{side}_low"])
        assert loss[side] == pytest.approx(reference.log_loss(live_y, proba), abs=three_errors)
        assert three_errors < 0.1 * loss[side]
    fitted = make_calibrator("platt").fit(thinned[kept], live_y[kept]).with_base_rate(live_y.mean())
    others = np.flatnonzero((live_y == 1) | (np.arange(len(live)) % 10 == 0))[-3000:]
    for found, rows in ((measure_gain, others), (estimate_gain, kept)):
        after = found(fitted, thinned[rows], live_y[rows]).table.loc["log_loss", "after"]
        assert after == pytest.approx(loss["after"], rel=0.05)


def test_the_worst_segments_come_first_and_are_put_right():
    region = np.array(["north", "south", "east", "west"])[np.arange(6000) % 4]
    scores, y = draw(6000, offsets=np.select([region == "east", region == "west"], [1.0, -0.7]))
    gain = estimate_gain(SmartCal(budget=2), scores, y, segments=pd.DataFrame({"region": region}), folds=3)
    east = gain.segments.iloc[0]
    assert gain.segments["segment"][:2].tolist() == ["east", "west"] and east["column"] == "region"
    assert east["before"] == pytest.approx((scores - y)[region == "east"].mean())
    assert east["before_high"] < 0 and east["after_low"] < 0 < east["after_high"]
    assert "Of 4 segments, 2 are clearly off before calibration and none after" in format_gain(gain)
    assert json.loads(json.dumps(gain.to_dict(), allow_nan=False))["segments"][0]["segment"] == "east"
    unaware = estimate_gain(make_calibrator("platt"), scores, y, segments=region).segments
    assert unaware["after_high"][0] < 0


@pytest.mark.slow
@pytest.mark.parametrize(("bias", "copies"), [(0, 1), (-4, 1), (0, 5)])
def test_idle_segments_are_seldom_blamed_however_many_there_are(bias, copies):
    fitted, blamed = make_calibrator("identity").fit(*draw(50, seed=99)), 0
    rows = np.repeat(np.arange(3000), copies)
    for seed in range(10):
        scores, y = draw(3000, seed, bias)
        segments = np.char.add("s", (rows % 100).astype(str))
        table = measure_gain(fitted, scores[rows], y[rows], groups=rows, segments=segments).segments
        blamed += ((table["before_low"] > 0) | (table["before_high"] < 0)).any()
    assert blamed <= 1


@pytest.mark.slow
def test_many_labels_give_the_whole_and_the_worst(tmp_path):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(2400, 6)) * 1.5 - 1
    truth = rng.random(logits.shape) < expit(logits + [0, 0, 0, 1.5, 0, 0])  # noqa: RUF005
    Y = pd.DataFrame(np.where(rng.random(logits.shape) < 0.1, np.nan, truth), columns=list("abcdef"))
    scores, known = expit(logits), Y[:800].notna().to_numpy()
    gain = estimate_gain(smartcal.MultiLabelSmartCal(), scores[:800], Y[:800], folds=3)
    assert (
        gain.verdict == "helps" and gain.segments["segment"][0] == "d" and "Of 6 labels" in format_gain(gain)
    )
    expected = reference.log_loss(truth[:800][known], scores[:800][known])
    assert gain.table.loc["log_loss", "before"] == pytest.approx(expected)
    fitted = smartcal.MultiLabelSmartCal().fit(scores[:800], Y[:800])
    later, known = measure_gain(fitted, scores[800:], Y[800:]), Y[800:].notna().to_numpy()
    expected = reference.log_loss(truth[800:][known], fitted.predict_proba(scores[800:])[known])
    assert later.table.loc["log_loss", "after"] == pytest.approx(expected)
    assert (
        not check_drift(fitted, scores[800:], Y[800:]).alarm
        and not check_drift(fitted, scores[800:], None).alarm
    )
    drift = check_drift(fitted, scores[800:], Y[800:].assign(b=0), time=np.arange(1600) // 800)
    assert "The label 'b' came up in 0%" in drift.findings[0]
    swapped = estimate_gain(smartcal.MultiLabelSmartCal(), scores[:, [0, 1, 2, 3, 5, 4]], Y, folds=2)
    assert swapped.verdict == "check the input" and "'e', 'f'" in swapped.explanation
    write_report(tmp_path / "r.html", fitted, drift.gain, drift=drift)
    assert "The worst labels" in (tmp_path / "r.html").read_text("utf-8")


def test_a_confidence_is_judged_as_the_chance_of_being_right():
    rng = np.random.default_rng(0)
    confidence, predicted = rng.uniform(0.5, 1, 3000), rng.choice(list("abc"), 3000)
    right = rng.random(3000) < confidence - 0.3
    y, model = np.where(right, predicted, "other"), SmartCal(budget=2, input_kind="confidence")
    gain = estimate_gain(model, confidence[:1500], y[:1500], segments=predicted[:1500], folds=3)
    assert gain.verdict == "helps" and not gain.doubts and "predicted class is right" in gain.population
    before = reference.log_loss(right[:1500], confidence[:1500])
    assert gain.table.loc["log_loss", "before"] == pytest.approx(before)
    model.fit(confidence[:1500], y[:1500], segments=predicted[:1500])
    drift = check_drift(model, confidence[1500:], y[1500:], segments=predicted[1500:])
    assert not drift.alarm and drift.scores.expected_accuracy == pytest.approx(right.mean(), abs=0.03)
    drift = check_drift(model, confidence[1500:], predicted[1500:], segments=predicted[1500:])
    assert "The predicted class was right in 100%" in " ".join(drift.findings)


def test_each_fold_of_an_update_starts_from_the_earlier_calibrator():
    earlier = make_calibrator("beta").fit(*draw(20_000, offsets=2.0))
    scores, y = draw(120, seed=1, offsets=2.0)
    gain = estimate_gain(SmartCal(start_from=earlier), scores, y)
    loss = reference.log_loss(y, earlier.predict_proba(scores))
    assert gain.table.loc["log_loss", "after"] == pytest.approx(loss, rel=0.02)
    assert gain.against_earlier[0] == pytest.approx(gain.table.loc["log_loss", "after"] - loss)
    assert "not clearly different from the calibrator that it started from" in format_gain(gain)
    moved = estimate_gain(SmartCal(start_from=earlier), *draw(300, seed=1), folds=3)
    assert moved.to_dict()["against_earlier"]["high"] < 0


def test_many_labels_with_segments_and_base_rates():
    rng, site = np.random.default_rng(0), np.resize(["a", "b"], 1200)
    logits = rng.normal(size=(1200, 3)) * 1.5 - 1
    Y = rng.random(logits.shape) < expit(logits + (site == "b")[:, None])
    gain = estimate_gain(smartcal.MultiLabelSmartCal(), expit(logits), Y, segments=site, folds=2)
    table = gain.segments.set_index("segment")
    assert sorted(table["column"]) == ["label"] * 3 + ["segment"] * 2 and table.loc["b", "rows"] == 600
    assert table.loc["b", "before"] == pytest.approx((expit(logits) - Y)[site == "b"].mean())
    fitted = smartcal.MultiLabelSmartCal().fit(expit(logits[:600]), Y[:600]).with_base_rate([0.1, 0.2, 0.3])
    later = measure_gain(fitted, expit(logits[600:]), Y[600:]).segments
    assert sorted(later["observed_before"]) == pytest.approx([0.1, 0.2, 0.3])

import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit

from smartcal import InputError
from smartcal.assessment import (
    Outcomes,
    assess,
    compare,
    finds_fault,
    plot_calibration_curve,
    plot_decision_curve,
)
from smartcal.inputs import read_sample


def rows(n=3000, seed=1):
    rng = np.random.default_rng(seed)
    logits = rng.normal(-0.5, 1.5, n)
    return logits, (rng.random(n) < expit(logits)).astype(int)


@pytest.mark.parametrize(
    ("slope", "shift", "words"),
    [(6, 0, "too extreme"), (0.5, -0.2, "too timid"), (1, 0.6, "too high"), (1, -0.6, "too low")],
)
def test_the_fault_is_named(slope, shift, words):
    logits, y = rows()
    found = assess(expit(slope * logits + shift), y)
    assert found.verdict == "miscalibrated" and words in " ".join(found.findings)
    assert "at most" in found.explanation and found.p_value < 0.001


def test_calibrated_scores_and_a_small_real_gap():
    logits, y = rows(100_000)
    found = assess(expit(logits), y)
    assert (found.verdict, found.findings) == ("no sign of miscalibration", ())
    assert assess(expit(logits + 0.06), y).verdict == "nearly calibrated"


def test_a_bend_that_slope_and_intercept_miss():
    rng = np.random.default_rng(0)
    p = rng.uniform(0.1, 0.9, 5000)
    found = assess(p, rng.random(5000) < p + 0.09 * np.cos(2.5 * np.pi * (p - 0.5)))
    assert found.table.low.slope < 1 < found.table.high.slope
    assert found.verdict == "miscalibrated" and "widest near" in found.findings[-1]


def test_a_few_failed_certainties_are_enough():
    logits, y = rows()
    found = assess(np.append(expit(logits), [0.0] * 3), np.append(y, [1] * 3))
    assert found.p_value == 0 and "wrong in 3 rows" in found.findings[-1] and "leave out 3" in found.notes[0]


def test_faults_that_cancel_between_segments():
    logits, y = rows(6000)
    site = np.resize(np.array(["north", "south", "west", None]), 6000)
    found = assess(
        expit(logits + 0.4 * (site == "north") - 0.4 * (site == "south")),
        y,
        segments=pd.DataFrame({"site": site}),
    )
    verdicts = {level: part.verdict == "miscalibrated" for level, part in found.by_segment["site"].items()}
    assert verdicts == {"north": True, "south": True, "west": False, "(missing)": False}
    assert found.verdict == "miscalibrated" and "2 of the 4 levels of “site”" in " ".join(found.findings)
    np.testing.assert_allclose(
        found.by_segment["site"]["west"].table, assess(expit(logits[2::4]), y[2::4]).table
    )


@pytest.mark.slow
def test_many_small_segments_are_tested_together():
    logits, y = rows(1800)
    shop = np.arange(1800) % 60
    offsets = np.where(shop % 2, 0.09, -0.09)
    assert not finds_fault(Outcomes.of(*read_sample(expit(logits), y, segments=shop)))
    p = expit(logits / 4)
    found = assess(p, np.random.default_rng(0).random(1800) < p + offsets, segments=shop)
    assert found.verdict == "miscalibrated" and "Taken together" in found.findings[-1]


def test_counted_rows_are_found_out_and_counts_given_as_weights_are_doubted():
    p, y = np.repeat([0.1, 0.3, 0.5, 0.7, 0.9], 2), np.resize([1, 0], 10)
    counts = np.rint(20_000 * np.where(y, p + 0.05, 0.95 - p))
    assert assess(p, y, counts=counts).verdict == "miscalibrated"
    assert assess(p, y, sample_weight=counts).verdict == "check the input"


def test_downsampled_rows_are_judged_at_the_stated_base_rate():
    logits, _ = rows(60_000)
    y = np.random.default_rng(2).random(60_000) < expit(logits - 3.5)
    kept = y | (np.arange(60_000) % 20 == 0)
    too_high, y, rate = expit(logits[kept] - 2.5), y[kept], y.mean()
    assert "too low" in assess(too_high, y).findings[0]
    found = assess(too_high, y, base_rate=rate)
    assert "too high" in found.findings[0] and found.table.value.intercept == pytest.approx(-1, abs=0.1)
    assert assess(expit(logits[kept] - 3.5), y, base_rate=rate).verdict == "no sign of miscalibration"


def test_no_signal_is_a_note():
    logits, y = rows()
    found = assess(expit(logits[::-1]), y)
    assert found.verdict == "miscalibrated" and "no better than chance" in found.notes[0]


def test_too_few_rows_or_groups_prove_nothing():
    logits, y = rows()
    assert assess(expit(logits[:15]), y[:15]).verdict == "cannot tell"
    assert "3 groups" in assess(expit(logits), y, groups=np.arange(3000) % 3).explanation


def test_reversed_scores_are_doubted_unless_the_classes_are_stated():
    logits, y = rows()
    assert assess(expit(-logits), y).verdict == "check the input"
    stated = assess(expit(-logits), y, classes=[0, 1])
    assert stated.verdict == "miscalibrated" and "wrong way" in " ".join(stated.findings)


ODD = {
    "one row": ([0.3], [1]),
    "two rows": ([0.35, 0.42], [0, 1]),
    "one score": ([0.3] * 40, [0, 1] * 20),
    "no events": (np.linspace(0.001, 0.2, 200), [0] * 200),
    "all events": (np.linspace(0.6, 0.99, 200), [1] * 200),
    "perfect": ([0.0, 1.0] * 40, [0, 1] * 40),
    "all wrong": ([0.0, 1.0] * 40, [1, 0] * 40),
    "all zero": ([0.0] * 40, [0] * 39 + [1]),
    "separated": (np.linspace(0.01, 0.99, 100), [0] * 50 + [1] * 50),
    "tiny": (np.geomspace(1e-300, 1e-9, 100), [0, 0, 0, 1] * 25),
    "absent class": ([[0.5, 0.3, 0.2], [0.1, 0.8, 0.1]] * 20, [0, 1, 1, 1] * 10),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ODD)
@pytest.mark.parametrize("design", ["plain", "grouped and weighted", "one group"])
def test_odd_rows_give_sound_figures(name, design):
    scores, y = ODD[name]
    index, classes = np.arange(len(y)), np.arange(3 if name == "absent class" else 2)
    extra = {"groups": index // 3, "sample_weight": 1 + index % 4} if "weighted" in design else {}
    found = assess(scores, y, classes=classes, **({"groups": 0 * index} if design == "one group" else extra))
    table, curve = found.table.dropna(), found.curve
    assert ((table.low <= table.value) & (table.value <= table.high)).all()
    assert ((curve.low >= 0) & (curve.low < curve.high) & (curve.high <= 1)).all()
    assert {"ici", "e90", "smooth_ece", "brier", "miscalibration"} <= set(table.index)
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["verdict"] == found.verdict
    assert "nan" not in str(found).replace("discrimination", "")
    if design == "one group" and name not in ("all wrong", "all zero", "tiny"):
        assert found.verdict in ("cannot tell", "check the input")
    if design == "plain":
        left, right = Figure().subplots(1, 2)
        assert (
            plot_calibration_curve(found, ax=left) is left and plot_decision_curve(found, ax=right) is right
        )


def test_the_plots_draw_the_curves():
    logits, y = rows(20_000)
    rare = np.random.default_rng(0).random(20_000) < expit(logits - 5)
    for found, scale in ((assess(expit(logits), y), "linear"), (assess(expit(logits - 5), rare), "log")):
        left, right = Figure().subplots(1, 2)
        assert plot_calibration_curve(found, ax=left).get_xscale() == scale
        np.testing.assert_array_equal(left.lines[1].get_ydata(), found.curve.observed)
        drawn = plot_decision_curve(found, ax=right).lines[-1]
        benefit = found.decision_curve.set_index("threshold").net_benefit
        assert len(drawn.get_xdata()) > 10
        np.testing.assert_array_equal(drawn.get_ydata(), benefit[drawn.get_xdata()])


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ([0.1, 0.9], "dict of scores"),
        ({"a": [0.1, 0.9]}, "2 to 8"),
        ({"a": [0.1, 0.9], "b": [0.1, 9]}, "'b': Probabilities"),
        ({"a": [0.1, 0.9], "b": [[0.1, 0.8, 0.1]] * 2}, "same classes"),
    ],
)
def test_what_cannot_be_compared(scores, message):
    with pytest.raises(InputError, match=message):
        compare(scores, [0, 1])

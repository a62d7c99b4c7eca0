"""Each figure against another implementation, or a known truth."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

from benchmarks.check_coverage import CALIBRATED, WORLDS, alarms, coverage
from smartcal.assessment import Means, Outcomes, assess, compare
from smartcal.inputs import read_sample
from tests.support.scores import distorted


def forecasts(n=1500):
    """Free of any generator, so that the recorded values stay true."""
    index = np.arange(1, n + 1)
    logits = 2 * logit(index * np.sqrt(2) % 1) / 1.5 - 0.5
    return expit(logits), (index**2 * np.sqrt(3) % 1 < expit(0.7 * logits + 0.2)).astype(int)


def test_against_recorded_values_of_rms_relplot_and_dcurves():
    found = assess(*forecasts())
    value = found.table.value
    # From rms 6.5.0 (the intercept from glm), relplot 1.0.3 and dcurves 1.1.7.
    recorded = {
        "slope": 0.6323846,
        "auc": 0.8059675,
        "brier": 0.1873812,
        "ici": 0.0741147,
        "e90": 0.1110649,
        "intercept": 0.3878061,
        "smooth_ece": 0.0767704,
    }
    assert value[list(recorded)].to_dict() == pytest.approx(recorded, abs=3e-4)
    assert value.slope == pytest.approx(recorded["slope"], abs=1e-6)
    benefit = found.decision_curve.set_index("threshold").net_benefit[[0.1, 0.5, 0.8]]
    assert benefit.tolist() == pytest.approx([0.4168889, 0.2086667, 0.052], abs=1e-6)


def test_weighted_figures_against_scikit_learn():
    p, y = forecasts()
    p, weight = p.round(2).clip(0.01, 0.99), np.random.default_rng(0).integers(0, 5, len(y))
    found = assess(p, y, sample_weight=weight)
    line = LogisticRegression(C=np.inf, tol=1e-10).fit(logit(p)[:, None], y, weight)
    expected = {
        "slope": line.coef_[0, 0],
        "auc": roc_auc_score(y, p, sample_weight=weight),
        "brier": brier_score_loss(y, p, sample_weight=weight),
        "log_loss": log_loss(y, p, sample_weight=weight),
        "observed_over_expected": weight @ y / (weight @ p),
    }
    value = found.table.value
    assert value[list(expected)].to_dict() == pytest.approx(expected, rel=1e-5)
    assert value.miscalibration - value.discrimination + value.uncertainty == pytest.approx(value.brier)
    np.testing.assert_allclose(
        value, assess(np.repeat(p, weight), np.repeat(y, weight)).table.value, atol=2e-3
    )
    np.testing.assert_allclose(found.table, assess(p, y, sample_weight=weight * 0.37).table, atol=1e-6)


def test_copies_within_groups_add_no_certainty():
    p, y = forecasts(600)
    widths = [
        found.table.high - found.table.low
        for found in (
            assess(p, y),
            assess(np.repeat(p, 9), np.repeat(y, 9), groups=np.repeat(np.arange(600), 9)),
            assess(np.repeat(p, 9), np.repeat(y, 9)),
        )
    ]
    np.testing.assert_allclose(widths[1], widths[0], rtol=0.2)
    assert (widths[2] < 0.6 * widths[0]).all()


def test_logits_keep_their_size_where_probabilities_would_round():
    p, y = forecasts()
    slope = assess(p, y).table.value.slope
    assert assess(100 * logit(p), y, input_kind="logits").table.value.slope == pytest.approx(slope / 100)


def test_more_classes_are_the_top_class_and_each_against_the_rest():
    scores, y, _ = distorted(800, 3)
    found = assess(scores, y)
    top = assess(scores.max(axis=1), scores.argmax(axis=1) == y)
    of_top = found.table.drop(["auc", "brier", "log_loss"]).rename(
        lambda name: name.removeprefix("top_class_")
    )
    np.testing.assert_allclose(of_top, top.table.loc[of_top.index], atol=1e-6)
    whole = [log_loss(y, scores), brier_score_loss(y, scores), roc_auc_score(y, scores, multi_class="ovr")]
    assert found.table.value[["log_loss", "brier", "auc"]].tolist() == pytest.approx(whole)
    positive = assess(scores, y, positive=2).table
    np.testing.assert_allclose(positive.drop("log_loss"), found.by_class[2].table.drop("log_loss"))
    assert positive.value.log_loss == pytest.approx(whole[0])
    np.testing.assert_allclose(found.by_class[2].table, assess(scores[:, 2], y == 2).table, atol=1e-6)


def test_the_positive_class_of_two_columns():
    p, y = forecasts()
    found = assess(np.column_stack([p, 1 - p]), np.where(y, "fraud", "legit"), positive="fraud")
    assert found.subject == "“fraud”"
    np.testing.assert_allclose(found.table, assess(p, y).table, atol=1e-6)


def test_counts_are_repeated_rows():
    p, y = forecasts(300)
    counts, site = np.arange(300) % 5, np.resize(["a", "b"], 300)
    rows = np.repeat(np.arange(300), counts)
    repeated = assess(p[rows], y[rows], segments=site[rows], doubts=())
    assert assess(p, y, counts=counts, segments=site).to_dict() == repeated.to_dict()


def test_many_labels_are_judged_together_and_each_alone():
    p, y = forecasts()
    scores, Y = p.reshape(-1, 3), np.where(np.arange(1500) % 7, y, np.nan).reshape(-1, 3)
    known, site = ~np.isnan(Y), np.resize(["a", "b"], 500)
    found = assess(scores, Y, multi_label=True, classes=list("xyz"), segments=site, doubts=())
    assert found.counts["rows"] == 500 and list(found.by_segment["segment"]) == ["a", "b"]
    together = assess(scores[known], Y[known], groups=np.nonzero(known)[0])
    np.testing.assert_allclose(found.table, together.table, atol=1e-6)
    alone = assess(scores[known[:, 1], 1], Y[known[:, 1], 1])
    np.testing.assert_allclose(found.by_class["y"].table, alone.table, atol=1e-6)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_any_frame_can_be_compared(frame):
    p, y = forecasts(200)
    models = {"old": p**2, "new": p}
    pd.testing.assert_frame_equal(compare(frame(models), y).table, compare(models, y).table)


def test_paired_differences():
    p, y = forecasts()
    found = compare({"a": p, "b": expit(0.9 * logit(p)), "c": p[::-1]}, y)
    change, losses = found.differences["b"], (expit(0.9 * logit(p)) - y) ** 2 - (p - y) ** 2
    margin = 1.96 * losses.std() / np.sqrt(len(y))
    assert change.loc["brier"].tolist() == pytest.approx(
        losses.mean() + np.array([0, -margin, margin]), rel=0.01
    )
    assert change.loc["auc"].tolist() == pytest.approx([0, 0, 0], abs=1e-12)
    assert found.differences["c"].value.auc == pytest.approx(roc_auc_score(y, p[::-1]) - roc_auc_score(y, p))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["calibrated", "slope 0.7, 500 rows"])
def test_intervals_hold_the_truth(name):
    held = coverage(WORLDS[name], runs=40, seed=0)
    assert min(held) >= 0.85 and 0.92 < np.mean(held) < 0.99


@pytest.mark.parametrize("name", ["about 10 events", "20 groups"])
def test_calibrated_scores_are_seldom_blamed(name):
    assert alarms(CALIBRATED[name], runs=60, seed=0) <= 0.05


def test_the_aucs_interval_holds_with_ten_events():
    rng, y = np.random.default_rng(0), np.arange(300) < 10
    samples = (read_sample(1 / (1 + np.exp(-rng.normal(size=300) - 1.2 * y)), y) for _ in range(600))
    _, low, high = np.transpose([Means.of(Outcomes.of(*each)).figure("auc") for each in samples])
    truth = 0.801928  # the normal distribution function at 1.2 / sqrt(2)
    assert 0.93 <= np.mean((low < truth) & (truth < high)) <= 0.98

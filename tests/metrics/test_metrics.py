import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve

from smartcal import InputError, metrics
from tests.support.scores import distorted

ALL = [metrics.log_loss, metrics.brier, metrics.ece, metrics.confidence_ece, metrics.mce]


@pytest.mark.parametrize("k", [2, 5])
def test_proper_scores_agree_with_scikit_learn(k):
    proba, y, _ = distorted(400, k)
    weight = np.random.default_rng(0).random(400)
    assert metrics.log_loss(y, proba, weight) == pytest.approx(
        reference.log_loss(y, proba, sample_weight=weight)
    )
    theirs = reference.brier_score_loss(y, proba, sample_weight=weight, scale_by_half=False)
    assert metrics.brier(y, proba, sample_weight=weight) == pytest.approx(theirs)


@pytest.mark.parametrize(("binning", "strategy"), [("equal_width", "uniform"), ("equal_count", "quantile")])
def test_binary_gaps_agree_with_scikit_learns_curve(binning, strategy):
    proba, y, _ = distorted(600, 2)
    observed, predicted = calibration_curve(y, proba[:, 1], n_bins=15, strategy=strategy)
    rows = np.histogram(proba[:, 1], 15, (0, 1))[0] if strategy == "uniform" else None
    gaps = np.abs(observed - predicted)
    assert metrics.ece(y, proba, binning=binning) == pytest.approx(np.average(gaps, weights=rows))
    assert metrics.mce(y, proba, binning=binning) == pytest.approx(gaps.max())


def test_a_case_worked_on_paper():
    proba = [[0.8, 0.1, 0.1], [0.6, 0.3, 0.1], [0.1, 0.7, 0.2], [0.3, 0.3, 0.4]]
    y = [0, 1, 1, 2]
    # Summed gaps in the bins below and above 1/2: class 0 has 0.4 and 0.4; 1 has 0.3 and 0.3; 2 has 0.2.
    assert metrics.ece(y, proba, n_bins=2) == pytest.approx((0.8 + 0.6 + 0.2) / 4 / 3)
    assert metrics.mce(y, proba, n_bins=2) == pytest.approx(0.3)
    assert metrics.confidence_ece(y, proba, n_bins=2) == pytest.approx((0.6 + 0.1) / 4)


def test_zero_and_one_lie_in_the_end_bins_and_logs_are_clipped():
    assert metrics.ece([1, 0, 0, 1], [0.0, 0.05, 1.0, 0.95]) == pytest.approx((0.95 + 0.95) / 4)
    assert metrics.log_loss([1, 0], [0.0, 0.0]) == pytest.approx(-np.log(1e-15) / 2)


@pytest.mark.parametrize("metric", ALL)
def test_weights_are_repeated_rows_and_labels_may_be_text(metric):
    proba, y, _ = distorted(200, 3)
    weight = np.random.default_rng(0).integers(0, 4, 200)
    names = np.array(["a", "b", "c"])[y]
    assert metric(names, proba, sample_weight=weight) == pytest.approx(
        metric(y.repeat(weight), proba.repeat(weight, 0))
    )
    with pytest.raises(InputError, match="200 rows"):
        metric(y[1:], proba)


@pytest.mark.parametrize("metric", ALL)
@pytest.mark.parametrize("y", [[1, 1, 1], [1.0] * 3, ["1"] * 3, [True] * 3])
def test_labels_that_are_all_1_are_the_second_class(metric, y):
    proba = np.array([0.9, 0.6, 0.3])
    expected = metric([1, 1, 1], proba, classes=[0, 1])
    assert metric(y, proba) == metric(y, np.column_stack([1 - proba, proba])) == pytest.approx(expected)


@pytest.mark.parametrize("metric", ALL)
def test_counts_are_repeated_rows_and_positive_names_a_lone_columns_class(metric):
    proba, y, _ = distorted(200, 2)
    counts, names = np.random.default_rng(0).integers(0, 4, 200), np.array(["good", "bad"])[y]
    expected = metric(y.repeat(counts), proba.repeat(counts, 0))
    assert metric(names, proba[:, 1], counts=counts, positive="bad") == pytest.approx(expected)


@pytest.mark.parametrize("classes", [["good", "bad"], ["fox", "dog", "cat"]])
def test_a_guessed_order_that_runs_against_the_labels_is_refused(classes):
    proba, y, _ = distorted(300, len(classes))
    names = np.array(classes)[y]
    with pytest.raises(InputError, match=f"clearly fit the order {str(classes)[1:-1]}.*classes="):
        metrics.log_loss(names, proba)
    assert metrics.log_loss(names, proba, classes=classes) == pytest.approx(reference.log_loss(y, proba))
    wrong = pytest.approx(reference.log_loss(y, proba[:, ::-1]))
    assert metrics.log_loss(names, proba, classes=classes[::-1]) == wrong
    assert metrics.log_loss(names, pd.DataFrame(proba, columns=classes[::-1])) == wrong


def test_scores_that_tell_nothing_are_measured():
    rng = np.random.default_rng(0)
    assert np.mean(
        [metrics.brier(rng.integers(2, size=50), rng.random(50)) for _ in range(300)]
    ) == pytest.approx(2 / 3, abs=0.02)


def test_columns_named_1_and_2_keep_their_meaning():
    proba = pd.DataFrame({"p_1": [0.9, 0.8], "p_2": [0.1, 0.2]})
    assert metrics.log_loss([1, 1], proba) == pytest.approx(-np.log([0.9, 0.8]).mean())

import io
import math
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from smartcal import InputError, conformal
from smartcal.conformal import (
    coverage,
    coverage_by_class,
    cp_ece,
    mean_size,
    metrics_by_size,
    plot_size_coverage,
    plot_size_reliability,
    sampled_accuracy,
)
from tests.support.set_simulations import draw_labels, smooth

Y = ["a", "b", "c", "a"]
PROBA = np.array([[0.8, 0.1, 0.1], [0.6, 0.3, 0.1], [0.5, 0.4, 0.1], [0.4, 0.4, 0.2]])
SETS = np.array([[1, 0, 0], [1, 1, 0], [1, 1, 0], [1, 1, 1]], dtype=bool)


def sized(rows_and_hits, n_classes=8):
    """Labels, sets and probabilities with the given {size: (rows, rows whose top label is right)}."""
    sizes = np.concatenate([np.full(rows, size) for size, (rows, _) in rows_and_hits.items()])
    y = np.concatenate([np.where(np.arange(n) < hits, 0, 1) for n, hits in rows_and_hits.values()])
    falling = np.arange(n_classes, 0, -1)
    return y, np.arange(n_classes) < sizes[:, None], np.tile(falling / falling.sum(), (len(y), 1))


def test_coverage_and_size_by_hand():
    assert coverage(Y, SETS) == 0.75
    assert mean_size(SETS.astype(int).tolist()) == 2
    assert coverage_by_class(Y, SETS).to_numpy().tolist() == [["a", 2, 1], ["b", 1, 1], ["c", 1, 0]]
    assert metrics_by_size(Y, SETS, PROBA).to_numpy().tolist() == [
        [1, 1, 1, 1],
        [2, 2, 0.5, 0],
        [3, 1, 1, 0.5],
    ]


def test_a_class_with_no_rows_has_no_coverage():
    table = coverage_by_class(["a"] * 4, SETS, classes=["a", "b", "c"])
    np.testing.assert_array_equal(table.coverage, [1, np.nan, np.nan])


@pytest.mark.parametrize(
    ("t", "chances"),
    [
        (0, [1, 1 / 2, 0, 1 / 3]),
        (1, [1, 1 / 3, 0, 0.4]),
        (2, [1, 0.2, 0, 4 / 9]),
        (1e6, [1, 0, 0, 0.5]),
        (math.inf, [1, 0, 0, 0.5]),
    ],
)
def test_sampled_accuracy_by_hand(t, chances):
    assert sampled_accuracy(Y, SETS, PROBA, t=t) == pytest.approx(np.mean(chances))


def test_the_sampled_form_varies_around_the_expectation():
    draws = [sampled_accuracy(Y, SETS, PROBA, t=1, random_state=seed) for seed in range(400)]
    assert set(draws) == {0.25, 0.5, 0.75}
    assert np.mean(draws) == pytest.approx(sampled_accuracy(Y, SETS, PROBA, t=1), abs=0.03)


@pytest.mark.parametrize("t", [0, 1, math.inf])
def test_empty_sets_are_wrong_and_sets_of_impossible_labels_are_sampled_uniformly(t):
    sets = [[False, False, False], [False, True, True]]
    assert sampled_accuracy([0, 1], sets, [[1, 0, 0]] * 2, t=t) == 0.25


@pytest.mark.parametrize(
    ("target", "at_four"),
    [("power", 0.5), ("exponential", math.exp(-1.5)), ("logarithmic", 1 / (1 + math.log(2)))],
)
def test_cp_ece_by_hand_over_the_sizes_that_occur(target, at_four):
    given = sized({0: (5, 0), 1: (30, 27), 4: (10, 2)})
    gap = abs(at_four - 0.2)
    assert cp_ece(*given, target=target, tau=0.5) == pytest.approx(0.75 * 0.1 + 0.25 * gap)
    assert cp_ece(*given, target=target, tau=0.5, uniform=True) == pytest.approx((0.1 + gap) / 2)


@pytest.mark.parametrize(
    ("target", "curve"),
    [
        ("power", lambda k: k**-0.35),
        ("exponential", lambda k: math.exp(-0.2 * (k - 1))),
        ("logarithmic", lambda k: 1 / (1 + 3 * math.log(k))),
    ],
)
def test_a_fitted_tau_finds_the_true_curve(target, curve):
    given = sized({k: (1000, round(1000 * curve(k))) for k in range(1, 9)})
    assert cp_ece(*given, target=target) < 0.002  # the step between the values of tau
    assert cp_ece(*given, target=target, tau=0.6) > 0.05


def test_pooling_joins_neighbouring_sizes_and_a_short_last_run():
    given = sized({1: (20, 20), 2: (10, 10), 4: (10, 0), 8: (8, 0)})
    pooled_gap = abs(10 / 2 + 10 / 4 + 8 / 8 - 10) / 28
    assert cp_ece(*given, tau=1, uniform=True, min_rows=20) == pytest.approx(pooled_gap / 2)


def test_uniform_sampling_gives_each_size_its_coverage_over_its_size():
    proba, y = smooth(np.random.default_rng(0), 5000, 12)
    table = metrics_by_size(y, proba >= np.minimum(0.02, proba.max(axis=1, keepdims=True)), proba, t=0)
    assert len(table) > 5
    np.testing.assert_allclose(table.accuracy, table.coverage / table["size"], rtol=1e-12)


@pytest.mark.parametrize("shape", [[0.25] * 4, [0.6, 0.25, 0.1, 0.05], [0.9, 0.04, 0.03, 0.02, 0.01]])
def test_theorem_4_2_dirichlet_draws_follow_the_power_target(shape):
    rng, shape, rows = np.random.default_rng(0), np.array(shape), 40_000
    y, sampler = draw_labels(rng, rng.dirichlet(8 * shape, rows)), rng.dirichlet(3 * shape, rows)
    tau = -math.log(shape @ shape) / math.log(len(shape))
    full = np.ones(sampler.shape, dtype=bool)
    assert cp_ece(y, full, sampler, t=1, tau=tau) < 4 * 0.5 / math.sqrt(rows)
    assert cp_ece(y, full, sampler, t=1, tau=tau + 0.2) > 0.05


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sets": PROBA}, "other than 0 and 1"),
        ({"sets": [["a"], ["a", "b"]]}, "different lengths"),
        ({"sets": SETS[:3]}, r"\(3, 3\).*\(4, 3\)"),
        ({"sets": SETS[0]}, "matrix of booleans"),
        ({"sets": SETS & False}, "Every set is empty"),
        ({"t": -1}, "t must be"),
        ({"tau": math.nan}, "tau must be"),
        ({"target": "cubic"}, "'power', 'exponential', 'logarithmic'"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        cp_ece(**{"y": Y, "sets": SETS, "proba": PROBA, **change})


def test_the_plots_show_the_measured_points_and_their_targets():
    y, sets, proba = sized({1: (30, 27), 4: (20, 10), 6: (2, 0)})
    figure = Figure()
    left, right = figure.subplots(1, 2)
    solid, sparse, curve = plot_size_reliability(y, sets, proba, tau=0.5, ax=left).lines
    assert solid.get_xydata().tolist() == [[1, 0.9], [4, 0.5]]
    assert sparse.get_xydata().tolist() == [[6, 0]]
    np.testing.assert_allclose(curve.get_ydata(), curve.get_xdata() ** -0.5)
    solid, _, level = plot_size_coverage(y, sets, alpha=0.2, ax=right).lines
    assert solid.get_xydata().tolist() == [[1, 0.9], [4, 1]]
    assert level.get_ydata()[0] == 0.8
    figure.savefig(io.BytesIO(), format="svg")


def test_a_frame_of_sets_is_matched_by_name():
    sets = pd.DataFrame({"dog": [False, True], "cat": [True, False]})
    assert coverage(["cat", "dog"], sets) == 1


@pytest.mark.parametrize(
    "name", ["coverage", "coverage_by_class", "mean_size", "sampled_accuracy", "metrics_by_size", "cp_ece"]
)
def test_counts_are_repeated_rows_and_weights_are_relative(name):
    rng = np.random.default_rng(0)
    proba = rng.dirichlet(np.ones(5), 300)
    y, sets, counts = rng.multinomial(1, proba).argmax(axis=1), proba > 0.15, rng.integers(0, 4, 300)
    given = {"coverage": (y, sets), "coverage_by_class": (y, sets), "mean_size": (sets,)}.get(
        name, (y, sets, proba)
    )
    metric = partial(
        getattr(conformal, name), **({"uniform": True, "min_rows": 60} if name == "cp_ece" else {})
    )
    expected = metric(*(part.repeat(counts, axis=0) for part in given))
    np.testing.assert_allclose(metric(*given, counts=counts), expected)
    np.testing.assert_allclose(metric(*given, counts=counts, sample_weight=np.full(300, 1e-4)), expected)
    if name in ("coverage", "mean_size", "sampled_accuracy"):
        assert metric(*given, sample_weight=counts / 7) == pytest.approx(expected)


def test_a_guessed_order_of_two_classes_that_runs_against_the_labels_is_refused():
    rng = np.random.default_rng(0)
    scores = rng.beta(0.4, 0.4, 600)
    y = np.where(rng.random(600) < scores, "ant", "bee")
    fitted = conformal.ConformalClassifier(classes=["bee", "ant"]).fit(scores, y)
    with pytest.raises(InputError, match="classes="):
        conformal.coverage(y, fitted.predict_sets(scores))
    assert conformal.coverage(y, fitted.predict_sets(scores), classes=fitted.classes_) > 0.88


@pytest.mark.parametrize("order", [["fox", "cat", "dog"], ["cat", "fox", "dog"]])
def test_a_guessed_order_of_more_classes_is_refused_too(order):
    rng = np.random.default_rng(0)
    proba = rng.dirichlet([0.3] * 3, 600)
    y = np.array(order)[rng.multinomial(1, proba).argmax(axis=1)]
    sets = conformal.ConformalClassifier(classes=order).fit(proba, y).predict_sets(proba)
    with pytest.raises(InputError, match="classes="):
        conformal.coverage(y, sets)
    with pytest.raises(InputError, match="classes="):
        conformal.cp_ece(y, sets, proba)
    assert conformal.coverage(y, sets[:, np.argsort(order)]) == conformal.coverage(y, sets, classes=order)


def test_a_lone_probability_is_the_positive_classs():
    rng = np.random.default_rng(0)
    scores = rng.beta(0.4, 0.4, 600)
    y = np.where(rng.random(600) < scores, "ant", "bee")
    fitted = conformal.ConformalClassifier(positive="ant").fit(scores, y)
    found = conformal.sampled_accuracy(y, fitted.predict_sets(scores), scores, positive="ant")
    assert found == pytest.approx(np.mean((scores > 0.5) == (y == "ant")))

"""`choose_rows` keeps estimates unbiased, and makes them better."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from smartcal import InputError, SmartCal, choose_rows, estimate_rate
from smartcal.inputs import were_chosen

RNG = np.random.default_rng(0)
LOGITS = RNG.normal(-4, 5, 600)
SCORES, Y = expit(LOGITS), (RNG.random(600) < expit(LOGITS)).astype(float)


def only(rows, y=Y):
    return np.where(np.isin(np.arange(len(y)), rows), y, np.nan)


def in_rounds(sizes, seed, scores=SCORES, y=Y):
    picked = choose_rows(scores, sizes[0], random_state=seed)
    for n in sizes[1:]:
        picked = pd.concat([picked, choose_rows(scores, n, y=only(picked["row"], y), random_state=seed)])
    return picked


def test_weighted_means_are_unbiased_over_rounds_that_label_half_of_the_rows():
    rounds = [in_rounds([100, 100, 100], seed) for seed in range(60)]
    assert all(len(picked) == picked["row"].nunique() == 300 for picked in rounds)
    doubtful = np.abs(LOGITS) < 2
    for values in (Y, doubtful):
        means = np.array([values[picked["row"]] @ picked["weight"] / 300 for picked in rounds])
        assert abs(means.mean() - values.mean()) < 3 * means.std() / np.sqrt(60)
    assert doubtful[rounds[0]["row"]].mean() > 1.3 * doubtful.mean()


def test_the_frame_and_each_spelling_of_its_weights_give_one_rate():
    picked = in_rounds([40, 60], 0)
    expected = estimate_rate(SCORES, only(picked["row"]), sample_weight=picked)
    for elsewhere in (1.0, 0.0, np.nan, 7.0):
        weight = np.full(600, elsewhere)
        weight[picked["row"]] = picked["weight"]
        found = estimate_rate(SCORES, only(picked["row"]), sample_weight=weight)
        assert (found.value, found.high) == pytest.approx((expected.value, expected.high))


@pytest.mark.slow
def test_chosen_rows_estimate_the_rate_better_than_random_ones():
    errors = []
    for seed in range(50):
        picked, drawn = in_rounds([25, 50], seed), np.random.default_rng(seed).permutation(600)[:75]
        found = (
            estimate_rate(SCORES, only(picked["row"]), sample_weight=picked),
            estimate_rate(SCORES, only(drawn)),
        )
        errors.append([each.value - Y.mean() for each in found])
    chosen, random = np.mean(np.square(errors), axis=0)
    assert chosen < 0.8 * random


@pytest.mark.slow
def test_the_interval_holds_where_the_rows_that_are_seldom_chosen_hide_errors():
    hits = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        scores = np.where(rng.random(1000) < 0.8, 0.001, rng.random(1000))
        y = 1.0 * (rng.random(1000) < np.maximum(scores, 0.06 * (scores == 0.001)))
        picked = in_rounds([30, 70], seed, scores, y)
        found = estimate_rate(scores, only(picked["row"], y), sample_weight=picked)
        hits += found.low <= 0.8 * 0.06 + 0.2 * 0.5 <= found.high
    assert hits >= 53


def test_a_fit_on_the_chosen_rows_keeps_the_base_rate():
    picked = in_rounds([100, 200], 0)
    fitted = SmartCal().fit(SCORES[picked["row"]], Y[picked["row"]], picked["weight"])
    assert fitted.fitted_base_rate_[1] == pytest.approx(Y.mean(), abs=0.03)


def test_each_segment_gets_about_as_many_rows():
    system = np.repeat(["large", "small"], [9000, 1000])
    picked = choose_rows(np.resize(SCORES, 10_000), 60, segments=system)
    assert np.sum(system[picked["row"]] == "small") in (29, 30, 31)
    assert np.average(system[picked["row"]] == "small", weights=picked["weight"]) == pytest.approx(
        0.1, abs=0.03
    )


@pytest.mark.parametrize(
    "rows",
    [
        {"scores": np.ones(50)},
        {"scores": np.arange(50) % 5, "input_kind": "ratings"},
        {"scores": pd.DataFrame(RNG.dirichlet([1] * 3, 50), columns=["a", "b", "c"]), "positive": "b"},
        {"scores": {"a": SCORES[:50], "b": SCORES[50:100]}},
        {"scores": SCORES[:50], "y": [None] * 50},
    ],
)
def test_any_scores_can_be_sampled_to_the_last_row(rows):
    picked = choose_rows(**rows, n=50)
    assert sorted(picked["row"]) == list(range(50))
    np.testing.assert_allclose(picked["weight"], 1)
    with pytest.raises(InputError, match="more than the 50 rows"):
        choose_rows(**rows, n=51)


@pytest.mark.parametrize(("sizes", "n_labelled"), [([20], 20), ([100], 30), ([60, 60], 120), ([300], 300)])
def test_chosen_rows_without_their_weights_are_refused(sizes, n_labelled):
    picked = in_rounds(sizes, 0)[:n_labelled]
    with pytest.raises(InputError, match="without its weights"):
        estimate_rate(SCORES, only(picked["row"]))


def test_chosen_rows_are_recognised_beside_earlier_labels():
    picked = choose_rows(SCORES, 80, y=only(range(37)))
    with pytest.raises(InputError, match="without its weights"):
        estimate_rate(SCORES, only([*range(37), *picked["row"]]))


def test_rows_that_were_drawn_at_random_are_never_taken_for_chosen_ones():
    for seed in range(200):
        rng = np.random.default_rng(seed)
        assert not were_chosen(rng.permutation(600) < rng.integers(601))
        assert not were_chosen(np.arange(1000) % (seed + 2) == 0)
        assert not were_chosen(np.arange(1000) < 4 * seed)

"""Two-class rows pooled into counts, and counts shared out among folds and draws."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from smartcal.inputs import binned, fold_counts, hold_out, in_folds, read_sample, single_rows, subsample

N = 40_000
SCORES = {
    "plain": lambda z, rng: expit(z),
    "rare": lambda z, rng: expit(z - 6),
    "narrow": lambda z, rng: 0.3 + 1e-7 * z,
    "ends": lambda z, rng: np.where(np.abs(z) > 2, z > 0, expit(9 * z)),
    "half tied": lambda z, rng: np.where(rng.random(N) < 0.5, expit(z).round(1), expit(z)),
}


def rows(name="plain", seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(0, 1.5, N)
    return SCORES[name](z, rng), (rng.random(N) < expit(z - 6 * (name == "rare"))).astype(int), rng


@pytest.mark.parametrize("by_key", [False, True])
@pytest.mark.parametrize("name", SCORES)
def test_each_cell_counts_exactly_the_rows_between_its_bounds(name, by_key):
    scores, y, rng = rows(name)
    by = rng.integers(0, 1 + by_key, N)
    cells = binned(read_sample(scores, y)[0], by if by_key else None)
    low, high = (end.proba[:, 1] for end in cells.bounds)
    assert 400 < len(cells) < 4_000 and cells.n_rows == N
    for cell in rng.choice(len(cells), 200):
        inside = (scores >= low[cell]) & (scores <= high[cell])
        assert cells.scores.proba[cell, 1] == pytest.approx(scores[inside].mean(), rel=1e-12)
        assert cells.counts[cell] == np.sum(inside & (y == cells.y[cell]) & (by == by[cells.positions[cell]]))
    np.testing.assert_allclose(cells.weight, cells.counts)


@pytest.mark.parametrize(("name", "values"), [("ends", [0, 1]), ("half tied", [0.1, 0.5, 0.9])])
def test_heavy_ties_keep_their_score_and_their_own_rows(name, values):
    scores, y, _ = rows(name)
    cells = binned(read_sample(scores, y)[0])
    for value in values:
        assert cells.counts[cells.scores.proba[:, 1] == value].sum() == np.sum(scores == value)


def test_logits_whose_probabilities_round_to_one_stay_apart():
    _, y, rng = rows()
    logits = 100 + 10 * y + rng.normal(0, 5, N)
    cells = binned(read_sample(logits, y, input_kind="logits")[0])
    found = np.diff(cells.scores.log_proba)[:, 0]
    for label in (0, 1):
        mean = np.average(found, weights=cells.weight * (cells.y == label))
        assert mean == pytest.approx(logits[y == label].mean(), abs=0.05)


def test_bins_of_logits_keep_the_expected_number_of_events():
    _, y, rng = rows()
    sample = read_sample(rng.normal(-6, 3, N), y, input_kind="logits")[0]
    cells = binned(sample)
    np.testing.assert_allclose(cells.weight @ cells.scores.proba, sample.scores.proba.sum(axis=0), rtol=1e-9)


def test_cells_keep_segments_time_and_the_variance_of_weights():
    scores, y, rng = rows()
    scores, region, time = scores.round(1), rng.choice(["a", "b"], N), rng.integers(0, 5, N)
    sample = read_sample(scores, y, sample_weight=rng.lognormal(size=N), segments=region, time=time)[0]
    cells = binned(sample)

    def totals(some):
        keys = [some.scores.proba[:, 1], some.y, some.scores.segments[:, 0], some.time]
        return pd.Series(some.weight).groupby(keys).sum()

    assert len(cells) < N / 5
    pd.testing.assert_series_equal(totals(cells), totals(sample))
    assert cells.squared_weight.sum() == pytest.approx(sample.squared_weight.sum(), rel=0.015)


def test_groups_and_few_rows_are_left_alone():
    scores, y, _ = rows()
    for sample in read_sample(scores, y, groups=np.arange(N) // 2)[0], read_sample(scores[:900], y[:900])[0]:
        assert binned(sample) is sample


def test_folds_of_counts_keep_each_class_even_and_vary_as_single_rows_would():
    cells = binned(read_sample(*rows()[:2])[0])
    dealt = fold_counts(cells, 5, 0)
    np.testing.assert_array_equal(dealt.sum(axis=0), cells.counts)
    assert np.ptp(dealt @ cells.y) <= 1 and np.ptp(dealt.sum(axis=1)) <= 1
    assert np.mean((dealt - cells.counts / 5) ** 2 / (cells.counts * 0.16)) == pytest.approx(1, abs=0.1)
    split, folds = in_folds(cells, 5, 0)
    np.testing.assert_allclose(np.bincount(folds, split.weight * split.y), dealt @ cells.y)


@pytest.mark.parametrize("scale", [1, 10**7])
def test_holding_out_shares_every_count(scale):
    counts = np.array([30_000, 2_000, 9_000, 7_000]) * scale
    sample = read_sample([0.1, 0.1, 0.6, 0.6], [0, 1, 0, 1], counts=counts)[0]
    fitted, held = hold_out(sample, 0.7, False, np.random.default_rng(0))
    np.testing.assert_array_equal(fitted.counts + held.counts, counts)
    np.testing.assert_allclose(held.weight, 0.7 * counts, rtol=0.05)


def test_a_draw_from_counts_keeps_rare_rows_and_the_class_shares():
    sample = read_sample([0.1, 0.1, 0.6, 0.6], [0, 1, 0, 1], counts=[9e9, 30, 1e9, 70])[0]
    drawn = single_rows(sample, 5_000, 0)
    assert drawn.counts is None and len(drawn) <= 5_000 and drawn.y.sum() == 100
    np.testing.assert_allclose(drawn.class_weight, sample.class_weight)
    assert np.mean(drawn.scores.proba[drawn.y == 0, 1] == 0.6) == pytest.approx(0.1, abs=0.02)
    assert subsample(sample, 4, 0).n_rows == sample.n_rows


def test_a_level_of_one_counted_row_is_common():
    _, schema = read_sample([0.1, 0.6, 0.3], [0, 1, 0], counts=[2e4, 40, 3], segments=["a", "b", "c"])
    assert schema.segmentation.columns[0].levels == ("a", "b")


@pytest.mark.parametrize(
    ("input_kind", "extremes"),
    [
        ("probabilities", [0.0, -0.0, 1.0, 5e-324, 1e-310, 1 - 2**-53, 0.5, 0.5 + 2**-53]),
        ("logits", [0.0, -0.0, 1e-16, -1e-16, 9e5, -9e5, 1e300, -np.inf]),
    ],
)
def test_a_sort_with_labels_changes_no_score_and_keeps_each_with_its_label(input_kind, extremes):
    rng = np.random.default_rng(0)
    given = np.concatenate([extremes * 20, rng.random(40_000), rng.random(100).round(1)])
    sample = read_sample(given, rng.random(len(given)) < 0.5, input_kind=input_kind)[0]
    values, labels = sample.scores.sorted_with(sample.y)
    np.testing.assert_array_equal(values, np.sort(sample.scores.values))
    np.testing.assert_array_equal(values[labels == 1], np.sort(sample.scores.values[sample.y == 1]))

import numpy as np
import pytest
from scipy.special import expit

import smartcal
from smartcal.calibration import FitSummary
from smartcal.inputs import read_sample


def rows(n, seed=0, decimals=None, **columns):
    rng = np.random.default_rng(seed)
    p = expit(rng.normal(size=n) * 2)
    return read_sample(p if decimals is None else p.round(decimals), rng.random(n) < p, **columns)[0]


@pytest.mark.parametrize(("n", "shared"), [(1000, 0.5), (10_000, 0.2), (200_000, 0.15)])
def test_an_overlap_with_the_fitted_rows_is_measured(n, shared):
    both, start = rows(2 * n), int(n * (1 - shared))
    summary = FitSummary.of(both.take(slice(n)))
    found = summary.fitted_share(both.scores.take(slice(start, start + n)))
    assert found == pytest.approx(shared, rel=0.35)


@pytest.mark.parametrize("decimals", [None, 2, 3, 4, 5])
def test_other_rows_are_no_overlap_however_they_are_rounded(decimals):
    summary = FitSummary.of(rows(4000, 0, decimals))
    sizes = [30, 300, 3000, 30_000] * 3
    assert not any(summary.fitted_share(rows(n, 1 + i, decimals).scores) for i, n in enumerate(sizes))


def test_the_sketch_survives_the_file_and_holds_a_bit_for_several_rows(tmp_path):
    sample = rows(2000)
    smartcal.make_calibrator("platt").fit(sample.scores.proba, sample.y).save(tmp_path / "c.json")
    summary = smartcal.load(tmp_path / "c.json").calibration_.summary
    assert summary.fitted_share(sample.scores) == pytest.approx(1, abs=1e-3)
    assert 6 * len(summary.sketch.signs) < 2000 / 3


def test_copies_in_groups_count_once_and_idle_groups_cost_little():
    sample, copies = rows(500), np.repeat(np.arange(500), 8)
    copied = read_sample(sample.scores.proba[copies], sample.y[copies], groups=copies)[0]
    assert FitSummary.of(copied).rows == pytest.approx(500, rel=0.5)
    assert FitSummary.of(rows(4000, groups=copies)).rows == pytest.approx(4000, rel=0.15)

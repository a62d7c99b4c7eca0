import base64
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import smartcal
from smartcal.calibration import FitSummary, estimate_shares, lead_logit
from smartcal.doubts._overlap import RowSketch, _single_keys, _totals
from smartcal.inputs import Scores, binned, read_sample, with_bounds
from smartcal.meta import read_meta_model


def rows(n, seed=0, decimals=None, **columns):
    rng = np.random.default_rng(seed)
    p = expit(rng.normal(size=n) * 2)
    return read_sample(p if decimals is None else p.round(decimals), rng.random(n) < p, **columns)[0]


@pytest.mark.parametrize(("n", "shared"), [(20_000, 0.5), (200_000, 0.2)])
def test_an_overlap_with_the_fitted_rows_is_measured(n, shared):
    both, start = rows(2 * n), int(n * (1 - shared))
    summary = FitSummary.of(both.take(slice(n)))
    found = summary.fitted_share(both.scores.take(slice(start, start + n)))
    assert found == pytest.approx(shared, rel=0.4)


@pytest.mark.parametrize("decimals", [None, 2, 3, 4, 5])
def test_other_rows_are_no_overlap_however_they_are_rounded(decimals):
    summary = FitSummary.of(rows(8000, 0, decimals))
    sizes = [30, 300, 3000, 30_000] * 3
    assert not any(summary.fitted_share(rows(n, 1 + i, decimals).scores) for i, n in enumerate(sizes))


@pytest.mark.parametrize(("n", "decimals"), [(20, None), (2000, 2), (6000, None)])
def test_the_very_rows_are_recognised_from_the_file_in_any_order(n, decimals, tmp_path):
    sample = rows(n, 0, decimals)
    smartcal.make_calibrator("platt").fit(sample.scores.proba, sample.y).save(tmp_path / "c.json")
    summary = smartcal.load(tmp_path / "c.json").calibration_.summary
    assert summary.fitted_share(sample.scores.take(np.arange(n)[::-1])) == 1
    assert summary.fitted_share(sample.scores.take(slice(1, None))) < 1
    later = rows(3 * n, 1, decimals).scores.proba
    for grown in (np.vstack([sample.scores.proba, later]), np.vstack([later, sample.scores.proba])):
        assert summary.fitted_share(Scores(grown)) == 0.25


@pytest.mark.parametrize("n", [50, 1000, 4100, 4500, 6000, 30_000, 600_000])
def test_a_saved_sketch_hardly_tells_a_member_from_a_stranger(n):
    values = np.random.default_rng(n).normal(size=n)
    saved = RowSketch.of(values).to_dict()
    if n < 4096:
        assert list(saved) == ["digest", "length"]
    elif "signs" in saved:
        bits = np.unpackbits(np.frombuffer(base64.b64decode(saved["signs"]), dtype=np.uint8))
        keys = _single_keys(values, None, saved["share"])[0]
        assert 0.52 < 0.5 + _totals(keys, len(bits)) @ (bits - 0.5) / len(keys) < 0.55
    else:
        assert n < 10_000


@pytest.mark.parametrize("name", ["calibrator-segments.json", "prior.json"])
def test_saving_a_released_file_again_drops_its_revealing_sketch(name):
    path = Path(__file__).parents[1] / "promises" / "format-2" / name
    opened = read_meta_model(path) if name == "prior.json" else smartcal.load(path)
    assert '"signs"' in path.read_text() and '"signs"' not in json.dumps(opened.to_document())


def test_copies_in_groups_count_once_and_idle_groups_cost_little():
    sample, copies = rows(500), np.repeat(np.arange(500), 8)
    copied = read_sample(sample.scores.proba[copies], sample.y[copies], groups=copies)[0]
    assert FitSummary.of(copied).rows == pytest.approx(500, rel=0.5)
    assert FitSummary.of(rows(4000, groups=copies)).rows == pytest.approx(4000, rel=0.15)


def test_the_summary_of_binned_cells_is_that_of_their_rows():
    sample = rows(300_000)
    cells = binned(sample)
    summary, own = FitSummary.of(cells), FitSummary.of(sample)
    assert (summary.rows, summary.low, summary.high) == (300_000, own.low, own.high)
    exact = np.bincount(20 * sample.y + summary.bin_of(sample.scores)).reshape(2, 20) / 300_000
    # A bin's share of so many rows has a standard error of 0.0004.
    np.testing.assert_allclose(summary.joint_shares, exact, atol=2e-4)


def test_a_tally_is_recognised_by_its_counts_as_well_as_its_scores():
    grades, y = np.linspace(0.05, 0.6, 12).repeat(2), np.tile([0, 1], 12)
    first, second = (
        read_sample(grades, y, counts=counts)[0]
        for counts in np.random.default_rng(0).integers(500, 900, (2, 24))
    )
    summary, written_out = FitSummary.of(first), first.repeated(first.counts)
    assert summary.rows == first.n_rows
    assert summary.fitted_share(first.scores, first.counts) == summary.fitted_share(written_out.scores) == 1
    assert summary.fitted_share(second.scores, second.counts) == 0
    both = Scores(np.vstack([second.scores.proba, first.scores.proba]))
    found = summary.fitted_share(both, np.append(second.counts, first.counts))
    assert found == first.n_rows / (first.n_rows + second.n_rows)


def test_cells_are_recognised_and_those_of_other_rows_are_not():
    own, other = binned(rows(50_000)), binned(rows(50_000, 1))
    summary = FitSummary.of(own)
    assert [summary.fitted_share(each.scores, each.counts) for each in (own, other)] == [1, 0]
    assert FitSummary.of(rows(50_000)).fitted_share(other.scores, other.counts) == 0


def test_a_base_rate_is_estimated_alike_from_counts_and_from_their_rows():
    fitted, later = rows(40_000, 0, 2), rows(20_000, 1, 2)
    found = []
    for tallied in (False, True):
        table = np.column_stack([fitted.scores.proba[:, 1], fitted.y])
        table, counts = np.unique(table, axis=0, return_counts=True) if tallied else (table, None)
        calibrator = smartcal.make_calibrator("platt").fit(table[:, 0], table[:, 1], counts=counts)
        scores = later.scores.proba[:, 1]
        scores, counts = np.unique_counts(scores) if tallied else (scores, None)
        estimate = calibrator.estimate_base_rate(scores, counts=counts, return_interval=True)
        found.append([estimate.low, estimate.shares, estimate.high])
    np.testing.assert_allclose(*found, atol=1e-4)


def coarse_cells(sample, width=0.05):
    """As a query pools them: on a fixed grid, whose cells may be as wide as the summary's bins."""
    p = sample.scores.proba[:, 1]
    bins = np.unique_inverse(np.floor(logit(p) / width)).inverse_indices
    by_bin = pd.Series(p).groupby(bins).agg(["mean", "min", "max"]).to_numpy().repeat(2, axis=0)
    counts = np.bincount(2 * bins + sample.y, minlength=len(by_bin))
    cells, schema = read_sample(by_bin[:, 0], np.arange(len(by_bin)) % 2, counts=counts)
    return with_bounds(cells, schema, by_bin[:, 1], by_bin[:, 2])


@pytest.mark.parametrize("coarse", ["fitted", "later"])
def test_coarse_cells_are_no_sign_that_more_than_the_shares_moved(coarse):
    rng = np.random.default_rng(0)
    (fitted, schema), (later, _) = (
        read_sample(p, rng.random(len(p)) < p) for p in expit(rng.normal(-2, 0.4, (2, 200_000)))
    )
    fitted, later = (coarse_cells(fitted), later) if coarse == "fitted" else (fitted, coarse_cells(later))
    calibration = smartcal.make_calibrator("platt").fit_sample(fitted, schema).calibration_
    found = estimate_shares(calibration, later.scores, counts=later.counts, bounds=later.bounds)
    assert found.low[1] < later.class_weight[1] / later.total_weight < found.high[1]


@pytest.mark.parametrize("input_kind", ["probabilities", "logits"])
def test_rows_that_binning_has_sorted_get_the_sketch_of_their_own_order(input_kind):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 15, 30_000).round(3)  # many are tied, and some probabilities round to 1
    scores, y = logits if input_kind == "logits" else expit(logits), rng.random(30_000) < expit(logits / 9)
    fitted = smartcal.make_calibrator("platt", input_kind=input_kind).fit(scores, y).calibration_
    assert fitted.summary.sketch.signs
    assert fitted.summary.sketch == RowSketch.of(lead_logit(fitted.read_scores(scores)))

"""Many labels with segments, base rates and updates, against known truths."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, logit

from smartcal import DecisionRule, InputError, MultiLabelSmartCal, load, maps

pytestmark = pytest.mark.filterwarnings("ignore::smartcal.SmartCalWarning")
L = 12
OFFSETS, NOTHING = np.linspace(-5, 0, L), np.zeros((4, L))


def tags(n, seed, effects=NOTHING):
    """Logits that are too high and too sure, outcomes, segments and the truth."""
    rng = np.random.default_rng(seed)
    z, segment = rng.normal(OFFSETS, 1.5, (n, L)), rng.integers(len(effects), size=n)
    truth = expit(z + effects[segment])
    return 2 * z + 2, rng.random(z.shape) < truth, segment, truth


def model(**options):
    return MultiLabelSmartCal(input_kind="logits", **options)


def excess(truth, proba):
    return np.mean(truth * np.log(truth / proba) + (1 - truth) * np.log((1 - truth) / (1 - proba)))


@pytest.mark.parametrize("labels", [slice(None), slice(-1, None), slice(None, None, 2)])
def test_segments_are_corrected_for_all_labels_or_some(labels, tmp_path):
    effects = NOTHING.copy()
    effects[:, labels] = np.linspace(-1, 1, 4)[:, None]
    scores, Y, segment, _ = tags(3000, 0, effects)
    new, _, new_segment, truth = tags(3000, 1, effects)
    model().fit(scores, Y, segments=segment).save(tmp_path / "c.json")
    plain = excess(truth, model().fit(scores, Y).predict_proba(new))
    assert excess(truth, load(tmp_path / "c.json").predict_proba(new, new_segment)) < plain / 3


def test_a_rare_label_borrows_the_segments_of_the_others():
    effects = NOTHING + np.array([-1.0, -1.0, 1.0, 1.0])[:, None]
    scores, Y, segment, _ = tags(300, 0, effects)
    assert Y[:, 0].sum() < 10
    proba = model().fit(scores, Y, segments=segment).predict_proba(scores[[0, 0]], [0, 3])
    assert np.diff(logit(proba[:, 0])).item() == pytest.approx(2, abs=0.6)


@pytest.mark.parametrize("n_levels", [4, 40])
def test_idle_segments_cost_nothing(n_levels):
    scores, Y, segment, _ = tags(1000, 0, np.zeros((n_levels, L)))
    with_segments = model().fit(scores, Y, segments=segment).predict_proba(scores, segment)
    np.testing.assert_array_equal(with_segments, model().fit(scores, Y).predict_proba(scores))


def test_a_label_with_under_ten_known_rows_in_a_level_has_no_say_there():
    effects = np.random.default_rng(0).normal(0, 1, NOTHING.shape)
    scores, Y, segment, _ = tags(2000, 0, effects)
    Y, rows = Y.astype(float), np.flatnonzero(segment == 0)
    Y[rows[9:], -2:] = np.nan
    Y[rows[:9], -2:] = [0, 1]
    parts = model().fit(scores, Y, segments=segment).calibration_.parts[-2:]
    never, always = (next(m for m in p.map.walk() if isinstance(m, maps.Segmented)).biases[0] for p in parts)
    assert abs(never[0] - always[0]) < 0.1 < abs(never[1] - always[1])


def test_base_rates_undo_sampling_label_by_label():
    rng, rates = np.random.default_rng(0), np.array([0.01, 0.05, 0.3])
    Y = rng.random((3000, 3)) < 0.3
    scores = 2 * rng.normal(2.0 * Y - 1)
    for fitted in (model(base_rate=rates).fit(scores, Y), model().fit(scores, Y).with_base_rate(rates)):
        np.testing.assert_allclose(fitted.base_rate_, rates)
        assert np.abs(fitted.predict_proba(scores) - expit(scores + logit(rates))).mean(axis=0).max() < 0.015
    later = 2 * rng.normal(2.0 * (rng.random((20_000, 3)) < [0.1, 0.2, 0.5]) - 1)
    np.testing.assert_allclose(fitted.estimate_base_rate(later), [0.1, 0.2, 0.5], atol=0.025)
    with pytest.raises(InputError, match="a rate for each"):
        model(base_rate=0.1).fit(scores, Y)


@pytest.fixture(scope="module")
def earlier():
    return model().fit(*tags(8000, 0)[:2])


@pytest.mark.parametrize(
    ("shift", "n_rows", "of_old", "of_fresh"),
    [(0.0, 60, 2.0, 0.3), (0.8, 300, 0.1, 1.5), (1.5 * (np.arange(L) == L - 1), 300, 0.15, 1.0)],
)
def test_an_update_stays_where_nothing_moved_and_follows_what_did(earlier, shift, n_rows, of_old, of_fresh):
    new, _, _, truth = tags(3000, 9, NOTHING + shift)
    losses = []
    for seed in (1, 2, 3):
        rows = tags(n_rows, seed, NOTHING + shift)[:2]
        fits = earlier, model().fit(*rows), model(start_from=earlier).fit(*rows)
        losses.append([excess(truth, fitted.predict_proba(new)) for fitted in fits])
    old, fresh, updated = np.mean(losses, axis=0)
    assert updated < min(of_old * old, of_fresh * fresh)


def test_updates_do_not_pile_up_and_an_unlabelled_label_stays(earlier):
    cal = earlier
    for seed in range(1, 6):
        scores, Y, segment, _ = tags(600, seed, NOTHING + (-1) ** seed * np.arange(4)[:, None] / 2)
        Y = np.where(np.arange(L) == 3, np.nan, Y)
        cal = model(start_from=cal).fit(scores, Y, segments=segment)
        assert max(len(list(part.map.walk())) for part in cal.calibration_.parts) <= 4
    np.testing.assert_allclose(cal.predict_proba(scores, segment)[:, 3], earlier.predict_proba(scores)[:, 3])


def test_a_rate_can_be_stated_for_a_label_that_nobody_checked(earlier):
    scores, Y, _, _ = tags(2000, 1)
    Y = np.where(np.arange(L) == 5, np.nan, Y)
    without_shares = earlier.calibration_.with_parts(
        [replace(p, population=None) for p in earlier.calibration_.parts]
    )
    for start_from in (None, earlier, without_shares):
        fitted = model(start_from=start_from, base_rate={"5": 0.05}).fit(scores, Y)
        again = model(start_from=fitted).fit(scores, Y)
        assert again.predict_proba(scores)[:, 5].mean() == pytest.approx(0.055, abs=0.015)


def test_an_update_refits_each_labels_rule():
    def rows(n, seed, shift):
        rng = np.random.default_rng(seed)
        Y = rng.random((n, 3)) < 0.3
        return 2 * rng.normal(2.0 * Y - 1) + shift, Y

    rule = DecisionRule(min_recall=0.9, calibrator=model()).fit(*rows(2000, 0, 0))
    updated, (scores, Y) = model(start_from=rule).fit(*rows(2000, 1, -2)), rows(10_000, 2, -2)
    recall_before, recall = ((fitted.predict(scores) & Y).sum(0) / Y.sum(0) for fitted in (rule, updated))
    assert recall_before.max() < 0.8 and recall.min() > 0.89


def test_a_released_file_can_be_updated():
    path = Path(__file__).parents[1] / "promises" / "format-2" / "multi-label.json"
    old, rng = load(path), np.random.default_rng(0)
    scores = rng.random((80, len(old.labels_)))
    proba = old.predict_proba(scores)
    updated = MultiLabelSmartCal(start_from=path).fit(scores, rng.random(proba.shape) < proba)
    assert updated.labels_.tolist() == old.labels_.tolist()
    np.testing.assert_allclose(updated.predict_proba(scores), proba, atol=0.03)

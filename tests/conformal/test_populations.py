"""Coverage for the rows that the sets will meet: one at a time, at another base rate, and by segment."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.frozen import FrozenEstimator

import smartcal
from smartcal import InputError, SmartCalWarning, make_calibrator
from smartcal.calibration import as_calibration
from smartcal.conformal import ConformalClassifier, coverage, metrics_by_size
from smartcal.doubts import DoubtWarning
from smartcal.errors import DoubtError
from smartcal.estimator import LoadedCalibrator
from tests.support.set_simulations import smooth, tree

FITTED, LIVE = [0.45, 0.45, 0.1], [0.1, 0.1, 0.8]


def shifted(rng, rows, shares):
    """Scores that are right for FITTED. The last class is the hardest to tell."""
    y, clarity = rng.choice(3, rows, p=shares), np.array([2.5, 2.5, 1.0])
    seen = rng.normal(size=(rows, 3)) + np.diag(clarity)[y]
    return softmax(np.log(FITTED) + clarity * seen - clarity**2 / 2, axis=1), y


def from_document(document):
    return LoadedCalibrator().holding(as_calibration(document))


def reloaded(fitted, tmp_path):
    fitted.save(tmp_path / "sets.json")
    return smartcal.load(tmp_path / "sets.json")


@pytest.mark.slow
def test_a_copy_made_anew_for_each_row_covers_even_when_the_rows_are_all_alike():
    proba, y = tree(np.random.default_rng(0), 5000)
    fitted = ConformalClassifier(calibrator=None).fit(proba[:4000], y[:4000])
    document, pickled = fitted.to_document(), pickle.dumps(fitted)
    copies = [from_document(document) for _ in range(100)]
    copies += [pickle.loads(pickled) for _ in range(300)]
    sets = np.array([each.predict_sets([[1, 0, 0, 0]])[0] for each in copies])
    assert sets[:100, 1:].std(axis=0).all()
    # The top label is right 60% of the time, so each other label must be in three sets of four.
    np.testing.assert_allclose(sets[:, 1:].mean(axis=0), 0.75, atol=0.13)


def test_a_file_loaded_anew_for_each_batch_does_not_repeat_its_draws():
    proba, y = tree(np.random.default_rng(0), 3000)
    document = ConformalClassifier(calibrator=None).fit(proba, y).to_document()
    proba[99::100] = [1, 0, 0, 0]
    last = [from_document(document).predict_sets(batch)[-1] for batch in np.split(proba, 30)]
    assert np.array(last)[:, 1:].std(axis=0).all()
    alone = {from_document(document).predict_sets(proba[:50]).tobytes() for _ in range(2)}
    assert len(alone) == 2


@pytest.mark.parametrize(
    "params",
    [
        {"base_rate": LIVE},
        {"base_rate": LIVE, "calibrator": None, "method": "lac"},
        {"base_rate": LIVE, "calibrator": "size_matched"},
        {"calibrator": smartcal.SmartCal(budget=2, base_rate=LIVE)},
        {"method": "lac"},
        {"per_class": True},
    ],
)
@pytest.mark.filterwarnings("ignore:Size matching")
@pytest.mark.slow
def test_sets_cover_at_a_stated_base_rate(params, tmp_path):
    rng = np.random.default_rng(0)
    fitted = ConformalClassifier(allow_empty=True, **params).fit(*shifted(rng, 20_000, FITTED))
    proba, y = shifted(rng, 20_000, LIVE)
    if fitted.base_rate_ is None:
        assert fitted.per_class or coverage(y, fitted.predict_sets(proba)) < 0.7
        fitted = reloaded(fitted, tmp_path).with_base_rate(LIVE)
        with pytest.raises(InputError, match="Fit with base_rate"):
            fitted.expected_accuracy(np.ones((1, 3)))
    else:
        found = metrics_by_size(y, fitted.predict_sets(proba), fitted.predict_proba(proba))
        common = found[found.rows > 2000].merge(fitted.by_size_, on="size")
        np.testing.assert_allclose(common.accuracy_x, common.accuracy_y, atol=0.04)
    sets, loaded = fitted.predict_sets(proba, range(len(y))), reloaded(fitted, tmp_path)
    assert coverage(y, sets) == pytest.approx(0.9, abs=0.025)
    np.testing.assert_allclose(loaded.predict_proba(proba).mean(axis=0), LIVE, atol=0.02)
    np.testing.assert_array_equal(loaded.predict_sets(proba, range(len(y))), sets)
    assert loaded.to_document() == fitted.to_document()


def test_a_class_too_rare_for_its_stated_share_is_in_every_set():
    proba, y = shifted(np.random.default_rng(0), 150, [0.49, 0.49, 0.02])
    with pytest.warns(SmartCalWarning, match="more threshold rows of .?2"):
        fitted = ConformalClassifier(base_rate=LIVE, calibrator=None).fit(proba, y)
    assert fitted.predict_sets(proba)[:, 2].all()


def by_region(rng, rows):
    """In the south, half of the labels have nothing to do with the scores."""
    proba, y = smooth(rng, rows, 6)
    segments = pd.DataFrame(
        {"region": rng.choice(["north", "south"], rows, p=[0.8, 0.2]), "age": rng.random(rows)}
    )
    return (
        proba,
        np.where((segments.region == "south") & (rng.random(rows) < 0.5), rng.integers(6, size=rows), y),
        segments,
    )


@pytest.mark.parametrize("calibrator", ["temperature", "frozen", smartcal.SmartCal(budget=2)])
@pytest.mark.parametrize("columns", [["region"], ["region", "age"]])
@pytest.mark.slow
def test_sets_cover_within_each_segment(calibrator, columns, tmp_path):
    rng = np.random.default_rng(0)
    (proba, y, segments), (new, new_y, new_segments) = by_region(rng, 12_000), by_region(rng, 20_000)
    if calibrator == "frozen":
        calibrator = FrozenEstimator(make_calibrator("temperature").fit(*smooth(rng, 300, 6)))
    fitted = ConformalClassifier(calibrator=calibrator, allow_empty=True).fit(
        proba, y, segments=segments[columns]
    )
    sets = reloaded(fitted, tmp_path).predict_sets(new, range(len(new)), new_segments)
    np.testing.assert_array_equal(sets, fitted.predict_sets(new, range(len(new)), new_segments))
    covered = pd.Series(sets[np.arange(len(new)), new_y]).groupby(new_segments.region).mean()
    assert covered.between(0.875, 0.925 if len(columns) == 1 else 0.97).all(), covered


def test_unseen_and_rare_segments_get_the_overall_threshold_and_small_ones_full_sets():
    proba, y, segments = by_region(np.random.default_rng(0), 4000)
    region = np.select([np.arange(4000) < 12, np.arange(4000) < 15], ["isle", "rock"], segments.region)
    with pytest.warns(SmartCalWarning, match="too few .*isle"):
        fitted = ConformalClassifier(alpha=0.3).fit(proba, y, segments=region)
    overall, ids = (
        ConformalClassifier(alpha=0.3).fit(proba, y),
        range(4000),
    )
    plain, south = overall.predict_sets(proba, ids), region == "south"
    assert coverage(y[south], plain[south]) < 0.65
    sets = fitted.predict_sets(proba, ids, np.where(np.arange(4000) == 15, "moon", region))
    assert sets[:12].all()
    np.testing.assert_array_equal(sets[12:16], plain[12:16])
    with pytest.raises(InputError, match="thresholds by segment.*base_rate="):
        fitted.with_base_rate([1 / 6] * 6)


def test_segments_cover_at_a_stated_base_rate():
    rng = np.random.default_rng(0)
    (proba, y), (new, new_y) = shifted(rng, 30_000, FITTED), shifted(rng, 20_000, LIVE)
    site, new_site = (rng.random(len(labels)) < np.where(labels == 2, 0.7, 0.2) for labels in (y, new_y))
    fitted = ConformalClassifier(base_rate=LIVE, allow_empty=True).fit(proba, y, segments=site)
    covered = fitted.predict_sets(new, segments=new_site)[np.arange(len(new)), new_y]
    np.testing.assert_allclose([covered[new_site].mean(), covered[~new_site].mean()], 0.9, atol=0.025)


@pytest.mark.parametrize("calibrator", [None, "temperature", smartcal.SmartCal(budget=2)])
def test_reversed_scores_are_doubted_once(calibrator):
    proba, y = smooth(np.random.default_rng(0), 600, 2)
    with pytest.raises(DoubtError):
        ConformalClassifier(calibrator=calibrator).fit(proba[:, ::-1], y)
    with pytest.warns(DoubtWarning) as caught:
        fitted = ConformalClassifier(calibrator=calibrator, on_doubt="warn").fit(proba[:, ::-1], y)
    assert [doubt.kind for doubt in fitted.doubts_] == ["reversed"]
    assert sum(each.category is DoubtWarning for each in caught) == 1


def test_a_plain_file_keeps_its_summary(tmp_path):
    fitted = ConformalClassifier().fit(*smooth(np.random.default_rng(0), 600))
    assert reloaded(fitted, tmp_path).calibration_.summary.rows == fitted.calibration_.summary.rows == 300


def test_size_matching_gives_way_where_it_would_swell_the_sets():
    # Whatever the top probability, the other mass lies on either 3 labels or 60.
    rng = np.random.default_rng(0)
    top, spread = rng.uniform(0.26, 0.4, (4000, 1)), np.where(rng.random((4000, 1)) < 0.7, 3, 60)
    proba = np.c_[top, (1 - top) * (np.arange(60) < spread) / spread]
    y = rng.multinomial(1, proba).argmax(axis=1)
    with pytest.warns(SmartCalWarning, match="Plain APS is used"):
        matched = ConformalClassifier(calibrator="size_matched").fit(proba, y)
    assert "Plain APS is used" in matched.to_document()["notes"][0]
    np.testing.assert_array_equal(
        matched.predict_sets(proba), ConformalClassifier().fit(proba, y).predict_sets(proba)
    )

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone

import smartcal
from smartcal import InputError, SmartCal, SmartCalWarning, make_calibrator, maps
from smartcal.inputs import Scores, Segmentation, SegmentColumn
from smartcal.tuning._compact import stored_numbers
from smartcal.tuning._correction import Correction
from tests.support.scores import distorted

RELEASED = Path(__file__).parents[1] / "promises" / "format-1"
GRID = np.linspace(-3, 3, 25)


def month(n, seed, truth=lambda logit: logit / 2):
    rng = np.random.default_rng(seed)
    logit = rng.normal(0, 2, n)
    return logit, rng.random(n) < expit(truth(logit))


def update(earlier, scores, y, segments=None, **options):
    return SmartCal(start_from=earlier, budget=2, **options).fit(scores, y, segments=segments)


@pytest.fixture(scope="module")
def old():
    return SmartCal(input_kind="logits", budget=3).fit(*month(5000, 0))


def error(cal, truth):
    return np.abs(cal.predict_proba(GRID)[:, 1] - expit(truth)).mean()


@pytest.mark.filterwarnings("ignore::smartcal.doubts.DoubtWarning")
def test_it_stays_when_nothing_moved_and_follows_when_much_did(old):
    stayed = [update(old, *month(50, seed)) for seed in range(1, 9)]
    assert np.mean([error(cal, GRID / 2) for cal in stayed]) < 0.025
    np.testing.assert_allclose(
        np.median([cal.fitted_base_rate_ for cal in stayed], axis=0), old.fitted_base_rate_
    )
    moved = [update(old, *month(50, seed, lambda logit: logit / 2 - 1.5)) for seed in range(1, 9)]
    assert np.mean([error(cal, GRID / 2 - 1.5) for cal in moved]) < 0.4 * error(old, GRID / 2 - 1.5)


@pytest.mark.filterwarnings("ignore::smartcal.SmartCalWarning")
@pytest.mark.parametrize("input_kind", ["logits", "probabilities"])
def test_few_rows_are_averaged_into_one_rising_curve_that_does_not_grow(input_kind):
    given = expit if input_kind == "probabilities" else np.asarray
    logit, y = month(3000, 0)
    cal = SmartCal(input_kind=input_kind, budget=2).fit(given(logit), y)
    errors, sizes, weights = [], [], []
    for number in range(1, 9):
        shift = 1.5 * (number % 2)
        logit, y = month(100, number, lambda x, shift=shift: x / 2 + shift)
        cal = update(cal, given(logit), y, preserve="ranking")
        errors.append(np.abs(cal.predict_proba(given(GRID))[:, 1] - expit(GRID / 2 + shift)).mean())
        assert (np.diff(cal.predict_proba(given(np.linspace(-15, 15, 301)))[:, 1]) > 0).all()
        sizes.append(stored_numbers(cal.calibration_.map))
        weights.append(cal.leaderboard_.set_index("calibrator")["weight"]["start_from"])
    # A map that stayed would be off by 0.29, and 100 rows tell a rate to about 0.05.
    assert np.mean(errors) < 0.07
    assert isinstance(cal.calibration_.map, maps.Curves)
    # The knots vary with the curve's shape.
    assert max(sizes) < 150
    assert any(0.1 < weight < 0.99 for weight in weights)


def test_rescaled_scores_are_undone_again_and_again(old):
    cal = old
    for seed, factor in enumerate([2.5, 0.4, 1.5]):
        logit, y = month(400, seed + 1)
        cal = update(cal, logit * factor, y)
        assert error(cal, GRID / 2 / factor) < 0.04
        assert len(list(cal.calibration_.map.walk())) <= len(list(old.calibration_.map.walk())) + 4


def test_many_rows_of_another_shape_replace_it(old):
    with pytest.warns(SmartCalWarning, match="earlier calibrator was not used"):
        cal = update(old, *month(4000, 1, lambda logit: 2 * np.maximum(logit, 0) - 1), calibrators=["spline"])
    assert error(cal, 2 * np.maximum(GRID, 0) - 1) < 0.03
    assert cal.leaderboard_.set_index("calibrator")["weight"]["start_from"] == 0


def test_the_file_does_not_grow_and_segments_follow(tmp_path):
    path, sizes, rng = tmp_path / "c.json", [], np.random.default_rng(0)
    for number in range(6):
        level = rng.integers(3, size=1500)
        logit, y = month(1500, number, lambda x, n=number, k=level: x * (0.5 + 0.3 * k) + (-1) ** n * 0.5 + k)
        cal = SmartCal(input_kind="logits", budget=2, start_from=path if number else None)
        cal.fit(logit, y, segments=level).save(path)
        sizes.append((len(list(cal.calibration_.map.walk())), path.stat().st_size))
    # Updates add at most a step before the map and one after it, each with its chain.
    assert max(parts for parts, _ in sizes) <= sizes[0][0] + 4
    assert sizes[-1][1] < 1.15 * sizes[0][1]
    assert np.abs(cal.predict_proba(GRID, [2] * 25)[:, 1] - expit(1.1 * GRID + 1.5)).mean() < 0.04
    with pytest.raises(InputError, match="segments="):
        update(path, logit, y)
    level = np.repeat([2, 3], 500)
    logit, y = month(1000, 9, lambda x: 1.1 * x + np.where(level == 3, -2, 1.5))
    assert update(cal, logit, y, level).predict_proba([0.0], [3])[0, 1] < 0.25


def test_any_stack_of_corrections_is_read_back_exactly():
    rng = np.random.default_rng(0)
    tilts = [maps.Affine(np.zeros(3), rng.normal(size=3), "log", slope) for slope in (0.7, 1.3)]
    inner = maps.Segmented(
        maps.Chain([maps.Smoothing(0.1), tilts[0]]), [rng.normal(0, 0.2, 4)], [rng.normal(size=(4, 3))]
    )
    stack, scores = (
        maps.Chain([inner, tilts[1]]),
        Scores(distorted(50, 3)[0], segments=rng.integers(-1, 4, (50, 1))),
    )
    rebuilt = Correction.of(
        stack, 3, Segmentation((SegmentColumn("segment", levels=tuple("abcd")),))
    ).to_map()
    np.testing.assert_allclose(rebuilt.transform(scores), stack.transform(scores), atol=1e-4)


def test_every_form_of_start_from_agrees_and_survives_cloning(old, tmp_path):
    old.save(tmp_path / "c.json")
    rows = month(200, 1, lambda logit: logit - 1)
    forms = [
        old,
        tmp_path / "c.json",
        str(tmp_path / "c.json"),
        json.loads((tmp_path / "c.json").read_text()),
    ]
    documents = [clone(SmartCal(start_from=form, budget=2)).fit(*rows).to_document() for form in forms]
    assert all(document == documents[0] for document in documents)


def test_it_keeps_the_classes_columns_and_base_rate():
    scores, y, _ = distorted(1000, 3)
    frame, labels = pd.DataFrame(scores, columns=["z", "a", "m"]), np.array(["z", "a", "m"])[y]
    earlier = make_calibrator("temperature").fit(frame, labels).with_base_rate([0.8, 0.1, 0.1])
    cal = update(earlier, frame[["a", "m", "z"]][:60], labels[:60])
    np.testing.assert_allclose(cal.base_rate_, [0.8, 0.1, 0.1])
    np.testing.assert_allclose(cal.predict_proba(frame), earlier.predict_proba(frame), atol=0.05)


def test_a_released_file_can_be_updated():
    earlier = smartcal.load(RELEASED / "calibrator-binary.json")
    scores = np.random.default_rng(0).random(60)
    y = earlier.classes_[
        (np.random.default_rng(1).random(60) < earlier.predict_proba(scores)[:, 1]).astype(int)
    ]
    np.testing.assert_allclose(
        update(earlier, scores, y).predict_proba(scores), earlier.predict_proba(scores), atol=0.05
    )


def test_what_contradicts_the_earlier_calibrator_is_refused():
    scores, y, _ = distorted(300, 3, bias=np.array([1.0, 0, 0]))
    earlier = make_calibrator("vector_scaling").fit(scores, y)
    for options, message in [
        ({"input_kind": "logits"}, "takes probabilities"),
        ({"classes": [2, 1, 0]}, "calibrator has 0, 1, 2"),
        ({"preserve": "ranking"}, "does not keep the order"),
    ]:
        with pytest.raises(InputError, match=message):
            update(earlier, scores, y, **options)
    for start_from, message in [(SmartCal(), "not fitted"), (3, "got a int"), ("absent.json", "Cannot read")]:
        with pytest.raises(InputError, match=message):
            update(start_from, scores, y)
    kept = update(earlier, scores, y, preserve="prediction").predict(scores)
    np.testing.assert_array_equal(kept, scores.argmax(axis=1))


@pytest.mark.filterwarnings("ignore::smartcal.SmartCalWarning")
@pytest.mark.parametrize("n_rows", [100, 3000])
def test_an_update_goes_on_preserving_what_the_earlier_fit_did(n_rows):
    top = SmartCal(input_kind="logits", budget=2, preserve="prediction").fit(*month(2000, 0))
    for seed in (1, 2):
        top = update(top, *month(n_rows, seed, lambda logit: 2 * np.tanh(logit) + 1.5))
        np.testing.assert_array_equal(top.predict(GRID[GRID != 0]), GRID[GRID != 0] > 0)

    ranking = SmartCal(input_kind="logits", budget=2, preserve="ranking").fit(*month(2000, 0))
    wavy = month(4000, 1, lambda logit: logit + 3 * np.sin(1.5 * logit))
    for options, rises in [({}, True), ({"preserve": None}, False)]:
        proba = update(ranking, *wavy, calibrators=["spline"], **options).predict_proba(GRID)[:, 1]
        assert (np.diff(proba) > 0).all() == rises


def test_a_file_without_class_shares_is_moved_to_a_stated_rate():
    rng = np.random.default_rng(0)
    y = rng.random(400) < 0.5
    logit = rng.normal(2.0 * y - 1) * 2
    earlier = replace(
        make_calibrator("identity", input_kind="logits").fit(logit, y).calibration_, population=None
    )
    assert error(update(earlier, logit[:60], y[:60], base_rate=0.05), GRID + np.log(0.05 / 0.95)) < 0.04


def test_an_update_keeps_the_metric_unless_another_is_given():
    earlier = SmartCal("brier", budget=2, input_kind="logits").fit(*month(500, 0))
    for given, used in ((None, "brier"), ("log_loss", "log_loss")):
        updated = SmartCal(given, budget=2, start_from=earlier).fit(*month(100, 1))
        assert updated.calibration_.record.about["metric"] == used

import datetime
import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

import smartcal
from smartcal import InputError, SmartCal, SmartCalWarning, maps, metrics
from smartcal.inputs import Segmentation, plain_segments
from smartcal.tuning._pooling import Pooled, Rows, Term, fit_jointly
from tests.support.scores import distorted, draw_labels


def regions(n, seed, shifts=(-0.8, 0.0, 0.8), slopes=(1.0, 0.5, 1.5)):
    """Scores, labels, each row's region, and the truth."""
    rng = np.random.default_rng(seed)
    logit, region = rng.normal(-0.5, 1.5, n), rng.integers(len(shifts), size=n)
    truth = expit(np.take(slopes, region) * logit + np.take(shifts, region))
    return expit(logit), rng.random(n) < truth, region, truth


def has_corrections(cal):
    return any(isinstance(part, maps.Segmented) for part in cal.calibration_.map.walk())


def fit(scores, y, segments, groups=None, **options):
    return SmartCal(budget=2, **options).fit(scores, y, groups=groups, segments=segments)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_pooled_fit_is_ridge_logistic_regression(n_classes):
    rng = np.random.default_rng(0)
    levels, y, weight = rng.integers(-1, 6, 400), rng.integers(n_classes, size=400), rng.uniform(0.5, 2, 400)
    logits = np.zeros((1 if n_classes == 2 else n_classes, 400))
    start = Pooled(Term("bias", levels, 6, 0.5), 0.3, np.zeros((len(logits), 6)))
    (found,) = fit_jointly([start], Rows(logits, logits, y, weight))
    reference = LogisticRegression(C=0.3, fit_intercept=False, tol=1e-9).fit(
        levels[:, None] == np.arange(6), y, weight
    )
    np.testing.assert_allclose(found.coefficients, reference.coef_, atol=5e-3)


def test_segments_find_their_own_maps_and_survive_the_file(tmp_path):
    scores, y, region, _ = regions(9000, 0)
    names, idle = np.array(["north", "south", "west"]), np.random.default_rng(1).integers(30, size=9000)
    fit(scores, y, pd.DataFrame({"idle": idle, "region": names[region]})).save(tmp_path / "c.json")
    cal = smartcal.load(tmp_path / "c.json")
    new, _, new_region, truth = regions(9000, 1)
    proba = cal.predict_proba(new, {"region": names[new_region], "spare": idle, "idle": idle})[:, 1]
    assert np.abs(proba - truth).mean() < 0.015
    assert not cal.calibration_.map.biases[0].any()
    for level in range(3):
        assert (np.diff(proba[new_region == level][np.argsort(new[new_region == level])]) > 0).all()
    with pytest.warns(SmartCalWarning, match="no segments were given"):
        overall = cal.predict_proba(new[:4])
    unknown = {"region": ["east", None, np.nan, " "], "idle": [99] * 4}
    np.testing.assert_allclose(cal.predict_proba(new[:4], unknown), overall)
    np.testing.assert_allclose(overall, SmartCal(budget=2).fit(scores, y).predict_proba(new[:4]))


def test_idle_segments_cost_nothing():
    scores, y, _ = distorted(2000, 3)
    idle = np.random.default_rng(0).integers(20, size=(2000, 3))
    new, new_y, _ = distorted(2000, 3, seed=1)
    with_them, without = (
        fit(scores, y, idle).predict_proba(new, idle),
        fit(scores, y, None).predict_proba(new),
    )
    assert metrics.log_loss(new_y, with_them) < 1.001 * metrics.log_loss(new_y, without)


def test_copies_of_a_row_are_no_evidence_for_their_segment():
    scores, y, _, _ = regions(300, 0, shifts=[0], slopes=[1])
    case = np.repeat(np.arange(300), 10)
    with pytest.warns(SmartCalWarning, match="copies"):
        assert has_corrections(fit(scores[case], y[case], case % 20))
    assert not has_corrections(fit(scores[case], y[case], case % 20, groups=case))


def test_thousands_of_small_segments_with_several_classes():
    rng = np.random.default_rng(0)
    shifts = rng.normal(0, 0.8, (2000, 3))

    def rows():
        logits, level = rng.normal(size=(20_000, 3)), rng.integers(2000, size=20_000)
        return softmax(logits, axis=1), draw_labels(softmax(logits + shifts[level], axis=1), rng), level

    cal, (new, y, level) = fit(*rows()), rows()
    assert metrics.log_loss(y, cal.predict_proba(new, level)) < 0.96 * metrics.log_loss(y, new)


@pytest.mark.parametrize("whole", [False, True])
def test_amounts_share_strength_with_their_neighbours(whole):
    rng = np.random.default_rng(0)
    age, logit = rng.uniform(0, 300, 3000), rng.normal(size=3000)
    age = age.round() if whole else age
    truth = expit(logit + (age - 150) / 100)
    cal = fit(expit(logit), rng.random(3000) < truth, age)
    assert (cal.calibration_.schema.segmentation.columns[0].edges is None) == whole
    assert np.abs(cal.predict_proba(expit(logit), age)[:, 1] - truth).mean() < 0.045


def test_segments_under_a_base_rate():
    scores, y, region, _ = regions(30_000, 0, shifts=(-3.5, -2.0), slopes=(1, 1))
    kept = y | (np.random.default_rng(1).random(len(y)) < 0.1)
    proba = fit(scores[kept], y[kept], region[kept], base_rate=y.mean()).predict_proba(scores, region)[:, 1]
    for level in range(2):
        assert proba[region == level].mean() == pytest.approx(y[region == level].mean(), rel=0.1)


@pytest.mark.parametrize("base_rate", [None, [0.7, 0.2, 0.1]])
@pytest.mark.parametrize("preserve", ["ranking", "prediction"])
def test_segments_keep_what_is_preserved(preserve, base_rate):
    rng = np.random.default_rng(0)
    logits, level = rng.normal(0, 1.5, (3000, 3)), rng.integers(2, size=3000)
    y = draw_labels(softmax(np.where(level[:, None], 0.3 * logits + [1, 0, 0], 1.5 * logits), axis=1), rng)
    cal = fit(softmax(logits, axis=1), y, level, preserve=preserve, base_rate=base_rate)
    kept = slice(None) if preserve == "ranking" else -1
    assert has_corrections(cal)
    found = cal.predict_proba(softmax(logits, axis=1), level)
    np.testing.assert_array_equal(found.argsort()[:, kept], logits.argsort()[:, kept])


@pytest.mark.parametrize(
    ("fitted", "later"),
    [
        ([7, 8, 9], ["7", 8.0, " 9 "]),
        (pd.Series([7, 8, 9], dtype="Int64"), np.array([7.0, 8.0, 9.0], dtype=np.float32)),
        (np.array([False, True, True]), ["false", "TRUE", True]),
        (pd.Categorical([0.5, 1.5, 2.5]), ["0.5", 1.5, 2.5]),
        ([0.5, 1.5, 2.5], ["0.4", 1.6, np.inf]),
        (
            pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-03"]),
            ["2024-01-01", datetime.date(2024, 1, 2), pd.Timestamp("2024-01-03")],
        ),
    ],
)
def test_a_level_is_found_in_any_spelling(fitted, later):
    segmentation = Segmentation.from_list(Segmentation.fit(fitted, 3).to_list())
    assert segmentation.codes(fitted, 3).min() == 0
    assert Segmentation.fit(json.loads(json.dumps(plain_segments(fitted, 3))), 3) == segmentation
    np.testing.assert_array_equal(segmentation.codes(later, 3), segmentation.codes(fitted, 3))


def test_whole_numbers_that_hardly_repeat_are_amounts():
    (column,) = Segmentation.fit(np.arange(100) * 1000, 100).columns
    assert column.level_names == (
        "up to 19500",
        "19500 to 39500",
        "39500 to 59500",
        "59500 to 79500",
        "over 79500",
    )


@pytest.mark.parametrize(
    ("later", "message"),
    [
        ({"region": ["a", "b"]}, "must hold the columns 'region', 'age'"),
        ({"age": [1, 2], "area": ["a", "b"]}, "must hold the columns"),
        ({"region": ["a"], "age": [1]}, r"'region' has shape \(1,\)"),
        ({"region": ["a", "b"], "age": [1, "old"]}, "'age' must be numbers, but row 1"),
        ("region", "one entry for each row"),
    ],
)
def test_bad_segments_are_named(later, message):
    with pytest.raises(InputError, match=message):
        Segmentation.fit({"region": ["a", "b"], "age": [0.5, 1.5]}, 2).codes(later, 2)


def test_an_empty_column_is_refused():
    with pytest.raises(InputError, match="'age' is missing in every row"):
        Segmentation.fit({"region": ["a", "b"], "age": [None, np.nan]}, 2)


def test_with_no_time_the_corrections_take_some_of_the_rows():
    scores, y, region, truth = regions(20_000, 0)
    with pytest.warns(SmartCalWarning) as notes:
        cal = fit(scores, y, region, time_limit=0)
    assert any("the corrections used" in str(note.message) for note in notes)
    assert np.abs(cal.predict_proba(scores, region)[:, 1] - truth).mean() < 0.04


def test_too_many_corrections_are_refused():
    with pytest.raises(InputError, match="over the limit"):
        fit(np.full((5100, 1000), 1e-3), np.arange(5100) % 1000, np.arange(5100).astype(str))


def answers(n, seed):
    """A model that says 0.9 or so, and is right far less often when it answers "c"."""
    rng = np.random.default_rng(seed)
    predicted, confidence = rng.choice(list("abc"), n), rng.uniform(0.8, 1, n)
    right = rng.random(n) < np.where(predicted == "c", 0.4, 0.8) + (confidence - 0.9)
    return confidence, np.where(right, predicted, "d"), predicted


def test_confidence_alone_becomes_the_chance_of_being_right(tmp_path):
    confidence, y, predicted = answers(4000, 0)
    cal = fit(confidence, y, predicted, input_kind="confidence")
    cal.save(tmp_path / "c.json")
    loaded = smartcal.load(tmp_path / "c.json")
    assert loaded.classes_.tolist() == ["wrong", "right"]
    np.testing.assert_allclose(loaded.predict_proba([0.9, 0.9], ["a", "c"])[:, 1], [0.8, 0.4], atol=0.04)
    np.testing.assert_array_equal(
        loaded.calibration_.schema.read_sample(confidence, y, segments=predicted).y, y == predicted
    )
    said = fit(confidence, np.where(y == predicted, "right", "wrong"), predicted, input_kind="confidence")
    assert said.to_document() == cal.to_document()


@pytest.mark.parametrize(
    ("scores", "y", "segments", "message"),
    [
        ([0.9, 0.8], ["a", "b"], None, "Pass the predicted class"),
        ([0.9, 0.8], ["a", "b"], [0, 1], "No predicted class"),
        ([0.9] * 3, [True, False, True], [0, 1, 2], "3 predicted classes, but y holds only"),
        ([0.9, 0.8], ["a", "b"], ["a", None], "predicted class is missing in row 1"),
        ([[0.1, 0.9], [0.2, 0.8]], ["a", "b"], ["a", "b"], "one column"),
        ([90, 80], ["a", "b"], ["a", "b"], "percentages"),
    ],
)
def test_bad_confidence_input_is_named(scores, y, segments, message):
    with pytest.raises(InputError, match=message):
        fit(scores, y, segments, input_kind="confidence")

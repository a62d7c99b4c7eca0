import datetime
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import expit, logit, softmax
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

import smartcal
from smartcal import ConformalClassifier, DecisionRule, InputError, SmartCal, SmartCalWarning, maps, metrics
from smartcal.inputs import Segmentation, plain_segments, read_later_sample, read_sample
from smartcal.tuning._pooling import LogitRows, Pooled, Term, fit_jointly
from tests.support.scores import distorted, draw_labels


def regions(n, seed, shifts=(-0.8, 0.0, 0.8), slopes=(1.0, 0.5, 1.5)):
    """Scores, labels, each row's region, and the truth."""
    rng = np.random.default_rng(seed)
    odds, region = rng.normal(-0.5, 1.5, n), rng.integers(len(shifts), size=n)
    truth = expit(np.take(slopes, region) * odds + np.take(shifts, region))
    return expit(odds), rng.random(n) < truth, region, truth


def has_corrections(cal):
    return any(isinstance(part, maps.Segmented) for part in cal.calibration_.map.walk())


def levels_of(segments, n=None):
    n = n or len(segments)
    return read_sample(np.full(n, 0.5), np.arange(n) % 2, segments=segments)[1].segmentation


def fit(scores, y, segments, groups=None, **options):
    return SmartCal(budget=2, **options).fit(scores, y, groups=groups, segments=segments)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_pooled_fit_is_ridge_logistic_regression(n_classes):
    rng = np.random.default_rng(0)
    levels, y, weight = rng.integers(-1, 6, 400), rng.integers(n_classes, size=400), rng.uniform(0.5, 2, 400)
    logits = np.zeros((1 if n_classes == 2 else n_classes, 400))
    start = Pooled(Term("bias", levels, 6, 0.5), 0.3, np.zeros((len(logits), 6)))
    (found,) = fit_jointly([start], LogitRows(logits, logits, y, weight))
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
    assert "idle" not in (tmp_path / "c.json").read_text()
    for level in range(3):
        assert (np.diff(proba[new_region == level][np.argsort(new[new_region == level])]) > 0).all()
    overall = cal.without_segments().predict_proba(new[:4])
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
        assert has_corrections(fit(scores[case], y[case], case % 20, on_doubt="warn"))
    assert not has_corrections(fit(scores[case], y[case], case % 20, groups=case))


@pytest.mark.slow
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
    assert np.abs(cal.predict_proba(expit(logit), age)[:, 1] - truth).mean() < 0.045


def test_ages_that_the_errors_follow_serve_unseen_ages_and_shops_stay_apart():
    rng = np.random.default_rng(0)
    number, logit = rng.integers(18, 80, 4000), rng.normal(size=4000)
    ages = fit(expit(logit), rng.random(4000) < expit(logit + (number - 50) / 15), number)
    assert (ages.predict_proba([0.5] * 3, [79, 79.5, 85])[:, 1] > 0.75).all()
    y = rng.random(4000) < expit(logit + rng.normal(size=80)[number])
    assert len(read_sample(expit(logit), y, segments=number)[1].segmentation.columns[0].levels) == 62


@pytest.mark.parametrize("promising", [ConformalClassifier(), DecisionRule(min_recall=0.9)])
def test_the_labels_of_a_guarantee_do_not_choose_between_amounts_and_codes(promising):
    rng = np.random.default_rng(0)
    number, scores = rng.integers(100, size=3000), rng.random(3000)
    by_order, by_code = (rng.random(3000) < rate[number] for rate in (np.arange(100) / 100, rng.random(100)))

    def readings(model):
        return {model.read_sample(scores, y, segments=number)[1].segmentation for y in (by_order, by_code)}

    assert (len(readings(SmartCal())), len(readings(promising))) == (2, 1)


@pytest.fixture(scope="module")
def regional():
    scores, y, region, _ = regions(3000, 0)
    return fit(scores, y, {"region": np.array(["North", "South", "West"])[region]})


@pytest.mark.parametrize(("n", "names"), [(30, "nsew"), (200, "nsew"), (200, [None] * 4)])
def test_an_update_stops_at_renamed_or_missing_segments(regional, n, names):
    scores, y, _, _ = regions(n, 1)
    with pytest.raises(InputError, match="100% of the rows find no level"):
        fit(scores, y, {"region": [names[k % 4] for k in range(n)]}, start_from=regional)


def test_a_small_update_does_not_disable_the_check_of_a_batch(regional):
    scores, y, _, _ = regions(200, 1)
    updated = fit(scores[:8], y[:8], {"region": ["elsewhere"] * 8}, start_from=regional)
    with pytest.raises(InputError, match="find no level"):
        updated.predict_proba(scores, {"region": ["elsewhere"] * 200})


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
        (pd.Series([2**60, 2**60 + 1, 7], dtype="Int64"), [2**60, 2**60 + 1, 7.0]),
        (
            pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-03"]),
            ["2024-01-01", datetime.date(2024, 1, 2), pd.Timestamp("2024-01-03")],
        ),
    ],
)
def test_a_level_is_found_in_any_spelling(fitted, later):
    fitted = pd.Series(fitted).repeat(10)
    segmentation = Segmentation.from_list(levels_of(fitted).to_list())
    assert segmentation.codes(fitted, 30).min() == 0
    assert levels_of(json.loads(json.dumps(plain_segments(fitted, 30)))) == segmentation
    np.testing.assert_array_equal(segmentation.codes(later, 3), segmentation.codes(fitted, 30)[::10])


@pytest.mark.parametrize(
    "values",
    [np.arange(200) * 1000, np.arange(200) / 7, np.arange(200) % 4 / 10, np.arange(200) % 5],
    ids=["whole amounts", "fractions", "few fractions", "codes"],
)
def test_numbers_are_read_alike_as_text(values):
    found = levels_of(values)
    assert found.columns[0].n_levels >= 4
    assert levels_of(values.astype(str)) == found
    np.testing.assert_array_equal(found.codes(values.astype(str), 200), found.codes(values, 200))
    np.testing.assert_array_equal(found.codes(values.astype(np.float32), 200), found.codes(values, 200))


def test_two_spellings_of_a_number_stay_apart():
    assert levels_of(["1.1", "1.10", "1.2"] * 10).columns[0].levels == ("1.1", "1.10", "1.2")


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_of_any_library(frame):
    scores, y, region, _ = regions(1500, 0)
    columns = {"idle": np.arange(1500) % 7, "region": np.array(list("nsw"))[region]}
    cal, reference = fit(scores, y, frame(columns)), fit(scores, y, columns)
    assert cal.to_document() == reference.to_document()
    expected = reference.predict_proba(scores, columns)
    np.testing.assert_array_equal(cal.predict_proba(scores, frame(columns)), expected)
    np.testing.assert_array_equal(cal.predict_proba(scores, frame(columns)["region"]), expected)


def test_unused_columns_are_not_stored_and_may_still_be_passed(tmp_path):
    scores, y, region, _ = regions(3000, 0)
    matrix = np.column_stack([np.arange(3000) % 7 + 770, region, np.arange(3000) % 3 + 880])
    fit(scores, y, matrix).save(tmp_path / "c.json")
    cal = smartcal.load(tmp_path / "c.json")
    assert [item.get("levels") for item in cal.to_document()["schema"]["segments"]] == [
        None, ["0", "1", "2"], None,
    ]  # fmt: skip
    expected = cal.predict_proba(scores, region)
    for same in (matrix, matrix.tolist(), pd.DataFrame(matrix), pd.DataFrame(matrix, columns=list("abc"))):
        np.testing.assert_array_equal(cal.predict_proba(scores, same), expected)
    with pytest.raises(InputError, match="must hold the columns"):
        cal.predict_proba(scores, matrix[:, :2])
    idle = fit(scores, y, matrix[:, 0])
    np.testing.assert_array_equal(idle.predict_proba(scores, matrix[:, 0]), idle.predict_proba(scores))


def test_an_update_starts_using_a_column():
    scores, y, region, _ = regions(3000, 0, shifts=(-1, 1), slopes=(1, 1))
    shop = np.arange(3000) // 1500
    earlier = fit(scores, y, {"shop": np.zeros(3000), "region": region})
    assert earlier.calibration_.schema.segmentation.names == ("region",)
    truth = expit(logit(scores) + 2 * region - 1 + 2 * shop - 1)
    later = np.random.default_rng(1).random(3000) < truth
    updated = fit(scores, later, {"shop": shop, "region": region}, start_from=earlier)
    assert np.abs(updated.predict_proba(scores, {"shop": shop, "region": region})[:, 1] - truth).mean() < 0.03
    with pytest.raises(InputError, match="needs each row's 'region'"):
        fit(scores, later, None, start_from=earlier)


@pytest.fixture(scope="module")
def by_region():
    scores, y, region, _ = regions(3000, 0)
    return scores, y, np.array(["North", "South", "West"])[region]


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (SmartCal(budget=2), "predict_proba"),
        (DecisionRule(min_recall=0.8, calibrator=SmartCal(budget=2)), "predict"),
        (ConformalClassifier(), "predict_sets"),
    ],
)
def test_segments_that_are_left_out_or_renamed_stop(by_region, model, method):
    scores, y, region = by_region
    apply = getattr(model.fit(scores, y, segments=region), method)
    with pytest.raises(InputError, match="needs each row's 'segment'"):
        apply([0.3])
    with pytest.raises(InputError, match=r"33% of the rows find no level.* They hold 'S', and .*'South'"):
        apply(scores[:300], segments=["North", "S", "West"] * 100)
    with pytest.raises(InputError, match="They hold None"):
        apply(scores[:30], segments=[None] * 30)
    assert len(apply([0.3], segments=["East"])) == 1
    assert len(apply(scores[:2000], segments=["East"] * 100 + ["North"] * 1900)) == 2000


def test_many_rare_levels_at_the_fit_allow_many_later():
    scores, y, region, _ = regions(3000, 0)
    cal = fit(scores, y, np.where(np.arange(3000) % 2, region.astype(str), [f"a{i}" for i in range(3000)]))
    later = np.where(np.arange(3000) % 2, region.astype(str), [f"b{i}" for i in range(3000)])
    assert cal.predict_proba(scores, later).shape == (3000, 2)
    with pytest.raises(InputError, match="against 50% at the fit"):
        cal.predict_proba(scores, ["c"] * 3000)


def test_the_overall_map_keeps_only_what_still_holds(by_region):
    scores, y, region = by_region
    sets = ConformalClassifier().fit(scores, y, segments=region).without_segments()
    ids, plain = np.arange(3000), ConformalClassifier().fit(scores, y)
    np.testing.assert_array_equal(sets.predict_sets(scores, ids), plain.predict_sets(scores, ids))
    smart = SmartCal(budget=2)
    costs = DecisionRule(costs=[[0, 1], [3, 0]], calibrator=smart).fit(scores, y, segments=region)
    overall = costs.without_segments()
    np.testing.assert_array_equal(overall.predict(scores), overall.predict_proba(scores)[:, 1] > 0.25)
    for model in (DecisionRule(min_recall=0.8, calibrator=smart), ConformalClassifier(calibrator=smart)):
        with pytest.raises(InputError, match="not for those of the overall map"):
            model.fit(scores, y, segments=region).without_segments()


def test_segments_that_nothing_can_use_are_refused(by_region):
    scores, y, region = by_region
    frozen = FrozenEstimator(smartcal.make_calibrator("platt").fit(scores[::-1] ** 2, y[::-1]))
    for model in (
        smartcal.make_calibrator("platt"),
        DecisionRule(min_recall=0.8, calibrator="platt"),
        DecisionRule(min_recall=0.8, calibrator=frozen),
    ):
        with pytest.raises(InputError, match="segments= would change nothing"):
            model.fit(scores, y, segments=region)


def test_sets_around_a_frozen_calibrator_add_columns_and_levels(by_region):
    earlier = fit(*by_region[:2], {"region": by_region[2]})
    scores, y, region, _ = regions(3000, 1)
    later = {"shop": np.arange(3000) % 2, "region": np.array(["North", "South", "West"])[region]}
    later["region"][:150] = "East"
    sets = ConformalClassifier(calibrator=FrozenEstimator(earlier)).fit(scores, y, segments=later)
    np.testing.assert_allclose(sets.predict_proba(scores, later), earlier.predict_proba(scores, later))
    assert [len(table) for table in sets.calibration_.sets.segment_thresholds] == [3, 5]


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
        levels_of({"region": ["a", "b"] * 25, "age": np.arange(50) / 3}, 50).codes(later, 2)


def test_an_empty_column_is_refused():
    with pytest.raises(InputError, match="'age' is missing in every row"):
        levels_of({"region": ["a", "b"], "age": [None, np.nan]})


def test_with_no_time_the_corrections_take_some_of_the_rows():
    scores, y, region, truth = regions(20_000, 0)
    with pytest.warns(SmartCalWarning) as notes:
        # Rows in groups are not pooled into bins.
        cal = SmartCal(time_limit=0).fit(scores, y, groups=np.arange(len(y)), segments=region)
    assert any("the corrections used" in str(note.message) for note in notes)
    assert np.abs(cal.predict_proba(scores, region)[:, 1] - truth).mean() < 0.04


def test_too_many_corrections_are_refused():
    with pytest.raises(InputError, match="over the limit"):
        fit(
            np.full((1020, 1000), 1e-3),
            np.arange(1020) % 1000,
            (np.arange(1020)[:, None] // 10).repeat(50, 1),
        )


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
        read_later_sample(loaded.calibration_.schema, confidence, y, segments=predicted).y, y == predicted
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


def test_later_rows_are_judged_by_a_predicted_class_that_the_map_does_not_use():
    rng = np.random.default_rng(0)
    answer, site, confidence = np.arange(3000) % 3, np.arange(3000) // 1500, rng.uniform(0.8, 1, 3000)
    right = rng.random(3000) < confidence - 0.4 * site
    truth = np.where(right, answer, (answer + 1) % 3)
    both = {"answer": answer, "site": site}
    calibration = fit(confidence, truth, both, input_kind="confidence").calibration_
    schema = calibration.schema
    assert (schema.layout.predicted, schema.segmentation.names) == ("answer", ("site",))
    for segments in (both, {"site": site, "answer": answer}, np.column_stack([answer, site])):
        later = read_later_sample(schema, confidence, truth, segments=segments)
        np.testing.assert_array_equal(later.y, right)
        np.testing.assert_array_equal(later.scores.segments[:, 0], site)
    said = np.where(right, "right", "wrong")
    np.testing.assert_array_equal(
        read_later_sample(schema, confidence, said, segments={"site": site}).y, right
    )
    for segments in ({"site": site}, site):
        with pytest.raises(InputError, match="must hold the predicted class in the column 'answer'"):
            read_later_sample(schema, confidence, truth, segments=segments)


def test_a_rare_or_new_version_does_not_get_the_correction_of_an_earlier_one():
    rng = np.random.default_rng(0)
    scores, version = rng.random(2000), np.array(["1.2", "1.3"] * 998 + ["1.20"] * 4)
    y = rng.random(2000) < np.where(version == "1.2", scores**4, scores)
    model = SmartCal(calibrators=["platt"]).fit(scores, y, segments=version)
    old, rare, unseen = model.predict_proba([0.5] * 3, segments=["1.2", "1.20", "7.7"])[:, 1]
    assert rare == unseen > old + 0.1
    with pytest.raises(InputError, match=r"find no level.*'1\.30'"):
        model.predict_proba(scores, segments=["1.30"] * 2000)

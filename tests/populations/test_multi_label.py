import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import smartcal
from smartcal import InputError, MultiLabelSmartCal, SmartCal, SmartCalWarning
from smartcal.errors import DoubtError


def tags(n, seed, offsets=(0.0, -1.0, -2.0, -3.0), scales=2.0):
    """Logits that are too high and too sure, outcomes, and the truth."""
    rng = np.random.default_rng(seed)
    logit = rng.normal(offsets, 1.5, (n, len(offsets)))
    return (logit + 1) * scales, rng.random(logit.shape) < expit(logit), expit(logit)


def fit(logits, Y, **columns):
    return MultiLabelSmartCal(input_kind="logits").fit(logits, Y, **columns)


@pytest.mark.parametrize("scales", [2.0, [0.001, 0.5, 3.0, 40.0]])
def test_each_label_finds_its_truth_on_any_scale_and_keeps_its_order(scales):
    new, _, truth = tags(2000, 1, scales=scales)
    proba = fit(*tags(4000, 0, scales=scales)[:2]).predict_proba(new)
    assert np.abs(proba - truth).mean(axis=0).max() < 0.02
    assert (np.diff(np.take_along_axis(proba, new.argsort(axis=0), axis=0), axis=0) > 0).all()


def test_labels_with_no_positives_or_no_labels_borrow_from_the_others():
    offsets = [*np.linspace(-3, 0, 20), -7.0, -2.0]
    logits, Y, _ = tags(200, 0, offsets)
    Y = Y.astype(float)
    Y[:, -2], Y[:, -1] = 0, np.nan
    with pytest.warns(SmartCalWarning, match="No row has the label '20', '21'"):
        cal = fit(logits, Y)
    new, _, truth = tags(5000, 1, offsets)
    ratios = cal.predict_proba(new).mean(axis=0) / truth.mean(axis=0)
    assert 0.3 < ratios[-2] < 3
    assert 0.75 < ratios[-1] < 1.33


def test_missing_labels_in_any_spelling_are_left_out():
    logits, Y, truth = tags(3000, 0)
    missing = np.random.default_rng(1).random(Y.shape) < 0.5
    expected = fit(logits, np.where(missing, np.nan, Y)).predict_proba(logits)
    assert np.abs(expected - truth).mean() < 0.02
    nullable = pd.DataFrame(Y).astype("boolean").mask(missing)
    for spelt in (np.where(missing, None, Y).tolist(), nullable, np.ma.masked_array(Y, missing)):
        np.testing.assert_allclose(fit(logits, spelt).predict_proba(logits), expected)


def test_counts_are_repeated_rows_and_grouped_copies_count_once():
    logits, Y, _ = tags(300, 0)
    case = np.repeat(np.arange(300), 5)
    with pytest.warns(SmartCalWarning, match="copies"):
        copies = MultiLabelSmartCal(input_kind="logits", on_doubt="warn").fit(logits[case], Y[case])
    once = fit(logits, Y).predict_proba(logits)
    repeated = copies.predict_proba(logits)
    np.testing.assert_allclose(fit(logits, Y, sample_weight=[0.01] * 300).predict_proba(logits), once)
    assert np.abs(once - repeated).max() > 0.01
    np.testing.assert_allclose(fit(logits, Y, counts=5).predict_proba(logits), repeated, atol=1e-4)
    np.testing.assert_allclose(fit(logits[case], Y[case], groups=case).predict_proba(logits), once, atol=1e-4)


def test_votes_with_exact_zeros_and_constant_columns():
    _, Y, truth = tags(3000, 0)
    votes = np.random.default_rng(0).binomial(5, truth) / 5
    votes[:, 0] = 0.5
    proba = MultiLabelSmartCal().fit(votes, Y).predict_proba(votes)
    for label in range(4):
        for value in (0.0, 0.2, 0.5):
            if (rows := votes[:, label] == value).any():
                assert proba[rows, label].mean() == pytest.approx(Y[rows, label].mean(), abs=0.04)


def test_frames_are_matched_by_name_and_the_file_keeps_everything(tmp_path):
    logits, Y, _ = tags(500, 0)
    names = ["cat", "dog", "eel", "fox"]
    scores, outcomes = (
        pd.DataFrame(expit(logits), columns=[f"p_{n}" for n in names]),
        pd.DataFrame(Y, columns=names),
    )
    expected = MultiLabelSmartCal().fit(expit(logits), Y).predict_proba(expit(logits))
    MultiLabelSmartCal().fit(scores, outcomes[names[::-1]]).save(tmp_path / "c.json")
    cal = smartcal.load(tmp_path / "c.json")
    assert (cal.labels_.tolist(), cal.calibration_.schema.columns) == (names, tuple(scores.columns))
    np.testing.assert_allclose(cal.predict_proba(scores.iloc[:, [2, 0, 3, 1]]), expected)
    np.testing.assert_array_equal(cal.calibration_.schema.read_labels(outcomes[names[::-1]]), Y)
    np.testing.assert_array_equal(cal.predict(scores), expected > 0.5)
    assert clone(cal).fit(scores, outcomes).to_document() == json.loads((tmp_path / "c.json").read_text())
    cal.calibrator_for("eel").save(tmp_path / "eel.json")
    np.testing.assert_allclose(
        smartcal.load(tmp_path / "eel.json").predict_proba(scores["p_eel"])[:, 1], expected[:, 2]
    )
    with pytest.raises(InputError, match="was fitted on 'p_cat'"):
        cal.predict_proba(scores.rename(columns={"p_cat": "p_ant"}))
    with pytest.raises(
        InputError, match="'p_dog' is named after the label 'dog' but stands in the place of 'cat'"
    ):
        MultiLabelSmartCal().fit(scores.set_axis(["p_dog", "p_cat", "a", "b"], axis=1), outcomes)
    with pytest.raises(InputError, match="Update it with MultiLabelSmartCal"):
        SmartCal(start_from=tmp_path / "c.json").fit([0.1, 0.9], [0, 1])


def test_a_reversed_or_swapped_column_stops_the_fit():
    logits, Y, _ = tags(500, 0)
    with pytest.raises(DoubtError, match="'1'") as caught:
        fit(logits * [1, -1, 1, 1], Y)
    assert [doubt.kind for doubt in caught.value.doubts] == ["reversed"]
    with pytest.raises(DoubtError, match="fit other labels far better"):
        fit(logits[:, [1, 0, 2, 3]], Y)


@pytest.mark.parametrize(
    ("scores", "Y", "options", "message"),
    [
        ([[0.1, 0.2]] * 2, [0, 1], {}, "both need a column for each label"),
        ([[0.1, 0.2], [0.1, 2.0]], [[0, 1]] * 2, {}, "row 1"),
        ([[0.1, np.nan]], [[0, 1]], {}, "NaN"),
        ([[0, 1]], [[0.1, 0.2]], {}, r"fit takes \(scores, Y\)"),
        ([[0.1, 0.2]], [[-1, 1]], {}, "holds -1"),
        ([[0.1, 0.2]], [[None, None]], {}, "Every label in Y is missing"),
        ([[0.1, 0.2]], [[0, 1]], {"labels": ["a", "a"]}, "each of the 2 score columns once"),
        (pd.DataFrame({"a": [0.1], "b": [0.2]}), [[0, 1]], {"labels": ["b", "a"]}, "in the order"),
    ],
)
def test_bad_input_is_named(scores, Y, options, message):
    with pytest.raises(InputError, match=message):
        MultiLabelSmartCal(**options).fit(scores, Y)


def test_it_must_be_fitted_first():
    with pytest.raises(NotFittedError):
        MultiLabelSmartCal().predict_proba([[0.5]])


@pytest.mark.parametrize("input_kind", ["probabilities", "logits"])
def test_smartcal_points_here(input_kind):
    logits, Y, _ = tags(50, 0)
    with pytest.raises(InputError, match="MultiLabelSmartCal"):
        SmartCal(input_kind=input_kind).fit(expit(logits), Y)

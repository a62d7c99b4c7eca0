"""Every kind of score gives the true probabilities, and the same ones in the file and the exports."""

import json
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, log_expit, log_softmax, softmax

import smartcal
from smartcal import InputError, MultiLabelSmartCal, make_calibrator
from smartcal.inputs import read_sample
from tests.support.exports import Targets

LONE = {
    "percentages": lambda logit: 100 * expit(logit),
    "log_probabilities": log_expit,
    "ratings": lambda logit: 600 + 40 * logit,
}
SEVERAL = {
    "percentages": lambda logits: 100 * softmax(logits, axis=1),
    "log_probabilities": lambda logits: log_softmax(logits, axis=1) - np.abs(logits[:, :1]),
    "ratings": lambda logits: 0.3 + logits / 50,
    "probabilities": lambda logits: softmax(logits, axis=1) * expit(logits[:, :1]),
}
CASES = [(kind, shape) for shape in ("lone", "labels") for kind in LONE] + [(k, "several") for k in SEVERAL]


def case(kind, shape, n_rows=3000):
    """A fitted estimator, its scores, and the true probabilities."""
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1.5, (n_rows, 1 if shape == "lone" else 3))
    if shape == "several":
        truth, scores = softmax(logits, axis=1), SEVERAL[kind](2 * logits)
        estimator = make_calibrator("temperature", input_kind=kind, normalise=kind == "probabilities")
        return estimator.fit(scores, rng.multinomial(1, truth).argmax(axis=1)), scores, truth
    truth, scores = expit(logits - 1), LONE[kind](2 * logits)
    y = rng.random(truth.shape) < truth
    if shape == "lone":
        return make_calibrator("learned", input_kind=kind).fit(scores, y), scores, np.c_[1 - truth, truth]
    scores = scores * [1, 1e-6, 1e6] if kind == "ratings" else scores
    return MultiLabelSmartCal(input_kind=kind).fit(scores, y), scores, truth


@pytest.mark.parametrize(("kind", "shape"), CASES)
def test_each_kind_gives_the_truth_and_the_file_keeps_it(kind, shape, tmp_path):
    fitted, scores, truth = case(kind, shape)
    found = fitted.predict_proba(scores)
    assert np.abs(found - truth).mean() < 0.02
    fitted.save(tmp_path / "c.json")
    np.testing.assert_allclose(smartcal.load(tmp_path / "c.json").predict_proba(scores), found, atol=1e-12)
    np.testing.assert_allclose(fitted.predict_proba(scores[:1]), found[:1], atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "shape"), CASES)
def test_the_exports_read_each_kind_and_refuse_what_the_library_does(kind, shape, tmp_path):
    fitted, scores, _ = case(kind, shape, 500)
    scores = scores[:20].copy()
    if kind == "log_probabilities":
        scores[2:7, 0] = [0, -1e-12, -300, -9999, -np.inf]
    if kind == "ratings":
        scores[2:4, 0] = [1e30, -1e30]
    expected = fitted.predict_proba(scores[2:])
    scores[:2, 0] = np.nan, np.inf
    with closing(Targets(tmp_path)) as targets:
        for target in ("onnx", "torch", "python", "sqlite", "duckdb"):
            found = targets.run(target, fitted, scores)["probabilities"]
            assert np.isnan(found[:2]).all(), target
            np.testing.assert_allclose(found[2:], expected, atol=1e-8, err_msg=target)


def test_log_probabilities_keep_their_order_near_0_and_far_below():
    logs = [-400, -120, -60, -1, -1e-7, -1e-13, 0]
    scores = read_sample(logs, [0, 0, 0, 1, 1, 1, 1], input_kind="log_probabilities")[0].scores
    assert (np.diff(scores.log_proba[:, 1] - scores.log_proba[:, 0]) > 0).all()
    np.testing.assert_allclose(scores.proba[:, 1], np.exp(logs), rtol=1e-9)


def test_a_row_without_any_option_has_equal_chances():
    rows = [[-np.inf] * 3, [-0.1, -9999, -np.inf], [-1, -1, -9999]]
    found = read_sample(rows, [0, 1, 2], input_kind="log_probabilities")[0].scores.proba
    np.testing.assert_allclose(found, [[1 / 3] * 3, [1, 0, 0], [0.5, 0.5, 0]], atol=1e-12)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e12])
def test_stars_at_any_scale_with_new_values_beyond_the_fitted_ones(scale):
    rng = np.random.default_rng(0)
    stars, rates = rng.integers(1, 6, 4000), np.array([0.02, 0.1, 0.15, 0.5, 0.9])
    y = rng.random(4000) < rates[stars - 1]
    fitted = make_calibrator("learned", input_kind="ratings").fit(stars * scale, y)
    later, calibration = np.array([-1e6, 0, 1, 2, 3, 4, 5, 6, 1e6]) * scale, fitted.calibration_
    found = calibration.map.transform(calibration.schema.read_scores(later))[:, 1]  # as an export does
    np.testing.assert_allclose(found[2:7], rates, atol=0.035)
    assert found[:2].max() <= found[2] and found[7:].min() >= found[6]


@pytest.mark.parametrize("ratings", [[617.0] * 30, [617.0] * 29 + [733.0], np.arange(600.0, 631)])
def test_the_saved_scale_is_no_rows_rating(ratings):
    schema = read_sample(ratings, np.arange(len(ratings)) % 2, input_kind="ratings")[1]
    saved = json.loads(json.dumps(schema.to_dict()))
    assert not np.isin([*saved["centre"], *saved["unit"]], ratings).any()


def test_counts_give_the_scale_of_repeated_rows():
    ratings, y, counts = np.array([1.0, 2, 9, 50]), np.array([0, 1, 0, 1]), [500, 300, 20, 0]
    counted = read_sample(ratings, y, counts=counts, input_kind="ratings")[1]
    assert counted.kind == read_sample(ratings.repeat(counts), y.repeat(counts), input_kind="ratings")[1].kind


@pytest.mark.parametrize("kind", LONE)
def test_a_confidence_may_be_of_any_kind(kind):
    rng = np.random.default_rng(0)
    logit, answer = rng.normal(1, 1, 3000), rng.choice(list("abc"), 3000)
    key = np.where(rng.random(3000) < expit(logit), answer, "d")
    fitted = smartcal.SmartCal(budget=1, input_kind=f"confidence_{kind}")
    fitted.fit(scores := LONE[kind](2 * logit), key, segments=answer)
    assert fitted.classes_.tolist() == ["wrong", "right"]
    assert np.abs(fitted.predict_proba(scores, answer)[:, 1] - expit(logit)).mean() < 0.025


@pytest.mark.parametrize(
    ("scores", "reading", "message"),
    [
        ([50, 120], {"input_kind": "percentages"}, "row 1.*120.*ratings"),
        ([[50, 20], [50, 50]], {"input_kind": "percentages"}, "sum to 100.*sums to 70.*normalise=True"),
        ([0.3, 0.9], {"input_kind": "log_probabilities"}, "change their sign"),
        ([-0.3, 0.9], {"input_kind": "log_probabilities"}, 'input_kind="logits"'),
        ([1, np.inf], {"input_kind": "ratings"}, "finite.*row 1"),
        ([0.3, 0.9], {"normalise": True}, "several rival classes"),
        ([[0.3, 0.1], [0, 0]], {"normalise": True}, "row 1.*sums to 0"),
        ([[0.3, -0.1], [1, 2]], {"normalise": True}, "at least 0"),
        ([[1, 2], [2, 1]], {"input_kind": "ratings", "normalise": True}, "not ratings"),
    ],
)
def test_values_that_cannot_be_of_their_kind_are_refused(scores, reading, message):
    with pytest.raises(InputError, match=message):
        read_sample(scores, [0, 1], **reading)


def test_one_of_two_options_is_not_read_as_if_it_had_all_the_mass():
    options = pd.DataFrame({"no": [0.1, 0.4], "yes": [0.3, 0.1]})
    schema = read_sample(options, ["yes", "no"], normalise=True)[1]
    with pytest.raises(InputError, match=r"\(n, 2\)"):
        schema.read_scores(options[["yes"]])

"""The one rule that gives each score column its class."""

import runpy

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

from smartcal import DecisionRule, InputError, SmartCal, load, make_calibrator
from smartcal.inputs import find_classes, read_sample


def drawn(classes, n_rows=400):
    rng = np.random.default_rng(0)
    proba = rng.dirichlet(np.full(len(classes), 0.5), n_rows)
    return proba, np.array(classes)[[rng.choice(len(classes), p=row) for row in proba]]


@pytest.mark.parametrize(
    "classes", [["no", "Yes"], ["Yes", "no"], sorted(map(str, range(12))), list(map(str, range(12)))]
)
def test_labels_that_sort_in_two_ways_take_the_order_that_the_scores_have(classes):
    assert read_sample(*drawn(classes))[1].classes.tolist() == classes


def test_labels_that_sort_in_one_way_are_never_reordered():
    assert read_sample(*drawn(["yes", "no"]))[1].classes.tolist() == ["no", "yes"]


def test_scores_that_tell_nothing_leave_the_usual_order():
    y = ["no", "Yes"] * 20
    assert read_sample(np.full((40, 2), 0.5), y)[1].classes.tolist() == ["Yes", "no"]
    assert read_sample(pd.Series([0.5] * 40, name="score"), y)[1].classes.tolist() == ["no", "Yes"]


@pytest.mark.parametrize(
    ("column", "classes"),
    [
        ("P_target1", [2, 1]),
        ("P_targetbad", ["good", "bad"]),
        ("p.high.risk", ["low risk", "high risk"]),
        ("p0", [1, 0]),
        ("probNo_v2", ["Yes", "No"]),
        ("model_0", [0, 1]),
        ("score1", [1, 2]),
    ],
)
def test_the_class_in_a_lone_columns_name(column, classes):
    proba, y = drawn(classes)
    schema = read_sample(pd.Series(proba[:, 1], name=column), pd.Series(y, name="target"))[1]
    assert schema.classes.tolist() == classes


@pytest.mark.parametrize(
    ("columns", "classes"),
    [
        (["low.risk", "high.risk"], ["low risk", "high risk"]),
        (["X.50K", "X..50K"], [">50K", "<=50K"]),
        (["p_True", "p_False"], [1, 0]),
    ],
)
def test_names_as_other_tools_rewrite_them(columns, classes):
    proba, y = drawn(classes)
    assert read_sample(pd.DataFrame(proba, columns=columns), y)[1].classes.tolist() == classes


def test_a_label_finds_its_class_by_the_strictest_spelling():
    assert find_classes(["A", "a", "B ", "c"], ["a", "A", "b"]) == [1, 0, 2, None]
    assert find_classes([1.0, "TRUE", "LABEL_0", "__label__1", "a."], [0, 1]) == [1, 1, 0, 1, None]


@pytest.mark.parametrize(
    ("columns", "classes", "positive"),
    [
        ({None: 1}, ["legit", "fraud"], 1),
        ({"score": 1}, ["legit", "fraud"], 1),
        ({"p_fraud": 1}, ["legit", "fraud"], 1),
        ({"p_legit": 0}, ["fraud", "legit"], 0),
        ({"p_fraud": 1, "p_legit": 0}, ["fraud", "legit"], 0),
        ({"p_legit": 0, "p_fraud": 1}, ["legit", "fraud"], 1),
    ],
)
def test_positive_names_a_class_and_never_swaps_named_columns(columns, classes, positive):
    proba, y = drawn(["legit", "fraud"])
    scores = (
        proba[:, 1]
        if None in columns
        else pd.DataFrame(proba[:, list(columns.values())], columns=list(columns))
    )
    sample, schema = read_sample(scores, y, positive="Fraud")
    assert (schema.classes.tolist(), schema.positive) == (classes, positive)
    np.testing.assert_allclose(sample.scores.proba[:, positive], proba[:, 1])
    np.testing.assert_allclose(schema.read_scores(scores).proba[:, positive], proba[:, 1])
    np.testing.assert_allclose(schema.read_scores(np.array(scores)).proba[:, positive], proba[:, 1])


def test_positive_is_one_of_any_number_of_classes():
    assert read_sample(*drawn(list("abc")), positive="b")[1].positive == 1
    with pytest.raises(InputError, match="positive must be one of the classes 'a', 'b', 'c'"):
        read_sample(*drawn(list("abc")), positive="d")


def test_a_lone_column_that_classes_and_positive_give_to_different_classes_is_refused():
    proba, y = drawn(["legit", "fraud"])
    with pytest.raises(InputError, match="Put 'fraud' last in classes="):
        read_sample(proba[:, 1], y, classes=["fraud", "legit"], positive="fraud")


@pytest.mark.parametrize(
    ("name", "positive"), [(None, None), ("score", None), ("p_legit", None), ("p_fraud", "fraud")]
)
def test_a_lone_score_makes_only_a_named_event_the_positive_class(name, positive):
    y = np.array(["fraud", "legit", "legit"] * 10)
    scores = pd.Series(np.where(y == (positive or "legit"), 0.7, 0.3), name=name)
    schema = read_sample(scores, y)[1]
    assert (schema.positive and schema.classes[schema.positive]) == positive


def test_an_update_cannot_turn_a_rule_to_the_other_class():
    scores = np.random.default_rng(0).random(400)
    y = np.where(np.random.default_rng(1).random(400) < scores, "yes", "no")
    rule = DecisionRule(min_recall=0.8, calibrator="platt").fit(scores, y)
    with pytest.raises(InputError, match="earlier rule, which is about 'yes'"):
        SmartCal(start_from=rule, positive="no").fit(scores, y)


def test_one_row_of_a_frame_is_one_row():
    frame = pd.DataFrame({"p_bad": [0.9, 0.2], "p_good": [0.1, 0.8]})
    schema = read_sample(frame, ["bad", "good"])[1]
    np.testing.assert_allclose(schema.read_scores(frame.assign(id="a").iloc[0, ::-1]).proba, [[0.9, 0.1]])


def test_one_of_many_labels_that_is_only_one_or_blank_is_refused():
    scores, marks = np.full((40, 2), 0.5), np.column_stack([np.arange(40) % 2, np.tile([1, np.nan], 20)])
    with pytest.raises(InputError, match="labels '1' are 1 or missing"):
        read_sample(scores, marks, multi_label=True)
    assert len(read_sample(scores[:4], marks[:4], multi_label=True)[0]) == 4


@pytest.mark.parametrize("names", [("-1", "+1"), ("-1.0", "+1.0"), ("−1", "1"), ("-1,00", "1,00")])
def test_whole_numbers_are_one_label_however_they_are_written(names):
    sample, schema = read_sample([0.4, 0.6, 0.5], [names[0], names[1], names[0]])
    assert (schema.classes.tolist(), schema.positive, sample.y.tolist()) == (list(names), 1, [0, 1, 0])
    assert schema.read_labels([1, -1]).tolist() == [1, 0]
    assert read_sample([0.4, 0.6], [-1, 1])[1].read_labels(names).tolist() == [0, 1]
    assert read_sample([0.4, 0.6] * 2, [*names, "-1", "1"])[0].y.tolist() == [0, 1] * 2


def test_a_column_of_lists_is_one_hot():
    assert read_sample([0.6, 0.4], pd.Series([[0, 1], [1, 0]], name="y"))[0].y.tolist() == [1, 0]


def test_a_lone_score_of_the_rarer_class_needs_no_positive():
    rng = np.random.default_rng(0)
    scores = rng.beta(1, 4, 2000)
    rare = rng.random(2000) < scores
    fitted = SmartCal(budget=1, base_rate=0.02).fit(scores, np.where(rare, "spam", "ham"))
    assert fitted.base_rate_.tolist() == [0.98, 0.02]
    with pytest.raises(InputError, match="positive="):
        SmartCal(budget=1, base_rate=0.02).fit(1 - scores, np.where(rare, "fraud", "legit"))


@pytest.mark.parametrize("names", [("bad", "good"), (0, 1)])
def test_after_a_fit_on_the_first_column_two_unnamed_ones_are_not_read_backwards(names, tmp_path):
    first = np.random.default_rng(0).random(400)
    y = np.where(np.random.default_rng(1).random(400) < first, *names)
    both = np.column_stack([first, 1 - first])
    make_calibrator("beta", positive=names[0]).fit(first, y).save(tmp_path / "c.json")
    fitted = load(tmp_path / "c.json")
    with pytest.raises(InputError, match="which of these two columns"):
        fitted.predict_proba(both)
    with pytest.raises(InputError, match="which of these two columns"):
        fitted.to_torch()(torch.as_tensor(both))
    fitted.export(tmp_path / "c.py")
    exported = runpy.run_path(str(tmp_path / "c.py"))["predict_proba"]
    assert exported([0.3]) == pytest.approx(fitted.predict_proba([0.3])[0])
    with pytest.raises(ValueError, match="Give that score alone"):
        exported([0.3, 0.7])
    fitted.export(tmp_path / "c.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "c.onnx")
    lone = np.reshape(first, (-1, 1))
    np.testing.assert_allclose(session.run(None, {"scores": lone})[0], fitted.predict_proba(first), atol=1e-6)
    with pytest.raises(Exception, match="invalid dimensions for input: scores"):
        session.run(None, {"scores": both})
    named = pd.DataFrame(both, columns=list(map(str, names)))
    np.testing.assert_allclose(fitted.predict_proba(named), fitted.predict_proba(first))
    # A stated order, and the sorted one, leave no doubt.
    stated = make_calibrator("beta", classes=names[::-1]).fit(first, y)
    np.testing.assert_allclose(stated.predict_proba(both[:, ::-1]), stated.predict_proba(first))
    usual = make_calibrator("beta", positive=names[1]).fit(1 - first, y)
    np.testing.assert_allclose(usual.predict_proba(both), usual.predict_proba(1 - first))

"""The one rule that gives each score column its class."""

import numpy as np
import pandas as pd
import pytest

from smartcal import InputError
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

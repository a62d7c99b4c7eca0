"""Every kind of frame gives the same answer, and names are believed."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from smartcal import InputError, make_calibrator
from smartcal.inputs import Layout, as_array, named_columns, read_later_sample, read_sample, take_rows
from tests.support.scores import distorted

FRAMES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "Arrow": pa.table}
TABLES = {
    **FRAMES,
    "dict": dict,
    "Arrow batch": pa.record_batch,
    "polars struct": lambda columns: pl.DataFrame(columns).to_struct("p"),
    "Arrow struct": lambda columns: pa.table(columns).to_struct_array(),
    "frame of a struct": lambda columns: pl.DataFrame(columns).to_struct("p").to_frame(),
    "dicts": lambda columns: pd.DataFrame(columns).to_dict("records"),
    "structured array": lambda columns: pd.DataFrame(columns).to_records(index=False),
}
every_frame = pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
every_table = pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)


@every_table
def test_score_columns_are_matched_by_name(table):
    proba, y, _ = distorted(60)
    columns = dict(zip(["p_fox", "p_cat", "p_dog"], proba.T, strict=True))
    sample, schema = read_sample(table(columns), np.array(["fox", "cat", "dog"])[y])
    assert (schema.classes.tolist(), sample.y.tolist()) == (["fox", "cat", "dog"], y.tolist())
    wider = table({"id": list(map(str, range(60))), **dict(sorted(columns.items()))})
    np.testing.assert_allclose(schema.read_scores(wider).proba, proba)
    np.testing.assert_allclose(schema.read_scores(take_rows(wider, np.array([5, 2]))).proba, proba[[5, 2]])
    assert list(named_columns(wider)) == ["id", "p_cat", "p_dog", "p_fox"]


@every_frame
def test_a_frames_columns_serve_as_scores_labels_weights_counts_and_groups(frame):
    rows = frame(
        {"p_bad": [0.75, 0.25, 0.5], "y": ["bad", "good", "good"], "n": [1, 2, 1], "id": list("aba")}
    )
    sample, schema = read_sample(rows["p_bad"], rows["y"], counts=rows["n"], groups=rows["id"])
    assert schema.classes.tolist() == ["good", "bad"]
    assert (sample.y.tolist(), sample.groups.tolist()) == ([1, 0, 0, 0], [0, 1, 1, 0])
    weight = read_sample(rows["p_bad"], rows["y"], sample_weight=rows["n"])[0].weight
    assert (weight / weight[0]).tolist() == [1, 2, 1]


@every_frame
def test_nulls_are_missing_and_a_column_of_lists_is_a_matrix(frame):
    rows = frame({"p": [[0.25, 0.75], [1.0, 0.0]], "y": [1, None], "z": ["a", None], "ok": [True, None]})
    assert read_sample(rows["p"], [1, 0])[0].scores.proba.tolist() == [[0.25, 0.75], [1, 0]]
    for name in ("y", "z", "ok"):
        with pytest.raises(InputError, match="y is missing in row 1"):
            read_sample(rows["p"], rows[name])
    with pytest.raises(InputError, match="row 1"):
        read_sample(rows["y"], [0, 1])
    sample, _ = read_sample(rows["p"], frame({"a": [0, None], "b": [True, None]}), multi_label=True)
    np.testing.assert_array_equal(sample.y, [[0, 1], [np.nan, np.nan]])
    with pytest.raises(InputError, match="If a blank means no"):
        read_sample(rows["p"], frame({"a": [1, None], "b": [None, 1]}), multi_label=True)


def test_long_codes_beside_a_null_are_not_rounded():
    for column in (pl.Series([2**60 + 1, None]), pa.array([2**60 + 1, None])):
        assert as_array(column, "groups").tolist() == [2**60 + 1, None]


def test_the_fitted_column_is_found_among_others():
    _, schema = read_sample(pd.Series([0.2, 0.9], name="p_churn"), [0, 1])
    for given in ({"p_churn": [0.25], "p_stay": [0.75]}, {"day": [pd.Timestamp(0)], "P_CHURN": [0.25]}):
        assert schema.read_scores(pd.DataFrame(given)).proba.tolist() == [[0.75, 0.25]]
    with pytest.raises(InputError, match="fitted on 'p_churn'"):
        schema.read_scores(pd.DataFrame({"churn": [0.25], "stay": [0.75]}))
    with pytest.raises(InputError, match="lack the fitted columns 'p_churn'"):
        schema.read_scores(pd.DataFrame({"day": ["Monday"], "churn": [0.25], "stay": [0.75]}))


def test_one_of_two_fitted_columns_is_enough_for_probabilities_but_not_for_logits():
    fitted, table = (
        pd.DataFrame({"no": [0.9, 0.2], "yes": [0.1, 0.8]}),
        pd.DataFrame({"id": [7], "no": [0.75]}),
    )
    assert read_sample(fitted, ["no", "yes"])[1].read_scores(table).proba.tolist() == [[0.75, 0.25]]
    with pytest.raises(InputError, match="Give both"):
        read_sample(fitted, ["no", "yes"], input_kind="logits")[1].read_scores(table)


def test_many_labels_and_a_confidence_are_found_in_a_whole_table():
    table = pd.DataFrame({"id": ["x", "y"], "p_b": [0.5, 0.75], "p_a": [0.25, 1.0], "b": [0, 1], "a": [1, 1]})
    _, schema = read_sample(table[["p_a", "p_b"]], table[["a", "b"]], multi_label=True)
    later = read_later_sample(schema, table, table)
    assert (later.scores.proba.tolist(), later.y.tolist()) == ([[0.25, 0.5], [1, 0.75]], [[1, 0], [1, 1]])
    _, schema = read_sample(table["p_b"], ["wrong", "right"], input_kind="confidence")
    assert schema.read_scores(table).proba[:, 1].tolist() == [0.5, 0.75]


def test_a_list_of_two_columns_for_each_label_is_many_labels():
    pairs = [np.array([[0.75, 0.25], [0.5, 0.5], [0, 1]]), np.array([[1, 0], [0.25, 0.75], [0.5, 0.5]])]
    sample, schema = read_sample(pairs, [[0, 0], [1, 1], [1, 0]], multi_label=True)
    assert sample.scores.proba.tolist() == [[0.25, 0], [0.5, 0.75], [1, 0.5]]
    with pytest.raises(InputError, match="label 1 .* never varied"):
        schema.read_scores([pairs[0], np.ones((3, 1))])


def test_a_probability_is_rebuilt_from_a_predicted_class_and_its_confidence():
    fitted = make_calibrator("identity").fit([0.2, 0.9] * 2, ["no", "yes"] * 2)
    schema = replace(fitted.calibration_.schema, layout=Layout(("confidence",), predicted="answer"))
    fitted.holding(replace(fitted.calibration_, schema=schema))
    table = pd.DataFrame({"answer": ["No", "yes"], "confidence": [0.75, 0.625]})
    expected = [[0.75, 0.25], [0.375, 0.625]]
    for given in ((table,), (table.confidence, table.answer), ([0.75, 0.625], table), (np.array(expected),)):
        np.testing.assert_allclose(fitted.predict_proba(*given), expected)
    for given in ((table.confidence,), ([0.75],), (table.confidence, {"other": ["no", "no"]})):
        with pytest.raises(InputError, match="predicted class 'answer'"):
            fitted.predict_proba(*given)
    with pytest.raises(InputError, match="'maybe' in row 1"):
        fitted.predict_proba(table.confidence, ["no", "maybe"])


def test_a_lone_column_named_after_something_else_is_not_taken_for_the_fitted_one(command, tmp_path):
    fitted = make_calibrator("identity").fit(pd.Series([0.2, 0.7] * 2, name="p_churn"), [0, 1] * 2)
    for name in ("p_stay", "stay", "probStay"):
        with pytest.raises(InputError, match=f"'{name}' may score something else"):
            fitted.predict_proba(pd.Series([0.9], name=name))
    for name in ("score", "churned", "churn_prob_v2", "p_test", "p_1", None):
        assert fitted.predict_proba(pd.Series([0.9], name=name))[0, 1] == pytest.approx(0.9)
    # Naming the column with --scores says that it is the fitted score.
    fitted.save(tmp_path / "c.json")
    (tmp_path / "a.csv").write_text("xgb_score\n0.9\n")
    printed = command("apply", tmp_path / "c.json", tmp_path / "a.csv", "--scores", "xgb_score").out
    assert float(printed.split(",")[-2]) == pytest.approx(0.9)

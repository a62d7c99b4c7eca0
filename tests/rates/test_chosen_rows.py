"""The same frames serve to choose rows, to estimate a rate and to fit."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import smartcal
from smartcal.display import as_text


@pytest.fixture
def judged():
    rng = np.random.default_rng(0)
    quality = rng.normal(0, 3, 1000)
    table = pd.DataFrame({name: expit(quality + rng.normal(size=1000)) for name in ("big", "small", "tiny")})
    picked = smartcal.choose_rows(dict(table.items()), 150)
    y = pd.Series(np.where(rng.logistic(size=1000) < quality, "pass", "fail"))
    return table, y.where(table.index.isin(picked["row"][:130])), picked


@pytest.mark.parametrize(("kind", "width"), [("probabilities", 3), ("ratings", 2), ("ratings", 3)])
def test_a_frame_of_judges_is_read_as_a_dict_of_them(judged, kind, width):
    table, y, picked = judged
    forms = table.iloc[:, :width], dict(table.iloc[:, :width].items())
    pd.testing.assert_frame_equal(*(smartcal.choose_rows(each, 20, input_kind=kind) for each in forms))
    frame, named = (smartcal.estimate_rate(each, y, sample_weight=picked, input_kind=kind) for each in forms)
    assert frame.to_dict() == named.to_dict()


def test_a_frame_with_a_column_for_each_class_is_one_score(judged):
    table, y, picked = judged
    pair = pd.DataFrame({"first": 1 - table["big"], "second": table["big"]})
    found, alone = (smartcal.estimate_rate(each, y, sample_weight=picked) for each in (pair, table["big"]))
    assert found.value == pytest.approx(alone.value)


def test_a_sorted_frame_is_not_given_other_rows_weights(judged):
    table, y, picked = judged
    table = table.assign(y=y).sort_values("big")
    with pytest.raises(smartcal.InputError, match="holds positions"):
        smartcal.estimate_rate(table["big"], table["y"], sample_weight=picked)


def test_a_width_that_is_out_of_reach_is_named_only_if_it_was_asked_for():
    found = smartcal.estimate_rate(np.random.default_rng(0).random(400), [0, 1] * 100 + [None] * 200)
    assert "enough to halve the interval" in str(found) and "2 points wide" in as_text(found.describe(0.02))

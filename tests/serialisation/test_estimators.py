"""What holds for every estimator: its copies, its record, and what an earlier fit binds it to."""

import copy
import os
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

import smartcal
from smartcal import (
    ConformalClassifier,
    DecisionRule,
    DoubtError,
    InputError,
    MultiLabelSmartCal,
    SmartCal,
    SmartCalWarning,
    make_calibrator,
)


def rows(n, seed=0):
    rng = np.random.default_rng(seed)
    odds = rng.normal(0, 2, n)
    return expit(1.5 * odds), (rng.random(n) < expit(odds)).astype(int)


def smart(**options):
    return SmartCal(budget=2, **options)


MODELS = {
    "one calibrator": lambda: make_calibrator("isotonic"),
    "tuned": smart,
    "update": lambda: smart(start_from=smart().fit(*rows(300, 1))),
    "costs": lambda: DecisionRule(costs=[[0, 1], [4, 0]], calibrator="platt"),
    "rule on an update": lambda: DecisionRule(min_recall=0.8, calibrator=MODELS["update"]()),
    "frozen": lambda: ConformalClassifier(calibrator=FrozenEstimator(smart().fit(*rows(300, 1)))),
    "sets and rule": lambda: ConformalClassifier(calibrator=DecisionRule(min_recall=0.8, calibrator="beta")),
    "labels": MultiLabelSmartCal,
}


def fitted(name):
    scores, y = rows(600)
    if name == "labels":
        scores, y = scores.reshape(-1, 2), y.reshape(-1, 2)
    return MODELS[name]().fit(scores, y), scores, y


@pytest.mark.parametrize("name", MODELS)
def test_copies_are_faithful(name, tmp_path):
    model, scores, y = fitted(name)
    model.save(tmp_path / "c.json")
    loaded = smartcal.load(tmp_path / "c.json")
    assert not hasattr(clone(model), "calibration_")
    copies = [pickle.loads(pickle.dumps(each)) for each in (model, loaded)]
    for other in (*copies, copy.deepcopy(model), clone(model).fit(scores, y)):
        assert other.to_document() == model.to_document()
        np.testing.assert_array_equal(other.predict(scores), model.predict(scores))
    assert clone(loaded).get_params().keys() == loaded.get_params().keys()
    if hasattr(model, "calibrator_"):
        np.testing.assert_array_equal(loaded.calibrator_.predict_proba(scores), model.predict_proba(scores))


def test_the_calibrator_inside_follows_its_wrapper():
    model, scores, _ = fitted("sets and rule")
    assert model.calibrator_.guarantee_ == model.guarantee_
    assert not hasattr(model.calibrator_.calibrator_, "predict_sets")
    moved = fitted("costs")[0].with_base_rate(0.1)
    np.testing.assert_array_equal(moved.calibrator_.predict_proba(scores), moved.predict_proba(scores))
    assert not hasattr(MODELS["costs"](), "calibrator_")


@pytest.mark.parametrize("name", ["costs", "frozen", "labels"])
def test_what_an_estimator_hands_out_cannot_change_it(name):
    model, scores, _ = fitted(name)
    before = copy.deepcopy(model.to_document())
    model.to_document()["about"].clear()
    model.predict_proba(scores)[:] = 0
    own = {"costs": lambda: model.decision_.costs, "frozen": lambda: model.thresholds_}
    for array in (model.classes_, own.get(name, lambda: model.labels_)()):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = array[-1]
    assert model.to_document() == before


def test_the_callers_arrays_stay_their_own():
    classes, costs, shares = np.array([0, 1]), np.array([[0.0, 1.0], [4.0, 0.0]]), np.array([0.8, 0.2])
    rule = DecisionRule(costs=costs, classes=classes, calibrator=smart(base_rate=shares)).fit(*rows(300))
    before = rule.to_document()
    classes[:], costs[:], shares[:] = 7, 7, 7
    assert rule.to_document() == before


def test_notes_doubts_and_the_version_survive_the_file(tmp_path):
    scores, y = rows(100)
    with pytest.warns(SmartCalWarning):
        rule = DecisionRule(min_precision=0.999, calibrator="platt", on_doubt="warn").fit(1 - scores, y)
    rule.save(tmp_path / "c.json")
    loaded = smartcal.load(tmp_path / "c.json")
    assert rule.notes_ and rule.doubts_
    assert (loaded.notes_, loaded.doubts_) == (rule.notes_, rule.doubts_)
    assert loaded.calibration_.record.version == smartcal.__version__


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (DecisionRule(min_recall=0.95, calibrator="platt"), r"met its guarantee.*rows would be needed"),
        (ConformalClassifier(alpha=0.02), r"too few to refit the earlier sets.*at least 98 rows"),
    ],
)
def test_an_update_that_would_lose_a_guarantee_stops(model, message):
    earlier = model.fit(*rows(2000))
    update = smart(start_from=earlier).fit(*rows(1000, 1))
    before = update.to_document()
    assert earlier.to_document().keys() == before.keys()
    with pytest.raises(InputError, match=message):
        update.fit(*rows(40, 2))
    assert update.to_document() == before
    assert update.calibrate(*update.read_sample(*rows(40, 2))).record.notes


def test_an_earlier_file_is_read_once(tmp_path):
    class Counted(os.PathLike):
        uses = 0

        def __fspath__(self):
            Counted.uses += 1
            return str(tmp_path / "c.json")

        def __deepcopy__(self, memo):
            return self

    smart().fit(*rows(300, 1)).save(tmp_path / "c.json")
    smartcal.load(path := Counted())
    one_reading, Counted.uses = Counted.uses, 0
    model = ConformalClassifier(calibrator=DecisionRule(min_recall=0.8, calibrator=smart(start_from=path)))
    model.fit(*rows(600))
    assert Counted.uses == one_reading
    assert model.calibrator.calibrator.start_from is path


def test_a_guarantee_is_not_set_on_the_rows_that_fitted_the_map():
    scores, y = rows(600)
    earlier = make_calibrator("isotonic").fit(scores, y)
    frozen = FrozenEstimator(earlier)
    for model in (
        ConformalClassifier(calibrator=frozen),
        DecisionRule(min_recall=0.8, calibrator=frozen),
        DecisionRule(min_recall=0.8, calibrator=smart(start_from=earlier)),
    ):
        with pytest.raises(DoubtError, match="the earlier calibrator was fitted on"):
            model.fit(scores[::-1], y[::-1])
        assert model.fit(*rows(600, 1)).doubts_ == ()
    assert DecisionRule(costs=[[0, 1], [4, 0]], calibrator=frozen).fit(scores, y).doubts_ == ()


def test_nor_is_that_of_many_labels():
    plain, scores, y = fitted("labels")
    for earlier in (plain, DecisionRule(min_recall=0.8, calibrator=MultiLabelSmartCal()).fit(scores, y)):
        with pytest.raises(DoubtError, match="the earlier calibrator was fitted on"):
            DecisionRule(min_recall=0.8, calibrator=FrozenEstimator(earlier)).fit(scores, y)


@pytest.mark.parametrize("told", [{}, {"positive": 1}, {"classes": [0, 1]}])
def test_a_reversed_column_stops_an_update_whatever_it_is_called(told):
    scores, y = rows(600)
    earlier = smart().fit(pd.Series(scores, name="p_1"), y)
    scores, y = rows(200, 1)
    with pytest.raises(DoubtError, match="as the earlier calibrator took them"):
        smart(start_from=earlier, **told).fit(pd.Series(1 - scores, name="p_1"), y)


@pytest.mark.filterwarnings("ignore::smartcal.SmartCalWarning")
def test_scores_that_always_fell_may_go_on_falling():
    scores, y = rows(600)
    earlier = smart(on_doubt="warn").fit(1 - scores, y)
    scores, y = rows(200, 1)
    assert not any(doubt.stops for doubt in smart(start_from=earlier).fit(1 - scores, y).doubts_)

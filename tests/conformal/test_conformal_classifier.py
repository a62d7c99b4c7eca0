import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator

import smartcal
from smartcal import InputError, SmartCalWarning, make_calibrator, maps
from smartcal.calibrators import Calibrator
from smartcal.conformal import ConformalClassifier, coverage_by_class, metrics_by_size
from tests.support.set_simulations import binary, rare_class, smooth, tree

PROBA, Y = smooth(np.random.default_rng(0), 600)
NAMES = np.array(["ant", "bee", "cat", "dog"])
IDS = np.arange(600)


class GivenScores(ClassifierMixin, BaseEstimator):
    def fit(self, proba, y):
        self.classes_ = np.arange(proba.shape[1])
        return self

    def predict_proba(self, proba):
        return proba

    def predict(self, proba):
        return proba.argmax(axis=1)


class RecordsItsRows(Calibrator):
    name = "recorder"

    def _fit(self, sample):
        self.seen_ = sample.scores.proba
        return maps.Identity()


@pytest.mark.parametrize(("rows", "alpha", "n_classes"), [(99, 0.1, 2), (500, 0.05, 5), (1000, 0.2, 30)])
def test_lac_matches_mapie(rows, alpha, n_classes):
    mapie = pytest.importorskip("mapie.classification")
    proba, y = smooth(np.random.default_rng(rows), rows + 2000, n_classes)
    theirs = mapie.SplitConformalClassifier(GivenScores().fit(proba, y), 1 - alpha, "lac")
    expected = theirs.conformalize(proba[:rows], y[:rows]).predict_set(proba[rows:])[1][:, :, 0]
    ours = ConformalClassifier(method="lac", alpha=alpha, calibrator=None, allow_empty=True)
    ours.fit(proba[:rows], y[:rows])
    np.testing.assert_allclose(1 - ours.thresholds_, theirs._mapie_classifier.quantiles_[0], atol=5e-4)
    # The threshold is rounded down, which adds a label to a few sets.
    sets = ours.predict_sets(proba[rows:])
    assert (sets >= expected).all() and (sets != expected).mean() < 1e-3


@pytest.mark.parametrize("method", ["aps", "raps", "lac"])
@pytest.mark.parametrize("calibrator", [None, "temperature"])
def test_a_weak_trees_zeros_do_not_fill_the_sets(method, calibrator):
    proba, y = tree(np.random.default_rng(0), 8000, 10)
    sets = ConformalClassifier(method=method, calibrator=calibrator).fit(proba, y).predict_sets(proba)
    # Going from 60% to 90% takes three quarters of the nine other labels.
    assert sets.sum(axis=1).mean() == pytest.approx(1 + 0.75 * 9, abs=0.4)
    assert sets.all(axis=1).mean() < 0.2


def test_sets_hold_one_label_at_least_unless_empty_ones_are_allowed():
    bare = ConformalClassifier(alpha=0.4, allow_empty=True).fit(PROBA, Y).predict_sets(PROBA)
    filled = ConformalClassifier(alpha=0.4).fit(PROBA, Y).predict_sets(PROBA)
    empty = ~bare.any(axis=1)
    assert empty.any()
    np.testing.assert_array_equal(filled[~empty], bare[~empty])
    np.testing.assert_array_equal(filled[empty], np.eye(4, dtype=bool)[PROBA[empty].argmax(axis=1)])


def test_per_class_thresholds_rescue_a_rare_class():
    proba, y = rare_class(np.random.default_rng(0), 20_000)
    rare = [
        coverage_by_class(
            y, ConformalClassifier(method="lac", per_class=on).fit(proba, y).predict_sets(proba)
        )
        for on in (False, True)
    ]
    assert rare[0].coverage[2] < 0.7
    assert rare[1].coverage[2] == pytest.approx(0.9, abs=0.05)


def test_equal_rows_get_independent_draws_in_a_batch_or_one_at_a_time():
    proba, y = tree(np.random.default_rng(0), 1000)
    one, other = (ConformalClassifier().fit(proba, y) for _ in range(2))
    singly = np.vstack([one.predict_sets([[1, 0, 0, 0]]) for _ in range(400)])
    np.testing.assert_array_equal(singly, other.predict_sets([[1, 0, 0, 0]] * 400))
    for sets in (singly, one.predict_sets([[1, 0, 0, 0]] * 400, row_ids=range(400))):
        np.testing.assert_allclose(sets.mean(axis=0), [1, 0.75, 0.75, 0.75], atol=0.1)
        assert abs(np.corrcoef(sets[1:, 1], sets[:-1, 1])[0, 1]) < 0.2


@pytest.mark.parametrize("ids", [IDS - 300, np.array([f"row {i}" for i in IDS])])
def test_a_row_with_an_id_gets_the_same_set_in_any_batch(ids):
    fitted, some = ConformalClassifier().fit(PROBA, Y), np.arange(599, 0, -3)
    whole = fitted.predict_sets(PROBA, ids)
    for spelt in (ids[some], ids[some].tolist(), pd.Series(ids[some])):
        np.testing.assert_array_equal(fitted.predict_sets(PROBA[some], spelt), whole[some])
    assert (ConformalClassifier(random_state=1).fit(PROBA, Y).predict_sets(PROBA, ids) != whole).any()


def test_any_spelling_of_the_input_gives_the_same_sets():
    expected = ConformalClassifier().fit(PROBA, Y).predict_sets(PROBA, IDS)
    frame = pd.DataFrame(PROBA, columns=NAMES)
    named = ConformalClassifier().fit(frame, NAMES[Y])
    np.testing.assert_array_equal(named.predict_sets(frame[NAMES[::-1]], IDS.astype(float)), expected)
    assert named.predict_label_sets(PROBA.tolist(), IDS) == [NAMES[row].tolist() for row in expected]
    for logits in (
        ConformalClassifier(input_kind="logits"),
        ConformalClassifier(calibrator=make_calibrator("temperature", input_kind="logits")),
    ):
        np.testing.assert_array_equal(logits.fit(np.log(PROBA), Y).predict_sets(np.log(PROBA), IDS), expected)


def test_binary_scores_may_be_one_column():
    proba, y = binary(np.random.default_rng(0), 300)
    one, two = (ConformalClassifier().fit(given, y).predict_sets(given) for given in (proba[:, 1], proba))
    np.testing.assert_array_equal(one, two)
    assert set(one.sum(axis=1)) == {1, 2}


def test_too_few_rows_give_full_sets_and_say_how_many_are_needed():
    with pytest.warns(SmartCalWarning, match=r"at least 99 rows for the threshold \(198 given.*there are 98"):
        fitted = ConformalClassifier(alpha=0.01).fit(PROBA[:196], Y[:196])
    assert fitted.predict_sets(np.eye(4)).all()
    assert ConformalClassifier(alpha=0.01).fit(PROBA[:198], Y[:198]).thresholds_.min() > 0


def test_a_class_with_too_few_rows_is_in_every_set_and_named():
    rows = np.concatenate([np.flatnonzero(Y != 2), np.flatnonzero(Y == 2)[:8]])
    with pytest.warns(SmartCalWarning, match="at least 9 rows for each class's threshold, but 'cat' has 8"):
        fitted = ConformalClassifier(per_class=True, calibrator=None).fit(PROBA[rows], NAMES[Y[rows]])
    assert fitted.predict_sets(PROBA).all(axis=0).tolist() == [False, False, True, False]


def test_weights_are_relative_and_counts_are_repeated_rows():
    weighted = ConformalClassifier().fit(PROBA, Y, sample_weight=np.where(IDS < 400, 2.5, 0))
    assert weighted.to_document() == ConformalClassifier().fit(PROBA[:400], Y[:400]).to_document()
    one, other = (ConformalClassifier().fit(PROBA, Y, scale * (1.5 + IDS % 2)) for scale in (1, 1e-6))
    np.testing.assert_allclose(one.thresholds_, other.thresholds_)
    counts = IDS % 3
    repeated = ConformalClassifier().fit(PROBA.repeat(counts, axis=0), Y.repeat(counts))
    np.testing.assert_array_equal(
        ConformalClassifier().fit(PROBA, Y, counts=counts).thresholds_, repeated.thresholds_
    )


def test_the_threshold_comes_from_whole_groups_that_the_calibrator_never_saw():
    fitted = ConformalClassifier(method="lac", calibrator=RecordsItsRows(), threshold_share=0.25)
    fitted.fit(PROBA, Y, groups=IDS // 5)
    seen = np.isclose(PROBA[:, None], fitted.calibrator_.seen_, rtol=1e-9, atol=0).all(axis=2).any(axis=1)
    assert seen.sum() == 450
    assert set(seen.reshape(-1, 5).sum(axis=1)) == {0, 5}
    # Of 30 groups and a new one, a tenth may be missed: 15.5 rows, of which the new group may be 5.
    assert fitted.thresholds_[0] == pytest.approx(np.sort(PROBA[IDS, Y][~seen])[10], rel=2e-3)


def test_a_frozen_calibrator_is_kept_and_every_row_sets_the_threshold(tmp_path):
    make_calibrator("dirichlet").fit(*smooth(np.random.default_rng(1), 300)).save(tmp_path / "map.json")
    given = smartcal.load(tmp_path / "map.json")
    fitted = clone(ConformalClassifier(calibrator=FrozenEstimator(given))).fit(PROBA, Y)
    np.testing.assert_array_equal(fitted.predict_proba(PROBA), given.predict_proba(PROBA))
    assert fitted.by_size_.rows.sum() == 600
    with pytest.raises(InputError, match="already fitted.*FrozenEstimator"):
        ConformalClassifier(calibrator=given).fit(PROBA, Y)
    with pytest.raises(InputError, match="takes probabilities"):
        ConformalClassifier(calibrator=FrozenEstimator(given), input_kind="logits").fit(PROBA, Y)


def test_a_smartcal_in_front_is_cloned_and_keeps_its_leaderboard():
    given = smartcal.SmartCal(budget=3)
    fitted = ConformalClassifier(calibrator=given).fit(PROBA, NAMES[Y])
    assert not hasattr(given, "calibration_")
    assert len(fitted.calibrator_.leaderboard_) >= 3
    np.testing.assert_array_equal(fitted.predict_proba(PROBA), fitted.calibrator_.predict_proba(PROBA))


def test_expected_accuracy_foretells_new_rows():
    proba, y = smooth(np.random.default_rng(0), 46_000, 12)
    fitted = ConformalClassifier().fit(proba[:6000], y[:6000])
    sets = fitted.predict_sets(proba[6000:])
    found = metrics_by_size(y[6000:], sets, proba[6000:]).query("rows > 500")
    expected = fitted.expected_accuracy(np.arange(12) < found["size"].to_numpy()[:, None])
    assert np.ptp(expected) > 0.5
    np.testing.assert_allclose(expected, found.accuracy, atol=0.07)


def test_a_size_never_seen_is_not_expected_to_do_as_well_as_single_labels():
    fitted = ConformalClassifier(method="lac").fit(PROBA, np.where(IDS % 25, PROBA.argmax(axis=1), Y))
    assert fitted.by_size_["size"].tolist() == [1]
    empty, *others = fitted.expected_accuracy(np.tri(5, 4, -1))
    assert empty == 0
    assert (np.diff(others) < 0).all()


@pytest.mark.parametrize(
    "params",
    [
        {"calibrator": None, "method": "lac", "allow_empty": True},
        {"calibrator": "link", "method": "raps", "raps_free": np.int64(1), "per_class": True},
        {"calibrator": "size_matched", "alpha": np.float32(0.25), "random_state": None},
    ],
)
def test_saving_and_pickling_keep_every_output(params, tmp_path):
    fitted = ConformalClassifier(**params).fit(PROBA, NAMES[Y])
    fitted.save(tmp_path / "sets.json")
    copies = smartcal.load(tmp_path / "sets.json"), pickle.loads(pickle.dumps(fitted))
    sets, by_id = fitted.predict_sets(PROBA), fitted.predict_label_sets(PROBA, IDS)
    for copy in copies:
        np.testing.assert_array_equal(copy.predict_sets(PROBA), sets)
        assert copy.predict_label_sets(PROBA, IDS) == by_id
        np.testing.assert_array_equal(copy.expected_accuracy(sets), fitted.expected_accuracy(sets))
        pd.testing.assert_frame_equal(copy.by_size_, fitted.by_size_)
        assert copy.to_document() == fitted.to_document()


def test_an_edited_threshold_is_refused(tmp_path):
    document = ConformalClassifier().fit(PROBA, Y).to_document()
    document["conformal"]["thresholds"][0] = 0.5
    (tmp_path / "sets.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match="damaged"):
        smartcal.load(tmp_path / "sets.json")


def test_a_large_matrix_is_read_in_pieces_and_its_bad_row_is_named():
    proba, y = smooth(np.random.default_rng(0), 20_000, 100)
    fitted = ConformalClassifier().fit(proba[:2000], y[:2000])
    tracemalloc.start()
    sets = fitted.predict_sets(proba, range(20_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < proba.nbytes / 2
    np.testing.assert_array_equal(sets[-50:], fitted.predict_sets(proba[-50:], range(19_950, 20_000)))
    proba[15_000, 3] = np.nan
    with pytest.raises(InputError, match="row 15000"):
        fitted.predict_sets(proba)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"method": "top_k"}, "'aps', 'raps', 'lac'"),
        ({"alpha": 0}, "alpha must be a number from 1e-09"),
        ({"alpha": 90}, "alpha must be"),
        ({"calibrator": "temprature"}, "'auto'.*'temperature'"),
        ({"calibrator": Calibrator}, "an instance of a calibrator"),
        ({"calibrator": "size_matched", "method": "lac"}, 'needs method="aps"'),
        ({"objective": "ece"}, "'uniform_cp_ece'"),
        ({"threshold_share": 1}, "threshold_share"),
        ({"per_class": "yes"}, "per_class"),
        ({"input_kind": "odds"}, "input_kind"),
        ({"calibrator": make_calibrator("beta", classes=NAMES), "classes": NAMES[::-1]}, "classes differs"),
    ],
)
def test_bad_arguments_are_named(params, message):
    with pytest.raises(InputError, match=message):
        ConformalClassifier(**params).fit(PROBA, Y)


def test_bad_calls_are_named():
    with pytest.raises(NotFittedError, match="call fit"):
        ConformalClassifier().predict_sets(PROBA)
    with pytest.raises(InputError, match="one group"):
        ConformalClassifier().fit(PROBA, Y, groups=np.zeros(600))
    fitted = ConformalClassifier().fit(PROBA, Y)
    with pytest.raises(InputError, match="600 rows"):
        fitted.predict_sets(PROBA, row_ids=[1, 2])
    with pytest.raises(InputError, match="row 1 .* holds nan"):
        fitted.predict_sets(PROBA[:2], row_ids=[1, np.nan])
    with pytest.raises(InputError, match="fitted on 4 classes"):
        fitted.predict_sets(np.eye(3))
    with pytest.raises(InputError, match=r"expected shape \(n, 4\)"):
        fitted.expected_accuracy(np.eye(3))

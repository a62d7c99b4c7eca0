"""Labels that are positions among named classes, as torch's are."""

import numpy as np
import pytest

import smartcal
from smartcal import InputError, conformal, make_calibrator, metrics
from smartcal.inputs import read_sample
from tests.support.scores import distorted

P, Y, _ = distorted(600, 4)
NAMES = ["owl", "cat", "yak", "dog"]
NAMED = np.array(NAMES)[Y]


def test_positions_give_what_names_give():
    def results(y):
        sets = smartcal.ConformalClassifier(method="lac", classes=NAMES).fit(P[:300], y[:300])
        proba, found = sets.predict_proba(P), sets.predict_sets(P)
        return [
            sets.predict(P),
            proba,
            metrics.log_loss(y, proba, classes=NAMES),
            conformal.coverage(y, found, classes=NAMES),
            str(smartcal.measure_gain(sets, P[300:], y[300:])),
        ]

    np.testing.assert_equal(results(Y), results(NAMED))


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (Y + 1, NAMES),
        (np.minimum(Y + 1, 3), NAMES),
        (np.where(Y == 3, 4, Y), NAMES),
        (np.where(Y == 3, -1, Y), NAMES),
        (Y / 2, NAMES),
        (Y > 1, NAMES),
        (Y, ["10", "20", "30", "40"]),
        (Y, [10, 20, 30, 40]),
        (Y, ["1", "2", "3", "more"]),
    ],
)
def test_numbers_that_may_mean_something_else_are_refused(y, classes):
    with pytest.raises(InputError, match="is not among the classes"):
        read_sample(P, y, classes=classes)


def test_classes_that_are_named_by_number_are_matched_by_name():
    sample, _ = read_sample(P, Y, classes=["LABEL_3", "LABEL_2", "LABEL_1", "LABEL_0"])
    np.testing.assert_array_equal(sample.y, 3 - Y)


def test_with_two_classes_a_1_may_mean_yes_so_the_names_are_asked_for():
    with pytest.raises(InputError, match="Give each row's class by its name"):
        read_sample(*distorted(50, 2)[:2], classes=["spam", "ham"])


@pytest.mark.parametrize("classes", [dict(enumerate(NAMES)), {name: k for k, name in enumerate(NAMES)}])
def test_a_dict_of_classes_is_refused_as_such(classes):
    with pytest.raises(InputError, match="classes must list the names in the order of the score columns"):
        make_calibrator("temperature", classes=classes).fit(P, NAMED)


def test_a_list_of_batches_is_named_as_a_cause():
    with pytest.raises(InputError, match="batches of rows, concatenate them"):
        read_sample([P[:400], P[400:]], [Y[:400], Y[400:]])

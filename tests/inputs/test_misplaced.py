"""Slips that are common on a first call, and the advice that they get."""

import numpy as np
import pytest

from smartcal import DecisionRule, InputError, SmartCal, SmartCalWarning, make_calibrator

SCORES = np.full((6, 3), 1 / 3)


def test_a_setting_given_to_fit_is_sent_to_the_constructor():
    with pytest.raises(InputError, match=r"Write SmartCal\(classes=...\).fit"):
        SmartCal().fit(SCORES, [0, 1, 2] * 2, classes=["a", "b", "c"])
    with pytest.raises(InputError, match=r"Write DecisionRule\(.*classes=...\)"):
        DecisionRule(max_error=0.1).fit(SCORES, [0, 1, 2] * 2, classes=["a", "b", "c"])
    with pytest.raises(TypeError, match="colour"):
        SmartCal().fit(SCORES, [0, 1, 2] * 2, colour="red")


def test_a_fits_warning_points_at_its_caller():
    with pytest.warns(SmartCalWarning) as caught:
        make_calibrator("temperature").fit(SCORES, [0, 0, 0, 2, 2, 2])
    assert {warning.filename for warning in caught} == {__file__}


@pytest.mark.parametrize("classes", [None, ["a", "b", "c"]])
def test_a_label_of_minus_100_is_to_be_dropped(classes):
    with pytest.raises(InputError, match=r"-100 usually marks padding.*drop those rows"):
        SmartCal(classes=classes).fit(SCORES, [0, 1, 2, 0, 1, -100])

"""Gaps that many segments have, but that no single one has the rows to prove."""

import numpy as np
import pytest
from scipy.special import expit

from smartcal import DecisionRule, make_calibrator, measure_gain


def gain_with(gap, calibrator):
    rng = np.random.default_rng(0)
    old = expit(rng.normal(0, 2, 2000))
    fitted = calibrator.fit(old, rng.random(2000) < old)
    segment, place = np.divmod(np.arange(400), 40)
    y = place < 40 * (0.5 + gap * (-1) ** segment)
    return measure_gain(fitted, rng.uniform(0.49, 0.51, 400), y, segments=segment.astype(str), doubts=())


def test_gaps_that_only_a_joint_test_finds_are_reported():
    gain = gain_with(0.175, make_calibrator("identity"))
    assert "none after. But taken together, the gaps after calibration are larger" in str(gain)
    assert gain.to_dict()["segments_off_together"] == ["before", "after"] and not gain.notes


@pytest.mark.parametrize("gap", [0, 0.05])
def test_gaps_within_chance_are_not(gap):
    assert gain_with(gap, make_calibrator("identity")).to_dict()["segments_off_together"] == []


def test_a_guarantee_is_named_as_a_cause():
    gain = gain_with(0.175, DecisionRule(max_error=0.2, calibrator=make_calibrator("identity")))
    assert any("fewer were left to correct the segments" in note for note in gain.notes)

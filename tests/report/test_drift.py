import json

import numpy as np
import pytest
from scipy.special import expit, softmax

from benchmarks.gain import World
from smartcal import make_calibrator
from smartcal.report import check_drift

RNG = np.random.default_rng


def fitted_on(world):
    return make_calibrator("structured_vector").fit(*world.draw(RNG(0)))


@pytest.mark.parametrize("n_classes", [2, 10])
def test_a_fits_slight_error_is_no_alarm_however_many_rows_show_it(n_classes):
    fitted = fitted_on(World(n_classes, 2, n_rows=500))
    assert check_drift(fitted, *World(n_classes, 2, n_rows=50_000).draw(RNG(1))).verdict == "no sign of drift"


def test_a_class_that_became_commoner_is_named_with_both_rates():
    world = World(5, 2, n_rows=1000)
    scores, y = world.draw(RNG(1), softmax(world.logits + [0, 0, 0, 1.5, 0], axis=1))  # noqa: RUF005
    fitted = fitted_on(world)
    drift = check_drift(fitted, scores, y)
    predicted = fitted.predict_proba(scores)[:, 3].mean()
    assert drift.verdict == "drifted"
    assert drift.findings[0].startswith(
        f"The class 3 came up in {np.mean(y == 3):.1%} of rows, against a predicted {predicted:.1%}: "
        "the probabilities are too low."
    )


@pytest.mark.parametrize(("temperature", "word"), [(4, "overconfident"), (1, "underconfident")])
def test_a_change_of_confidence_is_named(temperature, word):
    assert word in str(check_drift(fitted_on(World(2, 2)), *World(2, temperature).draw(RNG(1))))


def test_rare_events_that_are_overpredicted_are_too_high_not_too_timid():
    rng = RNG(0)
    logits = rng.normal(size=(2, 20_000)) - 3.1
    fitted = make_calibrator("platt").fit(expit(logits[0]), rng.random(20_000) < expit(logits[0]))
    drift = check_drift(fitted, expit(logits[1]), rng.random(20_000) < expit(logits[1] - 1.55))
    assert "too high" in drift.findings[0] and "timid" not in str(drift) and "too low" not in str(drift)


def test_what_a_file_says_about_itself_decides_nothing():
    fitted, later = fitted_on(World(2, 2, n_rows=500)), World(2, 2, n_rows=50_000).draw(RNG(1))
    before = check_drift(fitted, *later)
    fitted.calibration_.record.about["rows"] = 10**9
    assert check_drift(fitted, *later) == before
    assert json.loads(json.dumps(before.to_dict(), allow_nan=False))["verdict"] == before.verdict


def test_events_that_stopped_coming_are_drift_not_a_lack_of_rows():
    world = World(2, 2, n_rows=5000, rare=True)
    scores, y = world.draw(RNG(1))
    assert check_drift(fitted_on(world), scores, 0 * y).verdict == "drifted"
    assert check_drift(fitted_on(world), scores[:50], y[:50]).verdict == "too few rows"


def test_repeated_rows_count_once_as_a_group():
    fitted = fitted_on(World(2, 2, n_rows=20_000))
    scores, y = World(2, 2, n_rows=200).draw(RNG(1))
    copies = np.repeat(np.arange(200), 50)
    assert check_drift(fitted, scores[copies], y[copies]).verdict == "check the input"
    assert check_drift(fitted, scores[copies], y[copies], doubts=()).verdict == "drifted"
    assert check_drift(fitted, scores[copies], y[copies], groups=copies).verdict == "no sign of drift"

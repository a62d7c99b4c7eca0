"""No text, JSON or plot tells of one row."""

import json

import numpy as np
import pytest
from matplotlib.figure import Figure

from smartcal import make_calibrator
from smartcal.report import (
    assess,
    check_drift,
    estimate_gain,
    format_gain,
    plot_calibration_curve,
    plot_calibration_map,
    plot_decision_curve,
    plot_reliability,
    write_report,
)


def rows(n_classes, seed=0, n=150):
    rng = np.random.default_rng(seed)
    scores = rng.dirichlet(np.full(n_classes, 3), n)
    scores[0] = np.r_[np.full(n_classes - 1, 0.013 / (n_classes - 1)), 0.987]  # far from all others
    return scores, (scores.cumsum(axis=1) > rng.random((n, 1))).argmax(axis=1)


def numbers(value):
    if isinstance(value, dict | list):
        return [x for item in (value.values() if isinstance(value, dict) else value) for x in numbers(item)]
    return [value] if isinstance(value, float) else []


def test_small_levels_are_not_named(tmp_path):
    (scores, y), model = rows(2), make_calibrator("platt")
    # The third has 20 rows, but of two patients.
    employer = np.array(["big"] * 100 + ["twins"] * 20 + [f"solo{k}" for k in range(30)])
    given = {
        "segments": employer,
        "groups": np.where(employer == "twins", 100 + np.arange(150) % 2, np.arange(150)),
    }
    check, gain = assess(scores, y, **given), estimate_gain(model, scores, y, **given)
    drift = check_drift(model.fit(*rows(2, seed=1)), scores, y, **given)
    write_report(tmp_path / "report.html", model, gain)
    texts = [
        str(check),
        format_gain(gain),
        format_gain(drift.gain),
        (tmp_path / "report.html").read_text("utf-8"),
    ]
    for text in (*texts, *(json.dumps(each.to_dict()) for each in (check, gain, drift.gain))):
        assert "big" in text and "solo1" not in text and "twins" not in text


@pytest.mark.parametrize("n_classes", [2, 3])
def test_no_number_or_point_is_one_rows_score(n_classes):
    (scores, y), fitted = rows(n_classes), make_calibrator("identity").fit(*rows(n_classes, seed=1))
    check, drift = assess(scores, y), check_drift(fitted, scores, y, time=np.arange(150) > 0)
    axes = Figure().subplots(1, 4)
    plot_calibration_curve(check, ax=axes[0])
    plot_reliability(y, scores, ax=axes[1])
    plot_calibration_map(fitted, scores, ax=axes[2])
    shown = [x for ax in axes for line in ax.lines for x in line.get_xdata()]
    shown += numbers([check.to_dict(), drift.to_dict(), drift.gain.to_dict()])
    assert np.abs(scores.reshape(-1, 1) - shown).min() > 1e-10
    assert drift.periods["rows"][0] == 1 and np.isnan(drift.periods["observed"][0])
    # A step of the decision curve would tell the label of a row that is alone between two thresholds.
    forecasts = scores[:, 1] if n_classes == 2 else scores.max(axis=1)
    drawn = plot_decision_curve(check, ax=axes[3]).lines[-1].get_xdata()
    assert drawn.tolist() == check.to_dict()["decision_curve"]["threshold"]
    between = np.bincount(np.searchsorted(drawn, forecasts, side="right"))
    assert between[between > 0].min() >= 10

"""A fitted estimator prints, and shows in a notebook, what its calibration is."""

import html

import numpy as np
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import smartcal
from smartcal import SmartCal
from smartcal.decisions import DecisionRule

HOSTILE = "<script>x</script>"
RNG = np.random.default_rng(0)
SCORES = RNG.random(600)
NORTH = RNG.random(600) < 0.5
HAPPENED = RNG.random(600) < np.where(NORTH, SCORES**0.3, SCORES**3)
Y = np.where(HAPPENED, HOSTILE, "0k")
NAMED = {"positive": HOSTILE, "base_rate": 0.2}

FITS = {
    "segments": lambda: SmartCal(**NAMED).fit(SCORES, Y, segments={HOSTILE: NORTH}),
    "classic": lambda: SmartCal(calibrators="platt", **NAMED).fit(SCORES, Y),
    "single": lambda: smartcal.make_calibrator("beta", positive=HOSTILE).fit(SCORES, Y),
    "rule": lambda: DecisionRule(min_recall=0.8, positive=HOSTILE).fit(SCORES, Y),
    "sets": lambda: smartcal.ConformalClassifier(positive=HOSTILE).fit(SCORES, Y),
    "labels": lambda: smartcal.MultiLabelSmartCal(labels=[HOSTILE, "b"]).fit(
        np.column_stack([SCORES, SCORES**2]), np.column_stack([HAPPENED, HAPPENED & NORTH])
    ),
    "stack": lambda: smartcal.StackedSmartCal().fit({HOSTILE: SCORES, "b": SCORES**2}, HAPPENED),
}


@pytest.mark.parametrize("name", FITS)
def test_text_and_html_agree_and_names_stay_text(name, tmp_path):
    fitted = FITS[name]()
    page, text = fitted._repr_html_(), str(fitted)
    assert HOSTILE in text and "<script" not in page
    assert "600 rows" in text and html.escape(text.split("\n")[0]) in page
    assert fitted._repr_mimebundle_()["text/html"] == page == fitted.calibration_._repr_html_()
    fitted.save(tmp_path / "c.json")
    assert str(smartcal.load(tmp_path / "c.json")) == text


def test_a_rule_shows_its_promise():
    rule = FITS["rule"]()
    assert rule.explanation_ in str(rule)


def test_an_estimate_of_the_base_rate_shows_both_readings():
    found = FITS["single"]().estimate_base_rate(SCORES, return_interval=True, confidence=0.9)
    assert "90% interval" in str(found) and "still holds" in str(found)
    assert html.escape(HOSTILE) in found._repr_html_() and "<script" not in found._repr_html_()


def test_scikit_learns_own_display_stays():
    assert str(SmartCal(budget=2)) == "SmartCal(budget=2)"
    assert "sk-top-container" in SmartCal()._repr_html_()
    classifier = smartcal.SmartCalClassifier(LogisticRegression(), cv=2).fit(SCORES[:, None], HAPPENED)
    assert str(classifier).startswith("A calibrator of") and repr(classifier).startswith(
        "SmartCalClassifier("
    )
    assert "sk-top-container" in make_pipeline(classifier)._repr_html_()
    with sklearn.config_context(display="text"):
        assert list(classifier._repr_mimebundle_()) == ["text/plain"]

"""Drift without labels, with some, and period by period."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from scipy.special import softmax
from sklearn import metrics as reference

import smartcal
from smartcal import InputError, make_calibrator
from smartcal.report import check_drift, plot_trend


@dataclass(frozen=True)
class Year:
    """A model that is overconfident by half."""

    n_classes: int = 2
    #: Added to the logit of the last class; -4 makes about 4% of events.
    bias: float = 0.0

    def draw(self, rng, n_rows, move=0.0, odds=1.0):
        """Scores and labels. ``move`` shifts scores and truth alike; ``odds`` only the truth."""
        last = np.eye(self.n_classes)[-1]
        logits = rng.normal(size=(2, n_rows, self.n_classes)).sum(axis=0) * 0.75 + last * (self.bias + move)
        y = (logits + last * np.log(odds) + rng.gumbel(size=logits.shape)).argmax(axis=1)
        return softmax(1.5 * logits, axis=1), y


YEAR = Year()
NAMES = np.array(["no", "yes"], dtype=object)


def draw(n_rows=3000, seed=1, year=YEAR, **change):
    return year.draw(np.random.default_rng(seed), n_rows, **change)


@pytest.fixture(scope="module")
def fitted():
    return make_calibrator("platt").fit(*draw(4000, seed=0))


def test_without_labels_it_says_what_to_expect_and_that_only_labels_can_confirm_it(fitted):
    scores, y = draw(20_000)
    drift = check_drift(fitted, scores, None)
    assert (drift.verdict, drift.alarm, drift.gain) == ("no sign of drift", False, None)
    assert "Only labels can confirm" in str(drift)
    proba = fitted.predict_proba(scores)
    assert drift.scores.expected_log_loss == pytest.approx(reference.log_loss(y, proba), rel=0.03)
    assert drift.scores.expected_accuracy == pytest.approx(np.mean(proba.argmax(axis=1) == y), abs=0.015)
    assert drift.scores.base_rate.low[1] < y.mean() < drift.scores.base_rate.high[1]


def test_a_base_rate_never_stands_alone_or_against_the_scores(fitted):
    scores = draw(20_000)[0]
    for given, estimated in ((scores, True), (np.clip(scores[:, 1], 0.3, 0.6), False)):
        drift = check_drift(fitted, given, None)
        assert drift.scores.mean_probability == pytest.approx(fitted.predict_proba(given).mean(axis=0))
        assert "Mean calibrated probability of 1" in str(drift)
        assert (
            ("Estimated share" in str(drift))
            == (drift.to_dict()["scores"]["base_rate"] is not None)
            == estimated
        )


def test_psi_and_its_test_agree_with_their_definitions(fitted):
    old, new = draw(4000, seed=0)[0][:, 1], draw(move=0.1)[0]
    shift = check_drift(fitted, new, None).scores
    counts = np.array([np.histogram(p, [*shift.bins["low"], 1])[0] for p in (old, new[:, 1])])
    before, now = counts / counts.sum(axis=1, keepdims=True)
    assert shift.psi == pytest.approx(np.sum((now - before) * np.log(now / before)), rel=0.02)
    tests = [stats.chi2_contingency(counts, lambda_=kind) for kind in ("pearson", "log-likelihood")]
    assert shift.p_value == pytest.approx(max(test.pvalue for test in tests), rel=1e-3)


@pytest.mark.parametrize(("move", "word"), [(0.6, "higher"), (-0.6, "lower")])
def test_moved_scores_raise_the_alarm_unless_labels_show_them_calibrated(fitted, move, word):
    scores, y = draw(move=move)
    blind, seeing = check_drift(fitted, scores, None), check_drift(fitted, scores, y)
    assert blind.verdict == "scores have moved" and blind.alarm and word in blind.findings[0]
    assert seeing.verdict == "no sign of drift" and blind.findings[0] in seeing.notes


def test_a_slight_move_is_no_alarm_however_many_rows_show_it(fitted):
    drift = check_drift(fitted, draw(100_000, move=0.15)[0], None)
    assert drift.scores.p_value < 1e-4 and not drift.alarm


def test_scores_beyond_the_fitted_range_are_counted(fitted):
    scores = draw()[0][:, 1]
    scores[:90] = 1e-9
    drift = check_drift(fitted, scores, None)
    assert drift.scores.outside_range == pytest.approx(0.03, abs=0.002) and "outside" in drift.findings[0]


def test_a_change_in_which_class_is_on_top_is_seen():
    year = Year(n_classes=4, bias=1.0)
    model = make_calibrator("temperature").fit(*draw(seed=0, year=year))
    drift = check_drift(model, draw(year=year)[0][:, ::-1], None)
    assert drift.scores.psi < 0.03 and "The top score is that of" in drift.findings[0]


@pytest.mark.parametrize("blank", [None, np.nan, "", pd.NA])
def test_rows_whose_labels_have_not_arrived_count_for_the_scores_alone(blank):
    old, (scores, y) = draw(seed=0), draw(odds=2.5)
    model, labels = make_calibrator("platt").fit(old[0], NAMES[old[1]]), NAMES[y]
    labels[1000:] = blank
    drift, known = (
        check_drift(model, scores, pd.Series(labels)),
        check_drift(model, scores[:1000], labels[:1000]),
    )
    assert drift.verdict == "drifted" and drift.findings[0] == known.findings[0]
    assert drift.scores.psi == check_drift(model, scores, None).scores.psi
    pd.testing.assert_frame_equal(drift.gain.table, known.gain.table)
    assert drift.scores.base_rate is None and "disagrees with the labels" in drift.notes[0]
    assert "1,000 of 3,000 labels" in drift.notes[-1]


def test_old_labels_say_nothing_of_newer_scores(fitted):
    (old, y), new = draw(), draw(seed=2, move=1.2)[0]
    drift = check_drift(fitted, np.vstack([old, new]), np.r_[y, np.full(len(new), np.nan)])
    assert drift.verdict == "scores have moved"


def test_a_wrong_label_is_named_by_its_own_row(fitted):
    with pytest.raises(InputError, match="row 3 "):
        check_drift(fitted, [0.1, 0.2, 0.3, 0.4], [None, None, 1, 7])


def test_the_period_in_which_it_drifted_is_named(fitted):
    (scores, y), (late, late_y) = draw(5500), draw(500, seed=2, odds=4)
    days = pd.to_datetime([f"2024-{1 + row // 500:02}-{1 + row % 28:02}" for row in range(6000)])
    scores, y = np.vstack([scores, late]), np.r_[y, late_y]
    drift = check_drift(fitted, scores[::-1], y[::-1], time=days[::-1])
    assert "did not match the labels in 2024-12" in drift.explanation and drift.findings[0].startswith(
        "2024-12: "
    )
    assert drift.periods["verdict"].tolist() == ["no sign of drift"] * 11 + ["drifted"]
    last = drift.periods.iloc[-1]
    assert last["observed"] == pytest.approx(late_y.mean()) and last["observed_low"] > last["predicted"]
    assert last["log_loss"] == pytest.approx(reference.log_loss(late_y, fitted.predict_proba(late)))
    assert json.loads(json.dumps(drift.to_dict(), allow_nan=False))["periods"][-1]["period"] == "2024-12"
    ax = plot_trend(drift, ax=Figure().subplots())
    np.testing.assert_allclose(ax.lines[1].get_ydata(), drift.periods["observed"])
    assert len(ax.patches) == 1


def test_a_calibrator_for_a_base_rate_expects_the_scores_of_that_population():
    year = Year(bias=-3.0)
    (scores, y), live = draw(60_000, 0, year), draw(20_000, 1, year)
    kept = (y == 1) | (np.arange(len(y)) % 10 == 0)
    model = make_calibrator("platt").fit(scores[kept], y[kept])
    assert check_drift(model, live[0], None).alarm and check_drift(model, *live).alarm
    model = model.with_base_rate(y.mean())
    assert not check_drift(model, live[0], None).alarm and not check_drift(model, *live).alarm


def test_a_file_of_the_first_release_says_what_it_cannot_tell():
    path = next((Path(__file__).parents[1] / "promises" / "format-1").rglob("*temperature*.json"))
    loaded = smartcal.load(path)
    drift = check_drift(loaded, np.random.default_rng(0).dirichlet(np.ones(len(loaded.classes_)), 500), None)
    assert drift.verdict == "cannot tell" and drift.scores.psi is None and "Fit it again" in str(drift)

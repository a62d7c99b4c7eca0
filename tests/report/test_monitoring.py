"""Drift without labels, with some, and period by period."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from sklearn import metrics as reference

import smartcal
from benchmarks.monitoring import Year
from smartcal import InputError, make_calibrator
from smartcal.report import check_drift, plot_trend

YEAR = Year()
NAMES = np.array(["no", "yes"], dtype=object)


def draw(n_rows=3000, seed=1, year=YEAR, **change):
    return year.draw(np.random.default_rng(seed), n_rows, **change)[:2]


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
    assert drift.scores.base_rate is None and "Go by the labels" in drift.notes[0]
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
    assert "did not come true in 2024-12" in drift.explanation and drift.findings[0].startswith("2024-12: ")
    assert drift.periods["verdict"].tolist() == ["no sign of drift"] * 11 + ["drifted"]
    last = drift.periods.iloc[-1]
    assert last["observed"] == pytest.approx(late_y.mean()) and last["observed_low"] > last["predicted"]
    assert last["log_loss"] == pytest.approx(reference.log_loss(late_y, fitted.predict_proba(late)))
    assert json.loads(json.dumps(drift.to_dict(), allow_nan=False))["periods"][-1]["period"] == "2024-12"
    ax = plot_trend(drift, ax=Figure().subplots())
    np.testing.assert_allclose(ax.lines[1].get_ydata(), drift.periods["observed"])
    assert len(ax.patches) == 1


DAYS = pd.date_range("2024-01-01", "2024-03-31").repeat(4)
MONTHS = ["2024-01", "2024-02", "2024-03"]


@pytest.mark.parametrize(
    ("time", "period", "names"),
    [
        (DAYS, "auto", MONTHS),
        (DAYS.to_numpy(), "quarter", ["2024Q1"]),
        (pd.Series(DAYS.tz_localize("Asia/Tokyo")), "month", MONTHS),
        (list(DAYS.date), "month", MONTHS),
        (DAYS.to_period("M"), "auto", MONTHS),
        (DAYS.strftime("%Y-%m-%dT%H:%M:%S+09:00").tolist(), "month", MONTHS),
        (DAYS.strftime("%Y/%m/%d"), "month", MONTHS),
        (DAYS.strftime("%Y-%m"), "auto", MONTHS),
        (DAYS.strftime("%Y%m%d").astype(int), "auto", MONTHS),
        (DAYS.strftime("%b"), "auto", ["Jan", "Feb", "Mar"]),
        ((DAYS.month + 8).astype(str), "auto", ["9", "10", "11"]),
        ("week " + (DAYS.month + 8).astype(str), "auto", ["week 9", "week 10", "week 11"]),
        (
            pd.Series(pd.Categorical.from_codes(DAYS.month - 1, list("zay"), ordered=True)),
            "auto",
            list("zay"),
        ),
    ],
)
def test_time_as_people_write_it(fitted, time, period, names):
    table = check_drift(fitted, draw(len(DAYS))[0], None, time=time, period=period).periods
    assert table["period"].tolist() == names
    assert table["rows"].tolist() == ([124, 116, 124] if len(names) == 3 else [364])


def test_numbers_that_do_not_repeat_are_cut_into_ranges(fitted):
    table = check_drift(fitted, draw(1200)[0], None, time=np.arange(1200)).periods
    assert table["rows"].tolist() == [100] * 12 and table["period"][0] == "0 to 99"


@pytest.mark.parametrize(
    ("time", "period", "message"),
    [
        (["01/02/2024"] * 500, "auto", "day or the month first"),
        (["2024-01-31"] * 499 + ["2024-02-31"], "auto", "'2024-02-31' is not one"),
        (["2024-01-31"] * 499 + [None], "auto", "missing in row 499"),
        ([1] * 500, "month", "needs dates"),
        ([1, 2], "auto", "each of 500 rows"),
        (pd.date_range("2020-01-01", periods=500), "day", "500 periods"),
    ],
)
def test_unusable_time_is_explained(fitted, time, period, message):
    with pytest.raises(InputError, match=message):
        check_drift(fitted, draw(500)[0], None, time=time, period=period)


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


@pytest.mark.slow
@pytest.mark.parametrize("year", [Year(monthly_rows=300), Year(monthly_rows=300, group_rows=10)], ids=str)
def test_a_short_run_of_the_simulation(year):
    runs = pd.DataFrame([year.alarms(seed, make_calibrator("platt")) for seed in range(8)])
    assert runs.iloc[:, :3].mean(axis=None) <= 0.1
    assert year.group_rows > 1 or runs.iloc[:, 3:].mean(axis=None) >= 0.8

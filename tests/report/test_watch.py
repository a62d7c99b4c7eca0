"""What the monitor watches, and that it may look as often as it likes."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn import metrics as reference

import smartcal
from benchmarks.monitoring import CASES, KINDS, daily_log, draw, first_alarm, seeds
from smartcal import DecisionRule, InputError, SmartCal, make_calibrator
from smartcal.report import assess, check_drift, compare, write_check_report, write_report
from smartcal.stats import Bet, Blocks, Design, Stream, bets_beyond

RNG = np.random.default_rng


@pytest.fixture(scope="module")
def fitted():
    return make_calibrator("platt").fit(*draw(RNG(0), 5000))


def stream(happened, p, time=None):
    n = len(happened)
    design, blocks = Design(share=np.ones(n) / n), Blocks.of(time, np.ones(n))
    return Stream(*Stream.event(happened, p), np.zeros(n, dtype=int), design, blocks)


def test_a_bet_is_the_likelihood_ratio():
    p, happened = RNG(0).random(200), RNG(1).random(200) < 0.9
    (win,) = stream(happened, p).wins([Bet(0.1, 1.0, 1.0)], 0.05)
    losses = [reference.log_loss(happened, expit(logit(p) + tilt), normalize=False) for tilt in (0.1, 1.0)]
    assert win.evidence == pytest.approx(losses[0] - losses[1])


def test_the_chance_of_ever_winning_is_within_the_risk_for_a_few_rows():
    p, bets = np.linspace(0.05, 0.6, 8), bets_beyond(0.0, [1])
    outcomes = (np.arange(256)[:, None] >> np.arange(8)) % 2 == 1
    chances = np.where(outcomes, p, 1 - p).prod(axis=1)
    won = [any(True for _ in stream(each, p, np.arange(8.0)).wins(bets, 0.2)) for each in outcomes]
    assert 0.001 < chances @ won <= 0.2


@pytest.mark.parametrize("case", CASES)
def test_a_case_that_is_easily_missed(case):
    assert CASES[case][1](RNG(3))


def test_the_running_sums_tell_the_day_of_the_first_real_alarm():
    rule, rows = daily_log(RNG(0), 0.4)
    day = first_alarm(rule, rows, 100)
    alarms = [check_drift(rule, **{k: v[:n] for k, v in rows.items()}).alarm for n in (day - 100, day, 9000)]
    assert alarms == [False, True, True]


@pytest.mark.slow
@pytest.mark.parametrize("kind", list(KINDS)[:-2])
def test_unchanged_rows_seldom_alarm_at_any_look(kind):
    assert sum(KINDS[kind].alarms(rng) for rng in seeds(7, 10)) <= 1


def test_a_change_after_a_long_calm_is_dated_however_time_is_cut(fitted):
    days = pd.date_range("2025-01-01", "2025-12-31").repeat(60)
    scores, y = draw(RNG(1), len(days), 0.7 * (days >= "2025-10-01"))
    for period, first in (("month", "2025-10"), ("quarter", "2025Q4"), ("day", "2025-10-0")):
        drift = check_drift(fitted, scores, y, time=days, period=period)
        assert (
            drift.cause == "change"
            and drift.findings[0].startswith(first)
            and "last" not in drift.explanation
        )


def test_rows_sorted_by_their_labels_are_no_change(fitted):
    scores, y = draw(RNG(1), 4000)
    day = np.arange(4000) // 400
    for order, time in ((np.argsort(y), None), (np.lexsort((y, day)), day)):
        assert check_drift(fitted, scores[order], y[order], time=time).verdict == "no sign of drift"


@pytest.mark.parametrize("kind", ["Log-normal weights", "One negative in five, with weight 5"])
def test_weighted_rows_still_show_a_gap(kind):
    rows = KINDS[kind].draw(RNG(1), 10_000)
    too_high = make_calibrator("platt").fit(*draw(RNG(0), 5000, 0.6))
    assert "too high" in check_drift(too_high, **rows).findings[0]


def test_few_rows_give_the_gap_that_they_leave_open(fitted):
    drift = check_drift(fitted, *draw(RNG(2), 110))
    assert (drift.verdict, drift.alarm) == ("cannot tell", False) and "95% interval" in drift.explanation


def test_labels_missing_at_random_or_only_for_low_scores_hide_no_gap(fitted):
    scores, y = draw(RNG(1), 6000, 0.7)
    for known in (RNG(2).random(6000) < 0.5, scores > 0.3):
        assert check_drift(fitted, scores, np.where(known, y, np.nan)).verdict == "drifted"


def test_reversed_scores_are_a_doubt_and_not_drift(fitted):
    scores, y = draw(RNG(1), 2000)
    assert check_drift(fitted, 1 - scores, y).verdict == "check the input"


def test_rows_sampled_as_the_fitted_ones_are_not_taken_for_a_change(fitted):
    drift = check_drift(fitted.with_base_rate(0.02), *draw(RNG(1), 2000))
    assert drift.verdict == "check the input" and "downsampled" in drift.explanation


def test_scores_that_were_rounded_at_the_fit_have_not_moved():
    (scores, y), later = draw(RNG(0), 3000), draw(RNG(1), 3000)[0]
    model = SmartCal().fit(scores.round(1), y)
    assert not check_drift(model, later, None).alarm and not check_drift(model, later.round(1), None).alarm
    assert check_drift(model, draw(RNG(1), 3000, mean=-0.3)[0].round(1), None).alarm


def test_a_rules_figures_with_labels_and_without(tmp_path):
    rule, (scores, y) = DecisionRule(costs=[[0, 1], [3, 0]]).fit(*draw(RNG(0), 20_000)), draw(RNG(1), 20_000)
    flagged, half = rule.predict(scores), np.arange(20_000) >= 10_000
    truth = {
        "share_flagged": flagged.mean(),
        "precision": reference.precision_score(y, flagged),
        "recall": reference.recall_score(y, flagged),
        "cost": np.mean(np.array([[0, 1], [3, 0]])[y, flagged]),
    }
    drift, blind = check_drift(rule, scores, y, time=half), check_drift(rule, scores, None)
    assert drift.promises.set_index("figure")["live"].to_dict() == pytest.approx(truth)
    assert blind.promises["expected"][1:].tolist() == pytest.approx(list(truth.values())[1:], abs=0.02)
    assert blind.promises["live"][1:].isna().all()
    assert blind.scores.expected_auc == pytest.approx(reference.roc_auc_score(y, scores), abs=0.01)
    assert drift.periods["auc"][1] == pytest.approx(reference.roc_auc_score(y[half], scores[half]), abs=1e-4)
    assert drift.periods["recall"][1] == pytest.approx(reference.recall_score(y[half], flagged[half]))
    json.dumps([drift.to_dict(), blind.to_dict()], allow_nan=False)
    write_report(tmp_path / "r.html", rule, None, drift=drift)
    assert "as it was when fitted" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (DecisionRule(max_error=0.1), "The rule's error among accepted rows is"),
        (DecisionRule(min_recall=0.8), "The rule's recall is"),
        (smartcal.ConformalClassifier(method="lac"), "The sets' coverage is"),
    ],
)
def test_a_broken_promise_comes_first(model, words):
    model.fit(*draw(RNG(0), 5000))
    assert not check_drift(model, *draw(RNG(1), 4000)).alarm
    assert check_drift(model, *draw(RNG(1), 4000, lambda z: -0.6 * z)).findings[0].startswith(words)


def test_the_promise_of_one_of_many_labels():
    def rows(seed, shift):
        return map(np.column_stack, zip(draw(RNG(seed), 4000), draw(RNG(seed + 1), 4000, shift), strict=True))

    rule = DecisionRule(min_precision=0.7, calibrator=smartcal.MultiLabelSmartCal(labels=["a", "b"]))
    rule.fit(*rows(0, 0.0))
    assert not check_drift(rule, *rows(2, 0.0)).alarm
    assert check_drift(rule, *rows(2, -1.2)).findings[0].startswith("The rule's precision for 'b' is")


def test_a_summary_has_no_bin_of_a_few_people():
    scores = np.r_[RNG(1).choice([0.2, 0.4, 0.5], 998), 0.97, 0.01]
    summary = make_calibrator("platt").fit(scores, RNG(2).random(1000) < scores).calibration_.summary
    assert summary.joint_shares.sum(axis=0).min() * 1000 >= 10


def test_a_check_by_period(tmp_path):
    days = pd.date_range("2025-01-01", "2025-03-31").repeat(20)
    p = RNG(0).random(len(days))
    y, march = RNG(1).random(len(days)) < p ** np.where(days.month == 3, 2, 1), days.month == 3
    found = assess(p[::-1], y[::-1], time=days[::-1], period="month")
    assert list(found.by_period) == ["2025-01", "2025-02", "2025-03"]
    assert "1 of the 3 periods: “2025-03”" in str(found) and "AUC" in str(found).splitlines()[-4]
    auc = found.by_period["2025-03"].table.loc["auc", "value"]
    assert auc == pytest.approx(reference.roc_auc_score(y[march], p[march]))
    write_check_report(tmp_path / "c.html", compare({"a": p, "b": p**2}, y, time=days.month))
    assert "By period" in (tmp_path / "c.html").read_text("utf-8")
    with pytest.raises(InputError, match="time="):
        assess(p, y, period="month")


def test_a_bad_day_in_a_good_month_is_shown_by_its_own_rows(fitted):
    days = pd.date_range("2025-01-01", "2025-02-28").repeat(200)
    scores, y = draw(RNG(1), len(days), 2.0 * (days == "2025-02-10"))
    finding = check_drift(fitted, scores, y, time=days, period="month").findings[0]
    assert finding.startswith("2025-02: ") and "of 200," in finding and "only part of that time" in finding


def test_segments_that_are_clearly_off_never_pass_for_well(fitted):
    verdicts = set()
    for seed in range(12):
        region = RNG([seed, 1]).integers(2, size=4000)
        rows = draw(RNG([seed, 2]), 4000, np.where(region, 0.45, -0.45))
        drift = check_drift(fitted, *rows, segments=np.array(["north", "south"])[region])
        verdicts.add(drift.verdict)
        assert drift.alarm or "north" in drift.explanation or "south" in drift.explanation
    assert verdicts == {"drifted", "cannot tell"}


def test_a_segment_that_was_never_corrected_is_not_blamed_on_a_change():
    def rows(seed):
        rng = RNG(seed)
        raw, region = rng.normal(-1, 1.5, 6000), rng.choice(["north", "south", "west"], 6000)
        return expit(raw), rng.logistic(size=6000) < raw + 1.2 * (region == "west"), region

    (*old, old_region), (*new, region) = rows(0), rows(1)
    drift = check_drift(make_calibrator("platt").fit(*old), *new, segments=region)
    assert (drift.verdict, drift.cause) == ("drifted", None) and "these segments" in drift.explanation
    assert not check_drift(SmartCal().fit(*old, segments=old_region), *new, segments=region).alarm


def test_the_advice_after_a_small_fit_ends_the_alarm():
    (few, many, later) = draw(RNG(0), 150), draw(RNG(1), 20_000), draw(RNG(2), 20_000)
    drift = check_drift(make_calibrator("platt").fit(*few), *many)
    assert drift.cause == "small fit" and "the earlier ones and these together" in drift.explanation
    refitted = make_calibrator("platt").fit(*map(np.concatenate, zip(few, many, strict=True)))
    assert check_drift(refitted, *later).verdict == "no sign of drift"

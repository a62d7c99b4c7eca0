"""Fits for what comes next, against known truths."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

import smartcal
from smartcal import (
    ConformalClassifier,
    DecisionRule,
    MultiLabelSmartCal,
    SmartCal,
    SmartCalClassifier,
    make_calibrator,
)
from smartcal.errors import InputError
from smartcal.inputs import later_folds, read_sample
from smartcal.report import estimate_gain, measure_gain

N = 6000
MONTH = np.random.default_rng(0).permutation(N) // 500
STEP = 1.5 * (MONTH >= 9)


def rows(shift, seed=1, n=N, mean=-1.0):
    """Scores, labels whose log-odds are higher by ``shift``, and the true probabilities."""
    rng = np.random.default_rng(seed)
    logit = rng.normal(mean, 1.5, n)
    return expit(logit), rng.logistic(size=n) < logit + shift, expit(logit + shift)


def error(calibrator, shift, **more):
    scores, _, truth = rows(shift, seed=2)
    return np.abs(calibrator.predict_proba(scores, **more)[:, 1] - truth).mean()


ESTIMATORS = {
    "default": SmartCal(budget=3),
    "single": make_calibrator("platt"),
    "costs": DecisionRule(costs=[[0, 1], [5, 0]], calibrator="beta"),
    "sets": ConformalClassifier(calibrator="beta"),
}


@pytest.mark.parametrize("estimator", ESTIMATORS.values(), ids=ESTIMATORS)
def test_a_step_is_followed_and_steady_rows_are_all_kept(estimator):
    scores, y, _ = rows(STEP)
    assert error(estimator.fit(scores, y), 1.5) > 0.15
    assert error(estimator.fit(scores, y, time=MONTH), 1.5) < 0.05
    scores, y, _ = rows(0.5)
    plain = estimator.fit(scores, y).predict_proba(scores)
    assert (estimator.fit(scores, y, time=MONTH).predict_proba(scores) == plain).all()
    assert estimator.calibration_.record.about["half_life"] is None


def test_the_file_describes_the_recent_rows_and_recognises_all(tmp_path):
    scores, y, _ = rows(STEP)
    SmartCal(budget=2).fit(scores, y, time=MONTH).save(tmp_path / "c.json")
    loaded = smartcal.load(tmp_path / "c.json")
    assert loaded.fitted_base_rate_[1] == pytest.approx(y[MONTH >= 9].mean(), abs=0.03)
    assert loaded.calibration_.summary.class_shares[1] == pytest.approx(y[MONTH >= 9].mean(), abs=0.03)
    with pytest.raises(InputError, match="fitted on"):
        measure_gain(loaded, scores, y)


def test_segments_that_move_apart_are_followed():
    side = np.random.default_rng(3).choice([-1, 1], N)
    scores, y, _ = rows(side * STEP)
    fitted = SmartCal(budget=2).fit(scores, y, segments=side, time=MONTH)
    assert error(fitted, -1.5, segments=np.full(N, -1)) < 0.04


def test_an_update_and_a_base_rate_follow_time():
    earlier = SmartCal(budget=2).fit(*rows(0, seed=4)[:2])
    scores, y, truth = rows(STEP)
    assert error(SmartCal(budget=2, start_from=earlier).fit(scores, y, time=MONTH), 1.5) < 0.04
    kept = ~y | (np.arange(N) % 2 == 0)
    stated = SmartCal(budget=2, base_rate=truth[MONTH >= 9].mean())
    assert error(stated.fit(scores[kept], y[kept], time=MONTH[kept]), 1.5) < 0.04


def test_many_labels_follow_time():
    scores, Y, truth = map(np.column_stack, zip(*(rows(STEP, seed) for seed in range(3)), strict=True))
    found = MultiLabelSmartCal().fit(scores, Y, time=MONTH).predict_proba(scores)
    assert np.abs(found - truth)[MONTH >= 9].mean() < 0.04
    assert (
        estimate_gain(MultiLabelSmartCal(), scores, Y, time=MONTH, folds=2).table.loc["log_loss", "after"] > 0
    )


def test_counts_of_events_by_month_follow_time():
    scores, y, _ = rows(STEP)
    table = (
        pd.DataFrame({"s": scores.round(1).clip(0.03, 0.97), "y": y, "t": MONTH}).value_counts().reset_index()
    )
    fitted = SmartCal(budget=2).fit(table["s"], table["y"], counts=table["count"], time=table["t"])
    assert error(fitted, 1.5) < 0.05


@pytest.mark.parametrize("frozen", [False, True])
def test_guarantees_follow_scores_that_move_and_stay_calibrated(frozen):
    scores, y, _ = rows(0, mean=np.where(MONTH >= 8, -1.0, 2.0))
    given = FrozenEstimator(make_calibrator("beta").fit(*rows(0, seed=5)[:2])) if frozen else "beta"
    later, later_y, _ = rows(0, seed=2, n=20_000)
    rule, sets = (
        DecisionRule(min_recall=0.9, calibrator=given),
        ConformalClassifier(calibrator=given, per_class=True, method="lac"),
    )

    def recall(**more):
        covered = sets.fit(scores, y, **more).predict_sets(later)[later_y, 1]
        return rule.fit(scores, y, **more).predict(later)[later_y].mean(), covered.mean()

    assert max(recall()) < 0.8
    assert min(recall(time=MONTH)) > 0.85


def test_sets_stop_where_too_few_groups_are_recent():
    scores, y, _ = rows(3.0 * (MONTH >= 10))
    groups = 2 * MONTH + np.arange(N) % 2
    sets = ConformalClassifier(calibrator="beta", alpha=0.1).fit(scores, y, groups=groups)
    with pytest.raises(InputError, match="too few groups are recent"):
        sets.fit(scores, y, groups=groups, time=MONTH)


def test_a_rule_on_a_frozen_fit_in_time_needs_no_time_itself():
    frozen = FrozenEstimator(make_calibrator("beta").fit(*rows(STEP)[:2], time=MONTH))
    scores, y, _ = rows(1.5, seed=2)
    rule = DecisionRule(min_recall=0.9, calibrator=frozen).fit(scores, y)
    assert estimate_gain(rule, scores, y, folds=2).verdict == "helps"


def test_a_classifier_is_scored_and_calibrated_on_later_rows():
    scores, y, truth = rows(STEP)
    X = np.log(scores / (1 - scores))[:, None]
    fitted = SmartCalClassifier(FrozenEstimator(LogisticRegression().fit(X, y)), budget=2).fit(
        X, y, time=MONTH
    )
    assert np.abs(fitted.predict_proba(X)[:, 1] - truth)[MONTH >= 9].mean() < 0.04
    trained = SmartCalClassifier(budget=2, cv=3).fit(X, y, time=MONTH)
    assert np.abs(trained.predict_proba(X)[:, 1] - truth)[MONTH >= 9].mean() < 0.1
    assert "later rows" in estimate_gain(trained, X, y, time=MONTH, folds=2).explanation


@pytest.mark.parametrize("time", [MONTH, np.arange(N), MONTH > 0, MONTH > 10])
def test_later_folds_come_strictly_after_the_rows_before_them(time):
    sample, _ = read_sample(*rows(0)[:2], time=1.0 * time)
    folds = later_folds(sample, 5, 0.6)
    assert folds.max() >= 0
    for fold in range(folds.max() + 1):
        assert sample.time[folds < fold].max() < sample.time[folds == fold].min()


def test_offsets_that_come_back_do_not_help():
    scores, y, _ = rows(np.array([0.9, 1.2, 0.8, 1.0, 0.9, -0.4, 0.9, -0.6, 0.4, -0.5, 0.6, -0.5])[MONTH])
    platt = make_calibrator("platt")
    assert estimate_gain(platt, scores, y).verdict == "helps"
    assert estimate_gain(platt, scores, y, time=MONTH).verdict == "no clear gain"
    assert estimate_gain(platt, *rows(1.0)[:2], time=MONTH).verdict == "helps"
    with pytest.raises(InputError, match="fitted with time="):
        estimate_gain(platt.fit(scores, y, time=MONTH), scores, y)


def test_one_moment_is_no_time():
    with pytest.raises(InputError, match="none is later"):
        SmartCal().fit([0.2, 0.7], [0, 1], time=["2025-01-31"] * 2)


def test_the_command_fits_by_dates_as_written(tmp_path, command):
    scores, y, _ = rows(STEP)
    days = (pd.Timestamp("2024-03-01") + pd.to_timedelta(30 * MONTH, "D")).strftime("%d-%b-%y")
    pd.DataFrame({"label": 1 * y, "score": scores, "day": days}).to_csv(tmp_path / "rows.csv", index=False)
    result = command(
        "fit", tmp_path / "rows.csv", "--time", "day", "--budget", 2, "--out", tmp_path / "c.json"
    )
    printed = " ".join(result.out.split())
    assert "later rows than each fit saw" in printed
    assert "weight halves" in printed
    assert error(smartcal.load(tmp_path / "c.json"), 1.5) < 0.05

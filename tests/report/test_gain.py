"""The estimate of the gain: its values against references, its honesty, and its verdicts."""

import json
from functools import partial

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logit
from sklearn import metrics as reference
from sklearn.datasets import make_classification
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import GaussianNB

import smartcal
from benchmarks.gain import World, simulate
from smartcal import InputError, SmartCal, make_calibrator
from smartcal.conformal import ConformalClassifier
from smartcal.report import (
    Gain,
    assess,
    check_drift,
    estimate_gain,
    format_gain,
    measure_gain,
    plot_calibration_map,
)


def draw(n_classes=2, temperature=2, n_rows=1000, seed=0, **more):
    return World(n_classes, temperature, n_rows, **more).draw(np.random.default_rng(seed))


@pytest.mark.parametrize("n_classes", [2, 4])
def test_values_agree_with_references(n_classes):
    fitted = make_calibrator("isotonic").fit(*draw(n_classes, seed=1))
    scores, y = draw(n_classes)
    weight = np.random.default_rng(0).integers(0, 4, len(y))
    table = measure_gain(fitted, scores, y, sample_weight=weight, doubts=()).table
    for column, proba in (("before", scores), ("after", fitted.predict_proba(scores))):
        shown = [1] if n_classes == 2 else range(n_classes)
        expected = {
            "log_loss": reference.log_loss(y, proba, sample_weight=weight),
            "brier": reference.brier_score_loss(y, proba, sample_weight=weight, scale_by_half=n_classes == 2),
            "ece": smartcal.metrics.ece(y, proba, weight),
            "accuracy": reference.accuracy_score(y, proba.argmax(axis=1), sample_weight=weight),
            "auc": np.mean(
                [reference.roc_auc_score(y == k, proba[:, k], sample_weight=weight) for k in shown]
            ),
        }
        if n_classes > 2:
            expected["confidence_ece"] = smartcal.metrics.confidence_ece(y, proba, weight)
        assert table[column].to_dict() == pytest.approx(expected)


def test_intervals_agree_with_a_plain_bootstrap():
    fitted = make_calibrator("temperature").fit(*draw(seed=1))
    scores, y = draw(n_rows=3000)
    table = measure_gain(fitted, scores, y).table
    rng = np.random.default_rng(0)
    resamples = rng.integers(len(y), size=(300, len(y)))
    change = np.log(scores / fitted.predict_proba(scores))[np.arange(len(y)), y]
    auc = [stats.mannwhitneyu(*(scores[r, 1][y[r] == k] for k in (1, 0))).statistic for r in resamples]
    pairs = y[resamples].sum(axis=1) * (1 - y[resamples]).sum(axis=1)
    for metric, column, values in (
        ("log_loss", "change", change[resamples].mean(axis=1)),
        ("auc", "before", auc / pairs),
    ):
        width = table.loc[metric, f"{column}_high"] - table.loc[metric, f"{column}_low"]
        assert width == pytest.approx(2 * 1.96 * np.std(values), rel=0.15)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_floor_is_the_ece_of_calibrated_scores(n_classes):
    samples = [draw(n_classes, temperature=1, seed=seed) for seed in range(40)]
    table = measure_gain(make_calibrator("identity").fit(*samples[0]), *samples[1]).table
    for name in table["if_calibrated"].dropna().index:
        typical = np.mean([getattr(smartcal.metrics, name)(y, scores) for scores, y in samples])
        assert table.loc[name, "if_calibrated"] == pytest.approx(typical, rel=0.12)


def test_no_row_or_group_is_judged_by_a_fit_that_saw_it():
    rng = np.random.default_rng(0)
    scores, y = rng.random(300), rng.integers(2, size=300)
    # With a bin for nearly every row, it is perfect on rows that it has seen and useless on others.
    memoriser, chance = make_calibrator("empirical_binning", bins=1000), np.log(2)
    assert estimate_gain(memoriser, scores, y).table.loc["log_loss", "after"] > chance
    copies = np.tile(np.arange(300), 8)  # enough for one case to fill a bin, which holds five rows or more
    leaked = estimate_gain(memoriser, scores[copies], y[copies])
    assert leaked.table.loc["log_loss", "after"] < 0.5 * chance and leaked.verdict == "check the input"
    grouped = estimate_gain(memoriser, scores[copies], y[copies], groups=copies)
    assert grouped.table.loc["log_loss", "after"] > chance


def test_copies_of_a_row_in_one_group_do_not_narrow_the_interval():
    fitted = make_calibrator("temperature").fit(*draw(seed=1))
    scores, y = draw(n_rows=300)
    copies = np.repeat(np.arange(300), 9)
    once, grouped = (
        measure_gain(fitted, scores, y),
        measure_gain(fitted, scores[copies], y[copies], groups=copies),
    )
    ends = "log_loss", ["change_low", "change_high"]
    np.testing.assert_allclose(grouped.table.loc[ends], once.table.loc[ends])


def test_a_map_that_keeps_the_order_changes_no_auc_across_folds():
    table = estimate_gain(make_calibrator("platt"), *draw()).table
    assert table.loc["auc", ["change_low", "change_high"]].tolist() == pytest.approx([0, 0], abs=1e-12)


def test_logits_names_and_a_class_with_one_row():
    scores, y = draw(3)
    y = np.where(y == 2, 0, y)
    y[0] = 2
    names = np.array(["c", "a", "b"])
    plain = estimate_gain(make_calibrator("temperature"), scores, y)
    model = make_calibrator("temperature", input_kind="logits", classes=names)
    np.testing.assert_allclose(
        estimate_gain(model, np.log(scores) + 3, names[y]).table, plain.table, atol=1e-6
    )
    assert not hasattr(model, "map_")


def test_verdicts():
    helped = estimate_gain(SmartCal(budget=5), *draw())
    assert helped.verdict == "helps" and "lowers the log loss" in format_gain(helped)
    assert helped.recommended == "calibrated" == helped.to_dict()["recommended"]
    alone = estimate_gain(make_calibrator("identity"), *draw(temperature=1))
    assert (alone.verdict, alone.recommended) == ("no clear gain", "raw") and "keep using" in str(alone)
    stale = make_calibrator("temperature").fit(*draw(temperature=8))
    for temperature in (1, 1.5):
        harmed = measure_gain(stale, *draw(temperature=temperature))
        assert (harmed.verdict, harmed.recommended) == ("no clear gain", "raw")
        assert "clearly raises" in str(harmed) and ("fitting another" in str(harmed)) == (temperature > 1)


def test_an_unproven_gain_is_still_recommended_and_never_contradicts_the_check():
    seen = set()
    for seed in range(16):
        scores, y = draw(temperature=1 + seed % 4 * 0.2, n_rows=400, seed=seed)
        gain, check = estimate_gain(make_calibrator("platt"), scores, y), assess(scores, y)
        faulty = check.verdict == "miscalibrated"
        seen.add((faulty, gain.verdict, gain.recommended))
        assert gain.verdict == "helps" or ("finds real miscalibration" in str(gain)) == faulty
        assert gain.table.loc["log_loss", "change"] >= 0 or gain.recommended == "calibrated"
    assert {(True, "no clear gain", "calibrated"), (True, "helps", "calibrated")} <= seen
    assert not seen & {(True, "no clear gain", "raw"), (False, "helps", "calibrated")}


@pytest.mark.parametrize(("n_classes", "positive"), [(2, None), (2, 0), (4, None), (4, 2)])
def test_a_figure_is_the_same_in_a_check_and_a_gain(n_classes, positive):
    scores, y = draw(n_classes)
    groups, names = np.arange(len(y)) // 3, ["log_loss", "brier", "auc"]
    gain = estimate_gain(make_calibrator("vector_scaling", positive=positive), scores, y, groups=groups)
    check = assess(scores, y, groups=groups, positive=positive).table.loc[names]
    np.testing.assert_allclose(gain.table.loc[names, ["before", "before_low", "before_high"]], check)


def printed(found):
    return format_gain(found) if isinstance(found, Gain) else str(found)


def test_counts_are_repeated_rows_and_weights_are_relative():
    (scores, y), model = draw(n_rows=300), make_calibrator("platt")
    fitted, counts = make_calibrator("platt").fit(*draw(seed=1)), np.arange(300) % 4
    site, repeated = np.resize(["a", "b", "c"], 300), np.repeat(np.arange(300), counts)
    for find in (partial(estimate_gain, model), partial(measure_gain, fitted), partial(check_drift, fitted)):
        counted = find(scores, y, counts=counts, segments=site, doubts=())
        assert printed(counted) == printed(
            find(scores[repeated], y[repeated], segments=site[repeated], doubts=())
        )
        light, heavy = (find(scores, y, sample_weight=counts * factor, doubts=()) for factor in (0.37, 1e5))
        assert printed(light) == printed(heavy)


@pytest.mark.parametrize(
    ("shape", "more", "reason"),
    [
        ({"n_rows": 20}, {}, "at least 100 rows; these data have 20"),
        ({"n_rows": 150, "rare": True}, {}, "10 rows outside the commonest class"),
        ({}, {"sample_weight": 0.9 ** np.arange(1000)}, "unequal weights"),
    ],
)
def test_too_few_rows(shape, more, reason):
    gain = estimate_gain(make_calibrator("temperature"), *draw(**shape), **more)
    assert gain.verdict == "too few rows" and reason in gain.explanation


def test_few_groups_are_not_called_few_rows():
    gain = estimate_gain(make_calibrator("temperature"), *draw(n_rows=3000), groups=np.arange(3000) % 6)
    assert gain.verdict == "too few groups" and "10 groups; these data have 6" in gain.explanation


@pytest.mark.parametrize("n_classes", [2, 4])
def test_accuracy_is_certain_not_to_change_only_where_the_map_keeps_the_top_class(n_classes):
    ends = "accuracy", ["change_low", "change_high"]
    for name in ("identity", "temperature"):
        gain = estimate_gain(make_calibrator(name), *draw(n_classes))
        assert gain.table.loc[ends].tolist() == [0, 0] and gain.top_class_changed == 0
    assert np.ptp(estimate_gain(make_calibrator("vector_scaling"), *draw(n_classes)).table.loc[ends]) > 0


def test_swapped_columns_are_no_gain_until_the_classes_are_stated():
    scores, y = draw()
    gain = estimate_gain(make_calibrator("vector_scaling"), scores[:, ::-1], y)
    assert gain.verdict == "check the input" and "probably belong to 0" in format_gain(gain)
    assert gain.to_dict()["doubts"][0]["kind"] == "reversed"
    stated = estimate_gain(make_calibrator("vector_scaling", classes=[0, 1]), scores[:, ::-1], y)
    assert stated.verdict != "check the input" and "probably belong to 0" in stated.notes[0]
    assert estimate_gain(make_calibrator("platt"), scores, y, doubts=gain.doubts).verdict == gain.verdict


def test_changed_top_classes_and_breaks_in_the_order_are_given():
    scores = np.random.default_rng(0).random(6000)
    y = np.random.default_rng(1).random(6000) < np.where(abs(scores - 0.7) < 0.1, 0.2, scores)
    fitted = make_calibrator("empirical_binning", bins=5).fit(scores[:3000], y[:3000])
    gain = measure_gain(fitted, scores[3000:], y[3000:])
    changed = (fitted.predict_proba(scores[3000:])[:, 1] > 0.5) != (scores[3000:] > 0.5)
    assert gain.top_class_changed == pytest.approx(changed.mean()) and changed.any()
    assert gain.order_breaks[0] == pytest.approx((0.6, 0.6), abs=0.01)
    assert "reorders rows" in format_gain(gain)
    assert json.loads(json.dumps(gain.to_dict(), allow_nan=False))["order_breaks"]


def test_rows_that_were_fitted_on_are_refused():
    scores = np.random.default_rng(0).random(8000)
    y = np.random.default_rng(1).random(8000) < scores
    fitted = make_calibrator("isotonic").fit(scores[:4000], y[:4000])
    assert measure_gain(fitted, scores[4000:], y[4000:]).notes == ()
    for find in (measure_gain, check_drift):
        with pytest.raises(InputError, match="very scores that the calibrator was fitted on"):
            find(fitted, scores[3999::-1], y[3999::-1])
    assert not check_drift(fitted, scores[:4000], None).alarm


def test_a_time_limit_samples_rows_but_keeps_a_rare_class():
    rng = np.random.default_rng(0)
    truth = expit(rng.normal(size=300_000) * 1.5 - 9)
    y, scores = rng.random(len(truth)) < truth, expit(logit(truth) - 4)
    gain = estimate_gain(make_calibrator("platt"), scores, y, groups=np.arange(len(y)), time_limit=0.2)
    assert "of 300,000 rows" in gain.notes[0]
    assert gain.verdict == "helps"
    assert gain.table.loc["log_loss", "before"] == pytest.approx(reference.log_loss(y, scores), rel=0.1)


def test_the_calibrators_own_limit_is_for_all_the_folds():
    gain = estimate_gain(SmartCal(time_limit=0), *draw())
    assert "left room for 2 of 5 folds" in gain.notes[-1] and gain.verdict == "helps"


@pytest.mark.slow
def test_the_scikit_learn_wrapper_is_given_features(tmp_path):
    X, y = make_classification(1500, 20, n_informative=4, n_redundant=14, random_state=0)
    wrapper = smartcal.SmartCalClassifier(GaussianNB(), cv=3, budget=2)
    estimated = estimate_gain(wrapper, X[:700], y[:700], folds=3)
    with pytest.raises(InputError, match="not fitted"):
        measure_gain(wrapper, X, y)
    measured = measure_gain(wrapper.fit(X[:700], y[:700]), X[700:], y[700:])
    for column, model in (("before", wrapper.estimator_), ("after", wrapper)):
        loss = reference.log_loss(y[700:], model.predict_proba(X[700:]))
        assert measured.table.loc["log_loss", column] == pytest.approx(loss)
        assert estimated.table.loc["log_loss", column] == pytest.approx(loss, rel=0.25)
    assert estimated.verdict == measured.verdict == "helps"
    y[0] = 2
    assert "too small to hold out" in estimate_gain(wrapper, X[:300], y[:300], folds=2).notes[0]


def test_one_class_and_certain_scores():
    gain = estimate_gain(make_calibrator("platt"), np.zeros(200), np.zeros(200, dtype=int))
    assert gain.verdict == "too few rows" and "auc" not in gain.table.index
    assert np.isfinite(gain.table.drop(columns="if_calibrated")).all(axis=None)


def test_sets_are_judged_on_held_out_rows():
    gain = estimate_gain(ConformalClassifier(alpha=0.1), *draw(10, n_rows=2000))
    assert gain.coverage == pytest.approx(0.9, abs=0.03) and 1 < gain.set_size < 10


def test_folds_with_too_few_groups_for_sets_still_judge_the_map():
    (scores, y), groups = draw(), np.arange(1000) % 20
    model = ConformalClassifier(calibrator=make_calibrator("platt")).fit(scores, y, groups=groups)
    gain = estimate_gain(model, scores, y, groups=groups)
    assert gain.verdict == "helps" and gain.coverage is None and "too small to fit sets" in gain.notes[0]


def test_a_frozen_calibrator_says_how_the_scores_are_read():
    (first, first_y), (scores, y) = draw(3), draw(3, seed=1)
    frozen = make_calibrator("temperature", input_kind="logits", classes=[2, 1, 0])
    frozen.fit(np.log(first[:, ::-1]), first_y)
    gain = estimate_gain(ConformalClassifier(calibrator=FrozenEstimator(frozen)), np.log(scores[:, ::-1]), y)
    assert gain.table.loc["log_loss", "before"] == pytest.approx(reference.log_loss(y, scores))


def test_changes_that_no_percentage_describes_are_given_as_amounts():
    scores, y = draw(n_rows=300)
    for certain, words in ((scores.argmax(axis=1), "lowers"), (y, "raises")):
        gain = estimate_gain(make_calibrator("platt"), certain, y)
        amount = f"by {abs(gain.table.loc['log_loss', 'change']):.3g} (95%"
        assert words in gain.explanation and amount in gain.explanation


def test_misuse_is_named(tmp_path):
    scores, y = draw()
    with pytest.raises(InputError, match="not fitted"):
        measure_gain(SmartCal(), scores, y)
    with pytest.raises(InputError, match="not fitted"):
        plot_calibration_map(SmartCal(), scores)
    with pytest.raises(InputError, match="got a list"):
        measure_gain([0.5], scores, y)
    with pytest.raises(InputError, match="two groups"):
        estimate_gain(SmartCal(), scores, y, groups=np.zeros(len(y)))
    make_calibrator("platt").fit(scores, y).save(tmp_path / "c.json")
    with pytest.raises(InputError, match="use measure_gain"):
        estimate_gain(smartcal.load(tmp_path / "c.json"), scores, y)


@pytest.mark.slow
@pytest.mark.parametrize(("temperature", "helps"), [(1, (0, 0.05)), (2, (0.9, 1))])
def test_a_short_run_of_the_simulation(temperature, helps):
    runs = simulate(World(2, temperature), make_calibrator("platt"), runs=30)
    assert helps[0] <= runs["helps"].mean() <= helps[1]
    assert runs[["change log_loss", "change brier", "after ece", "before auc"]].mean().min() >= 0.85
    assert runs["false_alarm"].mean() <= 0.1 and runs["shift_found"].mean() >= 0.9


def test_the_confidence_level_sets_the_intervals_and_never_the_verdict():
    fitted = make_calibrator("platt").fit(*draw(seed=1))
    scores, y = draw(n_rows=600)
    given = {"segments": np.arange(600) % 2}
    usual, narrow = (measure_gain(fitted, scores, y, **given, confidence=level) for level in (0.95, 0.5))
    raw, calibrated = (-np.log(each[np.arange(600), y]) for each in (scores, fitted.predict_proba(scores)))
    ends = narrow.table.loc["log_loss", ["change_low", "change_high"]].tolist()
    assert ends == pytest.approx(stats.ttest_rel(calibrated, raw).confidence_interval(0.5), rel=1e-3)
    assert ends[1] < 0 < usual.table.loc["log_loss", "change_high"]
    assert (narrow.verdict, narrow.explanation) == ("no clear gain", usual.explanation)
    assert (narrow.segments["after_high"] < usual.segments["after_high"]).all()
    assert narrow.to_dict()["confidence"] == 0.5
    folded = [estimate_gain(fitted, scores, y, confidence=level).table for level in (0.95, 0.5)]
    assert (folded[1]["after_high"] < folded[0]["after_high"]).all()
    with pytest.raises(InputError, match="confidence="):
        estimate_gain(fitted, scores, y, confidence=95)


def test_in_a_notebook_hostile_names_stay_text():
    name, (scores, y) = "<script>alert(1)</script>", draw()
    y, given = np.array(["!", name])[y], {"segments": np.where(np.arange(1000) % 2, name, "plain")}
    fitted = make_calibrator("platt").fit(draw(seed=1)[0], np.array(["!", name])[draw(seed=1)[1]])
    drift = check_drift(fitted, scores, y, time=given["segments"], **given)
    (doubt,) = measure_gain(fitted, scores[:, ::-1], y).doubts
    for result in (drift, drift.gain, drift.scores, doubt):
        shown = result._repr_html_()
        assert name in str(result) and "&lt;script&gt;" in shown and "<script" not in shown

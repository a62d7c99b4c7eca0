"""`estimate_rate` against known truths, and against Wilson's and Newcombe's intervals."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit, ndtri, softmax
from scipy.stats import binomtest

from smartcal import InputError, choose_rows, estimate_rate
from smartcal.maps import Identity
from smartcal.rates import plot_rates
from smartcal.rates._rows import PartlyLabelled


def judged(n, seed=0, shift=0.0):
    """A good judge that is far too harsh, and every row's truth."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(shift, 4, n)
    return expit(logits - 5), (rng.random(n) < expit(logits)).astype(float)


def first(y, m):
    return np.where(np.arange(len(y)) < m, y, np.nan)


def covers(found, truth):
    return found.low <= truth <= found.high


def test_a_harsh_judge_gives_the_true_rate_more_narrowly_than_the_labels_alone():
    scores, y = judged(20_000)
    found = estimate_rate(scores, first(y, 200))
    assert scores.mean() < 0.2 and covers(found, 0.5)
    assert (found.n_rows, found.n_labels, found.positive) == (20_000, 200, 1)
    assert 400 < found.worth < 900
    assert json.loads(json.dumps(found.to_dict()))["segments"] == []


@pytest.mark.parametrize("events", [0, 1, 12, 30, 60])
def test_with_scores_that_say_nothing_it_is_wilsons_interval(events):
    found = estimate_rate(np.full(10**4, 0.3), first(np.arange(10**4) < events, 60))
    expected = binomtest(events, 60).proportion_ci(method="wilson")
    assert (found.low, found.high) == pytest.approx(expected, abs=0.012)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["reversed", "noise", "sure but blind to a few", "rare"])
def test_the_interval_holds_however_bad_the_scores_are(kind):
    hits = 0
    for seed in range(60):
        (scores, y), rng, truth = judged(600, seed), np.random.default_rng([seed, 1]), 0.5
        if kind == "sure but blind to a few":
            scores, y, truth = y, np.maximum(y, rng.random(600) < 0.05), 0.525
        elif kind == "rare":
            y, truth = y * (rng.random(600) < 0.04), 0.02
        else:
            scores = 1 - scores if kind == "reversed" else rng.random(600)
        hits += covers(estimate_rate(scores, first(y, 60)), truth)
    assert hits >= 53


def test_each_system_gets_its_own_rate_though_the_judge_favours_one():
    (a, ya), (b, yb) = judged(9000, 1, shift=-3), judged(3000, 2, shift=3)
    scores, y = np.r_[a**0.2, b], np.r_[first(ya, 150), first(yb, 150)]
    found = estimate_rate(scores, y, segments=np.repeat(["a", "b"], [9000, 3000]))
    assert covers(found.table.loc["a"], ya.mean()) and covers(found.table.loc["b"], yb.mean())
    assert found.table["labels"].tolist() == [150, 150]
    assert covers(found, np.r_[ya, yb].mean())
    (pair,) = found.differences.itertuples()
    assert (pair.first, pair.second) == ("a", "b") and covers(pair, ya.mean() - yb.mean()) and pair.high < 0


def test_differences_without_scores_are_newcombes():
    y = np.r_[first(np.arange(5000) < 56, 70), first(np.arange(5000) < 48, 80)]
    pair = estimate_rate(np.full(10**4, 0.7), y, segments=np.repeat(["a", "b"], 5000)).differences.iloc[0]
    # Newcombe, "Interval estimation for the difference between independent proportions", table II.
    assert (pair["low"], pair["high"]) == pytest.approx((0.0524, 0.3339), abs=0.006)


def test_a_segment_that_nobody_labelled_could_have_any_rate():
    scores, y = judged(4000)
    found = estimate_rate(scores, first(y, 200), segments=np.repeat(["seen", "unseen"], 2000))
    assert np.isnan(found.table.loc["unseen", "value"]) and found.high - found.low > 0.5
    assert "no labels" in str(found) and found.differences.empty


def test_many_small_segments_do_not_widen_the_overall_rate():
    scores, y = judged(4000)
    plain, cut = (estimate_rate(scores, first(y, 100), segments=s) for s in (None, np.arange(4000) % 160 + 1))
    assert cut.high - cut.low < 1.15 * (plain.high - plain.low)


def test_several_columns_are_crossed():
    scores, y = judged(2000)
    by = pd.DataFrame(
        {"system": np.resize(["a", "b"], 2000), "month": np.resize(["May"] * 2 + ["June"] * 2, 2000)}
    )
    found = estimate_rate(scores, first(y, 200), segments=by)
    assert found.table.loc[("a", "May"), "rows"] == 500 and len(found.differences) == 6
    assert json.loads(json.dumps(found.to_dict()))["segments"][0]["segment"] == ["a", "June"]


def test_copies_in_a_group_count_once():
    scores, y = judged(2000)
    once = estimate_rate(scores, first(y, 100))
    copied = estimate_rate(scores.repeat(5), first(y, 100).repeat(5), groups=np.arange(2000).repeat(5))
    assert copied.worth == pytest.approx(once.worth, rel=0.2)


def test_shared_questions_narrow_the_difference_of_two_systems():
    rng = np.random.default_rng(0)
    easy = rng.random(1000) < 0.5
    y = np.concatenate([first(easy ^ (rng.random(1000) < 0.03), 100) for _ in range(2)])
    rows = {"scores": np.full(2000, 0.5), "y": y, "segments": np.repeat(["a", "b"], 1000)}
    apart, paired = (estimate_rate(**rows, groups=g).differences.iloc[0] for g in (None, np.r_[:1000, :1000]))
    assert paired["high"] - paired["low"] < 0.5 * (apart["high"] - apart["low"])


def test_weights_describe_the_population():
    scores, y = judged(20_000)
    weight = np.where(scores > 0.01, 1.0, 6.0)
    found = estimate_rate(scores, first(y, 600), sample_weight=weight)
    assert covers(found, np.average(y, weights=weight)) and found.high < 0.3
    assert estimate_rate(scores, first(y, 600), sample_weight=weight * 1e-3).value == pytest.approx(
        found.value
    )


def test_counts_agree_with_single_rows():
    scores, counts = np.repeat([0.2, 0.9], 3), np.array([40_000, 90, 10, 10_000, 5, 20])
    y = np.array([np.nan, 0, 1] * 2)
    counted, single = (
        estimate_rate(scores, y, counts=counts),
        estimate_rate(scores.repeat(counts), y.repeat(counts)),
    )
    assert (counted.n_rows, counted.n_labels) == (50_125, 125)
    assert (counted.low, counted.high) == pytest.approx((single.low, single.high), abs=0.005)


def test_text_labels_ratings_and_the_other_class():
    scores, y = judged(3000)
    labels = np.where(np.arange(3000) < 150, np.where(y == 1, "pass", "fail"), None)
    stars = np.digitize(scores, [1e-4, 1e-3, 1e-2, 1e-1]) + 1
    passed, failed = (
        estimate_rate(stars, labels, input_kind="ratings", positive=p) for p in ("pass", "fail")
    )
    assert covers(passed, 0.5) and passed.worth > 250
    assert (passed.positive, failed.positive) == ("pass", "fail")
    assert failed.value == pytest.approx(1 - passed.value, abs=0.01)


def test_one_of_several_classes_must_be_named():
    rng = np.random.default_rng(0)
    proba = softmax(rng.normal([0, 1, 2], 3, (5000, 3)), axis=1)
    y = (rng.random((5000, 1)) > proba.cumsum(axis=1)).sum(axis=1)
    assert covers(estimate_rate(proba, first(y, 200), positive=0), np.mean(y == 0))
    with pytest.raises(InputError, match="positive="):
        estimate_rate(proba, first(y, 200))


def test_several_scores_tell_more_than_one():
    rng = np.random.default_rng(0)
    a, b = rng.normal(0, 3, (2, 3000))
    y = first(rng.random(3000) < expit(a + b), 200)
    both = estimate_rate({"a": expit(a), "b": expit(b)}, y)
    assert covers(both, 0.5) and both.worth > 1.4 * estimate_rate(expit(a), y).worth


def test_the_labels_that_it_asks_for_give_the_width():
    scores, y = judged(30_000)
    found = estimate_rate(scores, first(y, 300))
    after = estimate_rate(scores, first(y, 300 + found.labels_needed(0.03)))
    assert after.high - after.low == pytest.approx(0.03, rel=0.12)
    assert (found.labels_needed(0.5), found.labels_needed(0.005)) == (0, None)


@pytest.mark.parametrize("which", [slice(-80, None), slice(1460, 1540)])
def test_labels_on_only_the_flagged_or_the_doubtful_rows_are_refused(which):
    scores, y = judged(3000)
    known = np.full(3000, np.nan)
    known[np.argsort(scores)[which]] = y[np.argsort(scores)[which]]
    with pytest.raises(InputError, match="not drawn at random"):
        estimate_rate(scores, known)


@pytest.mark.parametrize(("m", "message"), [(0, "Every label"), (1, "at least two rows")])
def test_too_few_labels_are_refused(m, message):
    scores, y = judged(100)
    with pytest.raises(InputError, match=message):
        estimate_rate(scores, first(y, m))


@pytest.mark.parametrize("word", ["NA", "nan", "None", "  "])
def test_a_word_for_no_label_is_no_class(word):
    scores, y = judged(1000)
    found = estimate_rate(scores, np.where(np.arange(1000) < 100, np.where(y, "pass", "fail"), word))
    assert found.n_labels == 100 and found.value == pytest.approx(estimate_rate(scores, first(y, 100)).value)


def test_a_word_that_may_be_a_class_is_asked_about():
    scores, y = judged(1000)
    labels = np.where(np.arange(1000) < 100, np.where(y, "toxic", "none"), None)
    with pytest.raises(InputError, match="'none' may be a class"):
        estimate_rate(scores, labels)
    assert covers(estimate_rate(scores, labels, classes=["none", "toxic"]), 0.5)


@pytest.mark.parametrize(("positive", "truth"), [(None, 0.99), ("pass", 0.99), ("fail", 0.01)])
def test_labels_that_are_all_alike_so_far(positive, truth):
    found = estimate_rate(judged(1000)[0], ["pass"] * 60 + ["NA"] * 940, positive=positive)
    assert found.positive == (positive or "pass") and covers(found, truth) and found.high - found.low < 0.15


def test_rows_on_which_the_judge_failed_still_count():
    scores, y = judged(4000)
    failed = (y == 0) & (np.arange(4000) % 2 == 0)
    found = estimate_rate(np.where(failed, np.nan, scores), first(y, 300))
    assert found.n_rows == 4000 and covers(found, 0.5) and found.high < y[~failed].mean()


def test_a_confidence_gives_the_share_of_right_answers_for_each_system_alone():
    scores, right = judged(2000)
    answers = np.resize(["A", "B", "none"], 2000)
    key = np.where(np.arange(2000) < 200, np.where(right, answers, "D"), None)
    by = {"answer": answers, "system": np.resize(["a", "b"], 2000)}
    found = estimate_rate(scores, key, segments=by, input_kind="confidence")
    expected = estimate_rate(scores, first(right, 200), segments=by["system"])
    assert found.table.index.tolist() == ["a", "b"]
    np.testing.assert_allclose(found.table, expected.table)
    wrong = estimate_rate(scores, key, segments=answers, input_kind="confidence", positive="wrong")
    assert wrong.table.empty and wrong.value == pytest.approx(1 - found.value, abs=0.02)


def test_weights_hold_where_nearly_every_row_has_its_label():
    scores, y = judged(2000)
    weight = np.where(scores > 0.01, 1.0, 6.0)
    found = estimate_rate(scores, first(y, 1997), sample_weight=weight)
    assert found.value == pytest.approx(np.average(y, weights=weight), abs=0.003)


def test_a_segment_that_is_labelled_in_full_keeps_its_weight():
    (a, _), (b, yb) = judged(100), judged(2000, 1, shift=-20)
    rows = {"segments": np.repeat(["a", "b"], [100, 2000]), "sample_weight": np.repeat([20, 1], [100, 2000])}
    found = estimate_rate(np.r_[a, b], np.r_[np.ones(100), first(yb, 100)], **rows)
    assert found.value == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("own", [False, True])
def test_an_array_may_hold_the_weights_of_chosen_rows(own):
    scores, y = judged(1000, shift=-3)
    picked, weight = choose_rows(scores, 600), np.where((scores > 0.01) & own, 3.0, 1.0)
    truth = np.average(y, weights=weight)
    weight[picked["row"]] *= picked["weight"]
    found = estimate_rate(
        scores, np.where(np.isin(range(1000), picked["row"]), y, np.nan), sample_weight=weight
    )
    assert found.value == pytest.approx(truth, abs=0.015)


def test_a_row_that_was_chosen_again_while_it_waited_counts_in_both_rounds():
    scores, y = judged(300)
    picked = pd.concat([choose_rows(scores, 100, random_state=seed) for seed in (0, 1)])
    assert picked["row"].duplicated().any()
    known = np.where(np.isin(range(300), picked["row"]), y, np.nan)
    assert covers(estimate_rate(scores, known, sample_weight=picked), y.mean())


def test_segments_with_few_groups_each_get_a_rate():
    (a, ya), (b, yb) = judged(600, 1, shift=-9), judged(600, 2, shift=9)
    rows = {"segments": np.repeat(["a", "b"], 600), "groups": np.arange(1200) % 8}
    found = estimate_rate(np.r_[a, b], np.r_[first(ya, 80), first(yb, 80)], **rows)
    assert covers(found.table.loc["a"], ya.mean()) and covers(found.table.loc["b"], yb.mean())
    assert found.differences.loc[0, "high"] < 0


@pytest.mark.slow
@pytest.mark.parametrize("spread", [0.5, 1.0])
def test_the_interval_holds_for_chosen_rows_with_unequal_weights_of_their_own(monkeypatch, spread):
    # The scores are calibrated already, and the interval holds for any map, so many draws can be afforded.
    monkeypatch.setattr(PartlyLabelled, "calibrated", lambda self, rows: Identity())
    grid = 3 * ndtri((np.arange(10_000) + 0.5) / 10_000)
    truth, hits = np.average(expit(grid), weights=np.where(grid > 0, 1, 4)), 0
    for seed in range(300):
        rng = np.random.default_rng(seed)
        scores = expit(rng.normal(0, 3, 1000))
        weight = np.where(scores > 0.5, 1, 4) * rng.lognormal(0, spread, 1000)
        picked, y = choose_rows(scores, 100, random_state=seed), np.full(1000, np.nan)
        y[picked["row"]] = rng.random(100) < scores[picked["row"]]
        weight[picked["row"]] *= picked["weight"]
        hits += covers(estimate_rate(scores, y, sample_weight=weight), truth)
    assert hits >= 280


@pytest.mark.parametrize("level", [0.8, 0.99])
def test_another_confidence_level_gives_wilsons_interval_at_that_level(level):
    y = np.r_[np.ones(60), np.zeros(140), np.full(20_000, np.nan)]
    found = estimate_rate(np.full(len(y), 0.5), y, confidence=level)
    expected = binomtest(60, 200).proportion_ci(level, "wilson")
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=0.004)
    assert found.worth == pytest.approx(200, rel=0.06)
    assert found.to_dict()["confidence"] == level and f"{level:.0%} confidence" in str(found)
    with pytest.raises(InputError, match="confidence="):
        estimate_rate(np.full(len(y), 0.5), y, confidence=95)


def test_a_rate_shows_itself_and_names_stay_text():
    (scores, y), names = judged(900), ["$\\frac$", "<script>x</script>", "unlabelled"]
    segments = np.repeat(names, 300)
    found = estimate_rate(scores, np.where(np.arange(900) < 400, y, np.nan), segments=segments)
    assert "&lt;script&gt;x" in found._repr_html_() and "<script" not in found._repr_html_()
    ax = plot_rates(found, ax=Figure().subplots())
    ax.figure.savefig(io.BytesIO())
    assert [label.get_text() for label in ax.get_yticklabels()] == [*names, "All rows"]
    drawn = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(drawn, [*found.table[["low", "high"]].to_numpy()[:2], (found.low, found.high)])


def test_a_row_that_was_left_blank_and_chosen_again_counts_in_its_last_round_only():
    scores, y = judged(300)
    known, one = np.full(300, np.nan), choose_rows(scores, 100)
    known[one["row"][:60]] = y[one["row"][:60]]
    two = choose_rows(scores, 100, y=known)
    known[two["row"]] = y[two["row"]]
    assert two["row"].isin(one["row"]).any()
    found, expected = (
        estimate_rate(scores, known, sample_weight=pd.concat([own, two])) for own in (one, one[:60])
    )
    assert (found.value, found.low, found.high) == (expected.value, expected.low, expected.high)

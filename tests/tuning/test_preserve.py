import json
import warnings

import numpy as np
import pytest
from scipy.special import expit, logit

import smartcal
from smartcal import InputError, SmartCal, SmartCalWarning, maps, metrics
from smartcal.calibration import calibration_table, order_breaks
from tests.support.scores import distorted, votes

EVERYWHERE = np.unique(
    np.concatenate([[0, 1], expit(np.linspace(-30, 24, 3000)), np.linspace(0.001, 0.999, 999)])
)


def odd_task(seed):
    """Two-class scores that are wavy, coarse, narrow, extreme, reversed or useless."""
    rng = np.random.default_rng(seed)
    n = int(rng.choice([30, 120, 600]))
    z = rng.normal(rng.normal(), rng.choice([1, 3]), n)
    truth = [z, z + 2 * np.sin(2 * z), -z, 0 * z, z * z - 1][seed % 5]
    scores = [expit(z), expit(z).round(1), expit(z / 200), expit(30 * z)][seed % 4]
    return scores, np.append(rng.random(n - 2) < expit(truth[2:]), [True, False])


def fit(scores, y, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SmartCalWarning)
        return SmartCal(on_doubt="warn", **options).fit(scores, y)


@pytest.mark.parametrize("seed", range(20))
def test_two_class_ranking_rises_over_the_whole_range(seed):
    scores, y = odd_task(seed)
    fitted = fit(scores, y, preserve="ranking")
    steps = np.diff(fitted.predict_proba(EVERYWHERE)[:, 1])
    is_table = isinstance(fitted.calibration_.map, maps.Curves)
    assert (steps[np.diff(EVERYWHERE) > 1e-15] > 0 if is_table else steps >= 0).all()
    seen = np.unique(scores[scores < 1 - 1e-9])
    assert (np.diff(fitted.predict_proba(seen)[:, 1]) > 0).all()
    assert order_breaks(fitted) == []


@pytest.mark.parametrize("seed", range(6))
def test_ranking_of_logits_rises_too(seed):
    scores, y = odd_task(seed)
    fitted = fit(20 * logit(scores.clip(1e-9, 1 - 1e-9)), y, preserve="ranking", input_kind="logits")
    assert (np.diff(fitted.predict_proba(np.linspace(-30, 30, 2001))[:, 1]) > 0).all()
    assert order_breaks(fitted) == []


@pytest.mark.parametrize("seed", range(20))
def test_auto_never_breaks_the_order_without_a_note(seed):
    fitted = fit(*odd_task(seed))
    falls = (np.diff(fitted.predict_proba(EVERYWHERE)[:, 1]) < 0).any()
    assert falls == any("breaks the order" in note for note in fitted.notes_) == bool(order_breaks(fitted))


def test_auto_follows_a_clear_fall_and_carries_on_in_order_beyond_the_fitted_range():
    rng = np.random.default_rng(0)
    z = rng.uniform(-3, 3, 4000)
    y = rng.random(4000) < expit(z * z / 2 - 2)
    with pytest.warns(SmartCalWarning, match="breaks the order.*from 0.0"):
        fitted = SmartCal().fit(expit(z), y)
    low, high = order_breaks(fitted)[0]
    assert low == pytest.approx(expit(-3), abs=0.02)
    assert high == pytest.approx(0.5, abs=0.15)
    assert (np.diff(fitted.predict_proba(np.geomspace(1e-12, 0.04, 200))[:, 1]) > 0).all()
    kept = SmartCal(preserve="ranking").fit(expit(z), y)
    assert metrics.log_loss(y, fitted.predict_proba(expit(z))) < 0.9 * metrics.log_loss(
        y, kept.predict_proba(expit(z))
    )


def test_the_table_follows_the_free_blend():
    scores, y, _ = distorted(3000, 2, temperature=2)
    free, kept = (SmartCal(preserve=what).fit(scores, y).predict_proba(scores) for what in (None, "ranking"))
    assert np.abs(free - kept).mean() < 0.002


@pytest.mark.parametrize("n_classes", [2, 3, 8])
def test_prediction_keeps_the_top_class_of_any_row(n_classes):
    scores, y, _ = distorted(600, n_classes, temperature=2, bias=np.linspace(-2, 2, n_classes))
    rng = np.random.default_rng(1)
    new = np.vstack([rng.dirichlet(np.full(n_classes, size), 2000) for size in (0.05, 1, 1e4)])
    assert (SmartCal(preserve=None).fit(scores, y).predict(new) != new.argmax(axis=1)).mean() > 0.1
    np.testing.assert_array_equal(
        SmartCal(preserve="prediction").fit(scores, y).predict(new), new.argmax(axis=1)
    )


@pytest.mark.parametrize("seed", range(6))
def test_ranking_keeps_the_order_of_the_classes_in_any_row(seed):
    rng = np.random.default_rng(seed)
    scores, y = votes(300, 5) if seed % 2 else distorted(500, 5, temperature=3, bias=rng.normal(size=5))[:2]
    # In the last two the runner-up is the likeliest class, which tempts a link to turn down.
    y = np.where(rng.random(len(y)) < 0.6 * (seed > 3), np.argsort(scores, axis=1)[:, -2], y)
    new = np.vstack([rng.dirichlet(np.full(5, size), 2000) for size in (0.1, 1, 100)])
    calibrated = fit(scores, y, preserve="ranking", budget=14).predict_proba(new)
    assert (np.diff(np.take_along_axis(calibrated, np.argsort(new, axis=1), axis=1)) >= 0).all()
    np.testing.assert_array_equal(calibrated.argmax(axis=1), new.argmax(axis=1))


def test_a_pool_that_cannot_keep_the_order_is_refused():
    scores, y, _ = distorted(300, 3)
    with pytest.raises(InputError, match="temperature.*link"):
        SmartCal(preserve="ranking", calibrators=["dirichlet"]).fit(scores, y)


@pytest.mark.parametrize("seed", range(5))
def test_a_search_of_platts_settings_gives_no_bins(seed):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=800)
    fitted = SmartCal(calibrators=["platt"], budget=9).fit(expit(z), rng.random(800) < expit(0.6 * z - 1))
    board = fitted.leaderboard_.query("calibrator == 'platt'")
    assert {params["binning"] for params in board["params"]} > {"none"}
    assert {params["binning"] for params in board.query("weight > 0")["params"]} == {"none"}


def test_bins_that_clearly_win_are_kept():
    rng = np.random.default_rng(0)
    scores = rng.random(6000)
    y = rng.random(6000) < np.select([scores < 0.2, scores < 0.8], [0.02, 0.5], 0.98)
    best = SmartCal(calibrators=["platt"], budget=9).fit(scores**8, y).leaderboard_.iloc[0]
    assert best["params"]["binning"] != "none"
    assert best["weight"] > 0.5


def test_a_single_formula_stays_a_formula():
    scores, y, _ = distorted(800, 2, temperature=2)
    fitted = SmartCal(calibrators=["platt"], budget=9, blend=False).fit(scores, y)
    assert '"sigmoids"' in json.dumps(fitted.to_document())


@pytest.mark.parametrize("input_kind", ["probabilities", "logits"])
def test_the_calibration_table_holds_the_calibrators_own_values(input_kind, tmp_path):
    rng = np.random.default_rng(0)
    z = rng.uniform(-4, 1, 1000)
    scores = z if input_kind == "logits" else expit(z)
    SmartCal(input_kind=input_kind).fit(scores, rng.random(1000) < expit(2 * z)).save(tmp_path / "c.json")
    loaded = smartcal.load(tmp_path / "c.json")
    table = calibration_table(loaded)
    np.testing.assert_allclose(table["calibrated"], loaded.predict_proba(table["raw"].to_numpy())[:, 1])
    assert table["fitted"].sum() >= 8
    assert not table["fitted"].iloc[[0, -1]].any()


def test_only_two_classes_make_a_curve():
    with pytest.raises(InputError, match="two classes"):
        order_breaks(smartcal.make_calibrator("temperature").fit(*distorted(100, 3)[:2]))


def test_tiny_scores_stay_apart_far_below_the_fitted_ones():
    rng = np.random.default_rng(0)
    z = rng.normal(size=500)
    fitted = fit(expit(20 * z), rng.random(500) < expit(z), preserve="ranking")
    assert (np.diff(fitted.predict_proba(np.geomspace(1e-300, 1e-3, 600))[:, 1]) > 0).all()


@pytest.mark.parametrize("input_kind", ["probabilities", "logits"])
@pytest.mark.parametrize("ties", [1, 3, 9, 60])
def test_the_curve_holds_no_rows_score_and_still_follows_tied_ones(input_kind, ties):
    rng = np.random.default_rng(ties)
    z = np.repeat(rng.normal(0, 1.5, 600 // ties), ties)
    truth, scores = expit(3 * np.tanh(2 * z)), z if input_kind == "logits" else expit(z)
    fitted = fit(
        scores, rng.random(len(z)) < truth, input_kind=input_kind, calibrators=["isotonic", "spline"]
    )
    (knots,) = fitted.calibration_.map.x
    assert np.abs(knots[:, None] / scores - 1).min() > 1e-9
    assert np.abs(fitted.predict_proba(scores)[:, 1] - truth).mean() < 0.04

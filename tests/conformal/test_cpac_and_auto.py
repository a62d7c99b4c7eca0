import subprocess
import sys

import numpy as np
import pytest
from scipy.special import softmax

import smartcal
from smartcal import InputError
from smartcal.conformal import CPAC, ConformalClassifier, coverage, cp_ece, mean_size, metrics_by_size
from smartcal.conformal._cpac import CpacTraining, fit_cpac
from smartcal.conformal._selection import rank_candidates
from smartcal.guarantees._conformity import SetRule
from smartcal.guarantees._draws import fresh_keys
from smartcal.inputs import read_sample
from tests.support.set_simulations import binary, smooth

torch = pytest.importorskip("torch")

PROBA, Y = smooth(np.random.default_rng(0), 400)
QUICK = {"learning_rates": [0.01, 0.3], "taus": [0.2, 0.6]}


def papers_loss(logits, sets, y, tau, cpac):
    """Equations 8 and 9, a row at a time."""
    losses = []
    for row, inside, label in zip(logits, sets, y, strict=True):
        if cpac.loss == "cross_entropy" or inside.sum() == 1:
            losses.append(-np.log(softmax(row)[label]))
        elif inside.sum() <= (cpac.max_set_size or np.inf):
            p = softmax(row[inside])
            losses.append((p @ p**cpac.t / np.sum(p**cpac.t) - inside.sum() ** -tau) ** 2)
    return np.mean(losses)


@pytest.mark.parametrize("changes", [{}, {"max_set_size": 2, "t": 1.5}, {"loss": "cross_entropy"}])
def test_training_is_algorithm_1_with_numerical_gradients(changes):
    (proba, y), rule, rate, tau = smooth(np.random.default_rng(1), 40, 3), SetRule(), 0.3, 0.4
    cpac, sample = CPAC(rounds=2, penalty=0.2, **changes), read_sample(proba, y)[0]
    training = CpacTraining(cpac, sample, rule, seed=0)
    logits = np.log(training.temperature.transform(sample.scores))
    logits -= logits.mean(axis=1, keepdims=True)

    def mapped(theta):
        return logits @ (np.eye(3) + theta[:9].reshape(3, 3)) + theta[9:]

    theta = np.zeros(12)
    for _ in range(cpac.rounds):
        sets = rule.own_sets(softmax(mapped(theta), axis=1), y, fresh_keys(np.random.default_rng(0), 40))
        nudged = [theta + sign * step for step in 1e-5 * np.eye(12) for sign in (1, -1)]
        losses = np.array([papers_loss(mapped(at), sets, y, tau, cpac) + 0.2 * at @ at for at in nudged])
        theta -= rate * (losses[::2] - losses[1::2]) / 2e-5
    assert np.abs(theta).max() > 0.005
    found = training.run(rate, tau).transform(sample.scores)
    np.testing.assert_allclose(found, softmax(mapped(theta), axis=1), atol=1e-5)


@pytest.mark.slow
def test_adams_first_step_moves_every_weight_by_the_learning_rate():
    sample = read_sample(PROBA, Y)[0]
    step = CpacTraining(CPAC(optimiser="adam", rounds=1), sample, SetRule(), seed=0).run(0.01, 0.3).steps[1]
    np.testing.assert_allclose(np.abs(step.weights), 0.01, rtol=1e-3)


def test_temperature_scaling_is_kept_when_every_rate_spoils_the_sets():
    proba, y = smooth(np.random.default_rng(0), 3000, 30)
    rash = CPAC(optimiser="adam", learning_rates=[0.5, 1], taus=[0.6])
    tuned, plain = (ConformalClassifier(calibrator=each).fit(proba, y) for each in (rash, "temperature"))
    assert tuned.calibration_.record.about["params"]["learning_rate"] == 0
    np.testing.assert_allclose(tuned.predict_proba(proba), plain.predict_proba(proba))


@pytest.mark.parametrize(("rates", "kept"), [([1e-4, 0.5, 1], 1e-4), ([0.5, 1], 0)])
def test_a_rate_that_spoils_the_final_training_gives_way_to_a_lower_one(rates, kept):
    sample = read_sample(*smooth(np.random.default_rng(0), 3000, 30))[0]
    cpac = CPAC(optimiser="adam", learning_rates=rates, taus=[0.6])
    fitted, pair = fit_cpac(cpac, sample, SetRule(), 0, {"learning_rate": 1, "tau": 0.6})
    assert pair == {"learning_rate": kept, "tau": 0.6}
    expected = CpacTraining(cpac, sample, SetRule(), 0).run(kept, 0.6)
    np.testing.assert_allclose(fitted.transform(sample.scores), expected.transform(sample.scores))


def test_tuning_picks_the_rate_that_repairs_a_biased_class():
    proba, y = smooth(np.random.default_rng(0), 3000)
    biased = np.log(proba) + np.array([5, 0, 0, 0])
    ps_full = CPAC(loss="cross_entropy", learning_rates=[1e-4, 0.3], rounds=20)
    plain, trained = (
        ConformalClassifier(calibrator=each, objective="set_size", input_kind="logits").fit(biased, y)
        for each in ("temperature", ps_full)
    )
    assert trained.calibration_.record.about["params"]["learning_rate"] == 0.3
    assert mean_size(trained.predict_sets(biased)) < 0.9 * mean_size(plain.predict_sets(biased))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_cpac_trains_where_the_caller_has_turned_gradients_off(mode):
    expected = ConformalClassifier(calibrator=CPAC(**QUICK)).fit(PROBA, Y).to_document()
    with mode():
        assert ConformalClassifier(calibrator=CPAC(**QUICK)).fit(PROBA, Y).to_document() == expected


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_trains_the_same_map():
    cpu, gpu = (
        ConformalClassifier(calibrator=CPAC(learning_rates=[0.1], taus=[0.3], device=device)).fit(PROBA, Y)
        for device in ("cpu", "cuda")
    )
    np.testing.assert_allclose(gpu.predict_proba(PROBA), cpu.predict_proba(PROBA), atol=1e-3)


WITHOUT_TORCH = """
import sys
sys.path_importer_cache.clear()
import importlib.machinery as machinery
find = machinery.PathFinder.find_spec
machinery.PathFinder.find_spec = lambda name, *rest: None if name == "torch" else find(name, *rest)

import numpy as np, smartcal
from smartcal.conformal import ConformalClassifier
proba, y = np.load("proba.npy"), np.load("y.npy")
np.save("sets.npy", smartcal.load("cpac.json").predict_sets(proba))
print("cpac" in set(ConformalClassifier(calibrator="auto").fit(proba, y).leaderboard_.calibrator))
print("matplotlib" in sys.modules)
ConformalClassifier(calibrator="cpac").fit(proba, y)
"""


@pytest.mark.slow
def test_without_torch_a_saved_cpac_applies_auto_runs_and_training_names_the_extra(tmp_path):
    fitted = ConformalClassifier(calibrator="cpac").fit(PROBA, Y)
    fitted.save(tmp_path / "cpac.json")
    np.save(tmp_path / "proba.npy", PROBA)
    np.save(tmp_path / "y.npy", Y)
    done = subprocess.run([sys.executable, "-c", WITHOUT_TORCH], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["False", "False"], done.stderr
    assert "torch extra" in done.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "sets.npy"), fitted.predict_sets(PROBA))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"taus": []}, "at least one number"),
        ({"learning_rates": 0.1}, "a list"),
        ({"learning_rates": [-1]}, "Each of learning_rates"),
        ({"optimiser": "newton"}, "optimiser"),
        ({"rounds": 0}, "rounds"),
        ({"device": "abacus"}, "device='abacus'"),
    ],
)
def test_bad_settings_are_named(params, message):
    with pytest.raises(InputError, match=message):
        ConformalClassifier(calibrator=CPAC(**params)).fit(PROBA, Y)


def test_a_low_error_bought_with_size_or_accuracy_does_not_win():
    results = [
        {"cp_ece": 0.08, "set_size": 2.0, "accuracy": 0.8},
        {"cp_ece": 0.01, "set_size": 2.21, "accuracy": 0.8},
        {"cp_ece": 0.02, "set_size": 2.0, "accuracy": 0.789},
        {"cp_ece": 0.05, "set_size": 2.19, "accuracy": 0.791},
    ]
    assert rank_candidates(results, results[0], "cp_ece") == [3, 0, 1, 2]


@pytest.mark.parametrize("objective", ["uniform_cp_ece", "cp_ece", "set_size"])
def test_auto_takes_the_best_eligible_candidate(objective, tmp_path):
    fitted = ConformalClassifier(calibrator="auto", objective=objective).fit(PROBA, Y)
    board = fitted.leaderboard_
    assert {"temperature", "cpac"} <= set(board.calibrator)
    assert board.eligible[0]
    assert board[objective][0] == board[objective][board.eligible].min()
    assert fitted.to_document()["conformal"]["rule"]["match"] == board.size_match[0]
    fitted.save(tmp_path / "auto.json")
    assert smartcal.load(tmp_path / "auto.json").leaderboard_.equals(board)


def test_auto_repairs_a_biased_class_for_smaller_sets():
    proba, y = smooth(np.random.default_rng(0), 2000)
    biased = np.log(proba) + np.array([5, 0, 0, 0])
    params = {"method": "lac", "objective": "set_size", "input_kind": "logits"}
    plain, auto = (
        ConformalClassifier(calibrator=name, **params).fit(biased, y) for name in ("temperature", "auto")
    )
    assert mean_size(auto.predict_sets(biased)) < 0.9 * mean_size(plain.predict_sets(biased))


@pytest.mark.filterwarnings("ignore::smartcal.SmartCalWarning")
@pytest.mark.parametrize("calibrator", ["auto", "size_matched", CPAC(**QUICK)])
@pytest.mark.parametrize(
    ("proba", "y"),
    [(PROBA[:2], Y[:2]), (np.full((20, 3), 1 / 3), np.arange(20) % 2), binary(np.random.default_rng(0), 60)],
    ids=["two rows", "constant scores", "binary"],
)
def test_degenerate_input_still_gives_sets(calibrator, proba, y):
    fitted = ConformalClassifier(calibrator=calibrator, classes=range(proba.shape[1])).fit(proba, y)
    assert coverage(y, fitted.predict_sets(proba), classes=fitted.classes_) >= 0.7


def test_size_matching_puts_accuracy_on_the_power_curve_and_leaves_probabilities_alone():
    proba, y = smooth(np.random.default_rng(0), 24_000, 30)
    plain, matched = (
        ConformalClassifier(calibrator=name).fit(proba[:4000], y[:4000])
        for name in ("temperature", "size_matched")
    )
    proba, y = proba[4000:], y[4000:]
    np.testing.assert_allclose(matched.predict_proba(proba), plain.predict_proba(proba))
    before, after = plain.predict_sets(proba), matched.predict_sets(proba)
    assert cp_ece(y, after, proba, uniform=True) < 0.85 * cp_ece(y, before, proba, uniform=True)
    assert coverage(y, after) == pytest.approx(0.9, abs=0.02)
    assert metrics_by_size(y, after, proba).accuracy.iloc[0] > 0.85

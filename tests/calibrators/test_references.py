"""The numerics against independent implementations and known truths."""

import numpy as np
import pytest
from betacal import BetaCalibration
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_softmax, logit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from smartcal import InputError, make_calibrator, metrics
from smartcal.inputs import read_sample
from smartcal.stats import fit_mixture_weights
from tests.support.scores import distorted, draw_labels, votes

P, Y, _ = distorted(1000, 2, bias=np.array([0, 0.4]))
S = P[:, 1]
NEW = np.linspace(0.02, 0.98, 97)


class Scorer(ClassifierMixin, BaseEstimator):
    """Hands scikit-learn's calibration its input as the decision values."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X):
        return X if X.shape[1] > 2 else X[:, -1] - X[:, :-1].sum(axis=1)

    def predict(self, X):
        return np.zeros(len(X), dtype=int)


def scikit_learn(method, values, y, new, weight=None):
    calibrated = CalibratedClassifierCV(FrozenEstimator(Scorer().fit(values, y)), method=method)
    return calibrated.fit(values, y, sample_weight=weight).predict_proba(new)


def test_isotonic_agrees_with_scikit_learn():
    weight = np.random.default_rng(0).uniform(0.5, 2, 1000)
    # Ours pools each five rows in order of score, so here they are tied.
    scores = np.linspace(0.01, 0.99, 200)[S.argsort().argsort() // 5]
    theirs = IsotonicRegression().fit(scores, Y, weight).predict(scores)
    ours = make_calibrator("isotonic").fit(scores, Y, weight).predict_proba(scores)[:, 1]
    assert np.median(np.abs(ours - theirs)) < 1e-12
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


@pytest.mark.parametrize("kind", ["probabilities", "logits"])
@pytest.mark.parametrize("width", [1, 1e-4])
def test_isotonic_is_exact_on_tied_scores_however_close_they_lie(kind, width):
    scores = 0.5 + width * (S.round(1) - 0.5) if kind == "probabilities" else width * 100 * (S.round(1) - 0.5)
    theirs = IsotonicRegression().fit_transform(S.round(1), Y)
    ours = make_calibrator("isotonic", input_kind=kind).fit(scores, Y).predict_proba(scores)[:, 1]
    np.testing.assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize(("on", "through"), [("probability", np.asarray), ("logit", logit)])
def test_platt_agrees_with_scikit_learn(on, through):
    theirs = scikit_learn("sigmoid", through(S)[:, None], Y, through(NEW)[:, None])
    np.testing.assert_allclose(
        make_calibrator("platt", input=on).fit(S, Y).predict_proba(NEW), theirs, atol=1e-4
    )


def test_one_vs_rest_platt_agrees_with_scikit_learn():
    scores, y, _ = distorted(800, 4)
    ours = make_calibrator("platt", input="probability").fit(scores, y).predict_proba(scores)
    np.testing.assert_allclose(ours, scikit_learn("sigmoid", scores, y, scores), atol=1e-4)


@pytest.mark.parametrize("k", [2, 6])
def test_temperature_agrees_with_scikit_learn(k):
    scores, y, _ = distorted(800, k)
    ours = make_calibrator("temperature").fit(scores, y).predict_proba(scores)
    np.testing.assert_allclose(
        ours, scikit_learn("temperature", np.log(scores), y, np.log(scores)), atol=1e-5
    )


@pytest.mark.parametrize("pilot_rows", ["ordinary", "all right", "all wrong"])
def test_a_large_temperature_fit_finds_the_optimum_whatever_its_pilot_saw(pilot_rows):
    scores, y, _ = distorted(5000, 50)
    y[::8] = {"ordinary": y, "all right": scores.argmax(1), "all wrong": scores.argmin(1)}[pilot_rows][::8]
    logs = np.log(np.maximum(scores, 1e-15))
    best = minimize_scalar(
        lambda inverse: -log_softmax(inverse * logs, axis=1)[np.arange(5000), y].mean(), bounds=(0.01, 5)
    )
    ours = make_calibrator("temperature").fit(scores, y).predict_proba(scores)
    assert metrics.log_loss(y, ours) == pytest.approx(best.fun, abs=1e-6)


@pytest.mark.parametrize("form", ["abm", "am", "ab"])
def test_beta_agrees_with_betacal(form):
    theirs = BetaCalibration(parameters=form).fit(S[:, None], Y).predict(NEW[:, None])
    ours = make_calibrator("beta", form=form).fit(S, Y).predict_proba(NEW)[:, 1]
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_beta_never_falls():
    rng = np.random.default_rng(0)
    scores = rng.random(2000)
    u_shaped = rng.random(2000) < 0.1 + 3 * (scores - 0.45) ** 2
    assert np.diff(make_calibrator("beta").fit(scores, u_shaped).predict_proba(NEW)[:, 1]).min() >= 0


def test_quadratic_is_a_logistic_regression():
    def terms(scores):
        return np.column_stack([logit(scores), logit(scores) ** 2])

    theirs = LogisticRegression(C=np.inf, solver="newton-cholesky").fit(terms(S), Y).predict_proba(terms(NEW))
    np.testing.assert_allclose(make_calibrator("quadratic").fit(S, Y).predict_proba(NEW), theirs, atol=1e-4)


@pytest.mark.parametrize("temperature", [0.01, 0.5, 3, 400])
def test_a_planted_temperature_is_recovered(temperature):
    _, y, truth = distorted(20_000, 5)
    fitted = make_calibrator("temperature", input_kind="logits").fit(temperature * np.log(truth), y)
    assert 1 / fitted.calibration_.map.inverse == pytest.approx(temperature, rel=0.03)


def test_a_planted_beta_map_is_recovered():
    rng = np.random.default_rng(1)
    scores = rng.random(100_000)
    y = rng.random(100_000) < expit(0.5 * np.log(scores) - 2.0 * np.log1p(-scores) - 0.7)
    found = make_calibrator("beta").fit(scores, y).calibration_.map.coefficients[0]
    np.testing.assert_allclose(found, [0.5, 2.0, -0.7], atol=0.06)


@pytest.mark.parametrize(("k", "full"), [(4, False), (4, True), (9, True), (40, False)])
def test_structured_scaling_reaches_the_minimum_of_its_objective(k, full):
    n = 500
    scores, y, _ = distorted(n, k, bias=np.linspace(-1, 1, k))
    logs = np.log(make_calibrator("temperature", smoothing=1).fit(scores, y).predict_proba(scores))
    ridge = np.where(np.eye(k), k / n, k * (k - 1) / n) * 0.2
    free = np.ones((k, k)) if full else np.eye(k)

    def output(flat):
        change, bias = flat[k:].reshape(k, k) * free, flat[:k]
        return log_softmax(logs + logs @ change.T + bias, axis=1), change, bias

    def objective(flat):
        log_proba, change, bias = output(flat)
        error = (np.exp(log_proba) - np.eye(k)[y]) / n
        value = -log_proba[np.arange(n), y].mean() + (ridge * change**2).sum() + ridge[0, 0] * bias @ bias
        return value, np.r_[
            error.sum(0) + 2 * ridge[0, 0] * bias, ((error.T @ logs + 2 * ridge * change) * free).ravel()
        ]

    best = minimize(objective, np.zeros(k + k * k), jac=True, method="L-BFGS-B", tol=1e-14).x
    ours = make_calibrator("structured_matrix" if full else "structured_vector", penalty=0.2).fit(scores, y)
    np.testing.assert_allclose(ours.predict_proba(scores), np.exp(output(best)[0]), atol=2e-4)


def test_a_large_structured_matrix_fit_stops_within_its_tolerance_of_the_minimum():
    n, k = 6000, 40
    scores, y, _ = distorted(n, k, bias=np.linspace(-1, 1, k))
    first, second = make_calibrator("structured_matrix").fit(scores, y).calibration_.map.steps
    logs = first.apply(read_sample(scores, y)[0].scores).log_proba
    terms = np.column_stack([logs, np.ones(n)])
    ridge = np.column_stack([np.where(np.eye(k), k, k * (k - 1)), np.full(k, k)])

    def objective(scaled):
        theta = scaled.reshape(ridge.shape) / ridge**0.5
        log_proba = log_softmax(logs + terms @ theta.T, axis=1)
        gradient = (np.exp(log_proba) - np.eye(k)[y]).T @ terms + 2 * ridge * theta
        return scaled @ scaled - log_proba[np.arange(n), y].sum(), (gradient / ridge**0.5).ravel()

    ours = (np.column_stack([second.weights, second.bias]) * ridge**0.5).ravel()
    best = minimize(objective, ours, jac=True, method="L-BFGS-B", options={"maxiter": 60}).fun
    assert objective(ours)[0] - best < 0.05  # of a loss that is summed over the rows


@pytest.mark.parametrize(("name", "k"), [("dirichlet", 3), ("structured_matrix", 12), ("kernel", 5)])
def test_torch_gives_numpys_answer(name, k):
    scores, y, _ = distorted(400, k, bias=np.linspace(-1, 1, k))
    on_torch = make_calibrator(name, device="cpu").fit(scores, y).predict_proba(scores)
    np.testing.assert_allclose(
        on_torch, make_calibrator(name).fit(scores, y).predict_proba(scores), atol=1e-7
    )


def test_an_unknown_device_is_explained():
    with pytest.raises(InputError, match="device='abacus'"):
        make_calibrator("dirichlet", device="abacus").fit(P, Y)


def test_venn_abers_equals_refitting_isotonic_regression_for_each_row():
    new = np.linspace(0.1, 0.9, 16)
    scores, y = new[S[:80].argsort().argsort() // 5], Y[:80]
    weight = np.random.default_rng(0).integers(1, 4, 80)

    def refit(score, label):
        return (
            IsotonicRegression()
            .fit(np.r_[scores, score], np.r_[y, label], np.r_[weight, 1])
            .predict([score])[0]
        )

    low, high = np.array([[refit(score, label) for score in new] for label in (0, 1)])
    ours = make_calibrator("venn_abers").fit(scores, y, counts=weight).predict_proba(new)[:, 1]
    np.testing.assert_allclose(ours, high / (1 - low + high), atol=1e-9)


def test_binning_on_paper():
    scores, y = [0.1, 0.2, 0.3, 0.4, 0.6, 0.9] * 3, [0, 0, 1, 0, 1, 1] * 3
    by_width = make_calibrator("empirical_binning", bins=2).fit(scores, y).predict_proba([0.0, 0.5])[:, 1]
    np.testing.assert_allclose(by_width, [(3 + 0.25) / 13, (6 + 0.75) / 7])
    by_count = make_calibrator("histogram", bins=2).fit(scores, y).predict_proba([0.34, 0.36])[:, 1]
    np.testing.assert_allclose(by_count, [(3 + 0.25) / 9.5, (6 + 0.25) / 9.5])


def test_centered_isotonic_has_no_flat_steps():
    assert np.diff(make_calibrator("centered_isotonic").fit(S, Y).predict_proba(NEW)[:, 1]).min() > 0


def test_meta_cal_turns_away_about_alpha_of_the_right_rows():
    scores, y, _ = distorted(12_000, 4)
    proba = make_calibrator("meta_cal", alpha=0.1).fit(scores[:6000], y[:6000]).predict_proba(scores[6000:])
    turned_away = np.ptp(proba, axis=1) == 0
    assert turned_away[scores[6000:].argmax(axis=1) == y[6000:]].mean() == pytest.approx(0.1, abs=0.025)


def test_meta_cal_keeps_the_accuracy_asked_for():
    scores, y, _ = distorted(12_000, 4)
    fitted = make_calibrator("meta_cal", constraint="accuracy", accuracy=0.8).fit(scores[:6000], y[:6000])
    proba = fitted.predict_proba(scores[6000:])
    assert (proba.argmax(axis=1) == y[6000:])[np.ptp(proba, axis=1) > 0].mean() == pytest.approx(
        0.8, abs=0.03
    )


def test_link_beats_temperature_on_exact_zeros():
    scores, y = votes(4000, 5)

    def loss(name):
        fitted = make_calibrator(name).fit(scores[:2000], y[:2000])
        return metrics.log_loss(y[2000:], fitted.predict_proba(scores[2000:]))

    assert loss("link") < 0.95 * loss("temperature")


def test_kernel_learns_what_no_linear_map_can():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1.5, (4000, 3))
    y = draw_labels(
        softmax(logits + 2 * np.abs(logits - np.roll(logits, 1, axis=1)) * [1, 0, -1], axis=1), rng
    )

    def loss(name):
        fitted = make_calibrator(name, input_kind="logits").fit(logits[:2000], y[:2000])
        return metrics.log_loss(y[2000:], fitted.predict_proba(logits[2000:]))

    assert loss("kernel") < 0.93 * loss("matrix_scaling")


def test_kernel_finds_a_signal_a_hundred_times_fainter_than_the_rest():
    rng = np.random.default_rng(0)
    loud, faint = rng.normal(size=(2, 3000, 1))
    logits = loud * [1, 0, -1] + 0.01 * faint * [1, -2, 1]
    truth = softmax(logits + 2 * np.abs(faint) * [0, 1, 0], axis=1)
    y = draw_labels(truth, rng)

    def excess(name):
        fitted = make_calibrator(name, input_kind="logits").fit(logits[:2000], y[:2000])
        return (truth[2000:] * np.log(truth[2000:] / fitted.predict_proba(logits[2000:]))).sum(axis=1).mean()

    assert excess("kernel") < 0.4 * excess("matrix_scaling")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["link", "spline"])
def test_a_fit_too_large_to_keep_its_features_gives_the_same_map(name):
    scores, y, _ = distorted(1000, 40)
    small = read_sample(scores, y)[0]
    large = small.take(np.tile(np.arange(1000), 25))
    found = [
        make_calibrator(name).fit_map(rows).transform(small.scores)
        for rows in (small.with_weight(np.full(1000, 25.0)), large)
    ]
    np.testing.assert_allclose(*found, atol=1e-3)


def test_mixture_weights_recover_a_planted_mixture():
    rng = np.random.default_rng(0)
    members = rng.dirichlet(np.full(4, 0.3), (3, 30_000))
    y = draw_labels(np.tensordot([0.6, 0.4, 0.0], members, 1), rng)
    found = fit_mixture_weights(members[:, np.arange(30_000), y], np.ones(30_000), np.full(3, 0.1))
    np.testing.assert_allclose(found, [0.6, 0.4, 0.0], atol=0.02)


@pytest.mark.parametrize("name", ["temperature", "structured_vector", "structured_matrix"])
@pytest.mark.parametrize("sharpness", [1, 1e-4])
def test_a_large_fit_in_single_precision_agrees_with_the_same_rows_as_counts(name, sharpness):
    scores, y, _ = distorted(1000, 40, bias=np.linspace(-1, 1, 40))
    small = read_sample(softmax(sharpness * np.log(scores), axis=1), y)[0]
    found = [
        make_calibrator(name).fit_map(rows).transform(small.scores)
        for rows in (small.part(np.full(1000, 6.0)), small.take(np.tile(np.arange(1000), 6)))
    ]
    np.testing.assert_allclose(*found, atol=3e-3)

"""The coverage guarantee, by simulation. Sampling error is four standard errors of the known distribution."""

import numpy as np
import pytest

import smartcal
from smartcal.conformal import CPAC, ConformalClassifier
from smartcal.serialisation import stable_seed
from tests.support.set_simulations import binary, rare_class, smooth, tree, votes

pytestmark = pytest.mark.filterwarnings("ignore::smartcal.SmartCalWarning")

METHODS = ("aps", "raps", "lac")
ALPHA = 0.1
TEST_ROWS = 500


def simulate(source, rows, runs, key, **params):
    """Mean coverage, of the last class alone if per class, and its standard error."""
    shares, variances = [], []
    for run in range(runs):
        seed = stable_seed(source.__name__, key, run)
        proba, y = source(
            np.random.default_rng(seed), rows + TEST_ROWS * (4 if params.get("per_class") else 1)
        )
        last = proba.shape[1] - 1
        fitted = ConformalClassifier(
            alpha=ALPHA, allow_empty=True, raps_free=1, classes=range(last + 1), random_state=seed, **params
        ).fit(proba[:rows], y[:rows])
        counted = y == last if fitted.per_class else np.ones(len(y), dtype=bool)
        tested = rows + np.flatnonzero(counted[rows:])
        shares.append(fitted.predict_sets(proba[tested])[np.arange(len(tested)), y[tested]].mean())
        n = counted[:rows].mean() * fitted.calibration_.record.about["threshold_rows"]
        variances.append(ALPHA * (1 - ALPHA) * (1 / (n + 2) + 1 / len(tested)))
    return np.mean(shares), np.sqrt(np.sum(variances)) / runs


def check_every_method_and_source(calibrator, runs, methods=METHODS):
    rows, marginal, rare = 298, [], []
    for method in methods:
        params = {"key": [method, repr(calibrator)], "method": method, "calibrator": calibrator, "runs": runs}
        marginal += [simulate(source, rows, **params) for source in (smooth, tree, votes)]
        rare.append(simulate(rare_class, 2000, per_class=True, **params))
    excess = 1 / ((rows if calibrator is None else rows // 2) + 1)
    for cells, most in ((marginal, 1 - ALPHA + excess), (rare, 1)):
        means, errors = np.array(cells).T
        # Each cell, and then their mean, which has the smaller error.
        means, errors = (
            np.append(means, means.mean()),
            np.append(errors, np.linalg.norm(errors) / len(errors)),
        )
        assert (means >= 1 - ALPHA - 4 * errors).all(), means
        assert (means <= most + 4 * errors).all(), means


@pytest.mark.parametrize("calibrator", [None, *smartcal.list_calibrators()])
def test_every_calibrator_covers(calibrator):
    check_every_method_and_source(calibrator, runs=12)


def test_size_matching_covers():
    check_every_method_and_source("size_matched", runs=30, methods=["aps"])


@pytest.mark.parametrize("loss", ["size", "cross_entropy"])
def test_cpac_and_ps_full_cover(loss):
    pytest.importorskip("torch")
    check_every_method_and_source(CPAC(loss=loss, learning_rates=[0.03, 0.3], taus=[0.3]), runs=8)


def test_auto_covers():
    check_every_method_and_source("auto", runs=2)


def test_smartcal_covers():
    check_every_method_and_source(smartcal.SmartCal(budget=3), runs=3)


@pytest.mark.parametrize("source", [smooth, binary, tree, votes])
@pytest.mark.parametrize("method", METHODS)
def test_coverage_is_exact_to_one_rank(source, method):
    # With 19 rows coverage is 18/20; a threshold one rank off would give 85% or 95%.
    mean, error = simulate(source, 19, 250, method, method=method, calibrator=None)
    assert error < 0.005
    assert mean == pytest.approx(1 - ALPHA, abs=4 * error)


def test_reusing_the_calibrators_rows_loses_the_coverage_that_splitting_keeps():
    def many_classes(rng, rows):
        return smooth(rng, rows, 20)

    params = {"key": "reuse", "method": "lac", "calibrator": "isotonic"}
    split, error = simulate(many_classes, 200, 25, **params)
    reused, _ = simulate(many_classes, 200, 25, reuse_rows=True, **params)
    assert reused < 1 - ALPHA - 4 * error < split

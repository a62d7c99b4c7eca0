import subprocess
import sys
import warnings

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from smartcal import make_calibrator
from smartcal.calibrators import FitContext
from smartcal.calibrators.learned import Learned, curve
from smartcal.inputs import read_sample
from smartcal.tuning import Folds
from tests.support.scores import distorted


def test_swapping_the_classes_mirrors_the_curve():
    scores, y, _ = distorted(200, 2, temperature=2, bias=np.array([0.8, 0]))
    straight = make_calibrator("learned").fit(scores, y).predict_proba(scores)
    swapped = make_calibrator("learned").fit(scores[:, ::-1], 1 - y).predict_proba(scores[:, ::-1])
    np.testing.assert_allclose(swapped[:, ::-1], straight, atol=1e-7)


def test_the_curve_is_the_penalised_maximum_likelihood_fit():
    rng = np.random.default_rng(0)
    logit = rng.normal(-1, 2, 300)
    knots = curve.orient(logit, np.ones(300))[1]
    histogram = curve.histogram_of(
        knots, curve.place(knots, logit), rng.random(300) < expit(logit / 2), np.ones(300)
    )
    terms, features = curve.describe(histogram)
    # Means of 0 and scales of exp(-2), with no moderation, no raw scores mixed in and no floor.
    outputs = np.append(np.zeros(curve.N_OUTPUTS - 3), [-80, -80, -80])
    found = curve.posterior(np, outputs, features, terms, histogram)

    design = np.exp(-2) * np.vstack([3 * terms[0], (terms - terms @ histogram.mass[:, None] / 300)[1:]])
    centre = 0.5 * np.clip(knots, -12, 12)

    def objective(theta):
        fitted = centre + theta @ design
        return histogram.mass @ np.logaddexp(0, fitted) - histogram.hits @ fitted + theta @ theta / 2

    best = minimize(objective, np.zeros(len(design)), tol=1e-10).x
    np.testing.assert_allclose(found.proba, expit(centre + best @ design), atol=1e-5)


def test_folds_fitted_together_match_folds_fitted_alone():
    sample, _ = read_sample(*distorted(300, 2, temperature=2)[:2])
    folds = Folds(sample, 3, 0)
    fold = folds.context.weightings[1]
    alone = FitContext(sample.with_weight(fold), before_holding_out=sample.weight)
    together, apart = folds.fit_fold(Learned(), 0), Learned().fit_map(alone)
    np.testing.assert_allclose(together.transform(sample.scores), apart.transform(sample.scores), atol=1e-4)
    assert (
        np.abs(together.transform(sample.scores) - Learned().fit_map(sample).transform(sample.scores)).max()
        > 1e-3
    )


@pytest.mark.parametrize(("n_classes", "rival"), [(2, "beta"), (4, "vector_scaling")])
def test_with_few_rows_it_is_nearer_the_truth_than_a_plain_fit(n_classes, rival):
    excess = {"learned": 0, rival: 0}
    for seed in range(20):
        scores, y, truth = distorted(1040, n_classes, temperature=1.5, seed=seed)
        for name in excess:
            proba = (
                make_calibrator(name, classes=range(n_classes))
                .fit(scores[:40], y[:40])
                .predict_proba(scores[40:])
            )
            excess[name] += (truth[40:] * np.log(truth[40:] / proba)).sum(axis=1).mean()
    assert excess["learned"] < 0.7 * excess[rival]


def test_with_few_rows_it_learns_that_one_classes_score_points_to_another():
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=2150)
    # The top score always names the next class, which no slope or bias for a class can undo.
    logits = rng.normal(size=(2150, 4)) + 4 * np.eye(4)[(y + 1) % 4]
    fitted = make_calibrator("learned", input_kind="logits", on_doubt="warn")
    with warnings.catch_warnings(action="ignore"):
        fitted.fit(logits[:150], y[:150])
    assert np.mean(fitted.predict(logits[150:]) == y[150:]) > 0.85


@pytest.mark.slow
def test_fitting_needs_no_torch():
    code = (
        "import sys, smartcal; smartcal.make_calibrator('learned').fit([.1, .4, .6, .9], [0, 0, 1, 1]); "
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

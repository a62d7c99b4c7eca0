"""The coverage guarantee, by simulation. Sampling error is four standard errors of the known distribution."""

import numpy as np
import pytest
from scipy.special import expit

from smartcal import InputError, SmartCal
from smartcal.conformal import CPAC, ConformalClassifier
from smartcal.serialisation import stable_seed
from tests.support.set_simulations import rare_class, smooth, tree, votes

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


@pytest.mark.parametrize(
    ("calibrator", "runs"),
    [
        ("temperature", 30),
        ("isotonic", 30),
        ("size_matched", 30),
        pytest.param(CPAC(learning_rates=[0.3], taus=[0.3]), 15, marks=pytest.mark.slow),
        pytest.param("auto", 8, marks=pytest.mark.slow),
        pytest.param(SmartCal(budget=3), 15, marks=pytest.mark.slow),
    ],
)
def test_every_way_of_fitting_the_map_leaves_the_coverage(calibrator, runs):
    mean, error = simulate(votes, 298, runs, repr(calibrator), calibrator=calibrator)
    assert mean == pytest.approx(1 - ALPHA, abs=4 * error)


@pytest.mark.parametrize("method", METHODS)
def test_a_rare_class_is_covered_on_its_own(method):
    mean, error = simulate(rare_class, 2000, 30, method, method=method, per_class=True)
    assert mean > 1 - ALPHA - 4 * error


@pytest.mark.parametrize("source", [smooth, tree, votes])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_coverage_is_exact_to_one_rank(source, method):
    # With 19 rows coverage is 18/20; a threshold one rank off would give 85% or 95%.
    mean, error = simulate(source, 19, 250, method, method=method, calibrator=None)
    assert error < 0.005
    # A threshold that lay among only two or three tied rows would give away their score, so it passes them.
    surplus = 0.05 if (method, source) == ("lac", votes) else 0.0
    assert -4 * error < mean - (1 - ALPHA) < 4 * error + surplus


@pytest.mark.slow
def test_reusing_the_calibrators_rows_loses_the_coverage_that_splitting_keeps():
    def many_classes(rng, rows):
        return smooth(rng, rows, 20)

    params = {"key": "reuse", "method": "lac", "calibrator": "isotonic"}
    split, error = simulate(many_classes, 200, 25, **params)
    reused, _ = simulate(many_classes, 200, 25, reuse_rows=True, **params)
    assert reused < 1 - ALPHA - 4 * error < split


def people(rng, n_groups, shares=(0.6, 0.3, 0.1)):
    """Groups of 2 to 12 like rows. Larger groups are harder, and so are the last class and the south."""
    size, south = rng.integers(2, 13, n_groups), rng.random(n_groups) < 0.5
    group = np.repeat(np.arange(n_groups), size)
    own = rng.choice(3, (2, len(group)), p=shares)
    y = np.where(rng.random(len(group)) < 0.7, own[0][group], own[1])
    true = expit(rng.normal(2 - size / 4 - south, 1.5)[group] - (y == 2) + rng.normal(0, 0.3, len(y)))
    proba = np.where(np.eye(3, dtype=bool)[y], true[:, None], (1 - true[:, None]) / 2)
    return proba, y, {"groups": group, "segments": south[group], "sample_weight": np.exp(1 - 2 * true)}


LIVE = (0.2, 0.3, 0.5)


@pytest.mark.parametrize(
    ("given", "params", "n_groups"),
    [
        (["groups"], {}, 25),
        (["groups"], {"per_class": True}, 200),
        (["groups", "segments"], {}, 70),
        (["groups"], {"base_rate": LIVE}, 200),
        (["groups"], {"later": LIVE}, 200),
        (["groups", "segments"], {"base_rate": LIVE}, 400),
        (["groups", "sample_weight"], {}, 80),
        (["sample_weight"], {}, 300),
    ],
    ids=str,
)
@pytest.mark.slow
def test_sets_cover_the_rows_of_new_groups(given, params, n_groups):
    rng, params = np.random.default_rng(0), dict(params)
    later = params.pop("later", None)
    new, new_y, about = people(rng, 3000, *([LIVE] if later or "base_rate" in params else []))
    weight = about["sample_weight"] if "sample_weight" in given else np.ones(len(new_y))
    segments = about["segments"] if "segments" in given else None
    parts = (
        new_y if "per_class" in params else np.zeros(len(new_y), int) if segments is None else 1 * segments
    )
    covered = []
    for _ in range(40):
        proba, y, columns = people(rng, n_groups)
        fitted = ConformalClassifier(
            method="lac", alpha=0.2, calibrator=None, allow_empty=True, on_doubt="warn", **params
        ).fit(proba, y, **{name: columns[name] for name in given})
        sets = (fitted.with_base_rate(later) if later else fitted).predict_sets(new, segments=segments)
        hits = sets[np.arange(len(new_y)), new_y]
        covered.append(np.bincount(parts, weight * hits) / np.bincount(parts, weight))
    mean, error = np.mean(covered, axis=0), np.std(covered, axis=0) / np.sqrt(len(covered))
    assert (mean > 0.8 - 3 * error - 0.01).all() and (mean < 0.9).all(), mean


def test_too_few_groups_stop_the_fit_with_the_number_that_is_enough():
    proba, y = smooth(np.random.default_rng(0), 900)
    with pytest.raises(
        InputError, match=r"need about 18 groups like these, and there are 4\b.*alpha= to 0.34"
    ):
        ConformalClassifier().fit(proba, y, groups=np.arange(900) % 4)
    assert ConformalClassifier().fit(proba, y, groups=np.arange(900) % 18).thresholds_.all()
    assert ConformalClassifier(alpha=0.34).fit(proba, y, groups=np.arange(900) % 4).thresholds_.all()


def test_a_giant_group_or_weight_stops_the_fit_and_the_remedy_works():
    proba, y = smooth(np.random.default_rng(0), 900)
    groups, sets = np.maximum(np.arange(900), 300), ConformalClassifier(calibrator=None)
    with pytest.raises(InputError, match=r"heaviest holds 33%.*1 / \(its group's size\)"):
        sets.fit(proba, y, groups=groups)
    assert sets.fit(proba, y, 1 / np.bincount(groups)[groups], groups).thresholds_.all()
    with pytest.raises(InputError, match="Cap the largest values of sample_weight="):
        sets.fit(proba, y, np.where(np.arange(900), 0.5, 200))

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import jensenshannon
from sklearn.metrics import f1_score, precision_score, recall_score

from smartcal.inputs import read_sample
from smartcal.meta import meta_features
from tests.support.scores import distorted, votes


def features(scores, y, **options):
    k = np.shape(scores)[1]
    return meta_features(read_sample(scores, y, classes=range(k), **options)[0])


def test_table_3_against_scipy_and_scikit_learn():
    scores, y, _ = distorted(500, 4)
    found, confidence, predicted = features(scores, y), scores.max(axis=1), scores.argmax(axis=1)
    centres = np.arange(10) / 10 + 0.05
    spreads = [
        (np.histogram(p[y == k], 10, (0, 1))[0], np.histogram(p, 10, (0, 1), weights=p)[0])
        for k, p in enumerate(scores.T)
    ]
    series = {
        "confidence": confidence,
        "wasserstein": [stats.wasserstein_distance(centres, centres, *pair) for pair in spreads],
        "kl": [stats.entropy(*pair) for pair in spreads],
        "jensen_shannon": [jensenshannon(*pair) ** 2 for pair in spreads],
        "bhattacharyya": [-np.log(np.sqrt(a * b / a.sum() / b.sum()).sum()) for a, b in spreads],
    }
    summaries = {"skewness": stats.skew, "kurtosis": stats.kurtosis}
    summaries |= {name: getattr(np, name) for name in ("mean", "median", "std", "var", "min", "max")}
    expected = {
        f"{name}_{kind}": f(values) for name, values in series.items() for kind, f in summaries.items()
    }
    expected |= {f"{name}_entropy": stats.entropy(series[name]) for name in list(series)[1:]}
    for average in ("micro", "macro"):
        for name, score in (("f1", f1_score), ("precision", precision_score), ("recall", recall_score)):
            expected[f"{name}_{average}"] = score(y, predicted, average=average)
    expected |= {
        "n_classes": 4,
        "n_rows": 500,
        "imbalance_ratio": np.bincount(y).max() / np.bincount(y).min(),
        "prediction_entropy": stats.entropy(scores, axis=1).mean(),
        "accuracy": (predicted == y).mean(),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=5e-3, abs=1e-3)
    assert {"ece", "mce", "confidence_ece"} <= found.keys()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("scores", "y"),
    [
        (np.eye(3), [0, 1, 2]),
        (np.eye(2), [1, 0]),
        (np.full((9, 3), 1 / 3), [0] * 9),
        ([[0.3, 0.7]], [1]),
        votes(50),
    ],
)
def test_every_feature_is_finite_on_degenerate_input(scores, y):
    found = features(scores, y)
    assert found.keys() == features(*distorted()[:2]).keys()
    assert np.isfinite(list(found.values())).all()


def test_counts_are_repeated_rows():
    scores, y, _ = distorted(200, 3)
    weight = np.random.default_rng(0).integers(0, 4, 200)
    repeated = features(scores.repeat(weight, axis=0), y.repeat(weight))
    assert features(scores, y, counts=weight) == pytest.approx(repeated, rel=1e-6)

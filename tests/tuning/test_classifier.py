import numpy as np
import pytest
from sklearn.datasets import load_wine, make_classification
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

from smartcal import InputError, SmartCal, SmartCalClassifier, metrics

pytestmark = pytest.mark.filterwarnings("ignore::smartcal.SmartCalWarning")
X, Y = make_classification(1200, 20, n_informative=5, n_redundant=12, n_classes=3, random_state=0)

_SPLIT = "Folds are dealt by row, so a repeated row may be split between them where a weighted one is not."
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": _SPLIT,
    "check_sample_weight_equivalence_on_sparse_data": _SPLIT,
}


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_estimator_checks():
    results = check_estimator(
        SmartCalClassifier(cv=2, budget=2), expected_failed_checks=EXPECTED_FAILURES, on_fail=None
    )
    assert {
        result["check_name"]: result["exception"] for result in results if result["status"] == "failed"
    } == {}
    assert sum(result["status"] == "passed" for result in results) > 50


@pytest.mark.parametrize("base", [GaussianNB(), DecisionTreeClassifier(random_state=0)])
def test_cross_fitting_calibrates_a_model_that_overfits(base):
    fitted = SmartCalClassifier(base).fit(X[:600], Y[:600])
    raw = fitted.estimator_.predict_proba(X[600:])
    assert metrics.log_loss(Y[600:], fitted.predict_proba(X[600:])) < 0.9 * metrics.log_loss(Y[600:], raw)


def test_a_frozen_model_is_not_refitted_and_may_miss_a_class():
    model = GaussianNB().fit(X[:600], Y[:600])
    rows = 600 + np.flatnonzero(Y[600:] != 1)
    wrapped = SmartCalClassifier(FrozenEstimator(model)).fit(X[rows], Y[rows])
    direct = SmartCal().fit(model.predict_proba(X[rows]), Y[rows])
    np.testing.assert_array_equal(wrapped.predict_proba(X), direct.predict_proba(model.predict_proba(X)))


@pytest.mark.parametrize("base", [SVC(), RidgeClassifier()])
@pytest.mark.parametrize("y", [Y, Y == 0])
def test_decision_values_become_probabilities(base, y):
    fitted = SmartCalClassifier(base, cv=3).fit(X[:600], y[:600])
    assert metrics.confidence_ece(y[600:], fitted.predict_proba(X[600:])) < 0.08
    assert fitted.score(X[600:], y[600:]) > fitted.estimator_.score(X[600:], y[600:]) - 0.03


def test_pipelines_and_grid_searches():
    features, y = load_wine(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(StandardScaler(), SmartCalClassifier(LogisticRegression(), cv=3, budget=2))
    grid = {"smartcalclassifier__estimator__C": [1e-9, 1.0], "smartcalclassifier__metric": ["brier"]}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=2).fit(
        features, y.map("abc".__getitem__)
    )
    assert search.best_score_ > -0.4
    assert list(search.classes_) == ["a", "b", "c"]


def test_weights_reach_the_last_step_of_a_pipeline():
    weight = np.where(Y == 0, 9.0, 1.0)
    fitted = SmartCalClassifier(make_pipeline(StandardScaler(), GaussianNB())).fit(X, Y, sample_weight=weight)
    assert fitted.estimator_[-1].class_prior_[0] == pytest.approx(9 / 11, abs=0.02)


def test_a_class_with_one_row_and_a_splitter_that_skips_rows():
    y = np.r_[3, Y[1:300]]
    assert SmartCalClassifier(GaussianNB()).fit(X[:300], y).predict_proba(X[:5]).shape == (5, 4)
    assert (
        SmartCalClassifier(GaussianNB(), cv=TimeSeriesSplit(2))
        .fit(X[:300], Y[:300])
        .calibrator_.about_["rows"]
        == 200
    )


@pytest.mark.parametrize(
    ("base", "message"), [(GaussianNB, r"GaussianNB\(\)"), (LinearRegression(), "neither")]
)
def test_what_is_no_classifier_is_explained(base, message):
    with pytest.raises(InputError, match=message):
        SmartCalClassifier(base).fit(X, Y)

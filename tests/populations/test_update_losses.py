"""An update or a frozen calibrator must not lose, drop or give away what the earlier one had."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from smartcal import ConformalClassifier, DecisionRule, SmartCal, SmartCalClassifier
from smartcal.doubts import DoubtWarning
from smartcal.errors import InputError


def rows(n, seed):
    rng = np.random.default_rng(seed)
    logit = rng.normal(-1, 1.5, n)
    return expit(logit), rng.logistic(size=n) < logit


def test_a_met_guarantee_is_not_replaced_by_an_unmet_one_at_another_level():
    earlier = DecisionRule(min_recall=0.95, calibrator="beta").fit(*rows(3000, 0))
    with pytest.raises(InputError, match="met its guarantee"):
        DecisionRule(min_recall=0.96, calibrator=SmartCal(budget=1, start_from=earlier)).fit(*rows(30, 1))


def test_sets_are_not_lost_in_segments_that_the_new_rows_lack():
    region = np.resize(list("abcd"), 4000)
    earlier = ConformalClassifier(calibrator="beta", per_class=True).fit(*rows(4000, 0), segments=region)
    update = SmartCal(budget=1, start_from=earlier)
    with pytest.raises(InputError, match="'b', 'c', 'd'"):
        update.fit(*rows(600, 1), segments=["a"] * 600)
    update.fit(*rows(2000, 1), segments=region[:2000])


def test_a_guarantee_from_a_few_groups_says_how_many_there_are():
    with pytest.raises(InputError, match="only 4 groups"):
        DecisionRule(min_recall=0.9).fit(*rows(2000, 0), groups=np.arange(2000) % 4)


def test_a_classifier_predicts_by_the_rule_that_it_inherits():
    earlier = DecisionRule(min_recall=0.95, calibrator="beta").fit(*rows(3000, 0))
    scores, y = rows(3000, 1)
    X = np.log(scores / (1 - scores))[:, None]
    fitted = SmartCalClassifier(LogisticRegression(), budget=1, start_from=earlier).fit(X, y)
    assert fitted.predict(X)[y].mean() > 0.93


def test_a_frozen_calibrator_keeps_its_doubts():
    with pytest.warns(DoubtWarning):
        doubted = SmartCal(budget=1, on_doubt="warn").fit(*(np.tile(each, 3) for each in rows(500, 0)))
    rule = DecisionRule(min_recall=0.9, calibrator=FrozenEstimator(doubted)).fit(*rows(1000, 1))
    assert rule.doubts_ == doubted.doubts_ != ()

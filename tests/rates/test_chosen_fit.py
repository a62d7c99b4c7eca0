"""A fit takes the frame from ``choose_rows`` as a rate does."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import smartcal


def test_a_fit_on_all_rows_is_that_of_the_labelled_ones():
    rng = np.random.default_rng(0)
    quality, system = rng.normal(0, 3, 1000), np.resize(["a", "b"], 1000)
    table = pd.DataFrame({name: expit(quality + rng.normal(size=1000)) for name in ("big", "small")})
    picked = smartcal.choose_rows(table, 200)
    rows, weight = picked[:180].sort_values("row").pipe(lambda done: (done["row"], done["weight"]))
    y = np.where(table.index.isin(rows), np.where(rng.logistic(size=1000) < quality, "pass", "fail"), None)
    whole = {"scores": table, "y": y, "sample_weight": picked, "segments": system}
    part = {"scores": table.iloc[rows], "y": y[rows], "sample_weight": weight, "segments": system[rows]}
    stack = smartcal.StackedSmartCal()
    rules = [smartcal.DecisionRule(max_error=0.3, calibrator=stack).fit(**each) for each in (whole, part)]
    np.testing.assert_array_equal(*(rule.predict_proba(table, system) for rule in rules))
    assert rules[0].explanation_ == rules[1].explanation_
    gains = [str(smartcal.estimate_gain(stack, **each, folds=2)) for each in (whole, part)]
    assert gains[0] == gains[1]
    with pytest.raises(smartcal.InputError, match="segments has 999 rows"):
        stack.fit(**whole | {"segments": system[1:]})

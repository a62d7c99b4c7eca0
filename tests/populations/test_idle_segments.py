import numpy as np
from scipy.special import expit

from smartcal import SmartCal, maps
from smartcal.deadline import NO_DEADLINE
from smartcal.inputs import read_sample
from smartcal.tuning import FitConstraints
from smartcal.tuning._correction import Uncorrected, corrected
from tests.support.scores import distorted


def test_a_slope_that_every_segment_shares_is_not_credited_to_them():
    """A flexible map looks this timid on the rows that it was fitted to, and is not so on others."""
    _, y, truth = distorted(2000, 6)
    sample, schema = read_sample(truth, y, segments=np.random.default_rng(0).integers(20, size=2000))
    timid = maps.Temperature(0.6)
    constraints = FitConstraints(segmentation=schema.segmentation)
    assert corrected([Uncorrected(timid, sample, None)], constraints, NO_DEADLINE, drift=False)[0] == [timid]


def test_an_idle_column_is_dropped_beside_a_strong_one():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        logit, strong, idle = rng.normal(-1, 1.5, 4000), *rng.integers(0, 2, (2, 4000))
        y = rng.logistic(size=4000) < logit + 2 * strong - 1
        fitted = SmartCal(budget=1).fit(expit(2 * logit), y, segments={"strong": strong, "idle": idle})
        assert list(fitted.calibration_.schema.segmentation.names) == ["strong"]

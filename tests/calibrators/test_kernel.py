import numpy as np
import pytest

from smartcal import make_calibrator, maps
from tests.support.scores import distorted


@pytest.mark.parametrize(("n_rows", "n_classes"), [(25, 2), (60, 3), (300, 10)])
@pytest.mark.parametrize("weighted", [False, True])
def test_no_centre_is_a_rows_own_place(n_rows, n_classes, weighted):
    scores, y, _ = distorted(n_rows, n_classes)
    weight = np.random.default_rng(0).lognormal(5, 3, n_rows) if weighted else None
    fitted = make_calibrator("kernel").fit(scores, y, sample_weight=weight)
    radial = fitted.calibration_.map
    ratios = maps.log_ratios(fitted.calibration_.schema.read_scores(scores), radial.offset)
    places = radial.axes @ maps.squashed(ratios, radial.middle, radial.spread)
    assert np.linalg.norm(radial.centres[:, :, None] - places, axis=1).min() > 1e-4
    assert np.abs(ratios - radial.middle[:, None]).min() > 1e-9

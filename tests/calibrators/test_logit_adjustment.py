import numpy as np
import pytest
from scipy.special import softmax

from smartcal.maps._logit_adjustment import matching_bias


@pytest.mark.parametrize(("n_classes", "sharpness"), [(2, 1), (2, 200), (10, 200), (300, 1)])
def test_the_matching_bias_gives_each_class_its_share(n_classes, sharpness):
    rng = np.random.default_rng(0)
    logits, weight = sharpness * rng.normal(size=(3000, n_classes)), rng.uniform(0.5, 2, 3000)
    shares = rng.dirichlet(np.full(n_classes, 30))
    bias = matching_bias(softmax(logits, axis=1), weight, shares)
    totals = weight @ softmax(logits + bias, axis=1) + 0.5 * np.exp(bias)
    np.testing.assert_allclose(totals, shares * weight.sum() + 0.5, rtol=1e-3)

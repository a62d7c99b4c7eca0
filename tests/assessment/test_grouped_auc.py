"""The AUC's interval when the rows come in groups."""

import numpy as np
import pytest
from scipy.special import expit

from smartcal import assess


def auc(*arguments, **options):
    found = assess(*arguments, **options).to_dict()["figures"]["auc"]
    return found["value"], found["low"], found["high"]


def test_large_groups_of_independent_rows_give_the_interval_of_the_rows():
    rng = np.random.default_rng(0)
    p = expit(rng.normal(-0.8, 1.5, 9000))
    y = rng.random(9000) < p
    (value, low, high), plain = auc(p, y, groups=np.arange(9000) % 31), auc(p, y)
    assert value - low == pytest.approx(high - value, rel=0.15)
    assert high - low == pytest.approx(plain[2] - plain[1], rel=0.3)


def test_copies_of_a_few_events_do_not_narrow_the_interval():
    rng = np.random.default_rng(0)
    y = np.arange(300) < 8
    p = expit(rng.normal(-4 + 2.5 * y))
    copied = auc(np.repeat(p, 20), np.repeat(y, 20), groups=np.repeat(np.arange(300), 20))
    assert copied == pytest.approx(auc(p, y), abs=1e-3)

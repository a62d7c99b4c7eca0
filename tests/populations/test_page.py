"""The figures in the comments of docs/populations.md are what its examples give."""

import numpy as np
import pytest

from smartcal import SmartCal, load
from tests.support.manual import run_page


@pytest.mark.slow
def test_the_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, _ = run_page("docs/populations.md")
    plain = SmartCal(budget=2).fit(names["scores"], names["y"]).predict_proba(names["live_scores"])
    assert (names["live_rate"], plain[:, 1].mean()) == pytest.approx((0.02, 0.16), rel=0.15)
    assert names["found"].low[1] < 0.1 < names["found"].high[1]
    np.testing.assert_allclose(names["risks"], [0.15, 0.05, 0.10], atol=0.02)
    np.testing.assert_allclose(names["chances"], [0.8, 0.5], atol=0.04)
    assert names["june"].predict_proba([0.5])[0, 1] > load("may.json").predict_proba([0.5])[0, 1] + 0.1
    assert np.abs(names["tag_proba"] - names["chance"]).mean() < 0.01
    assert names["newer"].base_rate_[1] == 0.045
    assert np.abs(names["updated"].predict_proba(np.sqrt(names["chance"])) - names["chance"]).mean() < 0.01

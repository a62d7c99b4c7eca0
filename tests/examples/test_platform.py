"""The platform's walk-through, with a real Ray and a real service."""

from pathlib import Path

import pytest

from smartcal import metrics
from smartcal_kb import Store
from tests.support.manual import run_page


@pytest.mark.slow
def test_the_walk_through(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))  # for the service's token
    names, printed = run_page("examples/platform.md", command)

    assert "6 new tasks" in printed and "0 failures" in printed
    with Store("team.db") as store:
        won = store.query("SELECT calibrator FROM winners WHERE metric = 'log_loss' AND NOT shipped").rows
    assert len(won) == 6 and len(set(won)) > 1
    assert all(market in Path("knowledge.html").read_text() for market in ("north", "south", "west"))

    recommended = names["recommended"]
    assert recommended.meta_model == names["job"].meta_model == 1
    assert "your own carry" in recommended[0].reason

    score, churned, calibrated = names["later"]["score"], names["later"]["churned"], names["calibrated"][:, 1]
    assert calibrated[score < 0.01].max() > 0.02 and calibrated[score > 0.99].min() < 0.97
    assert metrics.log_loss(churned, calibrated) < 0.9 * metrics.log_loss(churned, score)

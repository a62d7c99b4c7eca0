"""The client's results in a terminal and in a notebook."""

import html

import pytest

from smartcal.service import CalibratorInfo, Findings, Job, MetaModelInfo

HOSTILE = "<script>alert(1)</script>"
QUEUED = {"id": "a", "kind": "tune", "attempts": 1, "created_at": 0, "finished_at": None}


@pytest.mark.parametrize(
    "result",
    [
        Findings(result={}, text=f"Drifted in {HOSTILE}."),
        Job(**QUEUED, status="failed", error=f"The label {HOSTILE} is unknown."),
        Job(**QUEUED, status="done", notes=[f"There are no rows of class {HOSTILE}."]),
        Job(**QUEUED, status="done", leaderboard=[{"calibrator": "beta", "params": HOSTILE, "loss": None}]),
        CalibratorInfo(name=HOSTILE, version=2, created_at=0, active=True, job=None),
        MetaModelInfo(version=0, created_at=None, active=False, validation={"regret": HOSTILE}),
    ],
)
def test_a_hostile_name_stays_text(result):
    assert HOSTILE in str(result)
    assert html.escape(HOSTILE) in result._repr_html_() and "<script" not in result._repr_html_()

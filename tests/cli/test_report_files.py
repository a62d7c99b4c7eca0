"""``report --fail-on-drift`` on logs as people save them."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from smartcal import make_calibrator

SPELLINGS = {
    "iso": lambda days: days.strftime("%Y-%m-%d"),
    "excel": lambda days: days.strftime("%d-%b-%y"),
    "day first": lambda days: days.strftime("%d/%m/%Y"),
    "serial": lambda days: (days - pd.Timestamp("1899-12-30")).days,
}


def rows(days, seed, shift=0.0):
    rng = np.random.default_rng(seed)
    logit = rng.normal(-1, 1.5, len(days))
    return pd.DataFrame(
        {"score": expit(2 * logit), "label": 1 * (rng.logistic(size=len(days)) < logit + shift)}
    )


@pytest.fixture
def report(command, tmp_path):
    fitted = rows(range(5000), 0)
    make_calibrator("platt").fit(fitted["score"], fitted["label"]).save(tmp_path / "c.json")

    def run(table, *flags, code):
        table.to_csv(tmp_path / "log.csv", index=False, na_rep="NA")
        files = tmp_path / "c.json", tmp_path / "log.csv"
        return json.loads(command("report", *files, "--json", "--fail-on-drift", *flags, code=code).out)[
            "drift"
        ]

    return run


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_bad_month_is_found_in_any_spelling(report, spelling):
    days = pd.date_range("2025-01-01", "2025-06-30").repeat(10)
    log = rows(days, 1, -1.5 * (days.month == 3)).assign(day=SPELLINGS[spelling](days))
    drift = report(log, "--time", "day", "--period", "month", code=3)
    assert [p["period"] for p in drift["periods"] if p["verdict"] == "drifted"] == ["2025-03"]
    assert len(drift["periods"]) == 6


def test_quarters_are_in_order_of_time(report):
    quarters = ["Q3 2024", "Q4 2024", "Q1 2025", "Q2 2025"]
    log = rows(range(2000), 1).assign(day=np.tile(quarters[::-1], 500))
    assert [p["period"] for p in report(log, "--time", "day", code=0)["periods"]] == quarters


def test_na_is_a_label_that_has_not_arrived(report):
    log = rows(range(3000), 1).astype({"label": "Int64"})
    log.loc[2000:, "label"] = pd.NA
    assert report(log, code=0)["verdict"] == "no sign of drift"

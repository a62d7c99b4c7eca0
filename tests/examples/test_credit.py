"""The credit walk-through runs, and what its prose claims is true."""

import json
import sys

import duckdb
import numpy as np
import pytest

import smartcal
from tests.support.manual import run_page

# The page makes its scores as expit(1.3 * risk + 3.4), and its downturn adds 0.55 to the risk.
TRUE_A, TRUE_B, DOWNTURN = -3.4 / 1.3, 1 / 1.3, 0.55


def holds(figure, truth):
    return figure.low < truth < figure.high


@pytest.mark.slow
def test_the_walk_through(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow adds a model's code to it
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("DO_NOT_TRACK", "true")
    names, printed = run_page("examples/credit.md", command)
    rule, check, later, drift = (names[name] for name in ("rule", "check", "later", "drift"))

    assert printed.startswith("Helps.") and "not clearly different from the default" in printed
    assert holds(rule.coefficients_["a"], TRUE_A) and holds(rule.coefficients_["b"], TRUE_B)
    assert rule.coefficients_ == names["calibrator"].coefficients_
    assert check.verdict == "no sign of miscalibration" and not check.grades["too_low"].any()

    proba, declined = rule.predict_proba(later)[:, 1], rule.predict(later)
    assert (declined == (proba > 1 / 13)).all()
    assert rule.tradeoff_.set_index("threshold")["cost"].idxmin() == pytest.approx(1 / 13, abs=0.01)

    capsys.readouterr()
    later.to_csv("later.csv", index=False)
    command("apply", "pd.json", "later.csv", "--out", "applied.csv")
    grades = ",".join(f"{name}={bound}" for name, bound in names["scale"].items())
    flags = "--label", "defaulted", "--scores", "calibrated_p_1", "--grades", grades, "--json"
    found = json.loads(command("check", "applied.csv", *flags).out)["grades"]
    assert [row["p_value"] for row in found] == pytest.approx(list(check.grades["p_value"]))

    command("export", "pd.json", "--out", "duck.sql", "--dialect", "duckdb", "--table", "applications")
    with duckdb.connect() as database:
        database.register("applications", later[["score"]].reset_index())
        in_sql = database.sql((tmp_path / "duck.sql").read_text()).df().sort_values("index")
    for deployed in (in_sql, names["served"].predict(later)):
        np.testing.assert_allclose(deployed["calibrated_p_1"], proba, rtol=1e-9)
        np.testing.assert_array_equal(deployed["calibrated_decision"], declined)

    assert list(drift.periods["verdict"] == "drifted") == [False] * 3 + [True] * 3
    assert drift.periods["psi"].max() < 0.05

    updated = smartcal.load("pd-2.json")
    assert holds(updated.coefficients_["a"], TRUE_A + DOWNTURN)
    assert updated.coefficients_["b"] == rule.coefficients_["b"]
    assert updated.predict(later).mean() > 1.5 * declined.mean()

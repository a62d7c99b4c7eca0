"""The walk-through of a clinical validation runs, and what its prose claims is true."""

import pytest

from tests.support.manual import run_page


@pytest.mark.slow
def test_the_walk_through(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, printed = run_page("examples/clinical.md", command)
    found, strict = names["found"], names["strict"]
    assert found.verdict == strict.verdict == "miscalibrated"
    slope, ratio = (found.pooled["hospital"].loc[name] for name in ("slope", "observed_over_expected"))
    assert slope["low"] < 0.8 < slope["high"] < 1
    assert abs(ratio["value"] - 1) < 0.1 and ratio["i_squared"] > 0.7
    assert ratio["prediction_low"] < 0.7 and ratio["prediction_high"] > 1.4

    clinic = found.by_segment["hospital"]["Harbour Clinic"]
    assert clinic.counts["events"] == 0 and clinic.table.loc[["slope", "auc"], "value"].isna().all()
    assert found.pooled["hospital"]["levels"].tolist() == [7, 8, 7]
    top = found.curve.query("0.35 < predicted < 0.6")
    assert (top["high"] < top["predicted"]).all()

    assert str(strict).splitlines()[-1] in printed
    assert "Value (99% interval)" in printed and "Width of the 99% interval" in printed
    for name in ("figure-1.pdf", "figure-2.pdf"):
        assert (tmp_path / name).read_bytes().startswith(b"%PDF")
    assert "Forest plot by hospital" in (tmp_path / "validation.html").read_text(encoding="utf-8")

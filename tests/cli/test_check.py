"""``smartcal check``, and its report as a real browser shows it."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from smartcal import SmartCal
from smartcal.assessment import assess
from tests.support.browser import chromium
from tests.support.manual import run_page
from tests.support.scores import distorted

AWKWARD = ["<script>alert(1)</script>", "$x_$", "{{ 7*7 }}"]


@pytest.fixture
def visits(tmp_path):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1.5, 900)
    table = pd.DataFrame(
        {
            "label": (rng.random(900) < expit(logits)).astype(int),
            "old": expit(3 * logits),
            "new": expit(logits),
            "site": np.resize(AWKWARD, 900),
            "patient": np.arange(900) // 2,
            "w": rng.uniform(1, 4, 900),
        }
    )
    table.to_parquet(tmp_path / "visits.parquet")
    return tmp_path / "visits.parquet", table


def test_the_command_gives_the_librarys_answer(command, visits):
    path, table = visits
    flags = "--scores old --by site --group patient --weight w --json"
    printed = json.loads(command("check", path, *flags.split()).out)
    expected = assess(
        table.old, table.label, segments=table[["site"]], groups=table.patient, sample_weight=table.w
    )
    assert printed["verdict"] == "miscalibrated" and printed["groups"] == 450
    np.testing.assert_allclose(pd.DataFrame(printed["figures"]).T, expected.table, rtol=1e-6)
    assert [segment["level"] for segment in printed["segments"]] == sorted(AWKWARD)


def test_a_table_of_grades(command, tmp_path):
    grades = pd.DataFrame({"pd": [0.01, 0.05, 0.2], "loans": [5000, 2000, 500], "defaults": [100, 200, 200]})
    grades.to_csv(tmp_path / "grades.csv", index=False)
    printed = command("check", tmp_path / "grades.csv", "--count", "loans", "--events", "defaults").out
    assert printed.startswith("Miscalibrated.") and "500 defaults where 250 were expected" in printed


def test_a_base_rate_and_many_labels(command, visits, tmp_path):
    path, table = visits
    printed = command("check", path, "--scores", "new", "--base-rate", "10%").out
    assert "too high on the whole" in printed and "stated base rate (10.0% of class 1" in printed
    tags = {"p_cat": table.new, "p_dog": table.old, "y_cat": table.label, "y_dog": table.label}
    pd.DataFrame(tags).to_csv(tmp_path / "tags.csv", index=False)
    printed = command("check", tmp_path / "tags.csv", "--multi-label", "--label", "y_*", "--json").out
    verdicts = [part["verdict"] for part in json.loads(printed)["classes"]]
    assert verdicts == ["no sign of miscalibration", "miscalibrated"]


def test_a_report_with_the_overall_map(command, visits, tmp_path):
    table = visits[1].assign(label=lambda t: t.label | (t.site == AWKWARD[0]) & (t.index % 2 == 0))
    fitted = SmartCal(budget=1).fit(table[["old"]][:600], table.label[:600], segments=table[["site"]][:600])
    fitted.save(tmp_path / "c.json")
    table[600:][["old", "label"]].to_csv(tmp_path / "later.csv", index=False)
    arguments = "report", tmp_path / "c.json", tmp_path / "later.csv", "--json"
    assert "site" in command(*arguments, code=2).err
    printed = json.loads(command(*arguments, "--without-segments").out)
    expected = log_loss(table.label[600:], fitted.without_segments().predict_proba(table[["old"]][600:]))
    assert printed["metrics"]["log_loss"]["after"] == pytest.approx(expected)


def test_more_classes(command, tmp_path):
    scores, y, _ = distorted(600, 3)
    table = pd.DataFrame(scores, columns=["p_cat", "p_dog", "p_eel"])
    table.assign(label=np.array(["cat", "dog", "eel"])[y]).to_csv(tmp_path / "pets.csv", index=False)
    printed = command("check", tmp_path / "pets.csv").out
    assert printed.startswith("Miscalibrated.") and "Top-class slope" in printed and "\neel " in printed


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--compare old", "models"),
        ("--scores old,new", "--compare"),
        ("--compare old,new --scores old", "Leave out --scores"),
    ],
)
def test_a_comparison_asked_for_wrongly(command, visits, flags, message):
    assert message in command("check", visits[0], *flags.split(), code=2).err


@pytest.mark.slow
def test_the_report_of_a_comparison_by_segment(command, visits, tmp_path):
    report = tmp_path / "check.html"
    printed = command("check", visits[0], "--compare", "old,new", "--by", "site", "--report", report).out
    assert "old: Miscalibrated." in printed and "new: No sign of miscalibration." in printed
    with chromium() as browser:
        page, requests = browser.new_page(viewport={"width": 390, "height": 900}), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
        assert page.evaluate("[...document.images].filter(image => image.naturalWidth > 0).length") == 10
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert page.inner_text("#verdict").startswith("old: Miscalibrated")
        assert page.locator("script").count() == 0
        assert {f"{name} (old)" for name in AWKWARD} <= set(page.locator("th bdi").all_inner_texts())
        slope = assess(visits[1].old, visits[1].label).table.value.slope
        assert f"{slope:.2f}" in page.inner_text("#figures") and "Brier" in page.inner_text("#differences")


@pytest.mark.slow
def test_the_manual(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, printed = run_page("docs/checking.md", command)
    assert names["found"].verdict == "miscalibrated" and "new: No sign of miscalibration" in printed
    assert {"check.html", "both.html", "figure-1.pdf"} <= {path.name for path in tmp_path.iterdir()}


def test_a_comparison_says_how_many_rows_it_shares(command, visits, tmp_path):
    visits[1].assign(new=lambda table: table.new.mask(table.index < 100)).to_csv(tmp_path / "a.csv")
    printed = command("check", tmp_path / "a.csv", "--compare", "old,new", "--skip-incomplete")
    assert "Only the 800 rows that every model scores are compared." in printed.err

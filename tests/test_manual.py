"""The manual's examples run as written, and its links lead somewhere."""

import re

import pytest

from smartcal import metrics
from smartcal.conformal import coverage
from tests.support.manual import PAGES, ROOT, run_page


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_calibrating():
    names, _ = run_page("docs/calibrating.md")
    before, after = (metrics.log_loss(names["new_labels"], names[key]) for key in ("new_scores", "proba"))
    assert after < 0.5 * before


def test_prediction_sets(tmp_path):
    names, _ = run_page("docs/prediction-sets.md")
    assert coverage(names["new_y"], names["sets"]) == pytest.approx(0.91, abs=0.03)
    assert (tmp_path / "sizes.png").exists()


def test_files_and_reports(command, tmp_path):
    _, printed = run_page("docs/files-and-reports.md", command)
    assert "Helps." in printed and "Drifted." in printed
    written = {path.name for path in tmp_path.iterdir()}
    assert written >= {"report.html", "drift.html", "updated.json", "calibrated.xlsx"}


def test_rates():
    names, _ = run_page("docs/rates.md")
    assert names["found"].low < names["passed"].mean() < names["found"].high
    assert names["found"].differences.loc[0, "low"] > 0


def test_the_quick_start(command, tmp_path):
    names, printed = run_page("docs/quick-start.md", command)
    assert names["check"].verdict == "miscalibrated" and names["check"].table.value["slope"] < 0.7
    assert names["gain"].recommended == "calibrated" and "Helps." in printed
    assert {path.name for path in tmp_path.iterdir()} >= {"report.html", "calibrated.csv"}


def test_each_tool_that_a_question_leads_to_exists(command):
    page = (ROOT / "docs/which-tool.md").read_text(encoding="utf-8")
    commands = re.findall(r"`smartcal (\w+) ?([\w-]*)`", page)
    assert commands and all(f" {flag}" in command(name, "--help").out for name, flag in commands)


def test_the_readme(tmp_path):
    run_page("README.md")
    assert (tmp_path / "calibrator.json").exists()


def test_the_example_of_a_new_calibrator():
    names, _ = run_page("docs/architecture.md")
    assert names["Flatten"](amount=0.5).fit([0.0, 1.0] * 2, [0, 1] * 2).predict_proba([1.0]).tolist() == [
        [0.25, 0.75]
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_topic_pages_stay_short():
    """What specifies belongs in a docstring or a help text, from which the reference is generated."""
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in ROOT.glob("docs/*.md")) <= 24_000

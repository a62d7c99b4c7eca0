import pytest

from tests.support.manual import run_page

pytestmark = pytest.mark.slow


def test_the_page_on_evidence(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, _ = run_page("docs/evidence.md")
    assert (names["gain"].verdict, names["swapped"].verdict) == ("helps", "check the input")
    assert (tmp_path / "report.html").exists()


def test_the_page_on_monitoring(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, printed = run_page("docs/monitoring.md", command)
    assert "Drifted." in printed and "first in 2025-04" in printed and (tmp_path / "drift.html").exists()
    assert names["drift"].cause == "change" and not names["unlabelled"].alarm

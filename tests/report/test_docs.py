import pytest

from tests.support.manual import run_page

pytestmark = pytest.mark.slow


def test_the_page_on_evidence(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, _ = run_page("docs/evidence.md")
    assert names["gain"].segments["segment"][0] == "west" and (tmp_path / "report.html").exists()


def test_the_page_on_monitoring(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, printed = run_page("docs/monitoring.md", command)
    assert "Drifted." in printed and "first in 2025-07" in printed and (tmp_path / "year.html").exists()

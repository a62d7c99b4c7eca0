import pytest

from tests.support.postgres import free_port


@pytest.fixture(autouse=True)
def private_surroundings(monkeypatch, tmp_path):
    """No test reaches the real OpenML, a running Ray cluster, or the user's own files."""
    monkeypatch.setenv("SMARTCAL_OPENML_SERVER", f"http://127.0.0.1:{free_port()}/api/v1/xml")
    monkeypatch.setenv("SMARTCAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    for name in ("RAY_ADDRESS", "SMARTCAL_KB"):
        monkeypatch.delenv(name, raising=False)

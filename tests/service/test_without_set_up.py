"""The service as docs/service.md starts it: no token, and no database named."""

import json
import re
from pathlib import Path

import pytest

import smartcal
from tests.support.service import Server

PAGE = (Path(__file__).parents[2] / "docs" / "service.md").read_text()


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    home = str(tmp_path_factory.mktemp("home"))
    with Server("", token="", environment={"HOME": home, "XDG_DATA_HOME": home}) as server:
        assert len(list(Path(home).rglob("knowledge.db"))) == 1
        yield server


def test_the_pages_examples(bare, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [example] = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    exec(example.replace("http://127.0.0.1:8000", bare.url), {})
    assert smartcal.load("calibrator.json").predict_proba([0.5])[0, 1] == pytest.approx(0.25, abs=0.1)
    [body] = re.findall(r"-d '(.*)'", PAGE)
    assert len(bare.http.post("/v1/recommend", json=json.loads(body)).json()["recommendations"]) == 5


def test_the_page_lists_the_routes(bare):
    paths = bare.http.get("/openapi.json").json()["paths"]
    routes = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    assert set(re.findall(r"^\| `((?:GET|POST) \S+)`", PAGE, re.MULTILINE)) == routes


def test_other_sites_pages_cannot_call_it(bare):
    assert bare.url.startswith("http://127.0.0.1:")
    for headers, status in [
        ({"Origin": bare.url}, 200),
        ({"Host": "localhost"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Origin": "http://elsewhere.invalid"}, 403),
        ({"Host": "elsewhere.invalid:8000"}, 403),
    ]:
        assert bare.http.get("/v1/meta-models", headers=headers).status_code == status, headers

"""The service with no token and no database named, and docs/service.md."""

import json
import re
import stat
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest

import smartcal
from smartcal.service import Client, ServiceError
from smartcal.service._tokens import proof
from smartcal.service._wire import JSON
from tests.support.manual import run_page
from tests.support.service import Server

PAGE = (Path(__file__).parents[2] / "docs" / "service.md").read_text()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(folder))
        patch.setenv("XDG_DATA_HOME", str(folder))
        patch.delenv("SMARTCAL_TOKEN", raising=False)
        yield folder


@pytest.fixture(scope="module")
def bare(home):
    with Server("", token="") as server:
        assert len(list(home.rglob("knowledge.db"))) == 1
        yield server


@contextmanager
def other_program(port=0, status=200, headers=None):
    """Listens on loopback, agrees to everything, and yields its port and all that it was sent."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(f"{self.requestline} {self.headers}")
            self.send_response(status)
            for header in (headers or {}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(proof("", self.path.partition("challenge=")[2]).encode())

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", port), Handler) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        try:
            yield listener.server_port, heard
        finally:
            listener.shutdown()


def test_the_pages_examples(home, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    names, _ = run_page("docs/service.md", command)
    assert smartcal.load("calibrator.json").predict_proba([0.5])[0, 1] == pytest.approx(0.25, abs=0.1)
    assert [(info.version, info.active) for info in names["versions"]] == [(1, True), (2, False)]


def test_the_pages_requests_are_answered(bare):
    bare.client.publish("churn", smartcal.make_calibrator("identity").fit([0.2, 0.9] * 20, [0, 1] * 20))
    requests = re.findall(r":8000(/v1/\S+).*\n.*-d '(.*)'", PAGE)
    applied, recommended = (bare.http.post(path, json=json.loads(body)).json() for path, body in requests)
    assert [row[1] for row in applied["probabilities"]] == pytest.approx([0.2, 0.9])
    assert len(recommended["recommendations"]) == 5
    assert f"smartcal/tokens/{bare.token_file.name.rpartition('-')[0]}-8000" in PAGE
    assert bare.token_file.parts[-3:-1] == ("smartcal", "tokens")


def test_every_route_and_field_is_described(bare):
    document = bare.http.get("/openapi.json").json()
    routes = [route for methods in document["paths"].values() for route in methods.values()]
    bodies = [route["requestBody"]["content"][JSON]["schema"] for route in routes if "requestBody" in route]
    assert all(route["description"] for route in routes)
    lacking = {
        name
        for schema in (*bodies, *document["components"]["schemas"].values())
        for name, field in schema["properties"].items()
        if not field.get("description")
    }
    assert lacking == set()


def test_it_makes_a_token_that_only_its_user_can_read(bare, home):
    file = bare.token_file
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, *file.parents[:2])] == [0o600, 0o700, 0o700]
    assert file.is_relative_to(home) and file.read_text() not in bare.log
    assert httpx.get(f"{bare.url}/v1/meta-models").status_code == 401
    with Client(bare.url.replace("127.0.0.1", "localhost")) as client:
        assert client.meta_models()


def test_a_user_without_the_file_is_refused(bare, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    with Client(bare.url) as client, pytest.raises(ServiceError, match="SMARTCAL_TOKEN") as caught:
        client.meta_models()
    assert caught.value.status == 401


def test_an_empty_token_file_proves_nothing(bare):
    with other_program() as (port, heard):
        bare.token_file.with_name(f"127.0.0.1-{port}").touch()  # as a power cut may leave it
        with Client(f"http://127.0.0.1:{port}") as client, pytest.raises(ServiceError, match="No token"):
            client.recommend([0.2, 0.8], [0, 1])
    assert len(heard) == 1


def test_the_token_does_not_go_through_a_proxy(bare, monkeypatch):
    with other_program() as (port, heard):
        for name in ("http_proxy", "HTTP_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{port}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        with Client(bare.url) as client:
            assert client.meta_models()
    assert heard == []


@pytest.mark.parametrize("no_proxy", ["", "127.0.0.1"])
def test_another_service_is_reached_by_the_proxy_of_the_environment(monkeypatch, no_proxy):
    # The client takes every address for another machine's, so that both listeners can be on loopback.
    monkeypatch.setattr("smartcal.service._connection.is_loopback", lambda host: False)
    with other_program() as (proxy_port, by_proxy), other_program() as (port, directly):
        monkeypatch.setenv("http_proxy", f"http://me:a%40b@127.0.0.1:{proxy_port}")
        monkeypatch.setenv("no_proxy", no_proxy)
        with Client(f"http://127.0.0.1:{port}/base/", "secret") as client:
            client._connection.send("GET", "jobs", limit=2)
    [request] = directly if no_proxy else by_proxy
    assert len(directly + by_proxy) == 1
    assert request.startswith(f"GET {'' if no_proxy else f'http://127.0.0.1:{port}'}/base/v1/jobs?limit=2 ")
    assert ("Basic bWU6YUBi" in request) == (not no_proxy)


@pytest.mark.parametrize("proxy", ["socks5://me:hidden@127.0.0.1:1", "http://me:hidden@127.0.0.1:99999"])
def test_an_unusable_proxy_is_named_without_its_password(monkeypatch, proxy):
    monkeypatch.setenv("https_proxy", proxy)
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(smartcal.InputError, match="HTTPS_PROXY") as error:
        Client("https://127.0.0.1:1", "secret")
    assert "hidden" not in str(error.value) and error.value.__context__ is None


@pytest.mark.parametrize("status", [307, 502])
def test_a_gateways_answer_is_neither_followed_nor_retried(status):
    with other_program() as (elsewhere, redirected):
        headers = {"Location": f"http://127.0.0.1:{elsewhere}/", "Content-Type": JSON}
        with (
            other_program(0, status, headers) as (port, heard),
            Client(f"http://127.0.0.1:{port}", "secret") as client,
            pytest.raises(ServiceError, match=f"answered {status}"),
        ):
            client.retrain()
    assert len(heard) == 1 and redirected == []


def test_the_next_program_on_the_port_gets_neither_the_token_nor_rows(bare):
    with Server("", token="", workers=0) as killed:
        port, token = httpx.URL(killed.url).port, killed.token_file.read_text()
        client = Client(killed.url)
        assert client.meta_models()
    with client:
        with other_program(port) as (_, heard), pytest.raises(ServiceError, match="No token was sent"):
            client.recommend([0.2, 0.8], [0, 1])
        [request] = heard
        assert request.startswith("GET /proof") and token not in request
        killed.token_file.chmod(0o666)
        with Server("", token="", workers=0, port=port) as restarted:
            assert client.meta_models() and restarted.token_file.read_text() != token
            assert stat.S_IMODE(restarted.token_file.stat().st_mode) == 0o600
            restarted.process.terminate()
            restarted.process.wait()
            assert not restarted.token_file.exists()

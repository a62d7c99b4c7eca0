"""Tokens, limits and bad requests."""

import io
import json
import os
import re
import socket
import subprocess
import zipfile

import httpx
import numpy as np
import pytest

from smartcal import InputError
from smartcal.service import Client, ServiceError
from smartcal.service._wire import NPZ, from_npz, to_npz
from tests.support.service import SMARTCAL, TOKEN, overconfident

SCORES, Y = overconfident(60, 2)
BODY = {"scores": SCORES.tolist(), "y": Y.tolist()}


def post_npz(server, body):
    return server.http.post("/v1/recommend", content=body, headers={"Content-Type": NPZ})


def test_every_v1_route_needs_the_token(server):
    paths = httpx.get(f"{server.url}/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths if path.startswith("/v1") for method in paths[path]]
    assert len(routes) > 9
    wrong = [
        "Bearer wrong",
        f"Bearer {TOKEN}x",
        f"Bearer {TOKEN[:-1]}",
        f"Basic {TOKEN}",
        "Bearer é".encode(),
    ]
    with httpx.Client(base_url=server.url) as http:
        for method, path in routes:
            for headers in [{}, *({"Authorization": value} for value in wrong)]:
                answer = http.request(method, re.sub(r"\{\w+\}", "0", path), headers=headers, json=BODY)
                assert (answer.status_code, answer.headers["WWW-Authenticate"]) == (401, "Bearer"), path
    for token, reason in [("", "No token was sent"), ("wrong", "The token is wrong")]:
        with Client(server.url, token) as client, pytest.raises(ServiceError, match=reason) as caught:
            client.recommend(SCORES, Y)
        assert caught.value.status == 401
    assert TOKEN not in server.log


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_another_address_than_loopback_is_refused_without_a_token(host):
    done = subprocess.run(
        # Should the guard fail, the bad address of the knowledge base ends the process before it serves.
        [SMARTCAL, "serve", "--host", host, "--port=0", "--kb=unknown://"],
        env=os.environ | {"SMARTCAL_TOKEN": " "},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert "Set SMARTCAL_TOKEN" in done.stderr


def test_a_port_in_use_is_reported(sqlite_server):
    done = subprocess.run(
        [SMARTCAL, "serve", "--port", sqlite_server.url.split(":")[-1]], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "Cannot listen" in done.stderr


@pytest.mark.parametrize("url", ["127.0.0.1:8000", "http://", "http://127.0.0.1:port"])
def test_the_client_refuses_a_malformed_address(url):
    with pytest.raises(InputError, match="http://HOST:PORT"):
        Client(url)


def test_limits_on_rows_classes_and_budget(server):
    for data, options, message in [
        (overconfident(20_001, 2), {}, "20,001 rows, over the limit of 20,000"),
        (overconfident(900, 51), {}, "51 classes, over the limit of 50"),
        ((SCORES, Y), {"budget": 201}, "budget is 201, over the limit of 200"),
    ]:
        calls = [server.client.submit, server.client.recommend, server.client.assess]
        for call in calls[:1] if "budget" in options else calls:
            with pytest.raises(InputError, match=message):
                call(*data, **options)
    assert server.http.post("/v1/jobs", json=BODY | {"budget": 201}).status_code == 422


def test_limits_on_the_bodys_size(server):
    with pytest.raises(InputError, match="over the limit of 8 MiB"):
        server.client.recommend(*overconfident(20_000, 55))
    np.savez_compressed(squeezed := io.BytesIO(), scores=np.zeros(2**20 + 1))
    chunked = (b" " * 2**20 for _ in range(9))
    for body, reason in [
        (chunked, "8 MiB"),
        (squeezed.getvalue(), "unpacks to"),
        (to_npz({"scores": np.zeros(2**21 + 1, bool)}), "more values than"),
    ]:
        answer = post_npz(server, body)
        assert (answer.status_code, reason in answer.json()["detail"]) == (413, True)

    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), timeout=240) as connection:
        headers = (
            f"Host: x\r\nAuthorization: Bearer {TOKEN}\r\nContent-Type: {NPZ}\r\nContent-Length: {10**10}"
        )
        connection.sendall(f"POST /v1/jobs HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        assert connection.recv(12) == b"HTTP/1.1 413"  # before any of the body was sent


def test_a_full_queue_answers_429_and_still_recommends(server, submit_long):
    jobs = [submit_long(server) for _ in range(3)]
    for call in (lambda: server.client.submit(SCORES, Y), server.client.retrain):
        with pytest.raises(ServiceError, match="limit of 3 jobs") as caught:
            call()
        assert caught.value.status == 429
    assert server.client.recommend(*overconfident(300, 3))
    for job in reversed(jobs):
        server.client.cancel(job)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (BODY | {"meta_model": "model.json"}, "no field 'meta_model'"),
        (BODY | {"scores": "scores.csv"}, "scores: Input should be a valid list"),
        (BODY | {"scores": [0.1, 0.2, None]}, "scores[2]: Input should be a valid number"),
        (BODY | {"scores": [None, 0.2]}, "scores[0]: Input should be a valid number"),
        (BODY | {"scores": [[0.5, 0.5], [0.5, "x"]]}, "scores[1][1]: Input should be a valid number"),
        (BODY | {"scores": [[0.5, 0.5], [1.0]]}, "different lengths"),
        (BODY | {"y": [[0, 1], [1]]}, "different lengths"),
        (BODY | {"columns": ["a"]}, "1 names in columns but 2 score columns"),
        (BODY | {"segments": [1] * 60, "categorical": [True, True]}, "each of the 1 segment columns"),
        (BODY | {"segments": [[1, 2], [1]], "categorical": [True]}, "different lengths"),
        (BODY | {"time": ["a"] * 60, "time_order": ["b"]}, "names in time_order"),
        (BODY | {"contribute_as": "a\0b"}, "contribute_as: String should match"),
        ({"scores": [0.5]}, "y: Field required"),
        ({"scores": [0.5], "labels": [1]}, "no field 'labels'; there are scores"),
        ([], "must be a JSON object"),
        ("{", "not JSON"),
        ("[" * 100_000, "not JSON"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_bad_body_is_explained(sqlite_server, body, reason):
    content = body if isinstance(body, str) else json.dumps(body)
    answer = sqlite_server.http.post(
        "/v1/jobs", content=content, headers={"Content-Type": "application/json"}
    )
    assert answer.status_code == 422
    assert reason in answer.json()["detail"]


def test_bad_archives_are_explained(sqlite_server):
    np.savez(pickled := io.BytesIO(), scores=SCORES, y=Y.astype(object))
    with zipfile.ZipFile(boastful := io.BytesIO(), "w") as archive, archive.open("scores.npy", "w") as member:
        np.lib.format.write_array_header_1_0(
            member, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
        )
    for body, reason in [
        (pickled.getvalue(), "holds object"),
        (to_npz({"scores": SCORES, "y": Y, "classes": np.zeros((10**6, 0))}), "and some values"),
        (boastful.getvalue(), "values that it declares"),
        (to_npz({"scores": SCORES, "y": Y})[:-30], "not a usable .npz"),
        (to_npz({"scores": SCORES, "y": np.full(60, 2**31, "u4").view("U1")}), "not Unicode"),
        (to_npz({"scores": SCORES, "y": Y, "metric": np.zeros(3)}), "metric: Input should be a valid string"),
    ]:
        answer = post_npz(sqlite_server, body)
        assert (answer.status_code, reason in answer.json()["detail"]) == (422, True), answer.text
    assert sqlite_server.http.post("/v1/recommend", data={"scores": "1"}).status_code == 415


def test_damage_anywhere_in_an_archive_is_an_input_error_or_harmless():
    np.savez_compressed(buffer := io.BytesIO(), y=np.arange(3))
    refused = 0
    for sound in (buffer.getvalue(), to_npz({"y": np.arange(3)})):
        for position in range(len(sound)):
            for flip in (0x01, 0xFF):
                damaged = bytearray(sound)
                damaged[position] ^= flip
                try:
                    assert all(
                        list(array) == [0, 1, 2] for array in from_npz(bytes(damaged), 10_000)[1].values()
                    )
                except InputError:
                    refused += 1
    assert refused > 500


def test_a_wrong_route_says_where_the_routes_are_listed(sqlite_server):
    for method, path, status in [("POST", "/v1/calibrators/a/predict", 404), ("GET", "/v1/recommend", 405)]:
        answer = sqlite_server.http.request(method, path)
        assert answer.status_code == status
        assert f"no route {method} {path}. The page /docs" in answer.json()["detail"]
    assert answer.headers["Allow"] == "POST"

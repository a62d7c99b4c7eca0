"""The client's HTTP side: addresses, encodings, errors and retries."""

import io
import json
import math
import secrets
import time
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlencode
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.util import Url, parse_url

from smartcal.deadline import Deadline
from smartcal.doubts import DoubtWarning
from smartcal.errors import InputError, SmartCalError, SmartCalWarning
from smartcal.service._messages import IDLE_SECONDS, RETRY_SECONDS, library_error
from smartcal.service._rows import without_defaults
from smartcal.service._tokens import PROOF_ROUTE, found_token, given_token, is_loopback, proof
from smartcal.service._wire import JSON, NPZ, from_npz, to_json, to_npz

# The time-out applies to each block of an upload, so that a slow one does not run into it.
_POOL: dict[str, Any] = {"maxsize": 32, "blocksize": 2**20, "retries": False}


class ServiceError(SmartCalError):
    """The service refused, failed or did not answer.

    Parameters
    ----------
    message : str
        The cause.
    status : int, default=None
        The HTTP status, or None if there was no answer. It is 401 for a wrong token, 404 for an unknown job,
        name or version, 408 for an upload that stalled, 429 for a full queue, and 503 if the service is
        busy or its database is away.

    Examples
    --------
    >>> ServiceError("The queue is full.", 429).status
    429
    """

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def repeat_warnings(answer: Mapping[str, Any], stacklevel: int = 2) -> None:
    """Give an answer's warnings, each in the category that the library gave it."""
    for message in answer["warnings"]:
        category = DoubtWarning if message in answer["doubts"] else SmartCalWarning
        warnings.warn(message, category, stacklevel=stacklevel + 1)


def _read_url(text: str) -> Url:
    with suppress(ValueError):
        if (url := parse_url(text.rstrip("/"))).scheme in ("http", "https") and url.host:
            return url
    raise InputError("The service's URL must be http://HOST:PORT or https://HOST:PORT.")


def _through_any_proxy(url: Url) -> urllib3.PoolManager:
    """By the proxy that the environment names for this address, if there is one."""
    proxies = getproxies()
    if not (named := proxies.get(str(url.scheme), proxies.get("all"))) or proxy_bypass(str(url.netloc)):
        return urllib3.PoolManager(**_POOL)
    with suppress(ValueError):  # its message could show the proxy's password
        proxy = parse_url(named if "://" in named else f"http://{named}")
        login = urllib3.make_headers(proxy_basic_auth=proxy.auth and unquote(proxy.auth))
        return urllib3.ProxyManager(proxy._replace(auth=None).url, proxy_headers=login, **_POOL)
    raise InputError(
        f"The proxy in {str(url.scheme).upper()}_PROXY or ALL_PROXY must be http://HOST:PORT or "
        f"https://HOST:PORT. To connect without it, add {url.host} to NO_PROXY."
    )


def _problem(answer: urllib3.BaseHTTPResponse) -> dict[str, Any]:
    """The fields of the service's error. A gateway in front of it may answer with anything."""
    with suppress(ValueError):
        if isinstance(found := answer.json(), dict):
            return found
    return {}


class Connection:
    def __init__(self, url: str, token: str | None, timeout: float, binary: bool) -> None:
        self._token, self._url, self.timeout = given_token(token), _read_url(url), timeout
        media_type, self._encode = (NPZ, to_npz) if binary else (JSON, to_json)
        self._headers = {"Content-Type": media_type, "Accept": f"{media_type}, {JSON}"}
        is_local = self._url.scheme == "http" and is_loopback(str(self._url.host))
        self._finds_token = is_local and not self._token
        # Another program can listen on ::1, which is localhost too. `serve --host localhost` means this one.
        if self._finds_token and self._url.host == "localhost":
            self._url = self._url._replace(host="127.0.0.1")
        # A proxy that the environment names must not see a local service's token.
        self._pools = urllib3.PoolManager(**_POOL) if is_local else _through_any_proxy(self._url)
        self._address = self._url._replace(auth=None).url
        self._pool = self._pools.connection_from_url(self._address)
        self._used_at = time.monotonic()

    def close(self) -> None:
        self._pool.close()
        self._used_at = -math.inf  # a later call connects again

    def _request(
        self, method: str, path: str, body: bytes = b"", token: str = ""
    ) -> urllib3.BaseHTTPResponse:
        if time.monotonic() - self._used_at > IDLE_SECONDS:  # the service may be about to hang up
            self._pools.clear()
            self._pool = self._pools.connection_from_url(self._address)
        headers = self._headers | {"Content-Length": str(len(body))}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        # A proxy needs the whole address, unless it only carries a TLS connection.
        start = self._address if self._pools.proxy and self._url.scheme == "http" else self._url.path or ""
        try:
            answer = self._pool.urlopen(
                method, start + path, io.BytesIO(body), headers, assert_same_host=False, timeout=self.timeout
            )
        except urllib3.exceptions.HTTPError as error:
            cause = error.__cause__ or error.__context__ or error
            raise ServiceError(f"No answer from the service at {self._url.netloc}: {cause}") from error
        self._used_at = time.monotonic()
        return answer

    def _local_token(self) -> str:
        """The token of this user's service, once the listener has shown that it is that service."""
        challenge = secrets.token_hex(16)
        answer = self._request("GET", f"{PROOF_ROUTE}?challenge={challenge}")
        # It is read after the answer, by when a starting service has written it.
        token = found_token(str(self._url.host).strip("[]"), self._url.port or 80)
        if not token or not secrets.compare_digest(answer.data, proof(token, challenge).encode()):
            raise ServiceError(
                f"No token was sent, and no rows: what listens at {self._url.netloc} is not a service "
                "that you started without SMARTCAL_TOKEN. If you trust it, give its token as token= or in "
                "SMARTCAL_TOKEN.",
                401,
            )
        return token

    def send(
        self, method: str, path: str, fields: dict[str, Any] | None = None, **query: Any
    ) -> urllib3.BaseHTTPResponse:
        """The successful answer. A busy service is asked again until the time-out."""
        body = self._encode(without_defaults(fields)) if fields else b""
        path = f"/v1/{path}?{urlencode(without_defaults(query), doseq=True)}" if query else f"/v1/{path}"
        deadline = Deadline.after(self.timeout - RETRY_SECONDS)
        while True:
            token = self._local_token() if self._finds_token else self._token
            if (answer := self._request(method, path, body, token)).status < 300:
                return answer
            problem = _problem(answer)
            if problem.get("error_type") != "BusyError" or deadline.passed:
                detail = problem.get("detail", f"The service answered {answer.status} {answer.reason}.")
                raise library_error(problem, detail) or ServiceError(detail, answer.status)
            time.sleep(RETRY_SECONDS)

    def compute(self, path: str, fields: dict[str, Any]) -> dict[str, Any]:
        """Post the fields, repeat the answer's warnings, and return its fields."""
        response = self.send("POST", path, fields)
        is_binary = response.headers["content-type"] == NPZ
        text, arrays = from_npz(response.data) if is_binary else (response.data, {})
        answer = json.loads(text) | arrays
        repeat_warnings(answer, stacklevel=3)
        return answer

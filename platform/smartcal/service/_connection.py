"""The client's HTTP side: addresses, encodings, errors and retries."""

import json
import os
import time
import warnings
from collections.abc import Mapping
from typing import Any

import httpx

from smartcal.doubts import DoubtWarning
from smartcal.errors import InputError, SmartCalError, SmartCalWarning
from smartcal.service._wire import JSON, NPZ, from_npz, to_json, to_npz


class ServiceError(SmartCalError):
    """The service refused, failed or did not answer.

    Parameters
    ----------
    message : str
        The cause.
    status : int, default=None
        The HTTP status, if there is one.

    Examples
    --------
    >>> ServiceError("The queue is full.", 429).status
    429
    """

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def remote_error(error_type: str | None, message: str, status: int | None = None) -> SmartCalError:
    """The library's own exception where the service met one."""
    return InputError(message) if error_type == "InputError" else ServiceError(message, status)


def repeat_warnings(answer: Mapping[str, Any], stacklevel: int = 2) -> None:
    """Give an answer's warnings, each in the category that the library gave it."""
    for message in answer["warnings"]:
        category = DoubtWarning if message in answer.get("doubts", ()) else SmartCalWarning
        warnings.warn(message, category, stacklevel=stacklevel + 1)


def _is_http_url(text: str) -> bool:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        return False
    return url.scheme in ("http", "https") and bool(url.host)


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    """None is the default of every field but ``preserve``."""
    return {name: value for name, value in fields.items() if value is not None or name == "preserve"}


class Connection:
    def __init__(self, url: str, token: str | None, timeout: float, binary: bool) -> None:
        token = (os.environ.get("SMARTCAL_TOKEN", "") if token is None else token).strip()
        if not (token.isascii() and token.isprintable()):
            raise InputError("The token must be printable ASCII.")
        if not _is_http_url(url):
            raise InputError("The service's URL must be http://HOST:PORT or https://HOST:PORT.")
        media_type, self._encode = (NPZ, to_npz) if binary else (JSON, to_json)
        headers = {"Content-Type": media_type, "Accept": f"{media_type}, {JSON}"}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        self._http = httpx.Client(base_url=f"{url.rstrip('/')}/v1/", headers=headers, timeout=timeout)
        self.timeout = timeout

    def close(self) -> None:
        self._http.close()

    def send(
        self, method: str, path: str, fields: dict[str, Any] | None = None, **query: Any
    ) -> httpx.Response:
        """The successful answer. A busy service has done nothing, so it is asked again until the time-out."""
        body = self._encode(_given(fields)) if fields else None
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                response = self._http.request(method, path, content=body, params=_given(query))
            except httpx.TransportError as error:
                raise ServiceError(
                    f"No answer from the service at {self._http.base_url.netloc.decode()}: {error}"
                ) from error
            if response.is_success:
                return response
            problem = response.json() if response.headers.get("content-type") == JSON else {}
            if problem.get("error_type") == "BusyError":
                pause = float(response.headers["retry-after"])
                if time.monotonic() + pause < deadline:
                    time.sleep(pause)
                    continue
            status = f"The service answered {response.status_code} {response.reason_phrase}."
            raise remote_error(problem.get("error_type"), problem.get("detail", status), response.status_code)

    def compute(self, path: str, fields: dict[str, Any]) -> dict[str, Any]:
        """Post the fields, repeat the answer's warnings, and return its fields."""
        response = self.send("POST", path, fields)
        is_binary = response.headers["content-type"] == NPZ
        text, arrays = from_npz(response.content) if is_binary else (response.content, {})
        answer = json.loads(text) | arrays
        repeat_warnings(answer, stacklevel=3)
        return answer

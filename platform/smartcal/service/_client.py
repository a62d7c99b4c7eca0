"""The service's client."""

import json
import math
import os
import time
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

import httpx
import numpy as np

from smartcal.errors import InputError, SmartCalError, SmartCalWarning
from smartcal.inputs import Array, column_names, read_matrix, read_sample, read_seed
from smartcal.service._messages import Job, MetaModelInfo
from smartcal.service._wire import JSON, NPZ, from_npz, to_json, to_npz

if TYPE_CHECKING:
    from smartcal.calibrators import MapEstimator
    from smartcal.meta import Recommendation

_LIBRARY_ERRORS: dict[str | None, type[InputError]] = {"InputError": InputError}


class ServiceError(SmartCalError):
    """The service refused, failed or did not answer. ``status`` is the HTTP status, if there is one."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def _scores(scores: Any) -> dict[str, Any]:
    return {"scores": read_matrix(scores), "columns": column_names(scores)}


def _labelled(scores: Any, y: Any, *, calibrators: Any, **rules: Any) -> dict[str, Any]:
    """The input gate runs here too, so that anything the library takes can be sent as plain arrays."""
    from smartcal.calibrators import read_pool

    sample, schema = read_sample(scores, y, warn=False, **rules)
    return _scores(scores) | {
        "y": schema.classes[sample.y],
        "classes": schema.classes.tolist(),
        "input_kind": schema.input_kind,
        "sample_weight": None if rules["sample_weight"] is None else sample.weight,
        "groups": sample.groups,
        "calibrators": None if calibrators is None else read_pool(calibrators),
    }


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _path(job: Job | str) -> str:
    return f"jobs/{quote(job.id if isinstance(job, Job) else job, safe='')}"


def _is_http_url(text: str) -> bool:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        return False
    return url.scheme in ("http", "https") and bool(url.host)


def _repeat_warnings(messages: list[str]) -> None:
    for message in messages:
        warnings.warn(message, SmartCalWarning, stacklevel=3)


class Client:
    """Calls a SmartCal service, with the library's arguments, errors and warnings.

    Parameters
    ----------
    url : str
        Where ``smartcal serve`` listens.
    token : str, optional
        By default, ``SMARTCAL_TOKEN``.
    timeout : float
        Seconds to wait for an answer; also how long `wait` bears with a service that is away.
    binary : bool
        Whether arrays travel as ``.npz`` rather than as JSON. The answers are the same.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        token: str | None = None,
        *,
        timeout: float = 60,
        binary: bool = True,
    ) -> None:
        token = (os.environ.get("SMARTCAL_TOKEN", "") if token is None else token).strip()
        if not (token.isascii() and token.isprintable()):
            raise InputError("The token must be printable ASCII.")
        if not _is_http_url(url):
            raise InputError("The service's URL must be http://HOST:PORT or https://HOST:PORT.")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._http = httpx.Client(base_url=f"{url.rstrip('/')}/v1/", headers=headers, timeout=timeout)
        self._timeout = timeout
        self._binary = binary

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, method: str, path: str, fields: dict[str, Any] | None = None) -> httpx.Response:
        media_type, encode = (NPZ, to_npz) if self._binary else (JSON, to_json)
        headers = {"Content-Type": media_type, "Accept": f"{media_type}, {JSON}"}
        try:
            response = self._http.request(
                method, path, content=encode(fields) if fields else None, headers=headers
            )
        except httpx.TransportError as error:
            raise ServiceError(
                f"No answer from the service at {self._http.base_url.netloc.decode()}: {error}"
            ) from error
        if response.is_success:
            return response
        problem = response.json() if response.headers.get("content-type") == JSON else {}
        message = problem.get(
            "detail", f"The service answered {response.status_code} {response.reason_phrase}."
        )
        if known := _LIBRARY_ERRORS.get(problem.get("error_type")):
            raise known(message)
        raise ServiceError(message, response.status_code)

    def recommend(
        self,
        scores: Any,
        y: Any,
        metric: str = "log_loss",
        top_k: int | None = None,
        threshold: float | None = None,
        *,
        input_kind: str = "probabilities",
        classes: Any = None,
        classifier: str | None = None,
        calibrators: Sequence[str] | None = None,
        sample_weight: Any = None,
    ) -> "list[Recommendation]":
        """`smartcal.recommend`, by the service's meta-model."""
        from smartcal.meta import Recommendation

        rules = {"input_kind": input_kind, "classes": classes, "sample_weight": sample_weight}
        fields = _labelled(scores, y, calibrators=calibrators, **rules)
        fields |= {"metric": metric, "top_k": top_k, "threshold": threshold, "classifier": classifier}
        answer = self._call("POST", "recommend", _given(fields)).json()
        _repeat_warnings(answer["warnings"])
        return [Recommendation(**setting) for setting in answer["recommendations"]]

    def submit(
        self,
        scores: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        metric: str = "log_loss",
        budget: int | None = None,
        time_limit: float | None = None,
        input_kind: str = "probabilities",
        classes: Any = None,
        classifier: str | None = None,
        calibrators: Sequence[str] | None = None,
        blend: bool = True,
        random_state: Any = 0,
        contribute_as: str | None = None,
    ) -> Job:
        """Queue ``SmartCal(...).fit(...)``. ``contribute_as`` keeps the rows, as a data set of that name."""
        rules = {
            "input_kind": input_kind,
            "classes": classes,
            "sample_weight": sample_weight,
            "groups": groups,
        }
        fields = _labelled(scores, y, calibrators=calibrators, **rules)
        fields |= {"metric": metric, "budget": budget, "time_limit": time_limit, "classifier": classifier}
        fields |= {"blend": blend, "random_state": read_seed(random_state), "contribute_as": contribute_as}
        return Job(**self._call("POST", "jobs", _given(fields)).json())

    def fit(
        self, scores: Any, y: Any, sample_weight: Any = None, groups: Any = None, **options: Any
    ) -> "MapEstimator":
        """`submit`, `wait` and `calibrator` in one call."""
        return self.calibrator(self.wait(self.submit(scores, y, sample_weight, groups, **options)))

    def job(self, job: Job | str) -> Job:
        """The job as it is now."""
        return Job(**self._call("GET", _path(job)).json())

    def wait(self, job: Job | str, timeout: float = math.inf) -> Job:
        """The job once it is done. Raises its error if it fails, and `TimeoutError` if it takes too long."""
        started = answered = time.monotonic()
        while True:
            try:
                latest = self.job(job)
                answered = time.monotonic()
                if latest.ended:
                    break
            except ServiceError as error:
                if error.status not in (None, 502, 503, 504) or time.monotonic() - answered > self._timeout:
                    raise
            waited = time.monotonic() - started
            if waited >= timeout:
                raise TimeoutError(f"The job has not ended after {timeout:g} seconds. It carries on.")
            time.sleep(min(0.05 + waited / 10, 2))
        if latest.status != "done":
            error_class = _LIBRARY_ERRORS.get(latest.error_type, ServiceError)
            raise error_class(latest.error or f"The job {latest.id} was cancelled.")
        _repeat_warnings(latest.warnings)
        return latest

    def cancel(self, job: Job | str) -> Job:
        """Stop a job and delete its upload. A job that has ended stays as it is."""
        return Job(**self._call("POST", f"{_path(job)}/cancel").json())

    def calibrator(self, job: Job | str) -> "MapEstimator":
        """A job's calibrator, as `smartcal.load` gives it: it predicts and saves without the service."""
        from smartcal._loading import load_document

        return load_document(self._call("GET", f"{_path(job)}/calibrator").json())

    def predict_proba(self, job: Job | str, scores: Any) -> Array:
        """Apply a job's calibrator on the server."""
        answer = self._call("POST", f"{_path(job)}/apply", _given(_scores(scores))).content
        return np.array((from_npz(answer)[1] if self._binary else json.loads(answer))["probabilities"])

    def retrain(self) -> Job:
        """Queue the training of a meta-model, which goes live if it is no worse than the current one."""
        return Job(**self._call("POST", "meta-models/retrain").json())

    def meta_models(self) -> list[MetaModelInfo]:
        return [MetaModelInfo(**info) for info in self._call("GET", "meta-models").json()]

    def activate(self, version: int) -> MetaModelInfo:
        """Roll back, or forward, to a version; 0 is the shipped one."""
        return MetaModelInfo(**self._call("POST", f"meta-models/{version:d}/activate").json())

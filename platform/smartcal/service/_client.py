"""The service's client."""

import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

import numpy as np

from smartcal.inputs import Array, column_names, read_matrix, read_sample, read_seed
from smartcal.service._connection import Connection, ServiceError, remote_error, repeat_warnings
from smartcal.service._messages import CalibratorInfo, Job, JobKind, JobStatus, MetaModelInfo
from smartcal.service._references import check_name
from smartcal.service._wire import narrowed

if TYPE_CHECKING:
    from smartcal.calibrators import MapEstimator
    from smartcal.meta import Recommendation


def _scores(scores: Any) -> dict[str, Any]:
    return {"scores": narrowed(read_matrix(scores)), "columns": column_names(scores)}


def _labelled(scores: Any, y: Any, *, calibrators: Any, **rules: Any) -> dict[str, Any]:
    """The input gate runs here too, so that anything the library takes can be sent as plain arrays."""
    from smartcal.calibrators import read_pool

    sample, schema = read_sample(scores, y, warn=False, **rules)
    # An array of text pads every label to the longest, at four bytes a character; a list does not.
    labels = schema.classes.astype(object) if schema.classes.dtype.kind == "U" else schema.classes
    return _scores(scores) | {
        "y": labels[sample.y],
        "classes": schema.classes.tolist(),
        "input_kind": schema.input_kind,
        "sample_weight": None if rules["sample_weight"] is None else sample.weight,
        "groups": sample.groups,
        "calibrators": None if calibrators is None else read_pool(calibrators),
    }


def _path(collection: str, item: Job | str) -> str:
    # Dots are escaped too, since "." and ".." would name another route.
    return f"{collection}/{quote(item.id if isinstance(item, Job) else item, safe='').replace('.', '%2E')}"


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
        self._connection = Connection(url, token, timeout, binary)

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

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
        answer = self._connection.compute("recommend", fields)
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
        return Job(**self._connection.send("POST", "jobs", fields).json())

    def fit(
        self, scores: Any, y: Any, sample_weight: Any = None, groups: Any = None, **options: Any
    ) -> "MapEstimator":
        """`submit`, `wait` and `calibrator` in one call."""
        return self.calibrator(self.wait(self.submit(scores, y, sample_weight, groups, **options)))

    def job(self, job: Job | str) -> Job:
        """The job as it is now."""
        return Job(**self._connection.send("GET", _path("jobs", job)).json())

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
                if (
                    error.status not in (None, 502, 503, 504)
                    or time.monotonic() - answered > self._connection.timeout
                ):
                    raise
            waited = time.monotonic() - started
            if waited >= timeout:
                raise TimeoutError(f"The job has not ended after {timeout:g} seconds. It carries on.")
            time.sleep(min(0.05 + waited / 10, 2))
        if latest.status != "done":
            raise remote_error(latest.error_type, latest.error or f"The job {latest.id} was cancelled.")
        repeat_warnings(latest.warnings)
        return latest

    def cancel(self, job: Job | str) -> Job:
        """Stop a job and delete its upload. A job that has ended stays as it is."""
        return Job(**self._connection.send("POST", f"{_path('jobs', job)}/cancel").json())

    def jobs(
        self,
        status: JobStatus | None = None,
        kind: JobKind | None = None,
        *,
        limit: int = 100,
        before: Job | str | None = None,
    ) -> list[Job]:
        """Jobs, newest first, without their leaderboards."""
        query = {"status": status, "kind": kind, "limit": limit, "before": getattr(before, "id", before)}
        return [Job(**job) for job in self._connection.send("GET", "jobs", **query).json()]

    def calibrator(self, job: Job | str) -> "MapEstimator":
        """A calibrator, as `smartcal.load` gives it: it predicts and saves without the service."""
        from smartcal._loading import load_document

        return load_document(self._connection.send("GET", _path("calibrators", job)).json())

    def predict_proba(self, job: Job | str, scores: Any) -> Array:
        """Apply a calibrator on the server."""
        answer = self._connection.compute(f"{_path('calibrators', job)}/apply", _scores(scores))
        return np.array(answer["probabilities"])

    def publish(self, name: str, calibrator: "Job | str | MapEstimator") -> CalibratorInfo:
        """Make a calibrator the next version of a name, and the active one."""
        check_name(name)
        if isinstance(calibrator, Job | str):
            fields = {"job": getattr(calibrator, "id", calibrator)}
        else:
            fields = {"calibrator": calibrator.to_document()}
        return CalibratorInfo(**self._connection.send("POST", _path("calibrators", name), fields).json())

    def published(self, name: str | None = None) -> list[CalibratorInfo]:
        """The active version of each name, or every version of one."""
        return [
            CalibratorInfo(**info) for info in self._connection.send("GET", "calibrators", name=name).json()
        ]

    def retrain(self) -> Job:
        """Queue the training of a meta-model, which goes live unless it is clearly worse."""
        return Job(**self._connection.send("POST", "meta-models/retrain").json())

    def meta_models(self) -> list[MetaModelInfo]:
        return [MetaModelInfo(**info) for info in self._connection.send("GET", "meta-models").json()]

    def activate(self, version: int, name: str | None = None) -> MetaModelInfo | CalibratorInfo:
        """Roll back, or forward, to a version of the meta-model or of a published name."""
        path = "meta-models" if name is None else _path("calibrators", name)
        info = self._connection.send("POST", f"{path}/{version:d}/activate").json()
        return MetaModelInfo(**info) if name is None else CalibratorInfo(**info)

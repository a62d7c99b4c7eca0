"""The service's client. Its calls pass the library's arguments on by name, and the server checks them."""

import json
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_exponential

from smartcal.calibration import BaseRateEstimate, Calibration, as_calibration, to_document
from smartcal.deadline import Deadline
from smartcal.errors import InputError
from smartcal.estimator import Estimator
from smartcal.inputs import Array, Segments
from smartcal.serialisation import PathLike, atomic_write
from smartcal.service._connection import Connection, ServiceError, repeat_warnings
from smartcal.service._messages import (
    WARNINGS_HEADER,
    CalibratorInfo,
    Findings,
    Job,
    JobKind,
    JobStatus,
    MetaModelInfo,
    library_error,
)
from smartcal.service._request_messages import check_name
from smartcal.service._rows import as_fields

if TYPE_CHECKING:
    from smartcal.meta import Recommendation

#: A job, a job's id or a published name on the server; or something fitted here.
Source = Job | str | Estimator | Calibration


def _route(collection: str, item: Job | str) -> str:
    # Dots are escaped too, since "." and ".." would name another route.
    return f"{collection}/{quote(item.id if isinstance(item, Job) else item, safe='').replace('.', '%2E')}"


def _stored_or_sent(calibrator: Source) -> str | dict[str, Any]:
    """A reference to a calibrator on the server, or the content of a local one's file."""
    if isinstance(calibrator, Job | str):
        return calibrator.id if isinstance(calibrator, Job) else calibrator
    return to_document(as_calibration(calibrator))


def _is_away(error: BaseException) -> bool:
    return isinstance(error, ServiceError) and error.status in (None, 502, 503, 504)


class Client:
    """Calls a SmartCal service, with the library's arguments, errors and warnings.

    Bad input raises `InputError`, as in the library. Any other refusal or failure raises `ServiceError`.
    Calls that use a calibrator take as ``job`` a tuning job, its id, a published name or ``NAME@VERSION``.

    Parameters
    ----------
    url : str, default="http://127.0.0.1:8000"
        Where ``smartcal serve`` listens.
    token : str, default=None
        None takes ``SMARTCAL_TOKEN`` from the environment, or else the token that your own service on this
        machine made.
    timeout : float, default=60
        Seconds to wait for an answer; also how long a busy service is asked again, and how long `wait`
        bears with one that is away.
    binary : bool, default=True
        Whether arrays travel as ``.npz`` rather than as JSON. The answers are the same.

    Examples
    --------
    >>> with Client("http://127.0.0.1:8000") as client:  # doctest: +SKIP
    ...     job = client.wait(client.submit(scores, y))
    ...     client.publish("churn", job)
    ...     proba = client.predict_proba("churn", new_scores)
    >>> Client("127.0.0.1:8000")
    Traceback (most recent call last):
    smartcal.errors.InputError: The service's URL must be http://HOST:PORT or https://HOST:PORT.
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
        """Close the connections, as leaving a ``with`` block does."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def recommend(
        self,
        scores: ArrayLike,
        y: ArrayLike,
        metric: str = "log_loss",
        top_k: int | None = None,
        threshold: float | None = None,
        **options: Any,
    ) -> "list[Recommendation]":
        """`smartcal.recommend`, by the service's meta-model.

        Parameters
        ----------
        scores, y, metric, top_k, threshold, **options
            As in `smartcal.recommend`, except ``meta_model``.

        Returns
        -------
        list of Recommendation
            Best first.
        """
        from smartcal.meta import Recommendation

        fields = as_fields(scores=scores, y=y, metric=metric, top_k=top_k, threshold=threshold, **options)
        answer = self._connection.compute("recommend", fields)
        return [Recommendation(**setting) for setting in answer["recommendations"]]

    def assess(self, scores: ArrayLike | Mapping[str, ArrayLike], y: ArrayLike, **options: Any) -> Findings:
        """`smartcal.assess`: whether a model is calibrated as it is.

        Parameters
        ----------
        scores : array-like of shape (n,) or (n, K), or dict
            A dict holds several models' scores for the same rows, by name, and compares them.
        y, **options
            As in `smartcal.assess`. With ``report=True`` the answer holds an HTML page too.

        Returns
        -------
        Findings
        """
        fields = as_fields(isinstance(scores, Mapping), scores=scores, y=y, **options)
        return Findings(**self._connection.compute("assess", fields))

    def estimate_rate(
        self, scores: ArrayLike | Mapping[str, ArrayLike], y: ArrayLike, **options: Any
    ) -> Findings:
        """`smartcal.estimate_rate`: the true share of a class, from a few labels.

        Parameters
        ----------
        scores, y, **options
            As in `smartcal.estimate_rate`.

        Returns
        -------
        Findings
            Its ``result`` holds the rate's ``value``, ``low`` and ``high``.
        """
        fields = as_fields(isinstance(scores, Mapping), scores=scores, y=y, **options)
        return Findings(**self._connection.compute("rate", fields))

    def choose_rows(
        self, scores: ArrayLike | Mapping[str, ArrayLike], n: int, **options: Any
    ) -> pd.DataFrame:
        """`smartcal.choose_rows`: the rows to label next.

        Parameters
        ----------
        scores, n, **options
            As in `smartcal.choose_rows`.

        Returns
        -------
        DataFrame
            ``row`` and ``weight``.
        """
        fields = as_fields(isinstance(scores, Mapping), scores=scores, n=n, **options)
        return pd.DataFrame(self._connection.compute("sample", fields), columns=["row", "weight"])

    def submit(
        self,
        scores: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        segments: Segments | None = None,
        *,
        start_from: Source | None = None,
        **options: Any,
    ) -> Job:
        """Queue ``SmartCal(...).fit(...)``. A `DoubtError` is raised here, and nothing is queued.

        Parameters
        ----------
        scores, y, sample_weight, groups, segments
            As in `SmartCal.fit`.
        start_from : Job, str or calibrator, default=None
            The calibrator to stay near: a job, a published name, ``NAME@VERSION``, or a fitted or loaded
            calibrator. A text is never a file's name.
        **options
            The other arguments of `SmartCal` and its ``fit``, except ``meta_model`` and ``device``. Also:

            - ``multi_label=True`` fits a `MultiLabelSmartCal`, whose ``labels`` are then ``classes``.
            - ``combine=True`` fits a `StackedSmartCal` to a dict or a frame of scores.
            - ``costs``, ``max_error``, ``min_precision`` or ``min_recall``, with ``confidence``, fits a
              `DecisionRule`.
            - ``sets`` ("aps", "raps" or "lac") or ``alpha`` (0.1) fits prediction sets.
            - ``gain=True`` runs `smartcal.estimate_gain` too, for the job's ``gain``.
            - ``contribute_as`` keeps the rows in the knowledge base, as a data set of this name.

        Returns
        -------
        Job
            Queued; see `wait`.
        """
        options |= {"sample_weight": sample_weight, "groups": groups, "segments": segments}
        options["start_from"] = None if start_from is None else _stored_or_sent(start_from)
        return Job(**self._connection.send("POST", "jobs", as_fields(scores=scores, y=y, **options)).json())

    def fit(self, scores: ArrayLike, y: ArrayLike, *columns: Any, **options: Any) -> Estimator:
        """`submit`, `wait` and `calibrator` in one call.

        Parameters
        ----------
        scores, y, *columns, **options
            As in `submit`.

        Returns
        -------
        calibrator
            As `smartcal.load` gives it.
        """
        return self.calibrator(self.wait(self.submit(scores, y, *columns, **options)))

    def job(self, job: Job | str) -> Job:
        """Fetch a job as it is now.

        Parameters
        ----------
        job : Job or str
            The job or its id.

        Returns
        -------
        Job
        """
        return Job(**self._connection.send("GET", _route("jobs", job)).json())

    def wait(self, job: Job | str, timeout: float = math.inf) -> Job:
        """Wait until a job is done, and give its warnings. If it fails, raise its error.

        Parameters
        ----------
        job : Job or str
            The job or its id.
        timeout : float, default=inf
            Seconds after which to raise `TimeoutError`. The job carries on.

        Returns
        -------
        Job
        """
        pause, deadline = 0.05, Deadline.after(timeout)
        patiently = Retrying(
            retry=retry_if_exception(_is_away),
            wait=wait_exponential(0.05, max=2),
            stop=stop_after_delay(min(self._connection.timeout, timeout)),
            reraise=True,
        )
        while not (latest := patiently(self.job, job)).ended:
            if deadline.passed:
                raise TimeoutError(f"The job has not ended after {timeout:g} seconds. It carries on.")
            time.sleep(pause := min(1.1 * pause, 2))
        if latest.status != "done":
            message = latest.error or f"The job {latest.id} was cancelled."
            raise library_error(dict(latest), message) or ServiceError(message)
        repeat_warnings(dict(latest))
        return latest

    def cancel(self, job: Job | str) -> Job:
        """Stop a job and delete its upload. A job that has ended stays as it is.

        Parameters
        ----------
        job : Job or str
            The job or its id.

        Returns
        -------
        Job
        """
        return Job(**self._connection.send("POST", f"{_route('jobs', job)}/cancel").json())

    def jobs(
        self,
        status: JobStatus | None = None,
        kind: JobKind | None = None,
        *,
        limit: int = 100,
        before: Job | str | None = None,
    ) -> list[Job]:
        """List jobs, newest first.

        Parameters
        ----------
        status : {"queued", "running", "done", "failed", "cancelled"}, default=None
        kind : {"tune", "train"}, default=None
        limit : int, default=100
            At most 1,000.
        before : Job or str, default=None
            The last job of the previous page.

        Returns
        -------
        list of Job
            Without their leaderboards.
        """
        query = {"status": status, "kind": kind, "limit": limit, "before": getattr(before, "id", before)}
        return [Job(**job) for job in self._connection.send("GET", "jobs", None, **query).json()]

    def publish(self, name: str, calibrator: Source) -> CalibratorInfo:
        """Make a calibrator the next version of a name, and the active one.

        Parameters
        ----------
        name : str
            Up to 100 letters, digits, ``_``, ``.`` and ``-``.
        calibrator : Job, str or calibrator
            A tuning job that is done, its id, or a fitted or loaded calibrator.

        Returns
        -------
        CalibratorInfo
        """
        check_name(name)
        source = _stored_or_sent(calibrator)
        fields = {"job" if isinstance(source, str) else "calibrator": source}
        return CalibratorInfo(**self._connection.send("POST", _route("calibrators", name), fields).json())

    def published(self, name: str | None = None) -> list[CalibratorInfo]:
        """List published calibrators.

        Parameters
        ----------
        name : str, default=None
            The name whose versions to list. None lists the active version of each name.

        Returns
        -------
        list of CalibratorInfo
        """
        found = self._connection.send("GET", "calibrators", name=name).json()
        return [CalibratorInfo(**info) for info in found]

    def calibrator(self, job: Job | str) -> Estimator:
        """Fetch a calibrator, which then predicts and saves without the service.

        Parameters
        ----------
        job : Job or str

        Returns
        -------
        calibrator
            As `smartcal.load` gives it.
        """
        from smartcal._loading import load_document

        return load_document(self._connection.send("GET", _route("calibrators", job)).json())

    def export(self, job: Job | str, path: PathLike, **options: Any) -> None:
        """Have the server export a calibrator, and write the result here.

        Parameters
        ----------
        job : Job or str
        path : str or path
            Its ending chooses the form: ``.onnx``, ``.sql`` or ``.py``.
        **options
            Those of `SmartCal.export`, and ``without_segments`` as in `apply`.
        """
        form = Path(path).suffix.lower().removeprefix(".")
        if form not in ("onnx", "sql", "py"):
            raise InputError(f"Cannot export to {path}: the name must end in .onnx, .sql or .py.")
        if not isinstance(options.get("columns"), str | None):
            options["columns"] = list(options["columns"])
        if options.get("segments") is not None:
            options["segments"] = json.dumps(dict(options["segments"]))
        url = f"{_route('calibrators', job)}/export"
        response = self._connection.send("GET", url, None, format=form, **options)
        repeat_warnings(json.loads(response.headers[WARNINGS_HEADER]))
        with atomic_write(path) as temporary:
            temporary.write_bytes(response.data)

    def apply(
        self, job: Job | str, scores: ArrayLike, segments: Segments | None = None, **options: Any
    ) -> dict[str, Any]:
        """Apply a calibrator on the server, and get all that it gives.

        Parameters
        ----------
        job : Job or str
        scores, segments
            As in `SmartCal.predict_proba`.
        **options
            - ``base_rate`` and ``fitted_base_rate``, as in `SmartCal.with_base_rate`, for this call alone.
            - ``row_ids``, as in `ConformalClassifier.predict_sets`.
            - ``without_segments=True`` uses the overall map, with no correction for segments.

        Returns
        -------
        dict
            ``probabilities``, their columns' ``classes``, and the published ``version`` that answered.
            A rule adds ``decisions``, as its ``predict`` gives them, and ``accepted``, which is false where
            it abstains. Prediction sets add ``sets``. All but ``version`` are arrays.
        """
        fields = as_fields(scores=scores, segments=segments, **options)
        answer = self._connection.compute(f"{_route('calibrators', job)}/apply", fields)
        arrays = answer.keys() - {"version", "warnings", "doubts"}
        return {name: np.array(answer[name]) for name in sorted(arrays)} | {"version": answer["version"]}

    def predict_proba(
        self, job: Job | str, scores: ArrayLike, segments: Segments | None = None, **options: Any
    ) -> Array:
        """The probabilities of `apply` alone.

        Parameters
        ----------
        job, scores, segments, **options
            As in `apply`.

        Returns
        -------
        ndarray of shape (n, K)
        """
        return self.apply(job, scores, segments, **options)["probabilities"]

    def estimate_base_rate(
        self, job: Job | str, scores: ArrayLike, segments: Segments | None = None, **options: Any
    ) -> Array | BaseRateEstimate:
        """`SmartCal.estimate_base_rate`: the shares of the classes among unlabelled rows.

        Parameters
        ----------
        job : Job or str
        scores, segments, **options
            As in `SmartCal.estimate_base_rate`, and ``without_segments`` as in `apply`.

        Returns
        -------
        ndarray of shape (K,), or with ``return_interval=True`` a BaseRateEstimate
        """
        fields = {"return_interval": False} | as_fields(scores=scores, segments=segments, **options)
        answer = self._connection.compute(f"{_route('calibrators', job)}/base-rate", fields)
        arrays = {name: np.array(answer[name]) for name in ("shares", "low", "high", "mean_probability")}
        found = BaseRateEstimate(**arrays, notes=tuple(answer["notes"]))
        return found if fields["return_interval"] else found.as_array()

    def check_drift(
        self, job: Job | str, scores: ArrayLike, y: ArrayLike | None = None, **options: Any
    ) -> Findings:
        """`smartcal.check_drift`: whether a calibrator still holds, with or without labels.

        Parameters
        ----------
        job : Job or str
        scores, y, **options
            As in `smartcal.check_drift`; also ``without_segments`` (see `apply`) and ``report`` (`assess`).

        Returns
        -------
        Findings
            It has ``alarm`` and ``findings``. Its ``result`` has the ``gain`` on the rows that have labels.
        """
        fields = as_fields(scores=scores, y=y, **options)
        return Findings(**self._connection.compute(f"{_route('calibrators', job)}/drift", fields))

    def retrain(self) -> Job:
        """Queue the training of a meta-model, which goes live unless it validates clearly worse.

        Returns
        -------
        Job
            Once done, its ``activated`` and ``validation`` say how it fared.
        """
        return Job(**self._connection.send("POST", "meta-models/retrain").json())

    def meta_models(self) -> list[MetaModelInfo]:
        """List the versions of the meta-model.

        Returns
        -------
        list of MetaModelInfo
            Oldest first, starting with the shipped one.
        """
        return [MetaModelInfo(**info) for info in self._connection.send("GET", "meta-models").json()]

    def activate(self, version: int, name: str | None = None) -> MetaModelInfo | CalibratorInfo:
        """Roll back, or forward, to a version.

        Parameters
        ----------
        version : int
        name : str, default=None
            A published calibrator's name. None is the meta-model.

        Returns
        -------
        MetaModelInfo or CalibratorInfo
        """
        path = "meta-models" if name is None else _route("calibrators", name)
        info = self._connection.send("POST", f"{path}/{version:d}/activate").json()
        return MetaModelInfo(**info) if name is None else CalibratorInfo(**info)

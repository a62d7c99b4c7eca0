"""The service's client, and its calls that choose and fit calibrators."""

import math
import time
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

from numpy.typing import ArrayLike
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_exponential

from smartcal.deadline import Deadline
from smartcal.estimator import Estimator
from smartcal.inputs import BaseRate, Label, Segments
from smartcal.service._calibrator_calls import CalibratorCalls, Source, route, stored_or_sent
from smartcal.service._connection import Connection, ServiceError, repeat_warnings
from smartcal.service._messages import CalibratorInfo, Findings, Job, JobKind, JobStatus, MetaModelInfo
from smartcal.service._problems import library_error
from smartcal.service._rows import sendable

if TYPE_CHECKING:
    from smartcal.meta import Recommendation


def _is_away(error: BaseException) -> bool:
    return isinstance(error, ServiceError) and error.status in (None, 502, 503, 504)


class Client(CalibratorCalls):
    """Calls a SmartCal service, with the library's arguments, errors and warnings.

    Bad input raises `InputError`, as in the library. Any other refusal or failure raises `ServiceError`.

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
        *,
        input_kind: str = "probabilities",
        classes: ArrayLike | None = None,
        positive: Label | None = None,
        classifier: str | None = None,
        calibrators: Sequence[str] | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        counts: ArrayLike | None = None,
        on_doubt: Literal["raise", "warn"] = "raise",
    ) -> "list[Recommendation]":
        """`smartcal.recommend`, by the service's meta-model.

        Parameters
        ----------
        scores, y, metric, top_k, threshold, input_kind, classes, positive, classifier, calibrators
            As in `smartcal.recommend`, with the same defaults.
        sample_weight, groups, counts, on_doubt
            Likewise.

        Returns
        -------
        list of Recommendation
            Best first.
        """
        answer = self._connection.compute("recommend", sendable(locals()))
        from smartcal.meta import Recommendation

        return [Recommendation(**setting) for setting in answer["recommendations"]]

    def assess(
        self,
        scores: ArrayLike | Mapping[str, ArrayLike],
        y: ArrayLike,
        *,
        segments: Segments | None = None,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        counts: ArrayLike | None = None,
        input_kind: str = "probabilities",
        classes: ArrayLike | None = None,
        positive: Label | None = None,
        base_rate: BaseRate | None = None,
        multi_label: bool = False,
        random_state: int = 0,
        report: bool = False,
    ) -> Findings:
        """`smartcal.assessment.assess`: whether a model is calibrated as it is.

        Parameters
        ----------
        scores : array-like of shape (n,) or (n, K), or dict
            A dict holds several models' scores for the same rows, by name, and compares them.
        y, segments, groups, sample_weight, counts, input_kind, classes, positive, base_rate, multi_label
            As in `smartcal.assess`, with the same defaults.
        random_state : int, default=0
        report : bool, default=False
            Whether the answer should hold an HTML page too.

        Returns
        -------
        Findings
        """
        fields = sendable(locals(), models=isinstance(scores, Mapping))
        return Findings(**self._connection.compute("assess", fields))

    def submit(
        self,
        scores: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        segments: Segments | None = None,
        *,
        counts: ArrayLike | None = None,
        metric: str = "log_loss",
        budget: int | None = None,
        time_limit: float | None = None,
        input_kind: str = "probabilities",
        classes: ArrayLike | None = None,
        positive: Label | None = None,
        classifier: str | None = None,
        calibrators: Sequence[str] | None = None,
        on_doubt: Literal["raise", "warn"] = "raise",
        blend: bool = True,
        preserve: Literal["auto", "ranking", "prediction"] | None = "auto",
        base_rate: BaseRate | None = None,
        start_from: Source | None = None,
        multi_label: bool = False,
        costs: ArrayLike | Mapping[Hashable, Mapping[Hashable, float]] | None = None,
        max_error: float | None = None,
        min_precision: float | None = None,
        min_recall: float | None = None,
        confidence: float | None = None,
        sets: Literal["aps", "raps", "lac"] | None = None,
        alpha: float | None = None,
        gain: bool = False,
        random_state: int | None = 0,
        contribute_as: str | None = None,
    ) -> Job:
        """Queue ``SmartCal(...).fit(...)``.

        Parameters
        ----------
        scores, y, sample_weight, groups, segments, counts
            As in `SmartCal.fit`.
        metric, budget, time_limit, input_kind, classes, positive, classifier, calibrators
            As in `SmartCal`, with the same defaults.
        on_doubt, blend, preserve, base_rate
            Likewise. A `DoubtError` is raised here, and nothing is queued.
        start_from : Job, str or calibrator, default=None
            The calibrator to stay near: a job, a published name, ``NAME@VERSION``, or a fitted or loaded
            calibrator. A text is never a file's name.
        multi_label : bool, default=False
            Whether to fit a `MultiLabelSmartCal`, whose ``labels`` are then ``classes``.
        costs, max_error, min_precision, min_recall, confidence : default=None
            As in `smartcal.decisions.DecisionRule`. With one of the first four the job fits such a rule.
        sets : {"aps", "raps", "lac"}, default=None
            Fit prediction sets by this method too.
        alpha : float, default=None
            The share of sets that may miss the true label. None is 0.1. Alone, it asks for "aps" sets.
        gain : bool, default=False
            Whether to run `smartcal.report.estimate_gain` too, for the job's ``gain``.
        random_state : int or None, default=0
        contribute_as : str, default=None
            Keep the rows in the knowledge base, as a data set of this name. Doubtful rows are refused.

        Returns
        -------
        Job
            Queued; see `wait`.
        """
        fields = sendable(locals()) | {
            "start_from": None if start_from is None else stored_or_sent(start_from)
        }
        return Job(**self._connection.send("POST", "jobs", fields).json())

    def fit(
        self,
        scores: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        segments: Segments | None = None,
        **options: Any,
    ) -> Estimator:
        """`submit`, `wait` and `calibrator` in one call.

        Parameters
        ----------
        scores, y, sample_weight, groups, segments, **options
            As in `submit`.

        Returns
        -------
        calibrator
            As `smartcal.load` gives it.
        """
        return self.calibrator(self.wait(self.submit(scores, y, sample_weight, groups, segments, **options)))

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
        return Job(**self._connection.send("GET", route("jobs", job)).json())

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
        started, deadline = time.monotonic(), Deadline.after(timeout)
        patiently = Retrying(
            retry=retry_if_exception(_is_away),
            wait=wait_exponential(0.05, max=2),
            stop=stop_after_delay(min(self._connection.timeout, timeout)),
            reraise=True,
        )
        while not (latest := patiently(self.job, job)).ended:
            if deadline.passed:
                raise TimeoutError(f"The job has not ended after {timeout:g} seconds. It carries on.")
            time.sleep(min(0.05 + (time.monotonic() - started) / 10, 2))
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
        return Job(**self._connection.send("POST", f"{route('jobs', job)}/cancel").json())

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
        path = "meta-models" if name is None else route("calibrators", name)
        info = self._connection.send("POST", f"{path}/{version:d}/activate").json()
        return MetaModelInfo(**info) if name is None else CalibratorInfo(**info)

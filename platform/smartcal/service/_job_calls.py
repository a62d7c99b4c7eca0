"""The client's calls that start, follow and stop jobs."""

import math
import time
from typing import Any

from numpy.typing import ArrayLike
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_exponential

from smartcal.deadline import Deadline
from smartcal.inputs import Segments
from smartcal.service._calibrator_calls import Source, route, stored_or_sent
from smartcal.service._connection import Connection, ServiceError, repeat_warnings
from smartcal.service._messages import Job, JobKind, JobStatus, library_error
from smartcal.service._rows import as_fields


def _is_away(error: BaseException) -> bool:
    return isinstance(error, ServiceError) and error.status in (None, 502, 503, 504)


class JobCalls:
    _connection: Connection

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
        """Queue a job that fits a calibrator, as ``SmartCal(...).fit(...)`` would.

        The route is ``POST /v1/jobs``. Its entry in the HTTP reference says how jobs run, and what they keep.

        Parameters
        ----------
        scores, y, sample_weight, groups, segments
            As in `SmartCal.fit`.
        start_from : Job, str or calibrator, default=None
            The calibrator to update: a job, a published name, ``NAME@VERSION``, or a fitted or loaded
            calibrator. A text is never a file's name. A name means the version that is active at this
            moment. Any rule or sets are fitted again, to the same goal unless you change it.
        **options
            The other arguments of `SmartCal` and its ``fit``, except ``meta_model`` and ``device``. The
            following can be added, and they combine:

            - ``multi_label=True`` fits a `MultiLabelSmartCal`, and ``classes`` then names the labels. There
              is no search, so options such as ``budget`` are refused.
            - ``combine=True`` fits a `StackedSmartCal` to a dict or a frame of scores, also with no search.
              ``input_kind`` may then be a dict by name.
            - One of ``costs``, ``max_error``, ``min_precision`` and ``min_recall`` adds a `DecisionRule`,
              whose guarantee has the level ``confidence``. The job's ``decision`` says whether it is met.
            - ``sets`` ("aps", "raps" or "lac") or ``alpha`` (0.1 by default) adds prediction sets.
            - ``gain=True`` also runs `smartcal.estimate_gain`, which takes several times as long as the
              fit. The result is the job's ``gain``.
            - ``contribute_as="name"`` keeps the rows in the knowledge base as a data set of that name, from
              which the next retraining learns.

        Returns
        -------
        Job
            The job as it was queued. `wait` waits for it.

        Raises
        ------
        DoubtError
            If the scores and labels look misread. Nothing is queued. The message names the argument that
            settles the doubt, and ``on_doubt="warn"`` fits anyway.
        ServiceError
            With the status 429, if the queue is full.
        """
        options |= {"sample_weight": sample_weight, "groups": groups, "segments": segments}
        options["start_from"] = None if start_from is None else stored_or_sent(start_from)
        return Job(**self._connection.send("POST", "jobs", as_fields(scores=scores, y=y, **options)).json())

    def retrain(self) -> Job:
        """Queue a job that trains a new meta-model on the service's knowledge base.

        It learns the recommendations and the past maps anew, and keeps the prior networks of the active
        version. Only ``smartcal train`` retrains those.

        The new version goes live unless it validates clearly worse than the active one. The route is
        ``POST /v1/meta-models/retrain``, and its entry in the HTTP reference gives the rules.

        Returns
        -------
        Job
            Once it is done, its ``activated`` says whether the version went live, and its ``validation``
            holds the scores that decided it.
        """
        return Job(**self._connection.send("POST", "meta-models/retrain").json())

    def job(self, job: Job | str) -> Job:
        """Fetch a job as it is now.

        The route is ``GET /v1/jobs/{job}``.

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
        """Wait until a job is done, and repeat its warnings here. If the job fails, raise its error.

        If the service or its database is away, this keeps trying for the client's own ``timeout``.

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

        The route is ``POST /v1/jobs/{job}/cancel``.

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
        """List the jobs, newest first.

        The route is ``GET /v1/jobs``.

        Parameters
        ----------
        status : {"queued", "running", "done", "failed", "cancelled"}, default=None
            List only the jobs with this status.
        kind : {"tune", "train"}, default=None
            List only the jobs that fit calibrators, or those that train meta-models.
        limit : int, default=100
            How many to list, up to 1,000.
        before : Job or str, default=None
            The last job of the previous page.

        Returns
        -------
        list of Job
            Without their leaderboards.
        """
        query = {"status": status, "kind": kind, "limit": limit, "before": getattr(before, "id", before)}
        return [Job(**job) for job in self._connection.send("GET", "jobs", None, **query).json()]

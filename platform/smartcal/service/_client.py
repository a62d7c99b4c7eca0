"""The service's client. Its calls pass the library's arguments on by name, and the server checks them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
from numpy.typing import ArrayLike

from smartcal.estimator import Estimator
from smartcal.inputs import check_integer
from smartcal.service._calibrator_calls import CalibratorCalls, route
from smartcal.service._connection import Connection
from smartcal.service._job_calls import JobCalls
from smartcal.service._messages import CalibratorInfo, Findings, MetaModelInfo
from smartcal.service._rows import as_fields

if TYPE_CHECKING:
    from smartcal.meta import Recommendations


class Client(JobCalls, CalibratorCalls):
    """Calls a SmartCal service with the library's arguments.

    The same input, seed and meta-model give the library's answer, up to floating-point rounding, with the
    same warnings and errors: `InputError`, `DoubtError` and `ShiftError`. Any other refusal or failure
    raises `ServiceError`.

    Rows may be arrays, or pandas, polars or Arrow frames. A frame is sent whole, so leave out any column that
    the service should not see.

    Parameters
    ----------
    url : str, default="http://127.0.0.1:8000"
        Where ``smartcal serve`` listens. Unless this is a plain loopback address, the client goes through
        any proxy that ``HTTP_PROXY`` or ``HTTPS_PROXY`` names. For HTTPS it trusts the system's
        certificates, or those in ``SSL_CERT_FILE``.
    token : str, default=None
        None takes ``SMARTCAL_TOKEN`` from the environment, or else the token that your own service on this
        machine made.
    timeout : float, default=60
        Seconds to wait for an answer. A busy service is asked again for this long.
    binary : bool, default=True
        Whether arrays travel as ``.npz``, which is faster, rather than as JSON. The answers are the same.

    Notes
    -----
    Another account can listen on the port once your service has stopped. So where the client finds the token
    by itself, it has the listener prove before each call that it knows that token. If the listener cannot,
    the client sends neither the token nor your rows, and raises `ServiceError`.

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
    ) -> "Recommendations":
        """Rank calibrator settings without fitting any, as `smartcal.recommend` does.

        The service's live meta-model ranks them. The route is ``POST /v1/recommend``.

        Parameters
        ----------
        scores, y, metric, top_k, threshold, **options
            As in `smartcal.recommend`, except ``meta_model``.

        Returns
        -------
        Recommendations
            A list, best first. Its ``meta_model`` is the version that answered.
        """
        from smartcal.meta import Recommendation, Recommendations

        fields = as_fields(scores=scores, y=y, metric=metric, top_k=top_k, threshold=threshold, **options)
        answer = self._connection.compute("recommend", fields)
        settings = [Recommendation(**setting) for setting in answer["recommendations"]]
        return Recommendations(settings, answer["meta_model"])

    def assess(self, scores: ArrayLike | Mapping[str, ArrayLike], y: ArrayLike, **options: Any) -> Findings:
        """Check whether a model is calibrated as it is, as `smartcal.assess` does.

        If the rows look misread, the verdict is "check the input". The route is ``POST /v1/assess``.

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
        """Estimate the true share of a class from a few labels, as `smartcal.estimate_rate` does.

        The route is ``POST /v1/rate``.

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
        """Choose the rows to label next, as `smartcal.choose_rows` does.

        The route is ``POST /v1/sample``.

        Parameters
        ----------
        scores, n, **options
            As in `smartcal.choose_rows`.

        Returns
        -------
        DataFrame
            Its columns are ``row`` and ``weight``.
        """
        fields = as_fields(isinstance(scores, Mapping), scores=scores, n=n, **options)
        return pd.DataFrame(self._connection.compute("sample", fields), columns=["row", "weight"])

    def fit(self, scores: ArrayLike, y: ArrayLike, *columns: Any, **options: Any) -> Estimator:
        """Fit a calibrator on the service and fetch it. This is `submit`, `wait` and `calibrator` in turn.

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

    def meta_models(self) -> list[MetaModelInfo]:
        """List the versions of the meta-model.

        The route is ``GET /v1/meta-models``.

        Returns
        -------
        list of MetaModelInfo
            Oldest first, starting with the shipped one.
        """
        return [MetaModelInfo(**info) for info in self._connection.send("GET", "meta-models").json()]

    def activate(self, version: int, name: str | None = None) -> MetaModelInfo | CalibratorInfo:
        """Roll a published calibrator or the meta-model back, or forward, to one of its versions.

        No validation is run. The routes are ``POST /v1/calibrators/{name}/{version}/activate`` and
        ``POST /v1/meta-models/{version}/activate``.

        Parameters
        ----------
        version : int
            The version to make active. The meta-model that ships with SmartCal is 0.
        name : str, default=None
            A published calibrator's name. None is the meta-model.

        Returns
        -------
        MetaModelInfo or CalibratorInfo
        """
        check_integer("version", version, 0)
        path = "meta-models" if name is None else route("calibrators", name)
        info = self._connection.send("POST", f"{path}/{version:d}/activate").json()
        return MetaModelInfo(**info) if name is None else CalibratorInfo(**info)

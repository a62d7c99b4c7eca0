"""The client's calls that publish, fetch, use and watch calibrators."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args
from urllib.parse import quote

import numpy as np
from numpy.typing import ArrayLike

from smartcal.calibration import BaseRateEstimate, Calibration, as_calibration, to_document
from smartcal.errors import InputError
from smartcal.estimator import Estimator
from smartcal.inputs import Array, BaseRate, Segments
from smartcal.serialisation import PathLike, atomic_write
from smartcal.service._connection import Connection, repeat_warnings
from smartcal.service._messages import WARNINGS_HEADER, CalibratorInfo, ExportFormat, Findings, Job
from smartcal.service._references import check_name
from smartcal.service._rows import sendable

#: A job, a job's id or a published name on the server; or something fitted here.
Source = Job | str | Estimator | Calibration


def route(collection: str, item: Job | str) -> str:
    # Dots are escaped too, since "." and ".." would name another route.
    return f"{collection}/{quote(item.id if isinstance(item, Job) else item, safe='').replace('.', '%2E')}"


def stored_or_sent(calibrator: Source) -> str | dict[str, Any]:
    """A reference to a calibrator on the server, or the content of a local one's file."""
    if isinstance(calibrator, Job | str):
        return calibrator.id if isinstance(calibrator, Job) else calibrator
    return to_document(as_calibration(calibrator))


class CalibratorCalls:
    _connection: Connection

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
        source = stored_or_sent(calibrator)
        fields = {"job" if isinstance(source, str) else "calibrator": source}
        return CalibratorInfo(**self._connection.send("POST", route("calibrators", name), fields).json())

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
            A tuning job, its id, a published name or ``NAME@VERSION``.

        Returns
        -------
        calibrator
            As `smartcal.load` gives it.
        """
        from smartcal._loading import load_document

        return load_document(self._connection.send("GET", route("calibrators", job)).json())

    def export(
        self,
        job: Job | str,
        path: PathLike,
        *,
        dialect: str | None = None,
        table: str | None = None,
        columns: Sequence[str] | None = None,
        draw: str | None = None,
        without_segments: bool = False,
    ) -> None:
        """Have the server export a calibrator, and write the result here.

        Parameters
        ----------
        job : Job or str
            A tuning job, its id, a published name or ``NAME@VERSION``.
        path : str or path
            Its ending chooses the form: ``.onnx``, ``.sql`` or ``.py``.
        dialect, table, columns, draw : default=None
            For SQL, as in `SmartCal.export`.
        without_segments : bool, default=False
            As in `apply`.
        """
        form = Path(path).suffix.lower().removeprefix(".")
        if form not in get_args(ExportFormat):
            raise InputError(f"Cannot export to {path}: the name must end in .onnx, .sql or .py.")
        names = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
        query: dict[str, Any] = {"format": form, "dialect": dialect, "table": table, "columns": names}
        query |= {"draw": draw, "without_segments": without_segments}
        response = self._connection.send("GET", f"{route('calibrators', job)}/export", None, **query)
        repeat_warnings(json.loads(response.headers[WARNINGS_HEADER]))
        with atomic_write(path) as temporary:
            temporary.write_bytes(response.content)

    def apply(
        self,
        job: Job | str,
        scores: ArrayLike,
        segments: Segments | None = None,
        *,
        base_rate: BaseRate | None = None,
        fitted_base_rate: BaseRate | None = None,
        row_ids: ArrayLike | None = None,
        without_segments: bool = False,
    ) -> dict[str, Any]:
        """Apply a calibrator on the server, and get all that it gives.

        Parameters
        ----------
        job : Job or str
            A tuning job, its id, a published name or ``NAME@VERSION``.
        scores, segments
            As in `SmartCal.predict_proba`.
        base_rate, fitted_base_rate : float, sequence or dict, default=None
            As in `SmartCal.with_base_rate`, for this call alone.
        row_ids : array-like of shape (n,), default=None
            As in `ConformalClassifier.predict_sets`: with its id, a row gets the same set in every call.
        without_segments : bool, default=False
            Whether to use the overall map, with no correction for segments.

        Returns
        -------
        dict
            ``probabilities``, their columns' ``classes``, and the published ``version`` that answered.
            A rule adds ``decisions``, as its ``predict`` gives them, and ``accepted``, which is false where
            it abstains. Prediction sets add ``sets``. All but ``version`` are arrays.
        """
        fields = sendable(locals())
        answer = self._connection.compute(f"{route('calibrators', job)}/apply", fields)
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
        self,
        job: Job | str,
        scores: ArrayLike,
        segments: Segments | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        counts: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        fitted_base_rate: BaseRate | None = None,
        return_interval: bool = False,
        confidence: float = 0.95,
        without_segments: bool = False,
    ) -> Array | BaseRateEstimate:
        """`SmartCal.estimate_base_rate`: the shares of the classes among unlabelled rows.

        Parameters
        ----------
        job : Job or str
            A tuning job, its id, a published name or ``NAME@VERSION``.
        scores, segments, sample_weight, counts, groups, fitted_base_rate, return_interval, confidence
            As in `SmartCal.estimate_base_rate`, with the same defaults.
        without_segments : bool, default=False
            As in `apply`.

        Returns
        -------
        ndarray of shape (K,) or BaseRateEstimate
        """
        fields = sendable(locals())
        answer = self._connection.compute(f"{route('calibrators', job)}/base-rate", fields)
        arrays = {name: np.array(answer[name]) for name in ("shares", "low", "high", "mean_probability")}
        return (
            BaseRateEstimate(**arrays, notes=tuple(answer["notes"])) if return_interval else arrays["shares"]
        )

    def check_drift(
        self,
        job: Job | str,
        scores: ArrayLike,
        y: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        counts: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        segments: Segments | None = None,
        time: ArrayLike | None = None,
        period: str = "auto",
        random_state: int = 0,
        without_segments: bool = False,
        report: bool = False,
    ) -> Findings:
        """`smartcal.report.check_drift`: whether a calibrator still holds, with or without labels.

        Parameters
        ----------
        job : Job or str
            A tuning job, its id, a published name or ``NAME@VERSION``.
        scores, y, sample_weight, counts, groups, segments, time, period, random_state
            As in `smartcal.report.check_drift`, with the same defaults.
        without_segments : bool, default=False
            As in `apply`.
        report : bool, default=False
            Whether the answer should hold an HTML page too.

        Returns
        -------
        Findings
            Its ``result`` has ``alarm``, for a scheduler, and ``gain`` on the rows that have labels.
        """
        fields = sendable(locals())
        return Findings(**self._connection.compute(f"{route('calibrators', job)}/drift", fields))

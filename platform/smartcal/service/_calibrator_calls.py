"""The client's calls that publish, fetch and use the calibrators on a service."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from numpy.typing import ArrayLike

from smartcal.calibration import BaseRateEstimate, Calibration, as_calibration, to_document
from smartcal.errors import InputError
from smartcal.estimator import Estimator
from smartcal.inputs import Array, Segments
from smartcal.serialisation import PathLike, atomic_write
from smartcal.service._connection import Connection, repeat_warnings
from smartcal.service._messages import WARNINGS_HEADER, CalibratorInfo, Findings, Job
from smartcal.service._request_messages import JOB_ID, check_name
from smartcal.service._rows import as_fields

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
        """Store a calibrator as the next version of a name, and make that version the active one.

        A version never changes, and it stays when the job that made it is deleted. Every replica of the
        service uses the new version from its next request. The route is ``POST /v1/calibrators/{name}``.

        A calibrator is refused if it reads scores differently from the name's active version, for example
        as logits in place of probabilities. Publish that one under another name.

        Parameters
        ----------
        name : str
            Up to 100 letters, digits, ``_``, ``.`` and ``-``.
        calibrator : Job, str or calibrator
            A tuning job that is done, its id, or a fitted calibrator. For a file, pass
            ``smartcal.load(path)``.

        Returns
        -------
        CalibratorInfo
        """
        check_name(name)
        source = stored_or_sent(calibrator)
        if isinstance(source, str) and not JOB_ID.fullmatch(source):
            raise InputError(f"{source!r} is not a job's id. To publish a file, pass smartcal.load(path).")
        fields = {"job" if isinstance(source, str) else "calibrator": source}
        return CalibratorInfo(**self._connection.send("POST", route("calibrators", name), fields).json())

    def published(self, name: str | None = None) -> list[CalibratorInfo]:
        """List the published calibrators.

        The route is ``GET /v1/calibrators``.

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

        The route is ``GET /v1/calibrators/{name}``.

        Parameters
        ----------
        job : Job or str
            A published name, ``NAME@VERSION``, a tuning job that is done, or its id.

        Returns
        -------
        calibrator
            As `smartcal.load` gives it.
        """
        from smartcal._loading import load_document

        return load_document(self._connection.send("GET", route("calibrators", job)).json())

    def export(self, job: Job | str, path: PathLike, **options: Any) -> None:
        """Have the service export a calibrator, and write the result to a file here.

        The route is ``GET /v1/calibrators/{name}/export``.

        Parameters
        ----------
        job : Job or str
            The calibrator, as in `calibrator`.
        path : str or path
            Its ending chooses the form: ``.onnx``, ``.sql`` or ``.py``.
        **options
            Those of `SmartCal.export` except ``after``, and ``without_segments`` as in `apply`.
        """
        form = Path(path).suffix.lower().removeprefix(".")
        if form not in ("onnx", "sql", "py"):
            raise InputError(f"Cannot export to {path}: the name must end in .onnx, .sql or .py.")
        if options.get("after") is not None:
            raise InputError(
                "The service cannot read your model. Use client.calibrator(...).export(after=...)."
            )
        if not isinstance(options.get("columns"), str | None):
            options["columns"] = list(options["columns"])
        if options.get("segments") is not None:
            options["segments"] = json.dumps(dict(options["segments"]))
        url = f"{route('calibrators', job)}/export"
        response = self._connection.send("GET", url, None, format=form, **options)
        repeat_warnings(json.loads(response.headers[WARNINGS_HEADER]))
        with atomic_write(path) as temporary:
            temporary.write_bytes(response.data)

    def apply(
        self, job: Job | str, scores: ArrayLike, segments: Segments | None = None, **options: Any
    ) -> dict[str, Any]:
        """Calibrate new scores on the service, and get any decisions and prediction sets too.

        The route is ``POST /v1/calibrators/{name}/apply``.

        Parameters
        ----------
        job : Job or str
            The calibrator, as in `calibrator`.
        scores, segments
            As in `SmartCal.predict_proba`. Give each row's segment if the calibrator corrects for segments.
        **options
            - ``base_rate`` and ``fitted_base_rate`` set other class shares for this call alone, as in
              `SmartCal.with_base_rate`.
            - ``row_ids`` names the rows, as in `ConformalClassifier.predict_sets`. Prediction sets are
              randomised. With its id, a row gets the same set in every call and from every replica.
            - ``input_kind`` says what the scores are, such as ``"probabilities"``. A calibrator that was
              fitted on another kind then refuses them. From a few rows, it cannot tell by itself.
            - ``without_segments=True`` uses the overall map, with no correction for segments.

        Returns
        -------
        dict
            It holds the ``probabilities``, the ``classes`` of their columns, and the published ``version``
            that answered. A decision rule adds ``decisions``, and ``accepted``, which is false where the
            rule abstains. Prediction sets add ``sets``. All but ``version`` are arrays.
        """
        fields = as_fields(scores=scores, segments=segments, **options)
        answer = self._connection.compute(f"{route('calibrators', job)}/apply", fields)
        arrays = answer.keys() - {"version", "input_kind", "warnings", "doubts"}
        return {name: np.array(answer[name]) for name in sorted(arrays)} | {"version": answer["version"]}

    def predict_proba(
        self, job: Job | str, scores: ArrayLike, segments: Segments | None = None, **options: Any
    ) -> Array:
        """Calibrate new scores on the service. This is `apply`, keeping only the probabilities.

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
        """Estimate the shares of the classes among unlabelled rows, as `SmartCal.estimate_base_rate` does.

        The route is ``POST /v1/calibrators/{name}/base-rate``.

        Parameters
        ----------
        job : Job or str
            The calibrator, as in `calibrator`.
        scores, segments, **options
            As in `SmartCal.estimate_base_rate`, and ``without_segments`` as in `apply`.

        Returns
        -------
        ndarray of shape (K,), or BaseRateEstimate
            With ``return_interval=True`` it is a `BaseRateEstimate`. That holds the ``shares`` with their
            intervals, and ``mean_probability``, which is the estimate if the calibration still holds.
        """
        fields = {"return_interval": False} | as_fields(scores=scores, segments=segments, **options)
        answer = self._connection.compute(f"{route('calibrators', job)}/base-rate", fields)
        parts: dict[str, Any] = {name: tuple(answer[name]) for name in ("notes", "classes")}
        parts |= {name: np.array(answer[name]) for name in ("shares", "low", "high", "mean_probability")}
        found = BaseRateEstimate(**parts, confidence=answer["confidence"])
        return found if fields["return_interval"] else found.as_array()

    def check_drift(
        self, job: Job | str, scores: ArrayLike, y: ArrayLike | None = None, **options: Any
    ) -> Findings:
        """Check whether a calibrator still holds on new rows, as `smartcal.check_drift` does.

        The route is ``POST /v1/calibrators/{name}/drift``.

        Parameters
        ----------
        job : Job or str
            The calibrator, as in `calibrator`.
        scores, y, **options
            As in `smartcal.check_drift`: all, some or none of the rows may have labels. ``report=True``
            adds an HTML page, and ``without_segments`` is as in `apply`.

        Returns
        -------
        Findings
            Its ``alarm`` tells a scheduler whether to act, and its ``findings`` say why. Its ``result``
            holds the ``gain`` on the rows that have labels.
        """
        fields = as_fields(scores=scores, y=y, **options)
        return Findings(**self._connection.compute(f"{route('calibrators', job)}/drift", fields))

"""The work behind each route, from a request's fields to its answer. It may run in a child process."""

import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from smartcal import meta
from smartcal._loading import estimator_for
from smartcal.calibration import Calibration, estimate_shares, from_document
from smartcal.errors import InputError
from smartcal.export import write_export
from smartcal.inputs import named_columns
from smartcal.service._request_messages import ExportQuery
from smartcal.service._rows import Fields, as_arguments
from smartcal.service._warnings import collect_warnings
from smartcal.service._wire import NPZ, TooLargeError, to_json, to_npz

#: A calibrator, and its version if it is a published one.
Opened = tuple[Calibration, int | None]


def _later(opened: Opened, sent: Fields) -> tuple[Calibration, Fields]:
    """The calibrator as the request wants it, and the library's arguments."""
    arguments, schema = as_arguments(sent), opened[0].schema
    if (stated := arguments.pop("input_kind", None)) is not None:
        fitted = sorted({own.input_kind for own in schema.scores.values()} or {schema.input_kind})
        if fitted != [stated]:
            raise InputError(
                f"The calibrator was fitted on {' and '.join(fitted)}, so it cannot take {stated!r}. "
                "Send the scores as they were at the fit."
            )
    return opened[0].without_segments() if arguments.pop("without_segments", False) else opened[0], arguments


def _page(write: Callable[[Path], object]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder) / "report.html")
        return path.read_text(encoding="utf-8")


def recommend(version: int, model: meta.MetaModel | None, sent: Fields) -> bytes:
    with collect_warnings() as warned:
        found = meta.recommend(**as_arguments(sent), meta_model=model)
    settings = [{**setting._asdict(), "reason": setting.reason} for setting in found]
    return to_json({"recommendations": settings, "meta_model": version, **warned})


def _size(scores: Any) -> int:
    return sum(map(len, scores.values())) if isinstance(scores, dict) else np.size(scores)


def apply(opened: Opened, media_type: str, max_values: int, sent: Fields) -> bytes:
    calibration, asked = _later(opened, sent)
    scores, segments, classes = asked["scores"], asked.get("segments"), calibration.schema.classes
    if media_type != NPZ and 2 * _size(sent["scores"]) > max_values:
        raise TooLargeError(
            f"An answer in JSON holds at most {max_values // 2:,} values. Send `Accept: {NPZ}`."
        )
    with collect_warnings() as warned:
        if "base_rate" in asked:
            known = len(calibration.record.notes)
            calibration = calibration.with_base_rate(
                asked["base_rate"], fitted_base_rate=asked.get("fitted_base_rate")
            )
            warned["warnings"] += calibration.record.notes[known:]
        elif "fitted_base_rate" in asked:
            raise InputError("fitted_base_rate has a use only beside base_rate.")
        proba = calibration.map.transform(calibration.read_scores(scores, segments))
        fields: Fields = {"probabilities": proba, "classes": classes.tolist(), "version": opened[1]}
        fields["input_kind"] = None if calibration.schema.scores else calibration.schema.input_kind
        if calibration.has_rule:
            chosen = calibration.choose(proba)
            fields["decisions"] = chosen if calibration.labels else classes.astype(object)[chosen]
            fields["accepted"] = calibration.accepts(proba)
        if calibration.sets is not None:  # a new estimator, so that requests share no random state
            fields["sets"] = estimator_for(calibration).predict_sets(scores, asked.get("row_ids"), segments)
    return (to_npz if media_type == NPZ else to_json)(fields | warned)


def estimate_base_rate(opened: Opened, sent: Fields) -> bytes:
    calibration, asked = _later(opened, sent)
    with_interval = asked.pop("return_interval", True)
    with collect_warnings() as warned:
        rows = calibration.read_scores(asked.pop("scores"), asked.pop("segments", None))
        found = estimate_shares(calibration, rows, **asked, with_interval=with_interval)
    warned["warnings"] += found.notes
    return to_json(vars(found) | {"classes": calibration.schema.classes, "version": opened[1], **warned})


def check_drift(opened: Opened, sent: Fields) -> bytes:
    from smartcal import report

    calibration, asked = _later(opened, sent)
    with_page = asked.pop("report", False)
    with collect_warnings() as warned:
        drift = report.check_drift(calibration, y=asked.pop("y", None), **asked)
        result = drift.to_dict() | {"gain": None if drift.gain is None else drift.gain.to_dict()}
        fields = {"result": result, "text": str(drift), "version": opened[1]}
        if with_page:
            fields["report"] = _page(lambda to: report.write_report(to, calibration, drift.gain, drift=drift))
    return to_json(fields | warned)


def assess(sent: Fields) -> bytes:
    from smartcal import assessment, report

    asked = as_arguments(sent)
    with_page = asked.pop("report", False)
    with collect_warnings() as warned:
        found: Any = (assessment.assess if sent.get("models") is None else assessment.compare)(**asked)
        fields = {"result": found.to_dict(), "text": str(found)}
        if with_page:
            fields["report"] = _page(lambda to: report.write_check_report(to, found))
    return to_json(fields | warned)


def _partly_labelled(sent: Fields) -> Fields:
    """The library takes a dict for several scores, and a frame for one score's columns."""
    asked = as_arguments(sent)
    if asked.pop("combine", False):
        if (named := named_columns(asked["scores"])) is None:
            raise InputError("With combine, give the scores by name.")
        asked["scores"] = named
    return asked


def estimate_rate(sent: Fields) -> bytes:
    from smartcal import rates

    with collect_warnings() as warned:
        found = rates.estimate_rate(**_partly_labelled(sent))
    return to_json({"result": found.to_dict(), "text": str(found)} | warned)


def choose_rows(sent: Fields) -> bytes:
    from smartcal import rates

    with collect_warnings() as warned:
        chosen = rates.choose_rows(**_partly_labelled(sent))
    return to_json({name: chosen[name].tolist() for name in ("row", "weight")} | warned)


def export(asked: ExportQuery, file: bytes) -> tuple[bytes, dict[str, list[str]]]:
    """The exported file's content, and the warnings."""
    with tempfile.TemporaryDirectory() as folder, collect_warnings() as warned:
        path = Path(folder) / f"calibrator.{asked.format}"
        calibration = from_document(json.loads(file))
        calibration = calibration.without_segments() if asked.without_segments else calibration
        try:
            write_export(calibration, path, **asked.model_dump(exclude={"format", "without_segments"}))
        except InputError as error:  # the caller knows nothing of the server's folders
            raise InputError(str(error).replace(folder + os.sep, "")) from None
        return path.read_bytes(), warned


def checked_publication(sent: Fields) -> tuple[str | None, str | None]:
    """The job to publish, or the text of a file that is known to load."""
    job, document = sent.get("job"), sent.get("calibrator")
    if (job is None) == (document is None):
        raise InputError("Give either job, a job's id, or calibrator, the content of a calibrator file.")
    if document is None:
        return job, None
    from_document(document)
    return None, to_json(document).decode()

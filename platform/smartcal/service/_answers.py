"""The work behind each route, from a parsed request to its answer. It may run in a child process."""

import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from smartcal._loading import estimator_for
from smartcal.calibration import Calibration, estimate_shares, from_document
from smartcal.errors import InputError
from smartcal.export import write_export
from smartcal.meta import MetaModel
from smartcal.meta import recommend as recommend_settings
from smartcal.service._messages import Recommendations
from smartcal.service._request_messages import (
    ApplyRequest,
    AssessRequest,
    BaseRateRequest,
    DriftRequest,
    LaterRequest,
    PublishRequest,
    RecommendRequest,
)
from smartcal.service._requests import given, labels_of, scores_of
from smartcal.service._rows import in_order, named
from smartcal.service._warnings import collect_warnings
from smartcal.service._wire import NPZ, TooLargeError, to_json, to_npz


def _for(asked: LaterRequest, calibration: Calibration) -> Calibration:
    return calibration.without_segments() if asked.without_segments else calibration


def _page(write: Callable[[Path], object]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder) / "report.html")
        return path.read_text(encoding="utf-8")


def recommend(version: int, model: MetaModel | None, asked: RecommendRequest) -> Recommendations:
    names = asked.model_fields_set - {"scores", "columns", "y", "label_columns"}
    with collect_warnings() as warned:
        found = recommend_settings(
            scores_of(asked), labels_of(asked), **given(asked, *names), meta_model=model
        )
    settings: list[Any] = [{**setting._asdict(), "reason": setting.reason} for setting in found]
    return Recommendations(recommendations=settings, meta_model=version, **warned)


def apply(
    calibration: Calibration, version: int | None, media_type: str, max_values: int, asked: ApplyRequest
) -> bytes:
    scores, calibration, classes = scores_of(asked), _for(asked, calibration), calibration.schema.classes
    if media_type != NPZ and 2 * np.size(scores) > max_values:
        raise TooLargeError(
            f"An answer in JSON holds at most {max_values // 2:,} values. Send `Accept: {NPZ}`."
        )
    with collect_warnings() as warned:
        if asked.base_rate is not None:
            known = len(calibration.record.notes)
            calibration = calibration.with_base_rate(**given(asked, "base_rate", "fitted_base_rate"))
            warned["warnings"] += calibration.record.notes[known:]
        elif asked.fitted_base_rate is not None:
            raise InputError("fitted_base_rate has a use only beside base_rate.")
        proba = calibration.map.transform(calibration.read_scores(scores, asked.segments))
        fields: dict[str, Any] = {"probabilities": proba, "classes": classes.tolist(), "version": version}
        if calibration.has_rule:
            chosen = calibration.choose(proba)
            fields["decisions"] = chosen if calibration.labels else classes.astype(object)[chosen]
            fields["accepted"] = calibration.accepts(proba)
        if calibration.sets is not None:  # a new estimator, so that requests share no random state
            fields["sets"] = estimator_for(calibration).predict_sets(scores, asked.row_ids, asked.segments)
    return (to_npz if media_type == NPZ else to_json)(fields | warned)


def estimate_base_rate(calibration: Calibration, version: int | None, asked: BaseRateRequest) -> bytes:
    calibration = _for(asked, calibration)
    options = given(asked, "sample_weight", "counts", "groups", "fitted_base_rate", "confidence")
    with collect_warnings() as warned:
        rows = calibration.read_scores(scores_of(asked), asked.segments)
        found = estimate_shares(calibration, rows, **options, with_interval=asked.return_interval)
    warned["warnings"] += found.notes
    return to_json(vars(found) | {"classes": calibration.schema.classes, "version": version, **warned})


def check_drift(calibration: Calibration, version: int | None, asked: DriftRequest) -> bytes:
    from smartcal import report

    calibration = _for(asked, calibration)
    options = given(asked, "sample_weight", "counts", "groups", "segments", "time", "period", "random_state")
    if asked.time is not None and asked.time_order is not None:
        options["time"] = in_order(asked.time, asked.time_order)
    with collect_warnings() as warned:
        drift = report.check_drift(calibration, scores_of(asked), labels_of(asked), **options)
        result = drift.to_dict() | {"gain": None if drift.gain is None else drift.gain.to_dict()}
        fields = {"result": result, "text": str(drift), "version": version}
        if asked.report:
            fields["report"] = _page(lambda to: report.write_report(to, calibration, drift.gain, drift=drift))
    return to_json(fields | warned)


def assess(asked: AssessRequest) -> bytes:
    from smartcal import assessment, report

    names = asked.model_fields_set - {"scores", "columns", "y", "label_columns", "models", "report"}
    options = given(asked, *names)
    scores, y = scores_of(asked), labels_of(asked)
    with collect_warnings() as warned:
        if asked.models is None:
            found: Any = assessment.assess(scores, y, **options)
        else:
            found = assessment.compare(_by_model(asked, asked.models), y, **options)
        fields = {"result": found.to_dict(), "text": str(found)}
        if asked.report:
            fields["report"] = _page(lambda to: report.write_check_report(to, found))
    return to_json(fields | warned)


def _by_model(asked: AssessRequest, models: list[str]) -> dict[str, Any]:
    scores, columns = (
        np.asarray(scores_of(asked)),
        np.array(asked.columns or [""] * len(models), dtype=object),
    )
    if len(models) != scores.shape[1]:
        raise InputError(f"There are {len(models)} names in models but {scores.shape[1]} score columns.")
    own = {name: [model == name for model in models] for name in models}
    return {name: named(scores[:, mine], list(columns[mine])) for name, mine in own.items()}


def export(
    suffix: str, without_segments: bool, options: dict[str, Any], file: bytes
) -> tuple[bytes, dict[str, list[str]]]:
    """The exported file's content, and the warnings."""
    with tempfile.TemporaryDirectory() as folder, collect_warnings() as warned:
        path = Path(folder) / f"calibrator.{suffix}"
        calibration = from_document(json.loads(file))
        try:
            write_export(calibration.without_segments() if without_segments else calibration, path, **options)
        except InputError as error:  # the caller knows nothing of the server's folders
            raise InputError(str(error).replace(folder + os.sep, "")) from None
        return path.read_bytes(), warned


def checked_publication(asked: PublishRequest) -> tuple[str | None, str | None]:
    """The job to publish, or the text of a file that is known to load."""
    if (asked.job is None) == (asked.calibrator is None):
        raise InputError("Give either job, a job's id, or calibrator, the content of a calibrator file.")
    if asked.calibrator is None:
        return asked.job, None
    from_document(asked.calibrator)
    return None, to_json(asked.calibrator).decode()

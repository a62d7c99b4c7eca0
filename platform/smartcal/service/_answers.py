"""The work behind each route, from a parsed request to its answer. It may run in a child process."""

import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from smartcal import MultiLabelSmartCal
from smartcal._loading import load_document
from smartcal.errors import InputError
from smartcal.meta import MetaModel
from smartcal.meta import recommend as recommend_settings
from smartcal.service._messages import Recommendations
from smartcal.service._request_messages import (
    ApplyRequest,
    AssessRequest,
    BaseRateRequest,
    DriftRequest,
    PublishRequest,
    RecommendRequest,
)
from smartcal.service._requests import labels_of, scores_of
from smartcal.service._rows import in_order, named
from smartcal.service._warnings import collect_warnings
from smartcal.service._wire import NPZ, TooLargeError, to_json, to_npz


def _given(asked: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(asked, name) for name in names if getattr(asked, name) is not None}


def _refuse_for_multi_label(calibrator: Any, what: str) -> None:
    if isinstance(calibrator, MultiLabelSmartCal):
        raise InputError(f"A multi-label calibrator takes no {what}.")


def _page(write: Callable[[Path], object]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder) / "report.html")
        return path.read_text(encoding="utf-8")


def recommend(version: int, model: MetaModel | None, asked: RecommendRequest) -> Recommendations:
    names = asked.model_fields_set - {"scores", "columns", "y", "label_columns"}
    with collect_warnings() as warned:
        found = recommend_settings(
            scores_of(asked), labels_of(asked), **_given(asked, *names), meta_model=model
        )
    settings: list[Any] = [setting._asdict() for setting in found]
    reasons = [setting.reason for setting in found]
    return Recommendations(recommendations=settings, reasons=reasons, meta_model=version, **warned)


def apply(
    calibrator: Any, version: int | None, media_type: str, max_values: int, asked: ApplyRequest
) -> bytes:
    if media_type != NPZ and 2 * np.size(asked.scores) > max_values:
        raise TooLargeError(
            f"An answer in JSON holds at most {max_values // 2:,} values. Send `Accept: {NPZ}`."
        )
    scores, segments = scores_of(asked), _given(asked, "segments")
    for name in _given(asked, "segments", "base_rate"):
        _refuse_for_multi_label(calibrator, name)
    with collect_warnings() as warned:
        if asked.base_rate is not None:
            calibrator = calibrator.with_base_rate(asked.base_rate, fitted_base_rate=asked.fitted_base_rate)
        elif asked.fitted_base_rate is not None:
            raise InputError("fitted_base_rate has a use only beside base_rate.")
        fields = {"probabilities": (proba := calibrator.predict_proba(scores, **segments))}
        if (decision := getattr(calibrator, "decision_", None)) is not None:
            fields["decisions"] = calibrator.classes_.astype(object)[decision.choose(proba)]
            fields["accepted"] = decision.accepts(proba)
        if hasattr(calibrator, "predict_sets"):
            fields["sets"] = calibrator.predict_sets(scores, **segments)
    classes = calibrator.labels_ if isinstance(calibrator, MultiLabelSmartCal) else calibrator.classes_
    fields |= {"classes": list(classes), "version": version, **warned}
    return to_npz(fields) if media_type == NPZ else to_json(fields)


def estimate_base_rate(calibrator: Any, version: int | None, asked: BaseRateRequest) -> bytes:
    _refuse_for_multi_label(calibrator, "base rate")
    options = _given(asked, "segments", "sample_weight", "fitted_base_rate", "confidence")
    with collect_warnings() as warned:
        found = calibrator.estimate_base_rate(scores_of(asked), **options, return_interval=True)
    fields = {"shares": found.shares, "low": found.low, "high": found.high, "notes": found.notes}
    return to_json(fields | {"classes": calibrator.classes_, "version": version, **warned})


def check_drift(calibrator: Any, version: int | None, asked: DriftRequest) -> bytes:
    from smartcal import report

    options = _given(asked, "sample_weight", "groups", "segments", "time", "period", "random_state")
    if asked.time is not None and asked.time_order is not None:
        options["time"] = in_order(asked.time, asked.time_order)
    with collect_warnings() as warned:
        drift = report.check_drift(calibrator, scores_of(asked), labels_of(asked), **options)
        result = drift.to_dict() | {"gain": None if drift.gain is None else drift.gain.to_dict()}
        fields = {"result": result, "text": str(drift), "version": version}
        if asked.report:
            fields["report"] = _page(lambda to: report.write_report(to, calibrator, drift.gain, drift=drift))
    return to_json(fields | warned)


def assess(asked: AssessRequest) -> bytes:
    from smartcal import assessment, report

    options = _given(asked, "sample_weight", "groups", "segments", "input_kind", "classes", "random_state")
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
    scores, columns = np.asarray(asked.scores), np.array(asked.columns or [""] * len(models), dtype=object)
    if len(models) != scores.shape[1]:
        raise InputError(f"There are {len(models)} names in models but {scores.shape[1]} score columns.")
    own = {name: [model == name for model in models] for name in models}
    return {name: named(scores[:, mine], list(columns[mine])) for name, mine in own.items()}


def export(suffix: str, options: dict[str, Any], file: bytes) -> tuple[bytes, dict[str, list[str]]]:
    """The exported file's content, and the warnings."""
    with tempfile.TemporaryDirectory() as folder, collect_warnings() as warned:
        path = Path(folder) / f"calibrator.{suffix}"
        try:
            load_document(json.loads(file)).export(path, **options)
        except InputError as error:  # the caller knows nothing of the server's folders
            raise InputError(str(error).replace(folder + os.sep, "")) from None
        return path.read_bytes(), warned


def checked_publication(asked: PublishRequest) -> tuple[str | None, str | None]:
    """The job to publish, or the text of a file that is known to load."""
    if (asked.job is None) == (asked.calibrator is None):
        raise InputError("Give either job, a job's id, or calibrator, the content of a calibrator file.")
    if asked.calibrator is None:
        return asked.job, None
    load_document(asked.calibrator)
    return None, to_json(asked.calibrator).decode()

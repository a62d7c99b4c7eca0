"""The work behind each route, from a parsed request to its answer. It may run in a child process."""

from typing import Any

from smartcal._loading import load_document
from smartcal.errors import InputError
from smartcal.meta import MetaModel
from smartcal.meta import recommend as recommend_settings
from smartcal.service._messages import ApplyRequest, PublishRequest, Recommendations, RecommendRequest
from smartcal.service._requests import named_scores
from smartcal.service._warnings import collect_warnings
from smartcal.service._wire import NPZ, to_json, to_npz


def recommend(version: int, model: MetaModel | None, asked: RecommendRequest) -> Recommendations:
    options = {
        name: value for name, value in asked if value is not None and name not in ("scores", "columns")
    }
    with collect_warnings() as warned:
        found = recommend_settings(named_scores(asked), **options, meta_model=model)
    settings: list[Any] = [setting._asdict() for setting in found]
    return Recommendations(recommendations=settings, meta_model=version, warnings=warned)


def apply(calibrator: Any, version: int | None, media_type: str, asked: ApplyRequest) -> bytes:
    with collect_warnings() as warned:
        fields = {"probabilities": calibrator.predict_proba(named_scores(asked))}
    fields |= {"classes": calibrator.classes_, "version": version, "warnings": warned}
    return to_npz(fields) if media_type == NPZ else to_json(fields)


def checked_publication(asked: PublishRequest) -> tuple[str | None, str | None]:
    """The job to publish, or the text of a file that is known to load."""
    if (asked.job is None) == (asked.calibrator is None):
        raise InputError("Give either job, a job's id, or calibrator, the content of a calibrator file.")
    if asked.calibrator is None:
        return asked.job, None
    load_document(asked.calibrator)
    return None, to_json(asked.calibrator).decode()

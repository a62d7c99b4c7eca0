"""What the service and its callers send each other. The OpenAPI page is made from these classes."""

from datetime import datetime
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

T = TypeVar("T")
_Many = Annotated[list[T], Field(fail_fast=True)]
_Label = Annotated[str, Field(max_length=1000)] | bool | int | float
_Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$")]

JobKind = Literal["tune", "train"]
JobStatus = Literal["queued", "running", "done", "failed", "cancelled"]
DatabaseState = Literal["ok", "unreachable", "unwritable"]

_EXAMPLE: dict[str, Any] = {"scores": [0.9, 0.8, 0.6, 0.4, 0.3, 0.1], "y": [1, 0, 1, 0, 1, 0]}


class ApplyRequest(BaseModel):
    model_config = ConfigDict(
        extra="forbid", strict=True, json_schema_extra={"examples": [{"scores": [0.9, 0.2]}]}
    )

    scores: _Many[_Many[float]] | _Many[float] = Field(
        description="(n, K), or (n,) for the second of two classes."
    )
    columns: _Many[_Name] | None = Field(None, description="Names of the score columns, as in a data frame.")


class LabelledRequest(ApplyRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    y: _Many[_Label] | _Many[_Many[bool | float]] = Field(description="Labels, or one-hot rows.")
    sample_weight: _Many[float] | None = None
    input_kind: str = Field("probabilities", description="Or logits.")
    classes: _Many[_Label] | None = Field(None, description="The label of each score column.")
    metric: str = "log_loss"
    classifier: _Name | None = Field(None, description="A hint for the meta-model, such as random_forest.")
    calibrators: _Many[_Name] | None = Field(None, description="Restricts the pool.")


class RecommendRequest(LabelledRequest):
    top_k: int | None = Field(None, description="5 by default.")
    threshold: float | None = Field(None, description="Only settings with this score, and at least one.")


class TuneRequest(LabelledRequest):
    groups: _Many[_Label] | None = None
    budget: int | None = Field(None, description="Settings to try; by default, as in the library.")
    time_limit: float | None = Field(None, description="Seconds.")
    blend: bool = True
    random_state: int | None = 0
    contribute_as: _Name | None = Field(
        None, description="Keep the scores and labels in the knowledge base, as a data set of this name."
    )


class PublishRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    job: _Name | None = Field(None, description="The id of a tuning job that is done.")
    calibrator: dict[str, Any] | None = Field(None, description="Or the content of a calibrator file.")


class RecommendedSetting(BaseModel):
    name: str
    score: float
    params: dict[str, Any]


class Recommendations(BaseModel):
    recommendations: list[RecommendedSetting]
    meta_model: int = Field(description="The version that answered; 0 is the shipped one.")
    warnings: list[str]


class Calibrated(BaseModel):
    probabilities: list[list[float]]
    classes: list[_Label]
    version: int | None = Field(description="The published version that answered; null for a job's.")
    warnings: list[str]


class Job(BaseModel):
    """A tuning or retraining job, as it was when fetched."""

    id: str
    kind: JobKind
    status: JobStatus
    attempts: int
    created_at: datetime
    finished_at: datetime | None
    error: str | None = None
    error_type: str | None = Field(None, description="The library's exception, where it raised one.")
    warnings: list[str] = []
    meta_model: int | None = Field(None, description="The version that tuning used, or that training made.")
    leaderboard: list[dict[str, Any]] | None = None
    activated: bool | None = Field(None, description="Whether the new meta-model went live.")
    validation: dict[str, Any] | None = None

    @property
    def ended(self) -> bool:
        return self.status not in ("queued", "running")


class MetaModelInfo(BaseModel):
    """One version of the meta-model. Version 0 is the one that ships with SmartCal."""

    version: int
    created_at: datetime | None
    active: bool
    validation: dict[str, Any]


class CalibratorInfo(BaseModel):
    """One version of a calibrator that is published under a name."""

    name: str
    version: int
    created_at: datetime
    active: bool
    job: str | None = Field(description="The job that made it; null for an uploaded file.")


class Health(BaseModel):
    status: Literal["ok", "degraded"] = Field(description="Degraded: it recommends, but jobs may not run.")
    database: DatabaseState = Field(description="Unreachable: away or hung. Unwritable: full or read-only.")
    meta_model: int
    version: str


class Problem(BaseModel):
    detail: str
    error_type: str | None = Field(None, description="The library's exception, where it raised one.")

"""What callers send. The OpenAPI page is made from these classes; the fields are the library's arguments."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field

T = TypeVar("T")
_Many = Annotated[list[T], Field(fail_fast=True)]
_Text = Annotated[str, Field(max_length=1000)]
_Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$")]
Label = _Text | bool | int | float
_Column = _Many[Label | None]
_Labels = _Column | _Many[_Many[bool | float | None]]
_Segments = Annotated[
    _Column | _Many[_Column] | dict[str, _Column] | None,
    Field(description="One column, rows of several, or columns by name. Null is a missing value."),
]
_BaseRate = Annotated[
    float | _Many[float] | dict[str, float] | None,
    Field(description="The second class's share of two, each class's share, or shares by label."),
]
_LabelColumns = Annotated[_Many[Label] | None, Field(description="The name of y, or of each of its columns.")]
_Report = Annotated[bool, Field(description="Add an HTML page to the answer.")]

_EXAMPLE: dict[str, Any] = {"scores": [0.9, 0.8, 0.6, 0.4, 0.3, 0.1], "y": [1, 0, 1, 0, 1, 0]}


class ScoresRequest(BaseModel):
    model_config = ConfigDict(
        extra="forbid", strict=True, json_schema_extra={"examples": [{"scores": [0.9, 0.2]}]}
    )

    scores: _Many[_Many[float]] | _Many[float] = Field(
        description="(n, K), or (n,) for the second of two classes."
    )
    columns: _Many[_Text] | None = Field(None, description="Names of the score columns, as in a data frame.")


class ApplyRequest(ScoresRequest):
    segments: _Segments = None
    base_rate: _BaseRate = None
    fitted_base_rate: _BaseRate = None


class BaseRateRequest(ScoresRequest):
    segments: _Segments = None
    sample_weight: _Many[float] | None = None
    fitted_base_rate: _BaseRate = None
    confidence: float = Field(0.95, description="The level of the intervals.")


class DriftRequest(ScoresRequest):
    y: _Labels | None = Field(None, description="Labels, with null where one has not arrived.")
    label_columns: _LabelColumns = None
    sample_weight: _Many[float] | None = None
    groups: _Many[Label] | None = None
    segments: _Segments = None
    time: _Column | None = Field(None, description="Each row's moment: ISO text, a number or a name.")
    time_order: _Many[Label] | None = Field(None, description="The names in time, from first to last.")
    period: str = Field("auto", description="Or day, week, month, quarter or year.")
    random_state: int = 0
    report: _Report = False


class LabelledRequest(ScoresRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    y: _Labels = Field(description="Labels, or rows of 0 and 1.")
    label_columns: _LabelColumns = None
    sample_weight: _Many[float] | None = None
    input_kind: str = Field("probabilities", description="Or logits; for jobs and assess also confidence.")
    classes: _Many[Label] | None = Field(None, description="The label of each score column.")


class AssessRequest(LabelledRequest):
    groups: _Many[Label] | None = None
    segments: _Segments = None
    models: _Many[_Name] | None = Field(None, description="To compare models: whose each score column is.")
    random_state: int = 0
    report: _Report = False


class ChoosingRequest(LabelledRequest):
    metric: str = "log_loss"
    classifier: _Name | None = Field(None, description="A hint for the meta-model, such as random_forest.")
    calibrators: _Many[_Name] | None = Field(None, description="Restricts the pool.")


class RecommendRequest(ChoosingRequest):
    top_k: int | None = Field(None, description="5 by default.")
    threshold: float | None = Field(None, description="Only settings with this score, and at least one.")


class TuneRequest(ChoosingRequest):
    groups: _Many[Label] | None = None
    segments: _Segments = None
    budget: int | None = Field(None, description="Settings to try; by default, as in the library.")
    time_limit: float | None = Field(None, description="Seconds.")
    blend: bool = True
    preserve: str | None = Field("auto", description="Or ranking, prediction, or null for nothing.")
    base_rate: _BaseRate = None
    start_from: _Name | dict[str, Any] | None = Field(
        None, description="A published name, NAME@VERSION, a job's id, or a calibrator file's content."
    )
    multi_label: bool = Field(False, description="Each row may have any number of labels.")
    costs: _Many[_Many[float]] | dict[str, dict[str, float]] | None = Field(
        None, description="A decision rule: costs[true][chosen], by position or by label."
    )
    max_error: float | None = Field(None, description="A decision rule that abstains to keep under this.")
    min_precision: float | None = Field(None, description="A cut-off with this guarantee.")
    min_recall: float | None = Field(None, description="A cut-off with this guarantee.")
    confidence: float | None = Field(None, description="Of the guarantee; 0.9 by default.")
    gain: bool = Field(False, description="Also estimate the gain by cross-fitting, which takes longer.")
    random_state: int | None = 0
    contribute_as: _Name | None = Field(
        None, description="Keep the scores and labels in the knowledge base, as a data set of this name."
    )


class PublishRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    job: _Name | None = Field(None, description="The id of a tuning job that is done.")
    calibrator: dict[str, Any] | None = Field(None, description="Or the content of a calibrator file.")

"""What callers send. These classes check the fields' types, and the OpenAPI page is made from them.

The fields are the library's arguments. One that is left out gets the library's default.
"""

import re
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, Json

from smartcal.errors import InputError

JOB_ID = re.compile(r"[0-9a-f]{32}")

T = TypeVar("T")
_Many = Annotated[list[T], Field(fail_fast=True)]
_Text = Annotated[str, Field(max_length=1000)]
_Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$")]
Label = _Text | bool | int | float
_Column = _Many[str | bool | int | float | None]
_Labels = _Many[Label | None] | _Many[_Many[bool | float | None]]
_BaseRate = Annotated[
    float | _Many[float] | dict[str, float] | None,
    Field(description="The positive class's share, each class's share, or shares by label."),
]
_LabelColumns = Annotated[_Many[Label] | None, Field(description="The name of y, or of each of its columns.")]
_Period = Annotated[str, Field(description="Or day, week, month, quarter or year.")]
_MultiLabel = Annotated[bool, Field(description="Each row may have any number of labels.")]
_Combine = Annotated[bool, Field(description="The scores are several by name. Null is a missing one.")]
_Report = Annotated[bool, Field(description="Add an HTML page to the answer.")]

_EXAMPLE: dict[str, Any] = {"scores": [0.9, 0.8, 0.6, 0.4, 0.3, 0.1], "y": [1, 0, 1, 0, 1, 0]}


class ScoresRequest(BaseModel):
    model_config = ConfigDict(
        extra="forbid", strict=True, json_schema_extra={"examples": [{"scores": [0.9, 0.2]}]}
    )

    scores: _Many[_Many[float]] | _Many[float] | dict[str, _Column | _Many[_Many[float] | None]] = Field(
        description="(n, K); (n,) for the positive class of two; or columns, or several scores, by name."
    )
    columns: _Many[_Text] | None = Field(None, description="Names of the score columns, as in a data frame.")
    models: _Many[_Name] | None = Field(
        None, description="To compare or combine: whose each score column is."
    )


class _Segmented(ScoresRequest):
    segments: _Column | _Many[_Column] | dict[str, _Column] | None = Field(
        None, description="One column, rows of several, or columns by name. Null is a missing value."
    )
    segment_name: _Text | None = Field(None, description="The name of segments, if it is one column.")
    categorical: _Many[bool] | None = Field(
        None, description="For each segment column, whether its numbers are codes and not amounts."
    )


class _Weighted(ScoresRequest):
    sample_weight: _Many[float] | None = Field(None, description="Relative weights.")
    counts: _Many[float] | float | None = Field(
        None, description="How many independent rows each row stands for."
    )
    groups: _Many[Label] | None = None


class _Timed(ScoresRequest):
    time: _Column | None = Field(None, description="Each row's date, quarter, number or name.")
    time_order: _Many[Label] | None = Field(None, description="The names in time, from first to last.")


class LaterRequest(_Segmented):
    """Rows for a calibrator that has been fitted."""

    without_segments: bool = Field(False, description="Use the overall map, with no correction for segments.")


class ApplyRequest(LaterRequest):
    row_ids: _Many[_Text | int | float] | None = Field(
        None, description="For prediction sets: with its id, a row gets the same set in every request."
    )
    base_rate: _BaseRate = None
    fitted_base_rate: _BaseRate = None


class BaseRateRequest(LaterRequest, _Weighted):
    fitted_base_rate: _BaseRate = None
    confidence: float = Field(0.95, description="The level of the intervals.")
    return_interval: bool = Field(True, description="If false, an interval too wide to use is an error.")


class DriftRequest(LaterRequest, _Weighted, _Timed):
    y: _Labels | None = Field(None, description="Labels, with null where one has not arrived.")
    label_columns: _LabelColumns = None
    period: _Period = "auto"
    random_state: int = 0
    report: _Report = False


class _Described(ScoresRequest):
    label_columns: _LabelColumns = None
    input_kind: str | dict[str, str] = Field(
        "probabilities",
        description="Or logits, percentages, log_probabilities or ratings; jobs and assess take confidence.",
    )
    normalise: bool = Field(False, description="Divide each row of scores by its sum.")
    classes: _Many[Label] | None = Field(None, description="The label of each score column.")
    positive: Label | None = Field(
        None, description="The class that a lone score, a bare base rate or a cut-off is about."
    )


class LabelledRequest(_Weighted, _Described):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    y: _Labels = Field(description="Labels, or rows of 0 and 1.")


class RateRequest(_Segmented, LabelledRequest):
    y: _Labels = Field(description="Labels, with null where there is none.")
    sample_weight: _Many[float | None] | None = Field(  # type: ignore[assignment]
        None, description="For all rows, or those of chosen_rows."
    )
    chosen_rows: _Many[Annotated[int, Field(ge=0, lt=2**31)]] | None = Field(
        None, description="The rows that /v1/sample gave with those weights."
    )
    combine: _Combine = False
    confidence: float = Field(0.95, description="The confidence level of the intervals.")
    random_state: int = 0


class SampleRequest(_Segmented, _Described):
    model_config = ConfigDict(json_schema_extra={"examples": [{"scores": _EXAMPLE["scores"], "n": 2}]})

    n: int = Field(description="How many rows to choose.")
    y: _Labels | None = Field(None, description="The labels so far, with null elsewhere.")
    combine: _Combine = False
    random_state: int = 0


class AssessRequest(_Segmented, _Timed, LabelledRequest):
    period: _Period = "auto"
    base_rate: _BaseRate = None
    multi_label: _MultiLabel = False
    random_state: int = 0
    report: _Report = False


class ChoosingRequest(LabelledRequest):
    metric: str = "log_loss"
    classifier: _Name | None = Field(None, description="A hint for the meta-model, such as random_forest.")
    calibrators: _Many[_Name] | None = Field(None, description="Restricts the pool.")
    on_doubt: str = Field("raise", description="Or warn, to go on with rows that look misread.")


class RecommendRequest(ChoosingRequest):
    top_k: int | None = Field(None, description="5 by default.")
    threshold: float | None = Field(None, description="Only settings with this score, and at least one.")


class TuneRequest(_Segmented, _Timed, ChoosingRequest):
    budget: int | None = Field(None, description="Settings to try; by default, as in the library.")
    time_limit: float | None = Field(None, description="Seconds.")
    blend: bool = True
    preserve: str | None = Field("auto", description="Or ranking, prediction, or null for nothing.")
    base_rate: _BaseRate = None
    start_from: _Name | dict[str, Any] | None = Field(
        None, description="A published name, NAME@VERSION, a job's id, or a calibrator file's content."
    )
    multi_label: _MultiLabel = False
    combine: _Combine = False
    costs: _Many[_Many[float]] | dict[str, dict[str, float]] | None = Field(
        None, description="A decision rule: costs[true][chosen], by position or by label."
    )
    max_error: float | None = Field(None, description="A decision rule that abstains to keep under this.")
    min_precision: float | None = Field(None, description="A cut-off with this guarantee.")
    min_recall: float | None = Field(None, description="A cut-off with this guarantee.")
    confidence: float | None = Field(None, description="Of the guarantee; 0.9 by default.")
    sets: str | None = Field(None, description="Prediction sets by this method: aps, raps or lac.")
    alpha: float | None = Field(None, description="The share of sets that may miss; 0.1 by default.")
    gain: bool = Field(False, description="Also estimate the gain by cross-fitting, which takes longer.")
    random_state: int | None = 0
    contribute_as: _Name | None = Field(
        None, description="Keep the scores and labels in the knowledge base, as a data set of this name."
    )


class PublishRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    job: _Name | None = Field(None, description="The id of a tuning job that is done.")
    calibrator: dict[str, Any] | None = Field(None, description="Or the content of a calibrator file.")


class ExportQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal["onnx", "sql", "py"]
    dialect: str | None = None
    table: str | None = None
    columns: list[str] | None = None
    draw: str | None = None
    segments: Json[dict[str, str]] | None = Field(
        None, description="The table's name for each segment column."
    )
    without_segments: bool = False


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name) or JOB_ID.fullmatch(name):
        raise InputError(
            "A name has up to 100 of the characters A-Z, a-z, 0-9, _, . and -, starts with a letter or a "
            f"digit, and is not a job's id; got {name!r}."
        )

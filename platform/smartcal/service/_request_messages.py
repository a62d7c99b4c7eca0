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
_Period = Annotated[
    str, Field(description="How to group the rows by `time`: auto, day, week, month, quarter or year.")
]
_Seed = Annotated[int, Field(description="The seed of anything that is drawn at random.")]
_Confidence = Annotated[float, Field(description="The confidence level of the intervals.")]
_MultiLabel = Annotated[bool, Field(description="Each row may have any number of labels.")]
_Combine = Annotated[
    bool, Field(description="`scores` holds several scores by name, with null for a missing one.")
]
_Report = Annotated[bool, Field(description="Add an HTML page to the answer.")]

_EXAMPLE: dict[str, Any] = {"scores": [0.9, 0.8, 0.6, 0.4, 0.3, 0.1], "y": [1, 0, 1, 0, 1, 0]}


class ScoresRequest(BaseModel):
    model_config = ConfigDict(
        extra="forbid", strict=True, json_schema_extra={"examples": [{"scores": [0.9, 0.2]}]}
    )

    scores: _Many[_Many[float]] | _Many[float] | dict[str, _Column | _Many[_Many[float] | None]] = Field(
        description="Each row's score for each class. With two classes, one score "
        "for the positive class will do. An object holds named columns, or several scores by name."
    )
    columns: _Many[_Text] | None = Field(None, description="Names of the score columns, as in a data frame.")
    models: _Many[_Name] | None = Field(
        None, description="To compare or combine models, the model that each score column belongs to."
    )


class _Segmented(ScoresRequest):
    segments: _Column | _Many[_Column] | dict[str, _Column] | None = Field(
        None,
        description="Each row's segment, such as its region: one column, rows of several columns, or columns "
        "by name. Null is a missing value.",
    )
    segment_name: _Text | None = Field(None, description="The name of `segments`, if it is one column.")
    categorical: _Many[bool] | None = Field(
        None, description="For each segment column, whether its numbers are codes and not amounts."
    )


class _Weighted(ScoresRequest):
    sample_weight: _Many[float] | None = Field(None, description="Each row's relative weight.")
    counts: _Many[float] | float | None = Field(
        None, description="How many independent rows each row stands for."
    )
    groups: _Many[Label] | None = Field(None, description="Rows with one value here are not independent.")


class _Timed(ScoresRequest):
    time: _Column | None = Field(None, description="Each row's date, quarter, number or name.")
    time_order: _Many[Label] | None = Field(None, description="The names in `time`, from first to last.")


class LaterRequest(_Segmented):
    """Rows for a calibrator that has been fitted."""

    input_kind: _Text | None = Field(
        None,
        description="What the scores are, such as probabilities or logits. They must be of the kind that the "
        "calibrator was fitted on. If you say the kind, any other is refused and not misread.",
    )
    without_segments: bool = Field(False, description="Use the overall map, with no correction for segments.")


class ApplyRequest(LaterRequest):
    row_ids: _Many[_Text | int | float] | None = Field(
        None, description="For prediction sets: with its id, a row gets the same set in every request."
    )
    base_rate: _BaseRate = None
    fitted_base_rate: _BaseRate = None


class BaseRateRequest(LaterRequest, _Weighted):
    fitted_base_rate: _BaseRate = None
    confidence: _Confidence = 0.95
    return_interval: bool = Field(True, description="If false, an interval too wide to use is an error.")


class DriftRequest(LaterRequest, _Weighted, _Timed):
    y: _Labels | None = Field(None, description="Labels, with null where one has not arrived.")
    label_columns: _LabelColumns = None
    period: _Period = "auto"
    random_state: _Seed = 0
    report: _Report = False


class _Described(ScoresRequest):
    label_columns: _LabelColumns = None
    input_kind: str | dict[str, str] = Field(
        "probabilities",
        description="What the scores are: probabilities, logits, percentages, log_probabilities or ratings. "
        "Jobs and assessments also take confidence, with each row's predicted class in `segments`.",
    )
    normalise: bool = Field(False, description="Divide each row of scores by its sum.")
    classes: _Many[Label] | None = Field(None, description="The label of each score column.")
    positive: Label | None = Field(
        None, description="The class that a lone score, a bare base rate or a cut-off is about."
    )


class LabelledRequest(_Weighted, _Described):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    y: _Labels = Field(description="Each row's true class. With many labels, rows of 0 and 1.")


class RateRequest(_Segmented, LabelledRequest):
    y: _Labels = Field(description="Labels, with null where there is none.")
    sample_weight: _Many[float | None] | None = Field(  # type: ignore[assignment]
        None, description="A weight for every row, or for each of `chosen_rows`."
    )
    chosen_rows: _Many[Annotated[int, Field(ge=0, lt=2**31)]] | None = Field(
        None, description="The rows that /v1/sample gave with those weights."
    )
    combine: _Combine = False
    confidence: _Confidence = 0.95
    random_state: _Seed = 0


class SampleRequest(_Segmented, _Described):
    model_config = ConfigDict(json_schema_extra={"examples": [{"scores": _EXAMPLE["scores"], "n": 2}]})

    n: int = Field(description="How many rows to choose.")
    y: _Labels | None = Field(None, description="The labels so far, with null elsewhere.")
    combine: _Combine = False
    random_state: _Seed = 0


class AssessRequest(_Segmented, _Timed, LabelledRequest):
    period: _Period = "auto"
    base_rate: _BaseRate = None
    multi_label: _MultiLabel = False
    grades: _Column | dict[str, float] | None = Field(
        None,
        description="Rating grades to test: the highest probability of each, with or without names, or each "
        "row's grade.",
    )
    confidence: _Confidence = 0.95
    random_state: _Seed = 0
    report: _Report = False


class ChoosingRequest(LabelledRequest):
    metric: str = Field("log_loss", description="The loss by which settings are ranked.")
    classifier: _Name | None = Field(None, description="A hint for the meta-model, such as random_forest.")
    calibrators: _Many[_Name] | None = Field(None, description="The only calibrators to consider.")
    on_doubt: str = Field(
        "raise", description="If the rows look misread, raise refuses them and warn goes on."
    )


class RecommendRequest(ChoosingRequest):
    top_k: int | None = Field(None, description="How many settings to give. The default is 5.")
    threshold: float | None = Field(
        None, description="Give the settings that reach this score, and at least one."
    )


class TuneRequest(_Segmented, _Timed, ChoosingRequest):
    metric: str | None = Field(  # type: ignore[assignment]
        None, description="The loss to minimise. The default is log_loss, or the metric of `start_from`."
    )
    budget: int | None = Field(None, description="How many settings to try. The default is the library's.")
    time_limit: float | None = Field(None, description="The most seconds that the fit may take.")
    blend: bool = Field(True, description="Whether the best settings are averaged, or only one is kept.")
    preserve: str | None = Field(
        "auto",
        description="What calibration must not change: auto, ranking, prediction, or null for nothing.",
    )
    base_rate: _BaseRate = None
    start_from: _Name | dict[str, Any] | None = Field(
        None,
        description="The calibrator to update: a name, NAME@VERSION, a job's id, or a file's content.",
    )
    multi_label: _MultiLabel = False
    combine: _Combine = False
    costs: _Many[_Many[float]] | dict[str, dict[str, float]] | None = Field(
        None, description="Adds a decision rule with these costs[true][chosen], by position or by label."
    )
    max_error: float | None = Field(
        None, description="Adds a rule that abstains to keep its error under this."
    )
    min_precision: float | None = Field(None, description="Adds a cut-off with at least this precision.")
    min_recall: float | None = Field(None, description="Adds a cut-off with at least this recall.")
    confidence: float | None = Field(
        None, description="How sure a rule's guarantee must be. The default is 0.9."
    )
    sets: str | None = Field(None, description="Adds prediction sets by this method: aps, raps or lac.")
    alpha: float | None = Field(None, description="The share of sets that may miss; 0.1 by default.")
    gain: bool = Field(False, description="Also estimate the gain by cross-fitting, which takes longer.")
    random_state: int | None = Field(0, description="The seed of the search. Null draws a new one.")
    contribute_as: _Name | None = Field(
        None, description="Keep the scores and labels in the knowledge base, as a data set of this name."
    )


class PublishRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    job: _Name | None = Field(None, description="The id of a tuning job that is done.")
    calibrator: dict[str, Any] | None = Field(
        None, description="The content of a calibrator file, in place of `job`."
    )


class ExportQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal["onnx", "sql", "py"] = Field(description="An ONNX graph, a SQL query or plain Python.")
    dialect: str | None = Field(None, description="For SQL, the database's dialect.")
    table: str | None = Field(None, description="For SQL, the table that holds the scores.")
    columns: list[str] | None = Field(None, description="For SQL, the table's name for each score column.")
    draw: str | None = Field(
        None, description="For SQL of APS or RAPS sets, the column of uniform draws in [0, 1]."
    )
    segments: Json[dict[str, str]] | None = Field(
        None, description="For SQL, the table's name for each segment column, as a JSON object."
    )
    without_segments: bool = Field(
        False, description="Export the overall map, with no correction for segments."
    )


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name) or JOB_ID.fullmatch(name):
        raise InputError(
            "A name has up to 100 of the characters A-Z, a-z, 0-9, _, . and -, starts with a letter or a "
            f"digit, and is not a job's id; got {name!r}."
        )

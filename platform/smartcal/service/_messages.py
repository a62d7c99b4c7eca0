"""What the service answers, errors included. The OpenAPI page is made from these classes."""

from collections.abc import Mapping
from dataclasses import asdict
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from smartcal.calibration import ShiftError
from smartcal.doubts import Doubt
from smartcal.errors import DoubtError, InputError
from smartcal.service._request_messages import Label

JobKind = Literal["tune", "train"]
JobStatus = Literal["queued", "running", "done", "failed", "cancelled"]
DatabaseState = Literal["ok", "unreachable", "unwritable"]

#: An export's body is the file itself, so its `Warned` fields travel as JSON in this header.
WARNINGS_HEADER = "SmartCal-Warnings"
#: How long a caller who was turned away should wait.
RETRY_SECONDS = 5
#: The client reuses a connection that has been idle for up to this long, so the server keeps it open longer.
IDLE_SECONDS = 5


class Warned(BaseModel):
    warnings: list[str] = []
    doubts: list[str] = Field([], description="Those of the warnings that say the input may be misread.")


class RecommendedSetting(BaseModel):
    name: str
    score: float
    params: dict[str, Any]
    reason: str


class Recommendations(Warned):
    recommendations: list[RecommendedSetting]
    meta_model: int = Field(description="The version that answered; 0 is the shipped one.")


class Versioned(Warned):
    version: int | None = Field(None, description="The published version that answered; null for a job's.")


class Calibrated(Versioned):
    probabilities: list[list[float]]
    classes: list[Label]
    decisions: list[Label] | list[list[bool]] | None = Field(
        None, description="From a decision rule: each row's class, or whether it has each of many labels."
    )
    accepted: list[bool] | list[list[bool]] | None = Field(
        None, description="From a decision rule: false where it abstains."
    )
    sets: list[list[bool]] | None = Field(None, description="Which classes each row's prediction set holds.")


class BaseRates(Versioned):
    classes: list[Label]
    shares: list[float] = Field(
        description="The shares, if each class's scores are distributed as they were."
    )
    low: list[float]
    high: list[float]
    mean_probability: list[float] = Field(description="The shares, if the calibration still holds.")
    notes: list[str]


class ChosenRows(Warned):
    row: list[int] = Field(description="Positions from 0, in random order.")
    weight: list[float]


class Findings(Versioned):
    """What `Client.assess`, `Client.check_drift` or `Client.estimate_rate` found. ``str`` gives ``text``.

    Attributes
    ----------
    result : dict
        The library's result as its ``to_dict`` gives it: the ``verdict``, the figures and the doubts.
    text : str
        The same in words.
    report : str or None
        An HTML page, if one was asked for.
    version : int or None
        The published version that was checked.
    warnings, doubts : list of str
        The library's warnings, and those of them that say the input may be misread.

    Examples
    --------
    >>> Findings(result={"verdict": "drifted"}, text="Drifted.").verdict
    'drifted'
    """

    result: dict[str, Any]
    text: str
    report: str | None = None

    @property
    def verdict(self) -> str | None:
        """The verdict; None for a comparison, in whose ``result`` each model has its own."""
        return self.result.get("verdict")

    @property
    def alarm(self) -> bool | None:
        """Whether a drift check raised the alarm; None for an assessment."""
        return self.result.get("alarm")

    @property
    def findings(self) -> tuple[str, ...] | None:
        """What is wrong, and in which period, segment or promise; None for a comparison."""
        return tuple(self.result["findings"]) if "findings" in self.result else None

    def __str__(self) -> str:
        return self.text


class Job(Warned):
    """A tuning or retraining job, as it was when fetched.

    Attributes
    ----------
    id : str
    kind : {"tune", "train"}
    status : {"queued", "running", "done", "failed", "cancelled"}
    attempts : int
        How often it has been started.
    created_at, finished_at : datetime or None
    error, error_type : str or None
        Why it failed, and the name of the library's exception if it raised one.
    warnings, doubts : list of str
        The library's warnings, and the signs that the input was misread.
    notes : list of str
        What limited the fit.
    open_doubts : list of dict or None
        The doubts that stopped the fit, if any did.
    meta_model : int or None
        The version that tuning used, or that training made.
    leaderboard : list of dict or None
        The rows of ``SmartCal.leaderboard_``.
    gain : dict or None
        The estimated gain with its ``verdict``, if it was asked for.
    decision : dict or None
        What a decision rule does, and whether its guarantee is met. With many labels, that for each label.
    sets : dict or None
        The ``method`` and ``alpha`` of any prediction sets.
    activated : bool or None
        Whether the new meta-model went live.
    validation : dict or None
        The new meta-model's scores on held-out families.

    Examples
    --------
    >>> Job(id="a", kind="tune", status="queued", attempts=0, created_at=0, finished_at=None).ended
    False
    """

    id: str
    kind: JobKind
    status: JobStatus
    attempts: int
    created_at: datetime
    finished_at: datetime | None
    error: str | None = None
    error_type: str | None = None
    notes: list[str] = []
    open_doubts: list[dict[str, Any]] | None = None
    meta_model: int | None = None
    leaderboard: list[dict[str, Any]] | None = None
    gain: dict[str, Any] | None = None
    decision: dict[str, Any] | None = None
    sets: dict[str, Any] | None = None
    activated: bool | None = None
    validation: dict[str, Any] | None = None

    @property
    def ended(self) -> bool:
        """Whether it is done, failed or cancelled."""
        return self.status not in ("queued", "running")


class MetaModelInfo(BaseModel):
    """One version of the meta-model.

    Attributes
    ----------
    version : int
        0 is the one that ships with SmartCal.
    created_at : datetime or None
    active : bool
    validation : dict
        Its scores on held-out families, which ``regret`` sums up.

    Examples
    --------
    >>> MetaModelInfo(version=0, created_at=None, active=True, validation={}).active
    True
    """

    version: int
    created_at: datetime | None
    active: bool
    validation: dict[str, Any]


class CalibratorInfo(BaseModel):
    """One version of a calibrator that is published under a name.

    Attributes
    ----------
    name : str
    version : int
        Counted from 1. ``NAME@VERSION`` refers to it whether or not it is active.
    created_at : datetime
    active : bool
        Whether the name alone refers to it.
    job : str or None
        The job that made it; None for an uploaded file.

    Examples
    --------
    >>> CalibratorInfo(name="churn", version=2, created_at=0, active=True, job=None).version
    2
    """

    name: str
    version: int
    created_at: datetime
    active: bool
    job: str | None


class Health(BaseModel):
    status: Literal["ok", "degraded"] = Field(description="Degraded: it recommends, but jobs may not run.")
    database: DatabaseState = Field(description="Unreachable: away or hung. Unwritable: full or read-only.")
    meta_model: int
    version: str


class Problem(BaseModel):
    detail: str
    error_type: str | None = Field(
        None, description="InputError, DoubtError, ShiftError, or BusyError if it may be sent again."
    )
    open_doubts: list[dict[str, Any]] | None = Field(
        None, description="With DoubtError: what stopped the fit."
    )
    mean_probability: list[float] | None = Field(
        None, description="With ShiftError: the class shares, if the calibration still holds."
    )


def problem_of(error: InputError) -> dict[str, Any]:
    """What a client needs, beside the message, to raise the same error."""
    if isinstance(error, DoubtError):
        return {"error_type": "DoubtError", "open_doubts": [asdict(doubt) for doubt in error.doubts]}
    if isinstance(error, ShiftError):
        return {"error_type": "ShiftError", "mean_probability": error.mean_probability.tolist()}
    return {"error_type": "InputError"}


def library_error(problem: Mapping[str, Any], message: str) -> InputError | None:
    """The error that `problem_of` described, if it was one of the library's."""
    match problem.get("error_type"):
        case "DoubtError":
            return DoubtError(*(Doubt(**doubt) for doubt in problem["open_doubts"]))
        case "ShiftError":
            return ShiftError(message, problem["mean_probability"])
        case "InputError":
            return InputError(message)
    return None

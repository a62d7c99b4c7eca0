"""What the service answers, errors included. The OpenAPI page is made from these classes."""

import html
import inspect
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from smartcal.calibration import ShiftError
from smartcal.display import Block, Paragraph, Shown, Table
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
_SHOWN_TRIALS = 5


def _describe_fields(schema: dict[str, Any], answer: type) -> None:
    """The docstring's ``Attributes`` describe the fields on the OpenAPI page too."""
    text = inspect.cleandoc(answer.__doc__ or "")
    schema["description"] = text.partition("\n\n")[0]
    for names, meaning in re.findall(r"^([\w, ]+) : .*\n((?: {4}.*\n)+)", text, re.MULTILINE):
        for name in names.split(", "):
            schema["properties"][name].setdefault("description", " ".join(meaning.replace("``", "`").split()))


class _Answer(BaseModel):
    model_config = ConfigDict(json_schema_extra=_describe_fields)


class Warned(_Answer):
    warnings: list[str] = Field([], description="The warnings that the library gave.")
    doubts: list[str] = Field([], description="Those of the warnings that say the input may be misread.")


class RecommendedSetting(BaseModel):
    name: str = Field(description="The calibrator, as `make_calibrator` takes it.")
    score: float = Field(description="The probability that this setting is the best or close to it.")
    params: dict[str, Any] = Field(description="The calibrator's parameters.")
    reason: str = Field(description="Why it is recommended.")


class Recommendations(Warned):
    recommendations: list[RecommendedSetting] = Field(description="The best setting comes first.")
    meta_model: int = Field(description="The version that answered; 0 is the shipped one.")


class Versioned(Warned):
    version: int | None = Field(None, description="The published version that answered; null for a job's.")


class Calibrated(Versioned):
    probabilities: list[list[float]] = Field(
        description="A row for each row sent, and a column for each class."
    )
    classes: list[Label] = Field(description="The class of each column.")
    input_kind: str | None = Field(
        description="How the scores were read, such as probabilities or logits; null for combined scores."
    )
    decisions: list[Label] | list[list[bool]] | None = Field(
        None, description="From a decision rule: each row's class, or whether it has each of many labels."
    )
    accepted: list[bool] | list[list[bool]] | None = Field(
        None, description="From a decision rule: false where it abstains."
    )
    sets: list[list[bool]] | None = Field(None, description="Which classes each row's prediction set holds.")


class BaseRates(Versioned):
    classes: list[Label] = Field(description="The classes, in the order of the other lists.")
    shares: list[float] = Field(
        description="The shares, if each class's scores are distributed as they were in the fitted rows."
    )
    confidence: float = Field(description="The confidence level of the intervals.")
    low: list[float] = Field(description="The lower end of each share's interval.")
    high: list[float] = Field(description="The upper end of each share's interval.")
    mean_probability: list[float] = Field(description="The shares, if the calibration still holds.")
    notes: list[str] = Field(description="What limits the estimate.")


class ChosenRows(Warned):
    row: list[int] = Field(description="Positions from 0, in random order.")
    weight: list[float] = Field(description="Each row's weight, to send later as `sample_weight`.")


class Findings(Versioned):
    """What `Client.assess`, `Client.check_drift` or `Client.estimate_rate` found. It prints as ``text``.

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

    def _repr_html_(self) -> str:
        # The text has tables that are lined up with spaces. The classes keep a dollar sign from being maths.
        look = 'class="smartcal tex2jax_ignore mathjax_ignore" style="white-space: pre-wrap"'
        return f"<pre {look}>{html.escape(self.text)}</pre>"


class Job(Shown, Warned):
    """A tuning or retraining job, as it was when fetched.

    Attributes
    ----------
    id : str
        Refers to the job, and to its calibrator once it is done.
    kind : {"tune", "train"}
        Whether it fits a calibrator or trains a meta-model.
    status : {"queued", "running", "done", "failed", "cancelled"}
        How far it has got.
    attempts : int
        How often it has been started.
    created_at, finished_at : datetime or None
        When it was queued, and when it ended.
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
    coefficients : dict or None
        If the map has named coefficients, the ``value``, ``low`` and ``high`` of each.
    decision : dict or None
        What a decision rule does, and whether its guarantee is met. With many labels, that for each label.
    sets : dict or None
        The ``method`` and ``alpha`` of any prediction sets.
    activated : bool or None
        Whether the new meta-model went live.
    validation : dict or None
        The new meta-model's scores on held-out families of data sets. It gives both models' ``regret`` and
        the tolerance, and the same again under ``own_tasks``. ``prior`` says what became of the learned
        prior.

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
    coefficients: dict[str, Any] | None = None
    decision: dict[str, Any] | None = None
    sets: dict[str, Any] | None = None
    activated: bool | None = None
    validation: dict[str, Any] | None = None

    @property
    def ended(self) -> bool:
        """Whether it is done, failed or cancelled."""
        return self.status not in ("queued", "running")

    def _blocks(self) -> Iterator[Block]:
        state = {"failed": "has failed", "cancelled": "was cancelled"}.get(self.status, f"is {self.status}")
        sentences = [
            f"The {'tuning' if self.kind == 'tune' else 'training'} job {self.id} {state}.",
            self.error,
        ]
        if self.activated is not None:
            sentences.append(
                f"It made version {self.meta_model}, which is {'not ' * (not self.activated)}live."
            )
        yield Paragraph(" ".join(filter(None, sentences)))
        if self.leaderboard:
            rows = [list(map(_cell, trial.values())) for trial in self.leaderboard[:_SHOWN_TRIALS]]
            yield Table(list(self.leaderboard[0]), rows, words=[1])
        for note in dict.fromkeys([*self.notes, *self.doubts, *self.warnings]):
            yield Paragraph(note, look="note")


def _cell(value: Any) -> str:
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


class MetaModelInfo(Shown, _Answer):
    """One version of the meta-model.

    Attributes
    ----------
    version : int
        0 is the one that ships with SmartCal.
    created_at : datetime or None
        When it was trained. The shipped one has no date.
    active : bool
        Whether recommendations and tuning jobs use it.
    validation : dict
        Its scores on held-out families of data sets, which ``regret`` sums up.

    Examples
    --------
    >>> MetaModelInfo(version=0, created_at=None, active=True, validation={}).active
    True
    """

    version: int
    created_at: datetime | None
    active: bool
    validation: dict[str, Any]

    def _blocks(self) -> Iterator[Block]:
        origin = f"was trained on {self.created_at:%Y-%m-%d}" if self.created_at else "ships with SmartCal"
        text = (
            f"Version {self.version} of the meta-model {origin}, and is {'not ' * (not self.active)}active."
        )
        regret = self.validation.get("regret")
        yield Paragraph(text if regret is None else f"{text} Its regret on held-out data sets is {regret}.")


class CalibratorInfo(Shown, _Answer):
    """One version of a calibrator that is published under a name.

    Attributes
    ----------
    name : str
        The name that callers use.
    version : int
        Counted from 1. ``NAME@VERSION`` refers to it whether or not it is active.
    created_at : datetime
        When it was published.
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

    def _blocks(self) -> Iterator[Block]:
        origin = "an uploaded file" if self.job is None else f"the job {self.job}"
        yield Paragraph(
            f"{self.name}@{self.version} was published on {self.created_at:%Y-%m-%d} from {origin}. "
            f"It is {'not ' * (not self.active)}the active version."
        )


class Health(BaseModel):
    status: Literal["ok", "degraded"] = Field(
        description="It is degraded if `database` is not ok, or if the active meta-model cannot be read."
    )
    database: DatabaseState = Field(description="How the knowledge base last answered.")
    meta_model: int = Field(description="The version of the meta-model that is live.")
    version: str = Field(description="The release of SmartCal.")


class Problem(BaseModel):
    detail: str = Field(description="The cause, in words.")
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

"""The library's errors as JSON values, and back again."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from smartcal.calibration import ShiftError
from smartcal.doubts import Doubt
from smartcal.errors import DoubtError, InputError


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

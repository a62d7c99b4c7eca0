"""The digest that shows a calibrator file to be as it was written."""

import hashlib
import json
from typing import Any

from smartcal.errors import InputError
from smartcal.serialisation import canonical_json


def digest(content: Any) -> str:
    """Numbers count by value, so any JSON tool may rewrite the file."""
    by_value = json.loads(
        canonical_json(content), parse_int=float, parse_float=lambda text: float(text) + 0.0
    )
    return hashlib.sha256(canonical_json(by_value).encode()).hexdigest()


def verify(content: Any, expected: str) -> None:
    if digest(content) != expected:
        raise InputError("its content does not match its checksum. Restore it or fit again.")

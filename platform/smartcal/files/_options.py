"""What a user can say about a file of scores."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class FileOptions:
    """What the user said about a file. Whatever is left out is worked out from the file."""

    label: str | None = None
    scores: Sequence[str] = ()
    weight: str | None = None
    group: str | None = None
    positive: str | None = None
    classes: str | None = None
    logits: bool = False
    skip_incomplete: bool = False
    sheet: str | None = None
    encoding: str | None = None
    by: Sequence[str] = ()

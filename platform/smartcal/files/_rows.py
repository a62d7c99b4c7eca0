"""The rows of a file, ready for a calibrator."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from smartcal.doubts import Doubt
from smartcal.inputs import Array

_BY_ROW = ("scores", "y", "weight", "groups", "positions", "segments", "time")


@dataclass(frozen=True)
class ScoredRows:
    """A file's rows, ready for ``fit``.

    Attributes
    ----------
    scores : DataFrame or ndarray of shape (n, K) or (n, 1)
        The columns are in the order of ``classes``.
    y : ndarray of shape (n,), or (n, L) for many labels
        None stands for a label that is missing, and for ``y`` itself if the file has none.
    weight, groups, time : ndarray of shape (n,) or None
    classes : list
    input_kind : "probabilities", "logits" or "confidence"
    columns : tuple of str
        The score columns.
    description : str
        How the file was understood, for the user to check.
    label : str
        The label column.
    positions : ndarray of shape (n,)
        Each row's line or row number in the file.
    segments : DataFrame or None
    findings : tuple of Doubt
        What does not look like scores and labels, also where the flags have settled it.
    """

    scores: pd.DataFrame | Array
    y: Any
    weight: Array | None
    groups: Array | None
    classes: list[Any]
    input_kind: str
    columns: tuple[str, ...]
    description: str
    label: str
    positions: Array
    segments: pd.DataFrame | None = None
    time: Array | None = None
    findings: tuple[Doubt, ...] = ()

    @property
    def doubts(self) -> tuple[Doubt, ...]:
        """The findings that rest on a guess of ours."""
        return tuple(doubt for doubt in self.findings if not doubt.settled)

    @property
    def keywords(self) -> dict[str, Any]:
        """The arguments of ``fit`` that follow the scores and the labels."""
        columns = {"sample_weight": self.weight, "groups": self.groups}
        return columns if self.segments is None else {**columns, "segments": self.segments}

    @property
    def arguments(self) -> dict[str, Any]:
        """All the arguments of ``fit``, by name."""
        return {"scores": self.scores, "y": self.y, **self.keywords}

    def take(self, keep: Array) -> "ScoredRows":
        """The rows that the booleans ``keep`` mark."""
        parts = {name: getattr(self, name) for name in _BY_ROW}
        return replace(self, **{name: part[keep] for name, part in parts.items() if part is not None})

    @cached_property
    def digest(self) -> str:
        """Tells these rows from others, in any order and format, and gives none of them away."""
        rows = pd.DataFrame(np.asarray(self.scores))
        if self.y is not None and self.y.ndim == 1:
            codes, labels = pd.factorize(self.y)
            rows["y"] = pd.Categorical.from_codes(codes, [str(label) for label in labels])
        return hashlib.sha256(np.sort(pd.util.hash_pandas_object(rows, index=False)).tobytes()).hexdigest()

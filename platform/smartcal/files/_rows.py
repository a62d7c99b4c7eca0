"""The rows of a file, ready for a calibrator."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from smartcal.calibration import Calibration
from smartcal.display import Block, Paragraph, Shown
from smartcal.doubts import Doubt
from smartcal.estimator import Estimator
from smartcal.files._sketched import SketchedRows
from smartcal.inputs import Array, Sample, Schema, read_sample, with_bounds

_BY_ROW = ("scores", "y", "weight", "groups", "counts", "positions", "segments", "time", "bounds")
# Saved calibrators hold digests, so this number must not change.
_MOST_SORTED = 500_000


@dataclass(frozen=True)
class ScoredRows(Shown):
    """A file's rows, ready for ``fit``.

    Attributes
    ----------
    scores : DataFrame or ndarray of shape (n, K) or (n, 1)
        The columns are in the order of ``classes``.
    y : ndarray of shape (n,), or (n, L) for many labels
        None stands for a label that is missing, and for ``y`` itself if the file has none.
    weight, groups, time : ndarray of shape (n,) or None
        The times are the cells as they were written.
    classes : list
    input_kind : str, or dict for several scores
        As the estimators take it.
    normalise : bool
    columns : tuple of str
        The score columns.
    description : str
        How the file was understood, for the user to check.
    positions : ndarray of shape (n,)
        Each row's line or row number in the file.
    segments : DataFrame or None
    counts : ndarray of shape (n,), int or None
    bounds : ndarray of shape (n, 2), (n, 2, 2) or None
        Where each row stands for a bin: its lowest and its highest score, or pair of scores.
    positive : label or None
    multi_label : bool
    findings : tuple of Doubt
        What does not look like scores and labels, also where the flags have settled it.
    notes : tuple of str
        What a verdict on these rows should say about them.
    """

    scores: pd.DataFrame | Array
    y: Any
    classes: list[Any]
    input_kind: Any
    columns: tuple[str, ...]
    description: str
    positions: Array
    #: `row_hashes` of the rows that lacked only a weight, a group or a time. Another command may keep them.
    left_out: Array
    weight: Array | None = None
    groups: Array | None = None
    time: Array | None = None
    segments: pd.DataFrame | None = None
    counts: Array | int | None = None
    bounds: Array | None = None
    positive: Any = None
    multi_label: bool = False
    normalise: bool = False
    findings: tuple[Doubt, ...] = ()
    notes: tuple[str, ...] = ()
    #: Of several scores, which stand side by side in ``scores``: the names of each one's columns, or "".
    combined: dict[str, tuple[str, ...]] = field(default_factory=dict)
    #: Whether ``classes`` is every score's order. Several scores may each have an order of their own.
    in_class_order: bool = True
    #: The fields of the schema's layout that the file shows, and ``scores`` and ``y`` do not.
    layout: dict[str, Any] = field(default_factory=dict)
    #: The columns of labels.
    truth: tuple[str, ...] = ()
    #: For a file that was streamed, the digest of all its rows.
    streamed: "Digest | None" = None
    #: For one that was gathered into counts, what recognises a part of its rows.
    sketched: SketchedRows | None = None

    def _blocks(self) -> list[Block]:
        notes = [Paragraph(str(note), look="note") for note in (*self.doubts, *self.notes)]
        return [Paragraph(self.description), *notes]

    @property
    def doubts(self) -> tuple[Doubt, ...]:
        """The findings that the flags have not settled."""
        return tuple(doubt for doubt in self.findings if not doubt.settled)

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments of ``fit``, by name."""
        rarer = {"segments": self.segments, "counts": self.counts, "time": self.time}
        given = {name: value for name, value in rarer.items() if value is not None}
        scores = self._by_name() if self.combined else self.scores
        return dict(scores=scores, y=self.y, sample_weight=self.weight, groups=self.groups, **given)

    def _by_name(self) -> dict[str, Any]:
        parts = np.split(np.asarray(self.scores), np.cumsum([*map(len, self.combined.values())])[:-1], axis=1)
        return {
            name: pd.DataFrame(part, columns=list(columns)) if all(columns) else part
            for (name, columns), part in zip(self.combined.items(), parts, strict=True)
        }

    @property
    def ends(self) -> tuple[Any, Any] | None:
        """The lowest and the highest of ``bounds``, each with the shape and the names of ``scores``."""
        if self.bounds is None:
            return None
        low, high = (self.bounds[:, k].reshape(len(self.bounds), -1) for k in (0, 1))
        if isinstance(self.scores, pd.DataFrame):
            return pd.DataFrame(low, columns=self.scores.columns), pd.DataFrame(
                high, columns=self.scores.columns
            )
        return low, high

    @property
    def reading(self) -> dict[str, Any]:
        """The arguments with which an estimator reads these rows. Many labels are its ``labels``."""
        classes = self.classes if self.in_class_order else None
        named = {"input_kind": self.input_kind, "classes": classes, "positive": self.positive}
        return named | ({"normalise": True} if self.normalise else {})

    def gated(self, estimator: Estimator | None = None) -> tuple[Sample, Schema]:
        """The rows as the estimator reads them, or as a first fit would, with the file's layout."""
        if estimator is None:
            timeless = replace(self, time=None).arguments  # a check takes periods that a fit cannot order
            task: dict[str, Any] = {"multi_label": self.multi_label, "several": bool(self.combined)}
            sample, schema = read_sample(**timeless, **self.reading, **task)
        else:
            sample, schema = estimator.read_sample(**self.arguments)
        sample = sample if self.ends is None else with_bounds(sample, schema, *self.ends)
        return sample, replace(schema, layout=replace(schema.layout, **self.layout))

    def take(self, keep: Array) -> "ScoredRows":
        """The rows that the booleans ``keep`` mark."""
        parts = {name: getattr(self, name) for name in _BY_ROW}
        return replace(self, **{name: part[keep] for name, part in parts.items() if np.ndim(part)})

    def noted_in(self, calibration: Calibration) -> Calibration:
        """A calibration that was fitted on these rows, with what recognises them later."""
        calibration = calibration.noting(rows_digest=self.digest)
        if len(self.truth) == 1 and not self.multi_label:
            calibration = calibration.noting(label_column=self.truth[0])
        return calibration if self.sketched is None else self.sketched.noted_in(calibration)

    @cached_property
    def digest(self) -> str:
        """Tells the file's rows from others, in any order and format, and gives none of them away."""
        if self.streamed is not None:
            return str(self.streamed)
        digest = Digest()
        digest.add(np.concatenate([row_hashes(self.scores, self.y, self.counts), self.left_out]))
        return str(digest)


class Digest:
    """Takes `row_hashes` in any order and in any portions."""

    def __init__(self) -> None:
        self.few: list[Array] = []
        self.n_rows, self.total = 0, 0

    def add(self, hashes: Array) -> None:
        self.n_rows += len(hashes)
        self.few = [*self.few, hashes] if self.n_rows <= _MOST_SORTED else []
        # A row's hash is nearly a sum over its cells, so a plain total would miss shuffled labels.
        self.total += int(pd.util.hash_array(hashes).sum())

    def __str__(self) -> str:
        if self.n_rows <= _MOST_SORTED:
            return hashlib.sha256(np.sort(np.concatenate(self.few)).tobytes()).hexdigest()
        return hashlib.sha256(f"{self.n_rows} {self.total % 2**64}".encode()).hexdigest()


def row_hashes(scores: Any, y: Any, counts: Any) -> Array:
    """A number for each row that has a label."""
    rows = pd.DataFrame(np.asarray(scores))
    if np.ndim(y) == 1:
        codes, labels = (y.codes, y.categories) if isinstance(y, pd.Categorical) else pd.factorize(y)
        rows = rows.assign(y=pd.Categorical.from_codes(codes, [str(label) for label in labels]))
    if np.ndim(counts):
        rows = rows.assign(count=counts)
    hashes = np.asarray(pd.util.hash_pandas_object(rows, index=False))
    return hashes[codes >= 0] if np.ndim(y) == 1 else hashes

"""A data set before it is read (`Source`) and after (`Dataset`)."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from smartcal.display import Block, Paragraph, Shown, counted, quoted

Modality = Literal["tabular", "text", "image", "tokens", "predictions"]

MIN_ROWS = 20


@dataclass(frozen=True)
class Source:
    """Where one data set is (``sklearn:NAME``, ``openml:ID`` or a path), and whose work it is.

    Parameters
    ----------
    name, location : str
    target : str or None, default=None
        The label column.
    role : {"knowledge", "benchmark"}, default="knowledge"
    family : str or None, default=None
        Shared by data sets that share rows.
    origin, source, licence : str or None, default=None
        The credits.
    label : int or None, default=None
        A column of a multi-label file.
    next_token, language_model : int, str or None, default=None
        Set by `next_token_source`.
    """

    name: str
    location: str
    target: str | None = None
    role: str = "knowledge"
    family: str | None = None
    origin: str | None = None
    source: str | None = None
    licence: str | None = None
    label: int | None = None
    next_token: int | None = None
    language_model: str | None = None


@dataclass(frozen=True, eq=False)
class Dataset(Shown):
    """Labelled rows in memory.

    Attributes
    ----------
    inputs : ndarray
        By modality: an (n, d) float32 table, with NaN for missing values and codes for categories;
        n strings; n encoded images; or (n, K) scores.
    y : ndarray of shape (n,)
        Each row's position in ``classes``.
    categorical : tuple of int
        The columns of a table that hold category codes.
    fingerprint : str or None
        Of the source's rows before any were sampled, by which the knowledge base recognises copies.
    input_kind : str or None
        What saved scores are: "probabilities" or "logits".
    image_size : int or None
        The side, in pixels, at which pretrained backbones see the images.
    positions : ndarray of shape (n,) or None
        For tokens, which word of the row's text is to be predicted.
    """

    source: Source
    modality: Modality
    inputs: np.ndarray
    y: np.ndarray
    classes: tuple[str, ...]
    categorical: tuple[int, ...] = ()
    fingerprint: str | None = None
    input_kind: str | None = None
    image_size: int | None = None
    positions: np.ndarray | None = None

    @property
    def name(self) -> str:
        return self.source.name

    def _blocks(self) -> list[Block]:
        size = f"{counted(len(self.y), 'row')} and {len(self.classes):,} classes"
        return [Paragraph(f"The data set {quoted(self.name)} ({self.modality}) has {size}.")]

    @cached_property
    def content_hash(self) -> str:
        """A digest of everything that a classifier sees, whatever file format it came from."""
        shape = (self.modality, self.inputs.shape, self.classes, self.categorical)
        digest = hashlib.sha256(repr((*shape, self.input_kind, self.image_size)).encode())
        digest.update(self.y.astype("<i8").tobytes())
        if self.positions is not None:
            digest.update(self.positions.astype("<i8").tobytes())
        if self.inputs.dtype == object:
            for value in self.inputs:
                data = value if isinstance(value, bytes) else value.encode(errors="replace")
                digest.update(len(data).to_bytes(8, "little") + data)
        else:
            # NaN has many bit patterns, and +inf is never a valid input.
            digest.update(np.where(np.isnan(self.inputs), np.inf, self.inputs).astype("<f8").tobytes())
        return digest.hexdigest()

"""A message in binary: an ``.npz`` archive of its arrays, with the other fields in ``options.json``."""

import io
import json
import math
import sys
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from tokenize import TokenError
from typing import Any

import numpy as np
import pydantic_core

from smartcal.errors import InputError
from smartcal.inputs import row_blocks

JSON = "application/json"
NPZ = "application/x-npz"

_OPTIONS = "options.json"
_MAX_MEMBERS = 16
# The reader of each .npy version's header, and how many bytes give the header's length.
_VERSIONS = {
    (1, 0): (np.lib.format.read_array_header_1_0, 2),
    (2, 0): (np.lib.format.read_array_header_2_0, 4),
}
_DAMAGE = (
    ValueError,
    TypeError,
    SyntaxError,
    EOFError,
    RuntimeError,
    OverflowError,
    TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


class TooLargeError(InputError):
    """A message is over a limit on its size."""


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if hasattr(value, "start_time"):  # a pandas period
        return value.start_time
    if hasattr(value, "closed_left"):  # a pandas interval
        return str(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    raise InputError(f"{value!r} cannot be sent to the service; give a number, a text or a list of them.")


def narrowed(scores: Any) -> np.ndarray:
    """The scores as float32 if that changes no value, which halves their size."""
    scores = np.asarray(scores)
    with np.errstate(over="ignore"):
        # The first rows nearly always settle that it would.
        same = all((part.astype(np.float32) == part).all() for part in (scores[:10], scores))
    return scores.astype(np.float32, copy=False) if same else scores


def _dumps(value: Any) -> bytes:
    return json.dumps(value, default=_plain, separators=(",", ":")).encode()


def to_json(fields: Mapping[str, Any]) -> bytes:
    """Matrices are written in blocks: as lists they take four times the memory of their text."""
    matrices = {
        name: v
        for name, v in fields.items()
        if isinstance(v, np.ndarray) and v.ndim == 2 and v.dtype.kind in "biuf"
    }
    text = _dumps({name: value for name, value in fields.items() if name not in matrices})
    buffer = io.BytesIO()
    buffer.write(text[:-1])
    for name, matrix in matrices.items():
        buffer.write(b"," * (buffer.tell() > 1) + _dumps(name) + b":[")
        for rows in row_blocks(len(matrix), max(matrix.shape[1], 1)):
            buffer.write(b"," * (rows.start > 0) + pydantic_core.to_json(matrix[rows].tolist())[1:-1])
        buffer.write(b"]")
    buffer.write(b"}")
    return buffer.getvalue()


def to_npz(fields: Mapping[str, Any]) -> bytes:
    arrays = {name: v for name, v in fields.items() if isinstance(v, np.ndarray) and v.dtype != object}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(_OPTIONS, to_json({name: v for name, v in fields.items() if name not in arrays}))
        for name, array in arrays.items():
            # `write_array` would copy the values twice on their way.
            header = np.lib.format.header_data_from_array_1_0(array)
            with archive.open(f"{name}.npy", "w", force_zip64=array.nbytes > 2**30) as member:
                np.lib.format.write_array_header_1_0(member, header)
                member.write(array.ravel("F" if header["fortran_order"] else "C").view(np.uint8).data)
    return buffer.getvalue()


@lru_cache(maxsize=64)
def _read_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    """NumPy parses it as Python, which is slow, and a caller's batches often have one shape."""
    stream = io.BytesIO(header)
    return _VERSIONS[np.lib.format.read_magic(stream)][0](stream)


def _read_array(name: str, content: bytes) -> np.ndarray:
    """Unlike ``np.load``, this checks the declared shape against the content before allocating anything."""
    stream = io.BytesIO(content)
    if (version := np.lib.format.read_magic(stream)) not in _VERSIONS:
        raise ValueError(f"{name} is of an unknown .npy version")
    length = int.from_bytes(stream.read(_VERSIONS[version][1]), "little")
    shape, fortran_order, dtype = _read_header(content[: stream.seek(length, io.SEEK_CUR)])
    if dtype.kind not in "biufUS" or not dtype.itemsize:
        raise ValueError(f"{name} holds {dtype}, not numbers or text")
    if len(shape) > 2 or min(shape, default=1) < 1:  # (10**12, 0) takes no bytes, until it is made a list
        raise ValueError(f"{name} has shape {shape}; expected one or two dimensions, and some values")
    if math.prod(shape) * dtype.itemsize != len(content) - stream.tell():
        raise ValueError(f"{name} does not hold the {shape} values that it declares")
    values = np.frombuffer(content, dtype, offset=stream.tell())
    if dtype.kind == "U" and values.view(f"{dtype.byteorder}u4").max(initial=0) > sys.maxunicode:
        raise ValueError(f"{name} is not Unicode text")
    return values.reshape(shape, order="F" if fortran_order else "C")


@contextmanager
def _archive(body: bytes) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(io.BytesIO(body)) as archive:
            yield archive
    except TooLargeError:
        raise
    except _DAMAGE as error:
        raise InputError(f"The body is not a usable .npz archive: {error}.") from error


def unpacked_size(body: bytes) -> int:
    """The most bytes that `from_npz` will unpack."""
    with _archive(body) as archive:
        return sum(member.file_size for member in archive.infolist())


def from_npz(body: bytes, max_bytes: float = math.inf) -> tuple[bytes, dict[str, np.ndarray]]:
    """The text of the options, and the arrays by name."""
    with _archive(body) as archive:
        if len(members := archive.infolist()) > _MAX_MEMBERS:
            raise ValueError(f"it has {len(members)} members")
        if {member.compress_type for member in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise ValueError("it is compressed with something other than deflate")
        if (size := sum(member.file_size for member in members)) > max_bytes:
            raise TooLargeError(f"The body unpacks to {size:,} bytes, over the limit of {max_bytes:,}.")
        contents = {member.filename: archive.open(member).read(member.file_size) for member in members}
        options = contents.pop(_OPTIONS, b"{}")
        return options, {name.removesuffix(".npy"): _read_array(name, npy) for name, npy in contents.items()}

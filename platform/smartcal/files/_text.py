"""Reads a text file line by line, whatever its encoding and line ends, gzipped or not."""

import codecs
import gzip
from collections.abc import Iterator
from dataclasses import dataclass
from io import TextIOWrapper
from pathlib import Path
from typing import IO, Any

from smartcal.errors import InputError
from smartcal.files import _limits

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BLOCK = 2**20


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str

    @classmethod
    def open(cls, path: Path, encoding: str | None) -> "TextFile":
        if _is_gzip(path):
            _check_unpacked_size(path)
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            raise InputError(f"{encoding!r} is not a text encoding. Try utf-8, utf-16 or cp1252.") from None
        return cls(path, encoding or _detect_encoding(path))

    def lines(self) -> Iterator[str]:
        limit = _limits.MAX_LINE_CHARACTERS
        with TextIOWrapper(_open_bytes(self.path), self.encoding, newline="") as stream:
            try:
                while line := stream.readline(limit + 1):
                    if len(line) > limit:
                        raise InputError(f"{self.path} has a line of over {limit:,} characters, the limit.")
                    yield line.removeprefix("\ufeff").removesuffix("\x1a")
            except UnicodeError as error:
                raise InputError(
                    f"{self.path} is not {self.encoding} text throughout ({error}). "
                    "Save it as UTF-8, or name its encoding with --encoding."
                ) from None


def _is_gzip(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(2) == b"\x1f\x8b"


def _open_bytes(path: Path) -> IO[bytes] | Any:
    return gzip.open(path) if _is_gzip(path) else path.open("rb")


def _check_unpacked_size(path: Path) -> None:
    limit = max(64 * _BLOCK, _limits.MAX_GZIP_RATIO * path.stat().st_size)
    with gzip.open(path) as stream:
        while stream.read(_BLOCK):
            if stream.tell() > limit:
                raise InputError(
                    f"{path} unpacks to over {_limits.MAX_GZIP_RATIO} times its size, the limit. "
                    "Unpack it yourself if you trust it."
                )


def _detect_encoding(path: Path) -> str:
    with _open_bytes(path) as stream:
        block = stream.read(_BLOCK)
        for mark, encoding in _MARKS:
            if block.startswith(mark):
                return encoding
        even, odd = block[0::2].count(0), block[1::2].count(0)
        if abs(even - odd) > len(block) // 4:
            return "utf-16-be" if even > odd else "utf-16-le"
        if even + odd > 1 + len(block) // 200:
            raise InputError(
                f"{path} is not a table that SmartCal reads: CSV, TSV, Parquet, xlsx, JSON Lines or .npz."
            )
        # The first accent may come millions of rows in, so the first character outside ASCII decides.
        while block and block.isascii():
            block = stream.read(_BLOCK)
        block += stream.read(4)
    try:
        codecs.getincrementaldecoder("utf-8")().decode(block, final=len(block) < _BLOCK)
    except UnicodeDecodeError as error:
        return "cp1252" if block[: error.start].isascii() else "utf-8"
    return "utf-8"

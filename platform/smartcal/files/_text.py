"""A text file, packed or not, as blocks of whole lines."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import chardet

from smartcal.errors import InputError
from smartcal.files import _limits

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_MIB = 2**20

Opener = Callable[[Path], Any]
#: By the first bytes of a file.
UNPACKERS: dict[bytes, Opener] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    opener: Opener

    @classmethod
    def open(cls, path: Path, encoding: str | None, unpacker: Opener | None) -> "TextFile":
        if unpacker:
            _check_unpacked_size(path, unpacker)
        opener = unpacker or (lambda path: path.open("rb"))
        if encoding is None:
            with opener(path) as stream:
                head = stream.read(_limits.ENCODING_BYTES)
            found = chardet.detect(head, max_bytes=_limits.ENCODING_BYTES, include_encodings=_ENCODINGS)
            encoding = "utf-8" if found["encoding"] in ("ascii", None) else str(found["encoding"])
        return cls(path, encoding, opener)

    def blocks(self, size: int, skip: int = 0) -> Iterator[str]:
        """About ``size`` characters at a time, after the first ``skip`` lines."""
        limit = _limits.MAX_LINE_CHARACTERS
        with self._stream() as stream:
            for _ in islice(stream, skip):
                pass
            while block := stream.read(min(size, limit)):
                if len(rest := stream.readline(limit + 1)) > limit:
                    raise InputError(f"{self.path} has a line of over {limit:,} characters, the limit.")
                # Files that were joined keep their byte-order marks, and DOS ends a file with Ctrl-Z.
                yield (block + rest).removeprefix("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")

    def lines(self) -> Iterator[str]:
        return lines_of(self.blocks(2**16))

    def start(self, size: int) -> str:
        """The first ``size`` characters."""
        with self._stream() as stream:
            return stream.read(size).removeprefix("\ufeff")

    @contextmanager
    def _stream(self) -> Iterator[IO[str]]:
        try:
            with self.opener(self.path) as raw, io.TextIOWrapper(raw, self.encoding, newline="") as stream:
                yield stream
        except LookupError:
            raise InputError(f"{self.encoding!r} is not a text encoding. Try utf-8 or cp1252.") from None
        except UnicodeError as error:
            raise InputError(
                f"{self.path} is not a table in {self.encoding} text throughout ({error}). Save it as UTF-8 "
                "CSV or as Parquet, or name its encoding with --encoding."
            ) from None


def lines_of(blocks: Iterator[str]) -> Iterator[str]:
    return chain.from_iterable(io.StringIO(block, newline="") for block in blocks)


def zip_member(name: str) -> Opener:
    @contextmanager
    def open_member(path: Path) -> Iterator[IO[bytes]]:
        with zipfile.ZipFile(path) as archive:
            if archive.getinfo(name).flag_bits & 1:
                raise InputError(f"{path} has a password. Unpack it first.")
            with archive.open(name) as stream:
                yield stream

    return open_member


def _check_unpacked_size(path: Path, unpacker: Opener) -> None:
    limit = max(64 * _MIB, _limits.MAX_PACKING_RATIO * path.stat().st_size)
    with unpacker(path) as stream:
        while stream.read(_MIB):
            if stream.tell() > limit:
                raise InputError(
                    f"{path} unpacks to over {_limits.MAX_PACKING_RATIO} times its size, the limit. "
                    "Unpack it yourself if you trust it."
                )

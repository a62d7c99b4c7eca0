"""Every stored file is a JSON object that opens with its ``format`` and ``version``."""

import errno
import hashlib
import json
import math
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from smartcal.errors import DiskFullError, InputError

PathLike = str | os.PathLike[str]

MAX_DOCUMENT_BYTES = 512 * 2**20
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def canonical_json(value: Any) -> str:
    """The one spelling of a value, for use as a key."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False, default=_builtin)


def stable_seed(*key: Any) -> int:
    """A 31-bit seed that depends on the key alone, in any process."""
    return int.from_bytes(hashlib.sha256(canonical_json(key).encode()).digest()[:4], "big") >> 1


def _builtin(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} cannot be stored as JSON")


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces ``path`` if the block ends well, and is removed if not."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is a folder or a device. Give the name of a file.")
    temporary = target.with_name(f".{target.stem[:100]}.{secrets.token_hex(4)}.tmp{target.suffix}")
    try:
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror} ({target.parent}).") from error
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        # The block may also read other files, whose errors are not this one's.
        if error.errno not in _NO_ROOM or isinstance(error, DiskFullError):
            raise
        full = DiskFullError(
            f"Cannot write {path}: {os.strerror(error.errno or 0)}. Nothing there was changed. Free some "
            "space, or write to another disk."
        )
        full.errno = error.errno
        raise full from error
    finally:
        temporary.unlink(missing_ok=True)


def stamp_document(kind: str, version: int, body: dict[str, Any]) -> dict[str, Any]:
    return {"format": f"smartcal.{kind}", "version": version, **body}


def open_document(document: Any, kind: str, version: int, source: str) -> dict[str, Any]:
    """The document, once it is known to be a ``kind`` of at most this ``version``."""
    found = document.get("format") if isinstance(document, dict) else None
    if found != f"smartcal.{kind}":
        said = f"its format is {found!r}" if isinstance(found, str) else "it names no format"
        raise InputError(f"{source} is not a SmartCal {kind} file: {said}.")
    written = document.get("version")
    if type(written) is not int or written < 1:
        raise InputError(f"{source} is damaged: its version is {written!r}.")
    if written > version:
        raise InputError(
            f"{source} has format version {written}, newer than the {version} that this SmartCal reads. "
            "Upgrade SmartCal."
        )
    return document


def write_document(path: PathLike, kind: str, version: int, body: dict[str, Any]) -> None:
    # One top-level entry a line: readable at the top, compact where the numbers are.
    lines = [
        f" {json.dumps(key)}: {json.dumps(value, separators=(',', ':'), allow_nan=False, default=_builtin)}"
        for key, value in stamp_document(kind, version, body).items()
    ]
    with atomic_write(path) as temporary:
        temporary.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def read_document(path: PathLike, kind: str, version: int) -> dict[str, Any]:
    try:
        if Path(path).stat().st_size > MAX_DOCUMENT_BYTES:
            raise InputError(f"{path} is over the {MAX_DOCUMENT_BYTES >> 20} MiB limit of a {kind} file.")
        content = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    try:
        document = json.loads(content, parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not a SmartCal {kind} file, or is damaged: bad JSON ({error})."
        ) from error
    return open_document(document, kind, version, str(path))


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text} is not a finite number")
    return number

"""Turns what the user names into a list of sources, without reading any data set."""

import os
from collections.abc import Iterable
from pathlib import Path

from smartcal.errors import InputError
from smartcal.files import TABLE_SUFFIXES, read_table
from smartcal_kb import redact
from smartcal_workers.sources import _openml
from smartcal_workers.sources._dataset import Source
from smartcal_workers.sources._multilabel import split_labels

SKLEARN_NAMES = ("breast_cancer", "digits", "iris", "wine")
ROLES = ("knowledge", "benchmark")
_SUFFIXES = sorted({*TABLE_SUFFIXES, ".npz"}, key=len, reverse=True)


def find_sources(
    specs: Iterable[str | Path], target: str | None = None, role: str = "knowledge"
) -> list[Source]:
    """Expand ``sklearn:NAME``, ``openml:ID``, ``openml-suite:ID``, files and folders.

    Parameters
    ----------
    specs : iterable of str or Path
        What to expand. Only a suite contacts OpenML. A folder gives each table and ``.npz`` file directly in
        it, except hidden files and Excel's ``~$`` lock files.
    target : str or None, default=None
        The label column; by default ``target``, or the one that OpenML names.
    role : {"knowledge", "benchmark"}, default="knowledge"
        Benchmark data never trains a meta-model.

    Returns
    -------
    list of Source
        One for each data set. A multi-label file gives one for each of up to eight labels.

    Examples
    --------
    >>> [source.name for source in find_sources(["sklearn:iris", "openml:31"])]
    ['iris', 'openml:31']
    """
    try:
        whole = [Source(*found, target, role) for spec in specs for found in _expand(str(spec))]
    except OSError as error:  # a source, or the folder that caches OpenML's suites
        raise InputError(redact(f"Cannot open {error.filename}: {error.strerror}.")) from error
    return [part for source in whole for part in split_labels(source)]


def expand_home(path: str | Path) -> Path:
    """Unlike ``Path.expanduser``, this takes a ``~`` that names no user for part of a file's name."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def read_manifest(path: str | Path, role: str | None = None, target: str | None = None) -> list[Source]:
    """Read a table that lists data sets in a ``file`` column, with paths relative to itself.

    Parameters
    ----------
    path : str or Path
        The table. A cell of ``file`` may also be ``sklearn:NAME`` or ``openml:ID``. The optional columns are
        ``name``, ``target`` (the label column), ``role``, ``family``, and the credits ``origin``, ``source``
        and ``licence``.
    role : {"knowledge", "benchmark"} or None, default=None
        Keep only the rows with this role.
    target : str or None, default=None
        The label column of data sets whose row names none.

    Returns
    -------
    list of Source
    """
    path = Path(path)
    table = read_table(path, text=True).rename(columns=lambda name: name.strip().lower())
    sources = []
    for line, row in zip(table.index, table.to_dict("records"), strict=True):
        if not any(row.values()):
            continue
        file = row.get("file")
        if not file:
            raise InputError(f"Line {line} of the manifest {path} names no data set in a column 'file'.")
        row_role = row.get("role") or "knowledge"
        if row_role not in ROLES:
            raise InputError(f"Line {line} of {path} has the role {row_role!r}; expected one of {ROLES}.")
        if role in (None, row_role):
            name, location = _locate(file, path.parent)
            credits = {key: row.get(key) or None for key in ("family", "origin", "source", "licence")}
            sources += split_labels(
                Source(row.get("name") or name, location, row.get("target") or target, row_role, **credits)
            )
    return sources


def _expand(spec: str) -> list[tuple[str, str]]:
    if spec.startswith("openml-suite:"):
        return [_locate(f"openml:{member}", Path()) for member in _openml.suite_members(_openml_id(spec))]
    path = expand_home(spec)
    if spec and path.is_dir():
        # Excel keeps a file "~$NAME" beside each workbook that is open.
        files = sorted(f for f in path.iterdir() if _suffix(f) and not f.name.startswith((".", "~$")))
        if not files:
            raise InputError(f"The folder {path} holds no file ending in {', '.join(_SUFFIXES)}.")
        return [_locate(file.name, path) for file in files]
    name, location = _locate(spec, Path())
    if not location.startswith(("sklearn:", "openml:")) and not Path(location).is_file():
        raise InputError(
            f"{redact(spec)!r} is neither a file nor a folder. The other sources are sklearn:NAME, openml:ID "
            "and openml-suite:ID."
        )
    return [(name, location)]


def _locate(spec: str, folder: Path) -> tuple[str, str]:
    """The default name and the location of a single data set."""
    if spec.startswith("sklearn:"):
        name = spec.removeprefix("sklearn:")
        if name not in SKLEARN_NAMES:
            raise InputError(f"Unknown data set {spec!r}; scikit-learn bundles {', '.join(SKLEARN_NAMES)}.")
        return name, spec
    if spec.startswith("openml:"):
        return (f"openml:{_openml_id(spec)}",) * 2
    path = (folder / expand_home(spec)).absolute()
    # A file's name need not be UTF-8, and the knowledge base's text must be.
    name = os.fsencode(path.name[: -len(_suffix(path)) or None]).decode(errors="backslashreplace")
    return name, str(path)


def _suffix(path: Path) -> str:
    return next((suffix for suffix in _SUFFIXES if path.name.lower().endswith(suffix)), "")


def _openml_id(spec: str) -> int:
    number = spec.partition(":")[2]
    if not number.isdecimal():
        raise InputError(f"{spec!r} needs a number after the colon, as in openml:31 or openml-suite:99.")
    return int(number)

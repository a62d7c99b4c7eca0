"""OpenML data sets and suites, cached as whole files.

Only the process that plans a build fetches, so Ray's workers never contact OpenML.
"""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import platformdirs
import pyarrow as pa
import pyarrow.parquet as pq

from smartcal.errors import InputError
from smartcal.serialisation import atomic_write
from smartcal_kb import redact
from smartcal_workers.sources._dataset import Source

UNREACHABLE = 3  # the client's exit status
ABOUT_KEY = b"PANDAS_ATTRS"  # where a cached file keeps its name, target and credits
_CELLS_PER_BATCH = 8_000_000
_DEFAULT_SERVER = "https://www.openml.org/api/v1/xml"
_FETCH_SECONDS = 3600
_OFFLINE_SECONDS = 60

# Servers that just failed to answer, so that a suite of 72 does not find that out 72 times.
_offline: dict[str, tuple[float, str]] = {}


def suite_members(suite_id: int) -> list[int]:
    with _fetch("suite", suite_id) as file:
        return file.read()["dataset_id"].to_pylist()


def open_dataset(source: Source) -> tuple[Source, pq.ParquetFile]:
    """The source completed with OpenML's target and credits, and its cached table."""
    number = int(source.location.removeprefix("openml:"))
    file = _fetch("dataset", number)
    about = json.loads(file.schema_arrow.metadata[ABOUT_KEY])
    # One --target serves a whole build, whose OpenML sets seldom have that column.
    target = source.target if source.target in file.schema_arrow.names else about["target"] or source.target
    if not target:
        raise InputError(f"OpenML names no target for {source.location}; choose a column with --target.")
    source = replace(
        source,
        target=target,
        family=source.family or about["name"].lower(),
        origin=source.origin or about["creator"],
        source=source.source or f"OpenML data set {number} ({about['name']})",
        licence=source.licence or about["licence"],
    )
    return source, file


def batches(file: pq.ParquetFile, columns: list[str]) -> Iterator[pa.RecordBatch]:
    """The rows of ``columns``, a bounded number of cells at a time."""
    size = max(1, _CELLS_PER_BATCH // max(1, len(columns)))
    for group in range(file.num_row_groups):  # given them all, pyarrow reads ahead
        yield from file.iter_batches(size, [group], columns, use_threads=False)


def read_rows(file: pq.ParquetFile, columns: list[str], rows: np.ndarray) -> pd.DataFrame:
    """The given rows, in ascending order, without ever holding the others."""
    start, kept = 0, []
    for batch in batches(file, columns):
        first, last = np.searchsorted(rows, [start, start + len(batch)])
        kept.append(batch.take(rows[first:last] - start))
        start += len(batch)
    return pa.Table.from_batches(kept).to_pandas(ignore_metadata=True)


def _silence_seconds() -> float:
    given = os.environ.get("SMARTCAL_OPENML_TIMEOUT") or "60"
    with suppress(ValueError):
        if 0 < float(given) <= _FETCH_SECONDS:
            return float(given)
    raise InputError(
        f"SMARTCAL_OPENML_TIMEOUT must be seconds, from above 0 to {_FETCH_SECONDS}: got {given!r}."
    )


def _fetch(kind: str, number: int) -> pq.ParquetFile:
    server = os.environ.get("SMARTCAL_OPENML_SERVER") or _DEFAULT_SERVER
    root = os.environ.get("SMARTCAL_CACHE") or platformdirs.user_cache_dir("smartcal")
    path = Path(root, "openml", re.sub(r"\W+", "_", redact(server)), f"{kind}-{number}.parquet")
    with suppress(FileNotFoundError, ValueError):  # not there yet, or damaged
        return pq.ParquetFile(path)
    until, reason = _offline.get(server, (0.0, ""))
    if time.monotonic() < until:
        raise InputError(reason)
    path.parent.mkdir(parents=True, exist_ok=True)
    client = [
        sys.executable,
        "-P",
        "-m",
        "smartcal_workers.sources._openml_client",
        server,
        kind,
        str(number),
        str(_silence_seconds()),
    ]
    with atomic_write(path) as temporary:
        try:
            done = subprocess.run(
                [*client, temporary], capture_output=True, text=True, timeout=_FETCH_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"OpenML's {kind} {number} did not arrive within {_FETCH_SECONDS} s.") from None
        if done.returncode:
            reason = done.stdout.strip() or f"Reading OpenML's {kind} {number} failed: {done.stderr[-300:]}"
            if done.returncode == UNREACHABLE:
                _offline[server] = time.monotonic() + _OFFLINE_SECONDS, redact(reason)
            raise InputError(redact(reason))
    return pq.ParquetFile(path)

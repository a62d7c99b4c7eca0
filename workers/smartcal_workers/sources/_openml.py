"""OpenML data sets and suites, cached as whole files.

Only the process that plans a build fetches, so Ray's workers never contact OpenML.
"""

import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd
import platformdirs

from smartcal.errors import InputError
from smartcal.serialisation import atomic_write
from smartcal_kb import redact
from smartcal_workers.sources._dataset import Source

UNREACHABLE = 3  # the client's exit status
_DEFAULT_SERVER = "https://www.openml.org/api/v1/xml"
_FETCH_SECONDS = 3600
_OFFLINE_SECONDS = 60

# Servers that just failed to answer, so that a suite of 72 does not find that out 72 times.
_offline: dict[str, tuple[float, str]] = {}


def suite_members(suite_id: int) -> list[int]:
    return _fetch("suite", suite_id)["dataset_id"].tolist()


def read_dataset(source: Source) -> tuple[Source, pd.DataFrame]:
    """The table, and the source completed with OpenML's target and credits."""
    number = int(source.location.removeprefix("openml:"))
    frame = _fetch("dataset", number)
    about = frame.attrs
    # One --target serves a whole build, whose OpenML sets seldom have that column.
    target = source.target if source.target in frame.columns else about["target"] or source.target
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
    return source, frame


def _silence_seconds() -> float:
    given = os.environ.get("SMARTCAL_OPENML_TIMEOUT") or "60"
    with suppress(ValueError):
        if 0 < float(given) <= _FETCH_SECONDS:
            return float(given)
    raise InputError(
        f"SMARTCAL_OPENML_TIMEOUT must be seconds, from above 0 to {_FETCH_SECONDS}: got {given!r}."
    )


def _fetch(kind: str, number: int) -> pd.DataFrame:
    server = os.environ.get("SMARTCAL_OPENML_SERVER") or _DEFAULT_SERVER
    root = os.environ.get("SMARTCAL_CACHE") or platformdirs.user_cache_dir("smartcal")
    path = Path(root, "openml", re.sub(r"\W+", "_", redact(server)), f"{kind}-{number}.parquet")
    with suppress(FileNotFoundError, ValueError):  # not there yet, or damaged
        return pd.read_parquet(path)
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
    return pd.read_parquet(path)

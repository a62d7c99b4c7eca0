"""Fetches one OpenML data set or suite into a Parquet file: ``python -m ... SERVER KIND ID SECONDS FILE``.

The ``openml`` package has process-wide settings, no time-outs and a cache that is unsafe to share, so it runs
in this process of its own, with a cache that is thrown away.
"""

import functools
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import arff
import pandas as pd
import requests
from urllib3.exceptions import MaxRetryError

from smartcal_workers.sources._openml import UNREACHABLE

_PAUSES = (0.5, 1, 4)
_CONNECT_SECONDS = 3
_MAX_SPARSE_COLUMNS = 2000
_DATABASE_BUSY = 107


def _fail(message: str, status: int = 1) -> NoReturn:
    sys.stdout.write(message)
    sys.exit(status)


def _with_retries(call: Callable[[], Any], what: str, server: str) -> Any:
    from openml.exceptions import OpenMLPrivateDatasetError, OpenMLServerException, PyOpenMLError

    for attempt, pause in enumerate((*_PAUSES, 0), start=1):
        try:
            return call()
        except (OpenMLServerException, OpenMLPrivateDatasetError) as error:
            reason = error.message.removesuffix(" - None")
            if getattr(error, "code", None) != _DATABASE_BUSY:
                _fail(f"OpenML refused {what}: {reason}")
        except requests.RequestException as error:
            cause = error.args[0] if error.args else None
            if isinstance(cause, MaxRetryError) and attempt > 1:
                _fail(f"OpenML cannot be reached at {server}. Are you offline? {cause.reason}", UNREACHABLE)
            reason = f"the answer stalled or broke off ({type(error).__name__})"
        except (PyOpenMLError, KeyError, ValueError) as error:  # a well-formed error page gives KeyError
            reason = "the server sent an error page" if isinstance(error, KeyError) else str(error)[:200]
        time.sleep(pause)
    _fail(f"OpenML did not deliver {what} in {attempt} tries: {reason}")


def _read_arff(dataset: Any) -> pd.DataFrame:
    """``get_data`` fails on sparse sets, and keeps ignored columns that are listed with commas."""
    sparse = dataset.format.lower() == "sparse_arff"
    with Path(dataset.data_file).open(encoding="utf-8") as stream:
        content = arff.load(stream, encode_nominal=True, return_type=arff.LOD if sparse else arff.DENSE)
    attributes, rows = content["attributes"], content["data"]
    listed = [*(dataset.ignore_attribute or ()), dataset.row_id_attribute or ""]
    dropped = {*listed, *(name.strip(" '\"") for names in listed for name in names.split(","))}
    kept = [i for i, (name, _) in enumerate(attributes) if name not in dropped]
    if sparse:
        filled = Counter(i for row in rows for i in row)
        fullest = set(sorted(kept, key=lambda i: -filled[i])[:_MAX_SPARSE_COLUMNS])
        kept = [i for i in kept if i in fullest or attributes[i][0] == dataset.default_target_attribute]
    columns = {}
    for i in kept:
        name, kind = attributes[i]
        values = [row.get(i, 0) for row in rows] if sparse else [row[i] for row in rows]
        if isinstance(kind, list):
            columns[name] = pd.Series(
                [None if code is None else kind[code] for code in values], dtype="string"
            )
        else:
            columns[name] = pd.Series(values, dtype="string" if kind == "STRING" else "float64")
    frame = pd.DataFrame(columns)
    creator = dataset.creator
    frame.attrs = {
        "name": dataset.name,
        "target": dataset.default_target_attribute,
        "creator": ", ".join(creator) if isinstance(creator, list) else creator,
        "licence": dataset.licence,
    }
    return frame


def main(server: str, kind: str, number: str, silence_seconds: str, file: str) -> None:
    timeout = (_CONNECT_SECONDS, float(silence_seconds))
    requests.Session.request = functools.partialmethod(requests.Session.request, timeout=timeout)  # type: ignore[method-assign,assignment]
    with tempfile.TemporaryDirectory() as cache:
        # Its Parquet downloads use plain HTTP and no checksum.
        os.environ.update(OPENML_CACHE_DIR=cache, OPENML_SKIP_PARQUET="true")
        import openml

        if openml.config.server != server:
            openml.config.server, openml.config.apikey = server, ""  # the user's key is for another server
        openml.config.set_root_cache_directory(cache)
        openml.config.set_retry_policy("human", 1)
        what = f"{kind} {number}"
        if kind == "suite":
            suite = _with_retries(lambda: openml.study.get_suite(int(number)), what, server)
            frame = pd.DataFrame({"dataset_id": suite.data or []})
        else:
            fetch = functools.partial(openml.datasets.get_dataset, int(number), download_data=True)
            try:
                frame = _read_arff(_with_retries(fetch, what, server))
            except arff.ArffException as error:
                _fail(f"OpenML's {what} is not valid ARFF: {error}")
    frame.to_parquet(file)


if __name__ == "__main__":
    main(*sys.argv[1:])

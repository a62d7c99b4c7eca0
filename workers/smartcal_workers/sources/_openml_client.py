"""Fetches one OpenML data set or suite into a Parquet file: ``python -m ... SERVER KIND ID SECONDS FILE``.

The ``openml`` package has process-wide settings, no time-outs and a cache that is unsafe to share, so it runs
in this process of its own, with a cache that is thrown away. It supplies only the descriptions: its own
downloads hold a whole file in memory, refuse text that is not UTF-8, and fetch Parquet over plain HTTP.
"""

import functools
import hashlib
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import arff
import pyarrow as pa
import pyarrow.parquet as pq
import requests
import tenacity
from urllib3.exceptions import MaxRetryError

from smartcal_workers.sources._arff import read_arff
from smartcal_workers.sources._openml import ABOUT_KEY, UNREACHABLE, batches

_PAUSES = (0.5, 1, 4)
_CONNECT_SECONDS = 3
_BYTES_PER_ROW_GROUP = 2**26
_DATABASE_BUSY = 107


class _FetchError(Exception):
    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class _PassingError(Exception):
    """A failure that another try may not meet."""


def _with_retries(call: Callable[[], Any], what: str, server: str) -> Any:
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(_PassingError),
        wait=tenacity.wait_chain(*map(tenacity.wait_fixed, _PAUSES)),
        stop=tenacity.stop_after_attempt(len(_PAUSES) + 1),
        reraise=True,
    )
    try:
        return retrying(lambda: _try_once(call, what, server, retrying.statistics["attempt_number"]))
    except _PassingError as error:
        raise _FetchError(f"OpenML did not deliver {what} in {len(_PAUSES) + 1} tries: {error}") from error


def _try_once(call: Callable[[], Any], what: str, server: str, attempt: int) -> Any:
    from openml.exceptions import OpenMLPrivateDatasetError, OpenMLServerException, PyOpenMLError

    try:
        return call()
    except (OpenMLServerException, OpenMLPrivateDatasetError) as error:
        reason = error.message.removesuffix(" - None")
        if getattr(error, "code", None) != _DATABASE_BUSY:
            raise _FetchError(f"OpenML refused {what}: {reason}") from error
    except requests.HTTPError as error:
        status = 500 if error.response is None else error.response.status_code
        reason = f"the server answered {status}"
        if status < 500 and status != requests.codes.too_many_requests:
            raise _FetchError(f"OpenML refused {what}: {reason}") from error
    except requests.RequestException as error:
        cause = error.args[0] if error.args else None
        if isinstance(cause, MaxRetryError) and attempt > 1:
            message = f"OpenML cannot be reached at {server}. Are you offline? {cause.reason}"
            raise _FetchError(message, UNREACHABLE) from error
        reason = f"the answer stalled or broke off ({type(error).__name__})"
    except (PyOpenMLError, KeyError, ValueError) as error:  # a well-formed error page gives KeyError
        reason = "the server sent an error page" if isinstance(error, KeyError) else str(error)[:200]
    raise _PassingError(reason)


def _download(url: str, file: Path, md5: str | None, api_key: str | None) -> None:
    digest = hashlib.md5(usedforsecurity=False)
    with requests.get(url, {"api_key": api_key or None}, stream=True) as response, file.open("wb") as out:
        response.raise_for_status()
        for block in response.iter_content(2**20):
            digest.update(block)
            out.write(block)
    if md5 and digest.hexdigest() != md5:
        raise ValueError(f"Checksum of the download is {digest.hexdigest()}, and should be {md5}")


def _read_parquet(path: Path, dropped: set[str]) -> Iterator[pa.Table]:
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        kept = [name for name in file.schema_arrow.names if name not in dropped and name not in index]
        if not file.metadata.num_rows:
            raise ValueError("the Parquet file has no rows")
        yield from (pa.Table.from_batches([batch]) for batch in batches(file, kept))


def _write(tables: Iterator[pa.Table], about: dict[str, Any], file: str) -> None:
    """Small batches are joined, since a wide table with many row groups has a huge footer."""
    held = [next(tables)]
    schema, size = held[0].schema.with_metadata({ABOUT_KEY: json.dumps(about)}), 0
    with pq.ParquetWriter(file, schema) as writer:
        for table in tables:
            if size > _BYTES_PER_ROW_GROUP:
                writer.write_table(pa.concat_tables(held))
                held, size = [], 0
            held.append(table)
            size += table.nbytes
        writer.write_table(pa.concat_tables(held))


def _fetch_dataset(dataset: Any, server: str, api_key: str | None, download: Path, file: str) -> None:
    """Parquet where it can be had. Sparse sets come as ARFF, from which their fullest columns are picked."""
    what, creator, target = f"dataset {dataset.id}", dataset.creator, dataset.default_target_attribute
    about = {"name": dataset.name, "target": target, "licence": dataset.licence}
    about["creator"] = ", ".join(creator) if isinstance(creator, list) else creator
    listed = [*(dataset.ignore_attribute or ()), dataset.row_id_attribute or ""]
    dropped = {*listed, *(name.strip(" '\"") for names in listed for name in names.split(","))}
    sparse = dataset.format.lower() == "sparse_arff"

    def copy_parquet() -> None:
        _download(dataset._parquet_url, download, None, None)
        try:
            _write(_read_parquet(download, dropped), about, file)
        except OSError as error:  # how pyarrow reports a damaged page
            raise ValueError(error) from error

    causes = ""
    if dataset._parquet_url and not sparse:
        try:
            return _with_retries(copy_parquet, f"the Parquet of {what}", dataset._parquet_url)
        except _FetchError as error:
            causes = f" Before that: {error}"
    try:
        _with_retries(lambda: _download(dataset.url, download, dataset.md5_checksum, api_key), what, server)
        _write(read_arff(download, sparse, dropped, target), about, file)
    except _FetchError as error:
        raise _FetchError(f"{error}.{causes}", error.status) from error
    except (arff.ArffException, ValueError) as error:
        raise _FetchError(f"OpenML's {what} is not valid ARFF: {error}{causes}") from error


def main(server: str, kind: str, number: str, silence_seconds: str, file: str) -> None:
    timeout = (_CONNECT_SECONDS, float(silence_seconds))
    requests.Session.request = functools.partialmethod(requests.Session.request, timeout=timeout)  # type: ignore[method-assign,assignment]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["OPENML_CACHE_DIR"] = cache
        import openml

        if openml.config.server != server:
            openml.config.server, openml.config.apikey = server, ""  # the user's key is for another server
        openml.config.set_root_cache_directory(cache)
        openml.config.set_retry_policy("human", 1)
        what = f"{kind} {number}"
        if kind == "suite":
            suite = _with_retries(lambda: openml.study.get_suite(int(number)), what, server)
            pq.write_table(pa.table({"dataset_id": suite.data or []}), file)
        else:
            dataset = _with_retries(lambda: openml.datasets.get_dataset(int(number)), what, server)
            _fetch_dataset(dataset, server, openml.config.apikey, Path(cache, "download"), file)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except _FetchError as failure:
        sys.stdout.write(str(failure))
        sys.exit(failure.status)

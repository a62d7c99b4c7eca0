"""Formats that hold typed arrays: Parquet, Arrow (Feather), and NumPy's .npz and .npy."""

import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from smartcal.errors import InputError
from smartcal.files import _limits
from smartcal.files._cells import tidy
from smartcal.files._table import CLASS_LISTS, Table, unique_names


def open_parquet(path: Path) -> Table:
    with pq.ParquetFile(path) as file:
        names, metadata = file.schema_arrow.names, file.metadata
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    largest = max((group.total_byte_size for group in groups), default=0)
    _limits.check_bytes(path, largest, _limits.MAX_LOADED_BYTES, "Write it with smaller row groups.")
    row_bytes = max((group.total_byte_size // max(1, group.num_rows) for group in groups), default=0)
    size = _limits.batch_rows(max(len(names), row_bytes // 4))

    def parts() -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**16) as file:
            yield from file.iter_batches(size, use_threads=False)

    return _table(path, names, parts, n_rows=metadata.num_rows)


def open_arrow(path: Path, stream: bool) -> Table:
    """Arrow's file format, which Feather is, or its ``stream`` format, which ``datasets`` writes."""
    opener = pa.ipc.open_stream if stream else pa.ipc.open_file

    def parts() -> Iterator[pa.RecordBatch]:
        with pa.OSFile(str(path)) as file:
            reader = opener(file)
            yield from reader if stream else map(reader.get_batch, range(reader.num_record_batches))

    with pa.OSFile(str(path)) as file:
        return _table(path, opener(file).schema.names, parts)


def _table(path: Path, names: list[str], parts: Callable[[], Iterable[Any]], **known: Any) -> Table:
    columns = unique_names(map(tidy, names))

    def batches() -> Iterator[pd.DataFrame]:
        done = 0
        for part in parts():
            part.validate(full=True)
            # Lists and images make a row much wider than its count of columns.
            step = _limits.batch_rows(max(len(columns), part.nbytes // max(1, 4 * len(part))))
            for start in range(0, len(part), step):
                cells = part.slice(start, step).rename_columns(columns)
                batch = cells.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
                yield batch.set_axis(pd.RangeIndex(done + 1, (done := done + len(batch)) + 1))

    return Table(path, columns, batches, typed=True, **known)


def open_npy(path: Path) -> Table:
    """One array, as a column named for what it seems to hold."""
    _limits.check_bytes(path, path.stat().st_size, _limits.MAX_LOADED_BYTES, "Save it as Parquet.")
    with path.open("rb") as stream:
        array = _read_array(path, stream, path.stem)
    if array.dtype.names:
        return _table_of_arrays(path, {name: array[name] for name in array.dtype.names})
    name = "logits" if "logit" in path.stem.lower() else "scores" if array.dtype.kind == "f" else "labels"
    return _table_of_arrays(path, {name: array})


def open_npz(path: Path) -> Table:
    return _table_of_arrays(path, read_arrays(path))


def _table_of_arrays(path: Path, arrays: dict[str, np.ndarray]) -> Table:
    """Each array with an entry for every row is a column; a matrix is a column of lists."""
    arrays = {name: array for name, array in arrays.items() if array.ndim in (1, 2) and array.size}
    if not arrays:
        raise InputError(f"{path} holds no array of one or two dimensions.")
    scores = [array for array in arrays.values() if array.dtype.kind == "f"] or list(arrays.values())
    n_rows = len(max(scores, key=lambda array: array.size))
    if "labels" in arrays and len(arrays["labels"]) != n_rows:
        raise InputError(f"{path} has {len(arrays['labels']):,} labels for {n_rows:,} rows of scores.")
    data = pa.table({name: _column(array) for name, array in arrays.items() if len(array) == n_rows})
    return _table(path, data.column_names, lambda: [data], n_rows=n_rows, classes=class_list(arrays))


def class_list(arrays: dict[str, np.ndarray]) -> list[Any] | None:
    """The array that names the class of each score column, if there is one."""
    lists = (arrays[name].tolist() for name in CLASS_LISTS if name in arrays and arrays[name].ndim == 1)
    return next((names for names in lists if len(set(names)) == len(names)), None)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays of an .npz file, by lower-case name."""
    _limits.check_archive(path, _limits.MAX_LOADED_BYTES)
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            if member.flag_bits & 1:
                raise InputError(f"{path} has a password, or is damaged.")
            with archive.open(member) as stream:
                arrays[name.lower()] = _read_array(path, stream, name)
    return arrays


def _read_array(path: Path, stream: IO[bytes], name: str) -> np.ndarray:
    """Nothing is ever unpickled."""
    try:
        array = np.lib.format.read_array(stream, allow_pickle=False)
    except Exception as error:  # a damaged header fails in NumPy's parser, in many ways
        raise InputError(
            f"{path}: the array {name!r} cannot be read ({error}). Save numbers or text with "
            "numpy.savez; arrays of objects are pickles, so convert them with astype(str)."
        ) from error
    return array.astype(str) if array.dtype.kind == "S" else array


def _column(array: np.ndarray) -> pa.Array:
    native = np.float32 if array.dtype == np.float16 else array.dtype.newbyteorder("=")
    values = pa.array(array.astype(native, copy=False).ravel())
    if array.ndim == 1 or array.shape[1] == 1:
        return values
    return pa.FixedSizeListArray.from_arrays(values, array.shape[1])

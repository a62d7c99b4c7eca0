"""A folder of part files, as Spark, Dask and Hugging Face ``datasets`` save one table."""

from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from smartcal.errors import InputError
from smartcal.files._table import Table, listed

_PART_PATTERNS = ("*.parquet", "*.arrow", "part-*")
_EMPTY_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def part_files(folder: Path) -> list[Path]:
    for pattern in _PART_PATTERNS:
        files = (file for file in sorted(folder.rglob(pattern)) if file.is_file() and file.stat().st_size)
        # Markers, checksums and logs start with _ or a dot, and other folders hold other tables.
        parts = [
            file
            for file in files
            if not file.name.startswith(("_", ".", "cache-"))
            and all("=" in name for name in file.relative_to(folder).parts[:-1])
        ]
        if parts:
            return parts
    raise InputError(f"{folder} is a folder with no part files ({', '.join(_PART_PATTERNS)}). Give a file.")


def open_folder(folder: Path, open_part: Callable[[Path], Table]) -> Table:
    if (folder / "_delta_log").exists():
        raise InputError(f"{folder} is a Delta table, whose folder keeps deleted rows. Save it as Parquet.")
    parts = [(open_part(file), _partition(file.relative_to(folder))) for file in part_files(folder)]
    first, keys = parts[0]
    columns = list(dict.fromkeys([*first.columns, *keys]))
    for part, values in parts:
        if {*part.columns, *values} != set(columns):
            raise InputError(
                f"{folder} is a folder of different tables: {first.path.name} has the columns "
                f"{listed(columns)}, and {part.path.name} has {listed(part.columns)}. Give one file."
            )

    def batches() -> Iterator[pd.DataFrame]:
        done = 0
        for part, values in parts:
            for batch in part.batches():
                added = {
                    name: pd.arrays.ArrowExtensionArray(pa.repeat(pa.scalar(value, pa.string()), len(batch)))
                    for name, value in values.items()
                    if name not in batch
                }
                rows = pd.RangeIndex(done + 1, done + 1 + len(batch))
                yield batch.assign(**added)[columns].set_axis(rows)
                done += len(batch)

    return Table(folder, columns, batches, delimiter=first.delimiter, typed=first.typed)


def _partition(file: Path) -> dict[str, str | None]:
    """The columns that folders such as ``region=north`` stand for."""
    pairs = (map(unquote, name.split("=", 1)) for name in file.parts[:-1])
    return {name: None if value == _EMPTY_PARTITION else value for name, value in pairs}

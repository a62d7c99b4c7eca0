"""A knowledge base as one Parquet file.

A row is a task, with its meta-features, evaluations and scores as nested lists. Data sets, builds and
meta-models are JSON in the file's metadata.
"""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import fields
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sqlalchemy import Connection, Select, Table, func, insert, literal, select

from smartcal_kb._bulk import read_table
from smartcal_kb._database import Database, in_utc
from smartcal_kb._meta_models import add_meta_model, set_active
from smartcal_kb._predictions import in_runs, read_predictions, stored_bytes
from smartcal_kb._records import DatasetRecord, EvaluationRecord, Record, SettingKey, TaskKey, TaskRecord
from smartcal_kb._schema import (
    build_log,
    builds,
    datasets,
    evaluations,
    features,
    meta_models,
    predictions,
    scores,
    settings,
    tasks,
)
from smartcal_kb._writer import write_records
from smartcal_kb.errors import KnowledgeBaseError

#: The shipped snapshots. `learned` has its own, so that retraining its prior leaves the large one as it is.
SEEDS = tuple(Path(__file__).parent / "data" / name for name in ("seed.parquet", "learned.parquet"))

# Version 2 added fingerprint to the data sets, and feature_version and shipped to the tasks.
_VERSION = 2
_HEADER_KEY = b"smartcal.snapshot"
_TASKS_PER_GROUP = 250
_BYTES_PER_GROUP = 64 * 2**20
_COMPACT_BITS = {"cv": 16, "test": 16, "value": 16, "seconds": 5}
_COMPACT_DIGITS = {"cv": 5, "test": 5, "value": 5, "seconds": 2}
_PROVENANCE = ("node", "device", "build")
# Splitting floats into streams of bytes lets the compressor see the bits that rounding has cleared.
_FLOAT_COLUMNS = [
    "features.list.element.value",
    "evaluations.list.element.seconds",
    "scores.list.element.cv",
    "scores.list.element.test",
]


def _keep_bits(values: np.ndarray, bits: int) -> np.ndarray:
    mantissa, exponent = np.frexp(values)
    return np.ldexp(np.round(mantissa * 2.0 ** (bits + 1)), exponent - bits - 1)


def _keep_digits(values: np.ndarray, digits: int) -> np.ndarray:
    """Turn binary roundings back into short decimals, which read better in SQL."""
    with np.errstate(all="ignore"):
        scale = 10.0 ** (digits - 1 - np.floor(np.log10(np.abs(values))))
        rounded = np.round(values * scale) / scale
    return np.where(np.isfinite(rounded), rounded, values)


def _rounded(
    table: pa.Table, keep: Callable[[np.ndarray, int], np.ndarray], precision: dict[str, int]
) -> pa.Table:
    for index, name in enumerate(table.column_names):
        if name in precision:
            values = keep(table[name].to_numpy(), precision[name])
            table = table.set_column(index, name, pa.array(values, from_pandas=True))
    return table


def _compacted(table: pa.Table) -> pa.Table:
    for index, name in enumerate(table.column_names):
        if name in _PROVENANCE:
            table = table.set_column(index, name, pa.nulls(len(table), pa.string()))
    return _rounded(table, _keep_bits, _COMPACT_BITS)


def _header(connection: Connection, compact: bool) -> str:
    def rows(table: Table) -> list[dict[str, Any]]:
        return [
            dict(row) for row in connection.execute(select(table).order_by(*table.primary_key)).mappings()
        ]

    names = [field.name for field in fields(DatasetRecord)]
    described = [{name: row[name] for name in names} for row in rows(datasets)]
    for dataset in described:
        if compact and dataset["role"] != "benchmark":  # only a benchmark's copies must be recognised
            dataset["fingerprint"] = None
    header = {
        "version": _VERSION,
        "compact": compact,
        "datasets": described,
        "builds": [] if compact else rows(builds),
        "meta_models": [] if compact else rows(meta_models),
    }
    return json.dumps(header, default=lambda moment: in_utc(moment).isoformat())


def _task_groups(connection: Connection, compact: bool) -> list[list[int]]:
    sizes = select(tasks.c.id, stored_bytes()).outerjoin_from(tasks, predictions)
    if compact:  # which an analyst may export, with no right to read predictions
        sizes = select(tasks.c.id, literal(0))
    return in_runs(connection.execute(sizes.order_by(tasks.c.id)).all(), _TASKS_PER_GROUP, _BYTES_PER_GROUP)


def _read_group(connection: Connection, ids: list[int], compact: bool) -> pa.Table:
    bounds = (min(ids, default=0), max(ids, default=0))

    def read(query: Select) -> pa.Table:
        table = read_table(connection, query.where(query.selected_columns[0].between(*bounds)))
        return _compacted(table) if compact else table

    def nested(query: Select, *order: str) -> pa.Array:
        table = read(query).sort_by([(name, "ascending") for name in ("task_id", *order)])
        offsets = np.searchsorted(table["task_id"].to_numpy(), [*ids, bounds[1] + 1])
        members = [column.combine_chunks() for column in table.columns[1:]]
        return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(members, table.column_names[1:]))

    task_query = select(tasks.c.id, datasets.c.name.label("dataset"), datasets.c.content_hash, *tasks.c[2:])
    evaluation_query = select(
        *evaluations.c["task_id", "setting_id"],
        *settings.c["calibrator", "version", "params"],
        *evaluations.c["status", "error", "seconds", "node", "build"],
    ).join_from(evaluations, settings, evaluations.c.setting_id == settings.c.id)
    packed = {} if compact else read_predictions(connection, ids)
    return (
        read(task_query.join_from(tasks, datasets))
        .sort_by("id")
        .drop_columns("id")
        .append_column("features", nested(select(features), "feature"))
        .append_column("evaluations", nested(evaluation_query, "setting_id"))
        .append_column("scores", nested(select(scores), "metric", "setting_id"))
        .append_column("predictions", pa.array(map(packed.get, ids), pa.large_binary()))
    )


def _leaf_paths(schema: pa.Schema) -> Iterator[str]:
    for field in schema:
        if pa.types.is_list(field.type):
            yield from (f"{field.name}.list.element.{member.name}" for member in field.type.value_type)
        else:
            yield field.name


def export_snapshot(connection: Connection, path: Path, compact: bool) -> int:
    """Write the file, and return how many of its tasks have their rows in it."""
    if os.path.isdir(path):  # noqa: PTH112 - pathlib's raises where it may not look
        raise KnowledgeBaseError(f"{path} is a folder. Name a file for the snapshot, such as all.parquet.")
    schema = _read_group(connection, [], compact).schema
    unfinished = path.with_name(f".{path.name}.{os.getpid()}.part")
    with_rows = 0
    try:
        with (
            unfinished.open("wb") as file,
            pq.ParquetWriter(
                file,
                schema,
                compression="zstd",
                compression_level=15 if compact else 3,
                use_dictionary=[p for p in _leaf_paths(schema) if p not in (*_FLOAT_COLUMNS, "predictions")],
                use_byte_stream_split=_FLOAT_COLUMNS,
                write_page_checksum=True,
            ) as writer,
        ):
            for ids in _task_groups(connection, compact):
                writer.write_table(group := _read_group(connection, ids, compact))
                with_rows += len(group) - group["predictions"].null_count
            writer.add_key_value_metadata({_HEADER_KEY: _header(connection, compact)})
        unfinished.replace(path)
        return with_rows
    except OSError as error:
        raise KnowledgeBaseError(
            f"The snapshot {path} cannot be written: {error.strerror or error}."
        ) from error
    finally:
        with suppress(OSError):  # it was renamed, or could not be made, which is reported above
            unfinished.unlink()


def _records(group: pa.Table, compact: bool, is_seed: bool) -> list[Record]:
    def restored(table: pa.Table) -> pa.Table:
        return _rounded(table, _keep_digits, _COMPACT_DIGITS) if compact else table

    def members(name: str, *columns: str) -> Iterator[tuple]:
        """Each nested row, after the number of its task."""
        lists = group[name].combine_chunks()
        table = restored(pa.Table.from_struct_array(lists.flatten()))
        return zip(
            lists.value_parent_indices().to_pylist(), *(table[c].to_pylist() for c in columns), strict=True
        )

    task_features: defaultdict[int, dict[str, float]] = defaultdict(dict)
    for task, feature, value in members("features", "feature", "value"):
        task_features[task][feature] = np.nan if value is None else value
    values: defaultdict[tuple[int, int], dict[tuple[str, str], float]] = defaultdict(dict)
    for task, setting, metric, cv, test in members("scores", "setting_id", "metric", "cv", "test"):
        found = values[task, setting]
        found["cv", metric] = np.nan if cv is None else cv
        found["test", metric] = np.nan if test is None else test

    rows = restored(group.drop_columns(["features", "evaluations", "scores"])).to_pylist()
    for row in rows:
        # In version 1, a whole snapshot's tasks that name no node came from the seed.
        row["shipped"] = is_seed or row.get("shipped", not (compact or row["node"] or row["build"]))
    keys = [TaskKey(*map(row.pop, TaskKey._fields)) for row in rows]
    records: list[Record] = [
        TaskRecord(keys[i], features=task_features[i], **row) for i, row in enumerate(rows)
    ]
    columns = ("setting_id", *SettingKey._fields, "status", "error", "seconds", "node", "build")
    for task, setting, calibrator, version, params, status, error, *provenance in members(
        "evaluations", *columns
    ):
        key = SettingKey(calibrator, version, params)
        records.append(
            EvaluationRecord(keys[task], key, values[task, setting], error, status == "skipped", *provenance)
        )
    return records


def _merge_builds(connection: Connection, others: list[dict[str, Any]]) -> None:
    known = set(connection.scalars(select(builds.c.id)))
    for build in others:
        if build["id"] not in known:
            times = {
                name: build.get(name) and datetime.fromisoformat(build[name])
                for name in ("started_at", "finished_at", "seen_at")
            }
            connection.execute(insert(build_log), build | times)


def _merge_meta_models(connection: Connection, models: list[dict[str, Any]]) -> None:
    is_first = connection.scalar(select(func.count()).select_from(meta_models)) == 0
    for model in models:
        created_at = datetime.fromisoformat(model["created_at"])
        version = add_meta_model(connection, created_at, model["validation"], model["document"])
        if is_first and model["active"]:
            set_active(connection, version)


def import_snapshot(database: Database, path: Path, say: Callable[[str], None]) -> int:
    """Merge group by group, so that builds on the same database are never held up for long."""
    added = done = 0
    try:
        with path.open("rb") as file:
            snapshot = pq.ParquetFile(
                file, page_checksum_verification=True, thrift_string_size_limit=2**31 - 1
            )
            if _HEADER_KEY not in (snapshot.metadata.metadata or {}):
                raise KnowledgeBaseError(f"{path} is a Parquet file, but not one from `smartcal kb export`.")
            header = json.loads(snapshot.metadata.metadata[_HEADER_KEY])
            if header["version"] > _VERSION:
                raise KnowledgeBaseError(
                    f"{path} is a snapshot of version {header['version']}, which is newer than this "
                    f"SmartCal's {_VERSION}. Upgrade SmartCal."
                )
            groups = range(snapshot.num_row_groups)
            for group in groups:  # a damaged file must fail before anything is written
                snapshot.read_row_group(group)
            write_records(database, (DatasetRecord(**row) for row in header["datasets"]))
            database.write(partial(_merge_builds, others=header["builds"]), lock="builds")
            database.write(partial(_merge_meta_models, models=header["meta_models"]), lock="meta_models")
            for group in groups:
                records = _records(snapshot.read_row_group(group), header["compact"], path in SEEDS)
                added += write_records(database, records)
                done += snapshot.metadata.row_group(group).num_rows
                say(f"Loaded {done:,} of {snapshot.metadata.num_rows:,} tasks")
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or error
        raise KnowledgeBaseError(f"{path} cannot be read as a snapshot: {reason}") from error
    # Without fresh statistics the first queries would be planned for empty tables.
    database.write(lambda connection: connection.exec_driver_sql("ANALYZE"), lock="statistics")
    return added

"""The bulk read that meta-models are trained and evaluated on."""

from dataclasses import dataclass

import pandas as pd
from sqlalchemy import Connection, Select, or_, select

from smartcal_kb._bulk import read_table
from smartcal_kb._schema import datasets, evaluations, features, scores, settings, tasks


@dataclass(frozen=True)
class TrainingTables:
    """Every task that did not fail, in the order of the natural keys, whatever the order of writing.

    Attributes:
        tasks: Indexed by ``task_id``: dataset, content_hash, family, role, modality, classifier, seed,
            variant, n_calibration, n_classes, n_test.
        features: The same index, and a column for each meta-feature.
        evaluations: task_id, calibrator, params, version, status, seconds.
        scores: task_id, calibrator, params, metric, cv, test. The three text columns are categorical.
    """

    tasks: pd.DataFrame
    features: pd.DataFrame
    evaluations: pd.DataFrame
    scores: pd.DataFrame


def _task_query(without_benchmarks: bool) -> Select:
    dataset_columns = datasets.c["content_hash", "family", "role", "modality"]
    task_columns = tasks.c["classifier", "seed", "variant", "n_calibration", "n_classes", "n_test"]
    query = (
        select(tasks.c.id.label("task_id"), datasets.c.name.label("dataset"), *dataset_columns, *task_columns)
        .join_from(tasks, datasets)
        .where(tasks.c.error.is_(None))
    )
    if not without_benchmarks:
        return query
    # A benchmark's rows under another name are still that benchmark.
    member, benchmark = datasets.alias(), datasets.alias()
    hashes = select(benchmark.c.content_hash).where(
        benchmark.c.role == "benchmark", benchmark.c.content_hash != ""
    )
    families = select(member.c.family).where(
        or_(member.c.role == "benchmark", member.c.content_hash.in_(hashes))
    )
    return query.where(datasets.c.family.not_in(families))


def _sorted_categories(column: pd.Series) -> pd.Series:
    return column.astype("category").cat.reorder_categories(sorted(column.unique()))


def read_training_tables(connection: Connection, without_benchmarks: bool) -> TrainingTables:
    def read(query: Select, *categories: str) -> pd.DataFrame:
        return read_table(connection, query).to_pandas(categories=list(categories))

    key = ["dataset", "content_hash", "classifier", "seed", "variant", "n_calibration"]
    task_frame = read(_task_query(without_benchmarks)).sort_values(key).set_index("task_id")
    feature_frame = read(select(features)).pivot(index="task_id", columns="feature", values="value")

    setting_frame = read(select(settings)).sort_values(["calibrator", "params", "version"])
    setting_frame = setting_frame.astype({"calibrator": "category", "params": "category"})
    current = select(*evaluations.c["task_id", "setting_id", "status", "seconds"]).where(
        ~evaluations.c.superseded
    )
    evaluation_frame = (
        task_frame.reset_index()[["task_id"]]
        .reset_index(names="task_order")
        .merge(read(current), on="task_id")
        .merge(setting_frame, left_on="setting_id", right_on="id")
        .sort_values(["task_order", "calibrator", "params"], ignore_index=True)
    )

    score_frame = read(select(scores), "metric")
    score_frame["metric"] = _sorted_categories(score_frame["metric"])
    score_frame = (
        evaluation_frame[["task_id", "setting_id", "calibrator", "params"]]
        .reset_index(names="evaluation_order")
        .merge(score_frame, on=["task_id", "setting_id"])
        .sort_values(["evaluation_order", "metric"], ignore_index=True)
    )
    return TrainingTables(
        tasks=task_frame,
        features=feature_frame.reindex(task_frame.index),
        evaluations=evaluation_frame[["task_id", "calibrator", "params", "version", "status", "seconds"]],
        scores=score_frame[["task_id", "calibrator", "params", "metric", "cv", "test"]],
    )

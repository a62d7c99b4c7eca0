"""The bulk read that meta-models are trained and evaluated on."""

from dataclasses import dataclass

import pandas as pd
from sqlalchemy import Connection, Select, select

from smartcal_kb._bulk import read_table
from smartcal_kb._datasets import held_out_families
from smartcal_kb._query import QueryResult
from smartcal_kb._records import TaskKey
from smartcal_kb._schema import datasets, evaluations, features, predictions, scores, settings, tasks


@dataclass(frozen=True)
class TrainingTables:
    """All results of a knowledge base, as pandas data frames.

    Tasks that failed are left out. The order of the rows does not depend on the order in which they were
    written.

    Attributes
    ----------
    tasks : DataFrame
        Indexed by ``task_id``: dataset, content_hash, family, role, modality, classifier, seed, variant,
        n_calibration, n_classes, n_test, feature_version, and the truth values shipped (it came from
        ``kb seed``), has_predictions and held_out (its family holds a benchmark, or a copy of one).
    features : DataFrame
        The same index, and a column for each meta-feature; NaN where a task lacks it.
    evaluations : DataFrame
        task_id, calibrator, params, version, status, seconds.
    scores : DataFrame
        task_id, calibrator, params, metric, cv, test. The three text columns are categorical.
    """

    tasks: pd.DataFrame
    features: pd.DataFrame
    evaluations: pd.DataFrame
    scores: pd.DataFrame

    def _sizes(self) -> QueryResult:
        return QueryResult(["table", "rows", "columns"], [(k, *v.shape) for k, v in vars(self).items()])

    def __str__(self) -> str:
        return str(self._sizes())

    def _repr_html_(self) -> str:
        return self._sizes()._repr_html_()


def _task_query() -> Select:
    dataset_columns = datasets.c["content_hash", "family", "role", "modality"]
    task_columns = tasks.c[
        "classifier", "seed", "variant", "n_calibration", "n_classes", "n_test", "feature_version", "shipped"
    ]
    return (
        select(tasks.c.id.label("task_id"), datasets.c.name.label("dataset"), *dataset_columns, *task_columns)
        .add_columns(predictions.c.task_id.is_not(None).label("has_predictions"))
        .select_from(tasks.join(datasets).outerjoin(predictions))
        .where(tasks.c.error.is_(None))
    )


def _sorted_categories(column: pd.Series) -> pd.Series:
    return column.astype("category").cat.reorder_categories(sorted(column.unique()))


def read_training_tables(connection: Connection, without_benchmarks: bool) -> TrainingTables:
    def read(query: Select, *categories: str) -> pd.DataFrame:
        return read_table(connection, query).to_pandas(categories=list(categories))

    task_frame = read(_task_query()).sort_values(list(TaskKey._fields)).set_index("task_id")
    task_frame["held_out"] = task_frame["family"].isin(held_out_families(connection))
    if without_benchmarks:
        task_frame = task_frame[~task_frame["held_out"]]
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

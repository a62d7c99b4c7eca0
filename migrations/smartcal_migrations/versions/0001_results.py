"""Data sets, tasks, evaluations, meta-models and the five views."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_TASK_COLUMNS = (
    "t.id AS task_id, d.name AS dataset, d.family, d.role, t.classifier, t.seed, t.variant, t.n_calibration"
)
_MORE_TASK_COLUMNS = "t.n_classes, d.modality, d.content_hash"
_TASKS = "tasks t JOIN datasets d ON d.id = t.dataset_id"
_EVALUATIONS = f"""{_TASKS}
    JOIN evaluations e ON e.task_id = t.id AND NOT e.superseded
    JOIN settings s ON s.id = e.setting_id"""
_RESULTS_OF_SPLIT = f"""
    SELECT {_TASK_COLUMNS}, s.calibrator, s.params, CAST('{{split}}' AS TEXT) AS split, v.metric,
        v.{{split}} AS value, {_MORE_TASK_COLUMNS}
    FROM {_EVALUATIONS}
    JOIN scores v ON v.task_id = e.task_id AND v.setting_id = e.setting_id
    WHERE v.{{split}} IS NOT NULL"""

_VIEWS = {
    "results": f"{_RESULTS_OF_SPLIT.format(split='cv')} UNION ALL {_RESULTS_OF_SPLIT.format(split='test')}",
    "winners": f"""
        SELECT {_TASK_COLUMNS}, w.metric, s.calibrator, s.params, v.test AS value, v.cv AS cv_value,
            {_MORE_TASK_COLUMNS}
        FROM {_TASKS}
        JOIN standings w ON w.task_id = t.id AND w.won
        JOIN settings s ON s.id = w.setting_id
        JOIN scores v ON v.task_id = w.task_id AND v.setting_id = w.setting_id AND v.metric = w.metric""",
    "meta_features": f"""
        SELECT {_TASK_COLUMNS}, f.feature, f.value, {_MORE_TASK_COLUMNS}
        FROM {_TASKS} JOIN features f ON f.task_id = t.id""",
    "leaderboard": """
        SELECT w.metric, s.calibrator, COUNT(*) AS tasks, COUNT(*) FILTER (WHERE w.won) AS wins,
            AVG(w.test_rank) AS mean_rank
        FROM standings w JOIN settings s ON s.id = w.setting_id
        GROUP BY w.metric, s.calibrator""",
    "failures": f"""
        SELECT {_TASK_COLUMNS}, s.calibrator, s.params, e.error, e.node, e.build, {_MORE_TASK_COLUMNS}
        FROM {_EVALUATIONS} WHERE e.status = 'failed'
        UNION ALL
        SELECT {_TASK_COLUMNS}, NULL, NULL, t.error, t.node, t.build, {_MORE_TASK_COLUMNS}
        FROM {_TASKS} WHERE t.error IS NOT NULL""",
}


def _required(name: str, *kind: Any) -> sa.Column:
    return sa.Column(name, *kind, nullable=False)


def _key(name: str, *kind: Any) -> sa.Column:
    return sa.Column(name, *kind, primary_key=True)


def upgrade() -> None:
    op.create_table(
        "builds",
        _key("id", sa.Text),
        _required("started_at", sa.DateTime(timezone=True)),
        sa.Column("finished_at", sa.DateTime(timezone=True)),
        _required("status", sa.Text),
        _required("recipe", sa.Text),
        _required("versions", sa.Text),
    )
    op.create_table(
        "datasets",
        _key("id", sa.Integer),
        _required("name", sa.Text),
        _required("content_hash", sa.Text),
        _required("family", sa.Text),
        _required("role", sa.Text),
        sa.Column("modality", sa.Text),
        sa.Column("n_rows", sa.BigInteger),
        sa.Column("n_features", sa.Integer),
        sa.Column("n_classes", sa.Integer),
        sa.Column("origin", sa.Text),
        sa.Column("source", sa.Text),
        sa.Column("licence", sa.Text),
        sa.Column("openml_id", sa.Integer),
        sa.UniqueConstraint("name", "content_hash", name="datasets_key"),
    )
    op.create_table(
        "tasks",
        _key("id", sa.Integer),
        _required("dataset_id", sa.Integer, sa.ForeignKey("datasets.id")),
        _required("classifier", sa.Text),
        _required("seed", sa.BigInteger),
        _required("variant", sa.Text),
        _required("n_calibration", sa.Integer),
        sa.Column("n_classes", sa.Integer),
        sa.Column("n_test", sa.Integer),
        sa.Column("error", sa.Text),
        sa.Column("seconds", sa.Double),
        sa.Column("node", sa.Text),
        sa.Column("device", sa.Text),
        sa.Column("build", sa.Text, sa.ForeignKey("builds.id")),
        sa.UniqueConstraint("dataset_id", "classifier", "seed", "variant", "n_calibration", name="tasks_key"),
    )
    op.create_table(
        "predictions",
        _key("task_id", sa.Integer, sa.ForeignKey("tasks.id")),
        _required("arrays", sa.LargeBinary),
    )
    op.create_table(
        "features",
        _key("task_id", sa.Integer),
        _key("feature", sa.Text),
        sa.Column("value", sa.Double),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "settings",
        _key("id", sa.Integer),
        _required("calibrator", sa.Text),
        _required("version", sa.Integer),
        _required("params", sa.Text),
        sa.UniqueConstraint("calibrator", "version", "params", name="settings_key"),
    )
    op.create_table(
        "evaluations",
        _key("task_id", sa.Integer),
        _key("setting_id", sa.Integer),
        _required("status", sa.Text),
        _required("superseded", sa.Boolean),
        sa.Column("error", sa.Text),
        sa.Column("seconds", sa.Double),
        sa.Column("node", sa.Text),
        sa.Column("build", sa.Text),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "scores",
        _key("task_id", sa.Integer),
        _key("setting_id", sa.Integer),
        _key("metric", sa.Text),
        sa.Column("cv", sa.Double),
        sa.Column("test", sa.Double),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "standings",
        _key("task_id", sa.Integer),
        _key("setting_id", sa.Integer),
        _key("metric", sa.Text),
        _required("won", sa.Boolean),
        _required("test_rank", sa.Double),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "meta_models",
        _key("version", sa.Integer),
        _required("created_at", sa.DateTime(timezone=True)),
        _required("active", sa.Boolean),
        _required("validation", sa.Text),
        _required("document", sa.Text),
    )
    if op.get_bind().dialect.name == "postgresql":
        op.execute("ALTER TABLE predictions ALTER arrays SET STORAGE EXTERNAL")  # already compressed
    for name, query in _VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query}")

"""What it takes to keep a knowledge base for years.

Tasks say where they came from and which version their meta-features have, data sets have a fingerprint
of their rows, predictions may be long, builds have a heartbeat, and standings carry their own values.
"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_TASK_COLUMNS = (
    "t.id AS task_id, d.name AS dataset, d.family, d.role, t.classifier, t.seed, t.variant, t.n_calibration"
)
_MORE_TASK_COLUMNS = "t.n_classes, d.modality, d.content_hash"
_TASKS = "tasks t JOIN datasets d ON d.id = t.dataset_id"
_STANDINGS = f"{_TASKS} JOIN standings w ON w.task_id = t.id JOIN settings s ON s.id = w.setting_id"
_RESULTS_OF_SPLIT = f"""
    SELECT {_TASK_COLUMNS}, s.calibrator, s.params, CAST('{{split}}' AS TEXT) AS split, v.metric,
        v.{{split}} AS value, {_MORE_TASK_COLUMNS}, e.seconds, e.build
    FROM {_TASKS}
    JOIN evaluations e ON e.task_id = t.id AND NOT e.superseded
    JOIN settings s ON s.id = e.setting_id
    JOIN scores v ON v.task_id = e.task_id AND v.setting_id = e.setting_id
    WHERE v.{{split}} IS NOT NULL"""
_VIEWS = {
    "results": f"{_RESULTS_OF_SPLIT.format(split='cv')} UNION ALL {_RESULTS_OF_SPLIT.format(split='test')}",
    "winners": f"""
        SELECT {_TASK_COLUMNS}, w.metric, s.calibrator, s.params, w.test AS value, w.cv AS cv_value,
            {_MORE_TASK_COLUMNS}, w.seconds, w.build
        FROM {_STANDINGS} WHERE w.won""",
    "best_settings": f"""
        SELECT {_TASK_COLUMNS}, w.metric, s.calibrator, s.params, w.cv AS cv_value, w.test AS value,
            w.seconds, w.build, {_MORE_TASK_COLUMNS}
        FROM {_STANDINGS}""",
    # Summing by setting first leaves a few hundred rows to join, not millions.
    "leaderboard": """
        SELECT w.metric, s.calibrator, CAST(SUM(w.tasks) AS BIGINT) AS tasks,
            CAST(SUM(w.wins) AS BIGINT) AS wins, SUM(w.ranks) / SUM(w.tasks) AS mean_rank
        FROM (
            SELECT metric, setting_id, COUNT(*) AS tasks, COUNT(*) FILTER (WHERE won) AS wins,
                SUM(test_rank) AS ranks
            FROM standings GROUP BY metric, setting_id
        ) w JOIN settings s ON s.id = w.setting_id
        GROUP BY w.metric, s.calibrator""",
}
# A killed build cannot say so itself, and a reader may have no right to write it down.
_BUILDS = """
    SELECT id, started_at, finished_at,
        CASE WHEN status <> 'running' OR seen_at > {lapse} THEN status ELSE 'lost' END AS status,
        recipe, versions, seen_at
    FROM build_log"""
# Whoever could read the table ``builds`` can read the view that takes its name.
_PASS_ON_GRANTS = """
    DO $$ DECLARE reader oid; BEGIN
    FOR reader IN SELECT grantee FROM pg_class, aclexplode(relacl)
        WHERE oid = 'build_log'::regclass AND privilege_type = 'SELECT' LOOP
        EXECUTE 'GRANT SELECT ON builds TO '
            || CASE WHEN reader = 0 THEN 'PUBLIC' ELSE reader::regrole::text END;
    END LOOP; END $$"""
_LAPSE = {"postgresql": "now() - INTERVAL '30 seconds'", "sqlite": "datetime('now', '-30 seconds')"}


def upgrade() -> None:
    dialect = op.get_bind().dialect.name
    op.add_column("datasets", sa.Column("fingerprint", sa.Text))
    op.add_column("tasks", sa.Column("feature_version", sa.Integer, nullable=False, server_default="1"))
    op.add_column("tasks", sa.Column("shipped", sa.Boolean, nullable=False, server_default=sa.false()))
    # Builds and the service have always named their node. Only a compact snapshot, as the seed is, does not.
    op.execute("UPDATE tasks SET shipped = TRUE WHERE node IS NULL AND build IS NULL")

    op.create_table(
        "prediction_parts",
        sa.Column("task_id", sa.Integer, sa.ForeignKey("tasks.id"), primary_key=True),
        sa.Column("part", sa.Integer, primary_key=True),
        sa.Column("arrays", sa.LargeBinary, nullable=False),
    )
    if dialect == "postgresql":
        op.execute("ALTER TABLE prediction_parts ALTER arrays SET STORAGE EXTERNAL")  # already compressed

    op.rename_table("builds", "build_log")
    op.add_column("build_log", sa.Column("seen_at", sa.DateTime(timezone=True)))

    for name, kind in {"cv": sa.Double, "test": sa.Double, "seconds": sa.Double, "build": sa.Text}.items():
        op.add_column("standings", sa.Column(name, kind))
    op.execute(
        """UPDATE standings SET cv = v.cv, test = v.test, seconds = e.seconds, build = e.build
        FROM scores v JOIN evaluations e ON e.task_id = v.task_id AND e.setting_id = v.setting_id
        WHERE v.task_id = standings.task_id AND v.setting_id = standings.setting_id
            AND v.metric = standings.metric"""
    )

    for name, query in (_VIEWS | {"builds": _BUILDS.format(lapse=_LAPSE[dialect])}).items():
        if dialect == "postgresql":  # replacing keeps the grants, and the views that users built on ours
            op.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")
        else:
            op.execute(f"DROP VIEW IF EXISTS {name}")
            op.execute(f"CREATE VIEW {name} AS {query}")
    if dialect == "postgresql":
        op.execute(_PASS_ON_GRANTS)

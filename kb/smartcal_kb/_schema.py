"""The tables as the code sees them. Only migrations create them; a test holds the two together."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

metadata = MetaData()


def _required(name: str, *kind: Any) -> Column:
    return Column(name, *kind, nullable=False)


def _key(name: str, *kind: Any) -> Column:
    return Column(name, *kind, primary_key=True)


build_log = Table(
    "build_log",
    metadata,
    _key("id", Text),
    _required("started_at", DateTime(timezone=True)),
    Column("finished_at", DateTime(timezone=True)),
    _required("status", Text),
    _required("recipe", Text),
    _required("versions", Text),
    Column("seen_at", DateTime(timezone=True)),
)
# A view of the log, in which a running build that has fallen silent is "lost".
builds = build_log.to_metadata(MetaData(), name="builds")

datasets = Table(
    "datasets",
    metadata,
    _key("id", Integer),
    _required("name", Text),
    _required("content_hash", Text),
    _required("family", Text),
    _required("role", Text),
    Column("modality", Text),
    Column("n_rows", BigInteger),
    Column("n_features", Integer),
    Column("n_classes", Integer),
    Column("origin", Text),
    Column("source", Text),
    Column("licence", Text),
    Column("openml_id", Integer),
    Column("fingerprint", Text),
    UniqueConstraint("name", "content_hash", name="datasets_key"),
)

tasks = Table(
    "tasks",
    metadata,
    _key("id", Integer),
    _required("dataset_id", Integer, ForeignKey("datasets.id")),
    _required("classifier", Text),
    _required("seed", BigInteger),
    _required("variant", Text),
    _required("n_calibration", Integer),
    Column("n_classes", Integer),
    Column("n_test", Integer),
    Column("error", Text),
    Column("seconds", Double),
    Column("node", Text),
    Column("device", Text),
    Column("build", Text, ForeignKey("build_log.id")),
    _required("feature_version", Integer),
    _required("shipped", Boolean),
    UniqueConstraint("dataset_id", "classifier", "seed", "variant", "n_calibration", name="tasks_key"),
)

predictions = Table(
    "predictions",
    metadata,
    _key("task_id", Integer, ForeignKey("tasks.id")),
    _required("arrays", LargeBinary),
)

prediction_parts = Table(
    "prediction_parts",
    metadata,
    _key("task_id", Integer, ForeignKey("tasks.id")),
    _key("part", Integer),
    _required("arrays", LargeBinary),
)

# The long tables (features, evaluations, scores, standings) declare no foreign keys: PostgreSQL checks
# them row by row, at several times the cost of the write itself. The writer looks up every id.
features = Table(
    "features",
    metadata,
    _key("task_id", Integer),
    _key("feature", Text),
    Column("value", Double),
)

settings = Table(
    "settings",
    metadata,
    _key("id", Integer),
    _required("calibrator", Text),
    _required("version", Integer),
    _required("params", Text),
    UniqueConstraint("calibrator", "version", "params", name="settings_key"),
)

evaluations = Table(
    "evaluations",
    metadata,
    _key("task_id", Integer),
    _key("setting_id", Integer),
    _required("status", Text),
    _required("superseded", Boolean),
    Column("error", Text),
    Column("seconds", Double),
    Column("node", Text),
    Column("build", Text),
)

scores = Table(
    "scores",
    metadata,
    _key("task_id", Integer),
    _key("setting_id", Integer),
    _key("metric", Text),
    Column("cv", Double),
    Column("test", Double),
)

standings = Table(
    "standings",
    metadata,
    _key("task_id", Integer),
    _key("setting_id", Integer),
    _key("metric", Text),
    _required("won", Boolean),
    _required("test_rank", Double),
    # Copies from scores and evaluations, which are too long to join for every query.
    Column("cv", Double),
    Column("test", Double),
    Column("seconds", Double),
    Column("build", Text),
)

#: Every table whose rows belong to a task.
TASK_TABLES = (standings, scores, evaluations, features, prediction_parts, predictions)

meta_models = Table(
    "meta_models",
    metadata,
    _key("version", Integer),
    _required("created_at", DateTime(timezone=True)),
    _required("active", Boolean),
    _required("validation", Text),
    _required("document", Text),
)

jobs = Table(
    "jobs",
    metadata,
    _key("id", Text),
    _required("kind", Text),
    _required("status", Text),
    _required("attempts", Integer),
    _required("created_at", DateTime(timezone=True)),
    Column("finished_at", DateTime(timezone=True)),
    Column("leased_until", Double),
    Column("result", Text),
    Column("calibrator", Text),
    Column("upload", LargeBinary),
    Index("jobs_by_status", "status", "created_at"),
)

#: Versions are 32-bit integers; PostgreSQL and SQLite each fail differently on larger ones.
LARGEST_VERSION = 2**31 - 1

# The first part of an upload is in jobs.upload, and any further ones are here.
upload_parts = Table(
    "upload_parts",
    metadata,
    _key("job", Text, ForeignKey("jobs.id", ondelete="CASCADE")),
    _key("part", Integer),
    _required("content", LargeBinary),
)

# Each time that somebody chose a meta-model. A null version is the shipped one.
activations = Table(
    "activations",
    metadata,
    _key("activated_at", DateTime(timezone=True)),
    Column("version", Integer),
)

published = Table(
    "published",
    metadata,
    _key("name", Text),
    _key("version", Integer),
    _required("created_at", DateTime(timezone=True)),
    _required("active", Boolean),
    Column("job", Text),
    _required("document", Text),
)

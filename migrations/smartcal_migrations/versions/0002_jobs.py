"""The service's queue of jobs."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "jobs",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True)),
        sa.Column("leased_until", sa.Double),
        sa.Column("result", sa.Text),
        sa.Column("calibrator", sa.Text),
        sa.Column("upload", sa.LargeBinary),
    )
    op.create_index("jobs_by_status", "jobs", ["status", "created_at"])

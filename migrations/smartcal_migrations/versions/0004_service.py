"""Uploads in parts, a record of chosen meta-models, and calibrators published under a name."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "upload_parts",
        sa.Column("job", sa.Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("part", sa.Integer, primary_key=True),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "activations",
        sa.Column("activated_at", sa.DateTime(timezone=True), primary_key=True),
        sa.Column("version", sa.Integer),
    )
    op.create_table(
        "published",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("active", sa.Boolean, nullable=False),
        sa.Column("job", sa.Text),
        sa.Column("document", sa.Text, nullable=False),
    )

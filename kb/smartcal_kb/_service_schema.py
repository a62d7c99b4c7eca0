"""The tables that only the service uses. Only migrations create them, and snapshots leave them out."""

from sqlalchemy import Boolean, Column, DateTime, ForeignKey, Integer, LargeBinary, Table, Text

from smartcal_kb._schema import metadata

#: Versions are 32-bit integers; PostgreSQL and SQLite each fail differently on larger ones.
LARGEST_VERSION = 2**31 - 1

# The first part of an upload is in jobs.upload, and any further ones are here.
upload_parts = Table(
    "upload_parts",
    metadata,
    Column("job", Text, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

# Each time that somebody chose a meta-model. A null version is the shipped one.
activations = Table(
    "activations",
    metadata,
    Column("activated_at", DateTime(timezone=True), primary_key=True),
    Column("version", Integer),
)

published = Table(
    "published",
    metadata,
    Column("name", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("created_at", DateTime(timezone=True), nullable=False),
    Column("active", Boolean, nullable=False),
    Column("job", Text),
    Column("document", Text, nullable=False),
)

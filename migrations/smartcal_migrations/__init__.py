"""Alembic environment and revisions of the knowledge base."""

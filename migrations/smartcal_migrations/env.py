"""Run by Alembic, on the connection that ``smartcal_migrations.upgrade`` hands over."""

from alembic import context

from smartcal_migrations import VERSION_TABLE

# Alembic loads this file under another name; an ordinary import must do nothing.
if __name__ != "smartcal_migrations.env":
    context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
    context.run_migrations()

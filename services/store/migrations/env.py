"""Alembic's entry point, which runs inside the transaction that `migrate_database` has begun."""

from alembic import context

from strokewise.services.store.migrate import VERSION_TABLE

connection = context.config.attributes["connection"]
context.configure(connection, version_table=VERSION_TABLE, render_as_batch=True)
context.run_migrations()

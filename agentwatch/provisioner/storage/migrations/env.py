"""Alembic runs this inside the transaction that `Database` opened for the upgrade."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()

"""Alembic's entry point; `nextpick.db.schema.upgrade` supplies a locked connection."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
with context.begin_transaction():
    context.run_migrations()

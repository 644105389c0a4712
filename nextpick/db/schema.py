"""Running the migrations."""

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from nextpick.errors import UserError

MIGRATION_LOCK = 0x6E70_0001


def upgrade(engine: sa.Engine) -> None:
    """Bring the schema up to date. Safe when several programs start together."""
    config = Config()
    config.set_main_option("script_location", "nextpick_migrations:.")
    scripts = ScriptDirectory.from_config(config)
    with engine.connect() as connection:
        current = MigrationContext.configure(connection).get_current_revision()
    if current == scripts.get_current_head():
        return
    if current and current not in {script.revision for script in scripts.walk_revisions()}:
        raise UserError("the database was written by a newer nextpick; upgrade this one")
    with engine.begin() as connection:
        # Alembic takes no lock of its own.
        if engine.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(MIGRATION_LOCK)))
        config.attributes["connection"] = connection
        command.upgrade(config, "head")

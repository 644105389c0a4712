"""Served lists, their credit, and experiments."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_index("ix_erasures_revision", "erasures", ["revision"])
    op.create_table(
        "list_packs",
        sa.Column("id", Serial, primary_key=True),
        sa.Column("bucket", sa.SmallInteger, nullable=False),
        sa.Column("slot", sa.BigInteger, nullable=False),
        sa.Column("visitors", sa.LargeBinary, nullable=False),
        sa.Column("lists", sa.LargeBinary, nullable=False),
    )
    op.create_index("list_packs_by_bucket", "list_packs", ["bucket", "slot", "visitors"])
    op.create_table(
        "traffic",
        sa.Column("hour", sa.BigInteger, primary_key=True),
        sa.Column("placement", sa.Text, primary_key=True),
        sa.Column("strategy", sa.Text, primary_key=True),
        sa.Column("lists", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "credits",
        sa.Column("event", Serial, primary_key=True, autoincrement=False),
        sa.Column("placement", sa.Text, nullable=False),
        sa.Column("served_at", sa.BigInteger, nullable=False, index=True),
        sa.Column("is_click", sa.Boolean, nullable=False),
    )
    op.create_table("credit_progress", sa.Column("last_event", sa.BigInteger, nullable=False))
    op.execute("INSERT INTO credit_progress SELECT last_event FROM head")
    op.create_table(
        "experiments",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("salt", sa.LargeBinary, nullable=False),
        sa.Column("design", sa.Text, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("stopped_at", sa.Double),
        sa.Column("totals", sa.Text),
    )
    op.create_table(
        "exposures",
        sa.Column("visitor_key", sa.LargeBinary, primary_key=True),
        sa.Column("salt", sa.LargeBinary, primary_key=True, index=True),
        sa.Column("variant", sa.SmallInteger, nullable=False),
        sa.Column("first_at", sa.BigInteger, nullable=False),
        sa.Column("user_id", sa.Text),
        sa.Column("session_id", sa.Text),
    )

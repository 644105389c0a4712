"""Events, the catalogue, users and the change feed."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def required(name: str, kind: type[sa.types.TypeEngine]) -> sa.Column:
    return sa.Column(name, kind, nullable=False)


def serial(name: str) -> sa.Column:
    kind = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def upgrade() -> None:
    head = op.create_table(
        "head",
        sa.Column("store_id", sa.Text, primary_key=True),
        required("secret", sa.LargeBinary),
        required("revision", sa.BigInteger),
        required("last_event", sa.BigInteger),
        required("clock", sa.Double),
        required("catalog_closed", sa.Boolean),
        required("rules", sa.Text),
    )
    identity = {"store_id": secrets.token_hex(8), "secret": secrets.token_bytes(32)}
    empty = {"revision": 0, "last_event": 0, "clock": 0, "catalog_closed": False, "rules": "{}"}
    op.bulk_insert(head, [identity | empty])
    op.create_table(
        "changes",
        serial("revision"),
        required("kind", sa.Text),
        required("payload", sa.Text),
        required("written_at", sa.Double),
    )
    op.create_table(
        "events",
        serial("id"),
        sa.Column("user_id", sa.Text),
        sa.Column("session_id", sa.Text),
        required("item_id", sa.Text),
        required("behavior", sa.Text),
        required("timestamp", sa.Double),
        sa.Column("event_id", sa.Text),
        sa.Column("order_id", sa.Text),
        sa.Column("rating", sa.Double),
        sa.Column("value", sa.Double),
        sa.Column("recommendation_id", sa.Text),
    )
    for name, column in [("user", "user_id"), ("session", "session_id"), ("event_id", "event_id")]:
        is_set = sa.text(f"{column} IS NOT NULL")
        op.create_index(
            f"events_by_{name}",
            "events",
            [column],
            unique=column == "event_id",
            sqlite_where=is_set,
            postgresql_where=is_set,
        )
    op.create_table(
        "items",
        sa.Column("item_id", sa.Text, primary_key=True),
        required("listed", sa.Boolean),
        required("available", sa.Boolean),
        sa.Column("group_id", sa.Text),
        required("attributes", sa.Text),
        sa.Column("revision", sa.BigInteger, nullable=False, index=True),
    )
    op.create_table(
        "users",
        sa.Column("user_id", sa.Text, primary_key=True),
        required("attributes", sa.Text),
        sa.Column("revision", sa.BigInteger, nullable=False, index=True),
    )
    op.create_table(
        "erasures",
        sa.Column("visitor_key", sa.LargeBinary, primary_key=True),
        required("erased_at", sa.Double),
        required("revision", sa.BigInteger),
    )
    op.create_table(
        "imported_files",
        sa.Column("checksum", sa.Text, primary_key=True),
        required("first_timestamp", sa.Double),
    )

"""The names of attributes that items once had."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table("former_attributes", sa.Column("name", sa.Text, primary_key=True))

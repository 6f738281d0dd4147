"""The migration that lets an account be limited to one route."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    """Add the accounts' route."""
    op.add_column("accounts", sa.Column("route", sa.Text))

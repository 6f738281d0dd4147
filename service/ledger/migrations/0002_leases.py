"""The migration that adds reservations, rate limits and the list of replicas."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    """Add the accounts' rate limits, and create the tables of reservations and replicas."""
    op.add_column("accounts", sa.Column("rate_limit", sa.BigInteger))
    op.add_column("accounts", sa.Column("bucket_full_at", sa.Float))
    op.create_table(
        "reservations",
        sa.Column("slot", sa.Integer, sa.ForeignKey("accounts.slot"), primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("lease", sa.Text, nullable=False),
        sa.Column("request", sa.Text, nullable=False),
        sa.Column("images", sa.BigInteger, nullable=False),
        sa.Column("expires_at", sa.Float, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "replicas",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("revision", sa.Text, nullable=False),
        sa.Column("expires_at", sa.Float, nullable=False),
    )

"""The ledger's first schema: accounts and receipts."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    """Create the tables of accounts and receipts."""
    op.create_table(
        "accounts",
        sa.Column("slot", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        sa.Column("key_hash", sa.Text, unique=True),
        sa.Column("budget", sa.BigInteger),
        sa.Column("used", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "receipts",
        sa.Column("slot", sa.Integer, sa.ForeignKey("accounts.slot"), primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("request", sa.Text, nullable=False),
        sa.Column("free_repeats", sa.Integer, nullable=False),
        sa.Column("expires_at", sa.Float, nullable=False, index=True),
    )
